"""Branches, states and windows, and files that are easy to misread."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper
from torch import nn

import twin
from twin.aie.mapping import Deployment
from twin.aie.plan_arithmetic import operations_of
from twin.aie.plan_arithmetic import run as run_operations
from twin.infer import infer
from twin.models import network as n
from twin.models.errors import InputError
from twin.models.forward import forward
from twin.networks import read_onnx, write_onnx
from twin.networks.quantizing import quantized

pytestmark = pytest.mark.filterwarnings("ignore")
FILES = Path(__file__).parent / "files"
SURVEY = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "survey_onnx.py"))


class Function(nn.Module):
    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, *inputs):
        return self.function(*self.parts, *inputs)


@pytest.fixture
def exported(tmp_path):
    torch.manual_seed(0)

    def export(module, *inputs, **options):
        torch.onnx.export(module.eval(), inputs, tmp_path / "model.onnx", dynamo=False, **options)
        return tmp_path / "model.onnx"

    return export


def by_onnxruntime(path, samples):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: samples})[0]


def in_the_loop(path, scenario="betatron", engine=None):
    return twin.run(twin.load(scenario, {"controller.weights": str(path), "episode.steps": 300}), engine)


def windows(samples, length):
    """Oldest first."""
    return sliding_window_view(np.pad(samples, (length - 1, 0)), length).copy()


@pytest.mark.parametrize("seed", range(12))
def test_every_target_agrees_with_onnxruntime_on_a_random_graph(seed, tmp_path):
    errors = SURVEY["graph_errors"](seed, tmp_path / "model.onnx")
    assert errors["hls"] is not None
    assert all(error is None or error <= 1 for error in errors.values()), errors


def test_onnx_s_node_tests_pass_or_are_refused(tmp_path):
    cases = SURVEY["node_cases"](
        ["Gemm", "Conv", "LSTM", "GRU", "Pad", "Concat", "Selu", "QuantizeLinear", "Slice"]
    )
    outcomes = [SURVEY["node_outcome"](case, tmp_path / "model.onnx") for case in cases]
    assert "wrong" not in outcomes
    assert outcomes.count("passes") >= 25


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize(
    "middle",
    [
        nn.ELU(0.5),
        nn.SELU(),
        nn.SiLU(),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.Softplus(),
        nn.Mish(),
        nn.LayerNorm(16),
    ],
    ids=str,
)
def test_common_layers_run_on_the_array_however_they_are_spelt(middle, opset, exported):
    module, x = nn.Sequential(nn.Linear(8, 16), middle, nn.Linear(16, 1)), 4 * torch.randn(20, 8)
    result = infer(exported(module, x[:1], opset_version=opset), "aie", x.numpy())
    np.testing.assert_allclose(result.outputs, module(x).detach(), atol=3e-6)
    assert isinstance(middle, nn.LayerNorm) or result.summary["tiles"] == 2


@pytest.mark.parametrize("kind", ["elu", "silu", "gelu", "gelu_tanh", "softplus", "mish", "softsign", "erf"])
def test_the_array_s_curves_hold_far_from_zero_too(kind, tmp_path):
    network = n.Network((n.Activate(n.Curve(kind)),), sample_shape=(8,))
    x = (
        np.concatenate([np.linspace(-25, 25, 2000), [-1e6, 1e6, 0, 1e-30] * 2])
        .astype(np.float32)
        .reshape(-1, 8)
    )
    write_onnx(network, tmp_path / "model.onnx")
    np.testing.assert_allclose(forward(network, x), by_onnxruntime(tmp_path / "model.onnx", x), 1e-6, 2e-6)
    np.testing.assert_allclose(Deployment(network).run(x)[0], forward(network, x), 1e-6, 3e-6)


@pytest.mark.parametrize("variant", ["spare input", "concat", "large batch"])
def test_what_does_not_change_a_plain_network_is_no_obstacle(variant, tmp_path):
    rng, batch = np.random.default_rng(0), 1_200_000 if variant == "large batch" else "batch"
    a, b, x = (rng.standard_normal(shape).astype("f4") for shape in ((8, 16), (16, 1), (4, 8)))
    first = helper.make_node("Concat", ["obs"], ["o"], axis=1)
    if variant != "concat":
        first = helper.make_node("Reshape", ["obs", "shape"], ["o"])
    steps = [
        ("MatMul", "o a", "p"),
        ("Tanh", "p", "q"),
        ("MatMul", "q b", "act"),
        ("Identity", "memory", "kept"),
    ]
    nodes = [first, *(helper.make_node(op, inputs.split(), [output]) for op, inputs, output in steps)]
    shapes = {"memory": [batch], "obs": [batch, 8], "act": [batch, 1], "kept": [batch]}
    ends = [helper.make_tensor_value_info(name, 1, shape) for name, shape in shapes.items()]
    constants = {"a": a, "b": b, "shape": np.array([-1 if batch == "batch" else batch, 8])}
    initializers = [numpy_helper.from_array(values, name) for name, values in constants.items()]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "", ends[:2], ends[2:], initializers)), tmp_path / "m.onnx"
    )
    np.testing.assert_allclose(infer(tmp_path / "m.onnx", "aie", x).outputs, np.tanh(x @ a) @ b, atol=1e-5)


@pytest.mark.parametrize("name", ["channels_last_conv", "channels_last_pool"])
def test_channels_last_operators_give_what_qonnx_computes(name):
    from qonnx.core.modelwrapper import ModelWrapper
    from qonnx.core.onnx_exec import execute_onnx

    network = read_onnx(path := FILES / f"{name}.onnx")
    x = np.random.default_rng(0).standard_normal((1, *network.input_shape), np.float32)
    (expected,) = execute_onnx(ModelWrapper(str(path)), {"global_in": x}).values()
    np.testing.assert_allclose(Deployment(network).run(x)[0], expected, atol=1e-5, strict=True)


def test_four_bit_integers_saturate_as_in_onnxruntime():
    x = 3 * np.random.default_rng(0).standard_normal((2, 4), np.float32)
    expected = by_onnxruntime(FILES / "q_int4.onnx", x)
    np.testing.assert_allclose(infer(FILES / "q_int4.onnx", "aie", x).outputs, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"), [("bn_train", "training_mode = 1"), ("castlike", "to the type int")]
)
def test_an_attribute_that_is_not_honoured_is_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        read_onnx(FILES / f"{name}.onnx")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda node: node.attribute.append(helper.make_attribute("leak", 0.5)), "attribute leak = 0.5"),
        (lambda node: setattr(node, "domain", "org.example"), "domain 'org.example'"),
        (lambda node: node.input.append(node.input[0]), "as its input 1"),
    ],
)
def test_so_is_any_unknown_attribute_domain_or_input(change, cause, exported):
    model = onnx.load(path := exported(nn.Sequential(nn.Linear(4, 4), nn.ReLU()), torch.zeros(1, 4)))
    change(model.graph.node[-1])
    onnx.save(model, path)
    with pytest.raises(InputError, match=cause):
        read_onnx(path)


def test_a_second_observation_is_not_taken_for_a_state(exported):
    path = exported(
        Function(lambda d, x, goal: d(x) + goal, nn.Linear(4, 4)), torch.zeros(1, 4), torch.zeros(1, 4)
    )
    with pytest.raises(InputError, match="Give the model one observation"):
        read_onnx(path)


def test_a_branching_policy_acts_in_the_loop_on_both_engines(exported):
    parts = nn.Linear(8, 16), nn.Sequential(nn.LayerNorm(16), nn.Linear(16, 16), nn.GELU()), nn.Linear(24, 1)
    module = Function(lambda a, b, c, x: c(torch.cat([(h := a(x)) + b(h), x], 1)), *parts)
    path = exported(module, torch.zeros(1, 8))
    run = in_the_loop(path)
    assert run.summary["dropped"] == 0
    expected = module(torch.tensor(windows(run.sample, 8)[:, ::-1].copy())).detach().ravel()
    np.testing.assert_allclose(run.action, expected, atol=1e-5)
    np.testing.assert_array_equal(in_the_loop(path, engine="event").action, run.action)
    fabric = in_the_loop(path, "betatron-hls")
    expected = module(torch.tensor(windows(fabric.sample, 8)[:, ::-1].copy())).detach().ravel()
    np.testing.assert_allclose(fabric.action, expected, atol=0.05)


@pytest.mark.parametrize("width", [1, 5, 16, 21])
@pytest.mark.parametrize("in_integers", [False, True])
def test_the_loop_s_vectors_give_the_array_s_bits(width, in_integers):
    generator = np.random.default_rng(width)

    def dense(inputs, activation="linear"):
        return n.Dense(
            *(generator.standard_normal(shape, "f4") for shape in ((width, inputs), width)), activation
        )

    middle = (n.Keep(0), dense(width, n.Curve("gelu")), n.Join("subtract", 0, width))
    network = n.Network((dense(9, "relu"), *(() if in_integers else middle), dense(width, "relu")))
    x = generator.standard_normal((6, 9), "f4")
    network = quantized(network, x, 16) if in_integers else network
    operations, outputs = operations_of(network, "exact"), np.empty((6, width), "f4")
    for sample, output in zip(x, outputs, strict=True):
        run_operations(operations, sample, output)
    np.testing.assert_array_equal(outputs, Deployment(network).run(x)[0])


def test_a_windowed_gru_is_a_function_of_its_window():
    run = in_the_loop(FILES / "window_gru.onnx", "betatron-gru")
    exact = twin.load(
        "betatron", {"controller.weights": str(FILES / "window_gru.onnx"), "episode.steps": 300}
    )
    # The scenario's tables stand in for tanh and the sigmoid.
    for each, tolerance in ((run, 3e-3), (twin.run(exact), 1e-6)):
        steps = windows(each.sample, 8)[::10, None, :, None]
        expected = [by_onnxruntime(FILES / "window_gru.onnx", window).item() for window in steps]
        np.testing.assert_allclose(each.action[::10], expected, atol=tolerance)


@pytest.mark.parametrize("layer", [nn.GRU, nn.LSTM])
@pytest.mark.parametrize(
    "meaning", ["one step", "every step of a window", "state in and out", "open time axis"]
)
def test_a_recurrent_export_keeps_its_meaning_in_the_loop(meaning, layer, exported):
    recurrent, head, streams = layer(2, 5), nn.Linear(5, 1), meaning in ("state in and out", "open time axis")
    module, steps = Function(lambda r, d, x: d(r(x)[0]), recurrent, head), 3 if "window" in meaning else 1
    if meaning == "state in and out":
        state = torch.zeros(1, 1, 5) if layer is nn.GRU else (torch.zeros(1, 1, 5), torch.zeros(1, 1, 5))
        stateful = Function(lambda r, d, x, h: (d((result := r(x, h))[0]), result[1]), recurrent, head)
        path = exported(stateful, torch.zeros(1, 1, 2), state)
    else:
        axes = {"x": {0: "time"}} if streams else {}
        path = exported(module, torch.zeros(steps, 1, 2), input_names=["x"], dynamic_axes=axes)
    run = in_the_loop(path)
    observations = windows(run.sample, 2)[:, ::-1]
    padded = np.pad(observations, ((steps - 1, 0), (0, 0)))
    x = observations[:, None] if streams else sliding_window_view(padded, steps, axis=0).transpose(2, 0, 1)
    outputs = module(torch.tensor(x.copy())).detach()
    np.testing.assert_allclose(run.action, (outputs if streams else outputs[-1]).ravel(), atol=2e-6)


def test_a_cell_of_any_operators_carries_its_states_on_the_array(exported):
    cell, steps, state = nn.LSTMCell(5, 6), torch.randn(9, 5), (torch.zeros(1, 6), torch.zeros(1, 6))
    result = infer(exported(cell, steps[:1], state), "aie", steps.numpy())
    for step in steps:
        state = cell(step[None], state)
    np.testing.assert_allclose(result.outputs[-1:], state[0].detach(), atol=1e-6)
    assert len(result.summary["notes"]) == 2


@pytest.mark.parametrize(
    "make",
    [
        lambda: Function(
            lambda r, d, x: d(r(x)[0][:, -1]), nn.LSTM(2, 4, 2, batch_first=True), nn.Linear(4, 2)
        ),
        lambda: Function(lambda r, x: r(x)[0][:, 0], nn.GRU(2, 3, batch_first=True, bidirectional=True)),
        lambda: Function(lambda c, r, x: r(c(x).permute(2, 0, 1))[1][0], nn.Conv1d(4, 3, 1), nn.GRU(3, 3)),
        lambda: Function(lambda r, x: r(x.reshape(3, 8, 1))[0][:, -1], nn.RNN(1, 3, batch_first=True)),
    ],
)
def test_recurrent_layers_anywhere_in_a_model_give_its_outputs(make, exported):
    module, x = make(), torch.randn(3, 4, 2)
    path = exported(module, x)
    for target, settings, tolerance in (("aie", {}, 1e-6), ("hls", {"bits": 20}, 0.02)):
        np.testing.assert_allclose(
            infer(path, target, x.numpy(), settings).outputs, module(x).detach(), atol=tolerance
        )


def test_a_long_window_s_weights_grow_only_with_its_length(exported):
    module, x = (
        Function(lambda r, x: r(x)[0][:, -1], nn.LSTM(2, 3, 2, batch_first=True)),
        torch.randn(2, 70, 2),
    )
    network = read_onnx(exported(module, x), unroll=True)
    np.testing.assert_allclose(forward(network, x), module(x).detach(), atol=1e-6)
    assert max(layer.weights.size for layer in network.layers if isinstance(layer, n.Dense)) == 3 * (3 + 3)


def test_a_state_that_is_changed_between_steps_is_refused(exported):
    module = Function(
        lambda r, d, x, h: (d((result := r(x, h))[0]), result[1] / 2), nn.GRU(2, 5), nn.Linear(5, 1)
    )
    with pytest.raises(InputError, match="is not the recurrent layer's own"):
        read_onnx(exported(module, torch.zeros(1, 1, 2), torch.zeros(1, 1, 5)))


def test_a_root_of_some_elements_ignores_the_others(exported):
    module, x = Function(lambda d, x: d(x[:, :2].sqrt()), nn.Linear(2, 1)), torch.tensor([[1.0, 4, -1]])
    np.testing.assert_allclose(forward(read_onnx(exported(module, x)), x), module(x).detach(), atol=1e-6)


def test_the_newer_exporter_s_spellings_are_read_too(tmp_path):
    middles = [nn.Softplus(), nn.SiLU(), nn.GELU("tanh"), nn.Mish(), nn.Softplus(2), nn.SELU(), nn.RMSNorm(4)]
    module = nn.Sequential(*(each for middle in middles for each in (nn.Linear(4, 4), middle))).eval()
    torch.onnx.export(module, (x := 5 * torch.randn(9, 4),), tmp_path / "model.onnx", verbose=False)
    np.testing.assert_allclose(forward(read_onnx(tmp_path / "model.onnx"), x), module(x).detach(), atol=2e-6)


def test_a_choice_that_makes_a_difference_is_refused(exported):
    module = Function(lambda x: torch.where(x > 3, x, nn.functional.softplus(x)))
    with pytest.raises(InputError, match="operator Greater"):
        read_onnx(exported(module, torch.zeros(1, 4)))
