"""Stencils on SIMD vectors. A stencil's weights and samples are tuples, which stay in registers."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from twin.models.lanes import Lanes

LANES = 16
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_Read = Callable[[Any, Any, Any, int], list[Any]]


def _load(builder: Any, first: Any, offset: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(first, [offset]), _VECTOR.as_pointer()), align=4)


def _shuffle(builder: Any, low: Any, high: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(low, high, ir.VectorType(ir.IntType(32), len(lanes))(lanes))


def _reader(read: _Read) -> Any:
    """An intrinsic `(array, index, stride, count)` that reads a tuple of `count` vectors, unchecked."""

    def define(typing: Any, array: Any, index: Any, stride: Any, count: Any) -> Any:
        if not isinstance(count, types.IntegerLiteral):
            return None
        result = types.UniTuple(Lanes(LANES), count.literal_value)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            data = context.make_array(array)(context, builder, arguments[0]).data
            vectors = read(builder, builder.gep(data, [arguments[1]]), arguments[2], result.count)
            return context.make_tuple(builder, result, vectors)

        return result(array, types.intp, types.intp, count), generate

    return intrinsic(prefer_literal=True)(define)


def _vectors(builder: Any, first: Any, stride: Any, count: int) -> list[Any]:
    return [_load(builder, first, builder.mul(stride, stride.type(tap))) for tap in range(count)]


def _scalars(builder: Any, first: Any, stride: Any, count: int) -> list[Any]:
    empty = _VECTOR(ir.Undefined)
    values = (
        builder.load(builder.gep(first, [builder.mul(stride, stride.type(tap))])) for tap in range(count)
    )
    vectors = (builder.insert_element(empty, value, ir.IntType(32)(0)) for value in values)
    return [_shuffle(builder, vector, empty, [0] * LANES) for vector in vectors]


def _neighbours(builder: Any, first: Any, stride: Any, count: int) -> list[Any]:
    # An unaligned load spans two cache lines, so the load and shuffle units share the work.
    low, high = (_load(builder, first, stride.type(offset)) for offset in (0, LANES))
    return [
        _shuffle(builder, low, high, list(range(tap, tap + LANES)))
        if tap % 3
        else _load(builder, first, stride.type(tap))
        for tap in range(count)
    ]


def _dot(typing: Any, weights: Any, samples: Any, start: Any) -> Any:
    """`dot(weights, samples, start)`: `start` plus the sum of products, fused where the processor can."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        fused = cgutils.get_or_insert_function(builder.module, shape, f"llvm.fmuladd.v{LANES}f32")
        pairs = list(zip(*(cgutils.unpack_tuple(builder, each) for each in arguments[:2]), strict=True))
        # Two chains, because each product waits for the one before it.
        sums = [arguments[2], builder.fmul(*pairs.pop())]
        for tap, pair in enumerate(pairs):
            sums[tap % 2] = builder.call(fused, [*pair, sums[tap % 2]])
        return builder.fadd(*sums)

    return start(weights, samples, start), generate


def _slide(typing: Any, window: Any, newest: Any) -> Any:
    """`slide(window, newest)`: the window without its oldest vector."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_tuple(
            builder, window, [*cgutils.unpack_tuple(builder, arguments[0])[1:], arguments[1]]
        )

    return window(window, newest), generate


def _total(typing: Any, lanes: Any) -> Any:
    """`total(lanes)`: the sum over the lanes, by halves."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        while (count := vector.type.count) > 1:
            halves = (list(range(start, start + count // 2)) for start in (0, count // 2))
            vector = builder.fadd(*(_shuffle(builder, vector, vector, half) for half in halves))
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float32(lanes), generate


vectors = _reader(_vectors)
"""Vectors that lie `stride` apart."""
scalars = _reader(_scalars)
"""Scalars that lie `stride` apart, each in every lane."""
neighbours = _reader(_neighbours)
"""`vectors` for a stride of 1, faster."""
dot = intrinsic(_dot)
slide = intrinsic(_slide)
total = intrinsic(_total)
