"""The micro-bunching loop as a Gymnasium environment."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Literal, get_args

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from twin.bursting.features import SPECTRAL, STATISTICAL, features
from twin.bursting.free_beam import resting
from twin.envs.batch import BatchEnv
from twin.envs.loop import LoopEnv
from twin.formatting import Summary
from twin.learning.rewards import Reward
from twin.models.errors import InputError, suggest
from twin.models.hardware.kapture import MID_CODE
from twin.models.network import Floats
from twin.progress import progress_bar
from twin.results.running import run
from twin.scenario import Scenario

Observation = Literal["samples", "statistics", "spectrum"]
_WINDOW_STEPS = 128


class MicrobunchingEnv(LoopEnv):
    """One step is one decimated sample.

    `observation` is the latest `samples`, or the three `statistics` of thesis eq. 6.4 to 6.7 over the last
    `window` steps, or those and four more from their `spectrum`.
    """

    def __init__(
        self,
        scenario: Scenario | str | Path = "microbunching",
        overrides: Mapping[str, object] | None = None,
        reward: str | Reward | None = None,
        observation: Observation = "samples",
        window: int = _WINDOW_STEPS,
        render_mode: None = None,
    ) -> None:
        super().__init__(scenario, overrides, reward, render_mode)
        if observation not in get_args(Observation):
            raise InputError(
                f"observation = {observation!r}: {suggest(str(observation), get_args(Observation))}"
            )
        if observation != "samples" and self.scenario.detector.readout:
            raise InputError(
                f"observation = {observation!r}: these are features of a diode's signal, but detector.kind = "
                f"'{self.scenario.detector.kind}'. Use 'samples'."
            )
        if not (isinstance(window, int | np.integer) and 4 <= window <= 2**20):
            raise InputError(f"window = {window!r}: use a whole number of steps from 4 to {2**20}.")
        self._observes, self._history = observation, np.zeros((2, window))
        """Its rows are the latest powers and actions, oldest first."""
        self._free: tuple[float, float] | None = None
        """The mean and the deviation of the free beam's power, with which the features compare."""
        if observation != "samples":
            most, count = np.finfo(np.float32).max, STATISTICAL + SPECTRAL * (observation == "spectrum")
            self.observation_space = gymnasium.spaces.Box(-most, most, (count,), np.float32)

    @progress_bar(doing="Starting an episode")
    def reset(self, *, seed: int | None = None, options: Summary | None = None) -> tuple[Floats, Summary]:
        samples, info = super().reset(seed=seed, options=options)
        self._history[0], self._history[1] = self._power(samples.ravel()[:1])[0], 0.0
        if self._observes != "samples" and (options or seed is not None or self._free is None):
            free = run(resting(self.scenario)).sample
            power = self._power(free.reshape(len(free), -1)[:, 0])
            # One code is the least that the digitiser can show.
            self._free = max(float(power.mean()), 1.0), max(float(power.std()), 1.0)
        return self._observed(samples), info

    def step(self, action: Floats) -> tuple[Floats, float, bool, bool, Summary]:
        samples, reward, terminated, truncated, info = super().step(action)
        if self._observes != "samples":
            self._history = np.roll(self._history, -1, axis=1)
            self._history[:, -1] = self._power(samples.ravel()[:1])[0], np.ravel(action)[0]
        return self._observed(samples), reward, terminated, truncated, info

    def _power(self, sample: Floats) -> Floats:
        """In the digitiser's codes above zero, as before the gain and offset."""
        scale = self._task.scenario.scale
        return sample * MID_CODE / (scale.gain or 1.0) + scale.offset_code - MID_CODE

    def _observed(self, samples: Floats) -> Floats:
        if self._free is None:
            return samples
        power, actions = self._history
        return features(power, actions, *self._free, spectral=self._observes == "spectrum").astype(np.float32)


def batch(
    num_envs: int = 1,
    scenario: Scenario | str | Path = "microbunching",
    overrides: Mapping[str, object] | None = None,
    reward: str | Reward | None = None,
    observation: Observation = "samples",
    window: int = _WINDOW_STEPS,
    group_size: int | None = None,
    autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
    render_mode: None = None,
) -> VectorEnv[Floats, Floats, NDArray[np.generic]]:
    """Features are worked out in Python, so twins that observe them step one by one."""
    if observation == "samples":
        return BatchEnv(num_envs, scenario, overrides, reward, group_size, autoreset_mode)
    if group_size not in (None, 1):
        raise InputError(
            f"group_size = {group_size}: twins that observe '{observation}' step one by one. Use 1."
        )
    single = partial(MicrobunchingEnv, scenario, overrides, reward, observation, window)
    return SyncVectorEnv([single] * num_envs, autoreset_mode=autoreset_mode)
