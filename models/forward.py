"""What a network computes, in NumPy: the reference for every target. Sums are taken in float64."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from twin.models import network as n
from twin.models.errors import InputError
from twin.models.network import Floats

Doubles = NDArray[np.float64]


def forward(network: n.Network, samples: ArrayLike) -> Floats:
    """For a recurrent network the samples are the steps of one sequence."""
    batch = np.asarray(samples, np.float32).reshape(-1, *network.input_shape)
    for layer in network.all_layers():
        batch = apply(layer, batch)
    return batch


def apply(layer: n.Layer, batch: Floats) -> Floats:
    """One layer, on samples along the first axis."""
    x = batch.astype(np.float64)
    flat = x.reshape(len(x), -1)
    match layer:
        case n.Dense():
            y = activate(flat @ layer.weights.T + layer.bias, layer.activation)
        case n.Conv():
            top, left, bottom, right = layer.padding
            x = np.pad(x, ((0, 0), (0, 0), (top, bottom), (left, right)))
            windows = _windows(x, layer.weights.shape[2:], layer.stride)
            y = np.einsum("nchwij,ocij->nohw", windows, layer.weights, optimize=True)
            y = activate(y + layer.bias[:, None, None], layer.activation)
        case n.Pool():
            windows = _windows(x, layer.window, layer.stride)
            y = windows.max((4, 5)) if layer.kind == "max" else windows.mean((4, 5))
        case n.Gru():
            y = _recur(layer, flat)
        case n.Activate():
            y = activate(x, layer.activation)
        case n.Scale():
            y = flat * layer.factor + layer.offset
        case n.Clip():
            y = np.clip(flat, layer.low, layer.high)
        case n.Softmax():
            y = np.exp(flat - flat.max(1, keepdims=True))
            y /= y.sum(1, keepdims=True)
        case n.Quantize():
            y = (layer.grid.integers(batch).astype(np.float64) - layer.grid.zero_point) * layer.grid.scale
        case n.Reorder():
            y = flat[:, layer.indices]
        case _:
            raise InputError(
                f"The layer '{layer.name}' is a {type(layer).__name__}, which has no float form."
            )
    return np.asarray(y, np.float32).reshape(len(batch), *layer.output_shape(batch.shape[1:]))


def activate(x: Doubles, activation: n.AnyActivation) -> Doubles:
    if isinstance(activation, n.LeakyRelu):
        return np.where(x > 0, x, activation.slope * x)
    if activation.endswith("sigmoid"):
        return 0.5 + 0.5 * activate(x / 2, "tanh" if activation == "sigmoid" else "cubic_tanh")
    if activation == "cubic_tanh":
        x = np.clip(x, -2, 2)
        return (12 * x - x**3) / 16
    return np.tanh(x) if activation == "tanh" else np.maximum(x, 0) if activation == "relu" else x


def _windows(x: Doubles, window: n.Shape, stride: tuple[int, int]) -> Doubles:
    windows: Doubles = sliding_window_view(x, window, (2, 3))
    return windows[:, :, :: stride[0], :: stride[1]]


def _recur(layer: n.Gru, steps: Doubles) -> Doubles:
    states, state = np.empty((len(steps), layer.hidden)), np.zeros(layer.hidden)
    u = layer.hidden_weights.astype(np.float64)
    for step, driven in enumerate(np.einsum("ghx,sx->sgh", layer.input_weights, steps) + layer.bias):
        update, reset = activate(driven[:2] + u[:2] @ state, "sigmoid")
        if layer.candidate_hidden_bias is None:
            candidate = np.tanh(driven[2] + u[2] @ (reset * state))
        else:
            candidate = np.tanh(driven[2] + reset * (u[2] @ state + layer.candidate_hidden_bias))
        kept = update if layer.update_keeps_state else 1 - update
        states[step] = state = kept * state + (1 - kept) * candidate
    return states
