"""One twin as a Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from twin.controllers.policy import PolicyController
from twin.engines.compiled import Episode
from twin.engines.parking import Parking, parking_for
from twin.envs.agent import hand_over, watch_for_loss
from twin.learning.rewards import POINTWISE, Reward, evaluate, find_reward
from twin.models.errors import InputError, SimulationError
from twin.models.loop import Loop
from twin.models.network import Floats
from twin.models.part import Setup
from twin.scenario import RingScenario, Scenario, load


class LoopEnv(gymnasium.Env[Floats, Floats]):
    """The agent sees the latest samples, newest first. Its action, of full scale 1, meets the latency, jitter
    and drops of the scenario's own controller.

    After `reset(seed=s)` the episodes are those of `twin.run` with seed s. The reward is `training.reward`, of
    the sample that follows the action. A lost beam ends the episode, and costs a full-scale sample's reward
    for each step that remained.
    """

    def __init__(
        self,
        scenario: Scenario | str | Path = "betatron",
        overrides: Mapping[str, Any] | None = None,
        reward: str | Reward | None = None,
        render_mode: None = None,
    ) -> None:
        self._chosen_reward = reward
        self._adopt(agent_scenario(scenario, overrides))
        self.observation_space, self.action_space = spaces_of(self.scenario)
        self.observation = np.zeros(self.observation_space.shape or (), np.float32)
        self.lost_turn = np.full(1, -1)
        self._single = self.scenario.controller.actions == 1
        self._number = -1
        self._steps_left = 0

    def _adopt(self, scenario: RingScenario) -> None:
        """Take a scenario, with all that is read from it only once."""
        self.scenario, training = scenario, scenario.training
        reward = self._chosen_reward or training.reward
        self.pointwise = POINTWISE.get(reward.lower()) if isinstance(reward, str) else None
        self._reward, self._target = find_reward(reward, training.reward_target), training.reward_target
        self.gain = Setup(scenario).table("controller", PolicyController).gain
        self.parking: Parking | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """`options` may hold scenario keys to change, from this episode on."""
        super().reset(seed=seed)
        if seed is not None or self._number < 0:
            seed = int(self.np_random.integers(2**63)) if seed is None else seed
            self.scenario, self._number = self.scenario.model_copy(update={"seed": seed}), -1
        if options:
            changed = agent_scenario(self.scenario, {"seed": self.scenario.seed} | options)
            if spaces_of(changed) != spaces_of(self.scenario):
                raise InputError(
                    f"reset(options={options}) would change the size of the observation or the action. "
                    "Make a new environment with these as `overrides`."
                )
            self._adopt(changed)
        self._number += 1
        self._steps_left = self.scenario.episode.steps
        # The last action needs an observation after it.
        longer = self.scenario.episode.model_copy(update={"steps": self._steps_left + 1})
        setup = Setup(self.scenario.model_copy(update={"episode": longer}), self._number)
        loop = setup.scenario.loop(setup)
        self.hand_over(loop)
        watch_for_loss(loop, self.lost_turn)
        self._episode = Episode(loop, pause=True)
        if not self.next_chunk([0.0] * loop.actions):
            raise SimulationError("No sample reaches the controller. See what `twin run` reports as dropped.")
        return self.observation.copy(), {}

    def hand_over(self, loop: Loop) -> None:
        """Put the agent in the controller's place. A subclass may observe something else."""
        hand_over(loop, self.observation)

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        self._steps_left = steps_left = self._steps_left - 1
        if steps_left < 0:
            raise gymnasium.error.ResetNeeded("Call reset() first: no episode is under way.")
        if self._single and type(action) is np.ndarray and -1 <= (value := action.item()) <= 1:
            running = self._resume(self.address, value * self.gain) or self.next_chunk([value * self.gain])
        else:
            values = (checked(action, self.action_space.shape) * self.gain).tolist()
            running = self._resume(self.address, *values) or self.next_chunk(values)
        observation = self.observation.copy()
        if self.pointwise:
            reward = float(self.pointwise(observation.item(0) - self._target))
        else:
            reward = self.reward(observation, action)
        if self.lost_turn.item() >= 0:
            self._steps_left = 0
            return observation, reward + steps_left * self.worst_reward(action), True, False, {}
        if not running:
            self._steps_left = 0
        return observation, reward, False, not self._steps_left, {}

    def reward(self, observation: Floats, action: Floats) -> float:
        return float(evaluate(self._reward, observation[:1], np.reshape(action, (1, -1)))[0])

    def worst_reward(self, action: Floats) -> float:
        return min(0, *(self.reward(np.full_like(self.observation, extreme), action) for extreme in (-1, 1)))

    def next_chunk(self, action: list[float]) -> bool:
        """Go on until the controller has a sample; False if the episode ends first."""
        while self._episode.next_chunk():
            driver = self._episode.driver
            if self.parking is None:
                self.parking = parking_for(driver, len(action))
                self._cells = np.empty(self.parking.cells, np.int64)
                self._resume, self.address = self.parking.resume, self._cells.ctypes.data
            self.parking.park(self.address, driver.arguments)
            if self._resume(self.address, *action):
                return True
        return False


def agent_scenario(scenario: Scenario | str | Path, overrides: Mapping[str, Any] | None) -> RingScenario:
    ring = load(scenario, overrides).ring("An environment")
    Setup(ring).table("controller", PolicyController)
    return ring


def spaces_of(scenario: RingScenario) -> tuple[gymnasium.Space[Any], gymnasium.Space[Any]]:
    controller = Setup(scenario).table("controller", PolicyController)
    most = np.finfo(np.float32).max
    observations = gymnasium.spaces.Box(-most, most, (controller.observed_samples,), np.float32)
    return observations, gymnasium.spaces.Box(-1, 1, (controller.actions,), np.float32)


def checked(action: Any, shape: tuple[int, ...] | None) -> Any:
    """An action of the right shape, clipped to full scale as the deployed policy clips it."""
    values = np.asarray(action, float)
    if values.size != np.prod(shape or ()) or np.isnan(values).any():
        raise ValueError(f"The action {action!r} should be numbers of shape {shape}, none of them NaN.")
    return np.clip(values.reshape(shape or ()), -1, 1)
