"""`twin design` against python-control, the tracked beam and the tuned filter of eq. 5.3."""

import json
import sys
from pathlib import Path

import control
import numpy as np
import pytest
from scipy import linalg, signal

import twin
from twin.bunches.linear import exact_modes
from twin.cli import main
from twin.learning.design.designer import Request
from twin.learning.design.filters import Filter
from twin.learning.design.h2 import Frequencies, Weighting, optimised, stabilised
from twin.learning.design.margins import reach_of
from twin.learning.design.plant import Plant
from twin.learning.design.synthesis import synthesise
from twin.models.errors import InputError
from twin.results.verdict import still_karas
from twin.studies.designing import design

sys.path.insert(0, str(Path(__file__).parents[2] / "benchmarks"))
from survey_designs import random_ring, surveyed


def oscillator(growth, delay=3):
    pole = np.exp(growth + 1.3j)
    a = np.array([[pole.real, -pole.imag], [pole.imag, pole.real]])
    row = np.eye(1, 2)
    plant = Plant(a, np.array([0.0, 0.1]), row, np.array([0.05]), row, np.eye(2), 1.0, excitation=0.01)
    return plant.resampled(1, np.ones(1), np.eye(delay + 1)[delay])


def fir(**changes):
    return twin.load("betatron-fir", {key.replace("__", "."): value for key, value in changes.items()})


@pytest.fixture(scope="module")
def betatron():
    return design("betatron")


@pytest.mark.parametrize("growth", [-0.001, 0.0, 0.02])
def test_a_long_filter_has_the_cost_of_the_riccati_equations_controller(growth):
    plant, weighting = oscillator(growth), Weighting(action_price=0.5, excitation=0.01)
    a, b, c, watched = plant.a, plant.b[:, None], plant.c, plant.watched
    stirring = 0.01**2 * plant.disturbance @ plant.disturbance.T
    gain, to_go, _ = control.dlqr(a, b, watched.T @ watched, 0.5**2)
    predicted = linalg.solve_discrete_are(a.T, c.T, stirring, np.diag(plant.noise**2))
    estimated = predicted - predicted @ c.T @ c @ predicted / (c @ predicted @ c.T + plant.noise**2)
    least = np.trace(to_go @ stirring) + (gain @ estimated @ gain.T * (0.5**2 + b.T @ to_go @ b)).item()

    start, holds = stabilised(Filter.of_taps(np.zeros((64, 1))), [plant], weighting)
    found, _ = optimised(start, [plant], weighting)
    action_rms, watched_rms = Frequencies.around([plant], found).rms(found.free)
    assert holds and abs(found.numbers.sum()) < 1e-12
    assert least * 0.999 < watched_rms[0] ** 2 + (0.5 * action_rms[0]) ** 2 < least * 1.01


def test_the_least_action_that_holds_a_growing_mode_is_that_of_the_cheapest_lqg():
    plant = oscillator(0.005, delay=20)
    a, b, c = plant.a, plant.b[:, None], plant.c
    gain, to_go, _ = control.dlqr(a, b, 1e-12 * np.eye(len(a)), 1)
    predicted = linalg.solve_discrete_are(a.T, c.T, 1e-16 * np.eye(len(a)), np.diag(plant.noise**2))
    variance = (gain @ predicted @ gain.T * (1 + b.T @ to_go @ b)).item()
    assert reach_of(plant, 1).least_action_rms == pytest.approx(np.sqrt(variance), rel=0.03)


@pytest.mark.parametrize(
    ("turns", "taps", "pulse"), [(6, 6, [0] * 10 + [1] * 6), (4, 9, [0.5, 1, 1, 1, 0.5])]
)
def test_resampling_is_what_filtering_turn_by_turn_gives(turns, taps, pulse):
    plant, generator = oscillator(-0.01, delay=0), np.random.default_rng(0)
    decimator, actions = generator.uniform(0.1, 1, taps), generator.standard_normal(30)
    inputs = signal.upfirdn(pulse, actions, turns)
    by_turn = signal.dlsim((plant.a, plant.b[:, None], plant.c, [[0]], 1), inputs)[1][:, 0]
    found = control.forced_response(
        plant.resampled(turns, decimator, np.array(pulse, float)).system(), U=actions
    )
    assert found.outputs == pytest.approx(np.convolve(by_turn, decimator)[::turns][:30], abs=1e-12)


def test_python_control_finds_the_same_poles_and_margins():
    found = design(fir(), {"beam.tune": (0.228, 0.228)}, taps=8)
    plant, controller, margins = found.plant(), found.controller(), found.summary["design"]["margins"]

    def largest_pole(loop):
        return np.abs(control.feedback(loop, 1, sign=1).poles()).max()

    assert np.log(largest_pole(plant * controller)) / plant.dt == pytest.approx(found.poles()[0].real)
    edge = 10 ** (margins["gain_up_db"] / 20)
    assert largest_pole(0.99 * edge * plant * controller) < 1 < largest_pole(1.01 * edge * plant * controller)
    angles = np.linspace(0.01, np.pi, 3000)
    response = -(plant * controller)(np.exp(1j * angles))
    phases = control.stability_margins(
        (np.abs(response), np.angle(response, deg=True), angles), returnall=True
    )[1]
    assert margins["phase_deg"] == pytest.approx(np.abs(phases).min(), abs=0.3)


def test_on_a_seeded_ring_it_beats_the_tuned_filter_and_rings_as_predicted():
    result = surveyed(random_ring(2, seed=0))
    assert result.verdict == "GO" and result.wins
    assert max(result.rate_error, result.frequency_error) < 0.02


def test_a_delay_that_would_slip_is_made_steady_unless_the_user_chose_the_frame():
    ring = random_ring(4, seed=0)
    request = Request({"beam.tune": (ring.beam.tune, ring.beam.tune)})
    steadied = synthesise(ring, request)
    assert steadied.scenario.actuator.frame_phase > 0 and len(steadied.plants[""]) == 1
    kept = synthesise(ring.with_values({"actuator.frame_phase": 0}), request)
    assert kept.blank.actuator.frame_phase == 0 and len(kept.plants[""]) == 2


def test_the_predicted_noise_is_that_of_a_run_and_the_orbit_is_ignored():
    scenario = fir(beam__kick_mm=0, beam__septum_shift_mm=0, detector__offset_mm=0.5, episode__steps=60_000)
    found = synthesise(scenario, Request(most_action_rms=0.05, adapts=False))
    run, chosen = twin.run(found.scenario), found.chosen[""]
    assert run.action[1000:].std() == pytest.approx(chosen.action_rms, rel=0.05) and chosen.action_rms <= 0.05
    assert run.series["position_mm"][1000:].std() == pytest.approx(chosen.watched_rms, rel=0.1)
    assert abs(run.action[1000:].mean()) < 1e-3


@pytest.mark.parametrize("size", [{"states": 6}, {"taps": 12}])
def test_either_form_keeps_the_limit_on_the_kick(size):
    found = design("betatron", limit=0.5, **size)
    assert found.verdict == "GO" and found.scenario.controller.kind == ("fir" if "taps" in size else "linear")
    assert np.abs(twin.run(found.scenario).action).max() == 0.5


def test_a_kicker_is_too_weak_by_the_factor_that_it_is_said_to_be():
    weak = fir(beam__damping_rate_per_turn=-0.01).with_values({"expect.damping_rate_per_turn": "any"})
    found = design(weak)
    factor = found.summary["design"]["times_too_weak"]
    assert found.verdict == "NO-GO" and f"{factor:.3g} times too weak" in found.sentence
    verdicts = [
        design(weak.with_values({"actuator.kick_kv": share * factor})).verdict for share in (0.95, 1.2)
    ]
    assert verdicts == ["NO-GO", "GO"]


def test_a_kicker_is_too_late_by_about_the_time_that_it_is_said_to_be():
    late = fir(beam__damping_rate_per_turn=-0.001, beam__kick_mm=0.1, link__fiber_length_m=2000)
    found = design(late, {"beam.tune": (0.208, 0.248)}, taps=6)
    assert found.verdict == "NO-GO" and "ns too late" in found.sentence
    with pytest.raises(InputError, match="There is no controller"):
        found.scenario  # noqa: B018
    shorter_m = 2000 - found.shortfall.too_late_ns / 4.88
    sooner = late.with_values({"link.fiber_length_m": max(shorter_m, 1)})
    assert synthesise(sooner, Request({"beam.tune": (0.208, 0.248)}, taps=6)).holds


def test_a_missed_expectation_is_not_blamed_on_the_actuator():
    found = design(twin.load("betatron", {"expect.latency_ns.max.at_most": 1000}))
    assert found.verdict == "NO-GO" and found.shortfall is None and "latency_ns.max" in found.sentence


@pytest.mark.parametrize(("name", "plane"), [("bunches", "x"), ("bunches-longitudinal", "z")])
def test_the_ring_s_few_plants_have_the_slowest_pole_of_all_its_modes(name, plane):
    found = synthesise(twin.load(name, {"episode.steps": 4096}), Request(adapts=False))
    chosen, plants = found.chosen[plane].filter, [plant for _, plant in found.plants[plane]]
    exact = exact_modes(found.scenario).growth_per_turn.max() / found.blank.machine.turn_s
    modelled = max(np.log(np.abs(chosen.closed_poles(each)).max()) / each.step_s for each in plants)
    assert exact < 0 and modelled == pytest.approx(exact, rel=0.1)
    assert twin.run(found.scenario).summary["beam_lost_turn"] is None


def test_the_fast_bursting_is_caught_and_held_at_0_122_ma():
    found = synthesise(twin.load("microbunching-bursting", {"beam.current_ma": 0.122}), Request())
    summary = twin.run(found.scenario.with_values({"episode.steps": 60_000, "seed": 7})).summary
    assert summary["variance_ratio"] < 0.1 and summary["rf_trips_in_all"] == 0


def test_the_command_writes_a_scenario_that_checks_as_go(tmp_path, capsys, betatron):
    assert main(["design", "betatron", "--out", str(tmp_path / "d"), "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert summary == json.loads((tmp_path / "d" / "summary.json").read_text())
    assert summary["sentence"] == betatron.sentence
    written = twin.load(tmp_path / "d" / "scenario.toml")
    assert written.controller == betatron.scenario.controller
    assert written.origins()["controller.coefficients"] == "derived: twin design"
    assert twin.check(written).verdict == "GO"
    assert "has a filter of 32 taps" in (tmp_path / "d" / "report.html").read_text()


def test_without_a_filter_the_command_writes_no_scenario(tmp_path, capsys):
    assert main(["design", "betatron", "--set", "actuator.kick_kv=0", "--out", str(tmp_path / "d")]) == 1
    assert "no effect" in capsys.readouterr().out
    assert sorted(path.name for path in (tmp_path / "d").iterdir()) == ["report.html", "summary.json"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("betatron --over beam.tune=0.2", "write KEY=LOW:HIGH"),
        ("betatron --over beam.tune=0.3:0.4", "beam.tune = 0.228 lies outside its range"),
        ("betatron --over beam.tune=nan:1", "lowest and its highest"),
        ("betatron --over beam.tunes=0.2:0.3", "Did you mean 'beam.tune'"),
        ("betatron --taps 100000", "a whole number from 3 to 512"),
        ("betatron --limit 50", "a share of full scale"),
        ("betatron --states 96", "fewer taps or states"),
        ("bunches --states 4", "no states"),
        ("baler", "needs a ring"),
    ],
)
def test_bad_requests_are_explained(words, message, capsys):
    assert main(["design", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_written_scenario_still_knows_which_values_are_karas(tmp_path):
    lines = [
        'extends = "betatron"',
        "machine.energy_gev = 2.0",
        'origins.machine.energy_gev = "derived: my lattice"',
    ]
    (tmp_path / "ring.toml").write_text("\n".join(lines))
    design(tmp_path / "ring.toml", taps=8).save(tmp_path / "d")
    inherited = still_karas(twin.load(tmp_path / "d" / "scenario.toml"))
    assert "actuator.kick_kv" in inherited and inherited == still_karas(twin.load(tmp_path / "ring.toml"))


def test_a_design_is_held_to_the_margins_that_its_scenario_expects(assert_explained):
    key = "expect.margins.stable.gain_db.above.at_least"
    modest, greedy = (twin.design(twin.load("betatron", {key: least_db}), taps=8) for least_db in (3, 70))
    assert modest.verdict == "GO" and greedy.verdict == "NO-GO" and "expected at least 70" in greedy.sentence
    assert_explained(modest.summary)
