"""The finn target against QONNX's own execution of the same files."""

import numpy as np
import onnx
import pytest

import twin
from twin.infer import finn, hls
from twin.models.errors import InputError
from twin.models.fabric.grids import ROUNDING_MODES, Bipolar
from twin.models.fabric.topologies import finn_topology
from twin.models.network import Conv, Dense, Pool, Quantize


class Chain:
    """Writes a QONNX file, node after node."""

    def __init__(self, samples):
        self.samples, self.nodes, self.constants, self.signal = samples.astype(np.float32), [], [], "x"
        self.generator = np.random.default_rng(3)

    def node(self, op, *inputs, **attributes):
        names = []
        for each in inputs:
            if not isinstance(each, str):
                self.constants.append(
                    onnx.numpy_helper.from_array(np.asarray(each, "f"), f"c{len(self.constants)}")
                )
            names.append(each if isinstance(each, str) else self.constants[-1].name)
        domain = "qonnx.custom_op.general" if "Quant" in op or op == "MultiThreshold" else ""
        name = f"{op}{len(self.nodes)}"
        self.nodes.append(
            onnx.helper.make_node(op, names, [f"{name}_out"], name, domain=domain, **attributes)
        )
        return f"{name}_out"

    def then(self, op, *inputs, **attributes):
        self.signal = self.node(op, self.signal, *inputs, **attributes)

    def quant(self, source, bits, scale, zero_point=0, signed=1, narrow=0, mode="ROUND"):
        if bits == 1 and signed:
            return self.node("BipolarQuant", source, scale)
        return self.node(
            "Quant", source, scale, zero_point, bits, signed=signed, narrow=narrow, rounding_mode=mode
        )

    def activation(self, *arguments, **options):
        self.signal = self.quant(self.signal, *arguments, **options)

    def weights(self, shape, bits, scale):
        return self.quant(
            self.generator.uniform(-1, 1, shape) * scale * 2 ** (bits - 1), bits, scale, narrow=1
        )

    def dense(self, inputs, outputs, bits, scale):
        self.then("MatMul", self.node("Transpose", self.weights((outputs, inputs), bits, scale), perm=[1, 0]))

    def batch_norm(self, channels, deviation):
        gain, offset, mean = self.generator.normal(size=(3, channels))
        self.then("BatchNormalization", gain, offset / 3, mean, np.full(channels, deviation**2))

    def save(self, path):
        source = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.samples.shape)
        result = onnx.helper.make_tensor_value_info(self.signal, onnx.TensorProto.FLOAT, None)
        graph = onnx.helper.make_graph(self.nodes, "chain", [source], [result], self.constants)
        opsets = [onnx.helper.make_opsetid("", 13), onnx.helper.make_opsetid("qonnx.custom_op.general", 1)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
        return path

    def executed_by_qonnx(self, path):
        from qonnx.core.modelwrapper import ModelWrapper
        from qonnx.core.onnx_exec import execute_onnx
        from qonnx.transformation.infer_shapes import InferShapes

        return execute_onnx(ModelWrapper(str(path)).transform(InferShapes()), {"x": self.samples})[
            self.signal
        ]


def drawn(*shape):
    return np.random.default_rng(4).uniform(-1, 1, shape)


def perceptron(bits):
    chain = Chain(drawn(20_000, 24))
    chain.then("Mul", 2)
    chain.then("Sub", 0.5)
    for inputs, outputs in ((24, 32), (32, 16)):
        chain.activation(bits, 0.5)
        chain.dense(inputs, outputs, bits, 2.0 ** np.random.default_rng(5).integers(-3, 0, (outputs, 1)))
        chain.batch_norm(outputs, bits)
    chain.activation(bits, 0.5)
    chain.dense(16, 10, bits, 0.25)
    chain.then("Add", drawn(10))
    return chain


def convolution():
    chain = Chain(drawn(500, 3, 13, 11))
    chain.activation(8, 2**-7)
    chain.then("Conv", chain.weights((8, 3, 3, 3), 2, 1), pads=[1, 2, 0, 1])
    chain.then("MaxPool", kernel_shape=[2, 2], strides=[2, 2])
    chain.batch_norm(8, 2)
    chain.activation(3, 0.25, zero_point=3, signed=0)
    chain.then("Conv", chain.weights((6, 8, 2, 3), 4, 0.125), drawn(6), strides=[1, 2], pads=[1, 1, 1, 1])
    chain.batch_norm(6, 2)
    chain.then("MaxPool", kernel_shape=[2, 1], strides=[1, 1])
    chain.then("Relu")
    chain.activation(4, 0.125, signed=0, narrow=1)
    chain.then("AveragePool", kernel_shape=[2, 2], strides=[2, 1])
    chain.then("Transpose", perm=[0, 2, 3, 1])
    chain.then("Flatten")
    chain.dense(6 * 3 * 2, 4, 3, 0.5)
    return chain


def every_rounding():
    chain = Chain(np.rint(drawn(2000, 6) * 40) / 16)
    for mode in ROUNDING_MODES:
        chain.activation(6, 0.125, zero_point=1, mode=mode)
        chain.dense(6, 6, 2, 0.5)
    return chain


def uneven_scales():
    chain = Chain(drawn(2000, 10))
    chain.activation(6, 0.037)
    chain.dense(10, 12, 5, 0.061)
    chain.then("Tanh")
    chain.activation(5, 0.071)
    chain.dense(12, 8, 4, 0.113)
    chain.activation(7, 0.043)
    return chain


def streamlined():
    chain = Chain(np.rint(drawn(2000, 3, 4, 4) * 256) / 256)
    chain.then("MultiThreshold", np.sort(drawn(3, 7)), out_dtype="INT3", out_bias=-4.0)
    chain.then("Conv", np.rint(3 * drawn(5, 3, 2, 2)))
    chain.then("Transpose", perm=[0, 2, 3, 1])
    chain.then("MultiThreshold", np.sort(np.rint(20 * drawn(5, 3))), out_dtype="UINT2", data_layout="NHWC")
    chain.then("Flatten")
    chain.then("MatMul", np.sign(drawn(45, 4)))
    return chain


def bundled(name, bits):
    network = finn_topology(name, (bits, bits))
    chain = Chain(drawn(6, *network.input_shape))
    for layer in network.layers:
        if isinstance(layer, Quantize):
            chain.activation(layer.grid.bits, layer.grid.scale, narrow=not isinstance(layer.grid, Bipolar))
        elif isinstance(layer, Conv | Dense):
            weights = chain.quant(layer.weights, bits, layer.weight_grid.scale, narrow=1)
            if isinstance(layer, Dense):
                chain.then("Flatten")
                chain.then("Gemm", weights, transB=1)
            else:
                chain.then("Conv", weights)
        elif isinstance(layer, Pool):
            chain.then("MaxPool", kernel_shape=layer.window, strides=layer.stride)
    return chain


CASES = {
    "1 bit": lambda: perceptron(1),
    "2 bits": lambda: perceptron(2),
    "4 bits": lambda: perceptron(4),
    "convolution": convolution,
    "rounding": every_rounding,
    "uneven scales": uneven_scales,
    "streamlined": streamlined,
    "tfc": lambda: bundled("tfc", 4),
    "cnv": lambda: bundled("cnv", 1),
}


@pytest.mark.parametrize("case", CASES)
def test_outputs_equal_qonnx(case, tmp_path):
    chain = CASES[case]()
    path = chain.save(tmp_path / "model.onnx")
    result = finn.infer(path, chain.samples, finn.Options())
    np.testing.assert_array_equal(result.outputs.astype(np.float32), chain.executed_by_qonnx(path))
    assert result.summary["quantised_here"] == []
    assert len(np.unique(result.outputs)) > 10


@pytest.mark.parametrize("case", ["rounding", "streamlined"])
def test_a_wide_hls_core_computes_a_quantised_file_exactly(case, tmp_path):
    chain = CASES[case]()
    path = chain.save(tmp_path / "model.onnx")
    outputs = hls.infer(path, chain.samples, hls.Options(precision="ap_fixed<32,10>")).outputs
    np.testing.assert_array_equal(outputs, chain.executed_by_qonnx(path))


@pytest.mark.parametrize(
    ("quantiser", "message"),
    [
        ({"bits": 4, "scale": [0.5, 0.25, 1]}, "a scale for each channel"),
        ({"bits": 4, "scale": -1}, "has the scale -1"),
        ({"bits": 4.5, "scale": 1}, r"bit width \[4.5\]"),
        ({"bits": 31, "scale": 1}, "has 31 bits"),
        ({"bits": 4, "scale": 1, "mode": "SIDEWAYS"}, "rounding mode SIDEWAYS"),
    ],
)
def test_a_quantiser_that_hardware_cannot_have_is_named(quantiser, message, tmp_path):
    chain = Chain(drawn(2, 3))
    chain.activation(**quantiser)
    with pytest.raises(InputError, match=f"node 'Quant0'.*{message}"):
        finn.infer(chain.save(tmp_path / "model.onnx"), None, finn.Options())


def test_a_qonnx_policy_runs_in_the_loop_as_qonnx_executes_it(tmp_path):
    def policy(samples):
        chain = Chain(samples)
        chain.activation(8, 2**-7)
        chain.dense(4, 6, 3, 0.25)
        chain.then("Relu")
        chain.activation(4, 2**-4, signed=0)
        chain.dense(6, 1, 3, 0.25)
        return chain, chain.save(tmp_path / f"{len(samples)}.onnx")

    run = twin.run(twin.load("betatron-finn", {"controller.weights": str(policy(drawn(1, 4))[1])}))
    chain, path = policy(np.lib.stride_tricks.sliding_window_view(np.pad(run.sample, (3, 0)), 4)[:, ::-1])
    np.testing.assert_array_equal(run.action, chain.executed_by_qonnx(path).ravel())
    assert run.action.std() > 0.01


def test_a_bipolar_image_cannot_be_padded_with_zeros(tmp_path):
    chain = Chain(drawn(2, 1, 4, 4))
    chain.activation(1, 1)
    chain.then("Conv", chain.weights((2, 1, 3, 3), 1, 1), pads=[1, 1, 1, 1])
    with pytest.raises(InputError, match="Layer 'Conv2' pads with zeros"):
        finn.infer(chain.save(tmp_path / "model.onnx"), None, finn.Options())
