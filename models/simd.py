"""Explicit SIMD vectors of float32 or int32 for kernels.

LLVM does not vectorise short loops of unknown length well, and may not reorder float sums. With these the
kernel states its lanes and its order of operations. `+`, `-` and `*` work lane by lane and are never fused.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import DTypeLike, NDArray

from twin.models.numba_internals import has_cpu_feature

Untyped: TypeAlias = Any
"""What exists only inside numba and LLVM, which have no annotations: lanes, records, and their own objects."""

_CACHE_LINE_BYTES = 64
_INT32 = ir.IntType(32)


def aligned_zeros(count: int, dtype: DTypeLike = np.float32) -> NDArray[Untyped]:
    """They start on a cache line, so that no vector straddles one."""
    size_bytes = count * np.dtype(dtype).itemsize
    room = np.zeros(size_bytes + _CACHE_LINE_BYTES, np.uint8)
    return room[-room.ctypes.data % _CACHE_LINE_BYTES :][:size_bytes].view(dtype)


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, count: int, whole: bool = False) -> None:
        self.count, self.whole = count, whole
        super().__init__(f"WholeLanes({count})" if whole else f"Lanes({count})")

    @property
    def vector(self) -> ir.VectorType:
        return ir.VectorType(_INT32 if self.whole else ir.FloatType(), self.count)

    @property
    def doubles(self) -> ir.VectorType:
        return ir.VectorType(ir.DoubleType(), self.count)


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Untyped, lanes: Lanes) -> None:
        super().__init__(manager, lanes, lanes.vector)


def _emitting(emit: Callable[..., Untyped]) -> Callable[..., Untyped]:
    """Numba's form of a code generator, from `emit(builder, *arguments)`."""
    return lambda context, builder, signature, arguments: emit(builder, *arguments)


def _shuffled(builder: Untyped, vector: Untyped, order: list[int]) -> Untyped:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(order))(order))


def _repeated(builder: Untyped, value: Untyped, count: int) -> Untyped:
    empty = ir.VectorType(value.type, count)(ir.Undefined)
    return _shuffled(builder, builder.insert_element(empty, value, _INT32(0)), [0] * count)


def _call(builder: Untyped, name: str, *vectors: Untyped) -> Untyped:
    kind = vectors[0].type
    declared = ir.FunctionType(kind, [kind] * len(vectors))
    function = get_or_insert_function(builder.module, declared, f"llvm.{name}.v{kind.count}f32")
    return builder.call(function, vectors)


# Memory


def _address(
    context: Untyped, builder: Untyped, array: Untyped, arguments: Untyped, vector: ir.VectorType
) -> Untyped:
    data = context.make_array(array)(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _is_buffer(array: Untyped, *dtypes: Untyped) -> bool:
    return isinstance(array, types.Array) and array.dtype in dtypes and array.layout == "C"


def _load(typing: Untyped, array: Untyped, index: Untyped, count: Untyped) -> Untyped:
    """`load(array, index, count)`: lanes from a flat index on, unchecked. `count` is a constant."""
    if not (_is_buffer(array, types.float32, types.int32) and isinstance(count, types.IntegerLiteral)):
        return None
    lanes = Lanes(count.literal_value, array.dtype != types.float32)

    def generate(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> Untyped:
        return builder.load(_address(context, builder, array, arguments, lanes.vector), align=4)

    return lanes(array, types.intp, count), generate


def _store(typing: Untyped, array: Untyped, index: Untyped, lanes: Untyped) -> Untyped:
    """`store(array, index, lanes)`: write lanes from a flat index on, unchecked."""
    if not (_is_buffer(array, types.float32, types.int32) and lanes.whole == (array.dtype != types.float32)):
        return None

    def generate(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> None:
        builder.store(arguments[2], _address(context, builder, array, arguments, lanes.vector), align=4)

    return types.void(array, types.intp, lanes), generate


def _load_doubles(typing: Untyped, array: Untyped, index: Untyped, count: Untyped) -> Untyped:
    """`load_doubles(array, index, count)`: as `load`, from float64 values, which are rounded to float32."""
    if not (_is_buffer(array, types.float64) and isinstance(count, types.IntegerLiteral)):
        return None
    lanes = Lanes(count.literal_value)

    def generate(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> Untyped:
        address = _address(context, builder, array, arguments, lanes.doubles)
        return builder.fptrunc(builder.load(address, align=8), lanes.vector)

    return lanes(array, types.intp, count), generate


def _store_doubles(typing: Untyped, array: Untyped, index: Untyped, lanes: Untyped) -> Untyped:
    """`store_doubles(array, index, lanes)`: as `store`, into float64 values."""
    if not _is_buffer(array, types.float64) or lanes.whole:
        return None

    def generate(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> None:
        address = _address(context, builder, array, arguments, lanes.doubles)
        builder.store(builder.fpext(arguments[2], lanes.doubles), address, align=8)

    return types.void(array, types.intp, lanes), generate


def _splat_of(whole: bool) -> Untyped:
    def define(typing: Untyped, value: Untyped, count: Untyped) -> Untyped:
        if not isinstance(count, types.IntegerLiteral):
            return None
        signature = Lanes(count.literal_value, whole)(types.int32 if whole else types.float32, count)
        return signature, _emitting(lambda builder, one, _: _repeated(builder, one, count.literal_value))

    return intrinsic(prefer_literal=True)(define)


def _lane(typing: Untyped, lanes: Untyped, index: Untyped) -> Untyped:
    """`lane(lanes, index)`: one lane's value."""
    element = types.int32 if lanes.whole else types.float32
    return element(lanes, types.intp), _emitting(ir.IRBuilder.extract_element)


# Arithmetic


def _fused(typing: Untyped, left: Untyped, right: Untyped, added: Untyped) -> Untyped:
    """`fused(a, b, c)`: `a * b + c`, rounded once."""
    return left(left, right, added), _emitting(lambda builder, *vectors: _call(builder, "fma", *vectors))


def _weighted_rows(typing: Untyped, matrix: Untyped, array: Untyped, index: Untyped) -> Untyped:
    """`weighted_rows(matrix, array, index)`: the sum of row j times `array[index + j]`.

    `matrix` is the n * n lanes of a square one. Loaded before a loop, it stays in registers.
    """
    size = round(matrix.count**0.5)

    def generate(context: Untyped, builder: Untyped, signature: Untyped, arguments: Untyped) -> Untyped:
        data = context.make_array(array)(context, builder, arguments[1]).data
        first = builder.gep(data, [arguments[2]])
        # Four sums at a time hide the latency of each.
        sums: list[Untyped] = []
        for j in range(size):
            row = _shuffled(builder, arguments[0], list(range(j * size, (j + 1) * size)))
            weight = _repeated(builder, builder.load(builder.gep(first, [_INT32(j)])), size)
            sums.append(_call(builder, "fma", row, weight, sums[-4]) if j >= 4 else builder.fmul(row, weight))
        return builder.fadd(builder.fadd(sums[-4], sums[-3]), builder.fadd(sums[-2], sums[-1]))

    return Lanes(size)(matrix, array, types.intp), generate


def _pair_products(builder: Untyped, left: Untyped, right: Untyped) -> Untyped:
    """LLVM turns the general form into one instruction too, but only if it has hoisted no part of it."""
    halves = 2 * left.type.count
    narrow = [builder.bitcast(each, ir.VectorType(ir.IntType(16), halves)) for each in (left, right)]
    if halves == 32 and has_cpu_feature("avx512bw"):
        declared = ir.FunctionType(left.type, [each.type for each in narrow])
        instruction = get_or_insert_function(builder.module, declared, "llvm.x86.avx512.pmaddw.d.512")
        return builder.call(instruction, narrow)
    products = builder.mul(*(builder.sext(each, ir.VectorType(_INT32, halves)) for each in narrow))
    return builder.add(*(_shuffled(builder, products, list(range(first, halves, 2))) for first in (0, 1)))


def _unary(emit: Callable[..., Untyped], whole: bool | None = None) -> Untyped:
    """`whole` says whether the result is of integers, if that differs from the argument."""

    def define(typing: Untyped, lanes: Untyped) -> Untyped:
        return Lanes(lanes.count, lanes.whole if whole is None else whole)(lanes), _emitting(emit)

    return intrinsic(define)


def _binary(on_floats: Untyped, on_integers: Untyped = None) -> Untyped:
    def define(typing: Untyped, left: Untyped, right: Untyped) -> Untyped:
        if not (isinstance(left, Lanes) and left == right):
            return None
        emit = on_integers if left.whole else on_floats
        return (left(left, right), _emitting(emit)) if emit else None

    return intrinsic(define)


def _reduction(combine: Callable[..., Untyped]) -> Untyped:
    """Of float lanes to one float32, half against half."""

    def emit(builder: Untyped, vector: Untyped) -> Untyped:
        while half := vector.type.count // 2:
            halves = (_shuffled(builder, vector, list(range(first, first + half))) for first in (0, half))
            vector = combine(builder, *halves)
        return builder.extract_element(vector, _INT32(0))

    def define(typing: Untyped, lanes: Untyped) -> Untyped:
        return types.float32(lanes), _emitting(emit)

    return intrinsic(define)


def _choosing(comparison: str, whole: bool = False) -> Callable[..., Untyped]:
    compare = ir.IRBuilder.icmp_signed if whole else ir.IRBuilder.fcmp_ordered
    return lambda builder, a, b: builder.select(compare(builder, comparison, a, b), a, b)


def _bind(operators: tuple[Untyped, ...], operation: Untyped) -> None:
    def choose(left: Untyped, right: Untyped) -> Untyped:
        return (lambda left, right: operation(left, right)) if isinstance(left, Lanes) else None

    for each in operators:
        overload(each, strict=False)(choose)


load = intrinsic(prefer_literal=True)(_load)
store = intrinsic(_store)
load_doubles = intrinsic(prefer_literal=True)(_load_doubles)
store_doubles = intrinsic(_store_doubles)
splat = _splat_of(whole=False)
"""`splat(value, count)`: one float32 in every lane."""
splat_whole = _splat_of(whole=True)
lane = intrinsic(_lane)
fused = intrinsic(_fused)
weighted_rows = intrinsic(_weighted_rows)
maximum = _binary(_choosing(">"), _choosing(">", whole=True))
minimum = _binary(_choosing("<"), _choosing("<", whole=True))
shifted_right_unsigned = _binary(None, ir.IRBuilder.lshr)
pair_products = _binary(None, _pair_products)
"""Each lane holds two int16. The result is the sum of the low halves' product and the high halves'."""
absolute = _unary(lambda builder, a: _call(builder, "fabs", a))
rounded = _unary(lambda builder, a: _call(builder, "rint", a))
"""To the nearest whole number, and ties to the even one."""
as_floats = _unary(lambda builder, a: builder.sitofp(a, Lanes(a.type.count).vector), whole=False)
as_whole = _unary(lambda builder, a: builder.fptosi(a, Lanes(a.type.count, True).vector), whole=True)
pairs_swapped = _unary(lambda builder, a: _shuffled(builder, a, [each ^ 1 for each in range(a.type.count)]))
total = _reduction(ir.IRBuilder.fadd)
largest = _reduction(_choosing(">"))
_bind((operator.add, operator.iadd), _binary(ir.IRBuilder.fadd, ir.IRBuilder.add))
_bind((operator.sub, operator.isub), _binary(ir.IRBuilder.fsub, ir.IRBuilder.sub))
_bind((operator.mul, operator.imul), _binary(ir.IRBuilder.fmul, ir.IRBuilder.mul))
_bind((operator.truediv,), _binary(ir.IRBuilder.fdiv))
_bind((operator.and_,), _binary(None, ir.IRBuilder.and_))
_bind((operator.xor,), _binary(None, ir.IRBuilder.xor))
_bind((operator.lshift,), _binary(None, ir.IRBuilder.shl))
_bind((operator.rshift,), _binary(None, ir.IRBuilder.ashr))
