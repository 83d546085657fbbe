"""`twin infer`: what a network computes on a target, how long that takes, and why.

A target is a module here with `class Options(Settings)` and `infer(model, inputs, options) -> Inference`.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import ValidationError

from twin.formatting import Summary
from twin.models.errors import InputError, suggest
from twin.models.settings import Settings
from twin.progress import progress_bar

if TYPE_CHECKING:
    from twin.results.page import Section

TARGETS = ("aie", "hls", "finn", "all")


@dataclass(frozen=True)
class Inference:
    outputs: np.ndarray
    summary: Summary
    text: str
    """For the terminal."""
    sections: Callable[[], Sequence[Section]]
    """For the report; called only if one is written."""
    output_times_ns: NDArray[np.float64] | None = None
    """When each output left, for a PLIO file."""
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The parameters as the hardware takes them, for parameters.npz."""


def infer(
    model: str | Path,
    target: str = "aie",
    inputs: ArrayLike | None = None,
    settings: Mapping[str, object] | None = None,
) -> Inference:
    """Run a network on a target, as `twin infer` does.

        result = infer("policy.onnx", "hls", inputs, {"bits": 12})
        print(result.outputs, result.summary["latency_ns"])

    Args:
        model: An ONNX file, a Stable-Baselines3 zip or a bundled shape.
        target: "aie", "hls", "finn" or "all".
        inputs: Samples along the first axis. By default seeded noise within full scale.
        settings: The dotted keys of `--set`.
    """
    if target not in TARGETS:
        raise InputError(f"There is no target '{target}'. {suggest(target, TARGETS)}")
    module = import_module(f"twin.infer.{target}")
    options = _options(module.Options, target, settings) if settings else module.Options()
    with progress_bar(doing=f"Timing {Path(model).name}"):
        inference: Inference = module.infer(Path(model), _as_array(inputs), options)
    return inference


def _as_array(inputs: ArrayLike | None) -> np.ndarray | None:
    try:
        return None if inputs is None else np.asarray(inputs)
    except ValueError:
        raise InputError("The inputs differ in length. Give every sample equally many values.") from None


def _options(schema: type[Settings], target: str, settings: Mapping[str, object]) -> Settings:
    from twin.scenario.files import nested
    from twin.scenario.messages import explain
    from twin.scenario.schema import Written

    if target == "all":
        values = nested(settings)
    else:
        # As in a scenario's table: aie.link is as good as link, and a layer's name keeps its capitals.
        prefix = f"{target}."
        values = nested({prefix + key.removeprefix(prefix): value for key, value in settings.items()})[target]
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error, schema, values, Written("--set", values))) from None
