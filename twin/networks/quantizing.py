"""Quantises a trained network with powers of two, which the AI Engine applies by a shift."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from twin.models.errors import InputError
from twin.models.forward import Evaluation
from twin.models.network import Conv, Dense, Floats, Grid, Layer, Network, Pool, Quantize, Reorder


def quantized(network: Network, samples: ArrayLike, bits: int = 8) -> Network:
    """Dense and convolution layers get integer weights, inputs and outputs, with room for these samples.

        in_int8 = quantized(train_detector(), synthetic_events(64).images)

    Args:
        network: In floating point.
        samples: Typical inputs, along the first axis. Values beyond those that they cause will saturate.
        bits: 8 or 16.
    """
    if bits not in (8, 16):
        raise InputError(f"bits = {bits}: the kernels take integers of 8 or 16 bits. Give one of those.")
    batch = np.asarray(samples, np.float32).reshape(-1, *network.input_shape)
    if not (batch.size and np.isfinite(batch).all()):
        raise InputError("The samples are empty or not finite, so they give no ranges. Give typical inputs.")
    evaluation = Evaluation()
    layers: list[Layer] = []
    grid: Grid | None = None
    for layer in network.all_layers():
        if isinstance(layer, Dense | Conv):
            if not grid:
                layers.append(Quantize(grid := _covering(batch, bits), name=f"{layer.name} input"))
            layer = _on_grid(layer, grid, bits)
        layers.append(layer)
        batch = evaluation.apply(layer, batch)
        if isinstance(layer, Dense | Conv):
            layers.append(Quantize(grid := _covering(batch, bits), name=f"{layer.name} output"))
        elif not (isinstance(layer, Reorder) or (isinstance(layer, Pool) and layer.kind == "max")):
            grid = None
    return replace(
        network,
        layers=tuple(layers),
        normalization=None,
        action_limits=None,
        sample_shape=network.input_shape,
    )


def _covering(values: Floats, bits: int) -> Grid:
    high = 2 ** (bits - 1) - 1
    return Grid(
        np.array(2 ** np.ceil(np.log2((np.abs(values).max() or 1) / high)), np.float32), -high - 1, high
    )


def _on_grid(layer: Dense | Conv, inputs: Grid, bits: int) -> Dense | Conv:
    grid = _covering(layer.weights, bits)
    # The bias starts the sum, as a 32-bit integer.
    while np.abs(layer.bias).max() >= 2**31 * inputs.scale * grid.scale:
        grid = replace(grid, scale=2 * grid.scale)
    step = inputs.scale * grid.scale
    weights = grid.integers(layer.weights).astype(np.float32) * grid.scale
    return replace(layer, weights=weights, bias=np.rint(layer.bias / step) * step, weight_grid=grid)
