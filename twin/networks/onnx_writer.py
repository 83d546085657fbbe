"""Writes a network as standard ONNX operators."""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import ArrayLike

from twin.models import network as n
from twin.models.errors import InputError
from twin.output import replacing
from twin.seals import sealed_onnx

_SIXTEEN_BITS = (onnx.TensorProto.INT16, onnx.TensorProto.UINT16)
_JOINS = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "maximum": "Max", "minimum": "Min"}


def write(network: n.Network, path: Path) -> None:
    """The input is (batch, ...), or for a recurrent network (steps, batch, features)."""
    writer, shape = _Writer(network.recurrent), network.input_shape
    for layer in network.all_layers():
        writer.add(layer, shape)
        shape = layer.output_shape(shape)
    writer.nodes[-1].output[0] = "output"
    rows = ["steps", "batch"] if network.recurrent else ["batch"]
    ends = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [*rows, *sizes])
        for name, sizes in (("input", network.input_shape), ("output", shape))
    ]
    graph = onnx.helper.make_graph(writer.nodes, "network", ends[:1], ends[1:], writer.constants)
    # Only 16-bit integers and GELU need the newer operators, which fewer tools read.
    wide = any(tensor.data_type in _SIXTEEN_BITS for tensor in writer.constants)
    opset, ir_version = (21, 10) if wide or any(node.op_type == "Gelu" for node in writer.nodes) else (17, 8)
    opsets = [onnx.helper.make_opsetid("", opset)]
    model = onnx.helper.make_model(
        graph, opset_imports=opsets, ir_version=ir_version, producer_name="kingfisher-twin"
    )
    with replacing(path) as partial:
        partial.write_bytes(sealed_onnx(model.SerializeToString()))


class _Writer:
    def __init__(self, recurrent: bool) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._signal, self._rows = "input", [0] * (1 + recurrent)
        self._input_grid: n.Grid | None = None
        self._kept: dict[int, str] = {}
        self._names: set[str] = set()

    def add(self, layer: n.Layer, shape: n.Shape) -> None:
        if isinstance(layer, n.Dense | n.Softmax | n.Reorder | n.Gru | n.Join) and len(shape) > 1:
            self._apply("Reshape", self._constant([*self._rows, -1], "int64"))
        match layer:
            case n.Dense() if len(self._rows) == 1:
                self._apply("Gemm", *self._parameters(layer), label=layer.name, transB=1)
            case n.Dense():
                self._apply("MatMul", self._constant(layer.weights.T), label=layer.name)
                self._apply("Add", self._constant(layer.bias))
            case n.Conv():
                self._apply(
                    "Conv",
                    *self._parameters(layer),
                    label=layer.name,
                    strides=layer.stride,
                    pads=layer.padding,
                )
            case n.Pool():
                kind = "MaxPool" if layer.kind == "max" else "AveragePool"
                self._apply(kind, label=layer.name, kernel_shape=layer.window, strides=layer.stride)
            case n.Gru():
                self._gru(layer)
            case n.Scale():
                if (layer.factor != 1).any() or not layer.offset.any():
                    self._apply("Mul", self._constant(layer.factor.reshape(shape)))
                if layer.offset.any():
                    self._apply("Add", self._constant(layer.offset.reshape(shape)))
            case n.Clip():
                self._apply("Max", self._constant(layer.low.reshape(shape)), label=layer.name)
                self._apply("Min", self._constant(layer.high.reshape(shape)))
            case n.Softmax():
                self._apply("Softmax", label=layer.name)
                self._apply("Reshape", self._constant([*self._rows, *shape], "int64"))
            case n.Quantize() if type(layer.grid) is n.Grid:
                self._quantize(layer.grid, layer.name)
            case n.Reorder():
                self._apply("Gather", self._constant(layer.indices, "int64"), axis=len(self._rows))
            case n.LayerNorm() if layer.centred:
                self._reshape(-1, layer.span)
                ones = self._constant(np.ones(layer.span))
                self._apply("LayerNormalization", ones, label=layer.name, epsilon=layer.epsilon)
                self._reshape(*shape)
            case n.Append() if np.ptp(layer.values) == 0:
                self._reshape(-1)
                pads = self._constant([*self._rows, 0, *self._rows, len(layer.values)], "int64")
                self._apply("Pad", pads, self._constant(layer.values[0]), label=layer.name)
            case n.Keep():
                self._kept[layer.slot] = self._node(
                    "Reshape", self._signal, self._constant([*self._rows, -1], "int64")
                )
                self._apply("Identity")
            case n.Recall() if not isinstance(layer, n.Previous):
                self._signal = self._kept[layer.slot]
                self._reshape(*layer.shape)
            case n.Join() if layer.kind == "concatenate":
                self._apply("Concat", self._kept[layer.slot], label=layer.name, axis=len(self._rows))
            case n.Join():
                self._apply(_JOINS[layer.kind], self._kept[layer.slot], label=layer.name)
                self._reshape(*shape)
            case n.Activate():
                pass
            case _:
                raise InputError(
                    f"The layer '{layer.name}' is {n.described(layer)}, which cannot be written as ONNX."
                )
        if isinstance(layer, n.Dense | n.Conv | n.Activate):
            self._activate(layer.activation)
        if not isinstance(layer, n.Reorder | n.Pool):
            self._input_grid = layer.grid if isinstance(layer, n.Quantize) else None

    def _reshape(self, *shape: int) -> None:
        self._apply("Reshape", self._constant([*self._rows, *shape], "int64"))

    def _curve(self, curve: n.Curve) -> None:
        x = self._signal
        if curve.kind == "elu":
            self._apply("Selu", alpha=curve.alpha, gamma=curve.gamma)
        elif curve.kind.startswith("gelu"):
            self._apply("Gelu", approximate="tanh" if curve.kind == "gelu_tanh" else "none")
        elif curve.kind in ("silu", "mish"):
            for operator in ["Sigmoid"] if curve.kind == "silu" else ["Softplus", "Tanh"]:
                self._apply(operator)
            self._apply("Mul", x)
        else:
            self._apply(curve.kind.capitalize())

    def _activate(self, activation: n.AnyActivation) -> None:
        if isinstance(activation, n.LeakyRelu):
            self._apply("LeakyRelu", alpha=activation.slope)
        elif isinstance(activation, n.Curve):
            self._curve(activation)
        elif activation.startswith("cubic"):
            limit, offset, slope, cube = n.CUBICS[activation]
            x = self._apply("Clip", self._constant(-limit), self._constant(limit))
            line = self._node("Add", self._node("Mul", x, self._constant(slope)), self._constant(offset))
            self._apply("Mul", x)
            self._apply("Mul", x)
            self._apply("Mul", self._constant(cube))
            self._apply("Add", line)
        elif activation != "linear":
            self._apply(activation.capitalize())

    def _parameters(self, layer: n.Dense | n.Conv) -> tuple[str, str]:
        if not (grid := layer.weight_grid):
            return self._constant(layer.weights), self._constant(layer.bias)
        weights = self._dequantized(
            grid.integers(layer.weights), grid.integer_type, grid.scale, grid.zero_point
        )
        if not self._input_grid:
            return weights, self._constant(layer.bias)
        scale = self._input_grid.scale * grid.scale
        return weights, self._dequantized(np.rint(layer.bias / scale.astype(np.float64)), "int32", scale, 0)

    def _dequantized(self, integers: ArrayLike, dtype: str, scale: n.Floats, zero: int) -> str:
        zeros = self._constant(np.full(np.shape(scale), zero), dtype)
        return self._node(
            "DequantizeLinear", self._constant(integers, dtype), self._constant(scale), zeros, axis=0
        )

    def _quantize(self, grid: n.Grid, name: str) -> None:
        dtype = grid.integer_type
        if (grid.low, grid.high) != (np.iinfo(dtype).min, np.iinfo(dtype).max):
            self._apply(
                "Clip",
                *(self._constant((end - grid.zero_point) * grid.scale) for end in (grid.low, grid.high)),
            )
        units = self._constant(grid.scale), self._constant(grid.zero_point, dtype)
        self._apply("QuantizeLinear", *units, label=name)
        self._apply("DequantizeLinear", *units)

    def _gru(self, layer: n.Gru) -> None:
        # ONNX's update gate keeps the state, and sigmoid(-a) is 1 - sigmoid(a).
        signs = np.array([1 if layer.update_keeps_state else -1, 1, 1], np.float32)[:, None]
        w, u = (
            (weights * signs[..., None]).reshape(1, 3 * layer.hidden, -1)
            for weights in (layer.input_weights, layer.hidden_weights)
        )
        biases = np.stack([layer.bias * signs, np.zeros_like(layer.bias)])
        if after := layer.candidate_hidden_bias is not None:
            biases[1, 2] = layer.candidate_hidden_bias
        arrays = map(self._constant, (w, u, biases.reshape(1, -1)))
        self._apply(
            "GRU", *arrays, label=layer.name, hidden_size=layer.hidden, linear_before_reset=int(after)
        )
        self._apply("Squeeze", self._constant([1], "int64"))

    def _constant(self, values: ArrayLike, dtype: str = "float32") -> str:
        self.constants.append(
            onnx.numpy_helper.from_array(np.asarray(values).astype(dtype), f"c{len(self.constants)}")
        )
        return self.constants[-1].name

    def _node(
        self, kind: str, *inputs: str, label: str = "", **attributes: int | float | str | tuple[int, ...]
    ) -> str:
        number = len(self.nodes)
        taken = not label or label in self._names
        name = f"{label or kind.lower()} {number}" if taken else label
        self._names.add(name)
        self.nodes.append(
            onnx.helper.make_node(kind, inputs, [f"t{number}"], name, None, None, None, **attributes)
        )
        return f"t{number}"

    def _apply(
        self, kind: str, *inputs: str, label: str = "", **attributes: int | float | str | tuple[int, ...]
    ) -> str:
        self._signal = self._node(kind, self._signal, *inputs, label=label, **attributes)
        return self._signal
