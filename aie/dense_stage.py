"""A float32 dense layer on one tile or several."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from twin.aie.hardware import FLOAT_LANES, Hardware
from twin.aie.kernels.activations import activate, table_bytes
from twin.aie.kernels.dense import by_columns, by_rows, column_order, pad_to
from twin.aie.kernels.links import Source, padded, spans
from twin.aie.program import Program
from twin.aie.settings import AieSettings
from twin.aie.stages import LayerPart, LayerStage, fewest_parts
from twin.aie.vectors import Vector
from twin.models.network import Dense


def dense_stage(layer: Dense, settings: AieSettings, hardware: Hardware, number: int = 0) -> LayerStage:
    """`number` is the layer's place in `tiles_per_layer`."""
    rows, columns = layer.weights.shape
    blocks = -(-rows // FLOAT_LANES)

    def split(count: int) -> LayerStage:
        """By rows, and once a part is down to eight of them, by columns too."""
        height = FLOAT_LANES * -(-blocks // count)
        width = padded(-(-columns // -(-count // blocks)), FLOAT_LANES)
        parts = [
            _part(layer, range(top, top + size), range(left, left + span), settings)
            for top, size in spans(rows, height)
            for left, span in spans(columns, width)
        ]
        return LayerStage(layer.name, "dense", columns, parts)

    return fewest_parts(split, settings.tiles_of(number, blocks), hardware)


def _part(layer: Dense, rows: range, columns: range, settings: AieSettings) -> LayerPart:
    weights = layer.weights[rows.start : rows.stop, columns.start : columns.stop]
    activation = layer.activation if columns.stop == layer.weights.shape[1] else "linear"
    in_columns = settings.dense == "columns"
    arrays = {
        "weights": column_order(weights, settings.accumulators)
        if in_columns
        else pad_to(weights, 1, FLOAT_LANES).ravel()
    }
    if not columns.start:
        arrays["bias"] = pad_to(layer.bias[rows.start : rows.stop], FLOAT_LANES)

    def body(k: Program, message: Source, resumed: Source | None) -> Iterator[Vector]:
        regions = {name: k.parameter(name, len(values)) for name, values in arrays.items()}
        initial = resumed or partial(k.load, regions["bias"])
        shape = (len(rows), len(columns))

        def x(start: int, count: int) -> Vector:
            return message(columns.start + start, count)

        if in_columns:
            passes = by_columns(k, x, regions["weights"], initial, shape, settings.accumulators)
        else:
            passes = _in_eights(
                k, by_rows(k, x, regions["weights"], shape, settings.accumulators), initial, len(rows)
            )
        for sums in passes:
            yield from activate(k, sums, activation, settings.activations)

    parameters: dict[str, ArrayLike] = dict(arrays)
    size = 2 * sum(map(np.size, arrays.values())) * 4 + table_bytes(activation, settings.activations)
    return LayerPart(
        columns,
        len(rows),
        body,
        parameters,
        size,
        resumes=columns.start > 0,
        operations=weights.size // FLOAT_LANES,
    )


def _in_eights(
    k: Program, passes: Iterator[list[Vector]], initial: Source, rows: int
) -> Iterator[list[Vector]]:
    """Gathers single dot products into vectors, and adds the bias."""
    products = (product for each in passes for product in each)
    for start, size in spans(rows, FLOAT_LANES):
        gathered = k.join(*(k.extract(next(products)) for _ in range(size)))
        yield [k.fpadd(initial(start, FLOAT_LANES)[:size], gathered)]
