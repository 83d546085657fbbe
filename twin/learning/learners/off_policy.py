"""What SAC and TD3 share: a replay buffer filled from recordings, whichever policy made them.

The board runs the actor's mean, squashed by tanh, and explores with noise of a fixed size.
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger

from twin.learning.learners import State, TorchLearner, bounded_policy, live_tensors
from twin.learning.learners.stable_baselines import Spaces, first_actor
from twin.learning.recording import Recording
from twin.learning.torch_networks import copy_weights, dense_layers, module_maker
from twin.models.errors import InputError, SimulationError
from twin.models.part import Policy
from twin.scenario import RingScenario

_REPLAYED = ("observations", "next_observations", "actions", "rewards", "dones")
_MOST_REPLAYED_VALUES = 10**8


class OffPolicyLearner(TorchLearner, ABC):
    """A subclass makes the model and names its actor's layers."""

    def __init__(self, scenario: RingScenario) -> None:
        self.training = training = scenario.training
        widths, activation, stored = first_actor(scenario, "tanh")
        if (replayed := training.replay_steps * widths[0]) > _MOST_REPLAYED_VALUES:
            raise InputError(
                f"training.replay_steps = {training.replay_steps}: with {widths[0]} inputs that is {replayed:,} "
                f"observed values, and at most {_MOST_REPLAYED_VALUES:,} are kept. Lower it."
            )
        if activation == "linear":
            raise InputError(
                f"controller.activation = 'linear': {training.algorithm} gives its critic the same one, which could "
                "then learn no value. Use 'relu', or training.algorithm = 'ppo'."
            )
        self.model = self.make_model(
            policy="MlpPolicy",
            env=Spaces(widths[0], widths[-1]),
            learning_rate=training.learning_rate,
            buffer_size=training.replay_steps,
            # Each stored transition spans several steps.
            gamma=training.discount**training.return_steps,
            policy_kwargs={
                "net_arch": {"pi": list(widths[1:-1]), "qf": list(training.critic_hidden)},
                "activation_fn": module_maker(activation),
                "optimizer_kwargs": {"fused": True},
            },
            device="cpu",
        )
        self.model.set_logger(Logger(None, []))
        self.tensors = live_tensors(
            self.model.policy, actor=self.model.actor.optimizer, critic=self.model.critic.optimizer
        )
        if stored:
            copy_weights(stored, self.actor())
            self.actor_loaded()

    @abstractmethod
    def make_model(self, **options: Any) -> SAC | TD3:
        """With the options that both algorithms take."""

    @abstractmethod
    def actor(self) -> list[torch.nn.Module]:
        """The chain of modules that the board runs."""

    def actor_loaded(self) -> None:
        """Called when the actor has been given stored weights."""

    def policy(self) -> Policy:
        layers = dense_layers(self.actor())
        return bounded_policy(layers, np.full_like(layers[-1].bias, math.exp(self.training.initial_log_std)))

    def learn(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        buffer, training = self._buffer, self.training
        made = transitions(recording, rewards, training.discount, training.return_steps)
        count = min(len(made["rewards"]), buffer.buffer_size)
        places = (buffer.pos + np.arange(count)) % buffer.buffer_size
        overwrites = buffer.full or buffer.pos + count > buffer.buffer_size
        for name in _REPLAYED:
            if overwrites:
                # The last `state` is a view of the old array, and must stay whole in case this update is interrupted.
                setattr(buffer, name, getattr(buffer, name).copy())
            getattr(buffer, name)[places, 0] = made[name][-count:]
        wrapped, buffer.pos = divmod(buffer.pos + count, buffer.buffer_size)
        buffer.full |= bool(wrapped)
        self.model.num_timesteps += count
        self.model.train(training.gradient_steps, training.batch_size)

    def state(self) -> State:
        buffer = self._buffer
        replay = {f"replay/{name}": getattr(buffer, name)[: buffer.size()] for name in _REPLAYED}
        return super().state() | replay | {"counts": np.array([buffer.pos, self.model._n_updates])}

    def restore(self, state: State) -> None:
        super().restore(state)
        buffer = self._buffer
        for name in _REPLAYED:
            stored = state[f"replay/{name}"]
            getattr(buffer, name)[: len(stored)] = stored
        buffer.full = len(stored) == buffer.buffer_size
        buffer.pos, self.model._n_updates = map(int, state["counts"])

    @property
    def _buffer(self) -> ReplayBuffer:
        assert self.model.replay_buffer is not None
        return self.model.replay_buffer


def transitions(recording: Recording, rewards: NDArray[np.float64], discount: float, steps: int) -> State:
    """Each spans `steps` consecutive records, since an action shows in the samples only after the loop's delay.

    A lost beam ends the last ones early, and earns the episode's worst reward for ever.
    """
    last = len(recording.step) - 1
    starts = np.arange(max(last, 0))
    ends = np.minimum(starts + steps, last)
    unbroken = recording.step[ends] - recording.step[starts] == ends - starts
    done = (ends == last) & recording.beam_lost
    usable = unbroken & ((ends - starts == steps) | done)
    if not usable.any():
        raise SimulationError(
            f"An episode left no {steps + 1} consecutive steps to learn from. Lower training.return_steps, or check "
            "`twin run` for dropped samples or lost recordings."
        )
    worst = min(rewards[:last].min(), 0) if recording.beam_lost else 0.0
    padded = np.concatenate([rewards[:last], np.full(steps - 1, worst)])
    for_ever_after = done * worst * discount**steps / (1 - discount)
    returns = np.correlate(padded, discount ** np.arange(steps)) + for_ever_after
    return {
        "observations": recording.observation[starts[usable]],
        "next_observations": recording.observation[ends[usable]],
        # The critic values what was applied, unlike PPO, whose probabilities are of what was sampled.
        "actions": np.clip(recording.action[starts[usable]], -1, 1),
        "rewards": returns[usable],
        "dones": done[usable],
    }
