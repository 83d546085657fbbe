"""From an accumulator back to a grid, and between integers and floats, as ONNX's quantised operators round."""

from dataclasses import dataclass

import numpy as np

from twin.aie.hardware import FLOAT_LANES, DataType
from twin.aie.kernels.activations import Method, activate, clamp
from twin.aie.kernels.links import spans
from twin.aie.program import Program
from twin.aie.vectors import Vector
from twin.models.network import AnyActivation, Floats, Grid


def type_of(grid: Grid | None) -> DataType:
    return grid.integer_type if grid else "float32"


def dequantize(k: Program, x: Vector, grid: Grid) -> Vector:
    centred = k.fpsub(k.to_float(x), k.constant(grid.zero_point))
    return k.fpmul(centred, k.constant(float(grid.scale)))


def quantize(k: Program, steps: Vector, grid: Grid, low: int) -> Vector:
    """Floats in units of the grid's step, to its integers from `low` up."""
    (limited,) = clamp(k, [steps], low - grid.zero_point, grid.high - grid.zero_point)
    zero = k.ups(k.constant([grid.zero_point] * len(steps), "int32"))
    one = k.constant([1] * len(steps), "int16")
    return k.srs(k.mac(zero, k.to_integer(limited, nearest=True), one, len(steps)), 0, grid.integer_type)


@dataclass(frozen=True)
class Requantization:
    """What follows a sum of integer products."""

    sum_scale: Floats
    """The value of one unit of the sum, for each channel."""
    grid: Grid | None
    """Of the result; none for floats. With one, the activation is linear or ReLU."""
    activation: AnyActivation
    method: Method

    @property
    def factors(self) -> Floats:
        return self.sum_scale / self.grid.scale if self.grid else self.sum_scale

    @property
    def shift(self) -> int | None:
        """Where all channels share a power of two, the shift-round-saturate unit does everything."""
        mantissa, exponent = np.frexp(self.factors)
        usable = self.grid and (mantissa == 0.5).all() and not np.ptp(exponent) and -30 <= exponent[0] <= 1
        return 1 - int(exponent[0]) if usable else None

    @property
    def offset(self) -> int:
        """To be added to the sum: the zero point, where it is added before the shift."""
        return 0 if self.shift is None or not self.grid else self.grid.zero_point << self.shift

    def finish(self, k: Program, total: Vector, first_channel: int) -> list[Vector]:
        grid, shift = self.grid, self.shift
        low = 0 if not grid else max(grid.low, grid.zero_point) if self.activation == "relu" else grid.low
        if grid and shift is not None:
            # An odd zero point that is added first turns even ties into odd ones.
            rounding = "half_odd" if grid.zero_point % 2 else "half_even"
            result = k.srs(total, shift, grid.integer_type, rounding, "saturate")
            limits = np.iinfo(grid.integer_type)
            if low > limits.min:
                result = k.maximum(result, k.constant(low, result.dtype))
            return [
                k.minimum(result, k.constant(grid.high, result.dtype)) if grid.high < limits.max else result
            ]
        factors = self.factors[first_channel:].tolist()
        scaled = [
            k.fpmul(
                k.to_float(_narrowed(k, total[start : start + size])),
                k.constant(factors[start : start + size]),
            )
            for start, size in spans(len(total), FLOAT_LANES)
        ]
        return (
            [quantize(k, x, grid, low) for x in scaled]
            if grid
            else activate(k, scaled, self.activation, self.method)
        )


def _narrowed(k: Program, total: Vector) -> Vector:
    return k.srs(total, 0, "int32", saturation="saturate")
