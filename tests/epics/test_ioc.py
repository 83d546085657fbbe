import json
import signal
import subprocess
import sys
from pathlib import Path

import caproto
import numpy as np
import pytest

import twin
from twin.epics.addresses import BEACON_PORT, LOOPBACK, Address, server_environment
from twin.epics.board import ServedBoard
from twin.epics.client import Client
from twin.epics.names import PvMap, load_map
from twin.epics.packing import pack, unpack
from twin.epics.server import Ioc
from twin.epics.source import EpicsSource
from twin.models.errors import InputError, SimulationError
from twin.models.forward import forward
from twin.models.network import Dense, Gru, LeakyRelu, Network

from .control_room import libca_environment

PREFIX = "SIM:KINGFISHER:"


@pytest.fixture(scope="module")
def server(serving):
    with serving("betatron") as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    connected = Client([server.address])
    connected.connect(Ioc(ServedBoard.of(twin.load("betatron"), None)).database(PvMap()))
    connected.everything = lambda: connected.read(set(connected._channels) - {f"{PREFIX}MESSAGE"})
    yield connected
    connected.close()


def test_defaults_are_loopback_without_broadcast_and_a_simulation_prefix(monkeypatch):
    from argparse import ArgumentParser

    from twin.cli.ioc import configure

    configure(parser := ArgumentParser())
    defaults = parser.parse_args(["betatron"])
    # A control room's own settings must not leak in.
    monkeypatch.setenv("EPICS_CAS_INTF_ADDR_LIST", "0.0.0.0")
    monkeypatch.setenv("EPICS_CAS_AUTO_BEACON_ADDR_LIST", "YES")
    environment = server_environment(Address.parse(defaults.listen, ""), Address.parse(defaults.beacons, ""))
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert caproto.get_server_address_list() == [LOOPBACK]
    assert caproto.get_beacon_address_list() == [(LOOPBACK, BEACON_PORT)]
    assert load_map(defaults.pv_map, defaults.prefix).name("arm") == "SIM:KINGFISHER:ARM"


def test_what_a_server_prints_is_explained(server, assert_explained):
    assert_explained(server.summary)


def test_the_beacon_names_loopback(server):
    server.beacons.settimeout(20)
    (beacon,) = caproto.Broadcaster(caproto.CLIENT).recv(*server.beacons.recvfrom(1024))
    assert (beacon.address, beacon.server_port) == (LOOPBACK, server.address.port)


def test_pyepics_sets_a_gain_triggers_and_reads_the_waveform(serving):
    pytest.importorskip("epics")
    with (
        serving("betatron-fir", "--set", "controller.gain=0") as running,
        libca_environment(running) as environment,
    ):
        script = Path(__file__).with_name("pyepics_session.py")
        session = subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, timeout=200
        )
    assert session.returncode == 0, session.stderr
    assert "caRepeater" not in session.stderr
    seen = json.loads(session.stdout.splitlines()[-1])
    expected = twin.run(twin.load("betatron-fir", {"controller.gain": 0.5}))
    assert (seen["first_gain"], seen["gain"]) == (0, 0.5)
    assert seen["sample"] == seen["monitored"] == expected.sample.tolist()
    assert seen["action"] == expected.action.tolist()
    assert seen["states"] == ["idle", "armed", "running", "idle"]
    assert [seen["metadata"][key] for key in ("units", "lower_ctrl_limit", "upper_ctrl_limit")] == [
        "ns",
        0,
        1e6,
    ]
    assert seen["writable"] == [True, False, False]
    assert all(before == after and severity == 0 for before, after, severity in seen["refused"])
    assert "select.channel = 4" in seen["message"]


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("SCALE:GAIN", 40_000.0, "scale.gain = 40000"),
        ("BEAM:TUNE", np.nan, "beam.tune = nan"),
        ("SELECT:BUNCH", 184, "select.bunch = 184"),
        ("EPISODE:STEPS", 2**21, "at most 1048576"),
        ("EPISODE", -1, "must be from 0"),
        ("ARM", 2, "must be from 0 to 1"),
        ("TRIGGER", 1, "no episode was armed"),
        ("POLICY:WEIGHTS", np.zeros(5), "161 weights, not 5"),
        ("POLICY:WEIGHTS", np.full(161, np.inf), "not a finite number"),
        ("POLICY:SIGMA", [-1.0], "below zero"),
        ("POLICY:LIMITS", [1.0, -1.0], "lowest of each action"),
        ("POLICY:LAYERS", "8 dense:16:swish", "describes no network"),
        ("POLICY:LAYERS", "8 dense:2:relu", "must end in 1 outputs"),
        ("POLICY:LAYERS", "9000 dense:9000:relu dense:1:linear", "over the limit"),
        ("POLICY:LAYERS", "8 dense:50000:relu dense:1:linear", "network 8-50000-1"),
    ],
)
def test_a_refused_write_says_why_and_changes_nothing(client, name, value, reason):
    before = client.everything()
    with pytest.raises(SimulationError, match=reason):
        client.write({PREFIX + name: value})
    np.testing.assert_equal(client.everything(), before)
    assert reason in client.read([f"{PREFIX}MESSAGE"])[f"{PREFIX}MESSAGE"]


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("CURRENT_MA", 3, "cannot write"),
        ("RECORD:SAMPLE", 3, "cannot write"),
        ("SELECT:CHANNEL", 1.5, "whole"),
    ],
)
def test_the_server_itself_refuses_what_a_careless_client_sends(client, name, value, reason):
    before = client.everything()
    request = client._channels[PREFIX + name][1].write([value], caproto.ChannelType.DOUBLE, notify=True)
    with pytest.raises(SimulationError, match=reason):
        client._exchange({PREFIX + name: request})
    np.testing.assert_equal(client.everything(), before)


def test_the_current_decays_from_episode_to_episode(client):
    client.write({f"{PREFIX}EPISODE": 100, f"{PREFIX}ARM": 1})
    client.write({f"{PREFIX}TRIGGER": 1})
    read = {name.removeprefix(PREFIX): value for name, value in client.everything().items()}
    assert (read["RECORD:EPISODE"], read["EPISODE"], read["ARM"]) == (100, 101, 0)
    assert read["CURRENT_MA"] == pytest.approx(np.exp(-read["TIME_S"] / read["BEAM:LIFETIME_S"]))
    assert read["TIME_S"] > 100


@pytest.mark.parametrize("name", ["bunches", "bunches-network"])
def test_the_whole_ring_is_served_by_its_watched_bunch(name):
    scenario = twin.load(name, {"episode.steps": 50})
    board = ServedBoard.of(scenario, None)
    np.testing.assert_array_equal(board.record()["record.sample"], twin.run(scenario).sample)
    assert board.current_ma == scenario.beam.total_current_ma
    with pytest.raises(InputError, match="without --epics"):
        EpicsSource(scenario, Client([]))


def test_a_busy_port_is_refused(server, cli):
    status, _, errors = cli("ioc", "betatron", "--listen", server.address)
    assert status == 2 and "free port" in errors


def test_a_name_is_no_address_to_listen_on(cli):
    status, _, errors = cli("ioc", "betatron", "--listen", "beamline")
    assert status == 2 and "IPv4" in errors


def test_a_missing_name_is_named(server):
    with pytest.raises(InputError, match=f"No server at {server.address} has KARA:CURRENT"):
        Client([server.address], search_s=0.2).connect(["KARA:CURRENT"])


def test_an_interrupt_ends_the_server_quietly(serving):
    with serving("betatron-fir") as running:
        connected = Client([running.address])
        connected.connect([f"{PREFIX}ARM"])
        running.send_signal(signal.SIGINT)
        assert (running.wait(60), running.stderr.read()) == (0, "")
        connected.close()


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ('prefx = "A:"', "Did you mean 'prefix'"),
        ('[names]\ntriger = "A:GO"', "Did you mean 'trigger'"),
        ('[names]\narm = "A:GO"\ntrigger = "A:GO"', "both 'arm' and 'trigger'"),
        ('[names]\narm = "A GO"', "cannot be a PV's name"),
        ("format = 2", "format = 2"),
        ("prefix = A:", "not TOML"),
    ],
)
def test_a_faulty_map_is_explained(cli, tmp_path, text, reason):
    (tmp_path / "map.toml").write_text(text)
    status, _, errors = cli("ioc", "betatron", "--list", "--pv-map", tmp_path / "map.toml")
    assert status == 2 and reason in errors


def test_a_map_saved_on_windows_renames(cli, tmp_path, assert_explained):
    (tmp_path / "map.toml").write_bytes(
        b'\xef\xbb\xbfprefix = "LAB:"\r\n[names]\r\ncontroller.gain = "FB:K"\r\n'
    )
    listed = json.loads(cli("ioc", "betatron", "--list", "--json", "--pv-map", tmp_path / "map.toml")[1])
    assert {"FB:K", "LAB:TRIGGER"} <= {row["name"] for row in listed["process_variables"]}
    assert_explained(listed)


@pytest.mark.parametrize("as_pytorch", [False, True])
def test_a_packed_network_computes_the_same(as_pytorch):
    def draw(*shape):
        return generator.normal(size=shape).astype(np.float32)

    generator = np.random.default_rng(0)
    gru = Gru(draw(3, 4, 2), draw(3, 4, 4), draw(3, 4), draw(4) if as_pytorch else None, as_pytorch)
    leaky = Dense(draw(4, 4), draw(4), LeakyRelu(0.123456789))
    network, inputs = Network((gru, leaky, Dense(draw(1, 4), draw(1), "tanh"))), draw(9, 2)
    np.testing.assert_array_equal(forward(unpack(*pack(network)), inputs), forward(network, inputs))
