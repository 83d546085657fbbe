"""A GRU in the betatron loop."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import twin
from twin.learning.learners.gru import GruLearner
from twin.learning.source import TwinSource
from twin.models.errors import InputError
from twin.models.forward import forward
from twin.networks import write_onnx


def test_the_published_gru_cannot_keep_up_with_kara():
    summary = twin.run(twin.load("betatron-gru-kara")).summary
    assert summary["dropped"] > 200
    assert summary["latency_ns"]["max"] > 3 * summary["latency_ns"]["min"]
    assert twin.run(twin.load("betatron-gru")).summary["dropped"] == 0


def test_a_gru_trained_through_the_accumulator_damps_the_beam():
    summary = twin.train(twin.load("betatron-gru")).summary
    assert summary["cost_vs_best_fir"] < 1.5
    assert summary["no_feedback_cost_vs_best_fir"] > 10


def learner_and_recording(episode=0, **overrides):
    scenario = twin.load("betatron-gru", {"episode.steps": 400} | overrides)
    learner = GruLearner(scenario)
    with torch.no_grad():
        learner.model.head[0].weight *= 100
    return learner, TwinSource(scenario).record(learner.policy(), episode)


@pytest.mark.parametrize("method", ["exact", "polynomial"])
@pytest.mark.parametrize("convention", ["slides", "pytorch"])
def test_host_and_hardware_agree_from_a_cleared_state_in_any_episode(convention, method):
    learner, recording = learner_and_recording(
        3, **{"controller.convention": convention, "aie.activations": method}
    )
    outputs = learner.model(torch.tensor(recording.observation[None]), torch.zeros(1, 8))
    assert np.abs(recording.output).max() > 0.05
    np.testing.assert_allclose(outputs[0].detach(), recording.output, atol=1e-5)


def test_after_lost_records_steps_count_once_the_state_is_recovered():
    learner, recording = learner_and_recording()
    kept = np.r_[:200, 211:400]
    rows = {
        name: getattr(recording, name)[kept] for name in ("step", "sample", "observation", "output", "noise")
    }
    _, known = learner.replayed(gapped := replace(recording, **rows))
    assert known[:200].all()
    assert not known[200]
    assert known[250:].mean() > 0.7
    before = learner.state()["weights/gru.hidden_weights"]
    learner.learn(gapped, -np.square(gapped.sample[1:], dtype=float))
    assert 0 < np.abs(learner.state()["weights/gru.hidden_weights"] - before).max() < 1


def test_a_recording_of_other_weights_is_refused():
    learner, recording = learner_and_recording()
    with pytest.raises(InputError, match="other weights"):
        learner.replayed(replace(recording, output=-recording.output))


def test_an_exported_gru_runs_in_the_loop_on_both_engines(tmp_path):
    network = learner_and_recording()[0].policy().network
    write_onnx(network, tmp_path / "gru.onnx")
    overrides = {
        "controller.weights": str(tmp_path / "gru.onnx"),
        "aie.activations": "exact",
        "episode.steps": 200,
    }
    compiled, event = (
        twin.run(twin.load("betatron-gru", overrides), engine) for engine in ("compiled", "event")
    )
    np.testing.assert_array_equal(compiled.action, event.action)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(compiled.sample, (7, 0)), 8)[:, ::-1]
    np.testing.assert_allclose(compiled.action, forward(network, windows).ravel(), atol=1e-5)


def test_a_gru_too_large_names_the_key_and_the_shortfall():
    with pytest.raises(InputError, match=r"controller.states = 5000, .* more than the 13,107,200"):
        twin.run(twin.load("betatron-gru", {"controller.states": 5000}))
