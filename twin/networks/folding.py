"""Computes ONNX operators on constants, and moves the elements of a signal's view."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from twin.networks.reader import Constant, Node, Reader, Signal

MOVES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Slice", "Split", "Expand"}
_BROADCASTING = {
    "Add", "Sub", "Mul", "Div", "Pow", "Mod", "Min", "Max", "Clip",
    "Equal", "Less", "Greater", "GreaterOrEqual", "And", "Where",
}  # fmt: skip
ON_CONSTANTS = MOVES | _BROADCASTING | {
    "Neg", "Sqrt", "Reciprocal", "Exp", "Log", "Abs", "Floor", "Ceil", "Round", "Sign", "Not",
    "Constant", "ConstantOfShape", "Concat", "Tile", "Cast", "CastLike", "ReduceProd", "QuantizeLinear",
}  # fmt: skip
Array = NDArray[Any]


def _axes(attributes: dict[str, Any], rest: list[Array]) -> Any:
    axes = rest[0].ravel().tolist() if rest else attributes.get("axes")
    return None if axes is None else tuple(axes)


# ONNX's own evaluator takes a second to import, which the operators of ordinary exports are spared.
_COMMON: dict[str, Callable[[Array, list[Array], dict[str, Any]], Array]] = {
    "Reshape": lambda x, rest, _: x.reshape([size or x.shape[axis] for axis, size in enumerate(rest[0])]),
    "Flatten": lambda x, _, options: x.reshape(math.prod(x.shape[: options.get("axis", 1)]), -1),
    "Squeeze": lambda x, rest, options: x.squeeze(_axes(options, rest)),
    "Unsqueeze": lambda x, rest, options: np.expand_dims(x, _axes(options, rest)),
    "Transpose": lambda x, _, options: x.transpose(options.get("perm")),
    "Gather": lambda x, rest, options: x.take(rest[0], options.get("axis", 0)),
    "Concat": lambda x, rest, options: np.concatenate([x, *rest], options["axis"]),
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
        size = x.size // x.shape[node.attributes.get("axis", 0)] * rest[0].size
    elif node.op == "Concat":
        size = x.size + sum(each.size for each in rest)
    elif node.op in _BROADCASTING:
        size = math.prod(np.broadcast_shapes(x.shape, *(each.shape for each in rest)))
    else:
        return 0
    return int(size) if size > max(each.size for each in (x, *rest)) else 0


def fold(reader: Reader, node: Node, proto: onnx.NodeProto) -> None:
    first = reader.tensor(node.inputs[0]) if node.inputs else None
    others = [
        (name, reader.constant(node, index)) for index, name in enumerate(node.inputs) if index and name
    ]
    if first:
        values = first.view if isinstance(first, Signal) else first.values
        node.check_size(_grown_size(node, values, [array for _, array in others]))

    def results(values: Array | None) -> list[Array]:
        if node.op in _COMMON and values is not None:
            return [np.asarray(_COMMON[node.op](values, [array for _, array in others], node.attributes))]
        from onnx.reference import ReferenceEvaluator

        feeds = dict(others) | ({} if values is None else {node.inputs[0]: values})
        return list(map(np.asarray, ReferenceEvaluator(proto, opsets={"": reader.opset}).run(None, feeds)))

    outputs: list[Constant | Signal]
    if isinstance(first, Signal):
        outputs = [replace(first, view=view) for view in results(first.view)]
    elif first and first.scale is not None and node.op in MOVES:
        pairs = zip(results(first.values), results(first.scale), strict=True)
        outputs = [replace(first, values=values, scale=scale) for values, scale in pairs]
    else:
        outputs = [Constant(values) for values in results(first.values if first else None)]
    reader.tensors.update(zip(node.outputs, outputs, strict=False))
