"""`twin ring` against pyAT's own figures for the lattices that come with it."""

import json
from importlib.resources import files

import at
import h5py
import numpy as np
import pandas as pd
import pytest
import tfs

import twin

LATTICES = files("machine_data")
COLUMNS = {"name": ["START", "BPM", "KICK", "BPM"], "mux": [0, 1.1, 3.4, 9.0], "muy": [0, 0.5, 2.0, 4.0]}
COLUMNS |= {"betx": [9.0, 4.0, 6.0, 8.0], "bety": [2.0, 3.0, 5.0, 7.0]}
# Xsuite 0.69's figures for pyAT's Australian Synchrotron, which has 360 buckets and 2,993.7 kV.
XSUITE = {"qx": 13.29, "qy": 5.216, "line_length": 215.99312, "p0c": 3013399956.7, "gamma0": 5897.0767}
XSUITE |= {"momentum_compaction_factor": 0.0021115, "qs": 0.0109647, "rad_int_i2": 0.782331}
XSUITE |= {"rad_int_i3": 0.0992997, "rad_int_i4": -0.2975997}
MADX = {"Q1": 13.29, "Q2": 5.216, "LENGTH": 215.99312, "ENERGY": 3.0134, "ALFA": 0.0021115}


def scenario_of(cli, tmp_path, *words):
    status, _, errors = cli("ring", *words, "--out", tmp_path / "ring.toml")
    assert status == 0, errors
    return twin.load(tmp_path / "ring.toml")


def write_madx(path, headers=MADX, **more):
    tfs.write(
        path, tfs.TfsDataFrame({key.upper(): each for key, each in (COLUMNS | more).items()}, headers=headers)
    )
    return path


@pytest.mark.parametrize("name", ["soleil.m", "hmba.mat", "australian_synchrotron.m", "esrf.m", "thomx.m"])
def test_pyats_lattices_keep_its_tunes_and_damping_times(cli, tmp_path, name):
    scenario = scenario_of(cli, tmp_path, LATTICES / name)
    ring, beam, machine = at.load_lattice(LATTICES / name), scenario.beam, scenario.machine
    theirs = ring.disable_6d(copy=True).radiation_parameters()
    assert [beam.x.tune, beam.y.tune] == pytest.approx(theirs.fulltunes[:2], abs=1e-7)
    times_s = [machine.turn_s / beam.motion(plane, machine).damping_rate_per_turn for plane in "xyz"]
    assert times_s == pytest.approx(theirs.Tau, rel=1e-4) and machine.harmonic_number == ring.harmonic_number
    ours = [machine.energy_spread, machine.synchrotron_frequency_khz * 1e3, machine.momentum_compaction]
    assert ours == pytest.approx([theirs.sigma_e, theirs.f_s, theirs.alphac], rel=1e-4)
    assert beam.wall == "none"


def test_a_kicker_in_a_later_cell_and_what_is_still_karas(cli, tmp_path):
    scenario = scenario_of(
        cli, tmp_path, LATTICES / "hmba.mat", "--monitor", "bpm_03", "--kicker", "BPM_01[3]"
    )
    ring = at.load_lattice(LATTICES / "hmba.mat").repeat(4)
    monitor, kicker = (ring.get_optics(refpts=name)[2][at_] for name, at_ in (("BPM_03", 0), ("BPM_01", 2)))
    y = scenario.beam.y
    assert [y.beta_m, y.kicker_beta_m] == pytest.approx([monitor.beta[1], kicker.beta[1]], rel=1e-5)
    assert y.kicker_phase_deg == pytest.approx(np.degrees(kicker.mu[1] - monitor.mu[1]) % 360, abs=1e-3)
    origins = scenario.origins()
    inherited = [key for key in origins if key.startswith("machine.") and "hmba" not in origins[key]]
    assert inherited == ["machine.chamber_gap_mm"]
    assert (
        "still KARA's or assumed: machine.chamber_gap_mm, beam.total_current_ma"
        in (tmp_path / "ring.toml").read_text()
    )
    assert cli("ring", LATTICES / "hmba.mat", "--out", tmp_path / "ring.toml")[0] == 2


def test_one_bunch_gets_a_filter_for_its_own_tune(cli, tmp_path):
    words = ["--extends", "betatron-fir", "--plane", "y", "--monitor", "BPM", "--kicker", "KEMH"]
    scenario = scenario_of(cli, tmp_path, LATTICES / "soleil.m", *words)
    assert scenario.beam.tune == pytest.approx(10.2282, abs=1e-4)
    assert twin.run(scenario).summary["damping_rate_per_turn"] > 3 * scenario.beam.damping_rate_per_turn


@pytest.mark.parametrize("kind", ["json", "tfs", "csv", "semicolons.csv", "hdf5"])
def test_xsuites_tables(cli, tmp_path, kind):
    path = tmp_path / f"twiss.{kind}"
    if kind == "json":
        path.write_text(json.dumps({"columns": COLUMNS, "attrs": XSUITE}))
    elif kind == "tfs":
        write_madx(path, {key.upper(): each for key, each in XSUITE.items()})
    elif kind == "csv":
        path.write_text(
            f"# TwissTable\n# attrs={json.dumps(XSUITE)}\n# meta={{}}\n{pd.DataFrame(COLUMNS).to_csv()}"
        )
    elif kind == "semicolons.csv":
        rows = pd.DataFrame(COLUMNS).to_csv(sep=";").replace(";", " ; ")
        path.write_text(f"# TwissTable\n# attrs={json.dumps(XSUITE)}\nOur ring;;\n{rows};;;;;\n")
    else:
        with h5py.File(path, "w") as file:
            file.create_group("twiss_table/attrs").update(XSUITE)
            file.create_group("twiss_table/columns").update(COLUMNS)
    assert "no RF" in cli("ring", path)[2]
    scenario = scenario_of(
        cli, tmp_path, path, "--set", "machine.harmonic_number=360", "--monitor", "BPM[2]", "--kicker", "kick"
    )
    machine, x = scenario.machine, scenario.beam.x
    assert [x.beta_m, x.kicker_phase_deg] == pytest.approx([8, 360 * ((13.29 - 9 + 3.4) % 1)])
    assert [machine.rf_frequency_mhz, x.damping_rate_per_turn / machine.turn_s] == pytest.approx(
        [499.67, 288.73], rel=1e-4
    )
    assert machine.rf_voltage_kv == pytest.approx(2993.7, rel=0.05)


def test_a_madx_table_without_radiation_gives_no_damping(cli, tmp_path):
    path = write_madx(tmp_path / "ring.tfs", volt=[0, 1.5, 0.4, 1.5], freq=[0, 499.67, 1499.01, 499.67])
    scenario = scenario_of(cli, tmp_path, path)
    assert (scenario.machine.harmonic_number, scenario.machine.rf_voltage_kv) == (360, 3000)
    assert scenario.beam.x.damping_rate_per_turn == scenario.beam.z.damping_rate_per_turn == 0


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("dba.mat", "no RF cavity"),
        ("hmba.mat --monitor BPM_0", "nearest names are BPM_"),
        ("hmba.mat --monitor BPM_01[33]", "32 of that name"),
        ("hmba.mat --kicker BPM_01", "Give --monitor"),
        ("hmba.mat --set machine.rf_frequency_mhz=352.2", "fits 991.5"),
        ("hmba.mat --set machine.rf_voltage_kv=2000", "cannot make up"),
        ("hmba.mat --extends microbunching", "'bunches' and 'betatron'"),
        ("__init__.py", "not a twiss table"),
        ("absent.mat", "no such file"),
    ],
)
def test_what_gives_no_ring_is_refused_by_name(cli, words, reason):
    name, *options = words.split()
    status, _, errors = cli("ring", LATTICES / name, *options)
    assert status == 2 and reason in errors


@pytest.mark.parametrize(
    ("element", "reason"),
    [("atdrift('D',print(1))", "line 3: this is code"), ("atwobble('D',1)", "leave out")],
)
def test_a_lattice_is_read_whole_and_runs_no_code(cli, tmp_path, element, reason):
    lines = (LATTICES / "thomx.m").read_text().split("\n")
    (tmp_path / "ring.m").write_text("\n".join([*lines[:2], f"{element};...", *lines[2:]]))
    status, _, errors = cli("ring", tmp_path / "ring.m")
    assert status == 2 and reason in errors


CAVITIES = {"volt": [0.8, 0.8, 1.0, 0.8], "freq": [499.67, 499.67, 1499.01, 499.67]}


def test_the_main_rf_has_the_most_voltage_in_all_and_a_bare_fraction_gets_its_whole_part(
    cli, tmp_path, assert_explained
):
    path = write_madx(tmp_path / "ring.tfs", MADX | {"Q1": 0.29}, **CAVITIES, mux=[0, 1.1, 3.4, 13.29])
    summary = json.loads(cli("ring", path, "--json")[1])
    keys = ("machine.harmonic_number", "machine.rf_voltage_kv", "beam.x.tune")
    assert [summary["scenario"][key] for key in keys] == [360, 2400, 13.29]
    assert_explained(summary)


@pytest.mark.parametrize(
    ("headers", "columns", "reason"),
    [
        ({"Q1": 0.0}, {}, "a tune of 0"),
        ({}, {"mux": [0, 7, 21, 83.5]}, "units of 2 pi"),
        ({"ENERGY": -3.0}, {}, "must be positive"),
        ({"LENGTH": -216.0}, {}, "must be positive"),
        ({"ALFA": 0.0}, {}, "does not give machine.momentum_compaction"),
    ],
)
def test_a_table_that_describes_no_ring_is_refused(cli, tmp_path, headers, columns, reason):
    path = write_madx(tmp_path / "ring.tfs", MADX | headers, **CAVITIES, **columns)
    status, _, errors = cli("ring", path, "--plane", "z")
    assert status == 2 and reason in errors


def test_a_fit_takes_the_first_of_a_name_by_its_number_too(cli, tmp_path, assert_explained):
    words = [
        "--twiss",
        write_madx(tmp_path / "ring.tfs"),
        "--monitor",
        "bpm[1]",
        "--kicker",
        "KICK",
        "--json",
    ]
    summary = json.loads(cli("fit", *words)[1])
    assert summary["scenario"]["beam.kicker_phase_deg"] == pytest.approx(360 * 0.3)
    assert_explained(summary)
