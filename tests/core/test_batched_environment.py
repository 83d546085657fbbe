"""A batch of twins behaves as single environments do."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import twin
from twin.engines.lockstep import obstacle
from twin.envs.group import agent_loop
from twin.envs.stepping import step_kernels_for
from twin.envs.task import Task, as_actions
from twin.models.block import CHUNK_TURNS

NOISELESS = {"beam.excitation_um": 0, "detector.noise_mv": 0}
LOSABLE = {"episode.steps": 90, "beam.kick_turn": 9, "beam.aperture_mm": 2.1, "actuator.kick_kv": 10}
NETWORK = {"controller.kind": "mlp"}
EXAMPLES = Path(__file__).parents[2] / "examples" / "extending"


def batch_of(twins, values, **options):
    return gymnasium.make_vec("twin.envs:Betatron-v0", twins, overrides=values, **options)


def compare(twins, values, steps, seeds, reward=None, **options):
    """Gives every twin its own actions, and returns how many lost the beam and how many ran to the end."""
    batch = batch_of(twins, values, reward=reward, **options)
    singles = gymnasium.vector.SyncVectorEnv(
        [lambda: gymnasium.make("twin.envs:Betatron-v0", overrides=values, reward=reward)] * twins,
        autoreset_mode=batch.metadata["autoreset_mode"],
    )
    np.testing.assert_array_equal(batch.reset(seed=5)[0], singles.reset(seed=seeds)[0])
    ends = np.zeros(2, int)
    for actions in np.random.default_rng(0).uniform(-1.5, 1.5, (steps, twins, 1)).astype(np.float32):
        (*ours, info), (*theirs, their_info) = batch.step(actions), singles.step(actions)
        assert all(map(np.array_equal, ours, theirs))
        assert ("final_obs" in info) == ("final_obs" in their_info)
        for number in np.flatnonzero(their_info.get("_final_obs", False)):
            np.testing.assert_array_equal(info["final_obs"][number], their_info["final_obs"][number])
        ends += ours[2].sum(), ours[3].sum()
    return tuple(ends)


@pytest.mark.parametrize("mode", ["SameStep", "NextStep"])
def test_twins_in_groups_of_one_equal_single_environments_with_their_noise(mode):
    lost, finished = compare(3, LOSABLE, 300, 5, group_size=1, autoreset_mode=mode)
    assert lost and finished


@pytest.mark.parametrize(
    "reward", [None, "variance", lambda sample, action: -abs(sample) - action[:, 0] ** 2]
)
def test_twins_in_lockstep_lose_their_beams_and_start_again_each_on_its_own(reward):
    lost, finished = compare(7, LOSABLE | NOISELESS, 200, 5, reward, group_size=4)
    assert lost and finished


def test_episodes_that_differ_in_their_blocks_share_a_batch(monkeypatch):
    monkeypatch.setattr(
        "twin.envs.group.step_kernels_for", lambda *arguments: step_kernels_for(*arguments)._replace()
    )
    lost, finished = compare(3, LOSABLE, 300, 5, group_size=1)
    assert lost and finished


def test_twins_in_lockstep_meet_the_jitter_and_drops_of_their_groups_board():
    values = {"episode.steps": CHUNK_TURNS + 200, "fabric.clock_mhz": 2.5, "gate.fifo_depth": 2}
    values |= {"link.fifo_depth": 8} | NOISELESS
    steps = len(twin.run(twin.load("betatron", values | {"seed": 5})).sample)
    assert steps < values["episode.steps"]
    assert compare(3, values, steps - 5, [5, 5, 7], group_size=2) == (0, 0)


def test_an_episode_that_drops_cut_short_is_truncated():
    values = {"episode.steps": 600, "fabric.clock_mhz": 2.5, "gate.fifo_depth": 2, "link.fifo_depth": 8}
    assert compare(2, values, 599, 5, group_size=1) == (0, 2)


def test_every_twin_of_a_group_has_its_own_noise_and_a_seed_repeats_it():
    values = {"episode.steps": 400, "beam.kick_mm": 0, "beam.septum_shift_mm": 0}
    batch = batch_of(200, values)

    def samples():
        batch.reset(seed=1)
        return np.array([batch.step(np.zeros((200, 1)))[0][:, 0] for _ in range(399)])

    first = samples()
    assert batch.group_size == 128
    np.testing.assert_array_equal(samples(), first)
    free = twin.run(twin.load("betatron", values | {"controller.gain": 0, "episode.steps": 4000}))
    assert first.std() == pytest.approx(free.sample.std(), rel=0.05)
    assert np.abs(np.corrcoef(first.T) - np.eye(200)).max() < 6 / np.sqrt(399)


def test_threads_give_the_same_steps(monkeypatch):
    def samples(least_work):
        monkeypatch.setattr("twin.envs.batch._LEAST_WORK_FOR_THREADS", least_work)
        batch = batch_of(8, {"episode.steps": 50}, group_size=2)
        batch.reset(seed=0)
        assert (batch._step_all is batch._groups[0].kernels.step_all_on_threads) == (least_work == 0)
        return [batch.step(np.linspace(-1, 1, 8))[0] for _ in range(80)]

    np.testing.assert_array_equal(samples(0), samples(10**9))


def test_a_forked_process_starts_no_threads(monkeypatch):
    monkeypatch.setattr("twin.envs.batch._LEAST_WORK_FOR_THREADS", 0)
    monkeypatch.setattr("twin.envs.batch._FIRST_PROCESS", 0)
    batch = batch_of(8, {"episode.steps": 50}, group_size=2)
    batch.reset(seed=0)
    assert batch._step_all is batch._groups[0].kernels.step_all


def test_a_state_in_a_record_is_not_shared_between_twins():
    loop = agent_loop(Task("betatron", None, None), 0, 0).loop
    assert obstacle(loop) is None
    loop.analogue[0].state = (np.zeros(1, [("count", int)])[0],)
    assert "record" in obstacle(loop)


def scatter(key, low, high):
    return {f"faults.{key.replace('.', '_')}": {"kind": "scatter", "key": key, "value": [low, high]}}


def test_twins_that_differ_in_tune_current_and_gain_share_a_group_and_equal_single_environments():
    values = LOSABLE | scatter("beam.tune", 0.2, 0.3) | scatter("beam.current_ma", 0.5, 1)
    values |= scatter("controller.gain", 0.5, 2)
    assert batch_of(5, values).group_size == 128
    lost, finished = compare(5, values, 200, 5)
    assert lost and finished


@pytest.mark.parametrize(
    "values",
    [
        {"controller.location": "cpu"},
        {"link.fifo_depth": 8},
        scatter("link.fiber_length_m", 1, 200),
        scatter("actuator.cable_delay_ns", 1, 900),
        scatter("beam.kick_turn", 1, 50),
        scatter("digitiser.full_scale_mv", 100, 500),
        {"faults.dma": {"kind": "stall", "start_turn": [10, 300], "duration_us": 5}},
    ],
    ids=str,
)
def test_twins_share_no_draw_that_could_change_a_result_unless_asked(values):
    assert batch_of(4, values).group_size == 1
    assert batch_of(4, values, group_size=2).group_size == 2


def test_a_loop_on_the_edge_of_a_slot_shares_no_timing():
    def latencies_ns(length_m):
        spread = twin.run(twin.load("betatron", {"link.fiber_length_m": length_m})).summary["latency_ns"]
        return spread["max"] - spread["min"]

    edge_m = next(length_m for length_m in range(0, 80, 2) if latencies_ns(length_m) > 100)
    assert batch_of(4, {"link.fiber_length_m": edge_m}).group_size == 1


def test_noiseless_twins_on_a_cpu_each_meet_their_own_jitter():
    assert compare(16, NOISELESS | {"controller.location": "cpu", "episode.steps": 60}, 70, 5) == (0, 16)


def test_users_blocks_share_a_group_and_keep_their_own_draws():
    assert batch_of(4, NETWORK, scenario=EXAMPLES / "decoherence.toml").group_size == 128
    assert batch_of(4, NETWORK, scenario=EXAMPLES / "comb.toml").group_size == 128
    batch = batch_of(3, NETWORK, scenario=EXAMPLES / "decoherence.toml")
    alone = batch_of(3, NETWORK, scenario=EXAMPLES / "decoherence.toml", group_size=1)
    np.testing.assert_array_equal(batch.reset(seed=1)[0], alone.reset(seed=1)[0])
    for _ in range(300):
        np.testing.assert_array_equal(*(each.step(np.full(3, 0.1))[0] for each in (batch, alone)))


def test_bad_use_is_named_and_moves_no_twin():
    with pytest.raises(twin.InputError, match="num_envs = 1000000"):
        batch_of(10**6, {})
    with pytest.raises(twin.InputError, match="4096 groups"):
        batch_of(5000, {}, group_size=1)
    with pytest.raises(ValueError, match="shape"):
        as_actions(np.zeros((2, 3)), (3, 2))
    batch, untouched = batch_of(2, {}), batch_of(2, {})
    with pytest.raises(gymnasium.error.ResetNeeded):
        batch.step(np.zeros((2, 1)))
    batch.reset(seed=0)
    untouched.reset(seed=0)
    for actions in ([[0.0], [np.nan]], np.zeros((3, 1)), "left"):
        with pytest.raises(ValueError, match="shape"):
            batch.step(actions)
    np.testing.assert_equal(batch.step([[0], [1]]), untouched.step([[0], [1]]))


def test_stock_ppo_learns_from_a_batch_and_sees_its_episodes_end():
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecMonitor

    from twin.envs.sb3 import BatchVecEnv

    model = PPO(
        "MlpPolicy",
        VecMonitor(BatchVecEnv(4, overrides={"episode.steps": 30})),
        n_steps=64,
        n_epochs=1,
        seed=0,
    )
    model.learn(256)
    assert [episode["l"] for episode in model.ep_info_buffer] == [30] * 8
    batch = BatchVecEnv(2)
    batch.set_options([{"beam.tune": 0.2}, {"beam.tune": 0.3}])
    with pytest.raises(twin.InputError, match="same options"):
        batch.reset()
