"""Margins against linear analysis, risks against their laws, and the page."""

import json
import shlex

import numpy as np
import pytest
from scipy.stats import binomtest

import twin
from twin.betatron.linear import open_loop
from twin.results.trial import Trial
from twin.studies.assumptions import decisive_assumptions
from twin.studies.checking import check
from twin.studies.margins import margins
from twin.studies.risk import chance_bounds, risks
from twin.studies.suggestions import suggestions

TURN_NS = 184 / 0.499754


@pytest.fixture(
    scope="module", params=[{}, {"link.fiber_length_m": 85, "controller.phase_deg": 340}], ids=str
)
def fir(request):
    scenario = twin.load("betatron-fir", request.param | {"controller.gain": 0.2})
    return scenario, twin.run(scenario).summary["latency_ns"]["max"], margins(Trial(scenario))["stable"]


def is_stable(scenario, latency_ns, changes):
    return np.abs(open_loop(scenario.with_values(changes), latency_ns).closed_poles()).max() < 1 + 1e-9


@pytest.mark.parametrize(
    ("knob", "side", "key", "tolerance"),
    [
        ("gain_db", "above", "actuator.kick_kv", 0.3),
        ("phase_deg", "above", "controller.phase_deg", 0.5),
        ("phase_deg", "below", "controller.phase_deg", 0.5),
        ("tune", "above", "beam.tune", 3e-4),
        ("tune", "below", "beam.tune", 3e-4),
    ],
)
def test_a_margin_ends_where_a_pole_leaves_the_unit_circle(fir, knob, side, key, tolerance):
    scenario, latency_ns, found = fir
    present = Trial(scenario).values[key]
    for size, stable in ((found[knob][side] - tolerance, True), (found[knob][side] + tolerance, False)):
        value = (
            present * 10 ** (size / 20)
            if knob == "gain_db"
            else present + (size if side == "above" else -size)
        )
        assert is_stable(scenario, latency_ns, {key: value}) == stable


def test_the_delay_margin_is_the_wait_for_the_slot_plus_the_turns_that_the_poles_allow(fir):
    scenario, latency_ns, found = fir
    spare_turns = next(n for n in range(9) if not is_stable(scenario, latency_ns + (n + 1) * TURN_NS, {}))
    assert found["delay_ns"]["above"] // TURN_NS == spare_turns
    later = scenario.with_values(
        {"digitiser.latency_ns": scenario.digitiser.latency_ns + found["delay_ns"]["above"] + 60}
    )
    assert twin.run(later).summary["latency_ns"]["min"] == pytest.approx(
        latency_ns + (spare_turns + 1) * TURN_NS
    )


def test_an_unstable_loop_has_no_margin_and_fails_an_expectation_about_one():
    values = {"controller.gain": -0.2, "expect.margins.stable.phase_deg.least.at_least": 30}
    result = check(twin.load("betatron-fir", values))
    assert not result.verdicts[-1].passed and result.verdicts[-1].value == 0


@pytest.mark.parametrize(("events", "trials"), [(0, 300), (7, 300), (12, 12)])
def test_the_bounds_are_those_of_the_exact_binomial_test(events, trials):
    interval = binomtest(events, trials).proportion_ci(0.9)
    assert chance_bounds(events, trials) == pytest.approx((interval.low, interval.high), abs=1e-9)


def test_a_risk_is_that_of_the_fault_that_causes_it():
    kick = {"kind": "scatter", "key": "beam.kick_mm", "value": [0, 20]}
    found = risks(Trial(twin.load("betatron-fir", {"episode.steps": 200, "faults.kick": kick})))
    assert found["beam_loss"]["lower"] - 0.02 < (20 - 15) / 20 < found["beam_loss"]["upper"] + 0.02
    assert found["dropped_data"]["episodes"] == 0 and found["dropped_data"]["upper"] < 0.01


def test_the_verdict_hangs_on_the_kicker_and_not_on_the_aperture():
    found = decisive_assumptions(Trial(twin.load("betatron-fir")))
    keys = {each["key"] for each in found["decisive"]}
    assert {"actuator.kick_kv", "beam.kicker_phase_deg", "digitiser.latency_ns"} <= keys
    assert not keys & {"beam.aperture_mm", "beam.tune"} and found["tried"] == found["assumed"]


def test_the_page_of_a_no_go_suggests_settings_that_are_go(cli, tmp_path, assert_explained):
    wrong = ["check", "betatron-fir", "--set", "controller.phase_deg=100", "--set", "description=<b>$x$"]
    assert cli(*wrong, "--out", tmp_path, "--budget-s", 600)[0] == 1
    summary, page = (
        json.loads((tmp_path / "summary.json").read_text()),
        (tmp_path / "report.html").read_text(),
    )
    assert_explained(summary)
    best = next(
        each for each in summary["suggestions"]["tried"] if each["what"] == "Best FIR that does not saturate"
    )
    options = " ".join(f"--set {key}={value}" for key, value in best["set"].items())
    assert options in page and cli(*wrong, *shlex.split(options))[0] == 0
    assert "NO-GO: betatron-fir" in page and "<b>" not in page and "--budget-s" not in page
    assert len(twin.read(tmp_path).series["steps/sample"]) == 2048


def test_the_filter_that_is_suggested_for_another_tune_is_centred_on_it():
    tried = suggestions(Trial(twin.load("betatron-fir", {"beam.tune": 0.12})), {})["tried"]
    best = next(each for each in tried if each["what"].startswith("Best FIR"))
    assert best["set"]["controller.frequency"] / best["set"]["controller.length"] == pytest.approx(0.12)
    assert best["what"] == "Best FIR that does not saturate" and not best["missed"]


def test_a_page_without_time_says_what_it_left_out(tmp_path):
    check("betatron-fir").save(tmp_path, budget_s=0)
    assert (tmp_path / "report.html").read_text().count("Raise --budget-s") == 4


def test_a_micro_bunching_loop_has_margins_of_its_own():
    quick = {"episode.steps": 50, "beam.settling_ms": 1, "beam.resolution": "realtime"}
    scenario = twin.load("microbunching-proportional", quick)
    waived = {f"expect.{each.key}": "any" for each in scenario.expect.listed()}
    trial = Trial(scenario.with_values(waived | {"expect.latency_ns.max.at_most": 3e4}), hardware_only=True)
    found = margins(trial, only={"passing.delay_ns"})["passing"]
    assert set(found) == {"delay_ns"}
    assert 1e4 < found["delay_ns"]["above"] < 3e4 and found["delay_ns"]["no_limit"] == ["below"]
