"""What the targets of `twin infer` share.

A target is a module here with `class Options(Settings)` and `infer(model, inputs, options) -> Inference`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.network import Floats, Network

if TYPE_CHECKING:
    from twin.reports.page import Section

TARGETS = ("aie", "hls", "finn", "all")
DEFAULT_SAMPLES = 8


@dataclass(frozen=True)
class Inference:
    outputs: NDArray[Any]
    summary: dict[str, Any]
    text: str
    """For the terminal."""
    sections: Callable[[], Sequence[Section]]
    """For the report; called only if one is written."""
    output_times_ns: NDArray[np.float64] | None = None
    """When each output left, for a PLIO file."""
    arrays: dict[str, NDArray[Any]] = field(default_factory=dict)
    """The parameters as the hardware takes them, for parameters.npz."""


def samples_for(network: Network, inputs: NDArray[Any] | None) -> Floats:
    """The user's array as (samples, *input shape), or seeded normal samples if there is none."""
    shape = network.input_shape
    if inputs is None:
        return np.random.default_rng(0).standard_normal((DEFAULT_SAMPLES, *shape), np.float32)
    size = math.prod(shape)
    own = [length for length in shape if length > 1]
    given = [length for length in inputs.shape if length > 1]
    flat = inputs.ndim == 1 or inputs.shape[1:] == (size,)
    row_axes = len(given) - len(own)
    if (
        not inputs.size
        or inputs.size % size
        or not (flat or (given[row_axes:] == own and row_axes <= 1 + network.recurrent))
    ):
        raise InputError(
            f"--input has the shape {inputs.shape}, but one sample of this network has {shape}. "
            f"Give an array of shape (samples, {', '.join(map(str, shape))})."
        )
    with np.errstate(over="ignore"):
        samples = np.ascontiguousarray(inputs, np.float32).reshape(-1, *shape)
    if len(wrong := np.argwhere(~np.isfinite(samples))):
        raise InputError(
            f"--input holds {samples[tuple(wrong[0])]} in sample {wrong[0, 0]}. Give finite values."
        )
    return samples
