"""Recognises SiLU, GELU, Mish and Softplus where an exporter has spelt them out in several operators.

Each exporter has its own spelling. So every tensor that is a smooth function of one other is evaluated at some
points, and compared with the activations. One that is not recognised still runs, on more tiles.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from twin.models import network as n
from twin.models.forward import Doubles, activate
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import Constant, GraphReader, Signal, settle

_POINTS = np.concatenate([np.linspace(-25, 25, 201), [-1000, -100, 100, 1000]])
_KNOWN = (n.Curve("silu"), n.Curve("gelu"), n.Curve("gelu_tanh"), n.Curve("mish"))
_SMOOTH: dict[str, Callable[..., Doubles]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Pow": np.power,
    "Neg": np.negative,
    "Tanh": np.tanh,
    "Sigmoid": lambda x: activate(x, "sigmoid"),
    "Erf": lambda x: activate(x, n.Curve("erf")),
    "Softplus": lambda x: activate(x, n.Curve("softplus")),
}


class SpeltOut:
    def __init__(self, reader: GraphReader) -> None:
        self._reader = reader
        self._functions: dict[str, tuple[str, Doubles]] = {}
        """For a tensor: the one that it is a function of, and that function at the points."""
        self._conditions: dict[str, tuple[str, NDArray[np.bool_]]] = {}

    def took(self, node: Node) -> bool:
        """Whether it is part of a choice that makes no difference, as a Softplus turns to x where the two agree."""
        if node.domain or node.attributes or node.op not in ("Greater", "Where"):
            return False
        found = self._operands(node)
        if found and node.op == "Greater":
            self._conditions[node.outputs[0]] = found[0], found[1][0] > found[1][1]
        if not (node.op == "Where" and node.inputs[0] in self._conditions):
            return False
        argument, holds = self._conditions[node.inputs[0]]
        found = self._operands(replace(node, inputs=node.inputs[1:]))
        if not (
            found
            and found[0] == argument
            and holds.any()
            and isinstance(self._reader.tensor(node.inputs[2]), Signal)
        ):
            return False
        if not np.allclose(np.where(holds, *found[1]), found[1][1], rtol=1e-7, atol=0):
            return False
        self._reader.give(node, self._reader.tensor(node.inputs[2]))
        self._functions[node.outputs[0]] = argument, found[1][1]
        return True

    def _operands(self, node: Node) -> tuple[str, list[Doubles]] | None:
        """If all are single numbers or functions of one tensor: that tensor, and each operand at the points."""
        arguments: set[str] = set()
        values: list[Doubles] = []
        for name in node.inputs:
            if isinstance(tensor := self._reader.tensors.get(name), Signal):
                argument, curve = self._functions.get(name, (name, _POINTS))
                arguments.add(argument)
                values.append(curve)
            elif isinstance(tensor, Constant) and tensor.values.size == 1:
                values.append(tensor.values.astype(np.float64).ravel())
            else:
                return None
        return (arguments.pop(), values) if len(arguments) == 1 else None

    def notice(self, node: Node) -> None:
        """Call it after the node has been read."""
        reader, output = self._reader, node.outputs[0]
        if node.op not in _SMOOTH or not isinstance(result := reader.tensors[output], Signal):
            return
        if not (found := self._operands(node)):
            return
        argument, curve = self._functions[output] = found[0], _SMOOTH[node.op](*found[1])
        for known in _KNOWN if node.op == "Mul" else ():
            if np.allclose(curve, activate(_POINTS, known), rtol=2e-7, atol=2e-7):
                source = reader.tensor(argument)
                assert isinstance(source, Signal)
                activated = settle(source, node).activated(known, node.name)
                reader.give(node, Signal(activated.step, activated.view.reshape(result.view.shape)))
                del self._functions[output]
