"""checkpoint.h5: all that a training needs to go on as if it had never stopped."""

from __future__ import annotations

import json
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import h5py
import numpy as np

from twin.faults import Adjustments
from twin.formatting import Summary, flatten, to_json
from twin.models.errors import InputError
from twin.models.network import Layer, Network
from twin.output import claim_folder, is_unfinished
from twin.results.inputs import Digests
from twin.results.storage import creating, datasets_in, opening
from twin.scenario import Scenario

if TYPE_CHECKING:
    from twin.learning.learners import Learner, State

CHECKPOINT = "checkpoint.h5"
_SECONDS_BETWEEN_CHECKPOINTS = 2.0
_WORK_PER_CHECKPOINT = 20
"""A large checkpoint waits for this many times as long as it took to write."""
_MAY_CHANGE = ("training.episodes", "description", "origins.", "expect.", "rtl.")
"""The keys, or their beginnings, in which a resumed training may differ from its checkpoint."""


@contextmanager
def checkpointing(
    folder: Path | None, save: Callable[[Path], None], finished: Callable[[], int], unit: str
) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each update, which saves now and then. However the work ends, it saves once more.

    `finished` counts the episodes or generations that a checkpoint would hold.
    """
    due_s = 0.0

    def save_if_due() -> None:
        nonlocal due_s
        if folder and (started_s := time.monotonic()) > due_s:
            save(folder / CHECKPOINT)
            now_s = time.monotonic()
            due_s = now_s + max(_SECONDS_BETWEEN_CHECKPOINTS, _WORK_PER_CHECKPOINT * (now_s - started_s))

    try:
        yield save_if_due
    except KeyboardInterrupt:
        if not (folder and finished()):
            raise
        raise KeyboardInterrupt(
            f"{finished()} {unit}s are kept. To go on, add: --out {folder} --resume"
        ) from None
    finally:
        if folder and finished():
            save(folder / CHECKPOINT)


@contextmanager
def opening_checkpoint(path: Path, kind: str = "checkpoint") -> Iterator[h5py.File]:
    """Whatever fails inside is taken for damage, as a foreign file may hold anything."""
    with opening(path, kind) as file:
        try:
            yield file
        except InputError:
            raise
        except (ValueError, TypeError, AttributeError, AssertionError) as error:
            raise InputError(f"{path} is damaged ({error}). Restore it, or start a new training.") from None


def stored_settings(file: h5py.File) -> Summary:
    """The tables of the scenario that a checkpoint was trained with."""
    return tomllib.loads(file["scenario"].asstr()[()])


def claim_for_training(folder: Path, resume: bool, episodes_at_once: int = 1) -> bool:
    """Whether there is a checkpoint to go on from."""
    has_checkpoint, was_stopped = (folder / CHECKPOINT).is_file(), is_unfinished(folder)
    if resume and not (has_checkpoint or was_stopped):
        raise InputError(f"{folder / CHECKPOINT}: there is no such file. Leave out --resume to start anew.")
    # The first checkpoint follows the first update. More than that is beam time, and is never removed.
    if was_stopped and not has_checkpoint and len(list(folder.glob("episodes/[!.]*"))) > episodes_at_once:
        raise InputError(
            f"--out {folder}: this holds episodes but no {CHECKPOINT}. Name a new folder; --from-folder "
            "can learn from these."
        )
    claim_folder(folder, resume=has_checkpoint and (resume or was_stopped))
    return has_checkpoint


def merit(row: Summary) -> float:
    """Of an episode: relative to the free beam where there is one, as a higher current has more to gain."""
    free = row.get("return_without_feedback", 0.0)
    return float((row["return"] - free) / (abs(free) or 1))


@dataclass(frozen=True)
class Checkpoint:
    learner: State
    best: Network
    """The policy that recorded the best episode."""
    reward_name: str
    inputs: Digests | None
    """Of the files, the reward and the source of the episodes. The first release did not store them."""
    episodes: int = 0

    def save(self, path: Path, scenario: Scenario, history: list[Summary]) -> None:
        with creating(path, "checkpoint") as file:
            file["scenario"], file["history"] = scenario.to_toml(), to_json(history[: self.episodes])
            file.attrs["reward"] = self.reward_name
            file["inputs"] = json.dumps(self.inputs)
            for name, values in self.learner.items():
                file[f"learner/{name}"] = values
            for number, layer in enumerate(self.best.layers):
                for name, values in _arrays(layer).items():
                    file[f"best/{number}/{name}"] = values


def resume_from(path: Path, scenario: Scenario, learner: Learner) -> tuple[Checkpoint, list[Summary]]:
    """Restores the learner, and gives the checkpoint with its history."""
    with opening_checkpoint(path) as file:
        # Nothing is stored compressed, so only a foreign file can be smaller than what it declares.
        if sum(dataset.nbytes for dataset in datasets_in(file).values()) > path.stat().st_size:
            raise ValueError("its arrays are larger than the file")
        check_same_settings(path, stored_settings(file), scenario)
        history = json.loads(file["history"][()])
        if not all(isinstance(row["return"], float) for row in history):
            raise ValueError("its history lacks a return")
        learner.restore({name: dataset[...] for name, dataset in datasets_in(file["learner"]).items()})
        inputs = dict(json.loads(file["inputs"][()])) if "inputs" in file else None
        best = _with_weights(learner.policy().network, file["best"])
        return Checkpoint(learner.state(), best, str(file.attrs["reward"]), inputs, len(history)), history


def as_it_was_trained(path: Path, scenario: Scenario) -> Scenario:
    """With the checkpoint's values where an upgrade has changed a default, or how a preset trains."""
    with opening_checkpoint(path) as file:
        tables = stored_settings(file)
        stored_origins, stored = flatten(tables.pop("origins", {})), flatten(tables)
    current, origins = flatten(scenario.values()), scenario.written().origins
    if any(key.endswith(".kind") and value != current.get(key) for key, value in stored.items()):
        return scenario

    def is_left_to_the_release(key: str) -> bool:
        was_not_given = str(stored_origins.get(key)).startswith(("assumed", "published", "derived", "fitted"))
        is_a_presets = getattr(origins.get(key), "author", "") == "preset"
        return was_not_given and (key not in origins or (key.startswith("training.") and is_a_presets))

    earlier = {
        key: value
        for key, value in stored.items()
        if value != current.get(key, value)
        and not key.startswith(_MAY_CHANGE)
        and is_left_to_the_release(key)
    }
    return scenario.with_values(Adjustments(earlier))


def check_same_settings(path: Path, values: Summary, scenario: Scenario) -> None:
    stored, current = flatten(values), flatten(scenario.values())
    # Keys that a later release added are not in the checkpoint, and are at their defaults.
    given = {key for key, origin in scenario.origins().items() if origin.startswith("given")}
    for key in sorted(stored.keys() | given):
        if stored.get(key) != current.get(key) and not key.startswith(_MAY_CHANGE):
            raise InputError(
                f"{key} = {current.get(key)!r}, but {path} was trained with {stored.get(key)!r}. Resume with the "
                "same settings, or start a new training from its policy with controller.weights."
            )


def _with_weights(network: Network, group: h5py.Group) -> Network:
    layers = []
    for number, layer in enumerate(network.layers):
        arrays: Summary = {
            name: group[f"{number}/{name}"][...].astype(np.float32).reshape(values.shape)
            for name, values in _arrays(layer).items()
        }
        layers.append(replace(layer, **arrays))
    return replace(network, layers=tuple(layers))


def _arrays(layer: Layer) -> State:
    return {name: value for name, value in vars(layer).items() if isinstance(value, np.ndarray)}
