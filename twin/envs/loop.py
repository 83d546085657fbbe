"""One twin as a Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from twin.engines.driver import compiling
from twin.envs.group import Group, agent_loop
from twin.envs.task import Scorer, Task, as_actions, bad_action, no_sample
from twin.learning.rewards import Reward
from twin.models.network import Floats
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
        overrides: Mapping[str, Any] | None = None,
        reward: str | Reward | None = None,
        render_mode: None = None,
    ) -> None:
        self._task = Task(scenario, overrides, reward)
        self.observation_space, self.action_space = self._task.spaces()
        self._seed: int | None = None
        self._episode = self._steps_left = 0

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no episode under way, as that is tied to addresses in memory."""
        return vars(self) | {"_steps_left": 0, "_group": None, "_step": None}

    @property
    def scenario(self) -> RingScenario:
        scenario = self._task.scenario
        return scenario if self._seed is None else scenario.model_copy(update={"seed": self._seed})

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        """`options` may hold scenario keys to change, from this episode on."""
        super().reset(seed=seed)
        task = self._task.with_options(options) if options else self._task
        self._episode, self._steps_left = self._episode + 1, 0
        if seed is not None or self._seed is None:
            self._seed, self._episode = int(self.np_random.integers(2**63)) if seed is None else seed, 0
        self._group = Group(agent_loop(task, self._seed, self._episode), [0], task.observed_samples)
        self._observation, self._lost_turn = self._group.observation, self._group.seats.lost_turn
        self._gain = self._group.seats.gain
        with compiling():
            if not self._next_chunk([0.0] * task.actions):
                raise no_sample()
        self._task, self._scorer = task, Scorer(task, 1)
        self._scorer.restart(0, self._observation[0])
        self._steps_left = task.steps
        return self._observation.copy(), {}

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        task, steps_left = self._task, self._steps_left - 1
        if steps_left < 0:
            raise gymnasium.error.ResetNeeded("Call reset() first: no episode is under way.")
        if (
            type(action) is np.ndarray
            and action.size == 1 == task.actions
            and -1 <= (value := action.item()) <= 1
        ):
            # A step that is interrupted, or whose reward raises, ends the episode.
            self._steps_left = 0
            running = self._step(self._address, value * self._gain) or self._next_chunk([value * self._gain])
        else:
            values = self._row(action)[0].tolist()
            if any(value != value for value in values):
                raise bad_action(action, (task.actions,))
            values = [min(max(value, -1.0), 1.0) * self._gain for value in values]
            self._steps_left = 0
            running = self._step(self._address, *values) or self._next_chunk(values)
        observation = self._observation.copy()
        if task.pointwise:
            reward = float(task.pointwise(observation.item(0) - task.target))
        else:
            reward = self._scorer.score(observation[:1], self._row(action)).item()
        if self._lost_turn.item() >= 0:
            reward += steps_left * self._scorer.worst(self._row(action)).item()
            return observation, reward, True, False, {}
        self._steps_left = steps_left if running else 0
        return observation, reward, False, not self._steps_left, {}

    def _row(self, action: Any) -> Any:
        return as_actions(action, (self._task.actions,))[None]

    def _next_chunk(self, action: list[float]) -> bool:
        """Go on until the controller has a sample; False if the episode ends first."""
        while self._group.next_chunk():
            self._step, self._address = self._group.parking.step_one, self._group.address
            if self._step(self._address, *action):
                return True
        return False
