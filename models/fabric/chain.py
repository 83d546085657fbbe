"""A network as a plain chain, in which every operation is a layer of its own."""

import re
from dataclasses import replace

from twin.models.network import Activate, Conv, Dense, Layer, Network


def plain_layers(network: Network) -> tuple[Layer, ...]:
    """Names serve as keys of settings, so they become plain and unique. An activation keeps its layer's."""
    layers: list[Layer] = []
    taken = {"input"}
    for layer in network.all_layers():
        name = stem = re.sub(r"[^\w-]+", "_", layer.name)
        repeats = 0
        while name in taken:
            repeats += 1
            name = f"{stem}_{repeats}"
        taken.add(name)
        if isinstance(layer, Dense | Conv) and layer.activation != "linear":
            layers += [replace(layer, activation="linear", name=name), Activate(layer.activation, name=name)]
        else:
            layers.append(replace(layer, name=name))
    return tuple(layers)
