"""Each mode's growth and tune, from its complex amplitude against time."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from twin.models.bunches.lanes import Complexes, Reals

FEWEST_POINTS = 6
_LEAST_EXPLAINED = 0.7
"""Of a mode's power. One that only random kicks move stays below this."""
_MOST_WANDER = 0.15
_STEPS = 12
_LEAST_POWER = 60.0
"""Of a mode over all its points, in units of the noise in one."""
_TRIAL_GROWTHS = (-200, -60, -20, -6, -2, 0, 2, 6, 20)
"""In e-foldings over the whole stretch."""


@dataclass(frozen=True)
class Rates:
    """Of every mode in order. NaN marks one that did not show."""

    growth_per_turn: Reals
    """Of the amplitude; negative decays."""
    tunes: Reals
    """The fraction, from 0 to 1."""
    sigma_per_turn: Reals
    """The standard error of the growth, and of 2 pi times the tune."""

    @property
    def measured(self) -> NDArray[np.bool_]:
        return np.isfinite(self.growth_per_turn)

    @property
    def fastest(self) -> int | None:
        """The mode that grows fastest or decays most slowly. A vague rate does not win by its error."""
        surely = self.growth_per_turn - 2 * self.sigma_per_turn
        return int(np.nanargmax(surely)) if self.measured.any() else None

    def without(self, modes: NDArray[np.bool_]) -> "Rates":
        return Rates(*(np.where(modes, np.nan, each) for each in vars(self).values()))


def fit_rates(
    turns: Reals, amplitudes: Complexes, tune: float, usable: NDArray[np.bool_] | None = None
) -> Rates:
    """Fit an exponential to each column of `amplitudes`, from which the phase of `tune` has been taken out.

    The turns are evenly spaced. Least squares on the complex values, unlike a line through their logarithm,
    is not bent by the noise in which a mode begins or ends.
    """
    weights = np.ones(amplitudes.shape) if usable is None else usable.astype(float)
    span = turns[-1] - turns[0]
    times = ((turns - turns[0]) / span)[:, None]
    with np.errstate(all="ignore"):
        peaks = np.abs(amplitudes * weights).max(axis=0)
        fit = _fitted(times, np.nan_to_num(amplitudes * weights / peaks), weights)
        sigmas, is_real = _judged(fit, weights, peaks)
    exponents = fit.exponents
    rates = Rates(exponents.real / span, (tune + exponents.imag / span / (2 * np.pi)) % 1, sigmas / span)
    return rates.without(~is_real)


class _Fit(NamedTuple):
    """Arrays have a column for each mode. Time runs from 0 to 1."""

    exponents: Complexes
    model: Complexes
    errors: Complexes
    leverage: Reals
    """The variance of one error over that of the exponent."""
    width: Reals
    """The share of the time in which the mode is strong."""


def _fitted(times: Reals, values: Complexes, weights: Reals) -> _Fit:
    """Gauss-Newton on the exponents alone, as the best amplitude for each follows by projection."""
    exponents = _first_guess(times, values, weights)
    for _ in range(_STEPS):
        shapes = _shapes(times, exponents) * weights
        power = np.abs(shapes) ** 2
        centred = times - (times * power).sum(0) / power.sum(0)
        model = shapes * (shapes.conj() * values).sum(0) / power.sum(0)
        leverage = (np.abs(model * centred) ** 2).sum(0)
        steps = np.nan_to_num(((model * centred).conj() * (values - model)).sum(0) / leverage)
        exponents += steps / np.maximum(np.abs(steps) / (1 + np.abs(exponents.real) / 2), 1)
    width = np.sqrt(12 * (power * centred**2).sum(0) / power.sum(0))
    return _Fit(exponents, model, values - model, leverage, width)


def _judged(fit: _Fit, weights: Reals, peaks: Reals) -> tuple[Reals, NDArray[np.bool_]]:
    """The exponents' standard errors, and whether each is that of a mode and not of noise."""
    model, rows = fit.model, len(fit.model)
    # Only where the model stands clear of zero does the fit say anything.
    clear = weights * (np.abs(model) > 0.05 * np.abs(model).max(0))
    rest = fit.errors * clear
    left, points = (np.abs(rest) ** 2).sum(0), clear.sum(0)
    # Where neighbouring errors are alike, fewer of them count.
    alike = np.clip(np.nan_to_num(np.abs((rest[1:] * rest[:-1].conj()).sum(0)) / left), 0, 1 - 2 / rows)
    sigmas = np.sqrt(left / np.maximum(2 * points - 4, 1) / fit.leverage * (1 + alike) / (1 - alike))
    # Random kicks make the amplitude wander, which an exponential partly follows.
    typical = (np.abs(model * peaks) ** 2).sum(0) / (fit.width * rows)
    wander = np.sqrt(_diffusion(fit.errors * peaks, weights) / (typical * fit.width))
    sigmas = np.hypot(sigmas, wander)
    # The monitor's noise is no sign that the motion is not an exponential.
    noise = _spread(fit.errors, weights, 2) / 2
    motion = (np.abs(model * clear) ** 2).sum(0)
    is_exponential = motion / (motion + np.maximum(left - noise * points, 0)) > _LEAST_EXPLAINED
    # Among many modes of pure noise, some begin or end with a few large values by chance.
    is_strong = (motion > _LEAST_POWER * noise) & (points >= FEWEST_POINTS / 2)
    # A damped mode that random kicks keep going seems steady, so its rate would be wrong.
    wanders = wander > _MOST_WANDER * np.maximum(np.abs(fit.exponents.real), 1.5)
    return sigmas, is_exponential & is_strong & ~wanders & ~np.isnan(sigmas)


def _spread(rest: Complexes, weights: Reals, apart: int) -> Reals:
    """The mean square of the difference between errors that are so many points apart."""
    both = weights[apart:] * weights[:-apart]
    return np.asarray((np.abs(rest[apart:] - rest[:-apart]) ** 2 * both).sum(0) / both.sum(0))


def _diffusion(rest: Complexes, weights: Reals) -> float:
    """The variance that random kicks to the beam add over the whole stretch. It is alike in all modes.

    Unlike the monitor's noise, they make errors differ the more, the further they are apart.
    """
    lag = max(len(rest) // 8, 3)
    added = _spread(rest, weights, lag) - _spread(rest, weights, 2)
    added = added[np.isfinite(added)]
    return max(float(np.median(added)), 0.0) * len(rest) / (lag - 2) if len(added) else 0.0


def _shapes(times: Reals, exponents: Complexes) -> Complexes:
    """Each with a peak of 1."""
    growth = np.maximum(times * exponents.real - np.maximum(exponents.real, 0), -60)
    return np.asarray(np.exp(growth + 1j * times * exponents.imag))


def _first_guess(times: Reals, values: Complexes, weights: Reals) -> Complexes:
    """For each trial growth a Fourier transform tries all tunes at once. The pair that explains most wins."""
    size, modes = scipy.fft.next_fast_len(2 * len(times)), np.arange(values.shape[1])
    turning = 2 * np.pi * scipy.fft.fftfreq(size) * (len(times) - 1)
    best, exponents = np.zeros(len(modes)), np.zeros(len(modes), complex)
    for growth in (each for each in _TRIAL_GROWTHS if abs(each) < len(times)):
        envelope = np.exp(np.maximum(growth * times - max(growth, 0), -30))
        spectra = np.abs(scipy.fft.fft((values * envelope).astype(np.complex64), size, axis=0))
        peaks = spectra.argmax(0)
        explained = spectra[peaks, modes].astype(float) ** 2 / (weights * envelope**2).sum(0)
        exponents = np.where(explained > best, growth + 1j * turning[peaks], exponents)
        best = np.fmax(best, explained)
    return exponents
