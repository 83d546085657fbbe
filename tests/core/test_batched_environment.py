"""A batch of twins behaves as single environments do."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest

import twin
from twin.engines.lockstep import obstacle
from twin.envs.group import agent_loop
from twin.envs.parking import parking_for
from twin.envs.race import Race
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
    monkeypatch.setattr("twin.envs.group.parking_for", lambda *arguments: parking_for(*arguments)._replace())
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
    def samples(which):
        monkeypatch.setattr(Race, "call", lambda race, *arguments: getattr(race, which)(*arguments))
        batch = batch_of(8, {"episode.steps": 50}, group_size=2)
        batch.reset(seed=0)
        return [batch.step(np.linspace(-1, 1, 8))[0] for _ in range(80)]

    np.testing.assert_array_equal(samples("_threaded"), samples("_serial"))


@pytest.mark.parametrize(("threaded_s", "winner", "calls"), [(1e-5, 1, 33), (3e-5, 0, 28), (1e-2, 0, 18)])
def test_threads_are_kept_only_if_they_are_faster(monkeypatch, threaded_s, winner, calls):
    now_s = []
    monkeypatch.setattr("twin.envs.race.perf_counter", lambda: sum(now_s))
    runners = (lambda: now_s.append(2e-5), lambda: now_s.append(threaded_s))
    race = Race(*runners)
    while not race.winner:
        race.call()
    assert (race.winner, len(now_s)) == (runners[winner], calls)


def test_a_forked_process_starts_no_threads(monkeypatch):
    monkeypatch.setattr("twin.envs.race._FIRST_PROCESS", 0)
    race = Race(lambda: "serial", lambda: "threaded")
    assert race.call() == race.winner() == "serial"


def test_a_state_in_a_record_is_not_shared_between_twins():
    loop = agent_loop(Task("betatron", None, None), 0, 0).loop
    assert obstacle(loop) is None
    loop.analogue[0].state = (np.zeros(1, [("count", int)])[0],)
    assert "record" in obstacle(loop)


def test_twins_share_no_random_draw_but_the_clocks_unless_asked():
    scatter = {"faults.tunes": {"kind": "scatter", "key": "beam.tune", "value": [0.2, 0.3]}}
    assert batch_of(4, scatter).group_size == 1
    assert batch_of(4, scatter, group_size=2).group_size == 2
    assert batch_of(4, NETWORK, scenario=EXAMPLES / "decoherence.toml").group_size == 1
    assert batch_of(4, NETWORK, scenario=EXAMPLES / "comb.toml").group_size == 128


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
