"""`twin design` gives taps for the latency that a user's HDL has."""

import re

import pytest

import twin
from twin.models.errors import InputError
from twin.studies.design_report import design_sections

from .own_core import case

UNDELAYED = {"actuator.cable_delay_ns": 120}


def delay_ns(run):
    return run.summary["latency_ns"]["mean"] + run.scenario.actuator.cable_delay_ns


def with_taps(scenario, coefficients):
    """my_top has 12 bits below the binary point."""
    registers = [[tap, round(4096 * value)] for tap, value in enumerate(coefficients)]
    return scenario.with_values({"rtl.top.registers": registers})


def assert_damps_alike(*runs):
    predicted, real = (run.summary["damping_rate_per_turn"] for run in runs)
    assert real == pytest.approx(predicted, rel=0.02) and real > 0.005


def test_a_top_level_that_lost_the_beam_damps_as_predicted_with_the_designed_taps():
    top = case("top/top", UNDELAYED)
    assert twin.run(top).summary["damping_rate_per_turn"] < 0
    found = twin.design(top, taps=9)
    predicted, real = (
        twin.run(found.scenario),
        twin.run(with_taps(top, found.scenario.controller.coefficients)),
    )
    assert delay_ns(predicted) == pytest.approx(delay_ns(real), abs=2)
    assert_damps_alike(predicted, real)
    assert "Your 'top' controller was not judged" in str(found.headline())
    assert "Only to give the bundled filter your latency" in str(found.headline())
    assert "Latency budget" not in [section.title for section in design_sections(found)]


def test_the_recipe_for_hdl_that_is_quicker_than_the_bundled_filter_can_be_holds_the_beam():
    top = case("top/top", UNDELAYED | {"digitiser.latency_ns": 400})
    with pytest.raises(InputError, match="put 1 zero in front") as refusal:
        twin.design(top, taps=8)
    slower = {"digitiser.latency_ns": float(re.search(r"latency_ns=(\d+)", str(refusal.value))[1])}
    designed = twin.design(top.with_values(slower), taps=8).scenario
    assert_damps_alike(twin.run(designed), twin.run(with_taps(top, [0, *designed.controller.coefficients])))


def test_a_range_that_would_undo_the_measured_latency_is_refused():
    with pytest.raises(InputError, match=r"Give the range to actuator\.cable_delay_ns"):
        twin.design(case("top/top", UNDELAYED), {"digitiser.latency_ns": (1300, 1400)})
