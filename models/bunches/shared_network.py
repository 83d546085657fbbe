"""One small dense network, evaluated for sixteen bunches at a time."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.bunches.lanes import LANES, Floats, clipped, every, in_lanes
from twin.models.errors import InputError
from twin.models.jit import inlined, kernel
from twin.models.network import Network
from twin.models.simd import Untyped, fused, load, maximum, store

ACTIVATIONS = ("linear", "relu", "tanh")
_NEURONS_AT_ONCE = 8
_INPUTS, _OUTPUTS, _ACTIVATION = range(3)
_RELU, _TANH = 1, 2


class SharedNetwork(NamedTuple):
    layers: NDArray[np.int64]
    parameters: Floats
    """Of a hidden layer, for each eight neurons: their biases, then their weights input by input. Of the output:
    its bias, then its weights."""
    values: Floats
    """A vector for each input and each neuron, layer after layer."""


def shared_network(network: Network) -> SharedNetwork:
    """For a network with one output."""
    dense = network.dense_layers()
    if network.normalization is not None or any(layer.activation not in ACTIVATIONS for layer in dense):
        raise InputError(
            f"a network for all bunches has dense layers with {', '.join(ACTIVATIONS)}, and no normalisation. "
            "Train one like that."
        )
    layers, parameters, inputs = [], [], network.widths[0]
    for layer in dense:
        outputs = 1 if layer is dense[-1] else -(-len(layer.bias) // _NEURONS_AT_ONCE) * _NEURONS_AT_ONCE
        table = np.zeros((outputs, 1 + inputs), np.float32)
        table[: len(layer.bias), : 1 + layer.weights.shape[1]] = np.column_stack([layer.bias, layer.weights])
        parameters.append(
            table.reshape(-1, min(outputs, _NEURONS_AT_ONCE), 1 + inputs).transpose(0, 2, 1).ravel()
        )
        layers.append((inputs, outputs, ACTIVATIONS.index(str(layer.activation))))
        inputs = outputs
    vectors = network.widths[0] + sum(outputs for _, outputs, _ in layers)
    return SharedNetwork(np.array(layers), np.concatenate(parameters), in_lanes(np.zeros(vectors * LANES)))


@inlined
def evaluate(network: SharedNetwork) -> Untyped:
    """The output, for the inputs at the start of `values`."""
    layers, parameters, values = network.layers, network.parameters, network.values
    # `read` is where a layer's inputs begin in `values`, and `at` is the next parameter.
    last, read, at = len(layers) - 1, 0, 0
    zero = every(-0.0)  # Adding it changes nothing, so the compiler leaves that out.
    for layer in range(last):
        inputs, outputs = layers[layer, _INPUTS], layers[layer, _OUTPUTS]
        written, lowest = read + inputs * LANES, every(0 if layers[layer, _ACTIVATION] == _RELU else -np.inf)
        for neuron in range(0, outputs, _NEURONS_AT_ONCE):
            sums = _eight_more(parameters, at, every(1), (zero, zero, zero, zero, zero, zero, zero, zero))
            for index in range(inputs):
                at += _NEURONS_AT_ONCE
                sums = _eight_more(parameters, at, load(values, read + index * LANES, LANES), sums)
            at += _NEURONS_AT_ONCE
            for index in range(_NEURONS_AT_ONCE):
                store(values, written + (neuron + index) * LANES, maximum(sums[index], lowest))
        if layers[layer, _ACTIVATION] == _TANH:
            _squash(values, written, outputs)
        read = written
    output, other = every(parameters[np.uint64(at)]), every(0)
    for index in range(layers[last, _INPUTS]):
        # Two sums take turns, so that neither waits for its last term.
        weight = every(parameters[np.uint64(at + 1 + index)])
        output, other = other, fused(weight, load(values, read + index * LANES, LANES), output)
    if layers[last, _ACTIVATION] == _TANH:
        return _tanh(output + other)
    return maximum(output + other, every(0 if layers[last, _ACTIVATION] == _RELU else -np.inf))


@inlined
def _eight_more(parameters: Floats, at: int, value: Untyped, sums: Untyped) -> Untyped:
    weights = parameters[np.uint64(at) :]
    return (
        fused(every(weights[0]), value, sums[0]),
        fused(every(weights[1]), value, sums[1]),
        fused(every(weights[2]), value, sums[2]),
        fused(every(weights[3]), value, sums[3]),
        fused(every(weights[4]), value, sums[4]),
        fused(every(weights[5]), value, sums[5]),
        fused(every(weights[6]), value, sums[6]),
        fused(every(weights[7]), value, sums[7]),
    )


@kernel
def _squash(values: Floats, first: int, count: int) -> None:
    for index in range(first, first + count * LANES, LANES):
        store(values, index, _tanh(load(values, index, LANES)))


@inlined
def _tanh(values: Untyped) -> Untyped:
    """Lambert's continued fraction for half the argument, then the doubling formula: good to float32."""
    half = clipped(values * every(0.5), every(-4.5), every(4.5))
    square = half * half
    above = half * fused(square, fused(square, square + every(378), every(17325)), every(135135))
    below = fused(square, fused(square, fused(square, every(28), every(3150)), every(62370)), every(135135))
    return every(2) * above * below / fused(above, above, below * below)
