"""FINN's arithmetic: integer matrix products and thresholds, with no floating point between them.

All that lies between a product and the next quantiser (scales, biases, batch normalisation, activations)
is monotonic, so it only moves that quantiser's thresholds.
"""

from copy import copy
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.fabric import program
from twin.models.fabric.arithmetic import Arithmetic
from twin.models.fabric.assembler import Assembler, weight_rows
from twin.models.fabric.chain import unbuildable
from twin.models.fabric.fixed import Integers
from twin.models.fabric.grids import Levels
from twin.models.fabric.program import Reals, ranked_floats
from twin.models.forward import activate
from twin.models.network import (
    Activate,
    Clip,
    Conv,
    Curve,
    Dense,
    Floats,
    Join,
    Keep,
    Layer,
    MultiThreshold,
    Pool,
    Previous,
    Quantize,
    Recall,
    Reorder,
    Scale,
    Shape,
    Softmax,
)

Elementwise = Scale | Clip | Activate

_LARGEST_RANK = int(np.float32(1e18).view(np.int32))


def streamline(layers: tuple[Layer, ...], input_shape: Shape) -> Arithmetic:
    stream = _Stream(input_shape)
    for layer in layers[: len(layers) - isinstance(layers[-1], Softmax)]:
        stream.add(layer)
    output_map, rest = stream.output_map()
    softmax = layers[-1:] if isinstance(layers[-1], Softmax) else ()
    return Arithmetic(stream.code.finish(stream.tensor, output_map), stream.tensor.shape, (*rest, *softmax))


class _Stream:
    """Integers within `bounds` that stand for `pending(factor * n + offset)`, element by element."""

    tensor: Integers
    bounds: tuple[int, int]
    factor: Reals
    offset: Reals

    def __init__(self, shape: Shape) -> None:
        self.code = Assembler()
        self._restart(self.code.input(program.FLOAT_INPUT, shape), (-_LARGEST_RANK, _LARGEST_RANK), 1.0, 0.0)
        self.quantised = False
        """Until the first quantiser, the integers are the ranks of floats."""
        self._kept: dict[int, _Stream] = {}

    def add(self, layer: Layer) -> None:
        match layer:
            case Activate(activation=Curve(kind="sqrt" | "reciprocal")):
                raise unbuildable(layer, "finn")
            case Activate(activation=Curve(rises=False)):
                raise InputError(
                    f"Layer '{layer.name}' has the activation {layer.activation}, which falls in places, so that "
                    "FINN's thresholds cannot stand for it. Use one that only rises, or another target."
                )
            case Keep():
                self._kept[layer.slot] = self._branch()
            case Recall() if not isinstance(layer, Previous):
                vars(self).update(vars(self._kept[layer.slot]._branch()))
            case Join(kind="add" | "subtract" | "concatenate"):
                self._join(layer)
            case Scale() | Clip() | Activate():
                self.pending.append(layer)
            case Reorder():
                self._select(layer.indices.ravel())
                self.tensor = self.tensor.ravel()[layer.indices]
            case Quantize() | MultiThreshold():
                self._threshold(layer)
            case Dense() | Conv():
                self._matrix(layer)
            case Pool():
                self._pool(layer)
            case _:
                raise unbuildable(layer, "finn")

    def _branch(self) -> "_Stream":
        branch = copy(self)
        branch.pending = list(self.pending)
        return branch

    def _join(self, layer: Join) -> None:
        """Both operands become whole multiples of one unit."""
        operands = [self, self._kept[layer.slot]._branch()]
        for operand in operands:
            operand._require_levels(layer)
        # Bipolar levels are an odd number of half steps from zero.
        unit = min(float(np.abs(operand.factor).min()) for operand in operands) / 2
        tensors, reaches = [], []
        for operand in operands:
            pair = np.array([operand.factor, operand.offset]) / unit
            if not np.allclose(pair, np.rint(pair), rtol=1e-6):
                raise InputError(
                    f"Layer '{layer.name}' joins values of unrelated scales. Quantise both with one."
                )
            factors, offsets = np.rint(pair).astype(np.int64)
            tensors.append(self.code.paired(layer.name, program.AFFINE, operand.tensor, (factors, offsets)))
            reaches.append(
                max(map(abs, operand.bounds)) * int(np.abs(factors).max()) + int(np.abs(offsets).max())
            )
        if layer.kind == "concatenate":
            tensor = np.append(*tensors)
        else:
            signs = (1, 1 if layer.kind == "add" else -1)
            tensor = self.code.joined(layer.name, program.WEIGHTED_PAIR, tensors[0], tensors[1], signs)
        self._restart(tensor, (-sum(reaches), sum(reaches)), unit, 0.0)

    def output_map(self) -> tuple[Reals, list[Elementwise]]:
        if not self.quantised:
            raise InputError(
                "The network has no layer for the finn target to build. Give it one with weights."
            )
        self._absorb_scales()
        limits = [np.full(self.tensor.size, -np.inf), np.full(self.tensor.size, np.inf)]
        rest = list(self.pending)
        while rest and (own := _limits(rest[0])):
            limits = [np.clip(limit, *own) for limit in limits]
            del rest[0]
        return np.array([self.factor, self.offset, *limits]), rest

    def _restart(
        self, tensor: Integers, bounds: tuple[int, int], factor: Reals | float, offset: Reals | float
    ) -> None:
        """`factor` and `offset` are given once, or once for each channel."""
        self.tensor, self.bounds = tensor, bounds
        self.factor, self.offset = (
            np.repeat(each, tensor.size // np.size(each)) for each in (factor, offset)
        )
        self.pending: list[Elementwise] = []

    def _select(self, elements: Integers) -> None:
        self.factor, self.offset = self.factor[elements], self.offset[elements]
        self.pending = [
            replace(layer, **{name: values[elements] for name, values in _arrays(layer).items()})  # type: ignore[arg-type]
            for layer in self.pending
        ]

    def _representatives(self) -> Integers:
        """One element of each channel if that speaks for the others, or else all elements."""
        arrays: list[NDArray[np.floating]] = [
            self.factor,
            self.offset,
            *(each for layer in self.pending for each in _arrays(layer).values()),
        ]
        channels = [each.reshape(len(self.tensor), -1) for each in arrays]
        alike = all((each == each[:, :1]).all() for each in channels)
        return np.arange(0, self.tensor.size, self.tensor[0].size if alike else 1)

    def _values(self, integers: Integers, elements: Integers) -> Floats:
        """What a row of integers stands for in each of some elements, in the model's own float32."""
        at = elements[:, np.newaxis]
        if self.quantised:
            values: Floats = (integers * self.factor[at] + self.offset[at]).astype(np.float32)
        else:
            values = ranked_floats(integers * self.factor[at].astype(np.int64))
        with np.errstate(over="ignore"):
            for layer in self.pending:
                if isinstance(layer, Scale):
                    values = values * layer.factor[at] + layer.offset[at]
                elif isinstance(layer, Clip):
                    values = np.clip(values, layer.low[at], layer.high[at])
                else:
                    values = activate(values.astype(np.float64), layer.activation).astype(np.float32)
        return values

    def _make_rising(self, owner: str) -> None:
        """Negate the integers wherever they fall as their meaning rises, as after a negative batch norm."""
        signs = np.sign(self.factor)
        for layer in self.pending:
            if isinstance(layer, Scale):
                signs = signs * np.sign(layer.factor)
        if (signs < 0).any():
            flips = np.where(signs < 0, -1, 1)
            self.tensor = self.code.paired(owner, program.AFFINE, self.tensor, (flips, 0))
            self.factor = self.factor * flips
            reach = max(map(abs, self.bounds))
            self.bounds = -reach, reach

    def _threshold(self, layer: Quantize | MultiThreshold) -> None:
        self._make_rising(layer.name)
        elements = self._representatives()
        if isinstance(layer, Quantize):
            levels = Levels(layer.grid)
            count, meaning = levels.thresholds, (levels.spacing, levels.lowest)
        else:
            count, meaning = layer.thresholds.shape[1], (1.0, 0.0)
            if len(elements) % len(layer.thresholds):
                elements = np.arange(self.tensor.size)

        def level(integers: Integers) -> Integers:
            values = self._values(integers, elements)
            if isinstance(layer, Quantize):
                return levels.count(values)
            own = np.sort(layer.thresholds)[elements * len(layer.thresholds) // self.tensor.size]
            return np.where(values >= own, count, 0)

        counts = self.code.threshold(layer.name, self.tensor, level, (len(elements), count), self.bounds)
        self._restart(counts, (0, count), *meaning)
        self.quantised = True

    def _absorb_scales(self) -> None:
        while self.pending and isinstance(layer := self.pending[0], Scale):
            self.factor, self.offset = self.factor * layer.factor, self.offset * layer.factor + layer.offset
            del self.pending[0]

    def _require_levels(self, layer: Layer) -> None:
        self._absorb_scales()
        if not self.quantised or self.pending:
            raise InputError(f"Layer '{layer.name}' needs a quantised input. Put a Quant directly before it.")

    def _matrix(self, layer: Dense | Conv) -> None:
        self._require_levels(layer)
        grid, spacing = layer.weight_grid, float(self.factor[0])
        assert grid is not None
        if (self.factor != spacing).any():
            raise InputError(
                f"Layer '{layer.name}': its inputs differ in scale, so their integers cannot be summed. "
                "Put a Quant with a single scale directly before it."
            )
        steps = np.rint(layer.weights.reshape(len(layer.weights), -1) / grid.scale.reshape(-1, 1))
        weights = weight_rows(steps.astype(np.int64).reshape(layer.weights.shape))
        offsets = self.offset
        if isinstance(layer, Conv):
            if np.ptp(offsets):
                raise InputError(
                    f"Layer '{layer.name}': its inputs differ in offset. Put a Quant directly before it."
                )
            offsets = np.full(len(weights), offsets[0])
        reads = self.code.windows(layer, self.tensor, self._padding_level(layer))
        shape = layer.output_shape(self.tensor.shape)
        sums = self.code.matrix(layer.name, reads, shape, weights, np.zeros(len(steps), np.int64))
        reach = max(map(abs, self.bounds)) * int(np.abs(weights).sum(axis=0).max())
        if reach >= 2**60:
            raise InputError(
                f"Layer '{layer.name}': its sums need over 60 bits. Put a Quant directly before it."
            )
        scale = np.resize(grid.scale, len(steps)).astype(np.float64)
        self._restart(sums, (-reach, reach), scale * spacing, scale * (offsets @ weights) + layer.bias)

    def _padding_level(self, layer: Dense | Conv) -> int:
        if isinstance(layer, Dense) or not any(layer.padding):
            return 0
        level = -float(self.offset[0]) / (float(self.factor[0]) or 1)
        if abs(level - round(level)) > 1e-6 or not self.bounds[0] <= round(level) <= self.bounds[1]:
            raise InputError(
                f"Layer '{layer.name}' pads with zeros, which are not among its input's levels. "
                "Drop the padding, or use a quantiser that can give zero."
            )
        return round(level)

    def _pool(self, layer: Pool) -> None:
        if layer.kind == "average":
            self._require_levels(layer)
            area = layer.window[0] * layer.window[1]
            self.factor = self.factor / area
            self.bounds = self.bounds[0] * area, self.bounds[1] * area
        self._make_rising(layer.name)
        elements = self._representatives()
        if len(elements) != len(self.tensor):
            raise InputError(f"Layer '{layer.name}' pools values of different scales. Put a Quant before it.")
        self.tensor = self.code.pool(layer, self.tensor)
        self._select(np.repeat(elements, self.tensor[0].size))


def _arrays(layer: Elementwise) -> dict[str, NDArray[np.float32]]:
    return {name: value for name, value in vars(layer).items() if isinstance(value, np.ndarray)}


def _limits(layer: Elementwise) -> tuple[Floats | float, Floats | float] | None:
    if isinstance(layer, Clip):
        return layer.low, layer.high
    return (0.0, np.inf) if isinstance(layer, Activate) and layer.activation == "relu" else None
