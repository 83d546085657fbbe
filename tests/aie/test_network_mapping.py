"""Networks on the array, against onnxruntime, exact integers and NumPy."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnxruntime
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from twin.aie.fourier import FourierTransform
from twin.aie.mapping import Deployment, parameter_arrays
from twin.aie.settings import AieSettings
from twin.aie.simulation import Simulation
from twin.models import network as n
from twin.models.errors import InputError
from twin.models.forward import forward
from twin.networks import read_onnx, write_onnx
from twin.networks.calorimeter import score, synthetic_events, train_detector
from twin.networks.quantizing import quantized


def normal(rng, *shape):
    return (rng.standard_normal(shape) / np.sqrt(np.prod(shape[1:]) or 1)).astype(np.float32)


def perceptron(rng, widths, activation="relu"):
    pairs = enumerate(pairwise(widths))
    return n.Network(
        tuple(n.Dense(normal(rng, b, a), normal(rng, b) / 4, activation, name=f"d{i}") for i, (a, b) in pairs)
    )


def gru(rng, inputs, hidden, pytorch=False):
    w, u = (normal(rng, 3 * hidden, size).reshape(3, hidden, size) for size in (inputs, hidden))
    return n.Gru(w, u, normal(rng, 3, hidden), normal(rng, hidden) if pytorch else None, pytorch, name="gru")


def random_cnn(rng):
    shape = (int(rng.integers(1, 5)), *rng.integers(6, 11, 2).tolist())
    channels, window = int(rng.choice([3, 8, 20])), rng.integers(1, 4, 2).tolist()
    stride, padding = tuple(rng.integers(1, 3, 2).tolist()), tuple(rng.integers(0, 3, 4).tolist())
    layers = (
        n.Conv(normal(rng, channels, shape[0], *window), normal(rng, channels) / 4, "relu", stride, padding),
        n.Pool(str(rng.choice(["max", "average"])), (2, 2), (int(rng.integers(1, 3)), 2)),
    )
    flat = int(np.prod(n.Network(layers, sample_shape=shape).output_shape))
    return n.Network((*layers, n.Dense(normal(rng, 11, flat), normal(rng, 11))), sample_shape=shape)


def random_settings(rng):
    return AieSettings(
        link=str(rng.choice(["buffer", "stream", "cascade"])),
        dense=str(rng.choice(["columns", "rows"])),
        accumulators=int(rng.choice([1, 2, 4, 7])),
        tiles_per_layer=int(rng.choice([1, 1, 2, 5])),
    )


@pytest.fixture
def by_onnxruntime(tmp_path):
    def run(network, samples):
        write_onnx(network, tmp_path / "model.onnx")
        options = onnxruntime.SessionOptions()
        # Otherwise its 8-bit sums can saturate on processors without VNNI.
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx", options)
        (outputs,) = session.run(None, {"input": samples[:, None] if network.recurrent else samples})
        outputs = outputs[:, 0] if network.recurrent else outputs
        np.testing.assert_allclose(
            forward(read_onnx(tmp_path / "model.onnx"), samples), forward(network, samples), atol=1e-6
        )
        return outputs

    return run


def samples_of(rng, network, count=12):
    return rng.standard_normal((count, *network.input_shape), np.float32)


@pytest.mark.parametrize("seed", range(24))
def test_dense_networks_match_onnxruntime(seed, by_onnxruntime):
    rng = np.random.default_rng(seed)
    activation = ["linear", "relu", "tanh", "sigmoid", "cubic_tanh", "cubic_sigmoid", n.LeakyRelu()][seed % 7]
    network = perceptron(rng, rng.integers(1, 70, rng.integers(2, 5)).tolist(), activation)
    if seed % 4 == 0:
        network = replace(network, layers=(*network.layers, n.Softmax()))
    samples = 3 * samples_of(rng, network)
    outputs, _ = Deployment(network, random_settings(rng)).run(samples)
    np.testing.assert_allclose(outputs, by_onnxruntime(network, samples), atol=5e-6)


@pytest.mark.parametrize("seed", range(10))
def test_float_convolutions_match_onnxruntime(seed, by_onnxruntime):
    network = random_cnn(rng := np.random.default_rng(seed))
    samples = samples_of(rng, network, 3)
    outputs, _ = Deployment(network, random_settings(rng)).run(samples)
    np.testing.assert_allclose(outputs, by_onnxruntime(network, samples), atol=5e-6)


@pytest.mark.parametrize("seed", range(10))
def test_int8_networks_equal_onnxruntime_exactly(seed, by_onnxruntime):
    network = random_cnn(rng := np.random.default_rng(seed))
    samples = samples_of(rng, network)
    network = quantized(network, samples[:2])
    deployment = Deployment(network, random_settings(rng))
    assert {kernel.kind for kernel in deployment.graph.kernels} == {"conv", "pool", "dense"}
    np.testing.assert_array_equal(deployment.run(samples)[0], by_onnxruntime(network, samples))


@pytest.mark.parametrize(
    ("low", "high", "zero"), [(-32768, 32767, 0), (-32768, 32767, 7), (0, 255, 3), (-7, 7, 0)]
)
def test_integer_convolution_and_pooling_equal_integer_arithmetic(low, high, zero):
    rng, span = np.random.default_rng(1), high - low
    shift = span.bit_length() + 1
    weights, bias = rng.integers(-span // 2 + 1, span // 2, (5, 3, 3, 3)), rng.integers(-span, span, 5)
    images = rng.integers(low, high, (40, 3, 6, 6), endpoint=True)
    unit, out = (
        n.Grid(np.array(np.float32(1)), low, high, zero),
        n.Grid(np.array(np.float32(2**shift)), low, high, zero),
    )
    conv = n.Conv(
        *(a.astype(np.float32) for a in (weights, bias)),
        "relu",
        padding=(1, 1, 1, 1),
        weight_grid=replace(unit, zero_point=0),
    )
    network = n.Network(
        (n.Quantize(unit), conv, n.Quantize(out), n.Pool("max", (2, 2), (2, 2))), sample_shape=(3, 6, 6)
    )
    windows = sliding_window_view(np.pad(images - zero, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))
    sums = np.einsum("nchwij,ocij->nohw", windows, weights) + bias[:, None, None]
    expected = np.rint(sums / 2**shift).clip(0, high - zero).reshape(40, 5, 3, 2, 3, 2).max((3, 5))
    assert len(np.unique(expected)) > 5
    np.testing.assert_array_equal(Deployment(network).run(images - zero)[0] / 2**shift, expected)


@pytest.mark.parametrize("widths", [(8, 200, 200, 2), (3000, 10), (900, 43)])
def test_a_layer_that_exceeds_a_tile_is_split_and_sums_in_the_same_order(widths):
    network = perceptron(rng := np.random.default_rng(0), widths)
    deployment, x = Deployment(network), samples_of(rng, network, 2)
    outputs, _ = deployment.run(x)
    for layer in network.layers:
        total = np.tile(layer.bias, (2, 1))
        for column in range(x.shape[1]):
            total += layer.weights[:, column] * x[:, column, None]
        x = np.maximum(total, 0)
    assert deployment.graph.kernels[5].name.endswith("]")
    np.testing.assert_array_equal(outputs, x)
    # The parts work at once: the whole takes far less than their sum.
    work = sum(kernel.program.cycles.total for kernel in deployment.graph.kernels)
    assert deployment.simulation.interval_cycles() - 4 * widths[0] < work / 3


def test_a_bias_between_the_grid_s_values_keeps_its_layer_in_floats():
    grid = n.Grid(np.array(np.float32(0.5)), -8, 7)
    layer = n.Dense(np.float32([[1, -0.5]]), np.float32([0.1]), weight_grid=grid)
    network = n.Network((n.Quantize(grid), layer), sample_shape=(2,))
    assert Deployment(network).run([[1.1, 0.9]])[0].item() == pytest.approx(0.6)


def test_a_grid_with_rules_of_its_own_is_refused():
    class Signs(n.Grid):
        pass

    layer = n.Quantize(Signs(np.array(np.float32(1)), -1, 1), name="sign")
    with pytest.raises(InputError, match=r"'sign' quantises otherwise .* --target finn"):
        Deployment(n.Network((layer,), sample_shape=(2,)))


def test_an_order_that_no_layer_absorbs_gets_a_kernel(by_onnxruntime):
    rng = np.random.default_rng(0)
    layers = (
        *perceptron(rng, (5, 32)).layers,
        n.Reorder(np.arange(32).reshape(2, 4, 4)),
        n.Scale(normal(rng, 32), normal(rng, 32)),
        n.Conv(normal(rng, 3, 2, 2, 2), normal(rng, 3)),
        n.Clip(-np.abs(normal(rng, 27)), np.full(27, np.inf, np.float32)),
        n.Reorder(np.array([20, 3, 3, 9])),
    )
    deployment, samples = Deployment(network := n.Network(layers)), samples_of(rng, network)
    assert [kernel.kind for kernel in deployment.graph.kernels].count("shuffle") == 2
    np.testing.assert_allclose(deployment.run(samples)[0], by_onnxruntime(network, samples), atol=2e-6)


def test_columns_beat_rows_and_accumulators_matter_as_the_thesis_says():
    network = perceptron(np.random.default_rng(0), (64, 64))

    def cycles(**settings):
        return Deployment(network, AieSettings(**settings)).graph.kernels[0].program.cycles.total

    assert 512 < cycles(accumulators=4) < cycles(accumulators=2) < 1024 < cycles(accumulators=1)
    assert cycles(accumulators=8) > cycles(accumulators=4) < cycles(dense="rows")


@pytest.mark.parametrize("pytorch", [False, True])
@pytest.mark.parametrize("mapping", ["rows", "columns", "hybrid"])
@pytest.mark.parametrize(("inputs", "hidden"), [(1, 3), (8, 8), (37, 13), (5, 41)])
def test_grus_match_onnxruntime(inputs, hidden, mapping, pytorch, by_onnxruntime):
    rng = np.random.default_rng(hidden)
    layers = (
        *perceptron(rng, (4, inputs)).layers,
        gru(rng, inputs, hidden, pytorch),
        *perceptron(rng, (hidden, 2), "linear").layers,
    )
    samples = samples_of(rng, network := n.Network(layers), 30)
    outputs, _ = Deployment(network, AieSettings(gru=mapping)).run(samples)
    np.testing.assert_allclose(outputs, by_onnxruntime(network, samples), atol=2e-6)


def test_the_slides_convention_is_the_slides_equations():
    layer = gru(rng := np.random.default_rng(0), 4, 4)
    (wz, wr, wc), (uz, ur, uc), (bz, br, bc) = layer.input_weights, layer.hidden_weights, layer.bias
    h = np.zeros(4)
    for x in (samples := rng.standard_normal((9, 4))):
        z, r = (1 / (1 + np.exp(-(w @ x + u @ h + b))) for w, u, b in ((wz, uz, bz), (wr, ur, br)))
        h = (1 - z) * h + z * np.tanh(wc @ x + uc @ (r * h) + bc)
    np.testing.assert_allclose(Deployment(n.Network((layer,))).run(samples)[0][-1], h, atol=1e-6)


@pytest.mark.parametrize("hidden", range(4, 33, 4))
def test_the_row_gru_takes_9h_plus_4_tiles_within_the_switches_links(hidden):
    simulation = Deployment(n.Network((gru(np.random.default_rng(0), hidden, hidden),))).simulation
    assert len(set(simulation.placement.tiles.values())) == 9 * hidden + 4
    assert all(
        count <= (6 if end[1] > start[1] else 4) for (start, end), count in simulation.routes.links.items()
    )


def test_plain_python_and_compiled_code_time_a_graph_alike():
    graph = Deployment(n.Network((gru(np.random.default_rng(0), 8, 8),))).graph
    plain, compiled = (Simulation(graph, flag).run(5) for flag in (False, True))
    with_data = Simulation(graph).run({"input": np.ones((5, 8))})
    for run in (compiled, with_data):
        assert run.stall_cycles == plain.stall_cycles
        np.testing.assert_array_equal(run.word_cycles["output"], plain.word_cycles["output"])


@pytest.mark.parametrize(("method", "error"), [("exact", 3e-7), ("table", 3e-3), ("polynomial", 0.11)])
@pytest.mark.parametrize("activation", ["tanh", "sigmoid"])
def test_each_way_to_an_activation_has_its_accuracy(activation, method, error):
    network = n.Network((n.Activate(activation),), sample_shape=(8,))
    x = np.concatenate([np.linspace(-20, 20, 8000), [-1e30, 1e30, 0, 1e-30] * 2])
    difference = np.abs(
        Deployment(network, AieSettings(activations=method)).run(x)[0] - forward(network, x)
    ).max()
    assert error / 5 < difference < error


def test_parameters_are_exported_padded_and_by_columns():
    weights = np.arange(20, dtype=np.float32).reshape(10, 2)
    graph = Deployment(
        n.Network((n.Dense(weights, np.ones(10, np.float32)),)), AieSettings(accumulators=1)
    ).graph
    arrays = parameter_arrays(graph)
    assert arrays["dense.bias"].tolist() == [1] * 10 + [0] * 6
    assert arrays["dense.weights"].reshape(4, 8).tolist() == [
        [0, 2, 4, 6, 8, 10, 12, 14], [1, 3, 5, 7, 9, 11, 13, 15], [16, 18, *[0] * 6], [17, 19, *[0] * 6],
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("layer", "shape", "message"),
    [
        (
            n.Dense(np.zeros((2000, 2000), np.float32), np.zeros(2000)),
            (2000,),
            "18,892,800 more than the 13,107,200",
        ),
        (
            n.Conv(np.zeros((64, 64, 3, 3), np.float32), np.zeros(64)),
            (64, 3, 3),
            "bytes of data memory, .* more than the 131,072",
        ),
        (
            n.Conv(np.zeros((32, 8, 3, 3), np.float32), np.zeros(32)),
            (8, 200, 200),
            "vector operations in the simulator",
        ),
    ],
)
def test_a_network_that_does_not_fit_is_refused(layer, shape, message):
    with pytest.raises(InputError, match=message):
        Deployment(n.Network((layer,), sample_shape=shape))


@pytest.mark.parametrize(
    ("length", "chunks", "bins"), [(64, 1, None), (1024, 4, range(100, 131)), (120, 5, None)]
)
def test_the_chunked_transform_matches_numpy(length, chunks, bins):
    transform = FourierTransform(length, chunks, bins)
    samples = np.random.default_rng(0).standard_normal(3 * length)
    windows = sliding_window_view(np.pad(samples, (length, 0)), length)[transform.chunk :: transform.chunk]
    np.testing.assert_allclose(
        transform(samples), np.fft.fft(windows)[:, transform.bins], atol=2e-6 * length**0.5
    )


def test_the_calorimeter_detector_finds_showers_in_int8_on_the_array():
    events = synthetic_events(100, seed=1)
    network = quantized(train_detector(), events.images)
    outputs, _ = Deployment(network).run(events.images)
    np.testing.assert_array_equal(outputs, forward(network, events.images))
    result = score(events, outputs)
    assert min(result["efficiency"], result["purity"]) > 0.95
    assert result["distance_towers"] < 0.6
