"""What the handlers of ONNX operators work with.

Every tensor is a constant or a `Signal`: a step in the graph of layers, and a view that says which of that
step's outputs each element is. Reshapes and transpositions only change the view, and the next layer absorbs
it. Element-wise arithmetic collects in a polynomial, which later becomes a bias, a scale, a normalisation or
one of the cubic activations.
"""

import math
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.models import network as n
from twin.models.errors import InputError
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.steps import Step

ROW = 1 << 32
"""A view holds `row * ROW + position`, where a row is one sample of the batch or one time step."""
Array = np.ndarray
"""Of whichever type the file gives it."""
Indices = NDArray[np.int64]
Terms = NDArray[np.float64]
"""A polynomial: a row for each power from 0 up, and a column for each position."""


@dataclass(frozen=True)
class Constant:
    values: Array
    scale: n.Floats | None = None
    """For quantised values, the step of each one. They are multiples of it from `low` to `high`."""
    low: int = 0
    high: int = 0


@dataclass(frozen=True)
class Normalize(n.Layer):
    """Follows the input until the network is complete, and then becomes its normalisation."""

    normalization: n.Normalization


@dataclass(frozen=True)
class Signal:
    step: Step
    view: Indices
    polynomial: Terms | None = None
    """Still to be applied."""

    @property
    def size(self) -> int:
        return self.step.size

    @property
    def coefficients(self) -> Terms:
        return np.outer([0.0, 1.0], np.ones(self.size)) if self.polynomial is None else self.polynomial

    def then(self, layer: n.Layer, view: Indices | None = None) -> "Signal":
        return Signal(self.step.then(layer), self.view if view is None else view)

    def activated(self, activation: n.AnyActivation, name: str) -> "Signal":
        return self.then(n.Activate(activation, name=name))


class GraphReader:
    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.tensors: dict[str, Constant | Signal | InputError] = {}
        """A refusal counts only if the network's output depends on it."""
        self.integers: set[str] = set()
        """The signals that have an integer type."""
        self.zero_padded: dict[str, tuple[Signal, Indices]] = {}
        """For a padded signal, the one before it and the pads, which a convolution can take over."""
        self.following: dict[Step, Step] = {}
        """For each state, the step that gives its next value."""
        self.state_inputs: dict[Step, str] = {}
        """The model's inputs besides the observation."""
        self.carried: set[Step] = set()
        """The states that recurrent layers carry by themselves."""
        self.streams = False
        """Whether the rows are time steps, so that a recurrent layer carries its state from one to the next."""
        self.time_stride = 0
        """Rows from one time step to the next, once a recurrent layer has seen several."""
        self.unrolled_steps = 0
        """The time steps that a recurrent layer found within one sample."""
        self.batch_sizes = (1, 1)
        """The size of the file's batch, and the one that stands in for it here."""

    def tensor(self, name: str) -> Constant | Signal:
        found = self.tensors.get(name) or InputError(
            f"Nothing computes the tensor '{name}'. Export the model again."
        )
        if isinstance(found, InputError):
            raise found
        return found

    def operand(self, node: Node, index: int) -> Constant | Signal:
        return self.tensor(node.input(index))

    def is_constant(self, node: Node, index: int) -> bool:
        return isinstance(self.operand(node, index), Constant)

    def weights(self, node: Node, index: int) -> Constant:
        found = self.operand(node, index)
        if isinstance(found, Signal):
            raise node.refuse(
                f"has a computed tensor as its input {index}, where only a constant is supported"
            )
        return found

    def constant(self, node: Node, index: int, default: ArrayLike | None = None) -> Array:
        """The value of one of a node's inputs."""
        if default is not None and not node.input(index):
            return np.asarray(default)
        return self.weights(node, index).values

    def define(
        self, node: Node, values: ArrayLike, scale: ArrayLike | None = None, low: int = 0, high: int = 0
    ) -> None:
        """Makes a node's output a constant. With `scale`, a layer that takes it as weights gets a grid."""
        values = np.asarray(values)
        steps = None if scale is None else np.broadcast_to(np.asarray(scale, np.float32), values.shape)
        self.give(node, Constant(values, steps, low, high))

    def give(self, node: Node, result: Constant | Signal) -> None:
        self.tensors[node.outputs[0]] = result

    def signal(self, node: Node, index: int = 0, settled: bool = True) -> Signal:
        found = self.operand(node, index)
        if isinstance(found, Constant):
            raise node.refuse(f"has a constant as its input {index}, where the signal is expected")
        return settle(found, node) if settled else found

    def append(self, node: Node, layer: n.Layer) -> None:
        """Makes a node's output its first input after an element-wise layer."""
        self.give(node, self.signal(node).then(layer))


Handler = Callable[[GraphReader, Node], None]


def per_element(node: Node, signal: Signal, *arrays: ArrayLike) -> tuple[Signal, list[Terms]]:
    """Broadcasts a signal and constants against each other, and gives those a value for each of its positions."""
    given = [np.asarray(each, np.float64) for each in arrays]
    if any(np.isnan(each).any() for each in given):
        raise node.refuse("has a constant that is not a number", "Check the training for divergence.")
    shape = np.broadcast_shapes(signal.view.shape, *(each.shape for each in given))
    node.check_size(math.prod(shape))
    signal = replace(signal, view=np.broadcast_to(signal.view, shape))
    if (values := _by_position(signal, given)) is None:
        # One position appears in several places, with different constants: each place gets its own.
        signal = spread_out(node, settle(signal, node))
        if (values := _by_position(signal, given)) is None:
            raise node.refuse("treats the samples of a batch differently")
    return signal, values


def _by_position(signal: Signal, arrays: list[Terms]) -> list[Terms] | None:
    results = []
    for array in arrays:
        results.append(np.full(signal.size, array.flat[0]))
        if array.size > 1:
            positions = signal.view % ROW
            results[-1][positions] = array
            if (results[-1][positions] != array).any():
                return None
    return results


def spread_out(node: Node, signal: Signal) -> Signal:
    """The same tensor, from a step that holds just its elements, in their order. The signal is settled."""
    flat = signal.view.ravel()
    order = np.argsort(flat // ROW, kind="stable")
    count = len(np.unique(flat // ROW))
    if len(flat) % count:
        raise node.refuse("takes different parts of the samples of a batch")
    rows, positions = sample_positions(node, flat[order].reshape(count, -1))
    view = np.empty_like(flat)
    view[order] = fresh_view(rows, positions.shape).ravel()
    return Signal(selected(signal.step, positions, node.name), view.reshape(signal.view.shape))


def selected(step: Step, positions: Indices, name: str) -> Step:
    if np.array_equal(positions, np.arange(step.size)):
        return step
    return step.then(n.Reorder(positions, name=f"{name} reorder"))


def narrowed(signal: Signal) -> Signal:
    """Leaves behind the parts of a concatenation that the view does not use."""
    if signal.polynomial is not None or not signal.view.size:
        return signal
    positions = signal.view % ROW
    step, lowest, highest, skipped = signal.step, int(positions.min()), int(positions.max()), 0
    while True:
        # By bisection, as a stacked recurrent layer asks this for each step of a long window.
        chain = step.beginnings
        shortest = bisect_right(chain, highest - skipped, key=lambda each: each.size)
        step = chain[shortest]
        if not shortest or lowest - skipped < step.inputs[0].size:
            return Signal(step, signal.view - skipped)
        step, skipped = step.inputs[1], skipped + step.inputs[0].size


def joined(node: Node, kind: n.JoinKind, one: Signal, other: Signal) -> Signal:
    """Two computed tensors, combined element by element."""
    shape = np.broadcast_shapes(one.view.shape, other.view.shape)
    node.check_size(math.prod(shape))
    one, other = (
        replace(settle(each, node), view=np.broadcast_to(each.view, shape)) for each in (one, other)
    )
    if one.size != other.size or not np.array_equal(one.view, other.view):
        if not np.array_equal(one.view // ROW, other.view // ROW):
            raise node.refuse("combines different samples of a batch, or different time steps")
        one, other = spread_out(node, one), spread_out(node, other)
    return Signal(one.step.joined(kind, other.step, node.name), one.view)


def settle(signal: Signal, node: Node) -> Signal:
    """Turns the pending arithmetic into a layer, or folds it into the last one."""
    step, terms = signal.step, signal.polynomial
    if terms is None:
        return signal
    if not (np.abs(terms) <= np.finfo(np.float32).max).all():
        raise node.refuse("follows arithmetic that is not finite", "Look for a division by zero.")
    if (key := terms.tobytes()) not in step.settled:
        step.settled[key] = (
            _affine(step, terms, node.name) if len(terms) == 2 else _curved(step, terms, node.name)
        )
    return Signal(step.settled[key], signal.view)


def _affine(step: Step, terms: Terms, name: str) -> Step:
    offset, factor = terms
    if np.allclose(factor, 1, rtol=1e-12, atol=0) and not (np.abs(offset) > 1e-30).any():
        return step
    last = step.layer
    if not (last or step.name) and factor.all():
        normalization = n.Normalization(as_floats(-offset / factor), as_floats(factor))
        return step.then(Normalize(normalization, name="normalization"))
    if isinstance(last, n.Dense | n.Conv) and last.activation == "linear" and not _is_quantised(last):
        by_channel = terms.reshape(2, len(last.weights), -1)
        if (by_channel == by_channel[:, :, :1]).all():
            offset, factor = by_channel[:, :, 0]
            weights = last.weights * factor.reshape(-1, *[1] * (last.weights.ndim - 1))
            return step.with_layer(
                replace(last, weights=as_floats(weights), bias=as_floats(last.bias * factor + offset))
            )
    return step.then(n.Scale(as_floats(factor), as_floats(offset), name=f"scale before {name}"))


def _is_quantised(layer: n.Dense | n.Conv) -> bool:
    """Folding would take such weights off their grid."""
    return layer.weight_grid is not None or bool(layer.weights.any() and (layer.weights % 1 == 0).all())


def _curved(step: Step, terms: Terms, name: str) -> Step:
    """One of the cubic activations, or else Horner's scheme."""
    last = step.layer
    for activation, (limit, offset, slope, cube) in n.CUBICS.items():
        clamped = isinstance(last, n.Clip) and (last.low == -limit).all() and (last.high == limit).all()
        if clamped and len(terms) == 4 and np.allclose(terms.T, [offset, slope, 0, cube], rtol=1e-6):
            return step.inputs[0].then(n.Activate(activation, name=activation))
    result = _affine(step, terms[-2:], name)
    for row in terms[-3::-1]:
        result = _affine(result.joined("multiply", step, name), np.stack([row, np.ones_like(row)]), name)
    return result


def as_floats(values: ArrayLike) -> n.Floats:
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(values, np.float32)


def finite(node: Node, values: ArrayLike) -> n.Floats:
    floats = as_floats(values)
    if not np.isfinite(floats).all():
        wrong = floats[~np.isfinite(floats)][0]
        raise node.refuse(f"has a weight that is {wrong}", "Check the training for divergence.")
    return floats


def sample_positions(node: Node, view: Indices) -> tuple[Indices, Indices]:
    """For a view with one sample in each row: the rows' numbers, and the positions that all share."""
    rows, positions = np.divmod(view.reshape(len(view), -1), ROW)
    if (rows != rows[:, :1]).any() or (positions != positions[0]).any():
        raise node.refuse(
            "works across samples, or on several parts of one", "Flatten each sample before it."
        )
    return rows[:, 0], positions[0]


def in_groups(node: Node, signal: Signal, groups: Indices) -> tuple[Signal, int]:
    """For a view with a group in each row, which must lie within one sample.

    Gives those groups from a step that holds them one after another, and how many of them a sample has.
    """
    if (groups // ROW != groups[:, :1] // ROW).any():
        raise node.refuse("works across the samples of a batch, or across time steps")
    spread = spread_out(node, Signal(signal.step, groups))
    return spread, spread.size // groups.shape[1]


def fresh_view(rows: Indices, shape: n.Shape) -> Indices:
    return (rows[:, None] * ROW + np.arange(math.prod(shape))).reshape(len(rows), *shape)
