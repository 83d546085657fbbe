"""ONNX operators that treat each element alike: arithmetic, activations and clipping."""

from dataclasses import replace
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from twin.models import network as n
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import (
    ROW,
    Constant,
    GraphReader,
    Handler,
    Signal,
    Terms,
    as_floats,
    joined,
    per_element,
    settle,
    spread_out,
)

Operand = Constant | Signal
_ACTIVATIONS: dict[str, n.AnyActivation] = {
    "Relu": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Softplus": n.Curve("softplus"),
    "Softsign": n.Curve("softsign"), "Mish": n.Curve("mish"), "Erf": n.Curve("erf"), "Sqrt": n.Curve("sqrt"),
    "Reciprocal": n.Curve("reciprocal"),
}  # fmt: skip
_JOINS: dict[str, n.JoinKind] = {"Add": "add", "Sub": "subtract", "Mul": "multiply"}
_MOST_TERMS = 4


def _product(one: Terms, other: Terms) -> Terms:
    result = np.zeros((len(one) + len(other) - 1, one.shape[1]))
    for power, row in enumerate(one):
        result[power : power + len(other)] += row * other
    return result


def _sum(one: Terms, other: Terms) -> Terms:
    length = max(len(one), len(other))
    return np.pad(one, ((0, length - len(one)), (0, 0))) + np.pad(other, ((0, length - len(other)), (0, 0)))


def affine(node: Node, signal: Signal, factor: ArrayLike, offset: ArrayLike) -> Signal:
    signal, (factors, offsets) = per_element(node, signal, factor, offset)
    return replace(signal, polynomial=_sum(signal.coefficients * factors, offsets[None]))


def combined(node: Node, op: str, one: Operand, other: Operand) -> Signal:
    """The sum, difference or product, of which at least one operand is computed."""
    sign = -1 if op == "Sub" else 1
    if isinstance(one, Signal) and isinstance(other, Signal):
        first, second = one.coefficients, other.coefficients
        same = one.step is other.step and np.array_equal(one.view, other.view)
        if same and op != "Mul":
            return replace(one, polynomial=_sum(first, sign * second))
        # Multiplying out (x - mean) squared would cancel digits, so only plain powers and the cubics collect.
        collects = isinstance(one.step.layer, n.Clip) or not (first[0].any() or second[0].any())
        if same and collects and len(first) + len(second) - 1 <= _MOST_TERMS:
            return replace(one, polynomial=_product(first, second))
        return joined(node, _JOINS[op], one, other)
    signal, constant = (one, other) if isinstance(one, Signal) else (other, one)
    assert isinstance(signal, Signal) and isinstance(constant, Constant)
    values = constant.values.astype(np.float64)
    if op == "Mul":
        return affine(node, signal, values, 0)
    return affine(node, signal, 1, sign * values) if signal is one else affine(node, signal, sign, values)


def _activated(node: Node, signal: Signal, activation: n.AnyActivation) -> Signal:
    signal = settle(signal, node)
    if isinstance(activation, n.Curve) and activation.kind in ("sqrt", "reciprocal"):
        # An element that the view leaves out must not become a NaN, which even a weight of zero passes on.
        signal = signal if len(np.unique(signal.view % ROW)) == signal.size else spread_out(node, signal)
    return signal.activated(activation, node.name)


def _operands(reader: GraphReader, node: Node) -> list[Operand]:
    # The oldest operator sets ask for broadcasting, which is NumPy's unless they also give an axis.
    node.without_effect("broadcast")
    return [reader.operand(node, index) for index in range(len(node.inputs))]


def _arithmetic(reader: GraphReader, node: Node) -> None:
    reader.give(node, combined(node, node.op, *_operands(reader, node)))


def _divide(reader: GraphReader, node: Node) -> None:
    dividend, divisor = _operands(reader, node)
    if isinstance(divisor, Constant):
        divisor = Constant(1 / divisor.values.astype(np.float64))
    else:
        divisor = _activated(node, divisor, n.Curve("reciprocal"))
    reader.give(node, combined(node, "Mul", dividend, divisor))


def _power(reader: GraphReader, node: Node) -> None:
    node.without_effect("broadcast")
    base, exponents = reader.signal(node, settled=False), reader.constant(node, 1)
    base = affine(node, base, np.ones(exponents.shape), 0)
    match np.unique(exponents).tolist():
        case [0.5]:
            base = _activated(node, base, n.Curve("sqrt"))
        case [1 | 2 | 3 | 4 as exponent]:
            base = reduce(lambda power, _: combined(node, "Mul", power, base), range(int(exponent) - 1), base)
        case other:
            raise node.refuse(f"has the exponents {other[:4]}", "Give it one of 0.5, 1, 2, 3 and 4.")
    reader.give(node, base)


def _signal_first(reader: GraphReader, node: Node) -> tuple[Signal, list[Operand]]:
    """The operands of an operator that takes any number, in any order."""
    first, *rest = sorted(_operands(reader, node), key=lambda operand: isinstance(operand, Constant))
    assert isinstance(first, Signal)
    return first, rest


def _total(reader: GraphReader, node: Node) -> None:
    total, rest = _signal_first(reader, node)
    for operand in rest:
        total = combined(node, "Add", total, operand)
    reader.give(node, affine(node, total, 1 / (1 + len(rest)), 0) if node.op == "Mean" else total)


def _negate(reader: GraphReader, node: Node) -> None:
    reader.give(node, affine(node, reader.signal(node, settled=False), -1, 0))


def _absolute(reader: GraphReader, node: Node) -> None:
    signal = reader.signal(node)
    reader.give(node, joined(node, "maximum", signal, affine(node, signal, -1, 0)))


def _batch_normalization(reader: GraphReader, node: Node) -> None:
    if (reader.opset < 14 and any(node.outputs[1:])) or (reader.opset < 7 and not node.get("is_test", 0)):
        raise node.refuse("is in training mode", "Export the model after calling eval().")
    # Without training mode, `spatial` = 0 only gives the constants more axes.
    node.without_effect("momentum", "spatial")
    signal = reader.signal(node, settled=False)
    scale, bias, mean, variance = (
        (values := reader.constant(node, index).astype(np.float64)).reshape(
            values.shape + (1,) * (signal.view.ndim - 1 - values.ndim)
        )
        for index in range(1, 5)
    )
    factor = scale / np.sqrt(variance + node.get("epsilon", 1e-5))
    reader.give(node, affine(node, signal, factor, bias - mean * factor))


def _activation(reader: GraphReader, node: Node) -> None:
    reader.give(node, _activated(node, reader.signal(node), _ACTIVATIONS[node.op]))


def _elu(reader: GraphReader, node: Node) -> None:
    signal = reader.signal(node, settled=False)
    alpha = node.get("alpha", n.SELU.alpha if node.op == "Selu" else 1.0)
    if node.op == "Selu":
        curve = n.Curve("elu", alpha, node.get("gamma", n.SELU.gamma))
    elif node.op == "Elu":
        curve = n.Curve("elu", alpha)
    elif alpha > 0:
        # A CELU is alpha times the ELU of x / alpha.
        signal, curve = affine(node, signal, 1 / alpha, 0), n.Curve("elu", 1, alpha)
    else:
        raise node.refuse(f"has alpha = {alpha}", "Give it a positive one.")
    reader.give(node, settle(signal, node).activated(curve, node.name))


def _gelu(reader: GraphReader, node: Node) -> None:
    if (approximation := node.get("approximate", "none")) not in ("none", "tanh"):
        raise node.refuse(f"has the approximation '{approximation}'", "Give it 'none' or 'tanh'.")
    curve = n.Curve("gelu" if approximation == "none" else "gelu_tanh")
    reader.give(node, reader.signal(node).activated(curve, node.name))


def _swish(reader: GraphReader, node: Node) -> None:
    alpha = node.get("alpha", 1.0)
    scaled = settle(affine(node, reader.signal(node, settled=False), alpha, 0), node)
    reader.give(node, affine(node, scaled.activated(n.Curve("silu"), node.name), 1 / alpha, 0))


def _hard_sigmoid(reader: GraphReader, node: Node) -> None:
    signal = reader.signal(node)
    line = (1 / 6, 0.5) if node.op == "HardSwish" else (node.get("alpha", 0.2), node.get("beta", 0.5))
    gate = clipped(node, affine(node, signal, *line), 0, 1)
    reader.give(node, joined(node, "multiply", gate, signal) if node.op == "HardSwish" else gate)


def _leaky_relu(reader: GraphReader, node: Node) -> None:
    signal = reader.signal(node)
    slopes = reader.constant(node, 1) if node.op == "PRelu" else np.array(node.get("alpha", 0.01))
    if node.op == "PRelu" and reader.opset < 7 and slopes.size > 1:
        raise node.refuse("has the broadcasting of operator sets before 7", "Export it with a newer one.")
    slope = float(np.float32(slopes.flat[0]))
    if not np.ptp(slopes) and 0 <= slope < 1 and slopes.ndim <= signal.view.ndim:
        result = signal.activated(n.LeakyRelu(slope) if slope else "relu", node.name)
    else:
        rectified = affine(node, signal.activated("relu", node.name), 1 - slopes.astype(np.float64), 0)
        result = joined(node, "add", rectified, affine(node, signal, slopes, 0))
    reader.give(node, result)


def clipped(node: Node, signal: Signal, low: ArrayLike, high: ArrayLike) -> Signal:
    signal, limits = per_element(node, settle(signal, node), low, high)
    lows, highs = map(as_floats, limits)
    if isinstance(last := signal.step.layer, n.Clip):
        merged = [np.minimum(np.maximum(limit, lows), highs) for limit in (last.low, last.high)]
        return replace(signal, step=signal.step.with_layer(n.Clip(*merged, name=last.name)))
    if node.op != "Max" and not lows.any() and (highs >= np.finfo(np.float32).max).all():
        return signal.activated("relu", node.name)
    return signal.then(n.Clip(np.minimum(lows, highs), highs, name=node.name))


def _clip(reader: GraphReader, node: Node) -> None:
    low = reader.constant(node, 1, node.get("min", -np.inf))
    high = reader.constant(node, 2, node.get("max", np.inf))
    reader.give(node, clipped(node, reader.signal(node), low, high))


def _extreme(reader: GraphReader, node: Node) -> None:
    result, rest = _signal_first(reader, node)
    for operand in rest:
        if isinstance(operand, Signal):
            result = joined(node, "maximum" if node.op == "Max" else "minimum", result, operand)
        elif node.op == "Max":
            result = clipped(node, result, operand.values, np.inf)
        else:
            result = clipped(node, result, -np.inf, operand.values)
    reader.give(node, result)


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_JOINS, _arithmetic),
    **dict.fromkeys(_ACTIVATIONS, _activation),
    **dict.fromkeys(("Sum", "Mean"), _total),
    **dict.fromkeys(("Min", "Max"), _extreme),
    **dict.fromkeys(("LeakyRelu", "PRelu"), _leaky_relu),
    **dict.fromkeys(("Elu", "Selu", "Celu"), _elu),
    **dict.fromkeys(("HardSigmoid", "HardSwish"), _hard_sigmoid),
    "Div": _divide,
    "Pow": _power,
    "Neg": _negate,
    "Abs": _absolute,
    "Gelu": _gelu,
    "Swish": _swish,
    "Clip": _clip,
    "BatchNormalization": _batch_normalization,
}
