"""The resistive wall and the resonators that explain a mode scan.

Each measured mode has an exponent s, its growth plus i times its phase advance in one turn. With the damping g
and the advance mu that all modes share, the ring's model demands 2 cosh(s + g) - 2 cos(mu) = coupling(s).
The coupling is taken at the measured s, so the fit is exact without finding the model's own roots.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product

import numpy as np
import scipy.optimize

from twin.bunches.modes.rates import Rates
from twin.fitting.estimate import Estimate
from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.wakes import Wake, resistive_wall, resonator

_DAMPING, _ADVANCE, _WALL, _SHARED = range(4)
"""Places in the parameters. Then follow, for each resonator, its harmonic, log half-width and log shunt impedance."""
_MOST_RESONATORS = 8
_CLEAR_GAIN = 40.0
"""In chi-square, which a further resonator must bring."""
_POOR_FIT = 4.0
"""In chi-square for each mode."""
_LEAST_SHARE = 0.01
"""Of the strongest mode's growth, which a resonator must cause."""
_MODEL_ERROR = 3e-3
"""The share of a mode's own coupling by which any measurement is taken to be in doubt."""
_USUAL_QUALITY, _QUALITY_SPREAD = 3000.0, 3.0
"""What stands for Q where the data leave it open, and the doubt about its logarithm."""
_HALF_WIDTHS = (0.004, 0.03, 0.2, 1.5, 10.0)
"""Tried first, in revolution frequencies."""


@dataclass(frozen=True)
class FittedResonator:
    frequency_mhz: Estimate
    quality: Estimate
    shunt: Estimate


@dataclass(frozen=True)
class FittedImpedance:
    damping_rate_per_turn: Estimate | None
    """None if the data do not tell it, and allow the one that was expected."""
    tune: float
    """At zero current."""
    wall_radius_mm: Estimate | None
    resonators: list[FittedResonator]
    growth_per_turn: Reals
    """The model's, for every mode."""
    misfit_per_turn: float
    """The most by which a mode grows faster than the model says, beyond twice its error."""
    ignores_tunes: bool = False
    """Whether the modes' tunes contradict their growth, which was then fitted alone."""


@dataclass(frozen=True)
class ImpedanceProblem:
    rates: Rates
    currents_ma: Reals
    """In each bucket."""
    bucket_s: float
    wake_scale: float
    """From a wake in SI units to the kick, for each mA."""
    tune: float
    damping_rate_per_turn: float
    """What is expected."""
    longitudinal: bool
    resistivity_ohm_m: float
    """Only its root over the radius cubed shows, so it is kept."""
    expected_mhz: Sequence[float] = ()
    """The bunches cannot tell a resonator from its aliases. These choose among them."""

    def solve(self) -> FittedImpedance:
        """Tunes also move for reasons that this model lacks. Then resonators would be made up to explain them."""
        fit = self._solved()
        if self._growth_misfit(fit) < _POOR_FIT or np.isnan(self.rates.tunes).all():
            return fit
        without_tunes = replace(self.rates, tunes=np.full(self._modes, np.nan))
        other = replace(self, rates=without_tunes)._solved()
        is_better = self._growth_misfit(other) < _POOR_FIT and len(other.resonators) <= len(fit.resonators)
        return replace(other, ignores_tunes=True) if is_better else fit

    def _growth_misfit(self, fit: FittedImpedance) -> float:
        """Chi-square for each measured mode."""
        return float(np.nanmean(((self.rates.growth_per_turn - fit.growth_per_turn) / self._sigmas) ** 2))

    def _solved(self) -> FittedImpedance:
        """Starts with a wall alone, and adds one resonator after another while that clearly helps."""
        start = np.array([self.damping_rate_per_turn, math.tau * self.tune, 0.0])
        parameters, cost = self._refined(start)
        while len(parameters) < _SHARED + 3 * _MOST_RESONATORS and cost > _CLEAR_GAIN:
            trials = [self._refined(each) for each in self._with_another_resonator(parameters)]
            trials = [each for each in trials if self._is_plausible(each[0])]
            more, lower = min(trials, key=lambda each: each[1], default=(parameters, cost))
            if cost - lower < _CLEAR_GAIN:
                break
            parameters, cost = more, lower
        return self._result(self._without_needless(parameters, cost))

    @cached_property
    def _modes(self) -> int:
        return len(self.rates.tunes)

    @cached_property
    def _exponents(self) -> Complexes:
        """Those that were not measured are the free beam's."""
        growth = np.where(self.rates.measured, self.rates.growth_per_turn, -self.damping_rate_per_turn)
        return np.asarray(growth + 2j * np.pi * np.nan_to_num(self.rates.tunes, nan=self.tune))

    @cached_property
    def _sigmas(self) -> Reals:
        """A strong mode leaks into its neighbours, and more so through the gaps of a fill."""
        growth, modes = self.rates.growth_per_turn, np.arange(self._modes)
        strengths = np.nan_to_num(np.abs(growth - np.nanmedian(growth)))
        leaks = _MODEL_ERROR / np.maximum(np.minimum(modes, self._modes - modes), 1)
        leaks[1:] += np.abs(self._side_waves[1 : self._modes]) / np.abs(self._side_waves[0])
        leaked = np.fft.ifft(np.fft.fft(strengths**2) * np.fft.fft(leaks**2)).real.clip(0)
        floor = 0.02 * _MODEL_ERROR * np.nanmax(np.abs(growth)) + 1e-12
        return np.asarray(np.sqrt(self.rates.sigma_per_turn**2 + leaked + floor**2))

    @cached_property
    def _side_waves(self) -> Complexes:
        """On an uneven fill, a mode begins to grow with the mean of its neighbours' couplings, in these weights."""
        present = self.currents_ma > 0
        weights = np.fft.fft(present).conj() * np.fft.fft(self.currents_ma) / (len(present) * present.sum())
        return np.asarray(weights, complex)

    @cached_property
    def _wall(self) -> Complexes:
        """The coupling of a pipe of 10 mm radius."""
        pipe = resistive_wall(0.01, self.resistivity_ohm_m, len(self.currents_ma), self.bucket_s)
        return self._coupling(pipe) * (not self.longitudinal)

    def _coupling(self, wake: Wake) -> Complexes:
        buckets, currents = len(self.currents_ma), self.currents_ma
        exponents = np.tile(self._exponents, buckets // self._modes)
        per_bucket = np.asarray((exponents + 2j * np.pi * np.arange(buckets)) / buckets, complex)
        waves = self.wake_scale * wake.response(per_bucket)
        if self.longitudinal:
            # A late bunch meets the steady wake later. On an uneven fill this is the mean over the bunches.
            steady = np.fft.ifft(np.fft.fft(wake.steady(buckets)) * np.fft.fft(currents)).real
            waves -= self.wake_scale * steady[currents > 0].mean() / currents[currents > 0].mean()
        mixed = np.fft.ifft(np.fft.fft(waves) * np.fft.fft(self._side_waves.conj()).conj())
        return np.asarray(mixed[: self._modes])

    def _resonator(self, harmonic: float, log_half_width: float, log_shunt: float) -> Complexes:
        quality = max(abs(harmonic) / 2 * math.exp(-min(max(log_half_width, -20), 20)), 0.51)
        frequency_hz = abs(harmonic) / (self.bucket_s * len(self.currents_ma))
        shunt = math.exp(min(log_shunt, 50))
        return self._coupling(resonator(frequency_hz, quality, shunt, self.bucket_s, self.longitudinal))

    def _predicted(self, parameters: Reals) -> Complexes:
        coupling = parameters[_WALL] * self._wall
        coupling = coupling + sum(self._resonator(*each) for each in parameters[_SHARED:].reshape(-1, 3))
        advance = parameters[_ADVANCE]
        angle = np.arccos(math.cos(advance) + math.sin(advance) * coupling / 2)
        return np.asarray(-parameters[_DAMPING] + 1j * (angle if advance < math.pi else math.tau - angle))

    def _weighted(self, differences: Complexes) -> Reals:
        """The growths that were measured, then the tunes."""
        scaled = differences / np.nan_to_num(self._sigmas, nan=1.0)
        return np.concatenate([scaled.real[self.rates.measured], scaled.imag[np.isfinite(self.rates.tunes)]])

    def _errors(self, parameters: Reals) -> Reals:
        """Those of the data, then weak pulls that settle what the data leave open."""
        harmonics, log_half_widths, _ = parameters[_SHARED:].reshape(-1, 3).T
        pulls = [
            (parameters[_DAMPING] - self.damping_rate_per_turn) / self._damping_doubt,
            (parameters[_ADVANCE] / math.tau - self.tune) / 0.01,
            *(np.log(np.abs(harmonics) / 2 / _USUAL_QUALITY) - log_half_widths) / _QUALITY_SPREAD,
        ]
        return np.append(self._weighted(self._predicted(parameters) - self._exponents), pulls)

    @property
    def _damping_doubt(self) -> float:
        """Decoherence and head-tail damping add to the radiation's several times over."""
        return 5 * abs(self.damping_rate_per_turn) + 1e-4

    def _fit(self, start: Reals, evaluations: int = 60) -> scipy.optimize.OptimizeResult:
        # The solver's steps are relative, so it works on the change: a harmonic needs far finer ones than its size.
        widths = np.exp(start[_SHARED + 1 :: 3])
        units = np.array([1e-3, 1e-3, 1, *np.column_stack([widths, np.ones((len(widths), 2))]).ravel()])
        lowest = np.where(np.arange(len(start)) == _WALL, -start[_WALL] - 1e-9, -np.inf)
        fit = scipy.optimize.least_squares(
            lambda change: self._errors(start + (change - 1) * units),
            np.ones(len(start)),
            bounds=(lowest + 1, np.inf),
            x_scale="jac",
            diff_step=1e-6,
            max_nfev=evaluations,
        )
        fit.x, fit.jac = start + (fit.x - 1) * units, fit.jac / units
        return fit

    def _refined(self, start: Reals) -> tuple[Reals, float]:
        fit = self._fit(start)
        return fit.x, 2 * float(fit.cost)

    def _with_another_resonator(self, parameters: Reals) -> list[Reals]:
        """The most promising starts, near the mode that is explained worst. A wall may have stood in for it."""
        left = self._exponents - self._predicted(parameters)
        telling = np.abs(
            left.real - np.median(left.real[self.rates.measured]) * (self.rates.measured.sum() > 4)
        )
        significance = np.nan_to_num(telling / self._sigmas)
        worst = {int(significance.argmax()), int(np.argmax(telling * (significance > 3)))}
        shared = [self._weighted(each) for each in (np.ones(self._modes) + 0j, np.full(self._modes, 1j))]
        shared += [self._weighted(self._wall / 2j)] if parameters[_WALL] > 1e-6 else []
        basis = (
            np.linalg.qr(np.transpose(shared))[0]
            if self.rates.measured.sum() > 4
            else np.zeros((len(shared[0]), 0))
        )
        wanted, trials = self._weighted(left), []
        for mode, sign in product(worst, (1, -1)):
            for half_width in _HALF_WIDTHS:
                for offset in {0.0, *(np.array([-3, -1, 1, 3]) * min(half_width, 0.2)), -0.3, 0.3}:
                    start = (self._alias(sign * (mode + self.tune)) + offset, math.log(half_width))
                    shape = self._weighted(self._resonator(*start, 0) / 2j)
                    shape -= basis @ (basis.T @ shape)
                    if (overlap := shape @ wanted) > 0:
                        shunt = overlap / (shape @ shape)
                        trials.append((-overlap * shunt, [*parameters, *start, math.log(shunt)]))
        return [np.array(each) for _, each in sorted(trials)[:3]]

    def _is_plausible(self, parameters: Reals) -> bool:
        """Two huge resonators that nearly cancel can mimic anything."""
        largest = np.nanmax(np.abs(self.rates.growth_per_turn)) + abs(parameters[_DAMPING])
        effects = (
            self._resonator(*each).imag[self.rates.measured] / 2
            for each in parameters[_SHARED:].reshape(-1, 3)
        )
        return all(np.abs(each).max() < 3 * largest for each in effects)

    def _alias(self, harmonic: float) -> float:
        """Nearest to an expected frequency, or else the first above the RF."""
        buckets = len(self.currents_ma)
        expected = [each * 1e6 * self.bucket_s * buckets for each in self.expected_mhz] or [
            buckets + self._modes / 2
        ]
        nearest = min(expected, key=lambda each: abs(math.remainder(harmonic - each, self._modes)))
        alias = nearest + math.remainder(harmonic - nearest, self._modes)
        return alias if alias > 1 else alias + self._modes

    def _without_needless(self, parameters: Reals, cost: float) -> Reals:
        """An early resonator may have been a stopgap for those that came later."""
        for at in reversed(range(_SHARED, len(parameters), 3)):
            fewer, higher = self._refined(np.delete(parameters, np.s_[at : at + 3]))
            without = self._predicted(np.delete(parameters, np.s_[at : at + 3])).real
            effect = np.abs(self._predicted(parameters).real - without).max()
            # Errors that the model cannot explain at all are no evidence for ever more resonators.
            excess = max(1.0, cost / max(len(self._errors(parameters)) - len(parameters), 10))
            if higher - cost < _CLEAR_GAIN * excess or effect < _LEAST_SHARE * np.nanmax(
                np.abs(self.rates.growth_per_turn)
            ):
                parameters, cost = fewer, higher
        return parameters

    def _result(self, parameters: Reals) -> FittedImpedance:
        fit = self._fit(parameters, 300)
        parameters, scales = fit.x, np.linalg.norm(fit.jac, axis=0) + 1e-30
        excess = max(1.0, 2 * fit.cost / max(len(fit.fun) - len(parameters), 1))
        normal = (fit.jac / scales).T @ (fit.jac / scales) + 1e-12 * np.eye(len(scales))
        sigmas = np.sqrt(excess * np.diag(np.linalg.inv(normal))) / scales
        damping, wall = (Estimate(float(parameters[at]), float(sigmas[at])) for at in (_DAMPING, _WALL))
        # A wall that is uncertain only because a resonator could stand in for it must not be dropped.
        effect = wall.value * np.abs(self._wall.imag[self.rates.measured]).max() / 2
        has_wall = effect > max(
            _LEAST_SHARE * np.nanmax(np.abs(self.rates.growth_per_turn)), 3 * np.nanmin(self._sigmas)
        )
        radius_mm = 10 * max(wall.value, 1e-30) ** (-1 / 3)
        turn_mhz, resonators = 1e-6 / (self.bucket_s * len(self.currents_ma)), []
        for at in range(_SHARED, len(parameters), 3):
            harmonic, shunt = abs(float(parameters[at])), math.exp(parameters[at + 2])
            quality = max(harmonic / 2 / math.exp(parameters[at + 1]), 0.51)
            frequency = Estimate(harmonic, sigmas[at]).scaled(turn_mhz)
            estimates = Estimate(quality, quality * sigmas[at + 1]), Estimate(shunt, shunt * sigmas[at + 2])
            resonators.append(FittedResonator(frequency, *estimates))
        growth = self._predicted(parameters).real
        less_damped = damping.value < self.damping_rate_per_turn - _LEAST_SHARE * np.abs(growth).max()
        radius = Estimate(radius_mm, radius_mm * wall.sigma / (3 * wall.value)) if has_wall else None
        return FittedImpedance(
            damping_rate_per_turn=damping if damping.sigma < self._damping_doubt / 5 or less_damped else None,
            tune=float(parameters[_ADVANCE] / math.tau),
            wall_radius_mm=radius,
            resonators=sorted(resonators, key=lambda each: -each.shunt.value),
            growth_per_turn=growth,
            misfit_per_turn=max(
                float(np.nanmax(self.rates.growth_per_turn - growth - 2 * self._sigmas)), 0.0
            ),
        )
