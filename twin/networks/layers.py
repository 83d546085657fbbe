"""ONNX operators that become dense, convolution and pooling layers."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.models import network as n
from twin.networks.elementwise import decoded, dequantized, encoded
from twin.networks.reader import (
    Constant,
    Handler,
    Node,
    Reader,
    Signal,
    as_floats,
    fresh_view,
    sample_positions,
    settle,
)


def finite(node: Node, values: NDArray[Any]) -> n.Floats:
    floats = as_floats(values)
    if not np.isfinite(floats).all():
        wrong = floats[~np.isfinite(floats)][0]
        raise node.refuse(f"has a weight that is {wrong}", "Check the training for divergence.")
    return floats


def _weights(reader: Reader, node: Node, index: int, transposed: bool = False) -> Constant:
    reader.constant(node, index)
    found = reader.tensor(node.input(index))
    assert isinstance(found, Constant)
    return _transposed(found) if transposed else found


def _transposed(weights: Constant) -> Constant:
    return replace(weights, values=weights.values.T, scale=None if weights.scale is None else weights.scale.T)


def _grid(weights: Constant) -> n.Grid | None:
    """Scales that differ within an output channel make no grid; the layer then runs in floating point."""
    if weights.scale is None:
        return None
    scales = weights.scale.reshape(len(weights.values), -1)
    if (scales != scales[:, :1]).any():
        return None
    return n.Grid(
        as_floats(scales[:, 0]) if np.ptp(scales) else np.array(scales[0, 0]), weights.low, weights.high
    )


def absorbed(node: Node, signal: Signal, weights: n.Floats, positions: NDArray[np.int64]) -> n.Floats:
    """The weights' last axis, reordered to take the chain's output as it is."""
    if np.array_equal(positions, np.arange(signal.size)):
        return weights
    node.check_size(signal.size * math.prod(weights.shape[:-1]))
    result = np.zeros((signal.size, *weights.shape[:-1]), np.float32)
    np.add.at(result, positions, np.moveaxis(weights, -1, 0))
    return as_floats(np.moveaxis(result, 0, -1))


def _dense(node: Node, signal: Signal, weights: Constant, bias: NDArray[Any]) -> Signal:
    if weights.values.ndim != 2 or weights.values.shape[1] != signal.view.shape[-1]:
        raise node.refuse(f"multiplies a signal of shape {signal.view.shape} by {weights.values.T.shape}")
    rows, positions = sample_positions(node, signal.view.reshape(-1, signal.view.shape[-1]))
    outputs = len(weights.values)
    node.check_size(len(rows) * outputs)
    layer = n.Dense(
        absorbed(node, signal, finite(node, weights.values), positions),
        finite(node, np.broadcast_to(bias.ravel(), outputs)),
        name=node.name,
        weight_grid=_grid(weights),
    )
    return signal.then(layer, fresh_view(rows, (outputs,)).reshape(*signal.view.shape[:-1], outputs))


def _gemm(reader: Reader, node: Node) -> None:
    if node.attributes.get("transA"):
        raise node.refuse("transposes the signal")
    weights = _weights(reader, node, 1, transposed=not node.attributes.get("transB"))
    if (alpha := node.attributes.get("alpha", 1)) != 1:
        weights = Constant(alpha * weights.values)
    bias = node.attributes.get("beta", 1) * reader.constant(node, 2, 0)
    reader.tensors[node.outputs[0]] = _dense(node, reader.signal(node), weights, bias)


def _as_image(node: Node, signal: Signal) -> tuple[Signal, NDArray[np.int64]]:
    """The signal as the chain's own (channels, height, width), and the numbers of its rows."""
    if signal.view.ndim not in (3, 4):
        raise node.refuse(f"works on {signal.view.ndim - 2} dimensions, where 1 and 2 are supported")
    shape = (signal.view.shape[1], *_two(signal.view.shape[2:], 1))
    rows, positions = sample_positions(node, signal.view)
    if shape != signal.shape or (positions != np.arange(signal.size)).any():
        signal = signal.then(n.Reorder(positions.reshape(shape), name=f"reorder {len(signal.layers)}"))
    return signal, rows


def _two(values: Any, filler: int) -> tuple[int, int]:
    height, width = (filler, filler, *values)[-2:]
    return int(height), int(width)


def _geometry(
    node: Node, shape: n.Shape, window: tuple[int, int]
) -> tuple[tuple[int, int], tuple[int, int, int, int]]:
    """The stride and the padding."""
    if set(node.attributes.get("dilations", [1])) != {1} or node.attributes.get("group", 1) != 1:
        raise node.refuse("is dilated or grouped, which is not supported")
    stride, pads = _two(node.attributes.get("strides", []), 1), node.attributes.get("pads", [])
    before, after = _two(pads[: len(pads) // 2], 0), _two(pads[len(pads) // 2 :], 0)
    if (mode := node.attributes.get("auto_pad", "")).startswith("SAME"):
        sizes = zip(shape[1:], window, stride, strict=True)
        totals = [max((-(-size // step) - 1) * step + span - size, 0) for size, span, step in sizes]
        before = _two([(total + (mode == "SAME_LOWER")) // 2 for total in totals], 0)
        after = (totals[0] - before[0], totals[1] - before[1])
    room = [size + first + last for size, first, last in zip(shape[1:], before, after, strict=True)]
    if min(*stride, *window) < 1 or min(*before, *after) < 0 or room[0] < window[0] or room[1] < window[1]:
        raise node.refuse(f"has a window of {window} and a stride of {stride} on an image of {shape[1:]}")
    return stride, (*before, *after)


def _after_image_layer(node: Node, signal: Signal, rows: NDArray[np.int64], layer: n.Layer) -> Signal:
    shape = layer.output_shape(signal.shape)
    node.check_size(len(rows) * math.prod(shape))
    return signal.then(layer, fresh_view(rows, shape if signal.view.ndim == 4 else (shape[0], shape[2])))


def _convolution(node: Node, signal: Signal, weights: Constant, bias: NDArray[Any]) -> Signal:
    signal, rows = _as_image(node, signal)
    window = _two(weights.values.shape[2:], 1)
    stride, padding = _geometry(node, signal.shape, window)
    values = finite(node, weights.values).reshape(len(weights.values), signal.shape[0], *window)
    biases = finite(node, np.broadcast_to(bias, len(values)))
    layer = n.Conv(values, biases, "linear", stride, padding, _grid(weights), name=node.name)
    return _after_image_layer(node, signal, rows, layer)


def _conv(reader: Reader, node: Node) -> None:
    weights, bias = _weights(reader, node, 1), reader.constant(node, 2, 0)
    reader.tensors[node.outputs[0]] = _convolution(node, reader.signal(node), weights, bias)


def _quantized_layer(reader: Reader, node: Node) -> None:
    """QLinearConv, QLinearMatMul and QGemm: a float layer between a dequantisation and a quantisation."""
    x_scale, x_zero, integers, w_scale, w_zero = (reader.constant(node, index) for index in range(1, 6))
    signal = settle(decoded(reader, node, reader.signal(node, settled=False), x_scale, x_zero), node)
    bias_index, scale_index = (6, 7) if node.op == "QGemm" else (8, 6)
    bias = reader.constant(node, bias_index, 0).ravel().astype(np.float32) * (x_scale * w_scale).ravel()
    if node.op == "QLinearConv":
        signal = _convolution(node, signal, dequantized(node, integers, w_scale, w_zero, 0), bias)
    elif node.attributes.get("transA") or node.attributes.get("alpha", 1) != 1:
        raise node.refuse("transposes or scales the signal")
    else:
        rows_first = integers if node.attributes.get("transB") else integers.T
        signal = _dense(node, signal, dequantized(node, rows_first, w_scale, w_zero, 0), bias)
    if node.input(scale_index):
        signal = encoded(
            reader, node, signal, reader.constant(node, scale_index), reader.constant(node, scale_index + 1)
        )
    reader.tensors[node.outputs[0]] = signal


def _pool(reader: Reader, node: Node) -> None:
    signal = reader.signal(node, settled=False)
    terms = signal.coefficients
    # A change of units passes through a pool, as for quantised values.
    passes = (
        signal.polynomial is not None
        and len(terms) == 2
        and not np.ptp(terms, axis=1).any()
        and terms[1, 0] > 0
    )
    signal, rows = _as_image(node, replace(signal, polynomial=None) if passes else settle(signal, node))
    window = _two(node.attributes.get("kernel_shape", signal.shape[1:]), 1)
    stride, padding = _geometry(node, signal.shape, window)
    leftover = any(
        (size - span) % step for size, span, step in zip(signal.shape[1:], window, stride, strict=True)
    )
    if any(padding) or (node.attributes.get("ceil_mode") and leftover):
        raise node.refuse("pads its input, which is not supported", "Pool without padding.")
    layer = n.Pool("max" if "Max" in node.op else "average", window, stride, name=node.name)
    result = _after_image_layer(node, signal, rows, layer)
    if passes:
        result = replace(result, polynomial=np.repeat(terms[:, :1], result.size, axis=1))
    reader.tensors[node.outputs[0]] = result


def _reduce(reader: Reader, node: Node) -> None:
    """A mean or maximum over the whole image, with the channels first or last."""
    signal = reader.signal(node)
    rank = signal.view.ndim
    axes = sorted(int(axis) % rank for axis in reader.constant(node, 1, node.attributes.get("axes", [0])))
    if 0 in axes or len(axes) != rank - 2:
        raise node.refuse(f"runs over the axes {axes}, where only a whole image is supported")
    channels_first = np.moveaxis(signal.view, axes, range(2, rank))
    reader.tensors[node.outputs[0]] = replace(signal, view=channels_first)
    _pool(reader, replace(node, inputs=node.outputs))
    pooled = reader.signal(replace(node, inputs=node.outputs))
    kept = [1 if axis in axes else size for axis, size in enumerate(signal.view.shape)]
    view = pooled.view.reshape(kept if node.attributes.get("keepdims", 1) else pooled.view.shape[:2])
    reader.tensors[node.outputs[0]] = replace(pooled, view=view)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("Gemm", "MatMul"), _gemm),
    "Conv": _conv,
    **dict.fromkeys(("QLinearConv", "QLinearMatMul", "QGemm"), _quantized_layer),
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceMax"), _reduce),
}
