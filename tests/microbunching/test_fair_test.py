"""No calmer beam is credited to feedback unless feedback made it calmer."""

from pathlib import Path

import numpy as np
import pytest

import twin
from twin.bursting import counterchecks
from twin.bursting.comparison import Comparison
from twin.bursting.fair_test import fair_steps
from twin.learning.tasks import judge
from twin.results.criteria import criteria_of
from twin.results.verdict import assess

CASES = Path(__file__).parent / "cases"


def evidence_of(run):
    return {each.name: each for each in assess(run).evidence}


def test_the_trained_policy_passes_and_a_short_episode_is_run_on(assert_explained):
    run = twin.run(twin.load("microbunching-trained", {"episode.steps": 500}))
    assert run.summary["fair_test"]["failed"] == "too short"
    found = assess(run)
    assert_explained(found.summary)
    evidence = {each.name: each for each in found.evidence}
    assert {name: each.holds for name, each in evidence.items()} == dict.fromkeys(
        ("stable", "settled", "better_than_no_feedback", "both_grids"), True
    )
    # The fast bursting stays, so the unfiltered ratio is far above the filtered 0.0004.
    assert evidence["better_than_no_feedback"].figures["variance_ratio"] == pytest.approx(0.12, abs=0.02)


def test_a_policy_that_flattens_the_detector_while_the_spread_gets_worse_fails():
    run = twin.run(twin.load("microbunching-trained", {"beam.current_ma": 0.37}))
    assert run.summary["attenuation"] < 0.1
    assert run.summary["spread_attenuation"] == pytest.approx(2.4, rel=0.15)
    assert "spread not calmer" in run.summary["fair_test"]["failed"]
    assert assess(run).verdict == "NO-GO" and not any(each.holds for each in evidence_of(run).values())
    assert criteria_of(run.scenario).score(run) > 2


def test_a_steady_offset_of_the_voltage_is_no_feedback():
    run = twin.run(CASES / "unfair.toml")
    criteria = criteria_of(run.scenario)
    assert run.summary["variance_ratio"] < 0.1
    assert run.summary["fair_test"]["failed"] == "power moved, no feedback"
    assert assess(run).verdict == "NO-GO"
    assert criteria.score(run) > 1


def test_a_fixed_modulation_is_not_credited_even_if_it_poses_as_feedback(monkeypatch):
    run = twin.run(CASES / "openloop.toml")
    assert run.summary["attenuation"] < 0.15 and run.summary["fair_test"]["failed"] == "no feedback"
    assert "better_than_no_feedback" in assess(run).missed
    # The bare solver finds a modulation that does at least as well as this one did through the whole loop.
    fixed = counterchecks.best_fixed_modulation(Comparison(run))
    assert 0.2 < fixed.variance_ratio < 1.1 * run.summary["variance_ratio"]
    monkeypatch.setattr("twin.bursting.fair_test.objections_to", lambda comparison: [])
    monkeypatch.setattr(counterchecks, "best_fixed_modulation", lambda comparison: fixed)
    del run.summary
    assert run.summary["fair_test"]["failed"] == "fixed modulation does as well"


@pytest.mark.parametrize(("gain", "own_khz", "detector_ratio"), [(-55, 0.64, 0.99), (55, 1.05, 1.43)])
def test_the_proportional_preset_oscillates_by_itself_with_either_sign(gain, own_khz, detector_ratio):
    run = twin.run(twin.load("microbunching-proportional", {"controller.gain": gain}))
    summary = run.summary
    assert summary["attenuation"] < 0.3 and "own oscillation" in summary["fair_test"]["failed"]
    assert summary["low_bursting_hz"] == pytest.approx(own_khz * 1e3, rel=0.02)
    assert summary["detector_variance_ratio"] == pytest.approx(detector_ratio, rel=0.05)
    assert "oscillates by itself" in summary["remarks"][1]
    assert "fails the fair test" in run.scenario.description


def test_the_variance_ratio_is_that_of_the_unfiltered_power():
    short = twin.load("microbunching-proportional", {"episode.steps": 9000})
    held, free = twin.run(short), twin.run(short.with_values({"controller.gain": 0}))
    on, off = (each.series["csr_power_w"][27_000:].astype(float) for each in (held, free))
    assert held.summary["variance_ratio"] == pytest.approx(np.var(on) / np.var(off))
    assert criteria_of(short).score(free) == pytest.approx(1)


def test_the_attempt_on_the_fast_bursting_is_judged_on_its_own_band_and_on_both_grids():
    scenario = twin.load("microbunching-bursting")
    scenario = scenario.with_values({"episode.steps": fair_steps(scenario)})
    # At the current on which the preset's training ends.
    judgement = judge(scenario, elapsed_s=180)
    remarks = " ".join(judgement.summary["remarks"])
    assert judgement.trained.summary["fair_test"]["aim"] == "bursting"
    assert remarks.startswith("The feedback fails the fair test.")
    assert "in the band of the fast bursting" in remarks and "The grids disagree" in remarks


def test_the_aim_follows_the_free_beam_unless_it_is_given():
    def aim(values):
        short = {"episode.steps": 20_000, "controller.kind": "none"}
        return Comparison(twin.run(twin.load("microbunching-proportional", short | values))).aim

    assert aim({}) == "low_bursting"
    assert aim({"beam.current_ma": 0.123}) == "bursting"
    assert aim({"beam.aim": "bursting"}) == "bursting"


def test_a_fixed_modulation_that_claims_nothing_is_hardware_only():
    run = twin.run(twin.load("microbunching-zero-crossing", {"episode.steps": 300}))
    assert assess(run).verdict == "HARDWARE ONLY"


def test_spread_and_damping_time_follow_the_energy():
    scenario = twin.load(CASES / "other-energy.toml")
    assert scenario.machine.energy_spread == pytest.approx(4.7e-4 * 2.5 / 1.3)
    assert scenario.machine.longitudinal_damping_ms == pytest.approx(10.4 * (1.3 / 2.5) ** 3)
    assert scenario.origins()["machine.energy_spread"].startswith("derived")


def test_a_detector_that_does_not_suit_the_beam_is_refused_by_both_names(cli):
    settings = ["beam.radiation=none", "detector.kind=bpm", "detector.sensitivity_mv_per_mm_ma=100"]
    words = [word for each in [*settings, "detector.noise_mv=1"] for word in ("--set", each)]
    status, _, errors = cli("run", "microbunching-proportional", *words)
    assert status == 2 and "'beam'" in errors and "'detector'" in errors
