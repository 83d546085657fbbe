"""What a network computes, in NumPy: the reference for every target. Sums are taken in float64."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray

from twin.models import network as n
from twin.models.errors import InputError
from twin.models.network import Floats

Doubles = NDArray[np.float64]

_VALUES_AT_ONCE = 2**18
"""In one tensor. Samples pass a few at a time, so that wide layers and images take little memory."""
_JOINS: dict[n.JoinKind, Callable[[Floats, Floats], Floats]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "concatenate": lambda one, other: np.concatenate([one, other], axis=1),
}


def forward(network: n.Network, samples: ArrayLike) -> Floats:
    """For a recurrent network the samples are the steps of one sequence."""
    batch = np.asarray(samples, np.float32).reshape(-1, *network.input_shape)
    layers, evaluation = network.all_layers(), Evaluation()
    if any(isinstance(layer, n.Previous) for layer in layers):
        pieces = _pieces(batch, 1)
    elif network.recurrent:
        pieces = [batch]
    else:
        pieces = _pieces(batch, _VALUES_AT_ONCE // max(network.widths))
    outputs = []
    for piece in pieces:
        outputs.append(evaluation.through(layers, piece))
        evaluation.previous = dict(evaluation.kept)
    return np.concatenate(outputs)


def reference(network: n.Network, samples: Floats) -> Floats:
    """`forward`, for a target's error to be measured against. That means nothing unless it is finite."""
    with np.errstate(all="ignore"):
        exact = forward(network, samples)
    if len(wrong := np.argwhere(~np.isfinite(exact))):
        raise InputError(
            f"In floating point the network gives {exact[tuple(wrong[0])]} for sample {wrong[0, 0]}. "
            "Give --input samples within the range that it was trained on."
        )
    return exact


def errors(outputs: NDArray[np.floating], exact: Floats) -> dict[str, float]:
    """The mean and the largest difference of a target's outputs from the `reference`."""
    differences = np.abs(outputs.reshape(exact.shape) - exact.astype(np.float64))
    return {"mean": float(differences.mean()), "max": float(differences.max())}


def _pieces(batch: Floats, samples_in_each: int) -> list[Floats]:
    step = max(1, samples_in_each)
    return np.split(batch, range(step, len(batch), step))


class Evaluation:
    """Takes a batch through layers, and holds what their branches and states have stored."""

    def __init__(self) -> None:
        self.kept: dict[int, Floats] = {}
        self.previous: dict[int, Floats] = {}
        self._gru_states: dict[int, Floats] = {}

    def through(self, layers: Iterable[n.Layer], batch: Floats) -> Floats:
        for layer in layers:
            batch = self.apply(layer, batch)
        return batch

    def apply(self, layer: n.Layer, batch: Floats) -> Floats:
        count, shape = len(batch), layer.output_shape(batch.shape[1:])
        match layer:
            case n.Keep():
                self.kept[layer.slot] = batch
            case n.Previous():
                batch = self.previous.get(layer.slot, np.zeros((count, *shape), np.float32))
            case n.Recall():
                batch = self.kept[layer.slot]
            case n.Join():
                batch = _JOINS[layer.kind](batch.reshape(count, -1), self.kept[layer.slot].reshape(count, -1))
            case n.Gru():
                start = self._gru_states.get(id(layer))
                batch = _recur(layer, batch.reshape(count, -1).astype(np.float64), start).astype(np.float32)
                self._gru_states[id(layer)] = batch[-1]
            case n.Conv():
                window_values = layer.weights[0].size * math.prod(shape[1:])
                pieces = _pieces(batch, _VALUES_AT_ONCE // window_values)
                batch = np.concatenate([apply(layer, piece) for piece in pieces])
            case _:
                batch = apply(layer, batch)
        return batch.reshape(count, *shape)


def apply(layer: n.Layer, batch: Floats) -> Floats:
    """One layer that needs no other tensor, on samples along the first axis."""
    if isinstance(layer, n.Reorder):
        return batch.reshape(len(batch), math.prod(batch.shape[1:]))[:, layer.indices]
    x = batch.astype(np.float64)
    flat = x.reshape(len(x), math.prod(x.shape[1:]))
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
        case n.MultiThreshold():
            groups = batch.reshape(len(batch), len(layer.thresholds), -1)
            y = np.zeros_like(groups)
            for thresholds in layer.thresholds.T:
                y += groups >= thresholds[:, np.newaxis]
        case n.Append():
            y = np.concatenate([flat, np.tile(layer.values, (len(x), 1))], axis=1)
        case n.LayerNorm():
            spans = x.reshape(-1, layer.span)
            if layer.centred:
                spans = spans - spans.mean(1, keepdims=True)
            y = spans / np.sqrt(np.square(spans).mean(1, keepdims=True) + layer.epsilon)
        case _:
            raise InputError(
                f"The layer '{layer.name}' is a {type(layer).__name__}, which has no float form."
            )
    return np.asarray(y, np.float32).reshape(len(batch), *layer.output_shape(batch.shape[1:]))


def activate(x: Doubles, activation: n.AnyActivation) -> Doubles:
    if isinstance(activation, n.LeakyRelu):
        return np.where(x > 0, x, activation.slope * x)
    if isinstance(activation, n.Curve):
        return _curve(x, activation)
    if activation.endswith("sigmoid"):
        return 0.5 + 0.5 * activate(x / 2, "tanh" if activation == "sigmoid" else "cubic_tanh")
    if activation == "cubic_tanh":
        x = np.clip(x, -2, 2)
        return (12 * x - x**3) / 16
    if activation == "tanh":
        return np.tanh(x)
    return np.maximum(x, 0) if activation == "relu" else x


def _erf(x: Doubles) -> Doubles:
    # Importing SciPy for it would take longer than most networks do.
    return np.asarray(np.vectorize(math.erf, otypes=[float])(x))


def _curve(x: Doubles, curve: n.Curve) -> Doubles:
    match curve.kind:
        case "elu":
            return curve.gamma * np.where(x > 0, x, curve.alpha * np.expm1(np.minimum(x, 0)))
        case "silu":
            return x * activate(x, "sigmoid")
        case "gelu":
            return x * (1 + _erf(x / math.sqrt(2))) / 2
        case "gelu_tanh":
            return x * activate(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3), "sigmoid")
        case "softplus":
            return np.asarray(np.logaddexp(x, 0))
        case "mish":
            return np.asarray(x * np.tanh(np.logaddexp(x, 0)))
        case "softsign":
            return np.asarray(x / (1 + np.abs(x)))
        case "erf":
            return _erf(x)
        case "sqrt":
            return np.sqrt(x)
        case "reciprocal":
            return 1 / x


def _windows(x: Doubles, window: n.Shape, stride: tuple[int, int]) -> Doubles:
    windows: Doubles = sliding_window_view(x, window, (2, 3))
    return windows[:, :, :: stride[0], :: stride[1]]


def _recur(layer: n.Gru, steps: Doubles, start: Floats | None = None) -> Doubles:
    states = np.empty((len(steps), layer.hidden))
    state = np.zeros(layer.hidden) if start is None else start.astype(np.float64)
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
