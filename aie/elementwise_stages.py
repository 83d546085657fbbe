"""Stages that do little to each element: scaling, clipping, activations, changes of type and order, softmax."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.aie.hardware import FLOAT_LANES, DataType, Hardware
from twin.aie.kernels.activations import Method, activate, polynomials, table_bytes
from twin.aie.kernels.dense import reduce_lanes
from twin.aie.kernels.integers import dequantize, quantize, type_of
from twin.aie.kernels.links import Source, spans
from twin.aie.program import Program
from twin.aie.stages import LayerPart, LayerStage, fewest_parts
from twin.aie.vectors import Vector
from twin.models.network import Activate, Append, Clip, Floats, Grid, Layer, LayerNorm, Scale

_VECTORS_AT_ONCE = 4
_LARGEST = float(np.finfo(np.float32).max)
_LOWEST_EXPONENT = 87
"""exp(-87) is about the smallest normal float32."""


def elementwise_stage(
    layers: Sequence[Layer],
    order: NDArray[np.int64],
    grids: tuple[Grid | None, Grid | None],
    method: Method,
    hardware: Hardware,
) -> LayerStage:
    """Scale, Clip and Activate layers in one kernel, between the two grids if there are any."""
    arrays: dict[tuple[int, int], Floats] = {}
    for number, layer in enumerate(layers):
        pair: tuple[Floats, ...] = ()
        if isinstance(layer, Scale):
            pair = layer.factor, layer.offset
        elif isinstance(layer, Clip):
            pair = layer.low, layer.high
        arrays |= {
            (number, side): np.clip(values[order], -_LARGEST, _LARGEST) for side, values in enumerate(pair)
        }
    tables = sum(table_bytes(layer.activation, method) for layer in layers if isinstance(layer, Activate))

    def part(first: int, count: int) -> LayerPart:
        def body(k: Program, x: Source, _: Source | None) -> Iterator[Vector]:
            region = k.parameter("constants", len(arrays) * count) if arrays else None
            groups = spans(count, _VECTORS_AT_ONCE * FLOAT_LANES)
            for group in k.loop(len(groups)):
                pieces = [
                    (groups[group][0] + start, size) for start, size in spans(groups[group][1], FLOAT_LANES)
                ]

                def constants(number: int, side: int, pieces: list[tuple[int, int]] = pieces) -> list[Vector]:
                    assert region
                    return [
                        k.load(region, list(arrays).index((number, side)) * count + start, size)
                        for start, size in pieces
                    ]

                xs = [x(first + start, size) for start, size in pieces]
                xs = [dequantize(k, vector, grids[0]) for vector in xs] if grids[0] else xs
                for number, layer in enumerate(layers):
                    if isinstance(layer, Activate):
                        xs = activate(k, xs, layer.activation, method)
                    elif isinstance(layer, Scale):
                        xs = list(map(k.fpmac, constants(number, 1), xs, constants(number, 0)))
                    else:
                        xs = list(
                            map(k.fpmin, list(map(k.fpmax, xs, constants(number, 0))), constants(number, 1))
                        )
                if grid := grids[1]:
                    xs = [
                        quantize(k, k.fpmul(vector, k.constant(1 / float(grid.scale))), grid, grid.low)
                        for vector in xs
                    ]
                yield from xs

        parameters: dict[str, ArrayLike] = (
            {"constants": [values[first : first + count] for values in arrays.values()]} if arrays else {}
        )
        return LayerPart(
            range(first, first + count),
            count,
            body,
            parameters,
            8 * len(arrays) * count + tables,
            operations=count,
        )

    def split(parts: int) -> LayerStage:
        size = 32 * -(-len(order) // (32 * parts))
        name = layers[0].name if layers else "quantize" if grids[1] else "dequantize"
        return LayerStage(
            name,
            "elementwise",
            len(order),
            [part(*span) for span in spans(len(order), size)],
            *map(type_of, grids),
        )

    return fewest_parts(split, 1, hardware)


def shuffle_stage(name: str, inputs: int, places: NDArray[np.int64], dtype: DataType) -> LayerStage:
    """Output i is input `places[i]`, one scalar load each."""

    def body(_: Program, x: Source, __: Source | None) -> Iterator[Vector]:
        return (x(place, 1) for place in places.tolist())

    return LayerStage(
        name,
        "shuffle",
        inputs,
        [LayerPart(range(inputs), len(places), body, operations=len(places))],
        dtype,
        dtype,
    )


def append_stage(layer: Append, inputs: int) -> LayerStage:
    def body(k: Program, x: Source, _: Source | None) -> Iterator[Vector]:
        yield from (x(*span) for span in spans(inputs, FLOAT_LANES))
        for start, size in spans(len(layer.values), FLOAT_LANES):
            yield k.constant(layer.values[start : start + size].tolist())

    outputs = inputs + len(layer.values)
    return LayerStage(
        layer.name, "shuffle", inputs, [LayerPart(range(inputs), outputs, body, operations=outputs)]
    )


def _across(k: Program, xs: list[Vector], combine: Callable[[Vector, Vector], Vector]) -> Vector:
    """Folds all lanes of the vectors into one."""
    whole = [x for x in xs if len(x) == FLOAT_LANES]
    singles = [x[lane] for x in xs[len(whole) :] for lane in range(len(x))]
    return reduce(combine, (reduce_lanes([reduce(combine, whole)], combine) if whole else []) + singles)


def layer_norm_stage(layer: LayerNorm, count: int) -> LayerStage:
    def body(k: Program, x: Source, _: Source | None) -> Iterator[Vector]:
        share = k.constant(1 / layer.span)
        for group in k.loop(count // layer.span):
            xs = [x(group * layer.span + start, size) for start, size in spans(layer.span, FLOAT_LANES)]
            if layer.centred:
                mean = k.fpmul(_across(k, xs, k.fpadd), share)
                xs = [k.fpsub(vector, mean) for vector in xs]
            squares = _across(k, list(map(k.fpmul, xs, xs)), k.fpadd)
            factor = k.inverse_root(k.fpmac(k.constant(layer.epsilon), squares, share))
            yield from [k.fpmul(vector, factor) for vector in xs]

    return LayerStage(
        layer.name, "layer norm", count, [LayerPart(range(count), count, body, operations=count)]
    )


def softmax_stage(name: str, count: int) -> LayerStage:
    def body(k: Program, x: Source, _: Source | None) -> Iterator[Vector]:
        xs = [x(*span) for span in spans(count, FLOAT_LANES)]
        largest = _across(k, xs, k.fpmax)
        # exp(-d) is a table's entry for the nearest whole d, times a series for the rest.
        distances = [k.fpmin(k.fpsub(largest, vector), k.constant(_LOWEST_EXPONENT)) for vector in xs]
        wholes = [k.to_integer(distance, nearest=True) for distance in distances]
        table = k.table("exp", np.exp(-np.arange(_LOWEST_EXPONENT + 1)))
        coarse = [k.look_up(table, whole) for whole in wholes]
        rests = [
            k.fpsub(k.to_float(whole), distance) for whole, distance in zip(wholes, distances, strict=True)
        ]
        (fine,) = polynomials(k, rests, [1 / math.factorial(power) for power in range(9)])
        powers = list(map(k.fpmul, coarse, fine))
        inverse = k.inverse(_across(k, powers, k.fpadd))
        return (k.fpmul(power, inverse) for power in powers)

    return LayerStage(name, "softmax", count, [LayerPart(range(count), count, body, operations=3 * count)])
