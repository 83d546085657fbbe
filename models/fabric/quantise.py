"""Quantisation after training, for whatever a network has not quantised itself."""

from dataclasses import replace
from itertools import takewhile

import numpy as np

from twin.models.errors import InputError
from twin.models.fabric.chain import plain_layers, unbuildable
from twin.models.fabric.grids import SMALLEST_SCALE, Bipolar, symmetric_grid
from twin.models.forward import Evaluation
from twin.models.network import (
    Activate,
    Append,
    Clip,
    Conv,
    Dense,
    Floats,
    Grid,
    Join,
    Keep,
    Layer,
    LayerNorm,
    MultiThreshold,
    Network,
    Pool,
    Previous,
    Quantize,
    Recall,
    Reorder,
    Scale,
    Shape,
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
    evaluation, grid_now = Evaluation(), None
    kept: dict[int, tuple[bool, Grid | None]] = {}

    def values_here() -> Floats:
        nonlocal values, applied
        with np.errstate(all="ignore"):
            values, applied = evaluation.through(layers[applied:], values), len(layers)
        if not np.isfinite(values).all():
            raise InputError(
                f"Layer '{layers[-1].name}' gives values that are not finite, so they have no range to quantise. "
                "Check its weights, and the size of the samples."
            )
        return values

    def add_quantiser(name: str) -> None:
        layers.append(Quantize(_activation_grid(widths[1], values_here()), name=name))

    for layer in plain_layers(network):
        if isinstance(layer, Previous | Append | LayerNorm):
            raise unbuildable(layer, "finn")
        if isinstance(layer, Keep):
            kept[layer.slot] = on_levels, grid_now
        elif isinstance(layer, Recall):
            on_levels, grid_now = kept[layer.slot]
        elif isinstance(layer, Join):
            if not _share_a_step(grid_now, kept[layer.slot][1]):
                own, other = values_here(), evaluation.kept[layer.slot]
                common = _activation_grid(widths[1], np.append(own, other))
                *before, layer = _on_one_grid(layer, common, other.shape[1:], own.shape[1:])
                layers += before
                changed.append(layer.name)
            on_levels, grid_now = True, None
        elif not isinstance(layer, Reorder):
            grid_now = layer.grid if isinstance(layer, Quantize) else None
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


def _share_a_step(one: Grid | None, other: Grid | None) -> bool:
    if not (one and other):
        return False
    finer, coarser = sorted((one.scale.item(), other.scale.item()))
    return (coarser / finer).is_integer()


def _on_one_grid(join: Join, grid: Grid, other_shape: Shape, own_shape: Shape) -> list[Layer]:
    """Quantises both operands before they are joined. Negative slots are free for that."""
    return [
        Quantize(grid, name=f"{join.name}_first"),
        Keep(-1),
        Recall(join.slot, other_shape),
        Quantize(grid, name=f"{join.name}_second"),
        Keep(-2),
        Recall(-1, own_shape),
        replace(join, slot=-2),
    ]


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
