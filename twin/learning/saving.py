"""A training's folder. The data goes first, so that it is safe whatever becomes of the report."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import tomli_w

from twin.formatting import to_json
from twin.networks import write_onnx
from twin.output import write_text
from twin.progress import progress_bar
from twin.results.page import render
from twin.results.storage import add_series, creating, write_run

if TYPE_CHECKING:
    from twin.learning.training import Training

_HISTORY_UNITS = {"current_ma": "mA", "sigma": "full scale"}


def save_policies(training: Training, folder: Path) -> None:
    """A search may have tuned more than a network, so it also leaves its scenario."""
    values, origins = training.scenario.values(), training.scenario.origins()
    values["training"]["start"] = "given"
    if training.policy:
        write_onnx(training.network, folder / "policy.onnx")
        write_onnx(training.last_network, folder / "last-policy.onnx")
        values["controller"] |= {"weights": "policy.onnx"}
        # The file holds the normalisation that a separate one gave.
        values["controller"].pop("statistics", None)
        origins = {key: text for key, text in origins.items() if key != "controller.statistics"}
        origins["controller.weights"] = "fitted: twin train"
    if training.scenario.training.algorithm == "cma":
        write_text(folder / "scenario.toml", tomli_w.dumps(values | {"origins": origins}))


@progress_bar(doing="Writing the report")
def save_training(training: Training, folder: Path) -> None:
    save_policies(training, folder)
    with creating(folder / "run.h5", "run") as file:
        write_run(file, training.judgement.trained, training.summary)
        columns = {
            key: np.array([row.get(key) for row in training.history], float) for key in training.history[-1]
        }
        episodes = file.create_dataset("training/episode", data=columns.pop("episode").astype(int))
        episodes.attrs["unit"] = "episode"
        episodes.make_scale("episode")
        for name, values in columns.items():
            add_series(file["training"], name, values, _HISTORY_UNITS.get(name, ""))
    write_text(folder / "summary.json", to_json(training.summary))
    title = f"Training: {training.scenario.name}"
    write_text(folder / "report.html", render(title, training.sections(), training.scenario.description))
