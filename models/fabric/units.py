"""FINN's hardware: streaming units for each layer, folded by PE and SIMD.

An item is one beat of a stream. `cycles` is the unit's count for one frame, as FINN's `exp_cycles_per_layer`
has it; `stages` is the same unit on the timing primitives.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from twin.models.clock import Clock
from twin.models.network import Conv, Dense, Join, Keep, Layer, MultiThreshold, Pool, Quantize, Recall, Shape
from twin.models.settings import Settings
from twin.models.timing import Stage, fifo, server

PIPELINE_CYCLES = 3
"""Assumed, for every unit: read, compute, write."""
_MOST_BEATS_OF_A_VECTOR = 1024
"""FINN's matrix unit needs a SIMD of at least its matrix width / 1024."""


class Fold(Settings):
    """How much of a layer runs in parallel."""

    pe: int = Field(1, ge=1)
    """Processing elements: outputs at once."""
    simd: int = Field(1, ge=1)
    """Lanes of each: inputs at once."""


Folding = Mapping[str, Fold]


@dataclass(frozen=True)
class StreamingUnit:
    kind: ClassVar[str]
    parameters: ClassVar[tuple[str, ...]] = ()
    """Those of its layer's fold that make it faster."""
    layer: str
    shape: Shape
    """Of its input: channels, height, width."""
    after: tuple[int, ...] = field(default=(), kw_only=True)
    """The numbers of the units that feed it. The network's input has none."""

    @property
    def results(self) -> int:
        """Values that it gives for one frame."""
        return math.prod(self.shape)

    @property
    def least_simd(self) -> int:
        return 1

    @property
    def name(self) -> str:
        return f"{self.layer}/{self.kind}"

    def extent(self, parameter: str) -> int:
        """What `pe` or `simd` must divide."""
        return self.shape[0]

    def widths(self, fold: Fold) -> tuple[int, int]:
        """Values in each beat that enters, and in each that leaves."""
        width = getattr(fold, self.parameters[0]) if self.parameters else self.shape[0]
        return width, width

    def cycles(self, fold: Fold) -> int:
        raise NotImplementedError

    def beats(self, fold: Fold) -> int:
        """About how many it moves for one frame."""
        return self.cycles(fold)

    def stages(self, clock: Clock, fold: Fold) -> list[Stage]:
        raise NotImplementedError

    def _output(self, clock: Clock, interval_cycles: int = 1) -> Stage:
        return server(self.name, clock, PIPELINE_CYCLES - 1, interval_cycles, PIPELINE_CYCLES)

    def _input(self, clock: Clock, emits: Sequence[int], intervals: Sequence[int] = (1,)) -> Stage:
        return fifo(f"{self.name} input", clock, 2, emits=emits, intervals=intervals)


@dataclass(frozen=True)
class Thresholding(StreamingUnit):
    kind = "thresholds"
    parameters = ("pe",)

    def cycles(self, fold: Fold) -> int:
        return math.prod(self.shape) // fold.pe

    def stages(self, clock: Clock, fold: Fold) -> list[Stage]:
        return [self._input(clock, (1,)), self._output(clock)]


@dataclass(frozen=True)
class Joining(Thresholding):
    """Adds or concatenates two streams. The earlier one is assumed to wait in a FIFO that is deep enough."""

    kind = "join"


@dataclass(frozen=True)
class Padding(StreamingUnit):
    kind = "padding"
    parameters = ("simd",)
    padding: tuple[int, int, int, int]

    def cycles(self, fold: Fold) -> int:
        return math.prod(_padded(self.shape, self.padding)) // fold.simd

    def stages(self, clock: Clock, fold: Fold) -> list[Stage]:
        channels, height, width = _padded(self.shape, self.padding)
        top, left, bottom, right = self.padding
        places = np.arange(self.cycles(fold)).reshape(height, width, channels // fold.simd)
        written = places[top : height - bottom, left : width - right].ravel() + 1
        written[-1] = places.size
        return [self._input(clock, np.diff(written, prepend=0).tolist()), self._output(clock)]


@dataclass(frozen=True)
class _Scanning(StreamingUnit):
    window: Shape
    stride: Shape
    output_size: Shape

    def _at_row_ends(self, row_beats: int, items: int) -> list[int]:
        """The `emits` that yield so many items whenever an input row completes a row of windows."""
        emits = np.zeros((self.shape[1], row_beats), int)
        emits[self.window[0] - 1 :: self.stride[0], -1] = items
        return emits.ravel().tolist()


@dataclass(frozen=True)
class SlidingWindow(_Scanning):
    """Fills its line buffers, then writes each row of windows while it reads the lines for the next."""

    kind = "window"
    parameters = ("simd",)

    def cycles(self, fold: Fold) -> int:
        read, written = self._row_beats(fold)
        return self.window[0] * read + self.output_size[0] * max(written, self.stride[0] * read)

    def stages(self, clock: Clock, fold: Fold) -> list[Stage]:
        read, written = self._row_beats(fold)
        intervals = [max(written, self.stride[0] * read)] * self.output_size[0]
        intervals[-1] += self.window[0] * read
        return [
            # A finished line waits here, and holds up the input, until the row before it has been written.
            fifo(f"{self.name} lines", clock, 1, emits=self._at_row_ends(read, 1)),
            fifo(f"{self.name} rows", clock, 2, intervals=intervals, emits=(written,)),
            self._output(clock),
        ]

    def _row_beats(self, fold: Fold) -> tuple[int, int]:
        pixel = self.shape[0] // fold.simd
        return self.shape[2] * pixel, self.output_size[1] * math.prod(self.window) * pixel


@dataclass(frozen=True)
class Pooling(_Scanning):
    """Takes a whole pixel a cycle, and reads nothing while it writes a row."""

    kind = "pool"

    @property
    def results(self) -> int:
        return self.shape[0] * math.prod(self.output_size)

    def cycles(self, fold: Fold) -> int:
        return math.prod(self.shape[1:]) + math.prod(self.output_size)

    def stages(self, clock: Clock, fold: Fold) -> list[Stage]:
        emits = self._at_row_ends(self.shape[2], self.output_size[1])
        return [self._input(clock, emits, intervals=[1 + each for each in emits]), self._output(clock)]


@dataclass(frozen=True)
class MatrixVector(StreamingUnit):
    """Reads a vector while it sums the first PE outputs, and sums the others from its own copy."""

    kind = "matrix"
    parameters = ("simd", "pe")
    inputs: int
    outputs: int
    pixels: int
    activation_bits: int
    weight_bits: int

    @property
    def results(self) -> int:
        return self.pixels * self.outputs

    @property
    def least_simd(self) -> int:
        return -(-self.inputs // _MOST_BEATS_OF_A_VECTOR)

    def extent(self, parameter: str) -> int:
        return self.outputs if parameter == "pe" else self.shape[0]

    def widths(self, fold: Fold) -> tuple[int, int]:
        return fold.simd, fold.pe

    def cycles(self, fold: Fold) -> int:
        return self.pixels * (self.inputs // fold.simd) * (self.outputs // fold.pe)

    def beats(self, fold: Fold) -> int:
        return self.pixels * (self.inputs // fold.simd + self.outputs // fold.pe)

    def stages(self, clock: Clock, fold: Fold) -> list[Stage]:
        beats, passes = self.inputs // fold.simd, self.outputs // fold.pe
        emits = [0] * (beats - 1) + [passes]
        intervals = [1] * (beats - 1) + [1 + (passes - 1) * beats]
        return [self._input(clock, emits, intervals=intervals), self._output(clock, beats)]

    def luts(self, fold: Fold) -> int:
        """The empirical fit of de Rooij 2021, eq. 4.5. It covers the arithmetic, not weights or thresholds."""
        return round(1.1 * self.activation_bits * self.weight_bits * fold.pe * fold.simd + 300)


def units_of(layers: tuple[Layer, ...], shape: Shape) -> list[StreamingUnit]:
    """A quantiser after a matrix is part of that unit. Reordering is free, as it moves into the weights."""
    units: list[StreamingUnit] = []
    bits, open_matrix = 32, False
    feeding: tuple[int, ...] = ()
    kept: dict[int, tuple[int, tuple[int, ...]]] = {}
    for layer in layers:
        after = layer.output_shape(shape)
        image = _as_image(shape)
        new: list[StreamingUnit] = []
        if isinstance(layer, Quantize | MultiThreshold):
            bits = layer.grid.bits if isinstance(layer, Quantize) else layer.bits
            new = [] if open_matrix else [Thresholding(layer.name, image)]
        elif isinstance(layer, Pool):
            new = [Pooling(layer.name, image, layer.window, layer.stride, after[1:])]
        elif isinstance(layer, Dense | Conv):
            new = _matrix_units(layer, image, after, bits)
        elif isinstance(layer, Keep):
            kept[layer.slot] = bits, feeding
        elif isinstance(layer, Recall):
            bits, feeding = kept[layer.slot]
        elif isinstance(layer, Join):
            bits = max(bits, kept[layer.slot][0]) + (layer.kind != "concatenate")
            feeding += kept[layer.slot][1]
            new = [Joining(layer.name, _as_image(after))]
        if new or isinstance(layer, Quantize | MultiThreshold | Keep | Recall):
            open_matrix = isinstance(layer, Dense | Conv)
        for unit in new:
            units.append(replace(unit, after=feeding))
            feeding = (len(units) - 1,)
        shape = after
    return units


def _as_image(shape: Shape) -> Shape:
    return shape if len(shape) == 3 else (math.prod(shape), 1, 1)


def _matrix_units(
    layer: Dense | Conv, image: Shape, after: Shape, activation_bits: int
) -> list[StreamingUnit]:
    assert layer.weight_grid is not None
    units: list[StreamingUnit] = []
    inputs, pixels = layer.weights[0].size, math.prod(after[1:])
    if isinstance(layer, Conv):
        if any(layer.padding):
            units.append(Padding(layer.name, image, layer.padding))
            image = _padded(image, layer.padding)
        if (window := layer.weights.shape[2:]) != (1, 1) or layer.stride != (1, 1):
            units.append(SlidingWindow(layer.name, image, window, layer.stride, after[1:]))
    else:
        image = (inputs, 1, 1)
    matrix = MatrixVector(
        layer.name, image, inputs, after[0], pixels, activation_bits, layer.weight_grid.bits
    )
    return [*units, matrix]


def _padded(shape: Shape, padding: Shape) -> Shape:
    return shape[0], shape[1] + padding[0] + padding[2], shape[2] + padding[1] + padding[3]
