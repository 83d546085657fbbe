"""A design in integers of 24 bits, which is what one DSP58 multiplies.

Each layer's binary point comes from the largest value that any sample within range can cause, so nothing but
the action and a clipped observation ever saturates.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from twin.export.design import ExportDesign
from twin.models import network as n
from twin.models.errors import InputError
from twin.models.forward import Doubles, activate

Integers = NDArray[np.int64]
BITS, PORT_BITS, SLOPE_FRACTION_BITS = 24, 16, 16
TABLE_SEGMENTS, TABLE_REACH_BITS = 1024, 4
"""An activation's table runs from -16 to 16."""
_MOST_SHIFT = 33
_IMPULSE_STEPS = 20_000


@dataclass(frozen=True)
class FixedLayer:
    """Activates its inputs, and then gives clip(((bias << shift) + weights @ x + half) >> shift, low, high)."""

    title: str
    weights: Integers
    bias: Integers
    shift: int
    low: int
    high: int
    fraction_bits: int
    """Of its outputs and its bias."""
    weight_fraction_bits: int
    slopes: tuple[int, int]
    """Of its inputs' activation, below and above zero."""
    table: Integers | None
    """What that activation adds to the two slopes."""
    table_shift: int
    """The bits of an input that lie within one segment of the table."""


@dataclass(frozen=True)
class _RealLayer:
    title: str
    activation: n.AnyActivation
    """Of its inputs."""
    weights: Doubles
    bias: Doubles
    limits: tuple[float, float] = (-math.inf, math.inf)


def fixed_layers(
    design: ExportDesign, sample_fraction_bits: int, action_fraction_bits: int
) -> list[FixedLayer]:
    layers, fixed = _real_layers(design), list[FixedLayer]()
    reach = 2.0 ** (PORT_BITS - 1 - sample_fraction_bits)
    fraction_bits, bounds = sample_fraction_bits + BITS - PORT_BITS, np.full(design.window, reach)
    if design.states:
        layers = _with_states_within_range(layers, design.states)
        bounds = np.full(design.states + 1, reach)
    for layer, following in zip(layers, [*layers[1:], None], strict=True):
        bounds = np.abs(layer.weights) @ _largest(layer.activation, bounds) + np.abs(layer.bias)
        bounds = np.minimum(bounds, max(map(abs, layer.limits)))
        if not following:
            bits, point = PORT_BITS, action_fraction_bits
        elif design.states:
            # The states come back as inputs.
            bits, point = BITS, fraction_bits
        else:
            largest = max(
                bounds.max(), _largest(following.activation, bounds).max(), np.abs(layer.bias).max(), 1
            )
            bits, point = BITS, _fraction_bits(largest)
        fixed.append(_fixed(layer, fraction_bits, point, bits))
        fraction_bits = point
    return fixed


def _real_layers(design: ExportDesign) -> list[_RealLayer]:
    if design.coefficients is not None:
        row, limit = design.coefficients.astype(float)[None], design.final_limit or math.inf
        if not design.states:
            return [_RealLayer("taps", "linear", design.gain * row, np.zeros(1), (-limit, limit))]
        size = design.states + 1
        return [
            _RealLayer(
                "state space", "linear", np.vstack([design.layers[0].weights, row[:, :size]]), np.zeros(size)
            ),
            _RealLayer(
                "output", "linear", design.gain * np.eye(1, size, size - 1), np.zeros(1), (-limit, limit)
            ),
        ]
    layers = []
    if normal := design.normalization:
        factors = normal.inverse_deviation.astype(float)
        limits = (-normal.limit, normal.limit)
        layers.append(_RealLayer("normalisation", "linear", np.diag(factors), -normal.mean * factors, limits))
    waiting: n.AnyActivation = "linear"
    for number, layer in enumerate(design.layers, 1):
        layers.append(
            _RealLayer(f"layer {number}", waiting, layer.weights.astype(float), layer.bias.astype(float))
        )
        waiting = layer.activation
    if waiting != "linear":
        layers.append(_RealLayer("output", waiting, np.eye(1), np.zeros(1)))
    last = layers[-1]
    low, high = (
        sorted(design.gain * float(limit[0]) for limit in design.limits) if design.limits else last.limits
    )
    layers[-1] = replace(
        last, weights=design.gain * last.weights, bias=design.gain * last.bias, limits=(low, high)
    )
    return layers


def _with_states_within_range(layers: list[_RealLayer], states: int) -> list[_RealLayer]:
    """Rescales each state, and the output, so that it stays within the samples' range."""
    first, last = layers
    a, c = first.weights[:states, :states], first.weights[states, :states]
    if np.abs(np.linalg.eigvals(a)).max() >= 1:
        raise InputError(
            "The controller is unstable by itself, so its states have no range. Export it as aie or c."
        )
    # The largest response to samples within a range is that range times the sum of the impulse response's sizes.
    response, sizes = first.weights[:, states], np.zeros(states + 1)
    for _ in range(_IMPULSE_STEPS):
        sizes, response = sizes + np.abs(response), np.append(a @ response[:states], c @ response[:states])
    scales = 1.05 * np.where(sizes > 0, sizes, 1)
    weights = first.weights * np.append(scales[:states], 1) / scales[:, None]
    return [replace(first, weights=weights), replace(last, weights=last.weights * scales)]


def _slopes(activation: n.AnyActivation) -> tuple[float, float]:
    """Far below and far above zero."""
    if isinstance(activation, n.Curve) and activation.kind in ("softsign", "sqrt", "reciprocal"):
        raise InputError(
            f"The activation {activation} is never straight, so no table holds it. Export as aie or c."
        )
    ends = activate(np.array([-2e3, -1e3, 1e3, 2e3]), activation)
    return float(ends[1] - ends[0]) / 1e3, float(ends[3] - ends[2]) / 1e3


def _largest(activation: n.AnyActivation, bounds: Doubles) -> Doubles:
    """The size that each activated input can reach."""
    return np.asarray(np.abs(activate(bounds[:, None] * np.linspace(-1, 1, 65), activation)).max(1))


def _fraction_bits(largest: float) -> int:
    return BITS - 2 - math.floor(math.log2(1.001 * largest))


def _fixed(layer: _RealLayer, input_bits: int, output_bits: int, bits: int) -> FixedLayer:
    """`input_bits` and `output_bits` are fraction bits, and `bits` the width that the outputs keep to."""
    weight_bits = min(
        _fraction_bits(np.abs(layer.weights).max() or 1), _MOST_SHIFT + output_bits - input_bits
    )
    shift, bias = input_bits + weight_bits - output_bits, np.rint(layer.bias * 2.0**output_bits)
    table_shift = input_bits + TABLE_REACH_BITS + 1 - (TABLE_SEGMENTS - 1).bit_length()
    if min(shift, table_shift) < 1 or np.abs(bias).max() >= 2**28:
        raise InputError(
            f"The values in the {layer.title} can grow too large for {BITS} bits. Export it as aie or c."
        )
    below, above = _slopes(layer.activation)
    x = np.linspace(-1, 1, TABLE_SEGMENTS + 1) * 2**TABLE_REACH_BITS
    rest = np.rint((activate(x, layer.activation) - x * np.where(x < 0, below, above)) * 2.0**input_bits)
    low, high = np.clip(
        np.rint(np.array(layer.limits) * 2.0**output_bits), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    )
    return FixedLayer(
        layer.title,
        np.rint(layer.weights * 2.0**weight_bits).astype(np.int64),
        bias.astype(np.int64),
        shift,
        int(low),
        int(high),
        output_bits,
        weight_bits,
        (round(below * 2**SLOPE_FRACTION_BITS), round(above * 2**SLOPE_FRACTION_BITS)),
        rest.astype(np.int64) if rest.any() else None,
        table_shift,
    )
