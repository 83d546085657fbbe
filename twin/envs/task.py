"""What an environment reads from its scenario: the spaces and the reward."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from numpy.typing import NDArray

from twin.controllers.policy import PolicyController
from twin.learning.rewards import POINTWISE, WITH_MEANS, Reward, evaluate, find_reward
from twin.models.errors import InputError, SimulationError
from twin.models.jit import compiled, generated, inlined
from twin.models.network import Floats
from twin.scenario import Scenario, load


class Task:
    def __init__(
        self,
        scenario: Scenario | str | Path,
        overrides: Mapping[str, Any] | None,
        reward: str | Reward | None,
    ) -> None:
        if not isinstance(overrides, Mapping | None):
            raise InputError(
                f"{overrides!r} should be one dictionary of scenario keys, such as {{'beam.tune': 0.23}}. "
                "A 'scatter' fault gives each twin its own value."
            )
        if not (isinstance(reward, str | None) or callable(reward)):
            raise InputError(
                f"reward = {reward!r}: give a name, such as 'l2', or a function(sample, action)."
            )
        self.scenario = ring = load(scenario, overrides).ring("An environment")
        if not isinstance(controller := ring.controller, PolicyController):
            raise InputError(
                f"controller.kind = '{controller.kind}': an agent takes the place and the timing of a network. "
                "Add overrides={'controller.kind': 'mlp'}."
            )
        if ring.rtl.replace:
            raise InputError(
                f"rtl.replace: '{ring.name}' has HDL in its loop, which an environment cannot run. "
                "Leave that table out here, and evaluate the trained policy with `twin run --engine rtl`."
            )
        self.steps = ring.episode.steps
        self.observed_samples, self.actions = controller.observed_samples, controller.actions
        self._chosen_reward, reward = reward, reward or ring.training.reward
        self.target = ring.training.reward_target
        self.reward = find_reward(reward, self.target)
        name = reward.lower() if isinstance(reward, str) else ""
        self.pointwise, self.with_means = POINTWISE.get(name), WITH_MEANS.get(name)

    def spaces(self) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
        most = np.finfo(np.float32).max
        observations = gymnasium.spaces.Box(-most, most, (self.observed_samples,), np.float32)
        return observations, gymnasium.spaces.Box(-1, 1, (self.actions,), np.float32)

    def with_options(self, options: dict[str, Any]) -> "Task":
        changed = Task(self.scenario, options, self._chosen_reward)
        if "seed" in options:
            raise InputError(f"reset(options={options}): give the seed as reset(seed={options['seed']}).")
        if changed.spaces() != self.spaces():
            raise InputError(
                f"reset(options={options}) would change the size of the observation or the action. "
                "Make a new environment with these as `overrides`."
            )
        return changed


class Scorer:
    """The rewards of a step, a row for each twin. Means are those of each twin's episode so far."""

    def __init__(self, task: Task, twins: int) -> None:
        self._task = task
        self._errors, self._amplitudes, self._steps = np.zeros((3, twins))

    def restart(self, twins: Any, samples: Floats) -> None:
        self._errors[twins] = self._error(samples)
        self._amplitudes[twins] = self._steps[twins] = 0

    def score(self, samples: Floats, actions: NDArray[np.float64]) -> NDArray[np.float64]:
        if self._task.with_means:
            self._errors += self._error(samples)
            self._amplitudes += actions[:, 0]
            self._steps += 1
        return self._rewards(samples, actions)

    def worst(self, actions: NDArray[np.float64]) -> NDArray[np.float64]:
        """The reward of a sample at full scale, which every step after a lost beam gets."""
        extremes = [self._rewards(np.full(len(actions), extreme, np.float32), actions) for extreme in (-1, 1)]
        worst: NDArray[np.float64] = np.minimum(0, np.minimum(*extremes))
        return worst

    def _rewards(self, samples: Floats, actions: NDArray[np.float64]) -> NDArray[np.float64]:
        task = self._task
        if task.pointwise:
            rewards: NDArray[np.float64] = _for_each(task.pointwise)(samples, task.target)
        elif task.with_means:
            # The sample that `reset` gives comes before any action.
            means = self._errors / (self._steps + 1), self._amplitudes / self._steps
            rewards = task.with_means(self._error(samples), actions[:, 0], *means)
        else:
            rewards = evaluate(task.reward, samples, actions)
        return rewards

    def _error(self, samples: Floats) -> Any:
        return samples.astype(float) - self._task.target


@cache
def _for_each(pointwise: Callable[[Any], Any]) -> Callable[..., Any]:
    """NumPy would take half as long over a batch's rewards as the twins take over their step."""
    source = """def score(samples, target):
    rewards = np.empty(len(samples))
    for twin in range(len(samples)):
        rewards[twin] = pointwise(samples[twin] - target)
    return rewards"""
    return generated(source, "score", {"np": np, "pointwise": inlined(pointwise)}, compiled)


def as_actions(action: Any, shape: tuple[int, ...]) -> NDArray[np.float64]:
    try:
        values = np.ascontiguousarray(action, float)
    except (TypeError, ValueError):
        raise bad_action(action, shape) from None
    if values.shape == shape:
        return values
    # Only axes of length 1 may differ: reshaping a transposed batch would give twins each other's actions.
    if values.squeeze().shape != tuple(length for length in shape if length != 1):
        raise bad_action(action, shape)
    return values.reshape(shape)


def bad_action(action: Any, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"The action {action!r} should be numbers of shape {shape}, none of them NaN.")


def no_sample() -> SimulationError:
    return SimulationError("No sample reaches the controller. See what `twin run` reports as dropped.")
