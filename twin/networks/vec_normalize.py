"""The statistics that `VecNormalize` saves, and whether a Stable-Baselines3 agent needs them.

A zip does not say whether its agent was trained under VecNormalize, nor which file holds the statistics. But it
holds the agent's last observation, raw and as the policy saw it, and these are held against each candidate.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from twin.models.errors import InputError
from twin.models.network import Network, Normalization
from twin.networks import inert_pickle
from twin.networks.files import own_statistics_files, read_bytes, shared_statistics_files
from twin.networks.inert_pickle import Reals
from twin.networks.normalization_traces import (
    LastObservations,
    input_sizes,
    last_observations,
    shows_normalization,
    suggests_normalization,
)
from twin.networks.sb3_archive import Attributes, attributes, finite, opened, reading

NONE = "none"
"""Given in place of a file, it says that the agent takes raw observations."""
_MOST_NEIGHBOURS = 200


@dataclass(frozen=True)
class Statistics:
    path: Path
    mean: Reals
    inverse_deviation: Reals
    limit: float
    used: bool
    """Otherwise only the rewards were normalised."""
    last_raw: Reals | None

    def applied(self, raw: Reals) -> Reals:
        return (
            np.clip((raw - self.mean) * self.inverse_deviation, -self.limit, self.limit) if self.used else raw
        )


def read_statistics(path: Path) -> Statistics:
    content = read_bytes(path)
    with reading(path, "a file saved by VecNormalize"):
        state = inert_pickle.parse(content).state
        last = state.get("old_obs")
        last_raw = inert_pickle.array(last) if isinstance(last, inert_pickle.PickledCall) else None
        if not state["norm_obs"]:
            return Statistics(path, np.zeros(()), np.ones(()), np.inf, False, last_raw)
        if isinstance(state["obs_rms"], dict):
            raise InputError("These are statistics of a Dict observation, where a Box is needed.")
        mean, variance = (inert_pickle.array(state["obs_rms"].state[key]) for key in ("mean", "var"))
        inverse = 1 / np.sqrt(np.abs(variance + state["epsilon"]))
        finite("mean and variance", [mean, inverse])
        return Statistics(path, mean, inverse, float(state["clip_obs"]), True, last_raw)


def normalized(network: Network, statistics: Statistics) -> Network:
    """A policy with a multiple of their inputs stacks normalised frames, as `VecFrameStack` around them does."""
    if not statistics.used:
        return network
    frames, rest = divmod(network.widths[0], statistics.mean.size)
    if network.normalization:
        raise InputError(
            f"{statistics.path}: the policy normalises its observations by itself. Give no statistics."
        )
    if rest or not frames:
        raise InputError(
            f"{statistics.path} has statistics of {statistics.mean.size} values, but the policy takes "
            f"{network.widths[0]}. Give the file that was saved with it."
        )
    mean, inverse = (
        np.tile(each, frames).ravel().astype(np.float32)
        for each in (statistics.mean, statistics.inverse_deviation)
    )
    stack = f", for each of {frames} stacked frames" if frames > 1 else ""
    return replace(
        network,
        normalization=Normalization(mean, inverse, statistics.limit),
        frames=max(frames, network.frames),
        notes=(*network.notes, f"Observations are normalised with {statistics.path}{stack}."),
    )


def with_its_statistics(
    network: Network, path: Path, agent: Attributes, space: tuple[Reals, Reals]
) -> Network:
    """Looks beside the zip. `space` holds the lowest and the highest observations."""
    last = last_observations(path, agent)
    if last.raw is None:
        return network
    for own in own_statistics_files(path):
        if own.is_file():
            return normalized(network, read_statistics(own))
    shared = [read_statistics(file) for file in shared_statistics_files(path) if file.is_file()]
    for statistics in shared:
        if _belongs(statistics, last) or _belongs_to_its_run(statistics, path, agent, last):
            return normalized(network, statistics)
    if not last.off_policy or shows_normalization(last, space):
        finding = "was trained under VecNormalize"
    elif suggests_normalization(last, _input_sizes(network, path)):
        finding = "had only inputs of unit size, as if it was trained under VecNormalize"
    else:
        note = "No statistics of VecNormalize were found for it, so it is given raw observations."
        return replace(network, notes=(*network.notes, note))
    foreign = f" {shared[0].path.name} beside it does not fit its last observation." if shared else ""
    raise InputError(
        f"{path} {finding}, whose statistics are not in the zip.{foreign} Save them with "
        f"env.save('{own_statistics_files(path)[0]}'). If it took raw observations, set statistics = '{NONE}'."
    )


def _input_sizes(network: Network, path: Path) -> Reals | None:
    with opened(path) as archive:
        return input_sizes(archive, (network.widths[1], network.widths[0]))


def _belongs(statistics: Statistics, last: LastObservations) -> bool:
    """Whether it is proven that these are the agent's statistics."""
    if (
        last.raw is None
        or last.seen is None
        or (statistics.used and last.raw.shape[1:] != statistics.mean.shape)
    ):
        return False
    # Of stacked frames the newest comes last.
    seen = last.seen[..., -last.raw.shape[-1] :]
    if seen.shape != last.raw.shape:
        return False
    if last.off_policy:
        # The statistics may have been saved a little later than the agent.
        return bool(np.abs(statistics.applied(last.raw) - seen).max() <= 0.1 * np.abs(last.raw - seen).max())
    newest = statistics.last_raw
    if newest is None or newest.shape != seen.shape:
        return False
    return np.allclose(statistics.applied(newest), seen, atol=1e-3) or np.array_equal(newest, last.raw)


def _belongs_to_its_run(
    statistics: Statistics, path: Path, agent: Attributes, last: LastObservations
) -> bool:
    """A checkpoint takes the statistics that were saved with the last agent of the same training."""
    neighbours = [each for each in sorted(path.parent.glob("*.zip"))[:_MOST_NEIGHBOURS] if each != path]
    strangers = False
    for neighbour in neighbours:
        with suppress(InputError):
            with opened(neighbour) as archive:
                other = attributes(archive)
            same_run = other.get("start_time") == agent.get("start_time")
            if _belongs(statistics, last_observations(neighbour, other)):
                return same_run
            strangers |= not same_run
    return not (last.off_policy or strangers)
