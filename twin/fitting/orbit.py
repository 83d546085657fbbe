"""The slow part of a position: the offset, drifts, and the septum's pulse."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.ndimage
import scipy.optimize

from twin.fitting.estimate import Estimate
from twin.fitting.measurement import Series

_MOST_POINTS = 1024


@dataclass(frozen=True)
class Septum:
    """A half sine on top of the offset."""

    shift: float
    start_turn: float
    turns: float

    def at(self, turn: Series) -> Series:
        return self.shift * np.sin(np.pi * np.clip((turn - self.start_turn) / self.turns, 0, 1))


def smooth(values: Series, width: int) -> Series:
    """A triangular mean over 2 `width` - 1 turns, which skips the lost ones."""
    seen = ~np.isnan(values)
    sums = np.array([np.where(seen, values, 0.0), seen])
    for _ in range(2):
        sums = scipy.ndimage.uniform_filter1d(sums, width | 1, mode="constant")
    return np.asarray(sums[0] / np.maximum(sums[1], 1e-9))


def baseline(rest: Series, narrowest: int) -> tuple[Series | None, float]:
    """What moves slowly in `rest`, or None if it is flat; and the share of the noise's variance left by it.

    The smoothing is the one that predicts best, by generalised cross-validation.
    """
    count = np.count_nonzero(~np.isnan(rest))
    best: tuple[Series | None, float] = (None, 1.0)
    lowest = float(np.nanvar(rest) * (1 - 12 / count))
    width = narrowest | 1
    while width < min(len(rest) // 2, 300 * narrowest):
        slow = smooth(rest, width)
        score = float(np.nanmean((rest - slow) ** 2)) / (1 - 1 / width) ** 2
        if score < lowest:
            lowest, best = score, (slow, 1 - 4 / (3 * width))
        width = 3 * width
    return best


def offset_and_septum(rest: Series, slow: Series | None, noise: float) -> tuple[Estimate, Septum | None]:
    """The resting position, and a half-sine pulse if that explains most of the slow motion."""
    count = np.count_nonzero(~np.isnan(rest))
    if slow is None:
        return Estimate(float(np.nanmean(rest)), noise / math.sqrt(count)), None
    drifting = Estimate(float(np.nanmean(rest)), float(np.std(slow)))
    turns = np.flatnonzero(~np.isnan(rest))
    firsts = np.arange(0, count, -(-count // _MOST_POINTS))
    at, level = np.add.reduceat([turns, rest[turns]], firsts, axis=1) / np.diff(firsts, append=count)

    def errors(values: Series) -> Series:
        return np.asarray(values[0] + Septum(*values[1:]).at(at) - level)

    fits = []
    for sign in (1, -1):
        lifted = sign * slow - np.min(sign * slow)
        high = np.flatnonzero(lifted > lifted.max() / 2)
        guess = [slow[lifted.argmin()], sign * lifted.max(), high[0] - len(high) / 4, 1.5 * len(high)]
        fits.append(scipy.optimize.least_squares(errors, guess, x_scale="jac", max_nfev=30))
    fit = min(fits, key=lambda each: each.cost)
    septum = Septum(*map(float, fit.x[1:]))
    outside = np.count_nonzero((at < septum.start_turn) | (at > septum.start_turn + septum.turns))
    left = np.mean((fit.x[0] + septum.at(turns.astype(float)) - slow[turns]) ** 2)
    if septum.turns < 1 or not outside or left > 0.25 * np.var(slow):
        return drifting, None
    sigma = noise * math.sqrt(np.linalg.pinv(fit.jac.T @ fit.jac)[0, 0] * len(at) / count)
    return Estimate(float(fit.x[0]), sigma), septum
