"""Activations, clipping and quantisers of an hls4ml core."""

import numpy as np

from twin.models.fabric import program
from twin.models.fabric.assembler import EXACT
from twin.models.fabric.fixed import Cast, Format, Integers
from twin.models.fabric.grids import Levels
from twin.models.fabric.hls_cost import dsp_per_multiplier
from twin.models.fabric.hls_datapath import Datapath, table_address
from twin.models.forward import activate
from twin.models.network import (
    AnyActivation,
    Curve,
    Floats,
    LeakyRelu,
    MultiThreshold,
    Quantize,
)

_TABLE_FORMAT = Format(18, 8)
_TABLE_ADDRESS_BITS = 10
_TABLE_INTEGER_BITS = {"tanh": 3, "sigmoid": 4, "softplus": 4, "softsign": 4, "erf": 3}
"""hls4ml tabulates tanh from -4 to 4, the others from -8 to 8."""
_NEAR_RELU = ("elu", "silu", "gelu", "gelu_tanh", "mish")
_SELU_GAIN_FORMAT = Format(16, 1, signed=False)


def add_activation(path: Datapath, activation: AnyActivation) -> None:
    if isinstance(activation, LeakyRelu):
        _add_leaky_relu(path, activation.slope)
    elif activation in ("relu", "linear"):
        add_clip(path, np.array(0 if activation == "relu" else -np.inf), np.array(np.inf), activation)
    elif isinstance(activation, Curve) and activation.kind in _NEAR_RELU:
        _add_near_relu(path, activation)
    else:
        integer_bits = _TABLE_INTEGER_BITS[str(activation).removeprefix("cubic_")]
        address = Format(_TABLE_ADDRESS_BITS, integer_bits, "TRN_ZERO", "SAT")
        cast = path.cast(path.formats.result, _TABLE_FORMAT.bits, _TABLE_FORMAT.fraction_bits)
        path.tensor = _looked_up(path, address, activate(_points(address), activation), cast)
        path.cost(str(activation), multiplier_levels=1)


def _looked_up(path: Datapath, address: Format, values: program.Reals, cast: Cast) -> Integers:
    table, reads = _TABLE_FORMAT.integers(values.astype(np.float32))[0], path.tensor.reshape(-1, 1)
    return path.code.step(
        path.name, program.TABLE, reads, path.tensor.shape, table, 0, (path.cast(address), cast)
    )


def _add_near_relu(path: Datapath, curve: Curve) -> None:
    """A ReLU, and a table of what the curve differs from it by. For ELU and SELU that is hls4ml's own way."""
    address = Format(_TABLE_ADDRESS_BITS + 1, 4, "TRN_ZERO", "SAT")
    points = np.maximum(_points(address), -address.high * address.step)
    # Each part has a factor, as an integer and its fraction bits. An ELU's alpha has the weights' type.
    above = below = (1, 0)
    if curve.gamma != 1:
        form = _SELU_GAIN_FORMAT if 0 <= curve.gamma < 2 else path.formats.weight
        above = form.integers(np.array([curve.gamma]))[0].item(), form.fraction_bits
    elif curve.alpha != 1:
        below = (
            path.constants("weight", np.array([curve.alpha], np.float32)).item(),
            path.formats.weight.fraction_bits,
        )
        curve = Curve("elu")
    table = _looked_up(path, address, activate(points, curve) - curve.gamma * np.maximum(points, 0), EXACT)
    rectified = path.code.paired(path.name, program.CLAMP, path.tensor, (0, EXACT.high))
    fractions = path.format.fraction_bits + above[1], _TABLE_FORMAT.fraction_bits + below[1]
    factors = above[0] << max(fractions) - fractions[0], below[0] << max(fractions) - fractions[1]
    bits = max(path.format.integer_bits, _TABLE_FORMAT.integer_bits) + 2 + max(fractions)
    cast = path.cast(path.formats.result, bits, max(fractions))
    path.tensor = path.code.joined(path.name, program.WEIGHTED_PAIR, rectified, table, factors, cast)
    path.cost(str(curve), multiplier_levels=1, logic_levels=1)


def _add_leaky_relu(path: Datapath, slope: float) -> None:
    """The slope has the weights' type."""
    weight = path.formats.weight
    factors = 1 << weight.fraction_bits, path.constants("weight", np.array([slope], np.float32))
    bits = path.format.bits + max(weight.bits, weight.fraction_bits + 1)
    cast = path.cast(path.formats.result, bits, path.format.fraction_bits + weight.fraction_bits)
    path.tensor = path.code.paired(path.name, program.LEAK, path.tensor, factors, cast)
    # A power of two is only wiring.
    products = path.tensor.size * int(np.bitwise_count(factors[1][0]) > 1)
    path.cost(
        "leaky_relu",
        multiplications=products,
        dsp=products * dsp_per_multiplier(path.format.bits, weight.bits),
        multiplier_levels=int(products > 0),
        logic_levels=1,
    )


def add_clip(path: Datapath, low: Floats, high: Floats, kind: str = "clip") -> None:
    form = path.format
    lowest = np.ceil(np.clip(low.astype(float) / form.step, EXACT.low, form.high))
    highest = np.floor(np.clip(high.astype(float) / form.step, form.low, EXACT.high))
    cast = path.cast(path.formats.result)
    path.tensor = path.code.paired(path.name, program.CLAMP, path.tensor, (lowest, highest), cast)
    path.cost(kind, logic_levels=1)


def add_quantiser(path: Datapath, layer: Quantize) -> None:
    levels, form = Levels(layer.grid), path.format
    path.tensor = path.code.threshold(
        path.name,
        path.tensor,
        lambda stored: levels.count((stored * form.step).astype(np.float32)),
        (1, levels.thresholds),
        (form.low, form.high),
    )
    _look_up_levels(path, levels.values)


def add_thresholds(path: Datapath, layer: MultiThreshold) -> None:
    form, count = path.format, layer.thresholds.shape[1]
    path.tensor = path.code.threshold(
        path.name,
        path.tensor,
        lambda stored: count * (stored * form.step >= np.sort(layer.thresholds)),
        layer.thresholds.shape,
        (form.low, form.high),
    )
    _look_up_levels(path, np.arange(count + 1, dtype=np.float32))


def _look_up_levels(path: Datapath, values: Floats) -> None:
    table = path.constants("result", values)
    casts = table_address(table.size), EXACT
    reads = path.tensor.reshape(-1, 1)
    path.tensor = path.code.step(path.name, program.TABLE, reads, path.tensor.shape, table, 0, casts)
    path.cost("quantize", logic_levels=1)


def _points(address: Format) -> program.Reals:
    return np.arange(address.low, address.high + 1, dtype=np.float64) * address.step
