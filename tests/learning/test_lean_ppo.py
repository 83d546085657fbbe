"""The quicker policy and buffer change no bit of what Stable-Baselines3's own would learn."""

import numpy as np
import pytest
from stable_baselines3.common.buffers import RolloutBuffer

import twin

DEEPER = {"controller.hidden": [5, 3], "controller.activation": "tanh", "training.epochs": 3}


@pytest.mark.parametrize("values", [{}, DEEPER | {"training.parallel_episodes": 2}])
def test_a_training_ends_on_the_weights_of_the_stock_policy_and_buffer(values, monkeypatch):
    scenario = twin.load("betatron", {"episode.steps": 300, "training.episodes": 4} | values)
    lean = twin.train(scenario)
    monkeypatch.setattr("twin.learning.learners.ppo.LeanPolicy", "MlpPolicy")
    monkeypatch.setattr("twin.learning.learners.ppo.LeanBuffer", RolloutBuffer)
    stock = twin.train(scenario)
    assert lean.history == stock.history
    for ours, theirs in zip(lean.last_network.layers, stock.last_network.layers, strict=True):
        np.testing.assert_array_equal(ours.weights, theirs.weights)
