"""Matrix times vector in float32, by columns and by rows (thesis 4.3.2)."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from twin.aie.hardware import FLOAT_LANES
from twin.aie.kernels.links import Source, padded, spans, zero_filled
from twin.aie.program import Program
from twin.aie.vectors import Region, Vector
from twin.models.network import Floats


def pad_to(values: Floats, *multiples: int) -> Floats:
    sizes = zip(values.shape, multiples, strict=True)
    return np.pad(values, [(0, padded(size, multiple) - size) for size, multiple in sizes])


def column_order(weights: Floats, accumulators: int) -> Floats:
    """Rows padded to eights, in the order read: by pass, then by column, then down the pass's rows."""
    whole, height = pad_to(weights, FLOAT_LANES, 1), FLOAT_LANES * accumulators
    return np.concatenate([whole[start : start + height].T.ravel() for start in range(0, len(whole), height)])


def by_columns(
    k: Program,
    x: Source,
    weights: Region,
    initial: Source,
    shape: tuple[int, int],
    accumulators: int,
    pipelined: bool = True,
) -> Iterator[list[Vector]]:
    """Yields the sums of each pass, eight rows to an accumulator. Each starts from `initial`, usually the bias."""
    rows, columns = shape
    blocks, pieces = spans(rows, FLOAT_LANES), spans(columns, FLOAT_LANES)
    registers = k.hardware.float_accumulators
    spilled = min(accumulators, len(blocks)) - registers
    stack = k.memory("spilled sums", spilled * FLOAT_LANES) if spilled > 0 else None
    position = 0
    for first, count in spans(len(blocks), accumulators):
        sums = [initial(start, FLOAT_LANES) for start, _ in blocks[first : first + count]]
        for piece in k.loop(len(pieces), pipelined):
            values = x(*pieces[piece])
            for lane in range(len(values)):
                factors = [k.load(weights, position + FLOAT_LANES * index) for index in range(count)]
                position += FLOAT_LANES * count
                for index, factor in enumerate(factors):
                    place = (index - registers) * FLOAT_LANES
                    if stack and place >= 0 and (piece or lane):
                        sums[index] = k.load(stack, place)
                    sums[index] = k.fpmac(sums[index], factor, values[lane])
                    if stack and place >= 0:
                        k.store(stack, place, sums[index])
        yield [total[:size] for total, (_, size) in zip(sums, blocks[first:], strict=False)]


def by_rows(
    k: Program,
    x: Source,
    weights: Region,
    shape: tuple[int, int],
    accumulators: int,
    lanes: int = FLOAT_LANES,
) -> Iterator[list[Vector]]:
    """Yields the dot products of each pass, one lane each. The rows of `weights` are padded to `lanes`."""
    rows, columns = shape
    pieces = spans(columns, lanes)
    for first, count in spans(rows, min(accumulators, k.hardware.float_accumulators)):
        sums = [k.constant(0)] * count
        for piece in k.loop(len(pieces)):
            start = pieces[piece][0]
            values = zero_filled(k, x(*pieces[piece]), lanes)
            for index in range(count):
                factors = k.load(weights, (first + index) * len(pieces) * lanes + start, lanes)
                sums[index] = k.fpmac(sums[index], factors, values)
        yield reduce_lanes(sums, k.fpadd)


def reduce_lanes(xs: Sequence[Vector], combine: Callable[[Vector, Vector], Vector]) -> list[Vector]:
    """Folds vectors of eight or four lanes to one lane, pairing them as the thesis's `reduce_add` does."""
    if len(xs[0]) == FLOAT_LANES:
        xs = [combine(x[:4], x[4:]) for x in xs]
    xs = [combine(x[:2], x.pick((3, 2))) for x in xs]
    return [combine(x[0], x[1]) for x in xs]
