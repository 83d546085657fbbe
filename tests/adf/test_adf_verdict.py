"""A GO for C++ must hold over the error range of its estimated cycles, unless the user has measured them."""

import re
from pathlib import Path

import pytest

import twin
from twin.aie.adf import run_project
from twin.aie.adf.accuracy import ERROR_RANGES
from twin.aie.adf.firmware import load_firmware
from twin.aie.adf.project import Project
from twin.models.errors import InputError

EXAMPLE = Path(__file__).parents[2] / "examples" / "adf" / "scenario.toml"
CONTROLLERS = Path(__file__).parent / "projects" / "controllers.cpp"
NEAR_THE_SLOT = {"digitiser.latency_ns": twin.load("betatron").digitiser.latency_ns + 200}
"""That leaves 23 of the example's 223 ns of slack."""


def checked(changes, **options):
    return twin.check(twin.load(EXAMPLE, changes), advise=False, **options)


@pytest.mark.parametrize(
    ("changes", "trouble"),
    [
        (NEAR_THE_SLOT, "slowest .* a kick comes 1 turn later"),
        ({"aie.clock_mhz": 400, "expect.latency_ns.max.at_most": 4000}, "slowest .* more words are dropped"),
        ({"expect.slack_ns.at_least": 200}, "slowest .* it fails on slack_ns"),
        (
            {"expect.margins.stable.delay_ns.above.at_least": 1},
            "expect.margins.stable.delay_ns.above was not searched",
        ),
    ],
)
def test_a_loop_that_holds_only_at_the_estimate_is_undecided(changes, trouble):
    result = checked(changes)
    assert (result.verdict, result.missed) == ("NO-GO", ["measured_error_range"])
    assert re.search(f"undecided .*{trouble}.*controller.measured_cycles", result.summary["sentence"])


def test_neither_hardware_only_nor_a_hopeful_estimate_gets_round_it():
    assert not checked(NEAR_THE_SLOT, hardware_only=True)
    assert not checked(NEAR_THE_SLOT | {"controller.estimate": "fastest"})


def test_a_kick_that_may_come_early_is_undecided_until_the_fabric_holds_it():
    early = {"digitiser.latency_ns": NEAR_THE_SLOT["digitiser.latency_ns"] + 90}
    assert "1 turn earlier" in checked(early, hardware_only=True).summary["sentence"]
    assert checked(early | {"controller.hold_until_cycles": 120}, hardware_only=True)


def test_measured_cycles_decide_it_either_way():
    quick, slow = (
        checked(NEAR_THE_SLOT | {"controller.measured_cycles": {"latency": 125, "interval": interval}})
        for interval in (130, 500)
    )
    assert (quick.verdict, quick.summary["firmware"]["latency_cycles"]) == ("GO", 125)
    assert "dropped" in slow.missed
    with pytest.raises(InputError, match="interval"):
        checked({"controller.measured_cycles": {"latency": 125}})


def test_only_the_kernels_own_cycles_are_stretched():
    """The first kernel is the busier one, so it sets the interval together with its call and its locks."""
    kernel = run_project(EXAMPLE.with_name("graph.cpp")).summary["kernels"][0]
    assert kernel["kernel_class"] == "float vector"
    intervals = {
        end: twin.run(twin.load(EXAMPLE, {"controller.estimate": end})).summary["firmware"]["interval_cycles"]
        for end in ("central", "slowest", "fastest")
    }
    for end, factor in ERROR_RANGES["float vector"]._asdict().items():
        assert intervals[end] - intervals["central"] == pytest.approx((factor - 1) * kernel["cycles"], abs=2)


def test_an_undecided_check_says_what_a_measurement_must_show():
    sentence = checked(NEAR_THE_SLOT, hardware_only=True).summary["sentence"]
    latency, interval = map(int, re.search(r"allows about (\d+) and (\d+)", sentence).groups())
    summaries = [
        twin.run(twin.load(EXAMPLE, NEAR_THE_SLOT | {"controller.measured_cycles": measured})).summary
        for measured in ({"latency": latency + more, "interval": interval} for more in (-8, 8))
    ]
    assert [each["dropped"] for each in summaries] == [0, 0]
    within, beyond = (each["latency_ns"]["max"] for each in summaries)
    assert beyond - within == pytest.approx(368, abs=1)
    held = {"controller.hold_until_cycles": int(re.search(r"hold_until_cycles = (\d+)", sentence)[1])}
    assert checked(NEAR_THE_SLOT | held, hardware_only=True)


def moody(**keys):
    """Its quick steps take under 60 cycles, and those on samples over a half about 170 more."""
    keys = {"kind": "adf", "graph": str(CONTROLLERS), "parameters": {"settings": [0.5, 2, 0, 0.1]}, **keys}
    changes = {f"controller.{key}": value for key, value in keys.items()}
    return twin.load("betatron", changes | {"episode.steps": 200})


def test_the_fastest_end_is_that_of_the_quickest_step():
    figures = twin.run(moody(estimate="fastest")).summary["firmware"]
    assert figures["latency_cycles"] == figures["least_latency_cycles"] < figures["most_latency_cycles"]


@pytest.mark.parametrize(
    ("measured", "more", "passes"),
    [
        ({}, {}, False),
        ({"least_latency": 100}, {}, False),
        ({"least_latency": 550}, {}, True),
        ({}, {"hold_until_cycles": 600}, True),
        ({}, {"estimate": "fastest"}, False),
        ({}, {"parameters": {"settings": [2, 2, 0, 0.1]}}, True),
        ({"latency": 100}, {"parameters": {"settings": [2, 2, 0, 0.1]}, "latency_cycles": 600}, False),
    ],
)
def test_a_measurement_of_the_slowest_step_does_not_vouch_for_quicker_ones(measured, more, passes):
    scenario = moody(measured_cycles={"latency": 600, "interval": 300} | measured, **more)
    result = twin.check(scenario, hardware_only=True, advise=False)
    assert result.missed == ([] if passes else ["measured_error_range"])


def test_a_graph_that_may_not_fit_the_array_is_undecided(monkeypatch):
    layout = load_firmware(Project(EXAMPLE.with_name("graph.cpp")), 1250).layout
    monkeypatch.setattr(layout, "misfit", "The array is full.")
    assert "placer found no fit" in checked({}, hardware_only=True).summary["sentence"]
    assert checked({"controller.measured_cycles": {"latency": 125, "interval": 130}}, hardware_only=True)


def test_the_advice_keeps_the_graph_even_if_its_cycles_leave_it_undecided():
    result = twin.check(twin.load(EXAMPLE, NEAR_THE_SLOT | {"controller.gain": -1}))
    assert result.verdict == "NO-GO"
    assert re.fullmatch(r"The other sign .* undecided .*controller.gain=1(\.0)?", result.remedy)
