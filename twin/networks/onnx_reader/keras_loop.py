"""The Loop that tf2onnx writes for a Keras 3 GRU.

Its body differs from version to version. So the weights are found by their role and shape, and the
guess is accepted only if it reproduces the body's own results on a random sequence.
"""

from dataclasses import replace
from typing import cast

import numpy as np
import onnx

from twin.models.forward import apply
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.recurrent import GruCell, check_state, gru_layer, recur
from twin.networks.onnx_reader.signals import Array, Constant, GraphReader, Signal, narrowed


def read_loop(reader: GraphReader, node: Node) -> None:
    from onnx.reference import ReferenceEvaluator

    body = node.get("body", onnx.GraphProto())
    refusal = node.refuse(
        "is a loop other than a forward Keras GRU with its default activations and reset_after"
    )
    outer = {
        name: reader.tensor(name) for inner in body.node for name in inner.input if name in reader.tensors
    }
    signals = [name for name, tensor in outer.items() if isinstance(tensor, Signal)]
    # Every input is handed to the body below. One that is the model's own state starts from zeros.
    starts = {value.name: reader.operand(node, index) for index, value in enumerate(body.input) if index}
    carried = {
        name: start.values if isinstance(start, Constant) else np.zeros(start.view.shape, np.float32)
        for name, start in starts.items()
    }
    known = {name: tensor.values for name, tensor in outer.items() if isinstance(tensor, Constant)}
    known |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in body.initializer}
    gathered = {inner.output[0] for inner in body.node if inner.op_type == "Gather"}
    products = {inner.input[0] in gathered: inner.input for inner in body.node if inner.op_type == "MatMul"}
    if len(signals) != 1 or len(products) != 2 or products[False][0] not in carried:
        raise refusal
    if any(isinstance(start, Signal) for name, start in starts.items() if name != products[False][0]):
        raise refusal
    given = check_state(reader, node, [value.name for value in body.input].index(products[False][0]))
    w, u = ((known | carried)[products[side][1]].T for side in (True, False))
    bias = next((array for array in (known | carried).values() if array.shape == (2, len(u))), np.zeros(1))
    signal = reader.signal(replace(node, inputs=(signals[0],)))
    layer = gru_layer(node, w, u, bias, after=True)
    result = recur(reader, node, signal, GruCell(layer), given)[0]

    sequence = np.random.default_rng(0).standard_normal(signal.view.shape).astype(np.float32)
    expected = apply(layer, sequence[:, 0])
    evaluator, scanned = ReferenceEvaluator(body, opsets={"": reader.opset}), []
    if reader.constant(node, 0, len(sequence)) < len(sequence):
        raise refusal
    for step in range(len(sequence)):
        values = cast(
            list[Array],
            evaluator.run(None, known | carried | {body.input[0].name: np.array(step), signals[0]: sequence}),
        )
        carried = dict(zip(carried, values, strict=False))
        scanned.append(values[len(carried) :])
    finals = [*list(carried.values())[1:], *map(np.stack, zip(*scanned, strict=True))]
    for name, value in zip(node.outputs, finals, strict=True):
        reader.tensors[name] = refusal
        for view, states in ((result.view, expected), (result.view[-1], expected[-1])):
            if value.shape == view.shape and np.allclose(value[..., 0, :], states, atol=1e-4):
                reader.tensors[name] = narrowed(replace(result, view=view))
