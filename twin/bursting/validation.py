"""Micro-bunching, against Inovesa and against KARA.

The two working points are named by their synchrotron frequencies. Inovesa's figures are not published: they come from
runs of its commit b70c0b6 (Schönfeldt et al., PRAB 20, 030704) on a grid of 256 with 200 steps a period. The twin
runs at `standard` resolution, and against Inovesa with `beam.impedance_scale` at 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import twin
from twin.bursting import signals
from twin.bursting.threshold import threshold_a
from twin.models.beams.microbunching import MicrobunchingBeam
from twin.models.part import Setup
from twin.models.vlasov.bunch import Physics, coast
from twin.models.vlasov.warm_up import warm_up
from twin.results.published import Figure

AREA = "microbunching"

_INOVESA = "Inovesa"
_THESIS = "Scomparin 2025"
SCENARIOS = {"6.3 kHz": "microbunching-proportional", "9.3 kHz": "microbunching"}
_RECORD_S = 0.08


class Observed(NamedTuple):
    """None stands for what is absent, or what Inovesa's run had not converged on."""

    length_ps: float
    energy_spread: float
    power_w: float
    relative_rms: float | None
    bursting_khz: float | None
    low_bursting_hz: float | None


_NAMES = (
    ("bunch length", "ps"),
    ("energy spread", ""),
    ("mean power", "W"),
    ("relative rms of the power", ""),
    ("bursting line", "kHz"),
    ("low-bursting", "Hz"),
)
INOVESA_ROWS = {
    ("6.3 kHz", 0.1): Observed(4.1384, 4.7003e-4, 0.06291, None, None, None),
    ("6.3 kHz", 0.134): Observed(4.2593, 4.7235e-4, 0.092294, 0.016772, 21.115, None),
    ("6.3 kHz", 0.14): Observed(4.2993, 4.7685e-4, 0.094738, 0.02839, 21.584, None),
    ("6.3 kHz", 0.15): Observed(4.3756, 4.8652e-4, 0.096944, None, 22.178, None),
    ("6.3 kHz", 0.17): Observed(4.5007, 5.014e-4, 0.10373, None, 23.867, None),
    ("6.3 kHz", 0.2): Observed(4.7168, 5.2987e-4, 0.1075, 0.1367, 28.372, 290.32),
    ("9.3 kHz", 0.31): Observed(5.8478, 4.7004e-4, 0.061397, None, None, None),
    ("9.3 kHz", 0.362): Observed(5.9084, 4.7141e-4, 0.074981, 0.008379, 45.375, None),
    ("9.3 kHz", 0.375): Observed(5.9421, 4.7402e-4, 0.07672, 0.018792, 46.375, None),
    ("9.3 kHz", 0.41): Observed(6.0673, 4.8506e-4, 0.077616, 0.14134, 50.969, 399.42),
}
INOVESA_THRESHOLDS_MA = {"6.3 kHz": 0.1305, "9.3 kHz": 0.3565}
MEASURED_THRESHOLDS_MA = {"6.3 kHz": 0.120, "9.3 kHz": 0.310}


def physics_of(setting: str, current_ma: float, fitted: bool = False) -> Physics:
    values = {"beam.current_ma": current_ma} | ({} if fitted else {"beam.impedance_scale": 1.0})
    setup = Setup(twin.load(SCENARIOS[setting], values))
    return setup.table("beam", MicrobunchingBeam).physics(setup)


def observe(physics: Physics) -> Observed:
    ring, bunch = physics.ring, warm_up(physics, "standard", 0.04).bunch.copy()
    every = int(bunch.state.turns_per_step)
    history = coast(bunch, round(_RECORD_S * ring.revolution_hz), every=every)
    power_w, interval_s = history.power_w, every / ring.revolution_hz
    bursting_hz = signals.bursting_hz(power_w, interval_s, ring.synchrotron_hz)
    return Observed(
        float(history.length.mean()) * ring.bunch_length_s * 1e12,
        float(history.spread.mean()) * ring.energy_spread,
        float(power_w.mean()),
        float(power_w.std() / power_w.mean()),
        bursting_hz and bursting_hz / 1e3,
        signals.low_bursting_hz(power_w, history.spread, interval_s, ring.synchrotron_hz),
    )


def figures() -> list[Figure]:
    return [*_thresholds(), *_free_beams(), *_with_control()]


def _thresholds() -> Iterator[Figure]:
    source, note = f"{_THESIS}, tables 6.2 and 6.4", "One factor on the impedance serves both working points."
    for setting in SCENARIOS:
        computed_ma, measured_ma = INOVESA_THRESHOLDS_MA[setting], MEASURED_THRESHOLDS_MA[setting]
        ours_ma = threshold_a(physics_of(setting, computed_ma)) * 1e3
        yield Figure(f"{setting}: threshold", computed_ma, ours_ma, "mA", "predicted", _INOVESA)
        ours_ma = threshold_a(physics_of(setting, measured_ma, fitted=True)) * 1e3
        yield Figure(f"{setting}: threshold at KARA", measured_ma, ours_ma, "mA", "fitted", source, note)


def _free_beams() -> Iterator[Figure]:
    for (setting, current_ma), reference in INOVESA_ROWS.items():
        observed = observe(physics_of(setting, current_ma))
        for (name, unit), theirs, ours in zip(_NAMES, reference, observed, strict=True):
            if theirs is not None:
                yield Figure(
                    f"{setting}, {current_ma} mA: {name}", theirs, ours or 0.0, unit, "predicted", _INOVESA
                )


def _with_control() -> Iterator[Figure]:
    summary, source = twin.run("microbunching-proportional").summary, f"{_THESIS}, section 6.3"
    name, note = (
        "Bursting line in the window of control",
        "With the impedance that is fitted to the thresholds.",
    )
    yield Figure(name, 25, summary["bursting_khz"], "kHz", "predicted", source, note)
    name = "Bursting band's power with proportional control, over the free beam's"
    note = "The machine's detector band and filters are not published; the twin's are fitted to its own attenuation."
    yield Figure(name, 1.93, summary["bursting_band_ratio"], "", "predicted", source, note)
