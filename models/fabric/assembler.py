"""Writes a `Program`. A tensor is the array of its values' addresses, so reordering one costs no step."""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from twin.models.errors import InputError
from twin.models.fabric import program
from twin.models.fabric.fixed import SAT, Cast, Integers
from twin.models.fabric.program import Program, Reals
from twin.models.network import Conv, Dense, Pool, Shape

EXACT = Cast(0, 0, 0, 0, 0, -(2**62), 2**62, SAT)
MOST_THRESHOLDS = 2**24


class Assembler:
    def __init__(self) -> None:
        self.owners: list[str] = []
        """The layer that each step belongs to."""
        self._steps: list[list[int]] = []
        self._constants: list[Integers] = []
        self._constant_count = 0
        self._value_count = 0
        self._presets: dict[int, int] = {}
        self._widest = 1

    def step(
        self,
        owner: str,
        operation: int,
        reads: Integers,
        shape: Shape,
        constants: ArrayLike = (),
        number: int = 0,
        casts: tuple[Cast, Cast] = (EXACT, EXACT),
    ) -> Integers:
        """Add a step that reads a table of addresses row by row. Returns the tensor that it writes."""
        target = self._value_count
        self._value_count += math.prod(shape)
        places = [self._store(reads), self._store(constants)]
        self._steps.append([operation, target, *reads.shape, *places, number, *casts[0], *casts[1]])
        self.owners.append(owner)
        return np.arange(target, self._value_count).reshape(shape)

    def input(self, operation: int, shape: Shape, fraction_bits: int = 0, cast: Cast = EXACT) -> Integers:
        reads = np.empty((math.prod(shape), 0), np.int64)
        return self.step("input", operation, reads, shape, (), fraction_bits, (EXACT, cast))

    def paired(
        self,
        owner: str,
        operation: int,
        tensor: Integers,
        pair: tuple[ArrayLike, ArrayLike],
        cast: Cast = EXACT,
    ) -> Integers:
        """A step with two constants for each element: `CLAMP`, `AFFINE`, or `LEAK`'s factors by sign."""
        constants = np.column_stack([np.broadcast_to(each, tensor.size) for each in pair])
        return self.step(owner, operation, tensor.reshape(-1, 1), tensor.shape, constants, 0, (EXACT, cast))

    def joined(
        self,
        owner: str,
        operation: int,
        one: Integers,
        other: Integers,
        factors: tuple[int, int] = (1, 1),
        cast: Cast = EXACT,
    ) -> Integers:
        """A step on two tensors, element by element. The factors are those of `WEIGHTED_PAIR`."""
        reads = np.column_stack([one.ravel(), other.ravel()])
        return self.step(owner, operation, reads, one.shape, factors, 0, (EXACT, cast))

    def preset(self, value: int) -> int:
        """The address of a constant."""
        self._presets[self._value_count] = value
        self._value_count += 1
        return self._value_count - 1

    def windows(self, layer: Dense | Conv, tensor: Integers, padding_value: int = 0) -> Integers:
        """What a layer reads for each output pixel, in the order of `weight_rows`."""
        if isinstance(layer, Dense):
            return tensor.reshape(1, -1)
        top, left, bottom, right = layer.padding
        padded = np.pad(
            tensor, ((0, 0), (top, bottom), (left, right)), constant_values=self.preset(padding_value)
        )
        windows = _slide(padded, layer.weights.shape[2:], layer.stride)
        return windows.transpose(1, 2, 3, 4, 0).reshape(-1, layer.weights[0].size)

    def matrix(
        self,
        owner: str,
        reads: Integers,
        shape: Shape,
        weights: Integers,
        biases: Integers,
        casts: tuple[Cast, Cast] = (EXACT, EXACT),
    ) -> Integers:
        """`weights` has a row for each column of `reads`."""
        accumulator = casts[0]
        # Rounding adds less than one step to each product.
        room = min(accumulator.high, -accumulator.low) - int(np.abs(biases).max()) - len(weights)
        gain = max(1, int(np.abs(weights).sum(axis=0).max()))
        safe_input = (
            min((room << accumulator.right >> accumulator.left) // gain, EXACT.high) if room > 0 else -1
        )
        self._widest = max(self._widest, len(biases))
        parts = np.split(
            weights, range(program.OUTPUTS_AT_ONCE, len(biases), program.OUTPUTS_AT_ONCE), axis=1
        )
        constants = np.concatenate([[safe_input], biases, *parts], axis=None)
        return self.step(owner, program.MATRIX, reads, shape, constants, len(biases), casts)

    def pool(
        self, layer: Pool, tensor: Integers, divisor: int = 1, casts: tuple[Cast, Cast] = (EXACT, EXACT)
    ) -> Integers:
        windows = _slide(tensor, layer.window, layer.stride)
        operation = program.MAXIMUM if layer.kind == "max" else program.SUM
        reads = windows.reshape(-1, math.prod(layer.window))
        return self.step(layer.name, operation, reads, windows.shape[:3], (), divisor, casts)

    def threshold(
        self,
        owner: str,
        tensor: Integers,
        level: Callable[[Integers], Integers],
        table_shape: Shape,
        bounds: tuple[int, int],
    ) -> Integers:
        """Count the thresholds that each value reaches, so that the count equals `level(value)`.

        The tensor's elements fall into equal, consecutive groups. `level` takes and gives arrays shaped
        (groups, thresholds) and must not fall anywhere within the bounds; bisection then finds each step.
        """
        groups, count = table_shape
        if groups * count > MOST_THRESHOLDS:
            raise InputError(
                f"Layer '{owner}' needs {groups} x {count} thresholds, more than {MOST_THRESHOLDS}. "
                "Quantise it to fewer bits."
            )
        low, high = np.full(table_shape, bounds[0]), np.full(table_shape, bounds[1] + 1)
        for _ in range((bounds[1] - bounds[0] + 1).bit_length()):
            middle = np.minimum(low + high >> 1, bounds[1])
            reached = level(middle) > np.arange(count)
            low, high = np.where(reached, low, middle + 1), np.where(reached, middle, high)
        starts = tensor.size + count * np.repeat(np.arange(groups), tensor.size // groups)
        constants = np.concatenate([starts, high.ravel()])
        return self.step(owner, program.THRESHOLD, tensor.reshape(-1, 1), tensor.shape, constants, count)

    def finish(self, tensor: Integers, output_map: Reals) -> Program:
        values = np.zeros(self._value_count, np.int64)
        values[list(self._presets)] = list(self._presets.values())
        return Program(
            np.array(self._steps, np.int64),
            np.concatenate(self._constants),
            values,
            np.zeros(self._widest, np.int64),
            np.zeros((len(self._steps), 2), np.int64),
            tensor.flatten(),
            np.ascontiguousarray(np.broadcast_to(output_map, (4, tensor.size)), np.float64),
        )

    def _store(self, numbers: ArrayLike) -> int:
        self._constants.append(np.asarray(numbers, np.int64).ravel())
        self._constant_count += self._constants[-1].size
        return self._constant_count - self._constants[-1].size


def weight_rows(weights: Integers) -> Integers:
    """A row for each input and a column for each output. Within a window, channels run fastest."""
    return np.moveaxis(weights, (0, 1), (-1, -2)).reshape(-1, len(weights))


def _slide(images: Integers, window: Shape, stride: Shape) -> Integers:
    """The last two axes become four: a window's row and column, then the place within it."""
    return sliding_window_view(images, window, axis=(-2, -1))[..., :: stride[0], :: stride[1], :, :]
