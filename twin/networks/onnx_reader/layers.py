"""ONNX operators that work along a sample's features: matrix products, sums, normalisations and softmax."""

import math
from dataclasses import replace

import numpy as np

from twin.models import network as n
from twin.networks.onnx_reader.elementwise import affine, combined
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import (
    ROW,
    Array,
    Constant,
    GraphReader,
    Handler,
    Indices,
    Signal,
    as_floats,
    finite,
    fresh_view,
    in_groups,
    sample_positions,
)


def _transposed(weights: Constant) -> Constant:
    return replace(weights, values=weights.values.T, scale=None if weights.scale is None else weights.scale.T)


def weight_grid(weights: Constant) -> n.Grid | None:
    """Scales that differ within an output channel make no grid; the layer then runs in floating point."""
    if weights.scale is None:
        return None
    scales = weights.scale.reshape(len(weights.values), -1)
    if (scales != scales[:, :1]).any():
        return None
    return n.Grid(
        as_floats(scales[:, 0]) if np.ptp(scales) else np.array(scales[0, 0]), weights.low, weights.high
    )


def absorbed(node: Node, size: int, weights: n.Floats, positions: Indices) -> n.Floats:
    """The weights' last axis, reordered to take a step's `size` outputs as they are."""
    if np.array_equal(positions, np.arange(size)):
        return weights
    node.check_size(size * math.prod(weights.shape[:-1]))
    result = np.zeros((size, *weights.shape[:-1]), np.float32)
    np.add.at(result, positions, np.moveaxis(weights, -1, 0))
    return as_floats(np.moveaxis(result, 0, -1))


def dense(node: Node, signal: Signal, weights: Constant, bias: Array) -> Signal:
    """The product along the last axis, with weights shaped (outputs, inputs)."""
    *leading, inputs = signal.view.shape
    if weights.values.ndim != 2 or weights.values.shape[1] != inputs:
        raise node.refuse(f"multiplies a signal of shape {signal.view.shape} by {weights.values.T.shape}")
    groups, outputs = signal.view.reshape(-1, inputs), len(weights.values)
    node.check_size(len(groups) * outputs)
    values, biases = finite(node, weights.values), finite(node, np.broadcast_to(bias, outputs))
    grid = weight_grid(weights)
    if (groups % ROW == groups[0] % ROW).all():
        rows, positions = sample_positions(node, groups)
        matrix = absorbed(node, signal.size, values, positions)
        layer = n.Dense(matrix, biases, name=node.name, weight_grid=grid)
        return signal.then(layer, fresh_view(rows, (outputs,)).reshape(*leading, outputs))
    # On several parts of one sample it is a convolution of one pixel, with a part at each place.
    spread, parts = in_groups(node, signal, groups)
    image = n.Reorder(np.arange(spread.size).reshape(parts, inputs).T[:, None], name=f"{node.name} parts")
    rows, starts = np.divmod(spread.view[:, :1], ROW)
    view = rows * ROW + starts // inputs + parts * np.arange(outputs)
    convolution = n.Conv(values[:, :, None, None], biases, weight_grid=grid, name=node.name)
    return spread.then(image).then(convolution, view.reshape(*leading, outputs))


def _gemm(reader: GraphReader, node: Node) -> None:
    node.without_effect("broadcast")
    signal, weights = reader.signal(node), reader.weights(node, 1)
    signal = replace(signal, view=signal.view.T) if node.get("transA", 0) else signal
    weights = weights if node.get("transB", 0) else _transposed(weights)
    if (alpha := node.get("alpha", 1.0)) != 1:
        weights = Constant(alpha * weights.values)
    beta, addend = node.get("beta", 1.0), reader.operand(node, 2) if node.input(2) else Constant(np.zeros(1))
    if isinstance(addend, Constant) and math.prod(addend.values.shape[:-1]) == 1:
        reader.give(node, dense(node, signal, weights, beta * addend.values.ravel()))
    else:
        addend = (
            Constant(beta * addend.values) if isinstance(addend, Constant) else affine(node, addend, beta, 0)
        )
        reader.give(node, combined(node, "Add", dense(node, signal, weights, np.zeros(1)), addend))


def _matmul(reader: GraphReader, node: Node) -> None:
    # W x is x W transposed.
    from_left = reader.is_constant(node, 0)
    signal, weights = reader.signal(node, int(from_left)), reader.weights(node, int(not from_left))
    swaps = from_left and signal.view.ndim > 1
    signal = replace(signal, view=signal.view.swapaxes(-1, -2)) if swaps else signal
    if weights.values.ndim == 1:
        result = dense(node, signal, Constant(weights.values[None]), np.zeros(1))
        reader.give(node, replace(result, view=result.view[..., 0]))
    else:
        result = dense(node, signal, weights if from_left else _transposed(weights), np.zeros(1))
        reader.give(node, replace(result, view=result.view.swapaxes(-1, -2)) if swaps else result)


def summed(node: Node, signal: Signal, axes: list[int], mean: bool) -> Signal:
    """Over some axes within a sample, which the result lacks."""
    view = np.moveaxis(signal.view, axes, range(-len(axes), 0))
    view = view.reshape(*view.shape[: -len(axes)], -1)
    count = view.shape[-1]
    weights = Constant(np.full((1, count), 1 / count if mean else 1.0))
    result = dense(node, replace(signal, view=view), weights, np.zeros(1))
    return replace(result, view=result.view[..., 0])


def _normalized(node: Node, signal: Signal, axis: int, centred: bool = True) -> Signal:
    """Over the axes from `axis` on."""
    span = math.prod(signal.view.shape[axis:])
    spread, _ = in_groups(node, signal, signal.view.reshape(-1, span))
    layer = n.LayerNorm(span, node.get("epsilon", 1e-5), centred, name=node.name)
    return spread.then(layer, spread.view.reshape(signal.view.shape))


def _layer_normalization(reader: GraphReader, node: Node) -> None:
    result = _normalized(node, reader.signal(node), node.get("axis", -1), node.op == "LayerNormalization")
    reader.give(node, affine(node, result, reader.constant(node, 1), reader.constant(node, 2, 0)))


def _instance_normalization(reader: GraphReader, node: Node) -> None:
    result = _normalized(node, reader.signal(node), 2)
    channels = (-1,) + (1,) * (result.view.ndim - 2)
    reader.give(
        node, affine(node, result, *(reader.constant(node, index).reshape(channels) for index in (1, 2)))
    )


def _softmax(reader: GraphReader, node: Node) -> None:
    signal, modern = reader.signal(node), reader.opset >= 13
    axis = node.get("axis", -1 if modern else 1) % signal.view.ndim
    moved = np.moveaxis(signal.view, axis, -1) if modern else signal.view
    span = moved.shape[-1] if modern else math.prod(moved.shape[axis:])
    spread, parts = in_groups(node, signal, moved.reshape(-1, span))
    if parts > 1:
        raise node.refuse(f"runs over {span} of a sample's {spread.size} values, where all are supported")
    view = spread.view.reshape(moved.shape)
    reader.give(node, spread.then(n.Softmax(name=node.name), np.moveaxis(view, -1, axis) if modern else view))


HANDLERS: dict[str, Handler] = {
    "Gemm": _gemm,
    "MatMul": _matmul,
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _layer_normalization),
    "InstanceNormalization": _instance_normalization,
    "Softmax": _softmax,
}
