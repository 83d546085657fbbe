import signal
from contextlib import closing

import numpy as np
import pytest

import twin
from twin.epics.client import Client
from twin.epics.names import load_map
from twin.epics.packing import pack
from twin.epics.source import EpicsSource
from twin.learning.recording import load_recording
from twin.models.errors import SimulationError
from twin.networks import read_policy

SHORT = {"training.episodes": 6, "training.gradient_steps": 3}
SITE = """
prefix = "LAB:"
saved = ["current_ma", "LAB:BEAM:TUNE"]
[names]
trigger = "TIMING:FIRE"
policy.weights = "FB:W"
"""


@pytest.fixture(scope="module")
def site_map(tmp_path_factory):
    path = tmp_path_factory.mktemp("site") / "map.toml"
    path.write_text(SITE)
    return path


@pytest.fixture(scope="module")
def server(serving, site_map):
    with serving("betatron", "--pv-map", site_map) as running:
        yield running


@pytest.mark.parametrize("changes", [{}, {"training.algorithm": "sac", "controller.hidden": [12]}])
def test_the_weights_are_those_of_training_in_process(server, site_map, changes):
    scenario, recordings = twin.load("betatron", SHORT | changes), []
    with closing(Client([server.address])) as client:
        source = EpicsSource(scenario, client, load_map(site_map))
        remote = twin.train(scenario, source=source, on_episode=lambda _, each: recordings.append(each))
    local = twin.train(scenario)
    assert remote.history == local.history
    np.testing.assert_array_equal(pack(remote.last_network)[1], pack(local.last_network)[1])
    before, after = (recordings[2].machine[when] for when in ("before", "after"))
    assert before["LAB:BEAM:TUNE"] == scenario.beam.tune
    assert after["LAB:CURRENT_MA"] < before["LAB:CURRENT_MA"] < scenario.beam.current_ma


def test_training_resumes_after_the_server_died(serving, server, site_map, cli, tmp_path, monkeypatch):
    words = ["train", "betatron", "--set", "training.episodes=6", "--out", tmp_path, "--pv-map", site_map]
    record = EpicsSource.record
    with serving("betatron", "--pv-map", site_map) as doomed, monkeypatch.context() as patch:

        def record_until_killed(source, policy, episode):
            if episode == 3:
                doomed.kill()
                doomed.wait()
            return record(source, policy, episode)

        patch.setattr(EpicsSource, "record", record_until_killed)
        status, _, errors = cli(*words, "--epics", doomed.address)
    assert status == 1
    assert f"server at {doomed.address} has gone away" in errors and f"--out {tmp_path} --resume" in errors
    assert len(list((tmp_path / "episodes").iterdir())) == 3

    assert cli(*words, "--epics", server.address, "--resume")[0] == 0
    unbroken = twin.train(twin.load("betatron", {"training.episodes": 6}))
    np.testing.assert_array_equal(pack(read_policy(tmp_path / "policy.onnx"))[1], pack(unbroken.network)[1])
    assert "LAB:BEAM:TUNE" in load_recording(tmp_path / "episodes" / "000005.h5").machine["after"]


def test_a_server_that_hangs_is_given_up(server):
    with closing(Client([server.address])) as client:
        client.connect(["LAB:ARM"])
        for circuit in client._circuits.values():
            circuit.socket.settimeout(0.2)
        server.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(SimulationError, match="gave no answer"):
                client.read(["LAB:ARM"])
        finally:
            server.send_signal(signal.SIGCONT)
