import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tfs
import turn_by_turn

import twin
from twin.fitting import fit, read

PHASES = {"BPM.A": 0.0, "BPM.B": 0.8, "KICKER": 1.05, "BPM.C": 2.15, "BPM.D": 3.3, "BPM.E": 5.0}


@pytest.fixture
def data(tmp_path, ringing):
    path = tmp_path / "<b>shift.csv"
    columns = {
        "x (um)": 100 + 1500 * ringing(0.31, kick_turn=80),
        "y (um)": 900 * ringing(0.18, 1e-3, kick_turn=80),
    }
    pd.DataFrame(columns).to_csv(path, index_label="turn", sep=";", decimal=",")
    return path


def write_twiss(path, tune):
    phases = list(PHASES.values())
    table = {"NAME": list(PHASES), "MUX": phases, "MUY": phases, "BETX": np.arange(6) + 11.0}
    tfs.write(path, tfs.TfsDataFrame(table, headers={"Q1": tune, "Q2": 5.81}))
    return path


def test_the_written_scenario_is_the_measured_machine(cli, data, tmp_path, assert_explained):
    status, output, _ = cli(
        "fit", data, "--out", tmp_path / "fit", "--set", "machine.energy_gev=1.3", "--feedback=off", "--json"
    )
    summary = json.loads(output)
    assert_explained(summary)
    assert status == 0 and summary == json.loads((tmp_path / "fit" / "summary.json").read_text())
    assert (
        summary["tune"] == pytest.approx({"x": 0.31, "y": 0.18}, abs=1e-4) and summary["bad_channels"] == []
    )
    scenario = twin.load(tmp_path / "fit" / "scenario.toml")
    origins = {key: origin.partition(":")[0] for key, origin in scenario.origins().items()}
    assert [origins[key] for key in ("beam.tune", "actuator.kick_kv", "machine.energy_gev")] == [
        "fitted",
        "assumed",
        "given",
    ]
    free = twin.run(scenario.with_values({"controller.kind": "none"})).series["position_mm"][:1500]
    measured_mm = pd.read_csv(data, sep=";", decimal=",")["x (um)"] / 1000
    assert np.std(measured_mm - free) < 0.04 and scenario.detector.offset_mm == pytest.approx(0.1, abs=0.003)
    assert "&lt;b&gt;shift" in (tmp_path / "fit" / "report.html").read_text()
    assert cli("fit", data, "--out", tmp_path / "fit")[0] == 2


def test_the_scenario_in_python_is_the_written_one(data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text("")
    result, given = fit(read(data)), {"plugins": ["mine.py"]}
    Path("elsewhere").mkdir()
    Path("elsewhere/fit.toml").write_text(result._match(None, given).to_toml())
    written, scenario = twin.load("elsewhere/fit.toml"), result.scenario(overrides=given)
    assert (scenario.name, scenario.description) == ("<b>shift", "Fitted to <b>shift.csv")
    assert scenario.values() == written.values()
    assert scenario.origins()["beam.tune"] == written.origins()["beam.tune"]


def test_a_monitor_file_with_a_zero_filled_and_a_nan_plane_still_gives_the_tune(cli, ringing, tmp_path):
    names = ["BPMSX.7R1.B1", "BPM.31L5.B1", "BPM.8R1.B1"]
    x = [np.zeros(250), *(ringing(0.27, 0, 250, phase_rad=seed, seed=seed) for seed in (1, 2))]
    y = [np.full(250, np.nan), np.zeros(250), ringing(0.322, 0, 250)]
    planes = turn_by_turn.TransverseData(*(pd.DataFrame(plane, index=names) for plane in (x, y)))
    turn_by_turn.write_tbt(tmp_path / "b1.sdds", turn_by_turn.TbtData([planes], nturns=250))
    summary = json.loads(cli("fit", tmp_path / "b1.sdds", "--json")[1])
    assert summary["tune"] == pytest.approx({"x": 0.270, "y": 0.322}, abs=5e-5)
    assert any("184 buckets" in note and "For another" in note for note in summary["notes"])
    assert summary["bad_channels"] == names[:2] and {flag["fault"] for flag in summary["flags"]} == {"dead"}


def test_a_stored_run_and_a_recorded_episode_give_the_loop(cli, tmp_path, assert_explained):
    from twin.fitting.matching import delay_turns
    from twin.learning.recording import recording_of
    from twin.results.storage import creating, write_run

    scenario = twin.load(
        "betatron", {"link.fiber_length_m": 230, "controller.noise_sigma": 0.8, "beam.tune": 0.3}
    )
    run = twin.run(scenario)
    with creating(tmp_path / "run.h5", "run") as file:
        write_run(file, run, {})
    recording_of(run, 8, np.float32([0.8])).save(tmp_path / "episode.h5")
    for source in (tmp_path, tmp_path / "episode.h5"):
        summary = json.loads(cli("fit", source, "--json")[1])
        assert_explained(summary)
        assert (
            summary["loop"]["delay_turns"] == delay_turns(scenario) == delay_turns(twin.load("betatron")) + 3
        )
        assert summary["scenario"]["beam.kicker_phase_deg"] == pytest.approx(
            scenario.beam.kicker_phase_deg, abs=3
        )


@pytest.mark.parametrize("tune", [6.77, 6.23])
def test_the_phase_advance_tells_q_from_its_mirror(cli, ringing, tmp_path, tune):
    monitors = {name: ringing(tune, phase_rad=2 * np.pi * mu) for name, mu in PHASES.items() if "BPM" in name}
    pd.DataFrame(monitors).to_csv(tmp_path / "ring.csv", index=False)
    # The model's own tune is on the other side of the half integer.
    twiss = write_twiss(tmp_path / "ring.tfs", 13 - tune)
    summary = json.loads(cli("fit", tmp_path / "ring.csv", "--twiss", twiss, "--json")[1])
    assert summary["tune"]["x"] == pytest.approx(tune % 1, abs=1e-4)
    assert summary["planes"]["x"]["tune_decided_by"] == "phase advance"


def test_a_twiss_table_alone_gives_tune_phase_and_betas(cli, tmp_path):
    twiss = write_twiss(tmp_path / "ring.tfs", 6.77)
    assert (
        cli("fit", "--twiss", twiss, "--monitor", "bpm.d", "--kicker", "kicker", "--out", tmp_path / "fit")[0]
        == 0
    )
    beam = twin.load(tmp_path / "fit" / "scenario.toml").beam
    # From BPM.D the beam passes the table's end before it meets the kicker.
    expected = [0.77, 360 * ((6.77 - 3.3 + 1.05) % 1), 15, 13]
    assert [beam.tune, beam.kicker_phase_deg, beam.monitor_beta_m, beam.kicker_beta_m] == pytest.approx(
        expected
    )


def test_an_oscilloscope_trace_is_resampled_to_turns(cli, ringing, tmp_path):
    turn_s, time_s = twin.load("betatron").machine.turn_s, np.arange(20_000) * 2e-8
    turn, place = np.divmod(time_s / turn_s, 1)
    trace = ringing()[turn.astype(int)] * (abs(place - 0.4) < 0.15)
    pd.DataFrame({"Time (s)": time_s, "CH1 (V)": trace}).to_csv(tmp_path / "scope.csv", index=False)
    assert "--resample" in "".join(cli("fit", tmp_path / "scope.csv")[1:])
    summary = json.loads(cli("fit", tmp_path / "scope.csv", "--resample", "--json")[1])
    assert summary["tune"]["x"] == pytest.approx(0.228, abs=1e-4)
    assert any("--mm-per-unit" in note for note in summary["notes"])


def test_a_window_and_a_plane(cli, data):
    status, output, _ = cli("fit", data, "--turns", "200:900", "--plane", "y", "--json")
    summary = json.loads(output)
    assert status == 0 and summary["damping_rate_per_turn"] == pytest.approx(1e-3, rel=0.05)
    assert 200 <= summary["planes"]["y"]["fitted_turns"][0] < summary["planes"]["y"]["fitted_turns"][1] <= 900


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("--turns 5000:", "turns 0:1500"),
        ("--turns 10-20", "as in --turns 12000:20000"),
        ("--band 0.3:0.9", "up to 0.5"),
        ("--format lch", "Did you mean 'lhc'"),
        ("--monitor z", "no such channel"),
        ("--kicker K", "--twiss"),
        ("--twiss missing.tfs", "not a twiss table"),
        ("--mm-per-unit 0", "positive"),
        ("--extends microbunching", "betatron beam"),
        ("--set beam.tun=3", "beam.tune"),
    ],
)
def test_bad_options_are_explained(cli, data, words, reason):
    status, output, errors = cli("fit", data, *words.split())
    assert (status, output) == (2, "") and reason in errors
