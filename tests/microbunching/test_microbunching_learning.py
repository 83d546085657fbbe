import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import twin

QUICK = {"beam.settling_ms": 10, "beam.resolution": "realtime", "episode.steps": 200}


def make(overrides=None, **options):
    return gymnasium.make("twin.envs:Microbunching-v0", overrides=QUICK | (overrides or {}), **options)


@pytest.mark.parametrize(("observation", "size"), [("samples", 16), ("statistics", 3), ("spectrum", 7)])
def test_the_environment_passes_gymnasiums_check(observation, size):
    environment = make(observation=observation)
    assert environment.observation_space.shape == (size,)
    check_env(environment.unwrapped, skip_render_check=True)


def test_an_agent_that_replays_a_run_sees_its_samples():
    recorded = twin.run(
        twin.load("microbunching", QUICK | {"seed": 3, "controller.noise_sigma": 0.2, "controller.gain": 1})
    )
    environment = make({"controller.gain": 1}, reward="variance")
    samples, rewards = [environment.reset(seed=3)[0][0]], []
    for action in recorded.action[:-1]:
        observation, reward, *_ = environment.step(np.array([action]))
        samples.append(observation[0])
        rewards.append(reward)
    assert samples == list(recorded.sample)
    assert rewards[-1] == pytest.approx(-((samples[-1] - np.mean(samples)) ** 2), rel=1e-4)


def test_a_batch_steps_as_single_environments_do():
    batch, single = gymnasium.make_vec("twin.envs:Microbunching-v0", 2, overrides=QUICK), make()
    np.testing.assert_array_equal(batch.reset(seed=3)[0][1], single.reset(seed=4)[0])
    for action in np.linspace(-0.3, 0.3, 20):
        ours, theirs = batch.step([[0.0], [action]]), single.step([action])
        np.testing.assert_equal((ours[0][1], ours[1][1]), theirs[:2])


def test_a_free_beams_statistics_are_those_it_is_compared_with():
    environment = make(observation="statistics", window=200)
    environment.reset(seed=0)
    for _ in range(200):
        observation, *_ = environment.step(np.zeros(1, np.float32))
    assert observation[:2] == pytest.approx([0, 0], abs=0.03)


def test_an_agent_that_shakes_the_bunch_off_the_grid_ends_its_episode():
    environment = make(
        {"resampling.decimation": 18, "resampling.cutoff": 1, "episode.steps": 4000, "controller.gain": 1}
    )
    environment.reset(seed=0)
    for step in range(4000):
        *_, terminated, truncated, _ = environment.step(
            np.float32([np.sin(2 * np.pi * 18.4e3 * step * 18 / 2.716e6)])
        )
        if terminated or truncated:
            break
    assert terminated and not truncated


def test_an_untrained_policy_leaves_the_low_bursting():
    untrained = twin.load("microbunching", {"beam.current_ma": 0.353})
    assert twin.run(untrained).summary["variance_ratio"] > 0.8


def test_training_pairs_each_episode_so_that_a_decaying_current_is_not_learning(tmp_path, assert_explained):
    values = {
        "training.episodes": 3,
        "training.learning_rate": 1e-9,
        "training.initial_log_std": -12,
        "beam.lifetime_s": 60,
    }
    training = twin.train(
        twin.load("microbunching", QUICK | values | {"beam.current_ma": 0.39}), out=tmp_path / "out"
    )
    first, _, last = training.history
    assert last["current_ma"] < 0.92 * first["current_ma"]
    assert abs(last["return"]) < 0.7 * abs(first["return"])
    for row in training.history:
        assert row["return"] == pytest.approx(row["return_without_feedback"], rel=0.25)
    assert training.summary["resolution"] == "standard", "however coarse the training was"
    assert training.summary["second_resolution"]["resolution"] == "fine"
    assert "judged only at the last current" in training.headline().notes[-1]
    assert_explained(training.summary)
    assert "The policies under the fair test" in (tmp_path / "out" / "report.html").read_text()
