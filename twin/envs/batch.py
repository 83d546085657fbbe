"""Many twins as one Gymnasium vector environment, stepped in one compiled call."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from twin.engines.driver import compiling
from twin.engines.lockstep import changing_values
from twin.envs.group import Group, agent_loop
from twin.envs.sharing import Sharing
from twin.envs.stepping import CHUNK_DONE, NOT_A_NUMBER
from twin.envs.task import Scorer, Task, as_actions, bad_action, no_sample
from twin.formatting import Summary
from twin.learning.rewards import Reward, Values
from twin.models.errors import InputError
from twin.models.network import Floats
from twin.progress import progress_bar
from twin.scenario import RingScenario, Scenario

MOST_TWINS = 16384
MOST_GROUPS = 4096
GROUP_SIZE = 128
_LEAST_FOR_A_THREAD = 16
_LEAST_WORK_FOR_THREADS = 20_000
"""Numbers that change in one step of all twins. Below this, waking a thread takes longer than the step."""
_FIRST_PROCESS = os.getpid()
"""Numba's threads do not survive a fork."""
Flags = NDArray[np.bool_]
Integers = NDArray[np.int64]
_MODES = [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP]


class BatchEnv(VectorEnv[Floats, Floats, NDArray[np.generic]]):
    """Twins as `LoopEnv` makes them. One whose episode ends is reset in the same step, with its last observation
    in `info["final_obs"]`, or with `autoreset_mode="NextStep"` in place of its next step.

    Up to `group_size` twins that start together share the timing of an episode. By default they do so only where
    that changes no result. At `group_size=1`, twin i after `reset(seed=s)` is a single environment after
    `reset(seed=s + i)`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        scenario: Scenario | str | Path = "betatron",
        overrides: Mapping[str, object] | None = None,
        reward: str | Reward | None = None,
        group_size: int | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        render_mode: None = None,
    ) -> None:
        for name, value in (("num_envs", num_envs), ("group_size", 1 if group_size is None else group_size)):
            if not (isinstance(value, int | np.integer) and 1 <= value <= MOST_TWINS):
                raise InputError(f"{name} = {value!r}: use a whole number from 1 to {MOST_TWINS}.")
        if not any(autoreset_mode in (mode, mode.value) for mode in _MODES):
            raise InputError(f"autoreset_mode = {autoreset_mode!r}: use 'SameStep' or 'NextStep'.")
        self._mode = AutoresetMode(autoreset_mode)
        self.num_envs, self.metadata = num_envs, {"autoreset_mode": self._mode}
        self._chosen_size = group_size
        self._adopt(Task(scenario, overrides, reward))
        self.single_observation_space, self.single_action_space = self._task.spaces()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._actions_shape = (num_envs, self._task.actions)
        self._seed: int | None = None
        self._episodes, self._last_steps = np.zeros((2, num_envs), np.int64)
        self._groups: list[Group] = []
        self._step = 0
        self._step_all: Callable[..., int] = self._step_unlike_groups
        self._earlier: Floats | None = None
        """The last observations. None unless episodes are under way and their last step was completed."""

    def __getstate__(self) -> Summary:
        """A copy has no episodes under way, as those are tied to addresses in memory."""
        return vars(self) | {"_earlier": None, "_groups": [], "_step_all": None}

    @property
    def scenario(self) -> RingScenario:
        return self._task.scenario

    def _adopt(self, task: Task) -> None:
        """Take up a task, and choose for it how many twins share a schedule and whether threads pay."""
        size = self._chosen_size or (GROUP_SIZE if self.num_envs > 1 else 1)
        sharing = Sharing(task) if size > 1 else None
        if sharing and sharing.obstacle and self._chosen_size:
            raise InputError(
                f"group_size = {size}: {sharing.obstacle}, so its twins cannot share one. Use 1."
            )
        if sharing and not self._chosen_size and not sharing.changes_no_result():
            size, sharing = 1, None
        if self.num_envs > size * MOST_GROUPS:
            raise InputError(
                f"num_envs = {self.num_envs} in groups of {size}: a batch may have {MOST_GROUPS} groups. "
                "Use fewer twins, or a larger group_size."
            )
        turns_per_step = task.scenario.resampling.samples_per_step(task.scenario.controller)
        work = self.num_envs * turns_per_step * changing_values(agent_loop(task, 0, 0).loop)
        self._task, self._sharing, self.group_size = task, sharing, size
        self._worth_threads = work >= _LEAST_WORK_FOR_THREADS
        self._scorer, self._earlier = Scorer(task, self.num_envs), None

    @progress_bar(doing="Starting an episode")
    def reset(self, *, seed: int | None = None, options: Summary | None = None) -> tuple[Floats, Summary]:
        """`options` may hold scenario keys to change, from these episodes on."""
        super().reset(seed=seed)
        if options:
            self._adopt(self._task.with_options(options))
        if seed is not None or self._seed is None:
            self._seed = int(self.np_random.integers(2**62)) if seed is None else seed
            self._episodes[:] = 0
        self._groups, self._earlier = [], None
        observations = np.empty((self.num_envs, self._task.observed_values), np.float32)
        self._waiting = np.zeros(self.num_envs, np.bool_)
        self._restart(np.arange(self.num_envs), observations)
        self._earlier = observations.copy()
        return observations, {}

    def step(self, actions: Floats) -> tuple[Floats, Values, Flags, Flags, Summary]:
        if (earlier := self._earlier) is None:
            raise ResetNeeded("Call reset() first: no episode is under way.")
        values, observations = as_actions(actions, self._actions_shape), np.empty_like(earlier)
        self._earlier = None
        terminated, truncated = np.empty(self.num_envs, np.bool_), np.zeros(self.num_envs, np.bool_)
        events = self._step_all(self._addresses, self._events, values, earlier, observations, terminated)
        if events == NOT_A_NUMBER:
            self._earlier = earlier
            raise bad_action(actions, self._actions_shape)
        self._step += 1
        for number in np.flatnonzero(self._events & CHUNK_DONE) if events else ():
            if not self._next_chunk(group := self._groups[number], values, observations, terminated):
                # Samples were dropped, so the episode has fewer steps.
                twins = group.lanes.twin[group.lanes.twin >= 0]
                truncated[twins], observations[twins] = True, earlier[twins]
        rewards, info = self._scorer.score(observations, values), {}
        if events or self._step == self._next_end:
            truncated = (truncated | (self._last_steps == self._step)) & ~terminated
            if terminated.any():
                rewards = rewards + terminated * (self._last_steps - self._step) * self._scorer.worst(values)
            if self._mode is AutoresetMode.NEXT_STEP:
                rewards = self._restart_waiting(observations, rewards, terminated, truncated)
            elif (ended := terminated | truncated).any():
                info = {"final_obs": observations.copy(), "_final_obs": ended}
                self._restart(np.flatnonzero(ended), observations)
        self._earlier = observations.copy()
        return observations, rewards, terminated, truncated, info

    def _restart_waiting(
        self, observations: Floats, rewards: Values, terminated: Flags, truncated: Flags
    ) -> Values:
        """Twins that ended in the step before start again, and those that end now wait. Returns the rewards."""
        waiting = self._waiting
        if waiting.any():
            self._restart(np.flatnonzero(waiting), observations)
        terminated[waiting] = truncated[waiting] = False
        self._waiting = terminated | truncated
        if self._waiting.any():
            self._next_end = self._step + 1
        return np.where(waiting, 0.0, rewards)

    def _restart(self, twins: NDArray[np.int64], observations: Floats) -> None:
        """Take these twins out of their groups, and start them in new ones."""
        # The extra place is that of the lanes that twins have left, whose number is -1.
        staying = np.ones(self.num_envs + 1, np.bool_)
        staying[twins] = staying[-1] = False
        for group in self._groups:
            group.lanes.twin[~staying[group.lanes.twin]] = -1
        groups = [group for group in self._groups if group.lanes.twin.max() >= 0]
        groups += self._started(twins, observations)
        self._episodes[twins] += 1
        self._last_steps[twins] = self._step + self._task.steps
        self._next_end = int(self._last_steps.min())
        self._scorer.restart(twins, observations)
        self._groups, self._events = groups, np.zeros(len(groups), np.int64)
        self._addresses = np.array([group.address for group in groups])
        self._step_all = self._way_to_step()

    def _started(self, twins: NDArray[np.int64], observations: Floats) -> list[Group]:
        """New groups of these twins, at their first sample."""
        assert self._seed is not None
        groups = []
        for first in range(0, len(twins), self.group_size):
            numbers = twins[first : first + self.group_size].tolist()
            seeds, episodes = [self._seed + each for each in numbers], self._episodes[numbers].tolist()
            own = self._sharing.differences(seeds, episodes) if self._sharing else None
            groups.append(Group(agent_loop(self._task, seeds[0], episodes[0]), numbers, own=own))
        observations[twins] = 0
        resting, lost = np.zeros(self._actions_shape), np.empty(self.num_envs, np.bool_)
        # Most of a large group's start is drawing its noise, which does not hold the GIL.
        threads = numba.config.NUMBA_NUM_THREADS if len(twins) > self.group_size >= _LEAST_FOR_A_THREAD else 1
        with compiling(), ThreadPoolExecutor(threads) as pool:
            each = pool.map if threads > 1 else map
            if not all(each(lambda group: self._next_chunk(group, resting, observations, lost), groups)):
                raise no_sample()
        return groups

    def _way_to_step(self) -> Callable[..., int]:
        kernels = self._groups[0].kernels
        if any(group.kernels is not kernels for group in self._groups):
            return self._step_unlike_groups
        threaded = self._worth_threads and len(self._groups) > 1 and os.getpid() == _FIRST_PROCESS
        return kernels.step_all_on_threads if threaded else kernels.step_all

    def _step_unlike_groups(
        self,
        addresses: Integers,
        events: Integers,
        actions: Values,
        earlier: Floats,
        observations: Floats,
        lost: Flags,
    ) -> int:
        """`StepKernels.step_all` for episodes that differ in their blocks, as bit errors make some do."""
        # With no groups, it only checks the actions and moves the observations on.
        if self._groups[0].kernels.step_all(addresses[:0], events[:0], actions, earlier, observations, lost):
            return NOT_A_NUMBER
        events[:] = [
            each.kernels.step_group(each.address, actions, observations, lost) for each in self._groups
        ]
        return int(np.bitwise_or.reduce(events))

    def _next_chunk(self, group: Group, actions: Values, observations: Floats, lost: Flags) -> bool:
        """Go on until the group's controller has a sample; False if the episode ends first."""
        while group.next_chunk():
            if not group.kernels.step_group(group.address, actions, observations, lost) & CHUNK_DONE:
                return True
        return False
