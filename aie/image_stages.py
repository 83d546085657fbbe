"""Convolution, pooling and integer dense layers as stages. Images are split into bands of rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from twin.aie.hardware import BITS, FLOAT_LANES, DataType, Hardware
from twin.aie.kernels import images
from twin.aie.kernels.activations import activate, table_bytes
from twin.aie.kernels.images import Windows
from twin.aie.kernels.integers import Requantization, type_of
from twin.aie.kernels.links import Source, spans, vector_lanes
from twin.aie.program import Program
from twin.aie.settings import AieSettings
from twin.aie.stages import LayerPart, LayerStage, fewest_parts
from twin.aie.vectors import Vector
from twin.models.errors import InputError
from twin.models.network import Conv, Dense, Grid, Pool, Shape

Grids = tuple[Grid | None, Grid | None]
"""Of a stage's input and output; none for floats."""


def conv_stage(
    layer: Conv, shape: Shape, grids: Grids, settings: AieSettings, hardware: Hardware, number: int
) -> LayerStage:
    height, width = layer.weights.shape[2:]
    windows = Windows((shape[1], shape[2], shape[0]), (height, width), layer.stride, layer.padding)
    part = _convolution(layer, windows, range(len(layer.weights)), grids, settings)
    return _in_bands(layer.name, "conv", windows, part, grids, settings.tiles_of(number), hardware)


def integer_dense_stage(
    layer: Dense, grids: Grids, settings: AieSettings, hardware: Hardware, number: int
) -> LayerStage:
    rows, columns = layer.weights.shape
    conv = Conv(
        layer.weights[:, :, None, None],
        layer.bias,
        layer.activation,
        weight_grid=layer.weight_grid,
        name=layer.name,
    )
    windows = Windows((1, 1, columns), (1, 1), (1, 1))

    def split(count: int) -> LayerStage:
        height = 8 * -(-rows // (8 * count))
        parts = [
            _convolution(conv, windows, range(top, top + size), grids, settings)(range(1))
            for top, size in spans(rows, height)
        ]
        return LayerStage(layer.name, "dense", columns, parts, *map(type_of, grids))

    return fewest_parts(split, settings.tiles_of(number), hardware)


def pool_stage(
    layer: Pool, shape: Shape, grids: Grids, settings: AieSettings, hardware: Hardware, number: int
) -> LayerStage:
    windows = Windows((shape[1], shape[2], shape[0]), layer.window, layer.stride)
    source, count = grids[0], layer.window[0] * layer.window[1]

    def integer_mean(k: Program, xs: list[Vector]) -> list[Vector]:
        assert source
        lanes = len(xs[0])
        after = Requantization(np.full(lanes, source.scale / count, np.float32), grids[1], "linear", "exact")
        total = k.ups(k.constant([after.offset - count * source.zero_point] * lanes, "int32"))
        for x in xs:
            total = k.mac(total, x, k.constant([1] * lanes, "int8"), lanes)
        return after.finish(k, total, 0)

    def part(band: range) -> LayerPart:
        def body(k: Program, x: Source, _: Source | None) -> Iterator[Vector]:
            image = windows.framed(k, x, band, type_of(source), 0)
            if layer.kind == "max":
                return images.pool(
                    k, image, windows, band, vector_lanes(type_of(source)), partial(images.largest, k)
                )
            return images.pool(
                k, image, windows, band, FLOAT_LANES, partial(integer_mean if source else images.mean, k)
            )

        outputs = len(band) * windows.output_size[1] * shape[0]
        return LayerPart(
            windows.needs(band), outputs, body, operations=outputs * count // min(shape[0], FLOAT_LANES)
        )

    return _in_bands(layer.name, "pool", windows, part, grids, settings.tiles_of(number), hardware)


def _in_bands(
    name: str,
    kind: str,
    windows: Windows,
    part: Callable[[range], LayerPart],
    grids: Grids,
    tiles: int,
    hardware: Hardware,
) -> LayerStage:
    def split(count: int) -> LayerStage:
        height = windows.output_size[0]
        parts = [part(range(top, top + size)) for top, size in spans(height, -(-height // count))]
        return LayerStage(name, kind, int(np.prod(windows.image)), parts, *map(type_of, grids))

    return fewest_parts(split, tiles, hardware)


def _convolution(
    layer: Conv, windows: Windows, channels: range, grids: Grids, settings: AieSettings
) -> Callable[[range], LayerPart]:
    """For some of the output channels, the part that computes a band."""
    source, chosen = grids[0], slice(channels.start, channels.stop)
    data_type, zero = type_of(source), source.zero_point if source else 0
    types: tuple[DataType, DataType] = ("float32", "float32")
    weights, bias, after = layer.weights[chosen], layer.bias[chosen].astype(np.float64), None
    if source and (grid := layer.weight_grid):
        steps = np.broadcast_to(grid.scale.ravel(), len(layer.bias))[chosen]
        weights = np.rint(weights / steps[:, None, None, None])
        after = Requantization(source.scale * steps, grids[1], layer.activation, settings.activations)
        bias = np.rint(bias / after.sum_scale) - zero * weights.sum((1, 2, 3), np.float64) + after.offset
        types = (_narrowest(layer, weights, ("int8", "int16")), _narrowest(layer, bias, ("int32",)))
    lanes, taps = images.mac_shape(len(channels), data_type, types[0])
    arrays = {
        "weights": images.window_order(weights, lanes, taps),
        "bias": np.pad(bias, (0, -len(bias) % lanes)),
    }
    stored = sum(len(values) * BITS[dtype] // 4 for values, dtype in zip(arrays.values(), types, strict=True))

    def part(band: range) -> LayerPart:
        def body(k: Program, x: Source, _: Source | None) -> Iterator[Vector]:
            regions = (
                k.parameter("weights", len(arrays["weights"]), types[0]),
                k.parameter("bias", len(arrays["bias"]), types[1]),
            )

            def finish(sums: list[Vector], first: int) -> list[list[Vector]]:
                if after:
                    return [after.finish(k, total, first) for total in sums]
                return [[result] for result in activate(k, sums, layer.activation, settings.activations)]

            image = windows.framed(k, x, band, data_type, zero)
            return images.convolve(k, image, windows, band, regions, len(channels), (lanes, taps), finish)

        pixels = len(band) * windows.output_size[1]
        frame = any(windows.padding) * windows.padded_size(band) * BITS[data_type] // 8
        size = stored + frame + table_bytes(layer.activation, settings.activations)
        parameters: dict[str, ArrayLike] = dict(arrays)
        operations = pixels * len(arrays["weights"]) // (lanes * taps)
        return LayerPart(
            windows.needs(band), pixels * len(channels), body, parameters, size, operations=operations
        )

    return part


def _narrowest(layer: Conv, values: np.ndarray, types: tuple[DataType, ...]) -> DataType:
    for dtype in types:
        if np.iinfo(dtype).min <= values.min() and values.max() <= np.iinfo(dtype).max:
            return dtype
    raise InputError(
        f"The layer '{layer.name}' has an integer parameter of {np.abs(values).max():.0f}, beyond {types[-1]}. "
        "Quantise it with a coarser scale."
    )
