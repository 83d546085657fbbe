"""Agents that have learnt, with and without VecNormalize, against their own `predict`."""

import io
import zipfile
from collections import OrderedDict
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from stable_baselines3 import DDPG, PPO, SAC, TD3
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize
from torch import nn

import twin
from twin.models.errors import InputError
from twin.models.forward import forward
from twin.networks import read_policy

pytestmark = pytest.mark.filterwarnings("ignore")
OBSERVATIONS = np.random.default_rng(0).uniform(-3, 3, (200, 3)).astype(np.float32)


def pendulum(count=1):
    return DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")] * count)


def learnt(algorithm, environment, policy="MlpPolicy", use_sde=False, **options):
    own = {"n_steps": 32, "n_epochs": 1} if algorithm is PPO else {"buffer_size": 100, "learning_starts": 30}
    own |= {"use_sde": True} if use_sde else {}
    agent = algorithm(
        policy, environment, policy_kwargs={"net_arch": [8]} | options, seed=0, device="cpu", **own
    )
    for parameter in agent.learn(32).policy.parameters():
        parameter.data.normal_(0, 0.6)
    return agent


def assert_acts_alike(path, agent, seen=OBSERVATIONS, raw=OBSERVATIONS, **options):
    expected = agent.predict(seen, deterministic=True)[0]
    np.testing.assert_allclose(forward(read_policy(path, **options), raw), expected, atol=2e-5)


@pytest.mark.parametrize("algorithm", [SAC, TD3, DDPG])
def test_an_off_policy_agent_is_not_given_another_s_statistics(algorithm, tmp_path):
    (agent := learnt(algorithm, pendulum())).save(tmp_path / "agent.zip")
    assert_acts_alike(tmp_path / "agent.zip", agent)
    learnt(PPO, environment := VecNormalize(pendulum())).save(tmp_path / "other.zip")
    environment.save(tmp_path / "vecnormalize.pkl")
    assert_acts_alike(tmp_path / "agent.zip", agent)


@pytest.mark.parametrize(("algorithm", "count"), [(SAC, 3), (TD3, 1), (PPO, 3)])
def test_an_agent_finds_its_own_statistics_and_insists_on_them(algorithm, count, tmp_path):
    agent = learnt(algorithm, environment := VecNormalize(pendulum(count)))
    agent.save(path := tmp_path / "agent.zip")
    learnt(PPO, foreign := VecNormalize(pendulum())).save(tmp_path / "other.zip")
    foreign.save(tmp_path / "vecnormalize.pkl")
    with pytest.raises(
        InputError, match=r"trained under VecNormalize.*vecnormalize.pkl beside it does not fit"
    ):
        read_policy(path)
    assert_acts_alike(path, agent, statistics="none")
    environment.save(tmp_path / "vecnormalize.pkl")
    assert_acts_alike(path, agent, environment.normalize_obs(OBSERVATIONS))


@pytest.mark.parametrize(
    ("algorithm", "options"),
    [
        (SAC, {"use_sde": True}),
        (SAC, {"use_sde": True, "clip_mean": 0.0}),
        (PPO, {"use_sde": True, "squash_output": True}),
        (PPO, {"activation_fn": partial(nn.LeakyReLU, 0.2)}),
        (PPO, {"activation_fn": partial(nn.ELU, alpha=0.5, inplace=True)}),
        (PPO, {"activation_fn": nn.SiLU}),
        (PPO, {"net_arch": []}),
    ],
)
def test_variants_act_as_predict_does(algorithm, options, tmp_path):
    (agent := learnt(algorithm, pendulum(), **options)).save(tmp_path / "agent.zip")
    assert_acts_alike(tmp_path / "agent.zip", agent)


def test_each_stacked_frame_is_normalised(tmp_path):
    environment = VecNormalize(pendulum())
    (agent := learnt(PPO, VecFrameStack(environment, 2))).save(tmp_path / "agent.zip")
    environment.save(tmp_path / "vecnormalize.pkl")
    seen = environment.normalize_obs(OBSERVATIONS).reshape(-1, 6)
    assert_acts_alike(tmp_path / "agent.zip", agent, seen, OBSERVATIONS.reshape(-1, 6))


class Own(ActorCriticPolicy):
    pass


class ReLU(nn.Tanh):
    """Not what its name says."""


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"policy": Own}, "Its policy class is .* Export the policy to ONNX"),
        ({"activation_fn": ReLU}, "activation is a function or class of its own"),
        ({"activation_fn": lambda: nn.ReLU()}, "activation is a function or class of its own"),
        ({"activation_fn": partial(nn.Softplus, 2)}, "Softplus with {'beta': 2}"),
        ({"activation_fn": nn.PReLU}, "no part of a dense layer"),
    ],
)
def test_code_that_a_zip_does_not_hold_is_refused(options, cause, tmp_path):
    learnt(PPO, pendulum(), **options).save(tmp_path / "agent.zip")
    with pytest.raises(InputError, match=cause):
        read_policy(tmp_path / "agent.zip")


def test_an_older_zip_with_shared_layers_and_pytorch_s_first_format(tmp_path):
    (agent := learnt(PPO, pendulum(), net_arch=[8, 6])).save(tmp_path / "new.zip")
    renamed = OrderedDict(
        (name.replace("policy_net.0", "shared_net.0").replace("policy_net.2", "policy_net.0"), tensor)
        for name, tensor in agent.policy.state_dict().items()
    )
    torch.save(renamed, weights := io.BytesIO(), _use_new_zipfile_serialization=False)
    with zipfile.ZipFile(tmp_path / "new.zip") as new, zipfile.ZipFile(tmp_path / "old.zip", "w") as old:
        old.writestr("data", new.read("data"))
        old.writestr("policy.pth", weights.getvalue())
    assert_acts_alike(tmp_path / "old.zip", agent)


def test_a_frame_stack_gets_the_loop_s_observations_oldest_first(tmp_path):
    environment = VecNormalize(pendulum())
    (agent := learnt(PPO, VecFrameStack(environment, 2))).save(tmp_path / "agent.zip")
    environment.save(tmp_path / "agent_vecnormalize.pkl")
    run = twin.run(
        twin.load("betatron", {"controller.weights": str(tmp_path / "agent.zip"), "episode.steps": 200})
    )
    newest_first = np.lib.stride_tricks.sliding_window_view(np.pad(run.sample, (3, 0)), 3)[:, ::-1]
    frames = environment.normalize_obs(newest_first)
    expected = agent.predict(np.hstack([frames[:-1], frames[1:]]), deterministic=True)[0]
    np.testing.assert_allclose(run.action, expected.ravel(), atol=2e-5)


class Drift(gymnasium.Env):
    """Unbounded observations that wander about a mean, so that two of them say nothing about their scale."""

    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def __init__(self, sizes):
        self.sizes = np.float32(sizes)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action):
        return self.sizes * self.np_random.standard_normal(3, np.float32), 0.0, False, False, {}


@pytest.mark.parametrize("sizes", [(0.1, 0.1, 0.1), (0.05, 1, 8)])
def test_the_optimiser_shows_whether_an_off_policy_agent_s_inputs_were_normalised(sizes, tmp_path):
    plain, wrapped = (DummyVecEnv([partial(Drift, sizes)]) for _ in range(2))
    (agent := learnt(SAC, plain)).learn(20, reset_num_timesteps=False).save(tmp_path / "raw.zip")
    assert_acts_alike(tmp_path / "raw.zip", agent)
    learnt(SAC, VecNormalize(wrapped)).learn(20, reset_num_timesteps=False).save(tmp_path / "scaled.zip")
    with pytest.raises(InputError, match="trained under VecNormalize"):
        read_policy(tmp_path / "scaled.zip")


def test_a_digitiser_s_samples_show_it_even_before_any_learning(tmp_path):
    def saved(environment):
        agent = TD3("MlpPolicy", environment, policy_kwargs={"net_arch": [4]}, buffer_size=100, seed=0)
        agent.learn(60).save(tmp_path / "agent.zip")
        return tmp_path / "agent.zip"

    beam = DummyVecEnv([lambda: gymnasium.make("twin.envs:Betatron-v0")])
    assert read_policy(saved(beam)).normalization is None
    with pytest.raises(InputError, match="was trained under VecNormalize"):
        read_policy(saved(VecNormalize(beam, clip_obs=1)))


def test_a_loop_reads_statistics_again_that_were_saved_since(tmp_path):
    environment = VecNormalize(pendulum())
    (agent := learnt(PPO, environment)).save(tmp_path / "agent.zip")
    scenario = twin.load("betatron", {"controller.weights": str(tmp_path / "agent.zip"), "episode.steps": 20})
    for mean in (0, 1):
        environment.obs_rms.mean[:] = mean
        environment.save(tmp_path / "agent_vecnormalize.pkl")
        run = twin.run(scenario)
        expected = agent.predict(environment.normalize_obs(run.sample[:-4:-1]), deterministic=True)[0]
        assert run.action[-1] == pytest.approx(expected.item(), abs=2e-5)
