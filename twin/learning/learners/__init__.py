"""Learning algorithms. Each module has `make(scenario) -> Learner`."""

from collections.abc import Callable
from importlib import import_module
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from numpy.typing import NDArray

from twin.learning.recording import Recording
from twin.models.network import Floats, Layer, Network
from twin.models.part import Policy, resolved
from twin.scenario import RingScenario

State = dict[str, NDArray[np.generic]]


class Learner(Protocol):
    def policy(self) -> Policy:
        """What to upload for the next episode."""

    def learn(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        """Update from one episode. `rewards[t]` belongs to the step from row t to row t + 1."""

    def state(self) -> State:
        """All that `restore` needs, in arrays that later updates leave as they are."""

    def restore(self, state: State) -> None: ...


@runtime_checkable
class BatchLearner(Protocol):
    def learn_together(self, recordings: list[Recording], rewards: list[NDArray[np.float64]]) -> None:
        """One update from several episodes of the same policy."""


def bounded_policy(layers: tuple[Layer, ...], sigma: Floats) -> Policy:
    """With its actions limited to full scale."""
    limit = np.ones_like(sigma)
    return Policy(Network(layers, action_limits=(-limit, limit)), sigma)


def live_tensors(module: torch.nn.Module, **optimizers: torch.optim.Optimizer) -> dict[str, torch.Tensor]:
    """The weights and the state of each new Adam optimiser, by name. Training changes them in place."""
    tensors = {f"weights/{name}": value for name, value in module.state_dict().items()}
    for label, optimizer in optimizers.items():
        for number, weights in enumerate(optimizer.param_groups[0]["params"]):
            # Adam would make its state at the first step, and a checkpoint is restored before that.
            mean, square, steps = torch.zeros_like(weights), torch.zeros_like(weights), torch.zeros(())
            optimizer.state[weights] = {"exp_avg": mean, "exp_avg_sq": square, "step": steps}
            moments = {"mean": mean, "square": square, "steps": steps}
            tensors |= {f"{label}/{number}/{name}": value for name, value in moments.items()}
    return tensors


class TorchLearner:
    """The state of a learner that lives in torch tensors, as plain arrays, which need no pickle."""

    tensors: dict[str, torch.Tensor]

    def state(self) -> State:
        return {name: tensor.numpy().copy() for name, tensor in self.tensors.items()}

    def restore(self, state: State) -> None:
        for name, tensor in self.tensors.items():
            tensor.numpy()[...] = state[name].reshape(tensor.shape)


def make_learner(scenario: RingScenario) -> Learner:
    """The controller's own learner if it has one, else that of `training.algorithm`."""
    own: Callable[[RingScenario], Learner] | None = resolved(scenario.controller.learner, None)
    return (own or import_module(f"{__name__}.{scenario.training.algorithm}").make)(scenario)
