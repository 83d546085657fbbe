"""The deployed network's twin on the host: torch modules, and weights in both directions."""

from collections.abc import Iterable
from itertools import pairwise

import torch
from torch import nn

from twin.models.errors import InputError
from twin.models.network import CUBICS, Activation, Dense, Network


class _Cubic(nn.Module):
    """Its slope is zero at the limits, so the clamp's gradient is the exact one."""

    shape: tuple[float, float, float, float]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        limit, constant, linear, cubic = self.shape
        x = x.clamp(-limit, limit)
        return constant + linear * x + cubic * x**3


class CubicTanh(_Cubic):
    """Eq. 3.6."""

    shape = CUBICS["cubic_tanh"]


class CubicSigmoid(_Cubic):
    """Eq. 3.7."""

    shape = CUBICS["cubic_sigmoid"]


MODULES: dict[Activation, type[nn.Module]] = {
    "linear": nn.Identity,
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "cubic_tanh": CubicTanh,
    "cubic_sigmoid": CubicSigmoid,
}
_NAMES = {module: name for name, module in MODULES.items()}


def dense_layers(modules: Iterable[nn.Module]) -> tuple[Dense, ...]:
    """A copy of a chain of linear layers, each with the activation that follows it."""
    chain = [*modules, nn.Identity()]
    linear = [(each, after) for each, after in pairwise(chain) if isinstance(each, nn.Linear)]
    return tuple(
        Dense(
            each.weight.detach().numpy().copy(),
            each.bias.detach().numpy().copy(),
            _NAMES.get(type(after), "linear"),
            name=f"layer{number}",
        )
        for number, (each, after) in enumerate(linear, start=1)
    )


def trainable_shape(network: Network) -> tuple[tuple[int, ...], Activation]:
    """The widths and the hidden activation of a stored network from which training can go on."""
    *hidden, last = layers = network.dense_layers()
    if (
        network.normalization
        or last.activation != "linear"
        or len({layer.activation for layer in hidden}) > 1
    ):
        raise InputError(
            "controller.weights: training can go on only from a network with one kind of hidden activation, a "
            "linear output and no normalisation. Leave the key out to start afresh."
        )
    widths = (layers[0].weights.shape[1], *(len(layer.bias) for layer in layers))
    return widths, hidden[0].activation if hidden else "linear"


def copy_weights(network: Network, modules: Iterable[nn.Module]) -> None:
    linear = (module for module in modules if isinstance(module, nn.Linear))
    for layer, module in zip(network.dense_layers(), linear, strict=True):
        module.load_state_dict({"weight": torch.tensor(layer.weights), "bias": torch.tensor(layer.bias)})
