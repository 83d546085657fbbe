"""Computes ONNX operators on constants, and those that only move a signal's elements."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx

from twin.models import network as n
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import (
    ROW,
    Array,
    Constant,
    GraphReader,
    Handler,
    Indices,
    Signal,
    finite,
    narrowed,
    settle,
)
from twin.networks.onnx_reader.steps import Step

MOVES = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Slice", "Split", "Expand", "Tile",
}  # fmt: skip
_BROADCASTING = {
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Sum", "Mean", "Clip",
    "Equal", "Less", "Greater", "GreaterOrEqual", "And", "Where",
}  # fmt: skip
ON_CONSTANTS = MOVES | _BROADCASTING | {
    "Neg", "Sqrt", "Reciprocal", "Exp", "Log", "Abs", "Floor", "Ceil", "Round", "Sign", "Not", "Relu", "Tanh",
    "Sigmoid", "Softplus", "Constant", "ConstantOfShape", "Concat", "Cast", "CastLike", "ReduceProd",
    "QuantizeLinear", "Gemm", "MatMul",
}  # fmt: skip


def _axes(node: Node, rest: list[Array]) -> tuple[int, ...]:
    return tuple(rest[0].ravel().tolist() if rest else node.integers("axes"))


def _reshape(x: Array, rest: list[Array], node: Node) -> Array:
    sizes, keeps_zeros = rest[0].tolist(), node.get("allowzero", 0)
    return x.reshape([size if size or keeps_zeros else x.shape[axis] for axis, size in enumerate(sizes)])


# ONNX's own evaluator takes a second to import, which the operators of ordinary exports are spared.
_COMMON: dict[str, Callable[[Array, list[Array], Node], Array]] = {
    "Reshape": _reshape,
    "Flatten": lambda x, _, node: x.reshape(math.prod(x.shape[: node.get("axis", 1)]), -1),
    "Squeeze": lambda x, rest, node: x.squeeze(_axes(node, rest) or None),
    "Unsqueeze": lambda x, rest, node: np.expand_dims(x, _axes(node, rest)),
    "Transpose": lambda x, _, node: x.transpose(node.integers("perm") or None),
    "Gather": lambda x, rest, node: x.take(rest[0], node.get("axis", 0)),
    "Concat": lambda x, rest, node: np.concatenate([x, *rest], node.get("axis", 1)),
    "Expand": lambda x, rest, _: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(rest[0]))),
}


def _grown_size(node: Node, x: Array, rest: list[Array]) -> int:
    """The size of a result that is larger than every operand, worked out before it is made; else 0."""
    if node.op == "ConstantOfShape":
        size = math.prod(x.tolist())
    elif node.op == "Tile":
        size = x.size * math.prod(rest[0].tolist())
    elif node.op == "Expand":
        size = math.prod(np.broadcast_shapes(x.shape, tuple(rest[0])))
    elif node.op == "Gather":
        size = x.size // x.shape[node.get("axis", 0)] * rest[0].size
    elif node.op == "Concat":
        size = x.size + sum(each.size for each in rest)
    elif node.op in ("Gemm", "MatMul"):
        size = x.size * rest[0].size // min(x.shape[-2:]) ** 2
    elif node.op in _BROADCASTING:
        size = math.prod(np.broadcast_shapes(x.shape, *(each.shape for each in rest)))
    else:
        return 0
    return int(size) if size > max(each.size for each in (x, *rest)) else 0


def fold(reader: GraphReader, node: Node, proto: onnx.NodeProto) -> None:
    first = reader.operand(node, 0) if node.inputs else None
    others = {index: reader.constant(node, index) for index, name in enumerate(node.inputs) if index and name}
    stated, standing_in = reader.batch_sizes
    reshapes_batch = isinstance(first, Signal) and node.op in ("Reshape", "Expand") and stated != standing_in
    if reshapes_batch and (leading := others[1][0]) > 0 and leading % stated == 0:
        others[1] = np.array([leading // stated * standing_in, *others[1][1:]])
    if first:
        values = first.view if isinstance(first, Signal) else first.values
        node.check_size(_grown_size(node, values, list(others.values())))

    def results(values: Array | None) -> list[Array]:
        if node.op in _COMMON and values is not None:
            return [np.asarray(_COMMON[node.op](values, list(others.values()), node))]
        from onnx.reference import ReferenceEvaluator

        # It knows all that the operator's schema has, but not the broadcasting along an axis of the oldest.
        schema = onnx.defs.get_schema(node.op, reader.opset)
        node.without_effect(*(set(schema.attributes) - ({"axis"} if node.op in _BROADCASTING else set())))
        feeds = {node.inputs[index]: array for index, array in others.items()}
        feeds |= {} if values is None else {node.inputs[0]: values}
        return list(map(np.asarray, ReferenceEvaluator(proto, opsets={"": reader.opset}).run(None, feeds)))

    outputs: list[Constant | Signal]
    if isinstance(first, Signal):
        outputs = [narrowed(replace(first, view=view)) for view in results(first.view)]
    elif first and first.scale is not None and node.op in MOVES:
        pairs = zip(results(first.values), results(first.scale), strict=True)
        outputs = [replace(first, values=values, scale=scale) for values, scale in pairs]
    else:
        outputs = [Constant(values) for values in results(first.values if first else None)]
    reader.tensors.update(zip(node.outputs, outputs, strict=False))


def _shape(reader: GraphReader, node: Node) -> None:
    tensor = reader.operand(node, 0)
    shape = list(tensor.view.shape if isinstance(tensor, Signal) else tensor.values.shape)
    stated, standing_in = reader.batch_sizes
    if isinstance(tensor, Signal) and stated != standing_in and np.ptp(tensor.view // ROW, axis=0).any():
        shape[0] = shape[0] // standing_in * stated
    reader.define(node, np.array(shape[node.get("start", 0) : node.get("end", len(shape))], np.int64))


def _pass_on(reader: GraphReader, node: Node) -> None:
    if node.op == "Dropout":
        if reader.constant(node, 2, False).any() or (reader.opset < 7 and not node.get("is_test", 0)):
            raise node.refuse("is in training mode", "Export the model after calling eval().")
        node.without_effect("ratio", "seed", 1)
    reader.give(node, reader.operand(node, 0))


def concatenated(node: Node, parts: list[Signal], axis: int) -> Signal:
    """Of settled signals. Each step is taken once, however many parts are views of it."""
    node.check_size(sum(part.view.size for part in parts))
    whole = parts[0].step
    starts: dict[Step, int] = {whole: 0}
    for part in parts:
        if part.step not in starts:
            starts[part.step] = whole.size
            whole = whole.joined("concatenate", part.step, node.name)
    return Signal(whole, np.concatenate([part.view + starts[part.step] for part in parts], axis))


def _concat(reader: GraphReader, node: Node) -> None:
    operands, axis = [reader.operand(node, index) for index in range(len(node.inputs))], node.get("axis", 1)
    if len(operands) == 1:
        reader.give(node, operands[0])
        return
    carrier = settle(next(each for each in operands if isinstance(each, Signal)), node)
    parts = []
    for operand in operands:
        if isinstance(operand, Signal):
            parts.append(settle(operand, node))
            continue
        rows = carrier.view // ROW
        if np.ptp(rows, axis=axis).any():
            raise node.refuse("puts constants between the samples of a batch")
        values, places = np.unique(finite(node, operand.values), return_inverse=True)
        view = rows.take([0], axis) * ROW + carrier.size + places.reshape(operand.values.shape)
        parts.append(carrier.then(n.Append(values, name=node.name), view))
    reader.give(node, concatenated(node, parts, axis))


def padded(node: Node, signal: Signal, pads: Indices, mode: str, value: float) -> Signal:
    """`pads` has a row before and a row after, with a column for each axis. Negative ones cut."""
    node.check_size(math.prod((np.maximum(pads, 0).sum(0) + signal.view.shape).tolist()))
    cuts = zip(np.maximum(-pads, 0).T, signal.view.shape, strict=True)
    view = signal.view[tuple(slice(before, size - after) for (before, after), size in cuts)]
    widths = np.maximum(pads, 0).T
    if any(np.ptp(view // ROW, axis=axis).any() for axis in np.flatnonzero(widths.any(1))):
        raise node.refuse("pads the batch or the time axis")
    if mode in ("edge", "reflect", "wrap"):
        return replace(signal, view=np.pad(view, widths, mode))  # type: ignore[call-overload]
    if mode != "constant":
        raise node.refuse(f"has the mode '{mode}'", "Use constant, edge, reflect or wrap.")
    if not widths.any():
        return replace(signal, view=view)
    # Every new element is a view of one constant, which is appended to its own sample.
    rows = np.pad(view // ROW, widths, "edge")
    positions = np.pad(view % ROW, widths, constant_values=signal.size)
    return signal.then(n.Append(finite(node, [value]), name=node.name), rows * ROW + positions)


def _pad(reader: GraphReader, node: Node) -> None:
    signal, mode = reader.signal(node), node.get("mode", "constant")
    rank, value = signal.view.ndim, float(reader.constant(node, 2, node.get("value", 0.0)).item())
    pads = np.zeros((2, rank), np.int64)
    axes = reader.constant(node, 3, range(rank))
    pads[:, axes] = reader.constant(node, 1, node.integers("pads")).reshape(2, -1)
    reader.give(node, padded(node, signal, pads, mode, value))
    if mode == "constant" and not value and not pads[:, :2].any() and pads.min() >= 0:
        reader.zero_padded[node.outputs[0]] = signal, pads


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(("Identity", "Dropout"), _pass_on),
    "Shape": _shape,
    "Concat": _concat,
    "Pad": _pad,
}
