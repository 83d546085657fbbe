"""Trains one of Baler's autoencoders on a loop's digitiser samples."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch

from twin.models.network import Dense, Floats, Network
from twin.networks.torch_threads import on_one_thread
from twin.progress import progress_bar

_BATCH, _VECTORS_AT_ONCE = 128, 2**16
_LEARNING_RATE = 1e-2
_CODE_REACH = 0.8
"""The largest code of the training data, which leaves a fraction format some room."""


@dataclass(frozen=True)
class Autoencoder:
    encoder: Network
    decoder: Network


@on_one_thread()
def train_autoencoder(vectors: Floats, widths: tuple[int, ...], steps: int, seed: int) -> Autoencoder:
    """Adam on the mean squared error. `widths` are the encoder's, from its input to the code."""
    data = torch.from_numpy(vectors)
    with torch.random.fork_rng(), progress_bar(steps, "step", "Training the autoencoder") as bar:
        torch.manual_seed(seed)
        encoder, decoder = _layers(widths), _layers(widths[::-1])
        model = torch.nn.Sequential(_stack(encoder), _stack(decoder))
        optimiser = torch.optim.Adam(model.parameters(), _LEARNING_RATE, fused=True)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        for _ in range(steps):
            batch = data[torch.randint(len(data), (_BATCH,))]
            optimiser.zero_grad()
            torch.nn.functional.mse_loss(model(batch), batch).backward()
            optimiser.step()
            schedule.step()
            bar.update()
    with torch.no_grad():
        reaches = [model[0](some).abs().amax(dim=0) for some in data.split(_VECTORS_AT_ONCE)]
        gain = _CODE_REACH / torch.stack(reaches).amax(dim=0).clamp(min=0.1)
        encoder[-1].weight.mul_(gain[:, np.newaxis])
        encoder[-1].bias.mul_(gain)
        decoder[0].weight.div_(gain)
    return Autoencoder(_network(encoder, "encoder", "code"), _network(decoder, "decoder", "samples"))


def _layers(widths: tuple[int, ...]) -> list[torch.nn.Linear]:
    layers = [torch.nn.Linear(*shape) for shape in pairwise(widths)]
    for layer in layers:
        torch.nn.init.orthogonal_(layer.weight)
        torch.nn.init.zeros_(layer.bias)
    return layers


def _stack(layers: list[torch.nn.Linear]) -> torch.nn.Sequential:
    return torch.nn.Sequential(
        *(each for layer in layers[:-1] for each in (layer, torch.nn.ReLU())), layers[-1]
    )


def _network(stack: list[torch.nn.Linear], stem: str, last: str) -> Network:
    *hidden, final = [(each.weight.detach().numpy(), each.bias.detach().numpy()) for each in stack]
    layers = [Dense(*each, "relu", name=f"{stem}{number}") for number, each in enumerate(hidden, 1)]
    return Network((*layers, Dense(*final, name=last)))
