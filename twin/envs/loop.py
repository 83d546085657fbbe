"""One twin as a Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path

import gymnasium
import numpy as np

from twin.engines.driver import compiling
from twin.envs.group import Group, agent_loop
from twin.envs.stepping import CHUNK_DONE
from twin.envs.task import Scorer, Task, as_actions, bad_action, no_sample
from twin.formatting import Summary
from twin.learning.rewards import Reward, Values
from twin.models.network import Floats
from twin.progress import progress_bar
from twin.scenario import RingScenario, Scenario


class LoopEnv(gymnasium.Env[Floats, Floats]):
    """The agent sees the latest samples, newest first. Its action, of full scale 1, meets the latency, jitter
    and drops of the scenario's own controller.

    After `reset(seed=s)` the episodes are those of `twin.run` with seed s and one step more. The reward is
    `training.reward`, of the sample that follows the action. A lost beam ends the episode, and costs a
    full-scale sample's reward for each step that remained.
    """

    def __init__(
        self,
        scenario: Scenario | str | Path = "betatron",
        overrides: Mapping[str, object] | None = None,
        reward: str | Reward | None = None,
        render_mode: None = None,
    ) -> None:
        self._task = Task(scenario, overrides, reward)
        self.observation_space, self.action_space = self._task.spaces()
        self._seed: int | None = None
        self._episode = self._steps_left = 0

    def __getstate__(self) -> Summary:
        """A copy has no episode under way, as that is tied to addresses in memory."""
        return vars(self) | {"_steps_left": 0, "_group": None, "_step": None}

    @property
    def scenario(self) -> RingScenario:
        scenario = self._task.scenario
        return scenario if self._seed is None else scenario.model_copy(update={"seed": self._seed})

    @progress_bar(doing="Starting an episode")
    def reset(self, *, seed: int | None = None, options: Summary | None = None) -> tuple[Floats, Summary]:
        """`options` may hold scenario keys to change, from this episode on."""
        super().reset(seed=seed)
        task = self._task.with_options(options) if options else self._task
        self._episode, self._steps_left = self._episode + 1, 0
        if seed is not None or self._seed is None:
            self._seed, self._episode = int(self.np_random.integers(2**63)) if seed is None else seed, 0
        self._group = Group(agent_loop(task, self._seed, self._episode), [0], task.observed_values)
        self._observation, self._lost_turn = self._group.observation, self._group.lanes.lost_turn
        self._gain, self._scalar = self._group.lanes.gain.item(), task.actions == task.sample_width == 1
        with compiling():
            if not self._next_chunk(np.zeros((1, task.actions))):
                raise no_sample()
        self._task, self._scorer = task, Scorer(task, 1)
        self._scorer.restart(np.arange(1), self._observation[None])
        self._steps_left = task.steps
        return self._observation.copy(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Summary]:
        task, steps_left = self._task, self._steps_left - 1
        if steps_left < 0:
            raise gymnasium.error.ResetNeeded("Call reset() first: no episode is under way.")
        if (
            self._scalar
            and type(action) is np.ndarray
            and action.size == 1
            and -1 <= (value := action.item()) <= 1
        ):
            # A step that is interrupted, or whose reward raises, ends the episode.
            self._steps_left = 0
            running = self._step(self._address, value * self._gain) or self._next_chunk(self._row(action))
        else:
            row = self._row(action)
            if np.isnan(row).any():
                raise bad_action(action, (task.actions,))
            self._steps_left = 0
            running = self._advance(row) or self._next_chunk(row)
        observation = self._observation.copy()
        if task.pointwise and self._scalar:
            reward = float(task.pointwise(observation.item(0) - task.target))
        else:
            reward = self._scorer.score(observation[None], self._row(action)).item()
        if self._lost_turn.item() >= 0:
            reward += steps_left * self._scorer.worst(self._row(action)).item()
            return observation, reward, True, False, {}
        self._steps_left = steps_left if running else 0
        return observation, reward, False, not self._steps_left, {}

    def _row(self, action: object) -> Values:
        return as_actions(action, (self._task.actions,))[None]

    def _advance(self, action: Values) -> bool:
        """Go on until the controller has a sample; False if the chunk ends first."""
        if self._scalar:
            return self._step(self._address, min(max(action.item(), -1.0), 1.0) * self._gain)
        newest = np.empty((1, self._group.lanes.sample.shape[1]), np.float32)
        if self._group.kernels.step_group(self._address, action, newest, np.empty(1, np.bool_)) & CHUNK_DONE:
            return False
        self._observation[:] = np.concatenate([newest[0], self._observation[: -newest.size]])
        return True

    def _next_chunk(self, action: Values) -> bool:
        """Likewise through further chunks; False if the episode ends first."""
        while self._group.next_chunk():
            self._step, self._address = self._group.kernels.step_one, self._group.address
            if self._advance(action):
                return True
        return False
