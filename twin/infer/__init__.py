"""What the targets of `twin infer` share.

A target is a module here with `class Options(Settings)` and `infer(model, inputs, options) -> Inference`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from twin.reports.page import Section

TARGETS = ("aie", "hls", "finn", "all")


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
