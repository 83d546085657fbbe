"""The numbers of a controller as one vector, in which a step of 1 is about as large as each number itself."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from twin.controllers.policy import PolicyController
from twin.faults import Adjustments
from twin.formatting import flatten
from twin.learning.ranges import scattered
from twin.models.errors import InputError, suggest
from twin.models.network import Dense, Gru, Network
from twin.models.part import Setup
from twin.scenario import RingScenario
from twin.scenario.unused import unused_keys

Reals = NDArray[np.float64]
WEIGHTS = "controller.weights"
MOST_NUMBERS = 20_000
_FIRMWARE = ("controller.", "blocks.", "resampling.", "scale.")
"""A search that could change the beam or the detector would win by making the task easier."""
_ARRAYS = ("coefficients", "b", "d")
"""A controller that has one of these, or weights, is tuned by them alone unless `training.tuned` says otherwise."""
_SAFEGUARDS = ("limit", "slew_limit_kv", "delta_limit", "noise_sigma")
"""These are tuned only if `training.tuned` names them."""
_SIZE_OF_A_BIAS = 0.1


class Tuned(NamedTuple):
    scenario: RingScenario
    network: Network | None


@dataclass(frozen=True)
class _Numbers:
    """One key's value, or one array of a layer."""

    start: Reals
    size: float
    by_factors: bool = False
    """For a value that has to stay positive."""
    keeps_sum: bool = False
    """For taps that ignore the orbit, and should go on doing so."""

    def moved(self, steps: Reals) -> Reals:
        steps = steps.reshape(self.start.shape)
        if self.by_factors:
            return np.asarray(self.start * np.exp(steps.clip(-50, 50)))
        return self.start + self.size * (steps - steps.mean() if self.keeps_sum else steps)


class Tunables:
    """The vector of zeros stands for the start."""

    def __init__(self, scenario: RingScenario, network: Network | None = None) -> None:
        """`network` replaces the controller's own."""
        self.scenario, self._network = scenario, network
        values, controller = flatten(scenario.values()), scenario.controller
        # A key that a fault draws anew in each episode has no value of its own to tune.
        idle = {*unused_keys(scenario), *scattered(scenario)}
        numbers = {
            key: np.array(value, float)
            for key, value in values.items()
            if key.startswith(_FIRMWARE) and key not in idle and _is_real(value)
        }
        known = [*numbers, *([WEIGHTS] if isinstance(controller, PolicyController) else [])]
        self.keys = list(dict.fromkeys(key.strip() for key in scenario.training.tuned)) or _usual_keys(known)
        if not self.keys:
            raise InputError(
                f"controller.kind = '{controller.kind}' has no numbers to tune. Choose another kind."
            )
        for key in self.keys:
            if key not in known:
                raise InputError(
                    f"training.tuned names '{key}', which is no real number at work in {', '.join(_FIRMWARE)} "
                    f"{suggest(key, known)}"
                )
        self._settings = {key: self._of_setting(key, numbers[key]) for key in self.keys if key != WEIGHTS}
        self._weights: dict[tuple[int, str], _Numbers] = {}
        if isinstance(controller, PolicyController):
            self._network = network or controller.policy(Setup(scenario)).network
            if self._network.action_limits is None and not controller.weights:
                limit = np.ones(controller.actions, np.float32)
                self._network = replace(self._network, action_limits=(-limit, limit))
            if WEIGHTS in self.keys:
                self._weights = _of_network(
                    self._network, scenario, untrained=not (network or controller.weights)
                )
        self._parts = [*self._settings.values(), *self._weights.values()]
        self.size = sum(part.start.size for part in self._parts)
        if self.size > MOST_NUMBERS:
            raise InputError(
                f"training.algorithm = 'cma' tunes at most {MOST_NUMBERS:,} numbers, and this controller has "
                f"{self.size:,}. Use a smaller one, or 'ppo'."
            )

    def _of_setting(self, key: str, start: Reals) -> _Numbers:
        if key.endswith("_deg"):
            return _Numbers(start, 180.0)
        positive = _may_not_be_negative(self.scenario, key) and start.min() > 0
        sums_to_zero = start.size > 2 and abs(start.sum()) < 1e-4 * np.abs(start).sum()
        ignores_the_orbit = key.endswith(".coefficients") and sums_to_zero
        return _Numbers(
            start, _rms(start) or 1.0, by_factors=bool(positive), keeps_sum=bool(ignores_the_orbit)
        )

    def at(self, steps: Reals) -> Tuned:
        """Raises `InputError` if that passes a key's bounds."""
        pieces = np.split(steps, np.cumsum([part.start.size for part in self._parts]))
        moved = [part.moved(piece) for part, piece in zip(self._parts, pieces, strict=False)]
        changes = {key: values.tolist() for key, values in zip(self._settings, moved, strict=False)}
        network = self._network
        if network and self._weights:
            layers = list(network.layers)
            for (number, name), values in zip(self._weights, moved[len(changes) :], strict=True):
                layers[number] = replace(layers[number], **{name: values.astype(np.float32)})  # type: ignore[arg-type]
            network = replace(network, layers=tuple(layers))
        return Tuned(self.scenario.with_values(Adjustments(changes)).ring("A search"), network)


def _may_not_be_negative(scenario: RingScenario, key: str) -> bool:
    """By the bounds of its field."""
    *path, name = key.split(".")
    table: object = scenario
    for part in path:
        table = table[part] if isinstance(table, dict) else getattr(table, part)
    bounds = type(table).model_fields[name].metadata if isinstance(table, BaseModel) else []
    return any(getattr(each, "gt", getattr(each, "ge", -1)) >= 0 for each in bounds)


def _is_real(value: object) -> bool:
    """A float, or a list or matrix of them."""
    if isinstance(value, list):
        return bool(value) and all(map(_is_real, value))
    return isinstance(value, float)


def _usual_keys(known: list[str]) -> list[str]:
    own = [
        key for key in known if key.startswith("controller.") and key.rpartition(".")[2] not in _SAFEGUARDS
    ]
    arrays = [key for key in own if key == WEIGHTS or key.rpartition(".")[2] in _ARRAYS]
    return arrays or own


def _of_network(network: Network, scenario: RingScenario, untrained: bool) -> dict[tuple[int, str], _Numbers]:
    """An untrained network's last layer is nearly zero, so its steps are those of a layer that is in use."""
    found = {}
    for number, layer in enumerate(network.layers):
        arrays = vars(layer).items() if isinstance(layer, Dense | Gru) else ()
        for name, values in ((name, each) for name, each in arrays if isinstance(each, np.ndarray)):
            start = values.astype(float)
            if "bias" in name:
                size = max(_rms(start), _SIZE_OF_A_BIAS)
            elif untrained or not start.any():
                input_scale = scenario.training.observation_scale if number == 0 else 1
                size = input_scale / math.sqrt(start.shape[-1])
            else:
                size = _rms(start)
            found[number, name] = _Numbers(start, size)
    return found


def _rms(values: Reals) -> float:
    return math.sqrt(np.mean(values**2))
