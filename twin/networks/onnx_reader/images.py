"""ONNX operators that slide a window over an image, or reduce one."""

import math
from dataclasses import replace

import numpy as np

from twin.models import network as n
from twin.networks.onnx_reader.elementwise import affine, combined
from twin.networks.onnx_reader.layers import summed, weight_grid
from twin.networks.onnx_reader.moves import padded
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import (
    Array,
    Constant,
    GraphReader,
    Handler,
    Indices,
    Signal,
    finite,
    fresh_view,
    sample_positions,
    settle,
)

Pair = tuple[int, int]


def _two(values: n.Shape | list[int], filler: int) -> Pair:
    """A signal of one dimension is an image of height 1."""
    height, width = (filler, filler, *values)[-2:]
    return int(height), int(width)


def _image_size(node: Node, signal: Signal) -> Pair:
    if signal.view.ndim not in (3, 4):
        raise node.refuse(f"works on {signal.view.ndim - 2} dimensions, where 1 and 2 are supported")
    return _two(signal.view.shape[2:], 1)


def _after_image_layer(node: Node, signal: Signal, layer: n.Layer) -> Signal:
    shape: n.Shape = (signal.view.shape[1], *_image_size(node, signal))
    rows, positions = sample_positions(node, signal.view)
    if shape != signal.step.shape or (positions != np.arange(signal.size)).any():
        signal = signal.then(n.Reorder(positions.reshape(shape), name=f"{node.name} reorder"))
    shape = layer.output_shape(shape)
    node.check_size(len(rows) * math.prod(shape))
    return signal.then(layer, fresh_view(rows, shape if signal.view.ndim == 4 else (shape[0], shape[2])))


def _geometry(node: Node, size: Pair, window: Pair) -> tuple[Pair, Indices]:
    """The stride, and the padding as a row before and a row after the image."""
    stride, pads = _two(node.integers("strides"), 1), node.integers("pads")
    padding = np.array([_two(pads[: len(pads) // 2], 0), _two(pads[len(pads) // 2 :], 0)])
    mode = node.get("auto_pad", "NOTSET")
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        totals = np.maximum((-(-np.array(size) // stride) - 1) * stride + window - size, 0)
        padding[0] = (totals + (mode == "SAME_LOWER")) // 2
        padding[1] = totals - padding[0]
    elif mode == "VALID":
        padding[:] = 0
    elif mode not in ("NOTSET", ""):
        raise node.refuse(f"has auto_pad = '{mode}'", "Check the model with onnx.checker.")
    if min(*stride, *window) < 1 or padding.min() < 0 or (padding.sum(0) + size < window).any():
        raise node.refuse(f"has a window of {window} and a stride of {stride} on an image of {size}")
    return stride, padding


def convolution(
    node: Node, signal: Signal, weights: Constant, bias: Array, pads: Indices | None = None
) -> Signal:
    """Groups and dilation become zeros among the weights. `pads` are those of a padding before it."""
    size, taps = _image_size(node, signal), _two(weights.values.shape[2:], 1)
    if node.integers("kernel_shape") not in ([], list(weights.values.shape[2:])):
        raise node.refuse("has a kernel_shape other than that of its weights", "Export the model again.")
    outputs, channels, groups = len(weights.values), signal.view.shape[1], node.get("group", 1)
    dilation = _two(node.integers("dilations"), 1)
    window = ((taps[0] - 1) * dilation[0] + 1, (taps[1] - 1) * dilation[1] + 1)
    node.check_size(outputs * channels * math.prod(window) * (groups > 1 or window != taps))
    given = finite(node, weights.values).reshape(groups, outputs // groups, channels // groups, *taps)
    values = np.zeros((groups, outputs // groups, groups, channels // groups, *window), np.float32)
    for group in range(groups):
        values[group, :, group, :, :: dilation[0], :: dilation[1]] = given[group]
    earlier = (
        np.zeros((2, 2), np.int64)
        if pads is None
        else np.array([_two(side[2:], 0) for side in pads.tolist()])
    )
    stride, padding = _geometry(node, _two((earlier.sum(0) + size).tolist(), 1), window)
    top, left, bottom, right = (padding + earlier).ravel().tolist()
    layer = n.Conv(
        values.reshape(outputs, channels, *window),
        finite(node, np.broadcast_to(bias, outputs)),
        "linear",
        stride,
        (top, left, bottom, right),
        weight_grid(weights),
        name=node.name,
    )
    return _after_image_layer(node, signal, layer)


def _conv(reader: GraphReader, node: Node) -> None:
    signal, pads = reader.zero_padded.get(node.input(0)) or (reader.signal(node), None)
    reader.give(node, convolution(node, signal, reader.weights(node, 1), reader.constant(node, 2, 0), pads))


def _pooled(node: Node, signal: Signal, largest: bool) -> Signal:
    terms = signal.coefficients
    # A change of units passes through a pool, as for quantised values.
    passes = (
        signal.polynomial is not None
        and len(terms) == 2
        and not np.ptp(terms, axis=1).any()
        and terms[1, 0] > 0
        and (largest or not (any(node.integers("pads")) or "SAME" in node.get("auto_pad", "")))
    )
    signal = replace(signal, polynomial=None) if passes else settle(signal, node)
    size = _image_size(node, signal)
    window = _two(node.integers("kernel_shape") or size, 1)
    if set(node.integers("dilations")) - {1}:
        raise node.refuse("is dilated, which is not supported")
    stride, padding = _geometry(node, size, window)
    counted = padding.copy() if node.get("count_include_pad", 0) else 0 * padding
    if node.get("ceil_mode", 0):
        # A last window may hang over the padding, as long as it starts within the image.
        overhang = (np.array(window) - size - padding.sum(0)) % stride
        padding[1] += overhang * (padding[1] + overhang < window)
    if (padding >= window).any():
        raise node.refuse("has a padding as large as its window")
    if padding.any():
        pads = np.pad(padding[:, 4 - signal.view.ndim :], ((0, 0), (2, 0)))
        signal = padded(node, signal, pads, "edge" if largest else "constant", 0.0)
    result = _after_image_layer(
        node, signal, n.Pool("max" if largest else "average", window, stride, name=node.name)
    )
    if padding.any() and not largest:
        shares = [
            _counted_share(size[axis], window[axis], stride[axis], padding[:, axis], counted[:, axis])
            for axis in (0, 1)
        ]
        result = settle(affine(node, result, 1 / np.outer(*shares).reshape(result.view.shape[2:]), 0), node)
    return replace(result, polynomial=np.repeat(terms[:, :1], result.size, axis=1)) if passes else result


def _counted_share(size: int, window: int, stride: int, padding: Indices, counted: Indices) -> Array:
    """For each place of a window along one axis, the share of it that an average counts."""
    starts = np.arange(-padding[0], size + padding[1] - window + 1, stride)
    return np.asarray(
        (np.minimum(starts + window, size + counted[1]) - np.maximum(starts, -counted[0])) / window
    )


def _pool(reader: GraphReader, node: Node) -> None:
    # It concerns the indices, a second output that is not given.
    node.without_effect("storage_order")
    reader.give(node, _pooled(node, reader.signal(node, settled=False), "Max" in node.op))


def _reduce(reader: GraphReader, node: Node) -> None:
    signal = reader.signal(node)
    shape, keeps = signal.view.shape, node.get("keepdims", 1)
    axes = sorted(
        {int(axis) % len(shape) for axis in reader.constant(node, 1, node.integers("axes")).ravel()}
    )
    if node.get("noop_with_empty_axes", 0) and not axes and node.op != "ReduceL2":
        reader.give(node, signal)
        return
    if not axes or (0 in axes and len(shape) > 1):
        raise node.refuse("runs over the batch", "Give it the axes of a sample.")
    if node.op == "ReduceL2":
        squares = settle(combined(node, "Mul", signal, signal), node)
        result = summed(node, squares, axes, mean=False).activated(n.Curve("sqrt"), node.name)
    elif node.op != "ReduceMax" and (node.op == "ReduceSum" or not 1 <= len(axes) == len(shape) - 2 <= 2):
        result = summed(node, signal, axes, mean=node.op == "ReduceMean")
    else:
        # The axes that stay become the channels of an image, which is pooled whole.
        view = np.moveaxis(signal.view, axes, range(-len(axes), 0))
        image = view.shape[-len(axes) :] if len(axes) <= 2 else (math.prod(view.shape[-len(axes) :]),)
        result = _pooled(
            node, replace(signal, view=view.reshape(len(view), -1, *image)), node.op == "ReduceMax"
        )
    kept = [1 if axis in axes else size for axis, size in enumerate(shape) if keeps or axis not in axes]
    reader.give(node, replace(result, view=result.view.reshape(kept)))


HANDLERS: dict[str, Handler] = {
    "Conv": _conv,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalAveragePool", "GlobalMaxPool"), _pool),
    **dict.fromkeys(("ReduceMean", "ReduceSum", "ReduceMax", "ReduceL2"), _reduce),
}
