"""Betatron-v0 is the same loop, with the agent in the controller's place."""

import copy
import pickle
import warnings

import gymnasium
import numpy as np
import pytest

import twin
from twin.models.block import CHUNK_TURNS

QUIET = {"beam.kick_mm": 0, "beam.excitation_um": 0, "detector.noise_mv": 0, "beam.septum_shift_mm": 0}


def make(**overrides):
    return gymnasium.make("twin.envs:Betatron-v0", overrides=overrides)


def test_it_passes_both_checkers_without_warnings():
    from gymnasium.utils.env_checker import check_env
    from stable_baselines3.common.env_checker import check_env as check_for_sb3

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        check_env(make().unwrapped)
        check_for_sb3(make().unwrapped)


@pytest.mark.parametrize("fiber_length_m", [1, 85, 400])
@pytest.mark.parametrize("engine", ["compiled", "event"])
def test_an_impulse_arrives_on_the_turn_that_the_engines_latch_it(fiber_length_m, engine):
    values = QUIET | {"link.fiber_length_m": fiber_length_m, "episode.steps": 30, "seed": 3}
    run = twin.run(twin.load("betatron", values), engine)
    arrival_fs = run.applied_fs[5] + run.scenario.actuator.cable_delay_ns * 1e6
    expected_step = np.searchsorted(run.sampled_fs, arrival_fs, side="right")

    env = make(**values)
    for _ in range(2):
        # The second round shows that a reset empties the delay line.
        samples = [env.reset(seed=3)[0][0]]
        samples += [env.step(np.array([step in (5, 28)], np.float32))[0][0] for step in range(30)]
        assert np.flatnonzero(samples)[0] == expected_step


@pytest.mark.parametrize(
    "values",
    [
        {"episode.steps": CHUNK_TURNS + 500},
        {"episode.steps": 600, "fabric.clock_mhz": 2.5, "gate.fifo_depth": 2, "link.fifo_depth": 8},
        {"episode.steps": 300, "link.fiber_length_m": 20_000},
        {"episode.steps": 300, "gate.trigger_turn": 3 * CHUNK_TURNS - 100},
        {"episode.steps": CHUNK_TURNS + 500, "link": {"kind": "ethernet", "bunches": 1}},
        {"episode.steps": 99, "faults.f": {"kind": "scatter", "key": "beam.tune", "value": [0.2, 0.3]}},
    ],
    ids=[
        "across chunks",
        "with drops",
        "long fibre",
        "late trigger",
        "frames held over a chunk's edge",
        "drawn tune",
    ],
)
def test_replaying_a_runs_actions_gives_its_samples(values):
    run = twin.run(twin.load("betatron", values | {"controller.noise_sigma": 0.3, "seed": 7}))
    env = make(**values)
    observations, rewards = [env.reset(seed=7)[0]], []
    for action in run.action[:-1]:
        observation, reward, terminated, truncated, _ = env.step(action[None])
        observations.append(observation)
        rewards.append(reward)
        assert not terminated and not truncated
    if len(run.sample) == values["episode.steps"]:
        assert env.step(run.action[-1:])[3]
    np.testing.assert_array_equal(np.array(observations)[:, 0], run.sample)
    np.testing.assert_array_equal(observations[20], run.sample[20:12:-1])
    np.testing.assert_array_equal(rewards, -(run.sample[1:].astype(float) ** 2))


def play(env, action=0.0):
    env.reset(seed=0)
    total, steps = 0.0, 0
    while True:
        _, reward, terminated, truncated, _ = env.step([action])
        total, steps = total + reward, steps + 1
        if terminated or truncated:
            return total, steps, terminated


def test_an_episode_that_merely_ends_is_truncated_and_then_needs_a_reset():
    env = make(**{"episode.steps": 50})
    assert play(env)[1:] == (50, False)
    with pytest.raises(gymnasium.error.ResetNeeded):
        env.step([0.0])


def test_losing_the_beam_terminates_and_is_no_way_out():
    lost, steps, terminated = play(make(**{"beam.aperture_mm": 1.0}))
    assert (steps, terminated) == (150, True)
    assert lost < play(make())[0]


def test_a_users_reward_sees_the_action():
    env = gymnasium.make(
        "twin.envs:Betatron-v0", overrides={"episode.steps": 10}, reward=lambda x, a: -abs(a[:, 0])
    )
    assert play(env, 0.5)[0] == -5


def test_a_nan_action_is_refused():
    env = make()
    env.reset()
    with pytest.raises(ValueError, match="NaN"):
        env.step(np.array([np.nan], np.float32))


def test_reset_options_change_the_scenario():
    env = make(**QUIET)
    assert env.reset(seed=1)[0][0] == 0
    assert env.reset(options={"detector.offset_mm": 1.0})[0][0] == pytest.approx(0.4, abs=1e-3)


def test_reset_options_reach_the_gain_and_the_reward_and_cannot_resize_the_spaces():
    options = {"controller.gain": -0.5, "training.reward": "l1", "training.reward_target": 0.2}
    changed, made = make(), make(**options)
    changed.reset(seed=1, options=options)
    made.reset(seed=1)
    for action in np.random.default_rng(0).uniform(-1, 1, (40, 1)).astype(np.float32):
        np.testing.assert_equal(changed.step(action), made.step(action))
    with pytest.raises(twin.InputError, match="size of the observation"):
        changed.reset(options={"controller.observed_samples": 4})


def test_a_reward_about_the_mean_uses_the_episode_so_far():
    env = gymnasium.make("twin.envs:Betatron-v0", overrides={"beam.kick_turn": 2}, reward="l2_and_offset")
    env.reset(seed=0)
    actions = [0.5, 0.1, -0.3]
    for action in actions:
        observation, reward, *_ = env.step([action])
    assert reward == pytest.approx(-(float(observation[0]) ** 2) - np.mean(actions) * actions[-1])


def test_hdl_in_the_loop_is_refused_and_not_ignored(tmp_path):
    (core := tmp_path / "core.v").write_text("module core; endmodule")
    with pytest.raises(twin.InputError, match="HDL"):
        make(**{"rtl.replace.kf_gain_offset": {"sources": [str(core)], "top": "core"}})


@pytest.mark.parametrize("twins", [None, 3])
class TestAloneAndInABatch:
    @staticmethod
    def started(twins, **arguments):
        name = "twin.envs:Betatron-v0"
        env = gymnasium.make_vec(name, twins, **arguments) if twins else gymnasium.make(name, **arguments)
        env.reset(seed=0)
        return env, np.ones(env.action_space.shape, np.float32)

    @pytest.mark.parametrize("copied", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
    def test_a_copy_needs_a_reset_and_then_has_the_same_episodes(self, twins, copied):
        env, action = self.started(twins)
        other = copied(env)
        with pytest.raises(gymnasium.error.ResetNeeded):
            other.step(action)
        np.testing.assert_equal((other.reset(), other.step(action)), (env.reset(), env.step(action)))

    def test_a_step_that_is_interrupted_ends_the_episode(self, twins):
        def interrupt(sample, action):
            raise KeyboardInterrupt

        env, action = self.started(twins, reward=interrupt)
        for error in (KeyboardInterrupt, gymnasium.error.ResetNeeded):
            with pytest.raises(error):
                env.step(action)

    def test_refused_options_are_not_kept(self, twins):
        env, _ = self.started(twins, **({"group_size": 1} if twins else {}))
        refused = {"only 184": {"link.bunches": 999}, "seed=3": {"seed": 3}, "one dictionary": [{}, {}]}
        for message, options in refused.items():
            with pytest.raises(twin.InputError, match=message):
                env.reset(options=options)
        env.reset()
        assert env.scenario.link.bunches != 999
