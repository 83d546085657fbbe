"""`controller.kind = "adf"`."""

from pathlib import Path

import numpy as np
import pytest

import twin
from twin.models.errors import InputError, SimulationError

EXAMPLE = Path(__file__).parents[2] / "examples" / "adf"
CONTROLLERS = Path(__file__).parent / "projects" / "controllers.cpp"


def with_controller(**keys):
    keys = {"kind": "adf", "graph": str(CONTROLLERS), **keys}
    return twin.load("betatron", {f"controller.{key}": value for key, value in keys.items()})


@pytest.mark.parametrize("engine", ["event", "rtl"])
def test_the_engines_agree(engine):
    scenario = twin.load(EXAMPLE / "scenario.toml", {"episode.steps": 200})
    compiled, other = twin.run(scenario), twin.run(scenario, engine=engine)
    assert np.array_equal(compiled.action, other.action)
    assert compiled.summary["latency_ns"] == other.summary["latency_ns"]


def test_the_example_gets_go_and_its_mirror_image_does_not(assert_explained):
    assert_explained(summary := twin.check(EXAMPLE / "scenario.toml").summary)
    assert summary["verdict"] == "GO"
    mirrored = twin.load(EXAMPLE / "scenario.toml", {"controller.parameters.layer2": [-1, 1, *[0] * 22]})
    assert twin.check(mirrored).summary["verdict"] == "NO-GO"


def test_an_uploaded_network_computes_what_numpy_does():
    scenario = twin.load(EXAMPLE / "training.toml", {"episode.steps": 100})
    run = twin.run(scenario)
    first, second = scenario.controller.policy(run.setup).network.layers
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(run.sample, (7, 0)), 8)[:, ::-1]
    assert run.action == pytest.approx(np.maximum(windows @ first.weights.T, 0) @ second.weights[0], abs=1e-7)


def test_training_writes_weights_that_the_graph_takes(cli, tmp_path):
    short = ["--set", "training.episodes=3", "--set", "episode.steps=256"]
    cli("train", EXAMPLE / "training.toml", *short, "--out", tmp_path / "out")
    weights = {"controller.weights": str(tmp_path / "out" / "policy.onnx")}
    firmware, model = (twin.run(twin.load(name, weights)) for name in (EXAMPLE / "training.toml", "betatron"))
    assert firmware.action[:5] == pytest.approx(model.action[:5], abs=1e-6)
    assert np.any(firmware.action != twin.run(EXAMPLE / "training.toml").action)


def test_a_graph_on_blocks_of_integers_acts_a_block_later():
    run = twin.run(with_controller(defines=["BLOCKS"], gain=0.5))
    assert not run.action[:7].any()
    assert np.array_equal(run.action[7:200], -np.rint(run.sample[:193] * 32768) / 65536)


def test_time_that_depends_on_values_is_bounded_by_its_worst():
    never, often = (
        twin.run(with_controller(parameters={"settings": [low, 2, 0, 0.1]})).summary for low in (2, 0.5)
    )
    assert not never["firmware"]["depends_on_values"]
    timing = often["firmware"]
    assert f"a bound of {timing['latency_cycles']}" in timing["notes"][0]
    assert timing["latency_cycles"] > timing["most_latency_cycles"] > timing["least_latency_cycles"] + 160
    assert often["before_actuator_ns"]["min"] > never["before_actuator_ns"]["min"] + 128


@pytest.fixture
def rare_sample():
    """The edges of a range that holds one of the loop's samples, and none of the probes'."""
    sample = float(twin.run(with_controller(parameters={"settings": [2, 2, 0, 0]})).sample[500])
    return sample - abs(sample) * 1e-6, sample + abs(sample) * 1e-6


def test_a_slow_path_that_probing_missed_fails_the_run_until_it_is_allowed_for(rare_sample):
    parameters = {"settings": [*rare_sample, 0, 0]}
    with pytest.raises(SimulationError, match=r"Set controller\.latency_cycles to (\d+)"):
        twin.run(with_controller(parameters=parameters))
    assert (
        twin.run(with_controller(parameters=parameters, latency_cycles=1000)).summary["firmware"][
            "latency_cycles"
        ]
        == 1000
    )


def test_a_fault_in_mid_episode_fails_the_run(rare_sample):
    with pytest.raises(SimulationError, match=r"controllers\.cc, line 9: .* out-of-range"):
        twin.run(with_controller(parameters={"settings": [*rare_sample, 4, 0]}))


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({}, SimulationError, "waits for the host to update the parameter top.settings"),
        ({"parameters": {"setings": [0] * 4}}, InputError, "Did you mean 'settings'"),
        ({"parameters": {"top.settings": [0]}}, InputError, "holds 4 values, not 1"),
        ({"parameters": {"settings": [0] * 4}, "window": 2}, InputError, "gives 2 values for each step"),
        ({"upload": {"settings": ["bias2"]}}, InputError, "leaves out 160 of the network's 161"),
        ({"output": "kick"}, InputError, "controller.output must name one"),
    ],
)
def test_mistakes_are_named(keys, error, message):
    with pytest.raises(error, match=message):
        twin.run(with_controller(**keys))
