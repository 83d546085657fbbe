"""Quantisation after training, for whatever a network has not quantised itself."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from twin.models.fabric.chain import plain_layers
from twin.models.fabric.grids import SMALLEST_SCALE, Bipolar, MultiThreshold, symmetric_grid
from twin.models.fabric.reference import apply_all
from twin.models.network import (
    Activate,
    Clip,
    Conv,
    Dense,
    Floats,
    Grid,
    Layer,
    Network,
    Pool,
    Quantize,
    Scale,
)


def quantised(
    network: Network, widths: tuple[int, int], calibration: Floats, last_too: bool = False
) -> tuple[tuple[Layer, ...], list[str]]:
    """Plain layers that FINN can build, and the names of those for which something had to be quantised.

    `widths` are the bits of weights and activations. An activation's range is the one that it takes on the
    calibration samples; weights get a scale for each output. With `last_too`, a final tanh or the like
    is followed by a quantiser, so that the host has nothing left to do.
    """
    layers: list[Layer] = []
    changed: list[str] = []
    values, applied, on_levels = calibration, 0, False

    def add_quantiser(name: str) -> None:
        nonlocal values, applied
        values, applied = apply_all(tuple(layers[applied:]), values), len(layers)
        layers.append(Quantize(_activation_grid(widths[1], values), name=name))

    for layer in plain_layers(network):
        if not on_levels and (
            isinstance(layer, Dense | Conv) or (isinstance(layer, Pool) and layer.kind == "average")
        ):
            add_quantiser(f"{layer.name}_input")
            changed.append(layer.name)
            on_levels = True
        if isinstance(layer, Dense | Conv) and layer.weight_grid is None:
            whole = _whole_numbers(layer.weights)
            changed += [] if whole else [layer.name]
            layer = replace(layer, weight_grid=whole) if whole else _with_rounded_weights(layer, widths[0])
        if (
            isinstance(layer, Dense | Conv)
            and (grid := layer.weight_grid)
            and _is_bipolar(grid, layer.weights)
        ):
            layer = replace(layer, weight_grid=Bipolar(grid.scale))
        layers.append(layer)
        if isinstance(layer, Quantize | MultiThreshold):
            on_levels = True
        elif isinstance(layer, Dense | Conv | Activate | Clip) or (
            isinstance(layer, Scale) and np.ptp(layer.factor)
        ):
            on_levels = False
    since_levels = takewhile(lambda each: not isinstance(each, Dense | Conv | Quantize), reversed(layers))
    if last_too and any(isinstance(each, Activate) for each in since_levels):
        add_quantiser("output")
    return tuple(layers), list(dict.fromkeys(changed))


def _is_bipolar(grid: Grid, weights: Floats) -> bool:
    return (grid.low, grid.high) == (-1, 1) and bool(weights.all())


def _with_rounded_weights(layer: Dense | Conv, bits: int) -> Dense | Conv:
    sizes = np.abs(layer.weights).reshape(len(layer.weights), -1)
    # The mean is the scale with the least squared error for signs alone.
    grid = symmetric_grid(bits, sizes.mean(axis=1) if bits == 1 else sizes.max(axis=1))
    weights = (grid.integers(layer.weights).T.astype(np.float32) * grid.scale).T
    return replace(layer, weights=weights, weight_grid=grid)


def _activation_grid(bits: int, values: Floats) -> Grid:
    if (whole := _whole_numbers(values)) and whole.bits <= bits:
        return whole
    reach = np.abs(values).max().reshape(1)
    if values.min() >= 0:
        return Grid(np.maximum(reach / np.float32(2**bits - 1), SMALLEST_SCALE), 0, 2**bits - 1)
    return symmetric_grid(bits, reach)


def _whole_numbers(values: Floats) -> Grid | None:
    """The grid of values that are integers already, as are a streamlined model's weights or raw pixels."""
    if (values != np.rint(values)).any() or np.abs(values).max() >= 2**16:
        return None
    grid = Grid(np.ones(1, np.float32), min(0, int(values.min())), max(1, int(values.max())))
    return Bipolar(grid.scale) if _is_bipolar(grid, values) else grid
