"""The growth of each mode in a run, from the snapshots of all bunches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.bunches.eigenmodes import Eigenmodes
from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.motion import Motion

_LEAST_SNAPSHOTS = 6
_ROUNDING_SHARE = 1e-4
"""Below this share of the largest mode, an amplitude may be that mode's rounding error."""
_SMALLEST_MM = 1e-9
_MOST_RELATIVE_ERROR = 0.2
_LEAST_START_OVER_NOISE = 10
_NO_GROWTH_PER_RUN = 0.01
"""An amplitude that changes by less than this share is steady, however uncertain its rate."""


class TrackedRates(NamedTuple):
    """In the order of the `Eigenmodes` that they were taken with. NaN where a mode was never above the noise."""

    growth_per_turn: Reals
    error_per_turn: Reals


def mode_amplitudes(states: Complexes, motion: Motion, currents_ma: Reals, modes: Eigenmodes) -> Reals:
    """A column for each of the `modes`, from rows of every bucket's x + ip."""
    if modes.detectors is not None:
        return np.asarray(np.abs(states @ modes.detectors.T))
    waves: Reals = np.abs(motion.mode_amplitudes(states)[:, modes.numbers])
    return waves * (len(currents_ma) / len(modes.numbers))


def tracked_rates(turns: NDArray[np.int64], amplitudes: Reals, least_turns: float = 0) -> TrackedRates:
    """A line through each column's logarithm. `turns` count from the disturbance that started the motion.

    The first third of a mode's time is left to the wake and the filter to fill their memories. A mode that
    decays is followed only halfway down to where it ends, which may be the noise. One that lasts less than
    `least_turns` gets no rate.
    """
    if len(turns) < _LEAST_SNAPSHOTS:
        return TrackedRates(*np.full((2, amplitudes.shape[1]), np.nan))
    end = np.sqrt(np.mean(amplitudes[turns >= 0.75 * turns[-1]] ** 2, axis=0))
    floor = np.where(end < 0.5 * amplitudes[0], np.sqrt(end * amplitudes[0]), 0)
    rounding = np.maximum(_ROUNDING_SHARE * amplitudes.max(axis=1, keepdims=True), _SMALLEST_MM)
    clear = np.logical_and.accumulate(amplitudes > np.maximum(floor, rounding))
    last_turn = (turns[:, None] * clear).max(axis=0)
    used = clear & (3 * turns[:, None] >= last_turn)
    count = used.sum(axis=0)
    with np.errstate(all="ignore"):
        times, levels = (
            np.where(used, values - np.where(used, values, 0).sum(axis=0) / count, 0)
            for values in (turns[:, None], np.log(amplitudes))
        )
        leverage = (times**2).sum(axis=0)
        growth = (times * levels).sum(axis=0) / leverage
        # Noise kicks add up, so neighbouring snapshots share their errors, and more of them help little.
        error = 2 * np.sqrt(((levels - growth * times) ** 2).sum(axis=0) / leverage)
        known = error <= _MOST_RELATIVE_ERROR * np.abs(growth) + _NO_GROWTH_PER_RUN / turns[-1]
        # Noise bends the short fall of a mode that starts close above it, by more than the fit's scatter shows.
        ends_in_noise = amplitudes[0] * np.exp(growth * turns[-1]) < end / 2
    known &= ~(ends_in_noise & (floor > 0) & (amplitudes[0] < _LEAST_START_OVER_NOISE * end))
    known &= (count >= _LEAST_SNAPSHOTS) & (last_turn >= least_turns)
    return TrackedRates(np.where(known, growth, np.nan), np.where(known, error, np.nan))


def fastest_tracked(rates: TrackedRates, exact_per_turn: Reals | None) -> int | None:
    """The index of the fastest mode. Among those that noise cannot tell apart, the exact rates decide."""
    at_least = rates.growth_per_turn - 3 * rates.error_per_turn
    if np.isnan(at_least).all():
        return None
    best = int(np.nanargmax(at_least))
    if exact_per_turn is None:
        return best
    # If the fastest mode stayed in the noise, one that is nearly as fast may stand in for it.
    measured = np.where(np.isnan(at_least), -np.inf, exact_per_turn)
    expected, fastest = int(np.argmax(measured >= measured.max() - 1e-12)), exact_per_turn.max()
    if measured[expected] < fastest - 0.05 * abs(fastest):
        return best if at_least[best] > 0 else None
    growth, error = rates.growth_per_turn[expected], rates.error_per_turn[expected]
    return best if at_least[best] > growth + 3 * error + 0.05 * abs(growth) else expected
