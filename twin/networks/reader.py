"""What the handlers of ONNX operators work with.

Every tensor is a constant or a `Signal`: a chain of layers from the network's input, and a view that
says which of the chain's outputs each element is. Reshapes and transpositions only change the view,
and the next layer absorbs it. Element-wise arithmetic collects in a polynomial, which later becomes
a bias, a scale, a normalisation or one of the cubic activations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.models import network as n
from twin.models.errors import InputError

MOST_ELEMENTS = 1 << 24
"""In a tensor that the reader has to make."""
ROW = 1 << 32
"""A view holds `row * ROW + position`, where a row is one sample of the batch or one time step."""


@dataclass(frozen=True)
class Node:
    op: str
    name: str
    inputs: tuple[str, ...]
    """An optional input that was left out is an empty name."""
    outputs: tuple[str, ...]
    attributes: dict[str, Any]

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""

    def refuse(self, reason: str, remedy: str = "Export the network without it.") -> InputError:
        return InputError(f"The operator {self.op} (node '{self.name}') {reason}. {remedy}")

    def check_size(self, elements: int) -> None:
        if elements > MOST_ELEMENTS:
            raise self.refuse(
                f"makes {elements:,} values, over the limit of {MOST_ELEMENTS:,}",
                "Use a smaller network, or export it with a batch of one.",
            )


@dataclass(frozen=True)
class Constant:
    values: NDArray[Any]
    scale: NDArray[np.float32] | None = None
    """For quantised values, the step of each one. They are multiples of it from `low` to `high`."""
    low: int = 0
    high: int = 0


@dataclass(frozen=True)
class Normalize(n.Layer):
    """Leads the chain until the network is complete, and then becomes its normalisation."""

    normalization: n.Normalization


@dataclass(frozen=True)
class Signal:
    layers: tuple[n.Layer, ...]
    shape: n.Shape
    """Of one sample after the layers."""
    view: NDArray[np.int64]
    polynomial: NDArray[np.float64] | None = None
    """Still to be applied: a row for each power from 0 up, and a column for each position."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def coefficients(self) -> NDArray[np.float64]:
        return np.outer([0.0, 1.0], np.ones(self.size)) if self.polynomial is None else self.polynomial

    def then(self, layer: n.Layer, view: NDArray[np.int64] | None = None) -> "Signal":
        return Signal(
            (*self.layers, layer), layer.output_shape(self.shape), self.view if view is None else view
        )

    def with_last(self, layer: n.Layer) -> "Signal":
        return Signal((*self.layers[:-1], layer), self.shape, self.view)

    def activated(self, activation: n.AnyActivation, name: str) -> "Signal":
        last = self.layers[-1] if self.layers else None
        if isinstance(last, n.Dense | n.Conv) and last.activation == "linear":
            return self.with_last(replace(last, activation=activation))
        return self.then(n.Activate(activation, name=name))


class Reader:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.tensors: dict[str, Constant | Signal | InputError] = {}
        """A refusal counts only if the network's output depends on it."""
        self.stacks: dict[str, list[Signal]] = {}
        """The final states of a GRU's layers, concatenated. Only one of them can be used."""
        self.time_stride = 0
        """Rows from one time step to the next, once a recurrent layer has seen several."""

    def tensor(self, name: str) -> Constant | Signal:
        found = self.tensors.get(name) or InputError(
            f"Nothing computes the tensor '{name}'. Export the model again."
        )
        if isinstance(found, InputError):
            raise found
        return found

    def is_constant(self, name: str) -> bool:
        return isinstance(self.tensor(name), Constant)

    def constant(self, node: Node, index: int, default: ArrayLike | None = None) -> NDArray[Any]:
        """The value of one of a node's inputs."""
        if default is not None and not node.input(index):
            return np.asarray(default)
        found = self.tensor(node.input(index))
        if isinstance(found, Signal):
            raise node.refuse("combines two computed tensors, but only a chain of layers is supported")
        return found.values

    def define(
        self, node: Node, values: ArrayLike, scale: ArrayLike | None = None, low: int = 0, high: int = 0
    ) -> None:
        """Makes a node's output a constant. With `scale`, a layer that takes it as weights gets a grid."""
        values = np.asarray(values)
        steps = None if scale is None else np.broadcast_to(np.asarray(scale, np.float32), values.shape)
        self.tensors[node.outputs[0]] = Constant(values, steps, low, high)

    def signal(self, node: Node, index: int = 0, settled: bool = True) -> Signal:
        found = self.tensor(node.input(index))
        if isinstance(found, Constant):
            raise node.refuse(f"has a constant as its input {index}, where the signal is expected")
        return settle(found, node) if settled else found

    def append(self, node: Node, layer: n.Layer) -> None:
        """Makes a node's output its first input after an element-wise layer."""
        self.tensors[node.outputs[0]] = self.signal(node).then(layer)

    def per_element(self, node: Node, values: ArrayLike, signal: Signal | None = None) -> NDArray[np.float64]:
        """Broadcasts values against the node's first input, and gives one for each position of a sample."""
        view = (signal or self.signal(node)).view
        spread = np.asarray(values, np.float64)
        if math.prod(np.broadcast_shapes(spread.shape, view.shape)) != view.size:
            raise node.refuse(f"broadcasts the signal of shape {view.shape} to {spread.shape}")
        spread = np.broadcast_arrays(spread, view)[0].ravel()
        if np.isnan(spread).any():
            raise node.refuse("has a constant that is not a number", "Check the training for divergence.")
        result = np.full((signal or self.signal(node)).size, spread[0])
        result[view.ravel() % ROW] = spread
        if (result[view.ravel() % ROW] != spread).any():
            raise node.refuse("treats the samples of a batch differently")
        return result


Handler = Callable[[Reader, Node], None]


def settle(signal: Signal, node: Node) -> Signal:
    """Turns the pending arithmetic into a layer, or folds it into the last one."""
    plain, terms = replace(signal, polynomial=None), signal.polynomial
    if terms is None:
        return plain
    if not (np.abs(terms) <= np.finfo(np.float32).max).all():
        raise node.refuse("follows arithmetic that is not finite", "Look for a division by zero.")
    if len(terms) > 2:
        return _cubic(plain, terms, node)
    offset, factor = terms
    if np.allclose(factor, 1, rtol=1e-12, atol=0) and np.allclose(offset, 0, atol=1e-12):
        return plain
    if not signal.layers and factor.all():
        normalization = n.Normalization(as_floats(-offset / factor), as_floats(factor))
        return plain.then(Normalize(normalization, name="normalization"))
    last = signal.layers[-1] if signal.layers else None
    if isinstance(last, n.Dense | n.Conv) and last.activation == "linear" and not _is_quantised(last):
        by_channel = terms.reshape(2, len(last.weights), -1)
        if (by_channel == by_channel[:, :, :1]).all():
            offset, factor = by_channel[:, :, 0]
            weights = last.weights * factor.reshape(-1, *[1] * (last.weights.ndim - 1))
            return plain.with_last(
                replace(last, weights=as_floats(weights), bias=as_floats(last.bias * factor + offset))
            )
    return plain.then(n.Scale(as_floats(factor), as_floats(offset), name=f"scale {len(signal.layers)}"))


def _is_quantised(layer: n.Dense | n.Conv) -> bool:
    """Folding would take such weights off their grid."""
    return layer.weight_grid is not None or bool(layer.weights.any() and (layer.weights % 1 == 0).all())


def _cubic(signal: Signal, terms: NDArray[np.float64], node: Node) -> Signal:
    last = signal.layers[-1] if signal.layers else None
    for activation, (limit, offset, slope, cube) in n.CUBICS.items():
        clamped = isinstance(last, n.Clip) and (last.low == -limit).all() and (last.high == limit).all()
        if clamped and len(terms) == 4 and np.allclose(terms.T, [offset, slope, 0, cube], rtol=1e-6):
            return replace(signal, layers=signal.layers[:-1]).activated(activation, activation)
    raise node.refuse("follows a polynomial that is neither the cubic tanh nor the cubic sigmoid")


def as_floats(values: ArrayLike) -> n.Floats:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32)


def sample_positions(node: Node, view: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For a view with one sample in each row: the rows' numbers, and the positions that all share."""
    rows, positions = np.divmod(view.reshape(len(view), -1), ROW)
    if (rows != rows[:, :1]).any() or (positions != positions[0]).any():
        raise node.refuse(
            "works across samples, or on several parts of one", "Flatten each sample before it."
        )
    return rows[:, 0], positions[0]


def fresh_view(rows: NDArray[np.int64], shape: n.Shape) -> NDArray[np.int64]:
    return (rows[:, None] * ROW + np.arange(math.prod(shape))).reshape(len(rows), *shape)
