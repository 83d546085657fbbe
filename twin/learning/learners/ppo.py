"""The experience accumulator: stock Stable-Baselines3 PPO, with its rollouts filled from recordings."""

import warnings
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger

from twin.learning.learners import TorchLearner, bounded_policy, live_tensors
from twin.learning.learners.lean_ppo import LeanBuffer, LeanPolicy
from twin.learning.learners.on_policy import advantages_of, check_agreement
from twin.learning.learners.stable_baselines import Spaces, first_actor
from twin.learning.recording import Recording
from twin.learning.torch_networks import copy_weights, dense_layers, module_maker
from twin.models.network import Dense, Floats, Network
from twin.models.part import Policy
from twin.scenario import RingScenario


class PpoLearner(TorchLearner):
    def __init__(self, scenario: RingScenario) -> None:
        training = scenario.training
        widths, activation, stored = first_actor(scenario, "linear")
        with warnings.catch_warnings():
            # Its advice on batch sizes is for rollouts of a fixed length.
            warnings.simplefilter("ignore", UserWarning)
            self.model = PPO(
                LeanPolicy,
                Spaces(widths[0], widths[-1]),
                learning_rate=training.learning_rate,
                batch_size=training.batch_size,
                n_epochs=training.epochs,
                gamma=training.discount,
                gae_lambda=training.gae_lambda,
                policy_kwargs={
                    "net_arch": list(widths[1:-1]),
                    "activation_fn": module_maker(activation),
                    "log_std_init": training.initial_log_std,
                    "optimizer_kwargs": {"eps": 1e-5, "fused": True},
                },
                device="cpu",
            )
        self._scale = training.observation_scale
        self.model.set_logger(Logger(None, []))
        self._actor = [*self.model.policy.mlp_extractor.policy_net, self.model.policy.action_net]
        self.tensors = live_tensors(self.model.policy, adam=self.model.policy.optimizer)
        if stored:
            copy_weights(Network(_scaled(stored.dense_layers(), 1 / self._scale)), self._actor)

    def policy(self) -> Policy:
        return bounded_policy(_scaled(dense_layers(self._actor), self._scale), self._sigma())

    def learn(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        self.collect(recording, rewards)
        self.model.train()

    def learn_together(self, recordings: list[Recording], rewards: list[NDArray[np.float64]]) -> None:
        parts = zip(*map(self._transitions, recordings, rewards), strict=True)
        self._fill(*map(np.concatenate, parts))
        self.model.train()

    def collect(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        """Fill the rollout buffer as `PPO.collect_rollouts` would have."""
        self._fill(*self._transitions(recording, rewards))

    def _transitions(self, recording: Recording, rewards: NDArray[np.float64]) -> tuple[Floats, ...]:
        model, policy = self.model, self.model.policy
        observation, action = recording.observation * np.float32(self._scale), recording.action
        with torch.no_grad():
            observations = torch.from_numpy(observation)
            distribution, values = policy.get_distribution(observations), policy.predict_values(observations)
            log_probabilities = distribution.log_prob(torch.tensor(action))
        check_agreement(recording, distribution.mode().numpy(), self._sigma())
        rows, advantages = advantages_of(
            recording, rewards, values.numpy().ravel(), model.gamma, model.gae_lambda
        )
        return (
            observation[rows],
            action[rows],
            values.numpy()[rows],
            log_probabilities.numpy()[rows],
            advantages,
        )

    def _fill(
        self,
        observations: Floats,
        actions: Floats,
        values: Floats,
        log_probabilities: Floats,
        advantages: Floats,
    ) -> None:
        model = self.model
        buffer = LeanBuffer(len(values), model.observation_space, model.action_space, "cpu")
        buffer.observations[:, 0], buffer.actions[:, 0] = observations, actions
        buffer.values[:], buffer.log_probs[:, 0] = values, log_probabilities
        buffer.advantages[:, 0] = advantages
        buffer.returns, buffer.full = buffer.advantages + buffer.values, True
        model.rollout_buffer = buffer
        model.num_timesteps += len(values)

    def _sigma(self) -> Floats:
        return self.model.policy.log_std.detach().exp().numpy()


def make(scenario: RingScenario) -> PpoLearner:
    return PpoLearner(scenario)


def _scaled(layers: tuple[Dense, ...], factor: float) -> tuple[Dense, ...]:
    """The same network for inputs that are smaller by this factor."""
    return (replace(layers[0], weights=layers[0].weights * np.float32(factor)), *layers[1:])
