"""Many twins as one Gymnasium vector environment, stepped in one compiled call."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numba
import numpy as np
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from twin.engines.driver import compiling
from twin.engines.lockstep import obstacle, start_alike
from twin.envs.group import Group, agent_loop
from twin.envs.parking import CHUNK_DONE, NOT_A_NUMBER
from twin.envs.race import Race
from twin.envs.task import Scorer, Task, as_actions, bad_action, no_sample
from twin.learning.rewards import Reward
from twin.models.errors import InputError
from twin.models.network import Floats
from twin.scenario import RingScenario, Scenario

MOST_TWINS = 16384
MOST_GROUPS = 4096
GROUP_SIZE = 128
_LEAST_FOR_A_THREAD = 16
_STEPS_BETWEEN_RACES = 2**14
_MODES = [AutoresetMode.SAME_STEP, AutoresetMode.NEXT_STEP]


class BatchEnv(VectorEnv[Floats, Floats, NDArray[Any]]):
    """Twins as `LoopEnv` makes them. One whose episode ends is reset in the same step, with its last observation
    in `info["final_obs"]`, or with `autoreset_mode="NextStep"` in place of its next step.

    Up to `group_size` twins that start together share the random draws of an episode, all but the noise. By
    default they do so only if the clocks' phases are all that is drawn. At `group_size=1`, twin i after
    `reset(seed=s)` is a single environment after `reset(seed=s + i)`.
    """

    def __init__(
        self,
        num_envs: int = 1,
        scenario: Scenario | str | Path = "betatron",
        overrides: Mapping[str, Any] | None = None,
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
        self._shapes = (num_envs, self._task.actions), (num_envs, self._task.observed_samples)
        self._seed: int | None = None
        self._episodes, self._last_steps = np.zeros((2, num_envs), np.int64)
        self._groups: list[Group] = []
        self._step = 0
        self._step_all: Any = None
        self._earlier: Floats | None = None
        """The last observations. None unless episodes are under way and their last step was completed."""

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no episodes under way, as those are tied to addresses in memory."""
        return vars(self) | {"_earlier": None, "_groups": [], "_step_all": None, "_race": None}

    @property
    def scenario(self) -> RingScenario:
        return self._task.scenario

    def _adopt(self, task: Task) -> None:
        size = self._chosen_size or (1 if task.scenario.faults or self.num_envs == 1 else GROUP_SIZE)
        # Some values are refused only when the loop is built, and must not be adopted either.
        loop = agent_loop(task, 0, 0).loop
        if size > 1:
            reason = obstacle(loop)
            if reason and self._chosen_size:
                raise InputError(f"group_size = {size}: {reason}, so its twins cannot share one. Use 1.")
            if not self._chosen_size and (reason or not start_alike(loop, agent_loop(task, 1, 1).loop)):
                size = 1
        if self.num_envs > size * MOST_GROUPS:
            raise InputError(
                f"num_envs = {self.num_envs} in groups of {size}: a batch may have {MOST_GROUPS} groups. "
                "Use fewer twins, or a larger group_size."
            )
        self._next_race, self._earlier = 0, None
        self._task, self.group_size, self._scorer = task, size, Scorer(task, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """`options` may hold scenario keys to change, from these episodes on."""
        super().reset(seed=seed)
        if options:
            self._adopt(self._task.with_options(options))
        if seed is not None or self._seed is None:
            self._seed = int(self.np_random.integers(2**62)) if seed is None else seed
            self._episodes[:] = 0
        self._groups, self._earlier, observations = [], None, np.empty(self._shapes[1], np.float32)
        self._waiting = np.zeros(self.num_envs, np.bool_)
        self._restart(np.arange(self.num_envs), observations)
        self._earlier = observations.copy()
        return observations, {}

    def step(
        self, actions: Floats
    ) -> tuple[Floats, NDArray[Any], NDArray[Any], NDArray[Any], dict[str, Any]]:
        if (earlier := self._earlier) is None:
            raise ResetNeeded("Call reset() first: no episode is under way.")
        values, observations = as_actions(actions, self._shapes[0]), np.empty_like(earlier)
        self._earlier = None
        terminated, truncated = np.empty(self.num_envs, np.bool_), np.zeros(self.num_envs, np.bool_)
        events = self._step_all(self._addresses, self._events, values, earlier, observations, terminated)
        if events == NOT_A_NUMBER:
            self._earlier = earlier
            raise bad_action(actions, self._shapes[0])
        self._step += 1
        for number in np.flatnonzero(self._events & CHUNK_DONE) if events else ():
            if not self._next_chunk(group := self._groups[number], values, observations, terminated):
                # Samples were dropped, so the episode has fewer steps.
                twins = group.seats.twin[group.seats.twin >= 0]
                truncated[twins], observations[twins] = True, earlier[twins]
        rewards, info = self._scorer.score(observations[:, 0], values), {}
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

    def _restart_waiting(self, observations: Floats, rewards: Any, terminated: Any, truncated: Any) -> Any:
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
        # The extra place is that of the empty seats, whose number is -1.
        staying = np.ones(self.num_envs + 1, np.bool_)
        staying[twins] = staying[-1] = False
        for group in self._groups:
            group.seats.twin[~staying[group.seats.twin]] = -1
        groups = [group for group in self._groups if group.seats.twin.max() >= 0]
        groups += self._started(twins, observations)
        self._episodes[twins] += 1
        self._last_steps[twins] = self._step + self._task.steps
        self._next_end = int(self._last_steps.min())
        self._scorer.restart(twins, observations[twins, 0])
        self._groups, self._events = groups, np.zeros(len(groups), np.int64)
        self._addresses = np.array([group.address for group in groups])
        self._step_all = self._way_to_step()

    def _started(self, twins: NDArray[np.int64], observations: Floats) -> list[Group]:
        """New groups of these twins, at their first sample."""
        assert self._seed is not None
        groups = []
        for first in range(0, len(twins), self.group_size):
            members = twins[first : first + self.group_size].tolist()
            built = agent_loop(self._task, self._seed + members[0], self._episodes.item(members[0]))
            groups.append(Group(built, members))
        observations[twins] = 0
        resting, lost = np.zeros(self._shapes[0]), np.empty(self.num_envs, np.bool_)
        # Most of a large group's start is drawing its noise, which does not hold the GIL.
        threads = numba.config.NUMBA_NUM_THREADS if len(twins) > self.group_size >= _LEAST_FOR_A_THREAD else 1
        with compiling(), ThreadPoolExecutor(threads) as pool:
            each = pool.map if threads > 1 else map
            if not all(each(lambda group: self._next_chunk(group, resting, observations, lost), groups)):
                raise no_sample()
        return groups

    def _way_to_step(self) -> Any:
        parking = self._groups[0].parking
        if any(group.parking is not parking for group in self._groups):
            return self._step_unlike_groups
        if len(self._groups) == 1:
            return parking.step_all
        if self._step >= self._next_race:
            self._race = Race(parking.step_all, parking.step_all_on_threads)
            return self._step_in_race
        return self._step_all if self._step_all is parking.step_all_on_threads else parking.step_all

    def _step_unlike_groups(
        self, addresses: Any, events: Any, actions: Any, earlier: Floats, observations: Floats, lost: Any
    ) -> int:
        """`Parking.step_all` for episodes that differ in their blocks, as bit errors make some do."""
        # With no groups, it only checks the actions and moves the observations on.
        if self._groups[0].parking.step_all(addresses[:0], events[:0], actions, earlier, observations, lost):
            return NOT_A_NUMBER
        events[:] = [
            each.parking.step_group(each.address, actions, observations, lost) for each in self._groups
        ]
        return int(np.bitwise_or.reduce(events))

    def _step_in_race(self, *arguments: Any) -> int:
        events: int = self._race.call(*arguments)
        if self._race.winner:
            self._step_all, self._next_race = self._race.winner, self._step + _STEPS_BETWEEN_RACES
        return events

    def _next_chunk(self, group: Group, actions: Any, observations: Floats, lost: Any) -> bool:
        """Go on until the group's controller has a sample; False if the episode ends first."""
        while group.next_chunk():
            if not group.parking.step_group(group.address, actions, observations, lost) & CHUNK_DONE:
                return True
        return False
