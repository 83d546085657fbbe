"""Maximum likelihood for a damped oscillator that is shaken by random kicks and seen through noise.

    z[n] = exp(-rate - 2 pi i tune) z[n - 1] + kick (on one turn) + response drive[n] + i random[n]
    position[n] = Re z[n] + offset + noise[n]

A Kalman filter turns the positions into independent errors, which makes this a least-squares problem that
passes over lost turns, stays unbiased in a closed loop, and has honest intervals when the beam itself wanders.
"""

import cmath
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from twin.fitting.estimate import Estimate
from twin.fitting.kalman import (
    KICK,
    OFFSET,
    PARAMETERS,
    RATE,
    RESPONSE,
    TUNE,
    Piece,
    filter_trials,
    first_states,
    spreads,
)
from twin.fitting.measurement import Series

_UNIT_STEPS = np.eye(PARAMETERS + 1, PARAMETERS)
"""A row for each parameter, and a last one that changes none."""
_PIECE_TURNS = 16_384
_NO_DRIVE = np.empty(0)
_LONG_TURNS = 65_536
"""Beyond this, refitting for each strength of the random kicks costs much and changes little."""
_CLEARLY_WORSE = 8.0
"""In chi-square."""


@dataclass(frozen=True)
class Squares:
    """The normal equations of a least-squares problem."""

    cost: float
    pull: Series
    normal: NDArray[np.float64]
    spread: float
    """Of the errors, over the monitor's noise."""

    def newton_step(self) -> tuple[Series, float]:
        """The step that is best if the errors are linear, and by how much it lowers the cost."""
        step = -inverse(self.normal) @ self.pull
        return step, float(-step @ self.pull)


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
        """The places of the parameters that are fitted."""
        kick = [] if self.kick_turn is None else [KICK, KICK + 1]
        return [*range(KICK), *kick, *([] if self.drive is None else [RESPONSE, RESPONSE + 1])]

    @cached_property
    def seen_turns(self) -> int:
        return len(self.position) - int(np.count_nonzero(np.isnan(self.position)))

    def motion(self, parameters: Series) -> Series:
        """What the model does without random kicks, noise and offset."""
        # Against a beam that rests at its offset, the errors are minus the model's motion.
        errors, trials = np.full((1, len(self.position)), parameters[OFFSET]), parameters[None]
        resting = self._piece(0, len(self.position))._replace(position=errors[0], shaking=0.0)
        filter_trials(resting, trials, first_states(trials), errors)
        return np.asarray(np.negative(errors[0], out=errors[0]))

    def rows(self, parameters: Series, places: list[int]) -> NDArray[np.float64]:
        """The errors, then their derivatives by these parameters. For short series only."""
        pieces: list[NDArray[np.float64]] = []
        mix, _ = self._filter(parameters, places, pieces.append)
        return np.asarray(mix @ np.concatenate(pieces, axis=1))

    def squares(self, parameters: Series, places: list[int]) -> Squares:
        """The products of those rows, summed piece by piece, so that they are never all in memory."""
        products: list[NDArray[np.float64]] = []
        mix, spread = self._filter(parameters, places, lambda rows: products.append(rows @ rows.T))
        total = mix @ sum(products) @ mix.T
        return Squares(float(total[0, 0]), total[0, 1:], total[1:, 1:], spread)

    def _filter(
        self, parameters: Series, places: list[int], take: Callable[[NDArray[np.float64]], None]
    ) -> tuple[NDArray[np.float64], float]:
        """Hand over the innovations, and how a step in each parameter changes them.

        Their spread is known only at the end. So this returns it, and the matrix that turns those rows into
        errors whose sum of squares alone gives the likelihood, and into their derivatives.
        """
        steps = np.array([1.0, *(1e-5 / len(self.position) if place <= RATE else 1e-3 for place in places)])
        trials = parameters + steps[:, None] * _UNIT_STEPS[[-1, *places]]
        states = first_states(trials)
        for first in range(0, len(self.position), _PIECE_TURNS):
            piece = self._piece(first, first + _PIECE_TURNS)
            rows = np.empty((len(trials), len(piece.position)))
            filter_trials(piece, trials, states, rows)
            take(rows)
        sizes = spreads(states, self.seen_turns)
        mix = np.diag(sizes)
        mix[1:, 0] = sizes[1:] - sizes[0]
        return mix / steps[:, None], float(sizes[0])

    def _piece(self, first: int, end: int) -> Piece:
        return Piece(
            position=self.position[first:end],
            kick_turn=-1 if self.kick_turn is None else int(self.kick_turn - first),
            drive=_NO_DRIVE if self.drive is None else self.drive[first:end],
            shaking=float(self.shaking),
        )


@dataclass(frozen=True)
class Solution:
    problem: Problem
    parameters: Series
    squares: Squares
    seen_shaking: float | None = None
    """The likeliest, if the random kicks show beyond doubt."""
    further_covariance: NDArray[np.float64] | float = 0.0
    """From what was chosen outside this fit."""

    @property
    def spare(self) -> int:
        """Degrees of freedom."""
        return max(self.problem.seen_turns - len(self.squares.pull), 1)

    @property
    def variance(self) -> float:
        return self.squares.cost / self.spare + 1e-24

    @property
    def noise(self) -> float:
        """The monitor's rms."""
        return math.sqrt(self.variance) / self.squares.spread

    @cached_property
    def covariance(self) -> NDArray[np.float64]:
        return self._spread_out(self.variance * inverse(self.squares.normal)) + self.further_covariance

    def estimates(self) -> tuple[Estimate, Estimate]:
        """The tune and the rate."""
        total = monitor = np.diag(self.covariance)
        if self.problem.shaking:
            calm = replace(self.problem, shaking=0.0)
            normal = calm.squares(self.parameters, calm.free).normal
            monitor = np.diag(self._spread_out(self.noise**2 * inverse(normal)))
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
        full = np.zeros((PARAMETERS, PARAMETERS))
        full[np.ix_(self.problem.free, self.problem.free)] = covariance
        return full


def first_guess(problem: Problem, tune: float, rate: float) -> Series:
    """The best amplitudes for this tune and rate."""
    parameters = np.zeros(PARAMETERS)
    parameters[[TUNE, RATE]] = tune, rate
    linear = problem.free[OFFSET:]
    parameters[linear] = problem.squares(parameters, linear).newton_step()[0]
    return parameters


def solve(problem: Problem, parameters: Series) -> Solution:
    """Gauss-Newton on the normal equations, which for a million turns beats a general solver severalfold."""
    squares = problem.squares(parameters, problem.free)
    for _ in range(40):
        step, gain = squares.newton_step()
        if gain * len(problem.position) < 1e-3 * squares.cost:
            break
        for shrink in 0.5 ** np.arange(12):
            trial = parameters.copy()
            trial[problem.free] += shrink * step
            # A step into growth may overflow, and is then simply no better.
            with np.errstate(over="ignore", invalid="ignore"):
                better = problem.squares(trial, []).cost < squares.cost
            if better:
                parameters, squares = trial, problem.squares(trial, problem.free)
                break
        else:
            break
    return Solution(problem, parameters, squares)


def with_best_shaking(solution: Solution) -> Solution:
    """Solve again with the strength of the random kicks that the restricted likelihood leads one to expect.

    Its mean is taken, not its peak: kicks too weak to be seen still widen the intervals.
    """
    problem, parameters, spare = solution.problem, solution.parameters, solution.spare
    scores: dict[float, float] = {}

    def score(decade: float) -> float:
        trial = replace(problem, shaking=10**decade)
        squares = trial.squares(parameters, trial.free if len(trial.position) <= _LONG_TURNS else [])
        rest = squares.cost - squares.newton_step()[1]
        restriction = np.linalg.slogdet(squares.normal + 1e-100)[1]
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


def inverse(normal: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of a matrix of normal equations, or of a stack of them, however unlike the parameters' scales are."""
    sizes = np.sqrt(normal.diagonal(0, -2, -1) + 1e-100)
    scale = sizes[..., None] * sizes[..., None, :]
    return np.asarray(np.linalg.inv(normal / scale + 1e-12 * np.eye(normal.shape[-1])) / scale)
