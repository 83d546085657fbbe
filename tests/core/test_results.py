"""What a run leaves behind, and that nothing is ever lost."""

import errno
import json
import resource
import subprocess
import sys

import h5py
import numpy as np
import pytest
from vcd.reader import TokenKind, tokenize

import twin
from twin.engines import spill
from twin.output import replacing


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("result")
    run = twin.run(twin.load("betatron-fir", {"seed": 5, "description": "<script>alert(1)</script> $x^2$"}))
    run.save(folder)
    return run, folder


def test_every_series_has_a_unit_and_a_time_axis(saved):
    run, folder = saved
    with h5py.File(folder / "run.h5") as file:
        assert (file.attrs["format_version"], file.attrs["seed"]) == (1, 5)
        for group in ("steps", "turns"):
            for name, dataset in file[group].items():
                assert "unit" in dataset.attrs
                assert name == "time_fs" or dataset.dims[0][0].shape == dataset.shape[:1]
    stored = twin.read(folder)
    np.testing.assert_array_equal(stored.series["steps/time_fs"], run.sampled_fs)
    assert stored.summary == json.loads((folder / "summary.json").read_text()) == run.summary


def test_the_stored_scenario_repeats_the_run(saved, tmp_path):
    stored = twin.read(saved[1])
    (tmp_path / "again.toml").write_text(stored.scenario_toml)
    np.testing.assert_array_equal(twin.run(tmp_path / "again.toml").action, stored.series["steps/action"])


def test_the_report_is_self_contained_and_keeps_text_as_text(saved):
    page = (saved[1] / "report.html").read_text()
    assert (
        "<script" not in page
        and "&lt;script&gt;" in page
        and "http" not in page.replace("https", "").split("base64")[0]
    )
    assert page.count("<img") == page.count('src="data:image/png') >= 5
    for title in ("Position and envelope", "Latency budget", "Jitter", "FIFO fill", "fitted"):
        assert title in page


@pytest.mark.parametrize(
    "values",
    [
        {"episode.steps": 1},
        {"controller.gain": -9, "beam.aperture_mm": 2.1},
        {"link.lane_rate_gbps": 0.5, "select.bunch": 99},
    ],
    ids=str,
)
def test_odd_runs_are_reported_too(values, tmp_path):
    twin.run(twin.load("betatron-fir", values)).save(tmp_path)
    assert "Latency budget" in (tmp_path / "report.html").read_text()


def test_out_never_replaces_a_result(saved, cli):
    before = (saved[1] / "run.h5").read_bytes()
    for command in ("run", "train"):
        status, _, errors = cli(command, "betatron", "--out", saved[1])
        assert status == 2 and "new or empty folder" in errors
    assert (saved[1] / "run.h5").read_bytes() == before


@pytest.mark.parametrize("trouble", [KeyboardInterrupt(), OSError(errno.ENOSPC, "")])
def test_an_interrupted_write_leaves_the_earlier_file_whole(trouble, tmp_path):
    (tmp_path / "result").write_text("earlier")
    with pytest.raises((KeyboardInterrupt, twin.InputError)), replacing(tmp_path / "result") as partial:
        partial.write_text("half")
        raise trouble
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def limited(*words, limits):
    def limit():
        for kind, most in limits.items():
            resource.setrlimit(kind, (most, most))

    command = [sys.executable, "-c", "import sys, twin.cli; sys.exit(twin.cli.main())", *map(str, words)]
    return subprocess.run(command, preexec_fn=limit, capture_output=True, text=True)


def test_a_disk_that_fills_gives_a_clear_error_and_no_half_file(saved, tmp_path):
    words = ("run", "betatron-fir", "--set", "episode.steps=200000", "--out", tmp_path / "out")
    result = limited(*words, limits={resource.RLIMIT_FSIZE: 2**21})
    assert result.returncode == 2 and "Cannot write" in result.stderr and "Traceback" not in result.stderr
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize(
    "words",
    [
        ("run", "betatron", "--set", "episode.steps=1e11"),
        ("run", "betatron", "--set", "controller.hidden=[60000,60000,60000]"),
        ("train", "betatron", "--set", "controller.hidden=[60000,60000,60000]"),
        ("sweep", "betatron-fir", "--vary", "beam.tune=0.1:0.4:100000", "--vary", "seed=0:99999:100000"),
    ],
    ids=" ".join,
)
def test_input_past_a_limit_is_refused_under_a_cap_on_memory_and_time(words):
    result = limited(*words, limits={resource.RLIMIT_DATA: 2**31, resource.RLIMIT_CPU: 20})
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr


def test_truncated_foreign_and_newer_files_are_named_as_such(saved, tmp_path):
    whole = (saved[1] / "run.h5").read_bytes()
    (tmp_path / "cut.h5").write_bytes(whole[: len(whole) // 2])
    (tmp_path / "newer.h5").write_bytes(whole)
    with h5py.File(tmp_path / "newer.h5", "r+") as newer, h5py.File(tmp_path / "foreign.h5", "w"):
        newer.attrs["format_version"] = 99
    for name, message in (
        ("cut", "cut short"),
        ("foreign", "not a run"),
        ("newer", "Upgrade"),
        ("none", "no such"),
    ):
        with pytest.raises(twin.InputError, match=message):
            twin.read(tmp_path / f"{name}.h5")


def test_a_long_run_goes_to_disk_with_the_same_result(monkeypatch):
    scenario = twin.load("betatron-fir", {"episode.steps": 20_000})
    in_memory = twin.run(scenario)
    monkeypatch.setattr(spill, "MOST_BYTES_IN_MEMORY", 1000)
    monkeypatch.setattr(spill, "SHORT_BYTES", 1000)
    on_disk = twin.run(scenario)
    base = on_disk.sample
    while not isinstance(base, np.memmap):
        base = base.base
    assert on_disk.summary == in_memory.summary
    np.testing.assert_array_equal(on_disk.action, in_memory.action)


def test_a_run_prints_json_alone_and_imports_no_torch():
    code = "import sys, twin.cli; twin.cli.main(['run', 'betatron', '--json']); assert 'torch' not in sys.modules"
    output = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    summary = json.loads(output)
    assert {"simulated_s", "latency_ns", "dropped", "blocks", "damping_rate_per_turn"} <= summary.keys()
    assert summary["simulated_s"] == pytest.approx(754e-6, rel=1e-3)


def test_seeds_and_episodes_repeat_and_differ():
    first, again, seed, episode = (
        twin.run(twin.load("betatron", {"seed": seed}), episode=episode)
        for seed, episode in ((1, 0), (1, 0), (2, 0), (1, 1))
    )
    assert first.summary == again.summary
    for other in (seed, episode):
        assert (first.sample != other.sample).any() and (first.series["noise"] != other.series["noise"]).any()
        assert (first.record.before_actuator_ns != other.record.before_actuator_ns).any()


def test_changing_a_number_compiles_nothing(saved):
    from numba.core import event

    values = {
        "controller.length": 31,
        "link.fiber_length_m": 85,
        "gate.fifo_depth": 999,
        "beam.current_ma": 2,
    }
    with event.install_recorder("numba:compile") as recorder:
        twin.run(twin.load("betatron-fir", values | {"episode.steps": 9000, "link.lane_rate_gbps": 8}))
    assert recorder.buffer == []


def test_the_waveform_shows_each_latch_edge(cli, tmp_path):
    assert cli("run", "betatron-fir", "--set", "episode.steps=6", "--vcd", tmp_path / "loop.vcd")[0] == 0
    with (tmp_path / "loop.vcd").open("rb") as file:
        tokens = list(tokenize(file))
    scope = next(
        n
        for n, token in enumerate(tokens)
        if token.kind is TokenKind.SCOPE and token.data.ident == "actuator"
    )
    turn, now, shown = tokens[scope + 2].data, 0, []
    for token in tokens:
        now = token.data if token.kind is TokenKind.CHANGE_TIME else now
        if token.kind is TokenKind.CHANGE_VECTOR and token.data.id_code == turn.id_code and now:
            shown.append(now)
    assert turn.reference == "turn"
    assert shown == twin.run(twin.load("betatron-fir", {"episode.steps": 6})).applied_fs[1:].tolist()
