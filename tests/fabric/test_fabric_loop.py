"""The trained betatron policy in the loop, on each target."""

import json

import numpy as np
import onnxruntime
import pytest

import twin
from twin.models.errors import InputError
from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.network import Conv, Dense, Gru, Network
from twin.networks import read_onnx, write_onnx

POLICY = twin.load("betatron-hls").controller.weights


def damping(name, **controller):
    changes = {f"controller.{key}": value for key, value in controller.items()}
    return twin.run(twin.load(name, changes)).summary["damping_rate_per_turn"]


@pytest.mark.parametrize(
    ("name", "enough_bits", "too_few_bits"), [("betatron-hls", 5, 4), ("betatron-finn", 4, 2)]
)
def test_the_quantised_policy_damps_as_in_floats_until_it_has_too_few_bits(name, enough_bits, too_few_bits):
    in_floats = damping("betatron", weights=POLICY)
    assert in_floats > 30 * damping("betatron", kind="none")
    assert damping(name) == pytest.approx(in_floats, rel=0.01)
    assert damping(name, bits=enough_bits) == pytest.approx(in_floats, rel=0.1)
    assert damping(name, bits=too_few_bits) < in_floats / 4


def test_a_format_too_narrow_for_the_policy_names_the_layer():
    with pytest.raises(InputError, match=r"Layer 'layer1': .* too narrow"):
        damping("betatron-hls", integer_bits=-2)


def test_the_loop_computes_what_the_core_does_alone():
    run = twin.run("betatron-hls")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(run.sample, (7, 0)), 8)[:, ::-1]
    core = build_hls(read_onnx(POLICY), run.scenario.controller)
    np.testing.assert_array_equal(run.action, core.arithmetic.run(windows).ravel())


@pytest.mark.parametrize(
    ("name", "slow"),
    [("betatron-hls", {"controller.reuse_factor": 100}), ("betatron-finn", {"controller.search": "serial"})],
)
def test_the_engines_agree_on_a_core_that_is_slower_than_the_beam(name, slow, assert_explained):
    scenario = twin.load(
        name, slow | {"episode.steps": 80, "gate.fifo_depth": 2, "controller.noise_sigma": 0.1}
    )
    compiled, event = (twin.run(scenario, engine) for engine in ("compiled", "event"))
    assert compiled.summary["dropped"] > 0
    assert_explained(compiled.summary)
    assert compiled.record.counts == event.record.counts
    assert compiled.record.outcome == event.record.outcome
    np.testing.assert_array_equal(compiled.action, event.action)
    np.testing.assert_array_equal(compiled.applied_fs, event.applied_fs)


@pytest.mark.parametrize(
    ("name", "nearly_late", "measured"),
    [
        ("betatron-hls", {"multiply_ns": 100}, {"latency_cycles": 60}),
        ("betatron-finn", {"folding.layer1.pe": 2, "folding.layer1.simd": 1}, {"overhead_cycles": 0}),
    ],
)
def test_a_go_never_rests_on_the_estimated_cycles(cli, name, nearly_late, measured):
    def check(keys):
        # With next to no slack, the estimate itself would slip by a turn now and then.
        changes = ["digitiser.latency_ns=1330", *(f"controller.{key}={value}" for key, value in keys.items())]
        return cli("check", name, "--budget-s", "0", *(word for each in changes for word in ("--set", each)))

    status, printed, _ = check(nearly_late)
    assert status == 1
    assert "a kick comes 1 turn later" in printed and f"give controller.{next(iter(measured))}" in printed
    assert check(nearly_late | measured)[0] == 0


def test_one_comparison_covers_all_targets(cli, tmp_path, assert_explained):
    words = [
        "--target",
        "all",
        "--set",
        "scenario=betatron",
        "--set",
        "finn.bits=2",
        "--out",
        tmp_path / "all",
    ]
    status, printed, _ = cli("infer", POLICY, *words, "--json")
    aie, hls, finn = json.loads(printed)["targets"].values()
    assert status == 0
    assert_explained(json.loads(printed))
    assert aie["mean_error"] < hls["mean_error"] < finn["mean_error"]
    assert hls["latency_ns"] < finn["latency_ns"] < aie["latency_ns"]
    assert min(aie["tiles"], hls["dsp_estimate"], finn["lut_estimate"]) > 0
    assert hls["damping_rate_per_turn"] == pytest.approx(aie["damping_rate_per_turn"], rel=0.01)
    assert finn["damping_rate_per_turn"] < aie["damping_rate_per_turn"] / 4
    assert "damping_rate_per_turn" in (tmp_path / "all/report.html").read_text()


def test_a_target_that_cannot_take_the_network_does_not_hide_the_others(cli):
    status, printed, _ = cli("infer", "baler-tiny", "--target", "all", "--set", "hls.integer_bits=-3")
    assert status == 0
    assert "Not on hls: Layer 'encoder1'" in printed and "lut_estimate" in printed


@pytest.mark.parametrize(
    ("words", "heading"),
    [
        (
            ["baler-tiny", "--target", "hls", "--set", "scan.tolerance=0.01", "--set", "scan.samples=20"],
            "Precision scan",
        ),
        (["tfc", "--target", "finn", "--set", "folding.dense0.pe=16"], "Folding search"),
    ],
)
def test_the_targets_write_outputs_and_reports(cli, tmp_path, words, heading, assert_explained):
    status, printed, _ = cli(
        "infer", *words, "--output", tmp_path / "y.npy", "--out", tmp_path / "out", "--json"
    )
    summary = json.loads(printed)
    assert status == 0
    assert_explained(summary)
    assert len(np.load(tmp_path / "y.npy")) == summary["samples"]
    assert all({"name", "kind", "cycles"} <= kernel.keys() for kernel in summary["kernels"])
    assert heading in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["cnv", "--target", "finn", "--set", "folding.conv1.simd=5"], "Layer 'conv1': simd = 5"),
        (["baler-tiny", "--target", "hls", "--set", "precision=float"], "'float' is not a fixed-point type"),
        (["cvn", "--target", "finn"], "one of: tfc"),
        (["baler-tiny", "--target", "all", "--set", "scenario=betatron"], "is only an untrained shape"),
    ],
)
def test_bad_input_exits_with_2(cli, words, message):
    status, _, complaint = cli("infer", *words)
    assert status == 2
    assert message in complaint


@pytest.mark.parametrize(
    ("target", "assignment", "key", "value"),
    [
        ("hls", "layers.0_Gemm.reuse_factor=4", "reuse_factor", 4),
        ("hls", "hls.layers.0_Gemm.reuse_factor=4", "reuse_factor", 4),
        ("finn", "folding.0_Gemm.pe=3", "pe", 3),
    ],
)
def test_a_layer_is_set_by_the_name_that_pytorch_gave_it(cli, tmp_path, target, assignment, key, value):
    layer = Dense(np.full((6, 4), 0.3, np.float32), np.zeros(6, np.float32), name="0/Gemm")
    write_onnx(Network((layer,)), tmp_path / "model.onnx")
    _, printed, _ = cli("infer", tmp_path / "model.onnx", "--target", target, "--set", assignment, "--json")
    assert json.loads(printed)["kernels"][-1][key] == value


def test_the_comparison_starts_each_of_a_gru_s_sequences_from_zero(cli, tmp_path):
    generator = np.random.default_rng(0)
    w, u = generator.standard_normal((2, 3, 4, 4), np.float32)
    write_onnx(Network((Gru(w, u, np.zeros((3, 4), np.float32)),)), model := tmp_path / "gru.onnx")
    np.save(tmp_path / "x.npy", steps := generator.standard_normal((5, 3, 4), np.float32))
    files = ["--input", tmp_path / "x.npy", "--output", tmp_path / "y.npy"]
    _, printed, _ = cli("infer", model, "--target", "all", *files, "--json")
    (expected,) = onnxruntime.InferenceSession(model).run(None, {"input": steps})
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected, atol=1e-5)
    assert json.loads(printed)["targets"]["aie"]["max_error"] < 1e-5


def test_a_dense_network_s_bottleneck_is_its_slowest_matrix(cli):
    summary = json.loads(cli("infer", "baler-tiny", "--target", "finn", "--json")[1])
    assert summary["bottleneck"] == {"name": "encoder1/matrix", "cycles": 20 * 32}


@pytest.mark.parametrize("kind", ["hls", "finn"])
def test_an_oversized_controller_is_refused_before_its_weights_are_made(cli, kind):
    sizes = ["--set", f"controller.kind={kind}", "--set", "controller.hidden=[60000,60000]"]
    status, _, complaint = cli("run", "betatron", *sizes)
    assert status == 2
    assert "controller.hidden = [60000, 60000]: the network has 3,600,540,000 weights" in complaint


def test_a_network_that_overflows_in_floats_is_refused_and_not_measured(cli, tmp_path):
    layers = [Dense(np.full((size, 8), 1e30, np.float32), np.zeros(size, np.float32)) for size in (8, 8, 1)]
    write_onnx(Network(tuple(layers)), model := tmp_path / "model.onnx")
    status, _, complaint = cli("infer", model, "--target", "finn")
    assert status == 2 and "inf for sample 0" in complaint
    with pytest.raises(InputError, match="gives values that are not finite"):
        damping("betatron-finn", weights=str(model))


def test_an_oversized_image_is_refused_before_its_windows_are_listed():
    layer = Conv(np.ones((1, 16, 9, 9), np.float32), np.zeros(1, np.float32))
    with pytest.raises(InputError, match="that the fabric targets take"):
        build_hls(Network((layer,), sample_shape=(16, 1000, 1000)), HlsSettings())
