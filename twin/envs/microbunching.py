"""The micro-bunching loop as a Gymnasium environment."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, get_args

import gymnasium
import numpy as np

from twin.analysis.microbunching import resting
from twin.bursting.features import SPECTRAL, STATISTICAL, features
from twin.envs.loop import LoopEnv
from twin.learning.rewards import ABOUT_THE_MEAN, Reward
from twin.models.errors import InputError, suggest
from twin.models.kapture import MID_CODE
from twin.models.network import Floats
from twin.running import run
from twin.scenario import Scenario

Observation = Literal["samples", "statistics", "spectrum"]


class MicrobunchingEnv(LoopEnv):
    """One step is one decimated sample. Rewards about the mean use that of the episode so far.

    `observation` is the latest `samples`, or the three `statistics` of thesis eq. 6.4 to 6.7 over the last
    `window` steps, or those and four more from their `spectrum`.
    """

    def __init__(
        self,
        scenario: Scenario | str | Path = "microbunching",
        overrides: Mapping[str, Any] | None = None,
        reward: str | Reward | None = None,
        observation: Observation = "samples",
        window: int = 128,
        render_mode: None = None,
    ) -> None:
        super().__init__(scenario, overrides, reward, render_mode)
        if observation not in get_args(Observation):
            raise InputError(
                f"observation = {observation!r}: {suggest(str(observation), get_args(Observation))}"
            )
        if not 4 <= window <= 2**20:
            raise InputError(f"window = {window}: use 4 to {2**20} steps.")
        self._sort, self._history = observation, np.zeros((2, window))
        self._free: tuple[float, float] | None = None
        self._sum, self._count = 0.0, 0
        if observation != "samples":
            most, count = np.finfo(np.float32).max, STATISTICAL + SPECTRAL * (observation == "spectrum")
            self.observation_space = gymnasium.spaces.Box(-most, most, (count,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Floats, dict[str, Any]]:
        samples, info = super().reset(seed=seed, options=options)
        self._sum, self._count = samples.item(0), 1
        self._history[0], self._history[1] = self._power(samples.item(0)), 0.0
        if self._sort != "samples" and (options or seed is not None or self._free is None):
            power = self._power(run(resting(self.scenario)).sample)
            # One code is the least that the digitiser can show.
            self._free = max(float(power.mean()), 1.0), max(float(power.std()), 1.0)
        return self._observed(samples), info

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, dict[str, Any]]:
        samples, reward, terminated, truncated, info = super().step(action)
        self._sum, self._count = self._sum + samples.item(0), self._count + 1
        if self._sort != "samples":
            self._history = np.roll(self._history, -1, axis=1)
            self._history[:, -1] = self._power(samples.item(0)), np.ravel(action)[0]
        return self._observed(samples), reward, terminated, truncated, info

    def reward(self, observation: Floats, action: Floats) -> float:
        if self._reward not in ABOUT_THE_MEAN.values():
            return super().reward(observation, action)
        sample = observation.item(0)
        mean = (self._sum + sample) / (self._count + 1)
        # With its mirror image, the sample makes a pair that has this mean.
        return float(
            self._reward(np.array([sample, 2 * mean - sample]), np.tile(np.ravel(action), (2, 1)))[0]
        )

    def _power(self, sample: Any) -> Any:
        """In the digitiser's codes above zero, as before the gain and offset."""
        scale = self.scenario.scale
        return sample * MID_CODE / (scale.gain or 1.0) + scale.offset_code - MID_CODE

    def _observed(self, samples: Floats) -> Floats:
        if self._free is None:
            return samples
        power, actions = self._history
        return features(power, actions, *self._free, spectral=self._sort == "spectrum").astype(np.float32)
