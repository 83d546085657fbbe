"""What an environment reads from its scenario: the spaces and the reward."""

from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path

import gymnasium
import numpy as np
from numpy.typing import NDArray

from twin.controllers.policy import PolicyController
from twin.learning.rewards import POINTWISE, WITH_MEANS, Reward, Values, evaluate, find_reward, summed
from twin.models.errors import InputError, SimulationError
from twin.models.jit import compiled, generated, inlined
from twin.models.network import Floats
from twin.models.part import Setup
from twin.scenario import Scenario, load


class Task:
    """A scenario that an agent can act in, with the sizes of its observation and action, and its reward."""

    def __init__(
        self,
        scenario: Scenario | str | Path,
        overrides: Mapping[str, object] | None,
        reward: str | Reward | None,
    ) -> None:
        if not isinstance(overrides, Mapping | None):
            raise InputError(
                f"{overrides!r} should be one dictionary of scenario keys, such as {{'beam.tune': 0.23}}. "
                "A 'scatter' fault gives each twin its own value."
            )
        self.scenario = ring = load(scenario, overrides).ring("An environment")
        if not isinstance(controller := ring.controller, PolicyController):
            raise InputError(
                f"controller.kind = '{controller.kind}': an agent takes the place and the timing of a network. "
                "Add overrides={'controller.kind': 'mlp'}."
            )
        if ring.rtl.has_own_hdl:
            raise InputError(
                f"[rtl]: '{ring.name}' has HDL in its loop, which an environment cannot run. "
                "Leave that table out here, and evaluate the trained policy with `twin run --engine rtl`."
            )
        self.steps = ring.episode.steps
        # The last action needs an observation after it.
        self._longer = ring.episode.model_copy(update={"steps": self.steps + 1})
        # Some values are refused only when the loop is built.
        block = ring.loop(Setup(ring)).controller
        self.sample_width = block.takes.width if block.takes else 1
        self.actions = block.gives.fields[0].size if block.gives else controller.actions
        self.observed_values = controller.observed_samples * self.sample_width
        self._chosen_reward, reward = reward, reward or ring.training.reward
        self.target = ring.training.reward_target
        self.reward = find_reward(reward, self.target)
        name = reward.lower() if isinstance(reward, str) else ""
        self.pointwise, self.with_means = POINTWISE.get(name), WITH_MEANS.get(name)

    def setup(self, seed: int, episode: int) -> Setup:
        return Setup(self.scenario.model_copy(update={"seed": seed, "episode": self._longer}), episode)

    def spaces(self) -> tuple[gymnasium.Space[Floats], gymnasium.Space[Floats]]:
        most = np.finfo(np.float32).max
        observations = gymnasium.spaces.Box(-most, most, (self.observed_values,), np.float32)
        return observations, gymnasium.spaces.Box(-1, 1, (self.actions,), np.float32)

    def with_options(self, options: Mapping[str, object]) -> "Task":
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
    """The rewards of a step. Means are those of each twin's episode so far.

    Observations have a row for each twin, and start with the newest sample.
    """

    def __init__(self, task: Task, twins: int) -> None:
        self._task = task
        self._errors = np.zeros((twins, task.sample_width))
        self._amplitudes, self._steps = np.zeros((2, twins, 1))

    def restart(self, twins: NDArray[np.int64], observations: Floats) -> None:
        self._errors[twins] = self._error(observations[twins])
        self._amplitudes[twins] = self._steps[twins] = 0

    def score(self, observations: Floats, actions: Values) -> Values:
        if self._task.with_means:
            self._errors += self._error(observations)
            self._amplitudes += actions[:, :1]
            self._steps += 1
        return self._rewards(observations, actions)

    def worst(self, actions: Values) -> Values:
        """The reward of a sample at full scale, which every step after a lost beam gets."""
        extremes = [self._rewards(np.full(self._errors.shape, each, np.float32), actions) for each in (-1, 1)]
        worst: Values = np.minimum(0, np.minimum(*extremes))
        return worst

    def _rewards(self, observations: Floats, actions: Values) -> Values:
        task = self._task
        if task.pointwise:
            rewards: Values = _for_each(task.pointwise)(observations, task.sample_width, task.target)
            return rewards
        if task.with_means:
            # The sample that `reset` gives comes before any action.
            means = self._errors / (self._steps + 1), self._amplitudes / self._steps
            return summed(task.with_means(self._error(observations), actions[:, :1], *means))
        samples = observations[:, 0] if task.sample_width == 1 else observations[:, : task.sample_width]
        return evaluate(task.reward, samples, actions)

    def _error(self, observations: Floats) -> Values:
        return np.subtract(observations[:, : self._task.sample_width], self._task.target, dtype=float)


@cache
def _for_each(pointwise: Callable[[float], float]) -> Callable[[Floats, int, float], Values]:
    """NumPy would take half as long over a batch's rewards as the twins take over their step."""
    source = """def score(observations, sample_width, target):
    rewards = np.empty(len(observations))
    for twin in range(len(observations)):
        rewards[twin] = pointwise(observations[twin, 0] - target)
        for value in range(1, sample_width):
            rewards[twin] += pointwise(observations[twin, value] - target)
    return rewards"""
    return generated(source, "score", {"np": np, "pointwise": inlined(pointwise)}, compiled)


def as_actions(action: object, shape: tuple[int, ...]) -> NDArray[np.float64]:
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


def bad_action(action: object, shape: tuple[int, ...]) -> ValueError:
    return ValueError(f"The action {action!r} should be numbers of shape {shape}, none of them NaN.")


def no_sample() -> SimulationError:
    return SimulationError("No sample reaches the controller. See what `twin run` reports as dropped.")
