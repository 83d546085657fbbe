"""SAC and TD3 through the accumulator, and training from a folder."""

import copy

import numpy as np
import pytest

import twin
from twin.epics.packing import pack
from twin.learning.folder import FolderSource
from twin.learning.learners import make_learner, sac, td3
from twin.learning.learners.off_policy import transitions
from twin.learning.recording import Recording
from twin.learning.source import TwinSource
from twin.models.errors import InputError
from twin.models.forward import forward

QUICK = {"training.episodes": 4, "training.gradient_steps": 3, "training.replay_steps": 5000}


def weights(training):
    return pack(training.last_network)[1]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """A folder with a PPO training's episodes, and that training."""
    folder = tmp_path_factory.mktemp("episodes")
    scenario = twin.load("betatron", {"training.episodes": 12})
    return folder, twin.train(
        scenario, on_episode=lambda row, each: each.save(folder / f"shot{row['episode']}.h5")
    )


@pytest.mark.parametrize("beam_lost", [False, True])
def test_transitions_match_a_plain_loop(beam_lost):
    generator, steps, discount = np.random.default_rng(0), 4, 0.9
    step = np.array([*range(10), *range(12, 15), *range(20, 30)])
    sample, output, noise = generator.normal(size=(3, len(step), 1)).astype(np.float32)
    recording = Recording(step, sample[:, 0], sample, output, noise, np.float32([1]), beam_lost)
    rewards = -generator.random(len(step) - 1)
    expected = []
    for row in range(len(step) - 1):
        end = min(row + steps, len(step) - 1)
        done = beam_lost and end == len(step) - 1
        if step[end] - step[row] == end - row and (end - row == steps or done):
            future = [*rewards[row:end], *[rewards.min()] * 500 * done]
            total = sum(reward * discount**later for later, reward in enumerate(future))
            expected.append(
                [sample[row, 0], sample[end, 0], np.clip(output + noise, -1, 1)[row, 0], total, done]
            )
    made = transitions(recording, rewards, discount, steps)
    np.testing.assert_allclose(np.column_stack(list(made.values())), expected, rtol=1e-6)


@pytest.mark.parametrize("module", [sac, td3])
def test_the_board_runs_stable_baselines_own_actor(module):
    scenario = twin.load("betatron", QUICK)
    learner = module.make(scenario)
    recording = TwinSource(scenario).record(learner.policy(), 0)
    host = learner.model.predict(recording.observation, deterministic=True)[0]
    np.testing.assert_allclose(recording.output, host, atol=1e-6)
    np.testing.assert_allclose(forward(learner.policy().network, recording.observation), host, atol=1e-6)


@pytest.mark.parametrize("algorithm", ["sac", "td3"])
def test_a_resumed_training_matches_an_unbroken_one(tmp_path, algorithm):
    scenario = twin.load("betatron", QUICK | {"training.algorithm": algorithm})
    twin.train(scenario.with_values({"training.episodes": 3}), out=tmp_path, report=False)
    resumed = twin.train(scenario, out=tmp_path, resume=True, report=False)
    np.testing.assert_array_equal(weights(resumed), weights(twin.train(scenario)))


def test_sac_learns_to_damp():
    training = twin.train(twin.load("betatron", {"training.algorithm": "sac", "training.episodes": 14}))
    assert training.summary["cost_vs_best_fir"] < 0.15 * training.summary["no_feedback_cost_vs_best_fir"]


def test_td3_learns_to_damp_from_another_policys_episodes(recorded):
    scenario = twin.load("betatron", {"training.algorithm": "td3", "training.episodes": 16})
    summary = twin.train(scenario, source=FolderSource(recorded[0])).summary
    assert summary["cost_vs_best_fir"] < 0.15 * summary["no_feedback_cost_vs_best_fir"]


def test_ppo_replays_its_own_episodes_in_their_order(recorded):
    folder, original = recorded
    np.testing.assert_array_equal(
        weights(twin.train(original.scenario, source=FolderSource(folder))), weights(original)
    )


def test_ppo_refuses_a_recording_made_with_other_weights(recorded, cli, tmp_path):
    status, _, errors = cli(
        "train", "betatron", "--from-folder", recorded[0], "--set", "seed=1", "--out", tmp_path
    )
    assert status == 2 and "made with other weights" in errors


def test_a_folder_that_does_not_fit_is_refused(recorded, tmp_path):
    with pytest.raises(InputError, match="holds no recorded episodes"):
        FolderSource(tmp_path)
    scenario = twin.load("betatron", QUICK | {"training.algorithm": "td3", "controller.observed_samples": 4})
    with pytest.raises(InputError, match=r"shot0\.h5 has 8 inputs"):
        twin.train(scenario, source=FolderSource(recorded[0]))


def test_a_state_stays_whole_while_later_updates_fill_and_overwrite_the_replay_buffer():
    values = {"algorithm": "td3", "replay_steps": 250, "gradient_steps": 1, "return_steps": 4}
    scenario = twin.load("betatron", {"episode.steps": 100, "training": values})
    learner, states = make_learner(scenario), []
    for episode in range(5):
        recording = TwinSource(scenario).record(learner.policy(), episode)
        learner.learn(recording, -(recording.sample[1:].astype(float) ** 2))
        states.append((learner.state(), copy.deepcopy(learner.state())))
    for kept, copied in states:
        np.testing.assert_equal(kept, copied)
