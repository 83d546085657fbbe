"""Computes ONNX operators on constants, and moves the elements of a signal's view."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from twin.networks.reader import Constant, Node, Reader, Signal

MAX_ELEMENTS = 1 << 24
MOVES = {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Gather", "Slice", "Split", "Expand"}
ON_CONSTANTS = MOVES | {
    *(
        "Add",
        "Sub",
        "Mul",
        "Div",
        "Pow",
        "Neg",
        "Sqrt",
        "Reciprocal",
        "Exp",
        "Log",
        "Abs",
        "Floor",
        "Ceil",
        "Round",
    ),
    *(
        "Constant",
        "ConstantOfShape",
        "Concat",
        "Cast",
        "CastLike",
        "Equal",
        "Less",
        "Greater",
        "Where",
        "Tile",
    ),
    *("Min", "Max", "Clip", "Mod", "Sign", "ReduceProd", "QuantizeLinear", "Not", "And", "GreaterOrEqual"),
}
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


def fold(reader: Reader, node: Node, proto: onnx.NodeProto) -> None:
    first = reader.tensor(node.inputs[0]) if node.inputs else None
    others = [
        (name, reader.constant(node, index)) for index, name in enumerate(node.inputs) if index and name
    ]
    if node.op in ("ConstantOfShape", "Expand", "Tile"):
        sizes = reader.constant(node, int(node.op != "ConstantOfShape")).tolist()
        if math.prod(sizes) > MAX_ELEMENTS:
            raise node.refuse(f"makes a tensor of shape {sizes}", "Use a smaller network.")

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
