"""The twin's scan against the exact rates, and the fit against rings whose impedance it is not told."""

import json
from dataclasses import replace

import numpy as np
import pytest
import scipy.io

import twin
from twin.bunches.linear import exact_modes
from twin.bunches.modes.files import read_scan, write_scan
from twin.bunches.modes.rates import Rates
from twin.bunches.modes.recorded import BunchRecord, analyse
from twin.bunches.modes.scan import ModeScan, PlaneScan
from twin.bunches.modes.tracked import scan_modes
from twin.fitting.bunches import BunchesMatch
from twin.models.tables import read_coupling

NARROW = {"plane": "x", "frequency_mhz": 747.55, "q": 4000, "shunt_ohm_per_m": 1e6}
BROAD = {"plane": "x", "frequency_mhz": 911.0, "q": 150, "shunt_ohm_per_m": 6e5}
SMALL = {"machine.harmonic_number": 60, "beam.wall.radius_mm": 8}


def test_the_scan_tracks_every_mode_at_its_exact_rate():
    scenario = twin.load("bunches", {"beam.resonators": [NARROW]})
    plane = scan_modes(scenario).planes["x"]
    for rates, feedback, share in ((plane.free, False, 0.005), (plane.held, True, 0.015)):
        exact = exact_modes(scenario, feedback=feedback)
        assert rates.fastest == exact.fastest
        assert rates.growth_per_turn == pytest.approx(
            exact.growth_per_turn, abs=share * abs(exact.growth_per_turn).max()
        )
        assert rates.tunes == pytest.approx(exact.tunes, abs=2e-5)


def test_a_train_grows_as_its_fastest_mixture(tmp_path):
    scenario = twin.load("bunches", SMALL | {"beam.fill": "0:33", "controller.kind": "none"})
    write_scan(scan := scan_modes(scenario), tmp_path)
    assert read_scan(tmp_path).summary["answer"] == scan.summary["answer"]
    summary, exact = scan.summary["planes"]["x"], exact_modes(scenario)
    assert (summary["fastest_mode"], summary["measured_modes"], summary["with_feedback"]) == (59, 60, None)
    assert summary["growth_per_turn"] == pytest.approx(exact.growth_per_turn.max(), rel=0.01)


def test_feedback_of_the_wrong_sign_shows_as_growth():
    plane = scan_modes(twin.load("bunches", {"controller.gain": -1})).summary["planes"]["x"]
    assert len(plane["with_feedback"]["unstable_modes"]) == 184


@pytest.mark.parametrize(
    "hidden",
    [
        {"beam.wall.radius_mm": 13, "beam.resonators": [NARROW, BROAD], "beam.x.damping_rate_per_turn": 3e-4},
        {"beam.wall": "none", "beam.resonators": [BROAD], "beam.fill": "0:184:2"},
        {"beam.wall.radius_mm": 19, "beam.resonators": []},
        {
            "beam.planes": ["z"], "beam.wall": "none", "beam.z": {"tune": 0.013, "damping_rate_per_turn": 2.5e-4},
            "beam.resonators": [{"plane": "z", "frequency_mhz": 945.23, "q": 10000, "shunt_ohm": 2e4}],
        },
    ],
    ids=["wall and two", "half the buckets", "wall alone", "longitudinal"],
)  # fmt: skip
def test_a_hidden_twins_impedance_is_recovered(hidden):
    truth, match = twin.load("bunches", hidden | {"controller.kind": "none"}), BunchesMatch()
    match.take_scan(scan_modes(truth), [each.frequency_mhz + 20 for each in truth.beam.resonators])
    found, name = match.scenario.beam, truth.beam.planes[0]
    assert [each.model_dump(exclude={"plane"}, exclude_none=True) for each in found.resonators] == [
        pytest.approx(each.model_dump(exclude={"plane"}, exclude_none=True), rel=0.05)
        for each in truth.beam.resonators
    ]
    if name != "z":
        assert (
            found.wall == "none"
            if truth.beam.wall == "none"
            else (found.wall.radius_mm / truth.beam.wall.radius_mm) ** 3 == pytest.approx(1, rel=0.02)
        )
    assert found.plane(name).damping_rate_per_turn == pytest.approx(
        truth.beam.plane(name).damping_rate_per_turn, abs=3e-6
    )


def test_a_dimtel_record_of_another_code_gives_its_wall_and_resonator(cli, textbook_ring, tmp_path):
    ring = textbook_ring(resonators=((747.45e6, 200, 2e6),))
    bunches = np.vstack([np.arange(1, 61), np.round(500 * ring.positions(1890, 900, noise=0.005))])
    content = {"bunches": bunches, "ring_size": 60, "rf_freq": 499.754, "damp_brkpt": 30, "beamCurrent": 150}
    scipy.io.savemat(data := tmp_path / "gd.mat", content)
    assert "--tune-near" in cli("fit", data)[2]
    status, _, errors = cli("fit", data, "--tune-near", 0.77, "--out", tmp_path / "f")
    assert status == 0, errors
    beam = twin.load(tmp_path / "f" / "scenario.toml").beam
    (found,) = beam.resonators
    assert [beam.wall.radius_mm**3, found.q, found.shunt_ohm_per_m] == pytest.approx(
        [512, 200, 2e6], rel=0.05
    )
    assert found.frequency_mhz == pytest.approx(747.45, abs=0.1)
    assert beam.x.damping_rate_per_turn == pytest.approx(2e-4, rel=0.05)


def test_rates_under_feedback_are_not_taken_for_the_impedance(cli, textbook_ring, tmp_path):
    np.save(data := tmp_path / "all.npy", textbook_ring(buckets=184, radius_m=0.016).positions(400))
    status, _, errors = cli("fit", data, "--extends", "bunches", "--tune-near", 0.77)
    assert status == 2 and "--feedback-off" in errors
    output = cli("fit", data, "--extends", "bunches", "--tune-near", 0.77, "--feedback", "off", "--json")[1]
    assert json.loads(output)["scenario"]["beam.wall.radius_mm"] == pytest.approx(16, rel=0.02)


def test_a_stored_scan_is_fitted(cli, tmp_path, assert_explained):
    assert cli("modes", "bunches", "--set", "beam.wall.radius_mm=14", "--out", tmp_path / "scan")[0] == 0
    summary = json.loads(cli("fit", tmp_path / "scan", "--json")[1])
    assert summary["scenario"]["beam.wall.radius_mm"] == pytest.approx(14, rel=0.005)
    assert_explained(summary)


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("betatron", "kind 'bunches'"),
        ("bunches --plane y", "'y' is off"),
        ("bunches --tune-near 0.2", "--set"),
    ],
)
def test_a_scan_that_cannot_be_made_is_refused(cli, words, reason):
    status, _, errors = cli("modes", *words.split())
    assert status == 2 and reason in errors


def test_a_loop_that_saturation_keeps_from_growing_is_called_unstable():
    notes = scan_modes(twin.load("bunches", {"controller.gain": 100})).notes
    assert any("with feedback" in note and "grows at" in note for note in notes)


@pytest.mark.parametrize("fill", ["0:184", "0:150"])
def test_a_grow_damp_out_of_the_beams_own_noise_gives_the_wall(fill):
    pause = {"kind": "oscillator", "amplitude": 0, "turns": 3200, "feedback": False}
    plane = {"beam.x.start_um": 0, "beam.x.excitation_um": 0.05, "beam.wall.radius_mm": 13, "beam.fill": fill}
    ring = twin.load(
        "bunches", plane | {"beam.record_bunches": True, "episode.steps": 4500, "blocks.pause": pause}
    )
    codes = 670 * twin.run(ring).series["x_mm"]
    codes = np.round(codes + np.random.default_rng(0).normal(0, 2.5, codes.shape)).astype(np.float32)
    match = BunchesMatch()
    match.take_scan(scan := analyse(BunchRecord(codes, tune=0.77, feedback_off=(0, 3200))))
    assert scan.summary["bunches"] == int(fill[2:]) and match.scenario.beam.resonators == ()
    assert match.scenario.beam.wall.radius_mm**3 == pytest.approx(13**3, rel=0.05)


def test_the_twin_is_never_more_stable_than_the_machine():
    """No impedance makes modes grow at random."""
    growth = np.random.default_rng(0).uniform(0, 1e-3, 24)
    rates, match = (
        Rates(growth, np.full(24, 0.772), np.full(24, 1e-6)),
        BunchesMatch("bunches", {"machine.harmonic_number": 24}),
    )
    match.take_scan(ModeScan("ions", {"x": PlaneScan("x", 0.772, rates, None)}, np.ones(24)))
    assert (exact_modes(match.scenario, feedback=False).growth_per_turn > growth - 3e-5).all()


def test_a_bad_cell_in_a_wakes_first_row_is_not_taken_for_a_title(tmp_path):
    (tmp_path / "wake.csv").write_text("time (ns),wake (V/pC/m)\nabout 0,1\n1,2\n2,3\n3,1\n")
    with pytest.raises(twin.InputError, match="line 2: 'about 0' is not a number"):
        read_coupling(tmp_path / "wake.csv", "x")


def test_tunes_that_no_impedance_explains_make_up_no_resonators():
    scan = scan_modes(twin.load("bunches", SMALL | {"controller.kind": "none"}))
    plane = scan.planes["x"]
    unshifted = replace(plane, free=replace(plane.free, tunes=np.full(60, plane.tune)))
    match = BunchesMatch()
    match.take_scan(replace(scan, planes={"x": unshifted}))
    assert match.scenario.beam.resonators == () and "only their growth" in " ".join(match.notes)
    assert match.scenario.beam.wall.radius_mm == pytest.approx(8, rel=0.01)
