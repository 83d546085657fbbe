"""Under each fault the firmware equals the compiled engine, or the rtl engine refuses the fault by name."""

import pkgutil

import numpy as np
import pytest

import twin
import twin.faults
from twin.models.errors import InputError

from .test_rtl_engine import assert_same, both

BETATRON = {"episode.steps": 150, "beam.kick_turn": 5}
SHORT = {
    "betatron": BETATRON | {"controller.noise_sigma": 0.3},
    "betatron-fir": BETATRON,
    "microbunching-proportional": {"episode.steps": 100},
    "microbunching": {"episode.steps": 8, "controller.noise_sigma": 0.3},
}
WINDOW = {"start_turn": 20, "turns": 60}
BURST = {"faults.burst": {"kind": "stall", "stage": "link", "duration_us": 2.5, "every_turns": 8}}

EXPRESSED = [
    ("betatron-fir", "arrival_noise", {"amplitude_ps": 5, **WINDOW}),
    ("betatron-fir", "bit_errors", {"rate": 2e-3, **WINDOW}, {"link.bunches": 1}),
    ("betatron", "bit_errors", {"rate": 0.01}, {"digitiser.filling_pattern": [1, 0.5, 40, 0, 0.3]}),
    ("betatron-fir", "bit_errors", {"rate": 0.01}, BURST | {"link.bunches": 3, "select.bunch": 1, "seed": 1}),
    ("betatron-fir", "clock_offset", {"clock": "fabric", "offset_ppm": -300_000}),
    ("betatron-fir", "clock_offset", {"clock": "link", "offset_ppm": -250_000}),
    ("betatron", "link_loss", WINDOW),
    ("betatron-fir", "saturation", {"level": 0.01, **WINDOW}),
    ("betatron-fir", "saturation", {"level": 0.01, "where": "detector"}),
    ("betatron-fir", "scatter", {"key": "link.fiber_length_m", "value": [100, 300]}),
    ("betatron", "stall", {"start_turn": 10, "duration_us": 40}),
    ("betatron", "stall", {"stage": "link", "duration_us": 0.5, "every_turns": 30}),
    ("betatron", "stall", {"stage": "controller", "start_turn": 30, "duration_us": 9}),
    ("betatron-fir", "tune_drift", {"shift": 0.05, **WINDOW}),
    ("betatron", "weight_reload", {"step": 50, "restart_us": 2}),
    ("microbunching-proportional", "parity_errors", {"rate": 0.03}),
    ("microbunching-proportional", "link_loss", {"start_turn": 100, "turns": 47}),
    ("microbunching-proportional", "saturation", {"level": 0.05}),
    ("microbunching", "parity_errors", {"rate": 0.03}),
    ("microbunching", "stall", {"stage": "decimator", "start_turn": 90, "duration_us": 9}),
    ("microbunching", "stall", {"stage": "interpolator", "start_turn": 150, "duration_us": 60}),
]
REFUSED = [
    ("betatron", "no_latency", {}, "timing of 'link.fifo'"),
    ("betatron", "stall", {"stage": "scale", "duration_us": 1}, "timing of 'scale'"),
    (
        "microbunching-proportional",
        "stall",
        {"stage": "controller", "duration_us": 1},
        "timing of 'controller'",
    ),
    ("microbunching", "stall", {"stage": "actuator", "duration_us": 1}, "timing of 'actuator'"),
]


def fault(name, kind, values):
    return {f"faults.{name}.{key}": value for key, value in ({"kind": kind} | values).items()}


def test_every_kind_of_fault_is_covered():
    kinds = {module.name for module in pkgutil.iter_modules(twin.faults.__path__)}
    assert {row[1] for row in EXPRESSED + REFUSED} == kinds


@pytest.mark.parametrize("row", EXPRESSED, ids=lambda row: f"{row[0]}-{row[1]}")
def test_the_engines_agree(row):
    name, kind, values, *more = row
    healthy = twin.load(name, SHORT[name] | dict(*more))
    firmware, model = both(healthy.with_values(fault("trouble", kind, values)))
    assert_same(firmware, model)
    usual = twin.run(healthy).record
    same_series = all(
        np.array_equal(each.values, usual.series[key].values) for key, each in model.series.items()
    )
    assert not same_series or model.counts != usual.counts, "the fault did nothing"


@pytest.mark.parametrize(("name", "kind", "values", "change"), REFUSED)
def test_a_fault_inside_the_verilog_is_refused_by_name(name, kind, values, change):
    harmless = fault("dma", "stall", {"duration_us": 1})
    scenario = twin.load(name, SHORT[name] | harmless | fault("trouble", kind, values))
    with pytest.raises(InputError, match=f"^faults.trouble changes the {change}, which is Verilog.*compiled"):
        twin.run(scenario, "rtl")
