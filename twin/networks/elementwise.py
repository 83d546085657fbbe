"""ONNX operators that treat each element alike: arithmetic, activations, clipping and quantisation."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.models import network as n
from twin.networks.reader import Constant, Handler, Node, Reader, Signal, as_floats, sample_positions, settle

Terms = NDArray[np.float64]
_ACTIVATIONS: dict[str, n.Activation] = {"Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid"}


def _product(one: Terms, other: Terms) -> Terms:
    result = np.zeros((len(one) + len(other) - 1, one.shape[1]))
    for power, row in enumerate(one):
        result[power : power + len(other)] += row * other
    return result


def _sum(one: Terms, other: Terms) -> Terms:
    length = max(len(one), len(other))
    return np.pad(one, ((0, length - len(one)), (0, 0))) + np.pad(other, ((0, length - len(other)), (0, 0)))


def _arithmetic(reader: Reader, node: Node) -> None:
    operands = [reader.tensor(name) for name in node.inputs]
    signal = next(operand for operand in operands if isinstance(operand, Signal))
    terms, view = [], signal.view
    for operand in operands:
        if isinstance(operand, Constant):
            terms.append(reader.per_element(node, operand.values, signal)[None])
            view = view.reshape(np.broadcast_shapes(view.shape, operand.values.shape))
        elif list(map(id, operand.layers)) == list(map(id, signal.layers)) and np.array_equal(
            operand.view, signal.view
        ):
            terms.append(operand.coefficients)
        else:
            raise node.refuse("joins two branches, but only a chain of layers is supported")
    first, second = terms
    if node.op in ("Add", "Sub"):
        result = _sum(first, second if node.op == "Add" else -second)
    elif node.op == "Mul":
        result = _product(first, second)
    elif node.op == "Div" and len(second) == 1:
        result = first / second
    elif node.op == "Pow" and len(second) == 1 and np.unique(second).tolist() in ([1], [2], [3]):
        result = first
        for _ in range(int(second[0, 0]) - 1):
            result = _product(result, first)
    else:
        raise node.refuse("is supported only with a constant divisor, or an exponent of 1, 2 or 3")
    if len(result) > 4:
        raise node.refuse("makes a polynomial of more than the third degree")
    reader.tensors[node.outputs[0]] = replace(signal, view=view, polynomial=result)


def affine(reader: Reader, node: Node, signal: Signal, factor: Any, offset: Any) -> Signal:
    terms = signal.coefficients * reader.per_element(node, factor, signal)
    return replace(signal, polynomial=_sum(terms, reader.per_element(node, offset, signal)[None]))


def _negate(reader: Reader, node: Node) -> None:
    reader.tensors[node.outputs[0]] = affine(reader, node, reader.signal(node, settled=False), -1, 0)


def _batch_normalization(reader: Reader, node: Node) -> None:
    signal = reader.signal(node, settled=False)
    channels = (-1,) + (1,) * (signal.view.ndim - 2)
    scale, bias, mean, variance = (
        reader.constant(node, i).astype(np.float64).reshape(channels) for i in range(1, 5)
    )
    factor = scale / np.sqrt(variance + node.attributes.get("epsilon", 1e-5))
    reader.tensors[node.outputs[0]] = affine(reader, node, signal, factor, bias - mean * factor)


def _activation(reader: Reader, node: Node) -> None:
    reader.tensors[node.outputs[0]] = reader.signal(node).activated(_ACTIVATIONS[node.op], node.name)


def _leaky_relu(reader: Reader, node: Node) -> None:
    slopes = np.unique(reader.constant(node, 1, node.attributes.get("alpha", 0.01)).astype(np.float32))
    if len(slopes) != 1 or not 0 <= slopes[0] < 1:
        raise node.refuse(f"has the slopes {slopes[:4].tolist()}", "Give it one, from 0 to below 1.")
    activation: n.AnyActivation = n.LeakyRelu(slopes.item()) if slopes[0] else "relu"
    reader.tensors[node.outputs[0]] = reader.signal(node).activated(activation, node.name)


def _clip(reader: Reader, node: Node) -> None:
    low, high, index = np.array(-np.inf), np.array(np.inf), 0
    if node.op == "Clip":
        low = reader.constant(node, 1, node.attributes.get("min", low))
        high = reader.constant(node, 2, node.attributes.get("max", high))
    elif len(node.inputs) == 2:
        index = int(reader.is_constant(node.inputs[0]))
        limit = reader.constant(node, 1 - index)
        low, high = (limit, high) if node.op == "Max" else (low, limit)
    else:
        raise node.refuse(f"has {len(node.inputs)} inputs, where two are supported")
    signal = reader.signal(node, index)
    lows, highs = (as_floats(reader.per_element(node, limit, signal)) for limit in (low, high))
    last = signal.layers[-1] if signal.layers else None
    if isinstance(last, n.Clip):
        limits = [np.minimum(np.maximum(limit, lows), highs) for limit in (last.low, last.high)]
        result = signal.with_last(n.Clip(*limits, name=last.name))
    elif node.op != "Max" and not lows.any() and (highs >= np.finfo(np.float32).max).all():
        result = signal.activated("relu", node.name)
    else:
        result = signal.then(n.Clip(lows, highs, name=node.name))
    reader.tensors[node.outputs[0]] = result


def _softmax(reader: Reader, node: Node) -> None:
    signal = reader.signal(node)
    axis = node.attributes.get("axis", -1 if reader.opset >= 13 else 1) % signal.view.ndim
    span = signal.view.shape[axis] if reader.opset >= 13 else np.prod(signal.view.shape[axis:])
    if span != signal.size:
        raise node.refuse(f"runs over {span} of a sample's {signal.size} values, where all are supported")
    sample_positions(
        node, (np.moveaxis(signal.view, axis, -1) if reader.opset >= 13 else signal.view).reshape(-1, span)
    )
    reader.append(node, n.Softmax(name=node.name))


def dequantized(
    node: Node, integers: NDArray[Any], scale: NDArray[Any], zero: NDArray[Any], axis: int
) -> Constant:
    if node.attributes.get("block_size") or integers.dtype.kind not in "iu":
        raise node.refuse(
            "works in blocks or on a type other than integers", "Quantise to 8 or 16 bits, by channel."
        )
    shape = [-1 if integers.ndim and index == axis % integers.ndim else 1 for index in range(integers.ndim)]
    scale, zero = as_floats(scale).reshape(shape), zero.astype(np.int64).reshape(shape)
    limits = np.iinfo(integers.dtype)
    values = (integers - zero).astype(np.float32) * scale
    return Constant(
        values,
        np.broadcast_to(scale, values.shape),
        limits.min - int(zero.max()),
        limits.max - int(zero.min()),
    )


def decoded(reader: Reader, node: Node, signal: Signal, scale: NDArray[Any], zero: NDArray[Any]) -> Signal:
    if scale.size != 1:
        raise node.refuse(
            "has a scale for each channel of the signal", "Quantise activations with one scale."
        )
    return affine(reader, node, signal, scale.item(), -scale.item() * zero.item())


def encoded(reader: Reader, node: Node, signal: Signal, scale: NDArray[Any], zero: NDArray[Any]) -> Signal:
    """The signal as integers: rounded to the grid, with the change of units still pending."""
    if scale.size != 1 or not scale.item() > 0 or zero.dtype.kind not in "iu" or zero.itemsize > 2:
        raise node.refuse(
            f"has {scale.size} scales and the type {zero.dtype}",
            "Quantise activations to 8 or 16 bits with one scale.",
        )
    limits = np.iinfo(zero.dtype)
    grid = n.Grid(as_floats(scale).reshape(()), limits.min, limits.max, zero.item())
    rounded = settle(signal, node).then(n.Quantize(grid, name=node.name))
    return affine(reader, node, rounded, 1 / scale.item(), zero.item())


def _quantize(reader: Reader, node: Node) -> None:
    zero = reader.constant(
        node,
        2,
        np.zeros(
            (), {3: np.int8, 4: np.uint16, 5: np.int16}.get(node.attributes.get("output_dtype", 0), np.uint8)
        ),
    )
    reader.tensors[node.outputs[0]] = encoded(
        reader, node, reader.signal(node), reader.constant(node, 1), zero
    )


def _dequantize(reader: Reader, node: Node) -> None:
    source, scale, zero = reader.tensor(node.inputs[0]), reader.constant(node, 1), reader.constant(node, 2, 0)
    if isinstance(source, Constant):
        reader.tensors[node.outputs[0]] = dequantized(
            node, source.values, scale, zero, node.attributes.get("axis", 1)
        )
    else:
        reader.tensors[node.outputs[0]] = decoded(reader, node, source, scale, zero)


def _cast(reader: Reader, node: Node) -> None:
    if node.attributes["to"] not in (1, 11):
        raise node.refuse("converts the signal to a type other than float or double")
    reader.tensors[node.outputs[0]] = reader.signal(node, settled=False)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Pow"), _arithmetic),
    **dict.fromkeys(_ACTIVATIONS, _activation),
    **dict.fromkeys(("Clip", "Min", "Max"), _clip),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    "Neg": _negate,
    "BatchNormalization": _batch_normalization,
    "Softmax": _softmax,
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "Cast": _cast,
}
