"""Two ways in which a calmer beam can be no merit of the feedback, each tried on the bare solver.

The bursts may be an artefact of the grid, or a modulation that never looks at the beam may do as well.
"""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple, TypeVar

import numba
import numpy as np

from twin.bursting import signals
from twin.bursting.comparison import POWER, SPREAD, Comparison
from twin.bursting.signals import Floats
from twin.models.activity import busy
from twin.models.beams.microbunching import MicrobunchingBeam
from twin.models.errors import SimulationError
from twin.models.vlasov.bunch import Physics, coast
from twin.models.vlasov.grid import Resolution
from twin.models.vlasov.warm_up import warm_up
from twin.results.running import Run

Item = TypeVar("Item")
Result = TypeVar("Result")

# In damping times.
_FREE_RECORD = 12
_SLOW_ONSET = 36
_MODULATION_SETTLING = 2
_MODULATION_RECORD = 2.5
_LONGEST_DAMPING_S = 0.05
"""A ring that damps more slowly is given no more time than one that damps like this."""
# A sinusoid calms the low-bursting by making the bursts follow it, at up to a few times their own rate.
_SLOW_MULTIPLES = (1, 1.5, 2, 2.7, 3.6, 4.8, 6.5)
_FAST_MULTIPLES = (0.95, 1, 1.05, 2)
_REFINING_FACTOR = 1.12
# The grids agree if their lines and their variances differ by less than these factors.
_BURSTING_FACTOR, _LOW_BURSTING_FACTOR, _VARIANCE_FACTOR = 1.1, 1.25, 2.0


class FreeBeam(NamedTuple):
    """What one grid gives without feedback."""

    resolution: Resolution
    bursting_hz: float | None
    low_bursting_hz: float | None
    power_variance: float
    spread_variance: float


class Modulation(NamedTuple):
    """What a fixed modulation leaves of the free beam's unfiltered variances."""

    variance_ratio: float
    spread_variance_ratio: float
    frequency_hz: float | None
    """Zero for the mean offset alone, and None for a replay of what the controller did."""


class _Start(NamedTuple):
    """The arguments of `warm_up`."""

    physics: Physics
    resolution: Resolution
    settling_s: float
    start_spread: float | None

    def turns(self, damping_times: float) -> int:
        ring = self.physics.ring
        return round(damping_times * min(ring.damping_time_s, _LONGEST_DAMPING_S) * ring.revolution_hz)


def other_resolution(resolution: str) -> Resolution:
    return "standard" if resolution == "fine" else "fine"


def on_all_cores(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Threads will do, because the solver and the compiled engine release the GIL."""
    pool = ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


@busy("comparing the grids")
def grid_disagreement(run: Run) -> str:
    """How the run's grid and the other one differ about the free beam, or "" if they agree."""
    start = _start_of(run)
    starts = start, start._replace(resolution=other_resolution(start.resolution))
    try:
        if not difference(*on_all_cores(_free_beam, starts)):
            return ""
        # Just above its onset a cycle takes long to develop, so a difference is given time to go away.
        return difference(*on_all_cores(partial(_free_beam, wait=_SLOW_ONSET), starts))
    except SimulationError:
        return "one of them does not hold it"


def difference(here: FreeBeam, there: FreeBeam) -> str:
    """The first figure in which two grids' free beams differ too much, or ""."""
    for what, unit, ours, theirs, factor in (
        ("low-bursting", " Hz", here.low_bursting_hz, there.low_bursting_hz, _LOW_BURSTING_FACTOR),
        ("bursting line", " Hz", here.bursting_hz, there.bursting_hz, _BURSTING_FACTOR),
        ("power's variance", " W^2", here.power_variance, there.power_variance, _VARIANCE_FACTOR),
    ):
        if max(ours or 0, theirs or 0) > factor * min(ours or 0, theirs or 0):
            first, second = (
                f"{each:.5g}{unit}" if each else "absent" for each in map(_rounded, (ours, theirs))
            )
            return f"its {what} is {first} at '{here.resolution}' and {second} at '{there.resolution}'"
    return ""


def _rounded(value: float | None) -> float:
    return float(f"{value or 0:.3g}")


def free_beam_of(comparison: Comparison) -> FreeBeam:
    """As the whole loop gave it."""
    free, resolution = comparison.free, comparison.run.record.outcome["resolution"]
    variances = free.variance(POWER), free.variance(SPREAD) / free.run.setup.machine.energy_spread**2
    return FreeBeam(resolution, free.bursting_hz, free.low_bursting_hz, *variances)


@busy("trying fixed modulations")
def best_fixed_modulation(comparison: Comparison) -> Modulation:
    """The least of each variance among modulations with the mean and the rms that the controller used.

    These are sinusoids around the beam's lines and at the controller's own, the mean alone, and a replay of the
    controller's action on a bunch at another point of its cycle. The frequency is that of the least power variance.
    """
    start, held = _start_of(comparison.run), comparison.held
    free, ring = _free_beam(start), start.physics.ring
    turns = start.turns(_MODULATION_SETTLING + _MODULATION_RECORD)
    names = ("rf_amplitude_v", "rf_phase_rad")

    def tried(frequency_hz: float | None) -> Modulation:
        if frequency_hz is None:
            drives = [np.resize(held[name][-turns:], turns).astype(np.float64) for name in names]
        else:
            sine = np.sin(2 * math.pi * frequency_hz / ring.revolution_hz * np.arange(turns))
            drives = [held.mean(name) + math.sqrt(2 * held.variance(name)) * sine for name in names]
        power_variance, spread_variance = _modulated(start, *drives)
        return Modulation(
            power_variance / free.power_variance, spread_variance / free.spread_variance, frequency_hz
        )

    slow_hz = free.low_bursting_hz or 3 / ring.damping_time_s
    fast_hz = free.bursting_hz or 3 * ring.synchrotron_hz
    frequencies_hz = [
        *(multiple * slow_hz for multiple in _SLOW_MULTIPLES),
        *(multiple * fast_hz for multiple in _FAST_MULTIPLES),
        *(held.spectrum(name).peak_hz for name in names if held.variance(name)),
    ]
    found = on_all_cores(tried, [None, 0.0, *frequencies_hz])
    if best_hz := min(found, key=lambda each: each.variance_ratio).frequency_hz:
        found += on_all_cores(tried, (best_hz / _REFINING_FACTOR, best_hz * _REFINING_FACTOR))
    best = min(found, key=lambda each: each.variance_ratio)
    return best._replace(spread_variance_ratio=min(each.spread_variance_ratio for each in found))


def _start_of(run: Run) -> _Start:
    beam = run.setup.table("beam", MicrobunchingBeam)
    physics = replace(beam.physics(run.setup), current_a=run.record.outcome["current_ma"] * 1e-3)
    return _Start(physics, beam.resolution, beam.settling_s(run.setup), beam.start_spread)


@lru_cache(maxsize=64)
def _free_beam(start: _Start, wait: float = 0.0) -> FreeBeam:
    bunch, ring = warm_up(*start).bunch.copy(), start.physics.ring
    every = int(bunch.state.turns_per_step)
    coast(bunch, start.turns(wait), every=every)
    history = coast(bunch, start.turns(_FREE_RECORD), every=every)
    timing = every / ring.revolution_hz, ring.synchrotron_hz
    return FreeBeam(
        start.resolution,
        signals.bursting_hz(history.power_w, *timing),
        signals.low_bursting_hz(history.power_w, history.spread, *timing),
        float(history.power_w.var()),
        float(history.spread.var()),
    )


def _modulated(start: _Start, amplitude_v: Floats, phase_rad: Floats) -> tuple[float, float]:
    """The variances of power and energy spread, once the bunch has followed. Infinite if it leaves the grid."""
    bunch = warm_up(*start).bunch.copy()
    every = int(bunch.state.turns_per_step)
    try:
        history = coast(bunch, len(amplitude_v), amplitude_v, every, phase_rad)
    except SimulationError:
        return math.inf, math.inf
    settled = slice(start.turns(_MODULATION_SETTLING) // every, None)
    return float(history.power_w[settled].var()), float(history.spread[settled].var())
