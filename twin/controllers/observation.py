"""How a network's file meets the loop, whose shift register holds the latest samples, newest first."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from twin.models.errors import InputError
from twin.models.network import Curve, Dense, Network, Reorder
from twin.networks import read_policy


def read_for_a_loop(path: Path, statistics: str | None) -> Network:
    """A recurrent model with a fixed window takes that window at every step, and its last output is the action."""
    network = read_policy(path, statistics, unroll=True)
    if network.recurrent or not network.sequences or network.sequences.last_step_only or network.frames == 1:
        return network
    last = np.arange(network.widths[-1]).reshape(network.frames, -1)[-1]
    limits = network.action_limits and (network.action_limits[0][last], network.action_limits[1][last])
    return replace(network, layers=(*network.layers, Reorder(last, name="last step")), action_limits=limits)


def on_the_register(network: Network, sample_width: int) -> Network:
    """Makes a network of several frames take the register as it is.

    Each frame is the observation of one step, and they run from the oldest to the newest.
    """
    if network.frames == 1:
        return network
    frame = network.widths[0] // network.frames
    if frame % sample_width:
        raise InputError(
            f"each of its {network.frames} steps has {frame} inputs, which is no whole number of samples with "
            f"{sample_width} values each. Use a policy that was trained for this loop."
        )
    places = sample_width * np.arange(network.frames)[::-1, None] + np.arange(frame)
    frames = Reorder(places.reshape(network.input_shape), name="frames")
    layers = replace(network, action_limits=None).all_layers()
    return Network((frames, *layers), None, network.action_limits, (int(places.max()) + 1,))


def is_plain_dense(network: Network) -> bool:
    """Whether the fast arithmetic of `twin.aie.arithmetic` can run it."""
    curved = any(isinstance(layer, Dense) and isinstance(layer.activation, Curve) for layer in network.layers)
    return network.is_perceptron and network.frames == 1 and not curved
