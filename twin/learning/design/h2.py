"""The filter of a given size with the least H2 cost on several plants at once.

The cost is the variance of the watched quantities plus that of the action at its price, under white disturbances
and the samples' noise. On one plant a long filter tends to the LQG controller. Riccati equations cannot serve a
range of plants or a fixed size, so this minimises the cost's integral over frequency by Gauss-Newton steps.

With K the filter, G the plant, and N the samples' response to all noises, the action's response is
q = K N / (1 - K G). Every watched quantity is affine in q, so the cost is |q - ideal|^2 times a weight, plus a
constant. An unstable plant is first stabilised on a circle outside the unit one, which then shrinks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from twin.learning.design.filters import Filter
from twin.learning.design.plant import Complexes, Plant, Reals

_POINTS_PER_STATE = 4
_LEAST_POINTS = 400
_POINTS_PER_WIDTH = 4
_LEAST_WIDTH_RAD = 1e-7
_MOST_PHASE_STEP_RAD = 1.2
"""A faster turn of the characteristic polynomial means a pole that the grid does not resolve."""
_MOST_STEPS, _STEPS_WHILE_STABILISING = 30, 6
_MOST_CIRCLES = 40
_MOST_GRIDS = 8
_MOST_SENSITIVITY_FACTOR = 1000
_LEAST_GAP = 1e-4
"""Between a circle and the poles inside it."""
_TOLERANCE = 1e-3


class Weighting(NamedTuple):
    action_price: float
    """A full-scale action costs as much as this amplitude of a watched quantity."""
    excitation: float
    """The size of the plant's disturbances that the design assumes."""


class Frequencies:
    """Some plants and a filter's basis on half a circle, with more points near poles and zeros."""

    def __init__(
        self, plants: Sequence[Plant], shape: Filter, radius: float = 1.0, poles: Sequence[complex] = ()
    ) -> None:
        features = np.concatenate([poles, np.linalg.eigvals(shape.a), *(p.poles for p in plants)])
        features = np.concatenate([features, *(plant.zeros for plant in plants)])
        states = len(shape.a) + max(len(plant.a) for plant in plants)
        self.angles = _grid(features / radius, max(_POINTS_PER_STATE * states, _LEAST_POINTS))
        self.widths = np.gradient(self.angles) / math.pi
        z, values = radius * np.exp(1j * self.angles), len(plants[0].c)
        # The arrays run over plants, outputs, inputs and frequencies, as far as each has them.
        responses = np.array([plant.responses(z) for plant in plants])
        self.to_samples, self.to_watched = responses[:, :values, 0], responses[:, values:, 0]
        self._disturbance_to_samples, self._disturbance_to_watched = (
            responses[:, :values, 1:],
            responses[:, values:, 1:],
        )
        self._noise = np.array([np.diag(plant.noise) for plant in plants])[..., None] * np.ones(len(z))
        self._open_phase = np.exp(1j * np.array([np.angle(1 - p.poles[:, None] / z).sum(0) for p in plants]))
        self.basis = shape.basis(z)
        self._excitations = np.array([plant.excitation for plant in plants])[:, None, None, None]

    @classmethod
    def around(cls, plants: Sequence[Plant], designed: Filter) -> Self:
        """With more points near the poles of this filter's closed loops too."""
        return cls(
            plants, designed, poles=[pole for plant in plants for pole in designed.closed_poles(plant)]
        )

    def loop_gain(self, free: Reals) -> Complexes:
        return np.asarray((self.to_samples * (free @ self.basis)).sum(axis=1))

    def is_stable(self, loop_gain: Complexes) -> bool:
        """By the argument principle: whether all closed-loop poles lie inside the circle."""
        characteristic = (1 - loop_gain) * self._open_phase
        steps = np.angle(characteristic[:, 1:] * characteristic[:, :-1].conj())
        return bool(np.abs(steps).max() < _MOST_PHASE_STEP_RAD and np.abs(steps.sum(axis=1)).max() < 1)

    def noises(self, excitation: float | Reals) -> tuple[Complexes, Complexes]:
        """The responses of the samples and of the watched quantities to the disturbances and the samples' noise."""
        samples = np.concatenate([excitation * self._disturbance_to_samples, self._noise], axis=2)
        quiet = ((0, 0), (0, 0), (0, self._noise.shape[2]), (0, 0))
        return samples, np.pad(excitation * self._disturbance_to_watched, quiet)

    def action(self, free: Reals, noises: Complexes) -> Complexes:
        answered = np.einsum("vf,pvnf->pnf", free @ self.basis, noises)
        return np.asarray(answered / (1 - self.loop_gain(free))[:, None])

    def rms(self, free: Reals) -> tuple[Reals, Reals]:
        """For each plant at its real excitation: of the action, and of the first watched quantity."""
        samples, watched = self.noises(self._excitations)
        action = self.action(free, samples)
        first = watched[:, 0] + self.to_watched[:, :1] * action
        action_rms, first_rms = (np.sqrt((np.abs(x) ** 2).sum(axis=1) @ self.widths) for x in (action, first))
        return action_rms, first_rms


def _grid(features: Complexes, least_points: int) -> Reals:
    """From just above 0 to just below pi, as a pole may lie on either."""
    coarsest = math.pi / least_points
    widths = np.maximum(np.abs(np.abs(features) - 1), _LEAST_WIDTH_RAD)
    near = widths < _POINTS_PER_WIDTH * coarsest
    places, widths = np.abs(np.angle(features[near])), widths[near]
    angles = [_LEAST_WIDTH_RAD / 100]
    while angles[-1] < math.pi:
        distance = np.maximum(np.abs(places - angles[-1]), widths).min(initial=math.inf)
        angles.append(angles[-1] + min(coarsest, distance / _POINTS_PER_WIDTH))
    return np.array([*angles[:-1], math.pi - angles[0]])


def improved(
    start: Filter, on: Frequencies, weighting: Weighting, sensitivity_weights: Reals | None = None
) -> Filter:
    """The nearest minimum of the cost. `start` must hold the plants, and every step on the way does.

    `sensitivity_weights`, by plant and frequency, add the sensitivity 1 / (1 - K G) to the cost.
    That pushes poles inwards.
    """
    noises, watched = on.noises(weighting.excitation)
    price = weighting.action_price**2 + (np.abs(on.to_watched) ** 2).sum(axis=1)
    ideal = -np.einsum("pwf,pwnf->pnf", on.to_watched.conj(), watched) / price[:, None]
    weights = np.broadcast_to((price * on.widths)[:, None], ideal.shape)
    if sensitivity_weights is not None:
        # A noise that is added to the action gives q + 1 = 1 / (1 - K G).
        noises = np.concatenate([noises, on.to_samples[:, :, None]], axis=2)
        ideal = np.concatenate([ideal, -np.ones_like(ideal[:, :1])], axis=1)
        pushing = (weighting.action_price * sensitivity_weights) ** 2 * on.widths
        weights = np.concatenate([weights, pushing[:, None]], axis=1)

    def cost(free: Reals) -> float:
        if not on.is_stable(on.loop_gain(free)):
            return math.inf
        return float((weights * np.abs(on.action(free, noises) - ideal) ** 2).sum())

    free = start.free
    least = cost(free)
    for _ in range(_MOST_STEPS if sensitivity_weights is None else _STEPS_WHILE_STABILISING):
        action = on.action(free, noises)
        # The derivative of q = K N / (1 - K G) by K is (N + G q) / (1 - K G).
        return_difference = (1 - on.loop_gain(free))[:, None, None]
        slopes = (noises + on.to_samples[:, :, None] * action[:, None]) / return_difference
        weighted = slopes.conj() * weights[:, None]
        curvatures = np.einsum("pinf,pjnf->ijf", weighted, slopes)
        gradient = (np.einsum("pinf,pnf->if", weighted, action - ideal) @ on.basis.conj().T).real
        hessian = np.block([[_projected(on.basis, each) for each in row] for row in curvatures])
        hessian += np.eye(len(hessian)) * (1e-12 * np.trace(hessian) / len(hessian) + 1e-300)
        step = -np.linalg.solve(hessian, gradient.ravel()).reshape(free.shape)
        for share in 0.5 ** np.arange(20):
            if (tried := cost(free + share * step)) < least:
                break
        else:
            break
        free, gained, least = free + share * step, least - tried, tried
        if gained < _TOLERANCE * least * share:
            break
    return start.with_free(free)


def optimised(start: Filter, plants: Sequence[Plant], weighting: Weighting) -> tuple[Filter, Frequencies]:
    """From a filter far from the best, whose poles will leave the places where the grid is fine."""
    for _ in range(_MOST_GRIDS):
        on = Frequencies.around(plants, start)
        before, start = start, improved(start, on, weighting)
        if np.linalg.norm(start.numbers - before.numbers) < 0.05 * np.linalg.norm(start.numbers):
            break
    return start, on


def _projected(basis: Complexes, weights: Complexes) -> Reals:
    """The real part of conj(basis) diag(weights) basis^T, as one real product."""
    return np.asarray(np.ascontiguousarray(basis).view(float) @ (basis * weights).view(float).T)


def stabilised(start: Filter, plants: Sequence[Plant], weighting: Weighting) -> tuple[Filter, bool]:
    """A filter that holds all plants, or else the nearest to that; and whether it does."""
    factor, earlier = 4.0, math.inf
    for _ in range(_MOST_CIRCLES):
        poles = np.concatenate([start.closed_poles(plant) for plant in plants])
        growth = math.log(np.abs(poles).max())
        if growth < -_LEAST_WIDTH_RAD:
            return start, True
        # Where the last circle gained little, push harder.
        if growth > 0.7 * earlier:
            factor *= 2
        if factor > _MOST_SENSITIVITY_FACTOR:
            break
        earlier = growth
        radius = math.exp(1.1 * max(growth, 0) + _LEAST_GAP)
        circle = Frequencies(plants, start, radius, poles.tolist())
        sensitivity_weights = np.array(
            [factor * _sensitivity_weight(plant, radius * np.exp(1j * circle.angles)) for plant in plants]
        )
        start = improved(start, circle, weighting, sensitivity_weights)
    return start, False


def _sensitivity_weight(plant: Plant, z: Complexes) -> Reals:
    """Peaks at the plant's growing modes, at about the noise in the action that holding them takes anyway."""
    growing = plant.poles[np.abs(plant.poles) > 1 - _LEAST_GAP / 100]
    growth = abs(math.log(abs(plant.mode.pole))) + 10 * _LEAST_GAP
    size = growth**2 / max(float(np.linalg.norm(plant.mode.to_samples / plant.noise)), 1e-30)
    return np.asarray(size * np.linalg.norm(1 / (z - growing[:, None]), axis=0))
