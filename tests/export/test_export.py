"""Exported code in the loop, against the controller that it came from."""

import json
import shutil
import subprocess

import numpy as np
import pytest

import twin
from twin.aie.adf import run_project
from twin.cli import main
from twin.export import export
from twin.export.aie_kernels import deployed_layers, modelled_graph
from twin.export.design import design_of
from twin.models import network as n
from twin.models.errors import InputError
from twin.networks import write_onnx
from twin.scenario.kinds import import_user_module

TRAINED = {"controller.weights": twin.load("betatron-hls").controller.weights}
LINEAR = {
    "kind": "linear",
    "a": [[0.1, -0.95], [0.95, 0.1]],
    "b": [1, 0],
    "c": [0.2, -0.3],
    "d": 0.05,
    "limit": 0.2,
}
PYTORCH_GRU = {"aie.gru": "columns", "aie.activations": "exact", "controller.convention": "pytorch"}
SHORT = {"episode.steps": 400}


@pytest.fixture
def scenarios(tmp_path):
    rng = np.random.default_rng(0)
    layers = tuple(
        n.Dense(
            rng.standard_normal(shape, np.float32) / 4,
            rng.standard_normal(shape[0], np.float32) / 9,
            activation,
        )
        for shape, activation in (((9, 3), n.Curve("elu")), ((2, 9), "sigmoid"), ((1, 2), "tanh"))
    )
    normalization = n.Normalization(np.full(3, 0.01, np.float32), np.full(3, 8, np.float32), 3)
    write_onnx(
        n.Network(layers, normalization, (np.float32([-0.5]), np.float32([0.1]))), tmp_path / "odd.onnx"
    )
    changes = {
        "fir": ("betatron-fir", {}),
        "trained": ("betatron", TRAINED),
        "odd": (
            "betatron",
            {"controller.weights": str(tmp_path / "odd.onnx"), "controller.gain": -0.5} | SHORT,
        ),
        "split": ("betatron", {"controller.hidden": [16], "aie.tiles_per_layer": [2, 2]} | SHORT),
        "linear": ("betatron", {"controller": LINEAR} | SHORT),
        "gru": ("betatron-gru", SHORT),
        "pytorch gru": ("betatron-gru", PYTORCH_GRU | {"controller.states": 11} | SHORT),
    }
    return lambda name: twin.load(*changes[name])


def assert_same_episode(scenario, exported):
    expected, found = twin.run(scenario), twin.run(exported)
    assert np.abs(expected.action).max() > 0
    np.testing.assert_array_equal(found.action, expected.action)
    np.testing.assert_array_equal(found.applied_fs, expected.applied_fs)


@pytest.mark.parametrize("name", ["fir", "trained", "odd", "linear", "gru", "pytorch gru"])
def test_the_c_file_gives_the_twin_s_actions_bit_for_bit(name, scenarios, tmp_path):
    assert_same_episode(scenarios(name), export(scenarios(name), "c", tmp_path / "code").scenario)


def test_code_that_sums_its_outputs_drives_the_beam_alike(tmp_path):
    scenario = twin.load(
        "betatron", TRAINED | SHORT | {"controller.delta_limit": 0.3, "controller.gain": 0.7}
    )
    run = twin.run(export(scenario, "c", tmp_path / "code").scenario)
    assert np.abs(run.action).max() == np.float32(0.3)
    np.testing.assert_array_equal(run.sample, twin.run(scenario).sample)


@pytest.mark.skipif(not shutil.which("gcc"), reason="it needs a second compiler")
def test_it_passes_its_own_test_vectors_with_a_compiler_that_likes_to_fuse(scenarios, tmp_path):
    export(scenarios("odd"), "c", folder := tmp_path / "code")
    flags = ["-O3", "-march=native", "-Wall", "-Wextra", "-pedantic", "-Werror", "-DCONTROLLER_MAIN"]
    subprocess.run(["gcc", *flags, "controller.c", "-lm", "-o", "test"], cwd=folder, check=True)
    done = subprocess.run(
        ["./test", "samples.txt", "actions.txt"], cwd=folder, capture_output=True, text=True
    )
    assert done.stdout == "400 steps, 0 wrong values\n"


@pytest.mark.parametrize("name", ["fir", "trained", "split", "linear", "gru"])
def test_the_adf_project_gives_them_too(name, scenarios, tmp_path):
    assert_same_episode(scenarios(name), export(scenarios(name), "aie", tmp_path / "code").scenario)
    if name == "trained":
        project = run_project(tmp_path / "code" / "graph.cpp").summary
        assert {kernel["calls"] for kernel in project["kernels"]} == {2048}
        design = design_of(scenarios(name))
        modelled = [
            kernel.program.cycles.total for kernel in modelled_graph(design, deployed_layers(design)).kernels
        ]
        assert [kernel["cycles"] for kernel in project["kernels"]] == pytest.approx(modelled, rel=0.12)
        uploaded = twin.load(tmp_path / "code" / "training.toml", TRAINED)
        # PPO refuses a recording whose outputs are not the network's own, so the graph must not clip them.
        assert np.abs(twin.run(uploaded).series["output"]).max() > 1
        np.testing.assert_array_equal(twin.run(uploaded).action, twin.run(scenarios(name)).action)


@pytest.mark.parametrize("name", ["fir", "trained", "odd", "linear"])
def test_the_core_s_arithmetic_is_close_to_the_twin_s(name, scenarios, tmp_path):
    result = export(scenario := scenarios(name), "verilog", tmp_path / "code")
    model, run = import_user_module(str(tmp_path / "code" / "model.py"), "model"), twin.run(scenario)
    words = model.answers(
        np.rint(run.sample * 2.0**15).astype(np.int64), twin.load(result.scenario).controller
    )
    np.testing.assert_allclose(words / 2**15, np.clip(run.action, -1, 1), atol=2e-4)
    assert result.summary["largest_error"] < 2e-4


@pytest.mark.parametrize("name", ["odd", "linear"])
def test_the_core_equals_that_arithmetic_and_kicks_on_the_same_turns(name, scenarios, tmp_path):
    """The run fails on the first word that differs from the model's."""
    scenario = scenarios(name).with_values(
        {"episode.steps": 40, "beam.kick_turn": 5, "rtl.simulator": "icarus"}
    )
    run = twin.run(export(scenario, "verilog", tmp_path / "code").scenario)
    np.testing.assert_array_equal(run.applied_fs, twin.run(scenario).applied_fs)
    np.testing.assert_allclose(run.action, twin.run(scenario).action, atol=5e-3)


def test_a_moved_export_gets_a_go(tmp_path, capsys, assert_explained):
    assert main(["export", "betatron-fir", "--target", "c", "--out", str(tmp_path / "code"), "--json"]) == 0
    assert_explained(summary := json.loads(capsys.readouterr().out))
    assert "controller.c" in summary["files"]
    (tmp_path / "code").rename(tmp_path / "moved")
    assert main(["check", str(tmp_path / "moved" / "scenario.toml")]) == 0
    assert "The twin does not time C." in capsys.readouterr().out


@pytest.mark.parametrize(
    ("target", "tiles", "keeps_up"),
    [("aie", 1, False), ("c", 1, False), ("aie", "auto", True), ("verilog", 1, True)],
)
def test_code_that_would_drop_samples_says_so(target, tiles, keeps_up, tmp_path, assert_explained):
    scenario = twin.load("betatron", {"controller.hidden": [64, 64], "aie.tiles_per_layer": tiles} | SHORT)
    assert_explained(summary := export(scenario, target, tmp_path / "code").summary)
    assert summary["keeps_up"] == keeps_up
    assert ("Set aie.tiles_per_layer to 'auto'" in summary["notes"][0]) != keeps_up
    if target != "verilog":
        assert (twin.run(scenario).summary["dropped"] == 0) == keeps_up


@pytest.mark.parametrize(
    ("scenario", "target", "cause"),
    [
        ("betatron-gru", "verilog", "is a GRU, which the Verilog core cannot"),
        ("betatron-hls", "c", "Give its weights to 'mlp'"),
        ("baler", "c", "needs a ring"),
        ("betatron", "vhdl", "no target 'vhdl'"),
    ],
)
def test_what_cannot_be_exported_is_named_and_nothing_is_left(scenario, target, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        export(scenario, target, tmp_path / "code")
    assert not list(tmp_path.rglob("*.toml"))


def test_a_c_file_that_does_not_compile_is_reported_by_its_line(tmp_path):
    result = export("betatron-fir", "c", tmp_path / "code")
    (tmp_path / "code" / "controller.c").write_text("int a;\nint b = ;\n")
    with pytest.raises(InputError, match=r"does not compile:\ncontroller.c:2:"):
        twin.run(result.scenario)
