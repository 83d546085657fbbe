"""Many twins as one Gymnasium vector environment, stepped in one compiled call on all cores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from twin.envs.loop import LoopEnv, agent_scenario, checked
from twin.learning.rewards import Reward
from twin.models.errors import InputError
from twin.models.network import Floats
from twin.scenario import Scenario

MOST_TWINS = 4096


class BatchEnv(VectorEnv[Floats, Floats, NDArray[Any]]):
    """Twin i after `reset(seed=s)` is a single environment after `reset(seed=s + i)`.

    A twin whose episode ends is reset in the same step, with its last observation in `info["final_obs"]`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        scenario: Scenario | str | Path = "betatron",
        overrides: Mapping[str, Any] | None = None,
        reward: str | Reward | None = None,
        render_mode: None = None,
        single: type[LoopEnv] = LoopEnv,
    ) -> None:
        if not 1 <= num_envs <= MOST_TWINS:
            raise InputError(
                f"num_envs = {num_envs}: a batch holds 1 to {MOST_TWINS} twins. Use several batches."
            )
        ring = agent_scenario(scenario, overrides)
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.twins = [single(ring, reward=reward) for _ in range(num_envs)]
        first = self.twins[0]
        self.single_observation_space, self.single_action_space = first.observation_space, first.action_space
        self.observation_space = batch_space(first.observation_space, num_envs)
        self.action_space = batch_space(first.action_space, num_envs)
        self._observations = np.zeros((num_envs, len(first.observation)), np.float32)
        self._lost_turns, self._addresses, self._last_steps = np.full((3, num_envs), -1)
        self._paused, self._step = np.ones(num_envs, np.bool_), 0
        for number, twin in enumerate(self.twins):
            twin.observation, twin.lost_turn = (
                self._observations[number],
                self._lost_turns[number : number + 1],
            )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        super().reset(seed=seed)
        for number in range(self.num_envs):
            self._reset_twin(number, None if seed is None else seed + number, options)
        return self._observations.copy(), {}

    def step(
        self, actions: Floats
    ) -> tuple[Floats, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        first = self.twins[0]
        if first.parking is None:
            raise ResetNeeded("Call reset() first: no episode is under way.")
        self._step += 1
        driven = checked(actions, self.action_space.shape) * first.gain
        if first.parking.resume_all(self._addresses, driven, self._paused):
            for number in np.flatnonzero(~self._paused):
                self._paused[number] = self.twins[number].next_chunk(driven[number].tolist())
        if first.pointwise:
            rewards = first.pointwise(
                self._observations[:, 0].astype(float) - first.scenario.training.reward_target
            )
        else:
            rewards = np.array(
                [t.reward(t.observation, action) for t, action in zip(self.twins, actions, strict=True)]
            )
        terminated = self._lost_turns >= 0
        ended = terminated | (self._last_steps == self._step) | ~self._paused
        info: dict[str, Any] = {}
        if ended.any():
            info = {"final_obs": self._observations.copy(), "_final_obs": ended}
            for number in np.flatnonzero(ended):
                if terminated[number]:
                    steps_left = self._last_steps[number] - self._step
                    rewards[number] += steps_left * self.twins[number].worst_reward(actions[number])
                self._reset_twin(int(number))
        return self._observations.copy(), rewards, terminated, ended ^ terminated, info

    def _reset_twin(
        self, number: int, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> None:
        twin = self.twins[number]
        twin.reset(seed=seed, options=options)
        self._addresses[number], self._last_steps[number] = (
            twin.address,
            self._step + twin.scenario.episode.steps,
        )
