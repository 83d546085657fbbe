"""The experience accumulator: stock Stable-Baselines3 PPO, with its rollouts filled from recordings."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.logger import Logger

from twin.controllers.policy import PolicyController
from twin.learning.learners import Spaces, State, restore_torch_state, torch_state
from twin.learning.recording import Recording
from twin.learning.torch_networks import MODULES, copy_weights, dense_layers, trainable_shape
from twin.models.errors import InputError, SimulationError
from twin.models.jit import kernel
from twin.models.network import Floats, Network
from twin.models.part import Policy, Setup
from twin.scenario import RingScenario

_AGREEMENT = 1e-4
"""Relative to the outputs' size. Float32 sums in another order differ by about 1e-7."""


class PpoLearner:
    def __init__(self, scenario: RingScenario) -> None:
        training, controller = scenario.training, Setup(scenario).table("controller", PolicyController)
        stored = controller.stored_network()
        widths, activation = trainable_shape(stored) if stored else (controller.widths, controller.activation)
        with warnings.catch_warnings():
            # Its advice on batch sizes is for rollouts of a fixed length.
            warnings.simplefilter("ignore", UserWarning)
            self.model = PPO(
                "MlpPolicy",
                Spaces(widths[0], widths[-1]),
                learning_rate=training.learning_rate,
                batch_size=training.batch_size,
                n_epochs=training.epochs,
                gamma=training.discount,
                gae_lambda=training.gae_lambda,
                policy_kwargs={
                    "net_arch": list(widths[1:-1]),
                    "activation_fn": MODULES[activation],
                    "log_std_init": training.initial_log_std,
                    "optimizer_kwargs": {"eps": 1e-5, "fused": True},
                },
                device="cpu",
            )
        self.model.set_logger(Logger(None, []))
        self._actor = [*self.model.policy.mlp_extractor.policy_net, self.model.policy.action_net]
        if stored:
            copy_weights(stored, self._actor)

    def policy(self) -> Policy:
        limit = np.ones(len(self.model.policy.log_std), np.float32)
        network = Network(dense_layers(self._actor), action_limits=(-limit, limit))
        return Policy(network, self.model.policy.log_std.detach().exp().numpy())

    def learn(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        self.collect(recording, rewards)
        self.model.train()

    def collect(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        """Fill the rollout buffer as `PPO.collect_rollouts` would have."""
        model, policy = self.model, self.model.policy
        if recording.observation.shape[1:] != model.observation_space.shape:
            raise InputError(
                f"The recording's observations have {recording.observation.shape[1]} values, but the network "
                f"takes {model.observation_space.shape}. Set controller.observed_samples to match."
            )
        action = recording.action
        with torch.no_grad():
            observations = torch.tensor(recording.observation)
            values, log_probabilities, _ = policy.evaluate_actions(observations, torch.tensor(action))
            means = policy.get_distribution(observations).mode()
        check_agreement(recording, means.numpy(), self.policy().sigma)
        rows, advantages = advantages_of(
            recording, rewards, values.numpy().ravel(), model.gamma, model.gae_lambda
        )
        buffer = RolloutBuffer(len(rows), model.observation_space, model.action_space, "cpu")
        buffer.observations[:, 0], buffer.actions[:, 0] = recording.observation[rows], action[rows]
        buffer.values[:], buffer.log_probs[:, 0] = values.numpy()[rows], log_probabilities.numpy()[rows]
        buffer.advantages[:, 0] = advantages
        buffer.returns, buffer.full = buffer.advantages + buffer.values, True
        model.rollout_buffer = buffer
        model.num_timesteps += len(rows)

    def state(self) -> State:
        return torch_state(self.model.policy, {"adam": self.model.policy.optimizer})

    def restore(self, state: State) -> None:
        restore_torch_state(state, self.model.policy, {"adam": self.model.policy.optimizer})


def make(scenario: RingScenario) -> PpoLearner:
    return PpoLearner(scenario)


def check_agreement(recording: Recording, host_output: Floats, host_sigma: Floats) -> None:
    """PPO is on-policy: it can learn only from what this very network did."""
    same_shape = recording.output.shape == host_output.shape
    difference = np.abs(recording.output - host_output).max(initial=0) if same_shape else np.inf
    allowed = _AGREEMENT * (np.abs(host_output).max(initial=0) + 0.01)
    if not (difference <= allowed and np.allclose(recording.sigma, host_sigma, rtol=_AGREEMENT)):
        raise InputError(
            f"The recording was made with other weights: its outputs differ from the host network's by up to "
            f"{difference:.3g}, and its noise is {recording.sigma} where the host's is {host_sigma}. PPO cannot "
            "learn from it. Record with the weights that were uploaded, or use training.algorithm = 'sac' or 'td3'."
        )


def advantages_of(
    recording: Recording, rewards: NDArray[np.float64], values: Floats, discount: float, gae_lambda: float
) -> tuple[NDArray[np.int64], Floats]:
    """The rows that start a transition, and the generalised advantage of each.

    A stretch that merely ends is bootstrapped from its last observation. A lost beam is not: it counts as
    earning the episode's worst reward for ever, so that losing the beam is never a way out.
    """
    rows = np.flatnonzero(np.diff(recording.step) == 1)
    if len(rows) < 2:
        raise SimulationError(
            f"An episode left {len(rows)} usable steps, too few to learn from. Check `twin run` for a lost beam, "
            "dropped samples or lost recordings."
        )
    following = values[rows + 1].astype(float)
    if recording.beam_lost:
        following[-1] = min(rewards[rows].min(), 0) / (1 - discount)
    advantages = rewards[rows] + discount * following - values[rows]
    _accumulate(advantages, rows, discount * gae_lambda)
    return rows, advantages.astype(np.float32)


@kernel
def _accumulate(errors: NDArray[Any], rows: NDArray[np.int64], decay: float) -> None:
    for index in range(len(rows) - 2, -1, -1):
        if rows[index + 1] == rows[index] + 1:
            errors[index] += decay * errors[index + 1]
