"""ONNX's integer types: quantisation, dequantisation, casts, and the layers that work on integers."""

import numpy as np
import onnx

from twin.models import network as n
from twin.networks.onnx_reader.elementwise import affine
from twin.networks.onnx_reader.images import convolution
from twin.networks.onnx_reader.layers import dense
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import Array, Constant, GraphReader, Handler, Signal, as_floats, settle

_RANGES = {
    f"{sign}int{bits}": (0, 2**bits - 1) if sign else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    for sign in ("", "u")
    for bits in (2, 4, 8, 16, 32)
}
_FLOATS = ("float32", "float64")


def type_name(element_type: int) -> str:
    return onnx.helper.tensor_dtype_to_np_dtype(element_type).name


def _dequantized(node: Node, integers: Array, scale: Array, zero: Array, axis: int) -> Constant:
    if integers.dtype.name not in _RANGES:
        raise node.refuse(
            f"works on the type {integers.dtype.name}", "Quantise to integers of up to 16 bits."
        )
    shape = [-1 if integers.ndim and index == axis % integers.ndim else 1 for index in range(integers.ndim)]
    scale, zero = as_floats(scale).reshape(shape), zero.astype(np.int64).reshape(shape)
    low, high = _RANGES[integers.dtype.name]
    values = (integers.astype(np.int64) - zero).astype(np.float32) * scale
    return Constant(
        values, np.broadcast_to(scale, values.shape), low - int(zero.max()), high - int(zero.min())
    )


def _decoded(node: Node, signal: Signal, scale: Array, zero: Array) -> Signal:
    if scale.size != 1:
        raise node.refuse(
            "has a scale for each channel of the signal", "Quantise activations with one scale."
        )
    if signal.polynomial is not None and len(signal.polynomial) == 2:
        # Going back to the units that it came from must leave no rounding error behind as a layer.
        offset, factor = signal.polynomial
        if (offset == int(zero.item())).all() and np.allclose(factor * scale.item(), 1, rtol=1e-12, atol=0):
            return Signal(signal.step, signal.view)
    return affine(node, signal, scale.item(), -scale.item() * int(zero.item()))


def _encode(reader: GraphReader, node: Node, signal: Signal, scale: Array, zero: Array, name: str) -> None:
    """Gives the signal as integers of the named type: rounded to the grid, with the change of units pending."""
    if scale.size != 1 or not scale.item() > 0 or name not in _RANGES or name.endswith("32"):
        raise node.refuse(
            f"has {scale.size} scales and the type {name}",
            "Quantise activations to integers of up to 16 bits, with one scale.",
        )
    low, high = _RANGES[name]
    grid = n.Grid(as_floats(scale).reshape(()), low, high, int(zero.item()))
    rounded = settle(signal, node).then(n.Quantize(grid, name=node.name))
    reader.give(node, affine(node, rounded, 1 / scale.item(), grid.zero_point))
    reader.integers.add(node.outputs[0])


def _quantize(reader: GraphReader, node: Node) -> None:
    # One scale needs no axis, and integers always saturate.
    node.without_effect("axis", "saturate")
    zero, stated = reader.constant(node, 2, np.zeros((), np.uint8)), node.get("output_dtype", 0)
    scale = reader.constant(node, 1)
    if scale.dtype.name not in _FLOATS:
        raise node.refuse(f"divides in {scale.dtype.name}", "Give it a scale of the type float.")
    _encode(reader, node, reader.signal(node), scale, zero, type_name(stated) if stated else zero.dtype.name)


def _dequantize(reader: GraphReader, node: Node) -> None:
    source, scale, zero = reader.operand(node, 0), reader.constant(node, 1), reader.constant(node, 2, 0)
    axis = node.get("axis", 1)
    if node.get("block_size", 0):
        raise node.refuse("works in blocks", "Quantise by tensor or by channel.")
    if isinstance(source, Constant):
        reader.give(node, _dequantized(node, source.values, scale, zero, axis))
    else:
        reader.give(node, _decoded(node, source, scale, zero))


def _quantized_layer(reader: GraphReader, node: Node) -> None:
    """QLinearConv, QLinearMatMul and QGemm: a float layer between a dequantisation and a quantisation."""
    x_scale, x_zero, integers, w_scale, w_zero = (reader.constant(node, index) for index in range(1, 6))
    signal = settle(_decoded(node, reader.signal(node, settled=False), x_scale, x_zero), node)
    bias_index, scale_index = (6, 7) if node.op == "QGemm" else (8, 6)
    bias = reader.constant(node, bias_index, 0).ravel().astype(np.float32) * (x_scale * w_scale).ravel()
    if node.op == "QLinearConv":
        signal = convolution(node, signal, _dequantized(node, integers, w_scale, w_zero, 0), bias)
    elif node.get("transA", 0) or node.get("alpha", 1.0) != 1:
        raise node.refuse("transposes or scales the signal")
    else:
        rows_first = integers if node.get("transB", 0) else integers.T
        signal = dense(node, signal, _dequantized(node, rows_first, w_scale, w_zero, 0), bias)
    reader.give(node, signal)
    if node.input(scale_index):
        zero = reader.constant(node, scale_index + 1)
        _encode(reader, node, signal, reader.constant(node, scale_index), zero, zero.dtype.name)


def _cast(reader: GraphReader, node: Node) -> None:
    # These concern only floats of 8 bits.
    node.without_effect("saturate", "round_mode")
    if node.op == "Cast":
        name = type_name(node.get("to", 0))
    elif isinstance(like := reader.operand(node, 1), Constant):
        name = like.values.dtype.name
    else:
        name = "of integers" if node.inputs[1] in reader.integers else "float32"
    if name not in _FLOATS:
        raise node.refuse(f"converts to the type {name}, where only float and double are supported")
    source = reader.operand(node, 0)
    reader.give(node, source if isinstance(source, Signal) else Constant(source.values.astype(name)))


HANDLERS: dict[str, Handler] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    **dict.fromkeys(("QLinearConv", "QLinearMatMul"), _quantized_layer),
}
MICROSOFT_HANDLERS: dict[str, Handler] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "QGemm": _quantized_layer,
}
