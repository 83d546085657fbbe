"""Learning algorithms. Each module has `make(scenario) -> Learner`.

A module named after the controller's kind is used if there is one, else that of `training.algorithm`.
"""

from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from twin.learning.recording import Recording
from twin.models.network import Floats, Layer, Network
from twin.models.part import Policy

State = dict[str, NDArray[Any]]


class Learner(Protocol):
    def policy(self) -> Policy:
        """What to upload for the next episode."""

    def learn(self, recording: Recording, rewards: NDArray[np.float64]) -> None:
        """Update from one episode. `rewards[t]` belongs to the step from row t to row t + 1."""

    def state(self) -> State:
        """A copy of all that `restore` needs."""

    def restore(self, state: State) -> None: ...


def bounded_policy(layers: tuple[Layer, ...], sigma: Floats) -> Policy:
    """With its actions limited to full scale."""
    limit = np.ones_like(sigma)
    return Policy(Network(layers, action_limits=(-limit, limit)), sigma)


def torch_state(module: torch.nn.Module, optimizers: dict[str, torch.optim.Optimizer]) -> State:
    """Weights and the optimisers' moments as plain arrays, which need no pickle."""
    tensors = {f"weights/{name}": value for name, value in module.state_dict().items()}
    for label, optimizer in optimizers.items():
        for number, moments in optimizer.state_dict()["state"].items():
            tensors |= {f"{label}/{number}/{name}": value for name, value in moments.items()}
    return {name: tensor.numpy().copy() for name, tensor in tensors.items()}


def restore_torch_state(
    state: State, module: torch.nn.Module, optimizers: dict[str, torch.optim.Optimizer]
) -> None:
    module.load_state_dict({name: torch.tensor(state[f"weights/{name}"]) for name in module.state_dict()})
    for label, optimizer in optimizers.items():
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for path, value in state.items():
            if path.startswith(f"{label}/"):
                _, number, name = path.split("/")
                moments.setdefault(int(number), {})[name] = torch.tensor(value)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": moments})
