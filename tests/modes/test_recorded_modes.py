"""Records of every bunch, as machines store them, against the textbook's rates."""

import csv
import json
import struct

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

from twin.bunches.modes.recorded import BunchRecord, analyse


def plane_of(positions, **facts):
    return analyse(BunchRecord(positions.astype(np.float32), **facts)).planes[facts.get("plane", "x")]


def summary_of(cli, *words):
    status, output, errors = cli("modes", *words, "--json")
    assert status == 0, errors
    return json.loads(output)


@pytest.mark.parametrize("tune", [0.772, 0.228, 0.46])
def test_every_mode_has_its_rate_and_tune_within_honest_errors(textbook_ring, tune):
    ring = textbook_ring(tune=tune, resonators=((747.45e6, 200, 2e6),))
    plane = plane_of(5 + ring.positions(1000, 500), tune=tune + 0.01, feedback_off=(0, 500))
    exact, free = ring.exponents(), plane.free
    assert free.fastest == exact.real.argmax() and free.measured.all()
    assert 0.3 < np.std((free.growth_per_turn - exact.real) / free.sigma_per_turn) < 1.3
    assert free.tunes == pytest.approx(exact.imag / (2 * np.pi), abs=1e-5)
    assert plane.held.growth_per_turn == pytest.approx(exact.real - 0.01, rel=0.03)


def test_without_the_tunes_side_the_mirrored_numbering_is_named(textbook_ring):
    scan = analyse(BunchRecord(textbook_ring().positions(500), feedback_off=(0, 500)))
    assert scan.planes["x"].free.fastest == 0 and "--tune-near" in scan.notes[0]


@pytest.mark.parametrize("flaw", ["none", "gap", "unequal charges", "clipping"])
def test_one_mode_that_grows_out_of_the_noise_casts_no_shadows(textbook_ring, flaw):
    ring = textbook_ring()
    positions = ring.positions(4000, 3000, start=np.where(np.arange(60) == 59, 5e-3, 0), noise=0)
    positions *= {"gap": np.arange(60) >= 10, "unequal charges": 1 + 0.1 * np.sin(np.arange(60) ** 2)}.get(
        flaw, 1
    )
    positions += 0.02 * np.random.default_rng(1).standard_normal(positions.shape)
    positions = np.clip(positions, -0.5, 0.5) if flaw == "clipping" else positions
    free = plane_of(positions, tune=0.77, feedback_off=(0, 3000)).free
    assert np.flatnonzero(free.measured).tolist() == [59]
    assert free.growth_per_turn[59] == pytest.approx(ring.exponents()[59].real, rel=0.02)


def test_noise_alone_has_no_modes(textbook_ring):
    scan = analyse(BunchRecord(textbook_ring().positions(2000, start=0), tune=0.77))
    assert scan.summary["planes"]["x"]["fastest_mode"] is None and "no mode" in scan.summary["answer"]


def test_longitudinal_modes_of_every_fourth_bucket_count_to_the_number_of_bunches():
    time_turns = np.arange(6000)[:, None] + np.arange(60) / 60
    positions = np.exp(4e-4 * time_turns) * np.cos(2 * np.pi * 11.008 * time_turns) * (np.arange(60) % 4 == 1)
    free = plane_of(positions, plane="z").free
    assert (len(free.tunes), free.fastest) == (15, 11)
    assert [free.growth_per_turn[11], free.tunes[11]] == pytest.approx([4e-4, 0.008], rel=1e-3)


@pytest.mark.parametrize("kind", ["mat", "hdf5"])
@pytest.mark.parametrize("step", [1, 3])
def test_dimtels_grow_damp_record(cli, textbook_ring, tmp_path, kind, step):
    ring = textbook_ring()
    counts = np.round(300 * ring.positions(1890, 910)[::step])
    numbers = np.arange(60) + (kind == "mat")
    content = {"bunches": np.vstack([numbers, counts]), "ring_size": 60, "rf_freq": 499.754, "downsamp": step}
    content |= {"damp_brkpt": 30, "beamCurrent": 150.0, "shift_gain": 2, "turn_offsets": np.zeros((60, 1))}
    if kind == "mat":
        scipy.io.savemat(tmp_path / "gd.mat", content)
    else:
        with h5py.File(tmp_path / "gd.hdf5", "w") as file:
            file.update(content)
    summary = summary_of(cli, tmp_path / f"gd.{kind}", "--tune-near", 6.77)
    plane, fastest = summary["planes"]["x"], ring.exponents()[59].real
    assert (plane["fastest_mode"], plane["feedback"], summary["current_ma"]) == (59, "off", 150)
    assert plane["growth_per_s"] == pytest.approx(fastest / ring.turn_s, rel=0.01)
    assert plane["with_feedback"]["growth_per_turn"] == pytest.approx(fastest - 0.01, rel=0.02)


@pytest.mark.parametrize("layout", ["states", "turns"])
def test_diamonds_scan_of_mode_after_mode(cli, textbook_ring, tmp_path, layout):
    ring, rng = textbook_ring(), np.random.default_rng(0)
    growth = ring.exponents().real[:, None]
    free = np.exp(growth * np.arange(300))
    parts = [
        np.tile(np.linspace(0, 1, 100), (60, 1)),
        free,
        free[:, -1:] * np.exp((growth - 0.02) * np.arange(200)),
    ]
    data = np.hstack(parts).ravel() * 1j + 0.002 * rng.standard_normal(60 * 600)

    def state(duration, excitation="Off", bank=1, capture="Capture"):
        return {"duration": duration, "dwell": 1, "capture": capture, "excitation": excitation, "bank": bank}

    states = [state(4000, bank=2, capture="Discard"), state(200, bank=2), state(300), state(100, "On")]
    stages = (
        {"states": states}
        if layout == "states"
        else {"growth_turns": 100, "nat_turns": 300, "act_turns": 200}
    )
    content = {"data": data, "fill_pattern": np.ones(60), "RF": 499.754e6, "ax_label": "y", "current": 150.0}
    scipy.io.savemat(tmp_path / "Growdamp_y_axis.mat", {"growdamp": content | stages})
    plane = summary_of(cli, tmp_path / "Growdamp_y_axis.mat")["planes"]["y"]
    assert plane["by_mode"]["growth_per_s"] == pytest.approx(growth[:, 0] / ring.turn_s, abs=50)
    assert plane["with_feedback"]["by_mode"]["growth_per_turn"] == pytest.approx(
        growth[:, 0] - 0.02, rel=0.01
    )


def test_one_record_gives_one_answer_in_every_format(cli, textbook_ring, tmp_path):
    ring = textbook_ring()
    counts = np.round(1000 * ring.positions(400)).astype(np.int16)
    np.save(tmp_path / "rows.npy", counts)
    np.save(tmp_path / "columns.npy", counts.T)
    np.save(tmp_path / "stream.npy", counts.ravel())
    np.savetxt(tmp_path / "table.csv", counts, "%d", ";")
    with h5py.File(tmp_path / "planes.h5", "w") as file:
        file["B1/horizontal"], file["B1/vertical"], file["B1/sum"] = 0 * counts, counts, counts
    both = np.stack([0 * counts, counts], axis=-1)
    (tmp_path / "memory.mbf").write_bytes(struct.pack("<IHH", counts.size, 2, 0) + both.tobytes())
    (tmp_path / "bare.bin").write_bytes(counts.tobytes())
    machine = ["--set", "machine.harmonic_number=60", "--set", "machine.rf_frequency_mhz=499.754"]
    for path in tmp_path.iterdir():
        plane = summary_of(cli, path, "--plane", "y", "--tune-near", 0.77, *machine)["planes"]["y"]
        assert (plane["fastest_mode"], plane["feedback"]) == (59, "unknown"), path
        assert plane["growth_per_s"] == pytest.approx(ring.exponents()[59].real / ring.turn_s, rel=0.02), path


def test_the_folder_holds_the_rates_and_the_pictures(cli, textbook_ring, tmp_path):
    np.save(data := tmp_path / "<b>.npy", textbook_ring().positions(600, 300))
    status, output, _ = cli(
        "modes", data, "--tune-near", 0.77, "--feedback-off", ":300", "--out", tmp_path / "scan"
    )
    assert status == 0 and output.startswith("In x, without feedback, mode 59 grows fastest of 60 modes")
    rows = list(csv.DictReader((tmp_path / "scan" / "modes.csv").read_text().splitlines()))
    assert float(rows[59]["growth_per_turn"]) == pytest.approx(textbook_ring().exponents()[59].real, rel=0.02)
    report = (tmp_path / "scan" / "report.html").read_text()
    assert report.count("data:image/png") == 3 and "&lt;b&gt;" in report


@pytest.mark.parametrize(
    ("content", "words", "reason"),
    [
        (np.ones((100, 80)), "", "--turn-axis"),
        (np.ones(9000), "", "machine.harmonic_number"),
        (np.ones((300, 20)), "", "nothing moves"),
        (np.full((300, 20), np.nan), "", "not finite"),
        (np.eye(300, 20), "--feedback-off 900:1000", "too little to fit"),
        (np.eye(300, 20), "--feedback-off 5", "START:STOP"),
        (np.eye(300, 20), "--set machine.harmonic_number=184", "holds 20 buckets"),
        (np.eye(300, 20), "--set beam.tune=0.3", "beam.tune"),
        (np.eye(300, 20), "--dataset x", "no such array"),
        (np.eye(300, 20), "--channel 1", "Diamond's memory"),
        (np.eye(300, 20), "--set machine.harmonic_number=20.5", "whole number"),
    ],
)
def test_what_a_record_leaves_open_is_asked_for(cli, tmp_path, content, words, reason):
    np.save(tmp_path / "data.npy", content)
    status, _, errors = cli("modes", tmp_path / "data.npy", *words.split())
    assert status == 2 and reason in errors


def _with_both_planes(table):
    return pd.concat([(0.1 * table).add_prefix("x"), table.add_prefix("y")], axis=1)


@pytest.mark.parametrize(
    ("turns", "write", "words"),
    [
        (400, lambda table, path: table.to_csv(path), ""),
        (400, lambda table, path: table.to_csv(path, index=False), ""),
        (400, lambda table, path: table.T.to_csv(path, index=False, header=False), ""),
        (400, lambda table, path: _with_both_planes(table).to_csv(path, index=False), ""),
        (400, lambda table, path: table.add_prefix("b").sort_index(axis=1).to_csv(path), ""),
        (56, lambda table, path: table.add_prefix("bucket ").to_csv(path, index=False), ""),
        (56, lambda table, path: table.to_csv(path, index=False, header=False), "--turn-axis 0"),
    ],
    ids=[
        "numbered rows and columns",
        "numbered columns",
        "transposed",
        "both planes",
        "sorted as text",
        "named",
        "told",
    ],
)
def test_a_text_table_keeps_its_buckets(cli, textbook_ring, tmp_path, assert_explained, turns, write, words):
    ring = textbook_ring()
    write(pd.DataFrame(ring.positions(turns, noise=0).round(5)), path := tmp_path / "bunches.csv")
    summary = summary_of(cli, path, "--plane", "y", "--tune-near", 0.77, *words.split())
    assert (summary["buckets"], summary["planes"]["y"]["fastest_mode"]) == (60, 59)
    assert summary["planes"]["y"]["growth_per_turn"] == pytest.approx(ring.exponents()[59].real, rel=0.02)
    assert_explained(summary)


@pytest.mark.parametrize(
    ("spoil", "header", "reason"),
    [
        (lambda table: table.assign(b20=np.nan, b21=np.nan), False, "empty columns (2)"),
        (lambda table: table.assign(b59=np.nan), True, "empty columns (1)"),
        (lambda table: table.drop(columns=["b20", "b21"]), True, "jump after 'b19'"),
        (lambda table: table[:56], False, "--turn-axis"),
    ],
)
def test_a_text_table_that_leaves_its_buckets_open_is_refused(
    cli, textbook_ring, tmp_path, spoil, header, reason
):
    table = pd.DataFrame(textbook_ring().positions(200)).add_prefix("b")
    spoil(table).to_csv(tmp_path / "bunches.csv", index=False, header=header)
    status, _, errors = cli("modes", tmp_path / "bunches.csv")
    assert status == 2 and reason in errors
