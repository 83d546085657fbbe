"""The Loop that tf2onnx writes for a Keras 3 GRU.

Its body differs from version to version. So the weights are found by their role and shape, and the
guess is accepted only if it reproduces the body's own results on a random sequence.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from twin.models.forward import apply
from twin.networks.reader import Constant, Node, Reader, Signal
from twin.networks.recurrent import check_state, recurrent, time_stride


def read_loop(reader: Reader, node: Node) -> None:
    from onnx.reference import ReferenceEvaluator

    body: onnx.GraphProto = node.attributes["body"]
    refusal = node.refuse(
        "is a loop other than a forward Keras GRU with its default activations and reset_after"
    )
    outer = {
        name: reader.tensor(name) for inner in body.node for name in inner.input if name in reader.tensors
    }
    signals = [name for name, tensor in outer.items() if isinstance(tensor, Signal)]
    carried = {value.name: reader.constant(node, index) for index, value in enumerate(body.input) if index}
    known = {name: tensor.values for name, tensor in outer.items() if isinstance(tensor, Constant)}
    known |= {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in body.initializer}
    gathered = {inner.output[0] for inner in body.node if inner.op_type == "Gather"}
    products = {inner.input[0] in gathered: inner.input for inner in body.node if inner.op_type == "MatMul"}
    if len(signals) != 1 or len(products) != 2 or products[False][0] not in carried:
        raise refusal
    check_state(reader, node, [value.name for value in body.input].index(products[False][0]))
    w, u = ((known | carried)[products[side][1]].T for side in (True, False))
    bias = next((array for array in (known | carried).values() if array.shape == (2, len(u))), np.zeros(1))
    signal = reader.signal(replace(node, inputs=(signals[0],)))
    result = recurrent(node, signal, w, u, bias, after=True)

    sequence = np.random.default_rng(0).standard_normal(signal.view.shape).astype(np.float32)
    probe = recurrent(
        node, replace(signal, view=np.arange(w.shape[1])[None], shape=w.shape[1:]), w, u, bias, True
    )
    expected = apply(probe.layers[-1], sequence[:, 0])
    evaluator, scanned = ReferenceEvaluator(body, opsets={"": reader.opset}), []
    if reader.constant(node, 0, len(sequence)) < len(sequence):
        raise refusal
    carried = {name: np.nan_to_num(value) for name, value in carried.items()}
    for step in range(len(sequence)):
        values: list[Any] = list(
            evaluator.run(None, known | carried | {body.input[0].name: np.array(step), signals[0]: sequence})
        )
        carried = dict(zip(carried, values, strict=False))
        scanned.append(values[len(carried) :])
    finals = [*list(carried.values())[1:], *map(np.stack, zip(*scanned, strict=True))]
    reader.time_stride = time_stride(node, result.view)
    for name, value in zip(node.outputs, finals, strict=True):
        reader.tensors[name] = refusal
        for view, states in ((result.view, expected), (result.view[-1], expected[-1])):
            if value.shape == view.shape and np.allclose(value[..., 0, :], states, atol=1e-4):
                reader.tensors[name] = replace(result, view=view)
