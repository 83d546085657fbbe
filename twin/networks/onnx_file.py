"""Reads an ONNX file into a network, following its first output back to its input."""

import math
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from twin.models import network as n
from twin.models.errors import InputError
from twin.networks import MAX_FILE_BYTES, elementwise, layers, qonnx, read_bytes, recurrent
from twin.networks.folding import MOVES, ON_CONSTANTS, fold
from twin.networks.keras_loop import read_loop
from twin.networks.reader import (
    MOST_ELEMENTS,
    ROW,
    Constant,
    Node,
    Normalize,
    Reader,
    Signal,
    fresh_view,
    settle,
)

_HANDLERS = elementwise.HANDLERS | layers.HANDLERS | qonnx.HANDLERS | recurrent.HANDLERS | {"Loop": read_loop}
_MOST_NODES = 5000
_MOST_BYTES_MADE = 1 << 30
"""By all operators together, which bounds the time and memory that reading takes."""
_SAME_SHAPE = {"Exp", "Log", "Sqrt", "Abs", "Softplus", "Add", "Sub", "Mul", "Div"}
"""A stochastic policy takes the shape of its deviation, though not its value."""


@dataclass(frozen=True)
class _Unsupported(n.Layer):
    refusal: InputError


def read(path: Path) -> n.Network:
    model = _load(path)
    try:
        with np.errstate(all="ignore"):
            return _network(model)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _load(path: Path) -> onnx.ModelProto:
    content = read_bytes(path)
    try:
        model = onnx.load_model_from_string(content)
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.graph.node and model.graph.output):
        raise InputError(
            f"{path} is not an ONNX model, or is cut short. Export the network with torch.onnx.export or tf2onnx."
        )
    if (count := len(model.graph.node)) > _MOST_NODES:
        raise InputError(
            f"{path} has {count:,} operators, over the limit of {_MOST_NODES:,}. Use a smaller network."
        )
    if 4 * sum(abs(math.prod(tensor.dims)) for tensor in model.graph.initializer) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} has more than {MAX_FILE_BYTES >> 22} million weights. Use a smaller network."
        )
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(
            f"{path} keeps its weights in another file: {error}. Put that file beside it."
        ) from None
    return model


def _network(model: onnx.ModelProto) -> n.Network:
    graph = model.graph
    reader = Reader(
        next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), 17)
    )
    try:
        reader.tensors = {
            tensor.name: Constant(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer
        }
        nodes = recurrent.fuse_cells(_nodes(graph))
    except (ValueError, TypeError, KeyError, IndexError) as error:
        raise InputError(f"The model is damaged ({error}). Export it again.") from None
    inputs = [value for value in graph.input if value.name not in reader.tensors]
    is_recurrent = any(node.op in (*recurrent.HANDLERS, "Loop") for node in nodes)
    if not inputs or (len(inputs) > 1 and not is_recurrent):
        names = [value.name for value in inputs]
        raise InputError(f"The model has the inputs {names}. Give it one, and at most a GRU's state besides.")
    has_sequences = is_recurrent and len(inputs[0].type.tensor_type.shape.dim) == 3
    row_axes = 2 if has_sequences else 1
    shape = _shape(inputs[0], row_axes, 2 if has_sequences and len(inputs) == 1 else 1)
    row_shape, sample_shape = (shape[:row_axes], shape[row_axes:]) if len(shape) > 1 else ((), shape)
    view = fresh_view(np.arange(math.prod(row_shape)), sample_shape).reshape(shape)
    reader.tensors[inputs[0].name] = Signal((), sample_shape, view)
    if sum(math.prod(_shape(state, 2, 1)) for state in inputs[1:]) > MOST_ELEMENTS:
        raise InputError(
            f"The model's states have more than {MOST_ELEMENTS:,} values. Use a smaller network."
        )
    for state in inputs[1:]:
        reader.tensors[state.name] = Constant(np.full(_shape(state, 2, 1), np.nan, np.float32))
    _evaluate_all(reader, nodes, graph)
    return _finish(reader, graph.output[0].name, row_shape, sample_shape)


def _evaluate_all(reader: Reader, nodes: list[Node], graph: onnx.GraphProto) -> None:
    bytes_made = 0
    for node, proto in zip(nodes, graph.node, strict=True):
        try:
            _evaluate(reader, node, proto)
        except InputError as error:
            reader.tensors.update(dict.fromkeys(node.outputs, _postponed(reader, node, error)))
        except (ValueError, TypeError, LookupError, AttributeError, RuntimeError, ArithmeticError) as error:
            refusal = node.refuse(f"does not fit its inputs ({error})", "Check the model with onnx.checker.")
            reader.tensors.update(dict.fromkeys(node.outputs, refusal))
        bytes_made += sum(_bytes_of(reader.tensors.get(name)) for name in node.outputs)
        if bytes_made > _MOST_BYTES_MADE:
            raise InputError(
                f"Its operators make more than {_MOST_BYTES_MADE >> 20} MiB of tensors. Export it with a batch of "
                "one, or use a smaller network."
            )


def _bytes_of(tensor: Constant | Signal | InputError | None) -> int:
    if not isinstance(tensor, Signal):
        return tensor.values.nbytes if isinstance(tensor, Constant) else 0
    # Its last layer's arrays count, as each operator may have made them anew.
    arrays = [tensor.view, tensor.polynomial, *(vars(tensor.layers[-1]).values() if tensor.layers else ())]
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))


def _nodes(graph: onnx.GraphProto) -> list[Node]:
    nodes, seen = [], Counter[str]()
    for proto in graph.node:
        name = proto.name.strip("/") or proto.op_type.lower()
        seen[name] += 1
        attributes = {entry.name: _text(onnx.helper.get_attribute_value(entry)) for entry in proto.attribute}
        unique = name if seen[name] == 1 else f"{name} {seen[name]}"
        nodes.append(
            Node(proto.op_type, unique, tuple(proto.input), tuple(proto.output) or ("",), attributes)
        )
    return nodes


def _text(value: Any) -> Any:
    return (
        list(map(_text, value))
        if isinstance(value, list)
        else value.decode()
        if isinstance(value, bytes)
        else value
    )


def _shape(value: onnx.ValueInfoProto, row_axes: int, open_size: int) -> n.Shape:
    sizes = [max(dim.dim_value, 0) for dim in value.type.tensor_type.shape.dim]
    shape = tuple(size or open_size for size in sizes)
    if not sizes or not all(sizes[row_axes:] or sizes[-1:]) or math.prod(shape) > MOST_ELEMENTS:
        raise InputError(
            f"The input '{value.name}' has the shape {[size or '?' for size in sizes]}. Export it with fixed "
            f"sizes, but for the batch and a GRU's time, and at most {MOST_ELEMENTS:,} values."
        )
    return shape


def _evaluate(reader: Reader, node: Node, proto: onnx.NodeProto) -> None:
    if node.op == "Gather" and node.inputs[0] in reader.stacks and not node.attributes.get("axis"):
        layer = reader.stacks[node.inputs[0]][reader.constant(node, 1).item()]
        reader.tensors[node.outputs[0]] = replace(
            layer, view=layer.view.take(0 * reader.constant(node, 1), 0)
        )
        return
    given = [reader.tensor(name) for name in node.inputs if name]
    if node.op == "Concat" and node.attributes["axis"] == 0:
        states = [tensor for tensor in given if isinstance(tensor, Signal) and len(tensor.view) == 1]
        if len(states) == len(given):
            reader.stacks[node.outputs[0]] = states
    if node.op in ("Identity", "Dropout") or (node.op == "CastLike" and isinstance(given[0], Signal)):
        reader.tensors[node.outputs[0]] = given[0]
    elif node.op == "Shape":
        shape = given[0].view.shape if isinstance(given[0], Signal) else given[0].values.shape
        reader.define(
            node, np.array(shape[node.attributes.get("start", 0) : node.attributes.get("end")], np.int64)
        )
    elif node.op == "Constant" and "value" in node.attributes:
        reader.define(node, onnx.numpy_helper.to_array(node.attributes["value"]))
    elif node.op in MOVES or (
        node.op in ON_CONSTANTS and all(isinstance(tensor, Constant) for tensor in given)
    ):
        fold(reader, node, proto)
    elif node.op in _HANDLERS:
        _HANDLERS[node.op](reader, node)
    else:
        supported = ", ".join(sorted({*_HANDLERS, *MOVES} - {"GRUCell", "Loop"}))
        raise node.refuse("is not supported", f"Build the network from: {supported}.")


def _postponed(reader: Reader, node: Node, refusal: InputError) -> Signal | InputError:
    """What stands for the output of a refused node. An element-wise one keeps its shape."""
    given = [reader.tensors.get(name) for name in node.inputs]
    signals = [tensor for tensor in given if isinstance(tensor, Signal)]
    if node.op not in _SAME_SHAPE or not signals or any(isinstance(tensor, InputError) for tensor in given):
        return refusal
    shapes = {tensor.values.shape for tensor in given if isinstance(tensor, Constant)} | {
        s.view.shape for s in signals
    }
    if any(shape != signals[0].view.shape and math.prod(shape) > 1 for shape in shapes):
        return refusal
    return signals[0].then(_Unsupported(refusal))


def _finish(reader: Reader, output: str, row_shape: n.Shape, sample_shape: n.Shape) -> n.Network:
    node = Node("at the output", output, (output,), (), {})
    signal = settle(reader.signal(node, settled=False), node)
    for layer in signal.layers:
        if isinstance(layer, _Unsupported):
            raise layer.refusal
    rows, row_count = np.unique(signal.view // ROW), math.prod(row_shape)
    sequences = None
    if reader.time_stride:
        time_axis = int(len(row_shape) == 2 and row_shape[1] > reader.time_stride)
        sequences = n.Sequences(time_axis, last_step_only=len(rows) < row_count)
    every_row = np.arange(row_count).reshape(row_shape)
    expected = (
        every_row.take(-1, sequences.time_axis) if sequences and sequences.last_step_only else every_row
    )
    if not np.array_equal(rows, expected.ravel()):
        raise InputError(
            f"The output '{output}' is for some samples or steps only. Give all, or the last step's."
        )
    positions = signal.view[signal.view // ROW == rows[0]] % ROW
    is_image = (
        signal.view.ndim > 2 and len(row_shape) == 1 and math.prod(signal.view.shape[1:]) == len(positions)
    )
    indices = positions.reshape(signal.view.shape[1:]) if is_image and not sequences else positions
    flat_already = len(signal.shape) == 1 and indices.squeeze().ndim <= 1
    if not np.array_equal(positions, np.arange(signal.size)) or not (
        indices.shape == signal.shape or flat_already
    ):
        signal = signal.then(n.Reorder(indices, name="reorder output"))
    chain, normalization, limits = list(signal.layers), None, None
    if chain and isinstance(chain[0], Normalize):
        normalization = chain[0].normalization
        del chain[0]
        clip = chain[0] if len(chain) > 1 else None
        if isinstance(clip, n.Clip) and (clip.high == clip.high[0]).all() and (clip.low == -clip.high).all():
            normalization = replace(normalization, limit=float(clip.high[0]))
            del chain[0]
    if len(chain) > 1 and isinstance(last := chain[-1], n.Clip):
        limits = (last.low, last.high)
        del chain[-1]
    if all(isinstance(layer, n.Reorder) for layer in chain):
        raise InputError(
            f"No layer lies between the input and the output '{output}'. Export the whole network."
        )
    return n.Network(tuple(chain), normalization, limits, sample_shape, sequences)
