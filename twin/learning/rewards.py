"""Rewards, computed at training time from a recording (thesis 3.3).

A reward is `function(sample, action)`. Row t of `action` is what the agent chose in step t, and `sample[t]` is
the newest sample of step t + 1. It returns one value for each row. A vector sample has a column for each of its
values, and the named rewards are summed over them.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.formatting import readable
from twin.learning.recording import Recording, load_recording
from twin.models.errors import InputError, suggest
from twin.progress import progress_bar
from twin.scenario.kinds import import_user_module

Values = NDArray[np.float64]
Error = TypeVar("Error", float, Values)
Reward = Callable[[Values, Values], ArrayLike]


def l1(error: Error) -> Error:
    return -abs(error)


def l2(error: Error) -> Error:
    return -error * error


def tanhsq(error: Error) -> Error:
    squashed: Error = np.tanh(error * error)
    return -squashed


POINTWISE = {"l1": l1, "l2": l2, "tanhsq": tanhsq}
"""Table 5.3, as functions of the sample's distance from its set point. They also take a single number, and compile."""

WITH_MEANS: dict[str, Callable[[Values, Values, Values, Values], Values]] = {
    "variance": lambda error, amplitude, mean_error, mean_amplitude: l2(error - mean_error),
    "deviation": lambda error, amplitude, mean_error, mean_amplitude: l1(error - mean_error),
    "variance_and_sign": lambda error, amplitude, mean_error, mean_amplitude: (
        l2(error - mean_error) - (amplitude < 0)
    ),
    "l2_and_offset": lambda error, amplitude, mean_error, mean_amplitude: (
        l2(error) - mean_amplitude * amplitude
    ),
}
"""These need the episode's means of that distance and of the first action. The first three are eq. 6.12, 6.13 and
6.16; eq. 6.14 is `l2`, and eq. 6.15 is `l1`. The last keeps a policy from calming a beam by moving its working point.
"""


def find_reward(name: str | Reward, target: float = 0.0) -> Reward:
    if callable(name):
        return name
    if not isinstance(name, str):
        raise InputError(f"reward = {name!r:.60}: give a name, such as 'l2', or a function(sample, action).")
    if name.lower() in POINTWISE:
        return partial(_pointwise, POINTWISE[name.lower()], target)
    if name.lower() in WITH_MEANS:
        return partial(_with_means, name.lower(), target)
    module, colon, function = name.rpartition(":")
    if not colon:
        remedy = suggest(name, [*POINTWISE, *WITH_MEANS])
        raise InputError(
            f"training.reward = '{name}': there is no such reward. {remedy} "
            "Name your own as file.py:function."
        )
    found = getattr(import_user_module(module, "training.reward"), function, None)
    if not callable(found):
        raise InputError(
            f"training.reward = '{name}': {module} has no function '{function}'. Check its name."
        )
    reward: Reward = found
    return reward


def score(recording: Recording, reward: Reward) -> NDArray[np.float64]:
    """One reward for each row but the last. That of a row before a gap is 0, and is never learnt from."""
    return np.where(
        np.diff(recording.step) == 1, evaluate(reward, recording.sample[1:], recording.action[:-1]), 0.0
    )


def evaluate(
    reward: Reward, sample: NDArray[np.floating], action: NDArray[np.floating]
) -> NDArray[np.float64]:
    if not len(sample):
        return np.zeros(0)
    name = getattr(reward, "__name__", "the function")
    try:
        rewards = np.asarray(reward(sample.astype(float), action.astype(float)), float)
    except Exception as error:
        raise InputError(
            f"training.reward: {name} raised {type(error).__name__}: {error}. It is called with arrays, as "
            "reward(sample, action)."
        ) from error
    if rewards.shape != sample.shape[:1]:
        raise InputError(
            f"training.reward: {name} returned shape {rewards.shape}. Return one finite number for each of the "
            f"{len(sample)} samples. `action` has a column for each action, so the first is action[:, 0]."
        )
    if len(wrong := np.flatnonzero(~np.isfinite(rewards))):
        raise InputError(
            f"training.reward: {name} returned {rewards[wrong[0]]} for the sample "
            f"{readable(sample[wrong[0]].tolist())}. Return one finite number for each sample."
        )
    return rewards


def rescore(folder: str | Path, reward: str | Reward, target: float = 0.0) -> NDArray[np.float64]:
    """The return of each stored episode under another reward.

    Example:
        rescore("trained", "l1")
        rescore("trained", lambda sample, action: -(sample**2) - 0.01 * action[:, 0] ** 2)

    Args:
        folder: A training's own folder, or any folder of recordings.
        reward: A name, as for `training.reward`, or a function `reward(sample, action)`.
        target: The sample's set point, for the named rewards.
    """
    # Environments need the rewards, and should not wait for HDF5 to load.
    from twin.learning.folder import FolderSource

    paths = FolderSource(folder).files
    function = find_reward(reward, target)
    returns = []
    with progress_bar(len(paths), "episode", "Scoring") as bar:
        for path in paths:
            returns.append(score(load_recording(path), function).sum())
            bar.update()
    return np.array(returns)


def _with_means(name: str, target: float, sample: Values, action: Values) -> Values:
    error, amplitude = sample.reshape(len(sample), -1) - target, action.reshape(len(sample), -1)[:, :1]
    return summed(WITH_MEANS[name](error, amplitude, error.mean(axis=0), amplitude.mean(axis=0)))


def _pointwise(function: Callable[[Values], Values], target: float, sample: Values, action: Values) -> Values:
    return summed(function(sample - target))


def summed(rewards: Values) -> Values:
    """One reward a row, from one for each value of a vector sample."""
    return rewards.sum(axis=1) if rewards.ndim > 1 else rewards
