"""A network as hls4ml builds it: the arithmetic bit for bit, and estimates of its time and size."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twin.models.clock import Clock
from twin.models.errors import InputError
from twin.models.fabric import program
from twin.models.fabric.arithmetic import Arithmetic
from twin.models.fabric.assembler import EXACT, Assembler, weight_rows
from twin.models.fabric.chain import plain_layers
from twin.models.fabric.fixed import GUARD_BITS, WRAP, Cast, Format, Integers
from twin.models.fabric.grids import Levels, MultiThreshold
from twin.models.fabric.hls_cost import Kernel, dsp_per_multiplier, reuse_factor, tree_levels
from twin.models.fabric.hls_settings import Formats, HlsSettings, check_layer_names
from twin.models.forward import activate
from twin.models.network import (
    Activate,
    AnyActivation,
    Clip,
    Conv,
    Dense,
    Floats,
    Layer,
    LeakyRelu,
    Network,
    Pool,
    Quantize,
    Reorder,
    Scale,
    Softmax,
)
from twin.models.timing import Stage, server

_TABLE_FORMAT = Format(18, 8)
_TABLE_ADDRESS_BITS = 10
_TABLE_INTEGER_BITS = {"tanh": 3, "sigmoid": 4}
"""hls4ml tabulates tanh from -4 to 4, and the sigmoid from -8 to 8."""


class FormatError(InputError):
    """A format does not suit a layer."""


@dataclass(frozen=True)
class HlsCore:
    settings: HlsSettings
    arithmetic: Arithmetic
    owners: list[str]
    """The layer of each step of the program."""
    kernels: list[Kernel]

    def latency_cycles(self, clock_mhz: float) -> int:
        estimate = sum(kernel.cycles(clock_mhz, self.settings) for kernel in self.kernels)
        return (self.settings.latency_cycles or max(1, estimate)) + self.settings.overhead_cycles

    def interval_cycles(self, clock_mhz: float) -> int:
        if not self.settings.pipelined:
            return self.latency_cycles(clock_mhz)
        return max((kernel.interval_cycles for kernel in self.kernels), default=1)

    def stage(self, name: str, clock: Clock, clock_mhz: float, more_cycles: int = 0) -> Stage:
        latency, interval = self.latency_cycles(clock_mhz) + more_cycles, self.interval_cycles(clock_mhz)
        return server(name, clock, latency, interval, latency // interval + 1)

    @property
    def dsp(self) -> int:
        return sum(kernel.dsp for kernel in self.kernels)

    @property
    def multiplications(self) -> int:
        return sum(kernel.multiplications for kernel in self.kernels)

    def overflow_counts(self, layer: str | None = None) -> dict[str, int]:
        """Products, partial sums and results that have left their range so far, in one layer or in all."""
        rows = [layer in (None, owner) for owner in self.owners]
        casts = self.arithmetic.program.steps[rows, program.FIRST_CAST :].reshape(-1, 2, len(Cast._fields))
        wraps = casts[..., Cast._fields.index("overflow")] == WRAP
        counts = self.arithmetic.program.overflows[rows]
        return {"saturated": int(counts[~wraps].sum()), "wrapped": int(counts[wraps].sum())}


def build_hls(network: Network, settings: HlsSettings) -> HlsCore:
    layers = plain_layers(network)
    check_layer_names("layers", settings.layers, ["input", *(layer.name for layer in layers)])
    on_fabric = len(layers) - isinstance(layers[-1], Softmax)
    builder = _Builder(network, settings)
    for layer in layers[:on_fabric]:
        builder.add(layer)
    output_map = np.array([[builder.format.step], [0], [-np.inf], [np.inf]])
    code = builder.code.finish(builder.tensor, output_map)
    kernels = list(builder.kernels.values())
    return HlsCore(
        settings, Arithmetic(code, builder.tensor.shape, layers[on_fabric:]), builder.code.owners, kernels
    )


class _Builder:
    """Follows the data through the layers: `tensor` holds integers of `format`."""

    def __init__(self, network: Network, settings: HlsSettings) -> None:
        self.settings = settings
        self.code = Assembler()
        self.kernels: dict[str, Kernel] = {}
        self.format = settings.formats("input").result
        fraction = self.format.fraction_bits
        cast = self.format.cast_from(fraction + GUARD_BITS)
        self.tensor = self.code.input(program.FIXED_INPUT, network.input_shape, fraction, cast)

    def add(self, layer: Layer) -> None:
        self.name = layer.name
        self.formats: Formats = self.settings.formats(layer.name)
        if isinstance(layer, Reorder):
            self.tensor = self.tensor.ravel()[layer.indices]
            return
        match layer:
            case Dense() | Conv():
                self._matrix(layer)
            case Activate():
                self._activate(layer.activation)
            case Scale():
                self._scale(layer)
            case Clip():
                self._clip(layer.low, layer.high)
            case Pool():
                self._pool(layer)
            case Quantize():
                self._quantize(layer)
            case MultiThreshold():
                self._multi_threshold(layer)
            case _:
                raise InputError(
                    f"Layer '{layer.name}' is a {type(layer).__name__}, which the hls target cannot build here. "
                    "Try --target aie."
                )
        self.format = self.formats.result

    def _matrix(self, layer: Dense | Conv) -> None:
        weight, bias, accum, result = self.formats
        weights = weight_rows(self._constants("weight", layer.weights))
        biases = accum.integers(self._constants("bias", layer.bias) * bias.step)[0]
        reads = self.code.windows(layer, self.tensor)
        reuse = reuse_factor(layer.name, len(weights), len(biases), self.settings)
        unrolled = self.settings.strategy == "latency"
        order = np.argsort(np.arange(len(weights)) % (1 if unrolled else reuse), kind="stable")
        product = self._cast(
            accum, self.format.bits + weight.bits, self.format.fraction_bits + weight.fraction_bits
        )
        casts = product, self._cast(result, accum.bits, accum.fraction_bits)
        shape = layer.output_shape(self.tensor.shape)
        self.tensor = self.code.matrix(layer.name, reads[:, order], shape, weights[order], biases, casts)
        # Unrolled, a zero needs no multiplier; nor does a power of two, unless the multipliers are shared.
        needed = np.count_nonzero(np.bitwise_count(weights) > (reuse == 1)) if unrolled else weights.size
        multipliers = math.ceil(needed / reuse)
        self._cost(
            type(layer).__name__.lower(),
            multiplications=weights.size * len(reads),
            reuse_factor=reuse,
            interval_cycles=reuse * len(reads),
            dsp=multipliers * dsp_per_multiplier(self.format.bits, weight.bits),
            multiplier_levels=1,
            logic_levels=tree_levels(len(weights) + 1),
        )

    def _activate(self, activation: AnyActivation) -> None:
        if isinstance(activation, LeakyRelu):
            self._leak(activation.slope)
            return
        if activation in ("relu", "linear"):
            self._clip(np.array(0 if activation == "relu" else -np.inf), np.array(np.inf), activation)
            return
        integer_bits = _TABLE_INTEGER_BITS[activation.removeprefix("cubic_")]
        address = Format(_TABLE_ADDRESS_BITS, integer_bits, "TRN_ZERO", "SAT")
        points = np.arange(address.low, address.high + 1, dtype=np.float64) * address.step
        table = _TABLE_FORMAT.integers(activate(points, activation).astype(np.float32))[0]
        casts = (
            self._cast(address),
            self._cast(self.formats.result, _TABLE_FORMAT.bits, _TABLE_FORMAT.fraction_bits),
        )
        reads = self.tensor.reshape(-1, 1)
        self.tensor = self.code.step(self.name, program.TABLE, reads, self.tensor.shape, table, 0, casts)
        self._cost(activation, multiplier_levels=1)

    def _leak(self, slope: float) -> None:
        """The slope has the weights' type."""
        weight = self.formats.weight
        factors = 1 << weight.fraction_bits, self._constants("weight", np.array([slope], np.float32))
        bits = self.format.bits + max(weight.bits, weight.fraction_bits + 1)
        cast = self._cast(self.formats.result, bits, self.format.fraction_bits + weight.fraction_bits)
        self.tensor = self.code.paired(self.name, program.LEAK, self.tensor, factors, cast)
        # A power of two is only wiring.
        products = self.tensor.size * int(np.bitwise_count(factors[1][0]) > 1)
        self._cost(
            "leaky_relu",
            multiplications=products,
            dsp=products * dsp_per_multiplier(self.format.bits, weight.bits),
            multiplier_levels=int(products > 0),
            logic_levels=1,
        )

    def _clip(self, low: Floats, high: Floats, kind: str = "clip") -> None:
        form = self.format
        lowest = np.ceil(np.clip(low.astype(float) / form.step, EXACT.low, form.high))
        highest = np.floor(np.clip(high.astype(float) / form.step, form.low, EXACT.high))
        cast = self._cast(self.formats.result)
        self.tensor = self.code.paired(self.name, program.CLAMP, self.tensor, (lowest, highest), cast)
        self._cost(kind, logic_levels=1)

    def _scale(self, layer: Scale) -> None:
        weight, bias, _, result = self.formats
        factors, offsets = self._constants("weight", layer.factor), self._constants("bias", layer.offset)
        product_fraction = self.format.fraction_bits + weight.fraction_bits
        fraction = max(product_fraction, bias.fraction_bits)
        integer_bits = max(self.format.integer_bits + weight.integer_bits, bias.integer_bits)
        cast = self._cast(result, integer_bits + fraction, fraction)
        pair = factors << fraction - product_fraction, offsets << fraction - bias.fraction_bits
        self.tensor = self.code.paired(self.name, program.AFFINE, self.tensor, pair, cast)
        reuse = self.settings.of(self.name).reuse_factor or self.settings.reuse_factor
        # A power of two is only wiring.
        products = int(np.count_nonzero(np.bitwise_count(factors) > 1))
        self._cost(
            "scale",
            multiplications=products,
            reuse_factor=reuse,
            interval_cycles=max(1, min(reuse, products)),
            dsp=math.ceil(products / reuse) * dsp_per_multiplier(self.format.bits, weight.bits),
            multiplier_levels=int(products > 0),
            logic_levels=1,
        )

    def _pool(self, layer: Pool) -> None:
        accum, area = self.formats.accum, math.prod(layer.window)
        summed = accum if layer.kind == "average" else self.format
        casts = self._cast(accum), self._cast(self.formats.result, summed.bits, summed.fraction_bits)
        self.tensor = self.code.pool(layer, self.tensor, area, casts)
        self._cost("pool", logic_levels=tree_levels(area))

    def _quantize(self, layer: Quantize) -> None:
        levels, form = Levels(layer.grid), self.format
        self.tensor = self.code.threshold(
            self.name,
            self.tensor,
            lambda stored: levels.count((stored * form.step).astype(np.float32)),
            (1, levels.thresholds),
            (form.low, form.high),
        )
        self._look_up_levels(levels.values)

    def _multi_threshold(self, layer: MultiThreshold) -> None:
        form, count = self.format, layer.thresholds.shape[1]
        self.tensor = self.code.threshold(
            self.name,
            self.tensor,
            lambda stored: count * (stored * form.step >= np.sort(layer.thresholds)),
            layer.thresholds.shape,
            (form.low, form.high),
        )
        self._look_up_levels(np.arange(count + 1, dtype=np.float32))

    def _look_up_levels(self, values: Floats) -> None:
        table = self._constants("result", values)
        casts = Format(table.size.bit_length(), table.size.bit_length(), signed=False).cast_from(0), EXACT
        reads = self.tensor.reshape(-1, 1)
        self.tensor = self.code.step(self.name, program.TABLE, reads, self.tensor.shape, table, 0, casts)
        self._cost("quantize", logic_levels=1)

    def _cost(self, kind: str, **cost: Any) -> None:
        """An activation shares its layer's name, and adds to that layer's delay and size."""
        kernel = Kernel(self.name, kind, str(self.formats.result), **cost)
        if before := self.kernels.get(self.name):
            kernel = replace(
                before,
                multiplications=before.multiplications + kernel.multiplications,
                dsp=before.dsp + kernel.dsp,
                multiplier_levels=before.multiplier_levels + kernel.multiplier_levels,
                logic_levels=before.logic_levels + kernel.logic_levels,
            )
        self.kernels[self.name] = kernel

    def _cast(self, target: Format, bits: int | None = None, fraction_bits: int | None = None) -> Cast:
        """From a value of so many bits; by default from the present tensor."""
        cast = target.cast_from(self.format.fraction_bits if fraction_bits is None else fraction_bits)
        unsigned = not (self.format.signed and self.formats.weight.signed)
        if (bits or self.format.bits) + unsigned + cast.left > 64 or cast.right > 62:
            raise FormatError(
                f"Layer '{self.name}': on its way to {target} a value needs more than 64 bits. "
                "Keep inputs and weights to 32 bits each, and their binary points near that of the sums."
            )
        return cast

    def _constants(self, role: str, values: Floats) -> Integers:
        form: Format = getattr(self.formats, role)
        stored, overflows = form.integers(_as_printed(values, form))
        largest = float(values.flat[np.abs(values).argmax()])
        remedy = f"Widen `precision`, or give layers.{self.name}.{role} its own type"
        if overflows:
            needed = math.floor(math.log2(abs(largest) + form.step)) + 2
            raise FormatError(
                f"Layer '{self.name}': {form} is too narrow for {overflows} of its {role} values, which reach "
                f"{largest:.4g}. {remedy}: a signed one with {needed} integer bits holds them."
            )
        if role == "weight" and 0 < abs(largest) < form.step / 2:
            raise FormatError(
                f"Layer '{self.name}': {form} is too narrow for its weights, as even the largest, {largest:.4g}, "
                f"is below half a step. {remedy}, with more fraction bits."
            )
        return stored


def _as_printed(values: Floats, form: Format) -> program.Reals:
    """hls4ml hands constants to C++ as text with a decimal for each fraction bit, which moves a few a step."""
    decimals = max(0, form.fraction_bits)
    printed = values.astype(np.float64)
    half_steps = 2 * printed / form.step
    distance = np.abs(half_steps - np.rint(half_steps)) * form.step / 2
    near = (distance <= 10.0**-decimals) & (printed != 0)
    printed[near] = [float(f"{value:.{decimals}f}") for value in printed[near].tolist()]
    return printed
