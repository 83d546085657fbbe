"""PPO for a recurrent policy, from recordings. Stable-Baselines3 has none for a GRU.

The state is not recorded. It is zero when the kernels start, so the host replays the deployed
arithmetic to recover it, and then learns on short stretches that each begin from a replayed state.
"""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from twin.aie.gru_arithmetic import cell_of, replay
from twin.controllers.gru import GruController
from twin.learning.learners import TorchLearner, bounded_policy, live_tensors
from twin.learning.learners.on_policy import advantages_of, check_agreement
from twin.learning.recording import Recording
from twin.learning.torch_networks import copy_weights, dense_layers, module_maker
from twin.models.errors import InputError
from twin.models.forward import forward
from twin.models.network import Floats, Gru, Network
from twin.models.part import Policy, Setup
from twin.scenario import RingScenario

_STRETCH_STEPS = 8
"""How far back a gradient reaches."""
_CRITIC_WIDTH = 32
_CLIP_RANGE, _VALUE_WEIGHT, _LARGEST_GRADIENT = 0.2, 0.5, 0.5
"""Stable-Baselines3's defaults."""
_RECOVERED = 1e-4
"""After a lost record, steps count again where the replayed output is this close to the recorded one."""


class ActorCritic(nn.Module):
    def __init__(self, gru: Gru, head: Network, cubic: bool, log_std: float) -> None:
        super().__init__()
        self.start = gru
        arrays = {"input_weights": gru.input_weights, "hidden_weights": gru.hidden_weights, "bias": gru.bias}
        if gru.candidate_hidden_bias is not None:
            arrays["candidate_hidden_bias"] = gru.candidate_hidden_bias
        self.gru = nn.ParameterDict(
            {name: nn.Parameter(torch.tensor(array)) for name, array in arrays.items()}
        )
        self.sigmoid = module_maker("cubic_sigmoid" if cubic else "sigmoid")()
        self.tanh = module_maker("cubic_tanh" if cubic else "tanh")()
        self.head = nn.Sequential()
        for layer in head.dense_layers():
            self.head.extend(
                [nn.Linear(layer.weights.shape[1], len(layer.bias)), module_maker(layer.activation)()]
            )
        copy_weights(head, self.head)
        self.log_std = nn.Parameter(torch.full(head.output_shape, log_std))
        self.critic = nn.Sequential(
            nn.Linear(gru.input_weights.shape[2] + gru.hidden, _CRITIC_WIDTH),
            nn.ReLU(),
            nn.Linear(_CRITIC_WIDTH, 1),
        )

    def layer(self) -> Gru:
        return replace(
            self.start, **{name: value.detach().numpy().copy() for name, value in self.gru.items()}
        )

    def forward(self, observations: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        """The outputs for observations shaped (stretches, steps, inputs), from each stretch's first state."""
        size, recurrent = self.start.hidden, self.gru["hidden_weights"]
        driven = nn.functional.linear(
            observations, self.gru["input_weights"].flatten(0, 1), self.gru["bias"].ravel()
        )
        gate_weights, candidate_weights, states = recurrent[:2].flatten(0, 1).T, recurrent[2].T, []
        for step in driven.unbind(1):
            to_gates, to_candidate = step.split([2 * size, size], 1)
            update, reset = self.sigmoid(torch.addmm(to_gates, state, gate_weights)).split(size, 1)
            if "candidate_hidden_bias" in self.gru:
                total = to_candidate + reset * torch.addmm(
                    self.gru["candidate_hidden_bias"], state, candidate_weights
                )
            else:
                total = torch.addmm(to_candidate, reset * state, candidate_weights)
            candidate = self.tanh(total)
            state = (
                candidate.lerp(state, update)
                if self.start.update_keeps_state
                else state.lerp(candidate, update)
            )
            states.append(state)
        outputs: torch.Tensor = self.head(torch.stack(states, 1))
        return outputs

    def log_probability(
        self, observations: torch.Tensor, state: torch.Tensor, actions: torch.Tensor
    ) -> torch.Tensor:
        """Up to a constant."""
        deviations = (actions - self(observations, state)) / self.log_std.exp()
        result: torch.Tensor = -(deviations.square() / 2 + self.log_std).sum(-1)
        return result


class GruLearner(TorchLearner):
    def __init__(self, scenario: RingScenario) -> None:
        self.training, self.method = scenario.training, scenario.aie.activations
        controller = Setup(scenario).table("controller", GruController)
        network = controller.stored_network() or controller.untrained_network(Setup(scenario))
        if self.training.algorithm != "ppo" or network.normalization:
            raise InputError(
                f"training.algorithm = '{self.training.algorithm}', controller.weights = '{controller.weights}': a GRU "
                "is trained by 'ppo' only, and from weights without a normalisation. Change the one that differs."
            )
        gru, head = controller.split(network)
        self.by_rows = controller.mapping(Setup(scenario)).settings.gru_by_rows
        self.model = ActorCritic(
            gru, Network(head), self.method == "polynomial", self.training.initial_log_std
        )
        self.optimizer = torch.optim.Adam(
            self.model.parameters(), self.training.learning_rate, eps=1e-5, fused=True
        )
        self.tensors = live_tensors(self.model, adam=self.optimizer)

    def policy(self) -> Policy:
        layers = (self.model.layer(), *dense_layers(self.model.head))
        return bounded_policy(layers, self.model.log_std.detach().exp().numpy())

    def replayed(self, recording: Recording) -> tuple[Floats, NDArray[np.bool_]]:
        """The state before each row, and whether it is the one that the hardware had."""
        policy, gru = self.policy(), self.model.layer()
        states = np.zeros((len(recording.step) + 1, gru.hidden), np.float32)
        replay(
            cell_of(gru, self.method, self.by_rows), np.ascontiguousarray(recording.observation), states[1:]
        )
        outputs = forward(Network(policy.network.layers[1:]), states)[1:]
        whole = recording.step == np.arange(len(recording.step))
        check_agreement(replace(recording, output=recording.output[whole]), outputs[whole], policy.sigma)
        recovered = np.abs(outputs - recording.output).max(1) < _RECOVERED * policy.sigma.min()
        return states[:-1], whole | recovered

    def learn(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        states, known = self.replayed(recording)
        critic_inputs = torch.tensor(np.hstack([recording.observation, states]))
        with torch.no_grad():
            values = self.model.critic(critic_inputs).numpy().ravel()
        rows, advantages = advantages_of(
            recording, rewards, values, self.training.discount, self.training.gae_lambda
        )
        targets = np.zeros((2, len(states)), np.float32)
        targets[:, rows] = advantages, advantages + values[rows]
        stretches, counted = _stretches(rows[known[rows]])
        observations, actions, advantage, returns = (
            torch.tensor(array[stretches]) for array in (recording.observation, recording.action, *targets)
        )
        first_states, critic_inputs = torch.tensor(states[stretches[:, 0]]), critic_inputs[stretches]
        mask, stretches_in_a_batch = torch.tensor(counted), max(self.training.batch_size // _STRETCH_STEPS, 1)
        with torch.no_grad():
            before = self.model.log_probability(observations, first_states, actions)
        for _ in range(self.training.epochs if len(stretches) else 0):
            for batch in torch.randperm(len(stretches)).split(stretches_in_a_batch):
                now = self.model.log_probability(observations[batch], first_states[batch], actions[batch])
                ratio, use = (now - before[batch]).exp(), mask[batch]
                value_errors = self.model.critic(critic_inputs[batch][use]).ravel() - returns[batch][use]
                self._descend(ratio[use], advantage[batch][use], value_errors)

    def _descend(self, ratio: torch.Tensor, advantage: torch.Tensor, value_errors: torch.Tensor) -> None:
        advantage = (advantage - advantage.mean()) / (advantage.std(correction=0) + 1e-8)
        gain = torch.min(ratio * advantage, ratio.clamp(1 - _CLIP_RANGE, 1 + _CLIP_RANGE) * advantage)
        self.optimizer.zero_grad()
        (_VALUE_WEIGHT * value_errors.square().mean() - gain.mean()).backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), _LARGEST_GRADIENT)
        self.optimizer.step()


def make(scenario: RingScenario) -> GruLearner:
    return GruLearner(scenario)


def _stretches(rows: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Runs of consecutive rows, cut to one length. A short one repeats its last row, which does not count."""
    runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
    bounds = np.array(
        [(start, run[-1]) for run in runs for start in run[::_STRETCH_STEPS]], np.int64
    ).reshape(-1, 2)
    full = bounds[:, :1] + np.arange(_STRETCH_STEPS)
    return np.minimum(full, bounds[:, 1:]), full <= bounds[:, 1:]
