"""A network as two process variables: a line of text for its layers, and one waveform for all weights."""

import math
import re
from typing import cast, get_args

import numpy as np

from twin.models.errors import InputError
from twin.models.network import Activation, Dense, Floats, Gru, Layer, LeakyRelu, Network, Shape

MOST_WEIGHTS = 2**20
_LEAKY = r"leaky_relu\((0?\.\d+|\d(?:\.\d+)?e-\d+)\)"
_SIZE = r"[1-9]\d{0,6}"
_LAYER = rf"dense:{_SIZE}:(?:{'|'.join(get_args(Activation))}|{_LEAKY})|gru:{_SIZE}:[01]:[01]"


def pack(network: Network) -> tuple[str, Floats]:
    """As "8 dense:16:relu dense:1:linear", and each layer's weights by rows, then its biases."""
    words, arrays = [str(math.prod(network.input_shape))], []
    for layer in network.layers:
        if isinstance(layer, Dense) and not network.normalization:
            name = layer.activation
            # With all its digits, so that the server computes the same.
            word = f"leaky_relu({float(name.slope)!r})" if isinstance(name, LeakyRelu) else name
            words.append(f"dense:{len(layer.bias)}:{word}")
            arrays += [layer.weights, layer.bias]
        elif isinstance(layer, Gru) and not network.normalization:
            extra = [] if layer.candidate_hidden_bias is None else [layer.candidate_hidden_bias]
            words.append(f"gru:{layer.hidden}:{len(extra)}:{int(layer.update_keeps_state)}")
            arrays += [layer.input_weights, layer.hidden_weights, layer.bias, *extra]
        else:
            raise InputError(
                f"The layer '{layer.name}' cannot be uploaded: only dense and GRU layers without normalisation can."
            )
    return " ".join(words), np.concatenate([each.ravel() for each in arrays], dtype=np.float32)


def unpack(layers: str, weights: Floats | None = None) -> Network:
    """Without weights, all are zero."""
    if not re.fullmatch(rf"{_SIZE}( ({_LAYER}))+", layers):
        raise InputError(f"'{layers}' describes no network. Write it as in '8 dense:16:relu dense:1:linear'.")
    first, *words = layers.split()
    plan, inputs = [], int(first)
    for kind, width, *rest in (word.split(":") for word in words):
        size = int(width)
        plan.append((kind, rest, _shapes(kind, size, inputs, has_hidden_bias=rest[0] == "1")))
        inputs = size
    count = sum(math.prod(shape) for *_, shapes in plan for shape in shapes)
    if count > MOST_WEIGHTS:
        raise InputError(
            f"'{layers}' has {count} weights, over the limit of {MOST_WEIGHTS}. Use a smaller network."
        )
    if weights is not None and len(weights) != count:
        raise InputError(
            f"The network '{layers}' has {count} weights, not {len(weights)}. Write its layers first."
        )
    left = np.zeros(count, np.float32) if weights is None else np.array(weights, np.float32)
    built: list[Layer] = []
    for number, (kind, rest, shapes) in enumerate(plan, start=1):
        *pieces, left = np.split(left, np.cumsum([math.prod(shape) for shape in shapes]))
        arrays = [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True)]
        leaky = re.fullmatch(_LEAKY, rest[0])
        name = f"layer{number}"
        if kind == "dense":
            activation = LeakyRelu(float(leaky[1])) if leaky else cast(Activation, rest[0])
            built.append(Dense(arrays[0], arrays[1], activation=activation, name=name))
        else:
            extra = arrays[3] if len(arrays) > 3 else None
            built.append(
                Gru(arrays[0], arrays[1], arrays[2], extra, update_keeps_state=rest[1] == "1", name=name)
            )
    return Network(tuple(built))


def _shapes(kind: str, size: int, inputs: int, has_hidden_bias: bool) -> list[Shape]:
    """Of a layer's arrays, in the order of `pack`. A GRU has three gates."""
    if kind == "dense":
        return [(size, inputs), (size,)]
    shapes: list[Shape] = [(3, size, inputs), (3, size, size), (3, size)]
    return [*shapes, (size,)] if has_hidden_bias else shapes
