"""A block: timing composed from the primitives, and one function for its data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.timing import Source, Stage

Word = NDArray[np.float64]
Step = Callable[[Any, int, Word, Word], None]

CHUNK_TURNS = 4096
"""Every engine works in chunks of this many turns, and calls `prepare` before each."""


class Probe(NamedTuple):
    """A float32 series of the result, taken from `columns` values of each word from `first` on."""

    name: str
    unit: str
    first: int = 0
    columns: int = 1
    of_input: bool = False


@dataclass(slots=True)
class Block:
    """A part of the loop.

    A block without stages is analogue: it runs once a turn, on the word of the block before it. The first
    of them gets the newest word that the actuator has latched, or zeros before there is one.

    Any other block's `step` runs when an item enters its first stage: once for each item that this emits,
    and once, with `y` thrown away, if it emits none. Without a `step`, words pass unchanged.
    """

    name: str
    stages: Sequence[Source | Stage] = ()
    step: Step | None = None
    """`step(state, turn, x, y)` reads word `x` and writes all of word `y`; `turn` is when `x` was sampled."""
    state: tuple[Any, ...] = ()
    """A named tuple of numbers, which are constant, and contiguous arrays, which `step` may change."""
    width: int = 1
    """Values in `y`."""
    probes: Sequence[Probe] = ()
    prepare: Callable[[int, int], object] | None = None
    """`prepare(first_turn, turns)` may refill the state's arrays for the next chunk, as with noise."""
    outcome: Callable[[], dict[str, Any]] | None = None
    """Called at the end. Its numbers join the summary, and its arrays the stored result."""
    output_delay_fs: int = 0
    """Of the actuator: from the latch edge until the analogue blocks see the word."""
