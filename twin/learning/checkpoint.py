"""checkpoint.h5: all that a training needs to go on as if it had never stopped."""

import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py

from twin.learning.learners import State
from twin.models.errors import InputError
from twin.output import flatten, to_json
from twin.scenario import Scenario
from twin.storage import creating, opening

_MAY_CHANGE = ("training.episodes", "description", "origins.", "expect.", "rtl.")


@dataclass
class Checkpoint:
    learner: State
    best: State
    """The learner as it was when it recorded its best episode."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """A row for each finished episode."""

    def save(self, path: Path, scenario: Scenario) -> None:
        with creating(path, "checkpoint") as file:
            file["scenario"], file["history"] = scenario.to_toml(), to_json(self.history)
            for group, state in (("learner", self.learner), ("best", self.best)):
                for name, value in state.items():
                    file[f"{group}/{name}"] = value


def load_checkpoint(path: Path, scenario: Scenario) -> Checkpoint:
    with opening(path, "checkpoint") as file:
        stored = flatten(tomllib.loads(file["scenario"][()].decode()))
        checkpoint = Checkpoint(
            _state(file["learner"]), _state(file["best"]), json.loads(file["history"][()])
        )
    current = flatten(scenario.values())
    # Keys that a later release added are not in the checkpoint, and are at their defaults.
    given = {key for key, origin in scenario.origins().items() if origin.startswith("given")}
    for key in sorted(stored.keys() | given):
        if stored.get(key) != current.get(key) and not key.startswith(_MAY_CHANGE):
            raise InputError(
                f"{key} = {current.get(key)!r}, but {path} was trained with {stored.get(key)!r}. Resume with the "
                "same settings, or start a new training from its policy with controller.weights."
            )
    return checkpoint


def _state(group: h5py.Group) -> State:
    state: State = {}

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            state[name] = item[...]

    group.visititems(take)
    return state
