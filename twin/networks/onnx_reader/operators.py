"""Hands each node of a graph to its handler, by domain and name."""

from dataclasses import dataclass

import numpy as np
import onnx

from twin.models import network as n
from twin.models.errors import InputError
from twin.networks.onnx_reader import elementwise, images, layers, moves, qonnx, quantized, recurrent
from twin.networks.onnx_reader.gru_cell import OWN_DOMAIN, fuse_cells
from twin.networks.onnx_reader.keras_loop import read_loop
from twin.networks.onnx_reader.node import Node, nodes_of
from twin.networks.onnx_reader.signals import Constant, GraphReader, Handler, Signal
from twin.networks.onnx_reader.spelt_out import SpeltOut

_STANDARD: dict[str, Handler] = {"Loop": read_loop}
for _module in (elementwise, layers, images, moves, quantized, recurrent):
    _STANDARD |= _module.HANDLERS
_DOMAINS: dict[str, dict[str, Handler]] = {
    "": _STANDARD,
    "com.microsoft": quantized.MICROSOFT_HANDLERS,
    **dict.fromkeys(("qonnx.custom_op.general", "finn.custom_op.general", "onnx.brevitas"), qonnx.HANDLERS),
    "qonnx.custom_op.channels_last": qonnx.CHANNELS_LAST_HANDLERS,
}
SUPPORTED = sorted({*_STANDARD, *moves.MOVES} - {"Loop"})
"""The standard operators that a signal may pass."""
RECURRENT = (*recurrent.HANDLERS, "Loop")
_KEEP_INTEGERS = {*moves.MOVES, "Identity", "Concat", "Pad", "MaxPool", "Clip", "Relu", "Min", "Max"}
_TAKE_INTEGERS = {*_KEEP_INTEGERS, *quantized.HANDLERS, "QGemm", "Shape"} - {"QuantizeLinear"}
_SAME_SHAPE = ("Exp", "Log")
"""A stochastic policy takes the shape of its deviation, though not its value."""
_MOST_BYTES_MADE = 1 << 30
"""By all operators together, which bounds the time and memory that reading takes."""


@dataclass(frozen=True)
class Unsupported(n.Layer):
    refusal: InputError


def evaluate(reader: GraphReader, graph: onnx.GraphProto) -> None:
    """Gives every tensor of the graph a value or a refusal."""
    nodes, spelt_out, bytes_made = nodes_of(graph), SpeltOut(reader), 0
    for node, cell, proto in zip(nodes, fuse_cells(nodes), graph.node, strict=True):
        try:
            if not (_took_gru_cell(reader, cell) or spelt_out.took(node)):
                _evaluate(reader, node, proto)
                node.check_all_honoured(reader.opset)
                spelt_out.notice(node)
            for name in node.outputs[1:]:
                reader.tensors.setdefault(name, node.refuse(f"is asked for its further output '{name}'"))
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


def _took_gru_cell(reader: GraphReader, node: Node) -> bool:
    """A cell that starts from a computed state is read operator by operator instead."""
    if node.domain != OWN_DOMAIN or node.op != "GRUCell" or node.attributes:
        return False
    try:
        recurrent.fused_gru_cell(reader, node)
    except InputError:
        return False
    return True


def _evaluate(reader: GraphReader, node: Node, proto: onnx.NodeProto) -> None:
    given = [reader.tensor(name) for name in node.inputs if name]
    computed = any(isinstance(tensor, Signal) for tensor in given)
    if reader.integers.intersection(node.inputs):
        if node.op not in _TAKE_INTEGERS:
            raise node.refuse("computes in integers", "Cast or dequantise its input to float first.")
        if node.op in _KEEP_INTEGERS:
            reader.integers.update(node.outputs)
    if not node.domain and node.op == "Constant" and "value" in node.attributes:
        reader.define(node, onnx.numpy_helper.to_array(node.get("value", onnx.TensorProto())))
    elif not node.domain and (node.op in moves.MOVES or (node.op in moves.ON_CONSTANTS and not computed)):
        moves.fold(reader, node, proto)
    elif handler := _DOMAINS.get(node.domain, {}).get(node.op):
        handler(reader, node)
    elif node.domain:
        raise node.refuse(
            f"of the domain '{node.domain}' is not supported", "Export with standard operators."
        )
    else:
        raise node.refuse("is not supported", f"Build the network from: {', '.join(SUPPORTED)}.")


def _postponed(reader: GraphReader, node: Node, refusal: InputError) -> Signal | InputError:
    """What stands for the output of a refused node."""
    given = reader.tensors.get(node.input(0))
    return (
        given.then(Unsupported(refusal)) if node.op in _SAME_SHAPE and isinstance(given, Signal) else refusal
    )


def _bytes_of(tensor: Constant | Signal | InputError | None) -> int:
    if not isinstance(tensor, Signal):
        return tensor.values.nbytes if isinstance(tensor, Constant) else 0
    # Its last layer's arrays count, as each operator may have made them anew.
    arrays = [
        tensor.view,
        tensor.polynomial,
        *(vars(tensor.step.layer).values() if tensor.step.layer else ()),
    ]
    return sum(array.nbytes for array in arrays if isinstance(array, np.ndarray))
