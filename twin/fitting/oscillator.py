"""Maximum likelihood for a damped oscillator that is shaken by random kicks and seen through noise.

    z[n] = exp(-rate - 2 pi i tune) z[n - 1] + kick (on one turn) + response drive[n] + i random[n]
    position[n] = Re z[n] + offset + noise[n]

A Kalman filter turns the positions into independent errors, which makes this a least-squares problem that
passes over lost turns, stays unbiased in a closed loop, and has honest intervals when the beam itself wanders.
"""

import cmath
import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twin.fitting.estimate import Estimate
from twin.fitting.measurement import Series
from twin.models.jit import kernel

TUNE, RATE, OFFSET, START, KICK, RESPONSE = 0, 1, 2, 3, 5, 7
"""Places in the parameter vector. The last three are complex and take two each."""
_PARAMETERS = 9
_NO_DRIVE = np.empty(0)
_LONG_TURNS = 65_536
"""Beyond this, refitting for each strength of the random kicks costs much and changes little."""
_CLEARLY_WORSE = 8.0
"""In chi-square."""


@dataclass(frozen=True)
class Problem:
    position: Series
    """Of order 1, with NaN for lost turns."""
    kick_turn: int | None = None
    drive: Series | None = None
    shaking: float = 0.0
    """The variance of a turn's random kick over that of the monitor's noise."""

    @property
    def free(self) -> list[int]:
        kick = [] if self.kick_turn is None else [KICK, KICK + 1]
        return [*range(KICK), *kick, *([] if self.drive is None else [RESPONSE, RESPONSE + 1])]

    def errors(self, parameters: Series) -> Series:
        """Scaled so that their sum of squares alone gives the likelihood. Zero for lost turns."""
        errors, spread = self._filter(self.position, parameters)
        errors *= spread
        return errors

    def motion(self, parameters: Series) -> Series:
        """What the model does without random kicks, noise and offset."""
        calm = replace(self, shaking=0.0)
        return np.asarray(-calm._filter(np.full(len(self.position), parameters[OFFSET]), parameters)[0])

    def slopes(self, parameters: Series, errors: Series, places: list[int]) -> NDArray[np.float64]:
        """The errors' derivatives, one row for each of these parameters."""
        rows = np.empty((len(places), len(errors)))
        _differences(self.position, parameters.copy(), *self._inputs, errors, np.array(places), rows)
        return rows

    def spread(self, parameters: Series) -> float:
        """Of the errors, over the monitor's noise."""
        return self._filter(self.position, parameters)[1]

    @property
    def _inputs(self) -> tuple[int, Series, float]:
        kick_turn = -1 if self.kick_turn is None else self.kick_turn
        return kick_turn, _NO_DRIVE if self.drive is None else self.drive, float(self.shaking)

    def _filter(self, position: Series, parameters: Series) -> tuple[Series, float]:
        errors = np.empty(len(position))
        return errors, _kalman(position, parameters, *self._inputs, errors)


@kernel
def _differences(
    position: Series,
    parameters: Series,
    kick_turn: int,
    drive: Series,
    shaking: float,
    errors: Series,
    places: NDArray[np.int64],
    rows: NDArray[np.float64],
) -> None:
    for row in range(len(places)):
        place, slope = places[row], rows[row]
        step, kept = 1e-5 / len(errors) if place <= RATE else 1e-3, parameters[place]
        parameters[place] += step
        spread = _kalman(position, parameters, kick_turn, drive, shaking, slope)
        parameters[place] = kept
        for turn in range(len(errors)):
            slope[turn] = (slope[turn] * spread - errors[turn]) / step


@kernel
def _kalman(
    position: Series, parameters: Series, kick_turn: int, drive: Series, shaking: float, errors: Series
) -> float:
    """Fill `errors` with the normalised innovations; return the geometric mean of their spreads."""
    pole = cmath.exp(complex(-min(max(parameters[RATE], -1.0), 10.0), -2 * math.pi * parameters[TUNE]))
    offset, z = parameters[OFFSET], complex(parameters[START], parameters[START + 1])
    kick = complex(parameters[KICK], parameters[KICK + 1])
    response = complex(parameters[RESPONSE], parameters[RESPONSE + 1])
    c, s = pole.real, pole.imag
    xx = xq = qq = log_spread = 0.0
    product, seen = 1.0, 0
    for turn in range(len(position)):
        if turn == kick_turn:
            z += kick
        if len(drive):
            z += response * drive[turn]
        error = position[turn] - offset - z.real
        if math.isnan(position[turn]):
            error = 0.0
        elif shaking:
            weight = 1 / (xx + 1)
            z += complex(xx, xq) * (error * weight)
            xx, xq, qq = xx * weight, xq * weight, qq - xq * xq * weight
            error *= math.sqrt(weight)
            product, seen = product * weight, seen + 1
            if product < 1e-100:
                product, log_spread = 1.0, log_spread - math.log(product)
        errors[turn] = error
        z = z * pole + 1e-100  # which keeps a long decay out of the slow subnormal numbers
        if shaking:
            xx, xq, qq = (
                c * c * xx - 2 * c * s * xq + s * s * qq,
                c * s * (xx - qq) + (c * c - s * s) * xq,
                s * s * xx + 2 * c * s * xq + c * c * qq + shaking,
            )
    return math.exp((log_spread - math.log(product)) / (2 * max(seen, 1)))


@dataclass(frozen=True)
class Solution:
    problem: Problem
    parameters: Series
    errors: Series
    slopes: NDArray[np.float64]
    seen_shaking: float | None = None
    """The likeliest, if the random kicks show beyond doubt."""
    further_covariance: NDArray[np.float64] | float = 0.0
    """From what was chosen outside this fit."""

    @property
    def spare(self) -> int:
        """Degrees of freedom."""
        return max(int(np.count_nonzero(~np.isnan(self.problem.position))) - len(self.slopes), 1)

    @property
    def variance(self) -> float:
        return float(self.errors @ self.errors) / self.spare + 1e-24

    @property
    def noise(self) -> float:
        """The monitor's rms."""
        return math.sqrt(self.variance) / self.problem.spread(self.parameters)

    @cached_property
    def covariance(self) -> NDArray[np.float64]:
        return (
            self._spread_out(self.variance * inverse(self.slopes @ self.slopes.T)) + self.further_covariance
        )

    def estimates(self) -> tuple[Estimate, Estimate]:
        """The tune and the rate."""
        total = monitor = np.diag(self.covariance)
        if self.problem.shaking:
            calm = replace(self.problem, shaking=0.0)
            slopes = calm.slopes(self.parameters, calm.errors(self.parameters), calm.free)
            monitor = np.diag(self._spread_out(self.noise**2 * inverse(slopes @ slopes.T)))
        tune, rate = (
            Estimate(
                float(self.parameters[at]), math.sqrt(total[at]), math.sqrt(max(total[at] - monitor[at], 0))
            )
            for at in (TUNE, RATE)
        )
        return tune, rate

    def polar(self, place: int) -> tuple[Estimate, Estimate]:
        """The size and the angle in radians of a complex parameter."""
        size, angle = cmath.polar(complex(*self.parameters[place : place + 2]))
        axes = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
        along, across = np.sqrt(
            abs(np.diag(axes @ self.covariance[place : place + 2, place : place + 2] @ axes.T))
        )
        return Estimate(size, float(along)), Estimate(angle, float(across) / (size + 1e-300))

    def _spread_out(self, covariance: NDArray[np.float64]) -> NDArray[np.float64]:
        full = np.zeros((_PARAMETERS, _PARAMETERS))
        full[np.ix_(self.problem.free, self.problem.free)] = covariance
        return full


def first_guess(problem: Problem, tune: float, rate: float) -> Series:
    """The best amplitudes for this tune and rate."""
    parameters = np.zeros(_PARAMETERS)
    parameters[[TUNE, RATE]] = tune, rate
    errors, linear = problem.errors(parameters), problem.free[OFFSET:]
    parameters[linear] = newton_step(problem.slopes(parameters, errors, linear), errors)[0]
    return parameters


def solve(problem: Problem, parameters: Series) -> Solution:
    """Gauss-Newton on the normal equations, which for a million turns beats a general solver severalfold."""
    errors = problem.errors(parameters)
    for _ in range(40):
        slopes = problem.slopes(parameters, errors, problem.free)
        step, gain = newton_step(slopes, errors)
        cost = errors @ errors
        if gain * len(errors) < 1e-3 * cost:
            break
        for shrink in 0.5 ** np.arange(12):
            trial = parameters.copy()
            trial[problem.free] += shrink * step
            # A step into growth may overflow, and is then simply no better.
            with np.errstate(over="ignore", invalid="ignore"):
                better = (tried := problem.errors(trial)) @ tried < cost
            if better:
                parameters, errors = trial, tried
                break
        else:
            break
    return Solution(problem, parameters, errors, slopes)


def with_best_shaking(solution: Solution) -> Solution:
    """Solve again with the strength of the random kicks that the restricted likelihood leads one to expect.

    Its mean is taken, not its peak: kicks too weak to be seen still widen the intervals.
    """
    problem, parameters, spare = solution.problem, solution.parameters, solution.spare
    scores: dict[float, float] = {}

    def score(decade: float) -> float:
        trial = replace(problem, shaking=10**decade)
        errors = trial.errors(parameters)
        rest, restriction = float(errors @ errors), 0.0
        if len(errors) <= _LONG_TURNS:
            slopes = trial.slopes(parameters, errors, trial.free)
            rest -= newton_step(slopes, errors)[1]
            restriction = np.linalg.slogdet(slopes @ slopes.T + 1e-100)[1]
        scores[decade] = spare * math.log(max(rest, 1e-24)) + restriction
        return scores[decade] - min(scores.values())

    # Below this they stay hidden in the amplitude's uncertainty, even summed over the whole stretch.
    weakest = -2 * math.log10(min(len(problem.position), _LONG_TURNS))
    for decade in np.arange(weakest, 4):
        if score(decade) > _CLEARLY_WORSE:
            break
    shaken = scores[weakest] - min(scores.values()) > _CLEARLY_WORSE
    if shaken:
        for decade in min(scores, key=scores.__getitem__) + np.array([-2, -1, 1, 2]) / 3:
            score(decade)
    decades, deviance = np.array(sorted(scores.items())).T
    weights = np.exp((deviance.min() - deviance) / 2) * np.gradient(decades) * 10 ** (decades / 4)
    shaking = float(np.average(10**decades, weights=weights))
    likeliest = 10 ** float(decades[deviance.argmin()]) if shaken else None
    return replace(solve(replace(problem, shaking=shaking), parameters), seen_shaking=likeliest)


def newton_step(slopes: NDArray[np.float64], errors: Series) -> tuple[Series, float]:
    """The step that is best if the errors are linear, and by how much it lowers their sum of squares."""
    pull = slopes @ errors
    step = -inverse(slopes @ slopes.T) @ pull
    return step, float(-step @ pull)


def inverse(normal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of a matrix of normal equations, or of a stack of them, however unlike the parameters' scales are."""
    sizes = np.sqrt(normal.diagonal(0, -2, -1) + 1e-100)
    scale = sizes[..., None] * sizes[..., None, :]
    return np.asarray(np.linalg.inv(normal / scale + 1e-12 * np.eye(normal.shape[-1])) / scale)
