"""Assembles the layers of an hls4ml core, one after another."""

import math
from dataclasses import replace

import numpy as np

from twin.models.errors import InputError
from twin.models.fabric import program
from twin.models.fabric.assembler import EXACT, Assembler, weight_rows
from twin.models.fabric.chain import unbuildable
from twin.models.fabric.fixed import GUARD_BITS, Cast, Format, Integers
from twin.models.fabric.grids import Levels
from twin.models.fabric.hls_cost import Kernel, dsp_per_multiplier, reuse_factor, tree_levels
from twin.models.fabric.hls_settings import Formats, HlsSettings
from twin.models.forward import activate
from twin.models.network import (
    Activate,
    AnyActivation,
    Append,
    Clip,
    Conv,
    Curve,
    Dense,
    Floats,
    Join,
    Keep,
    Layer,
    LayerNorm,
    LeakyRelu,
    MultiThreshold,
    Network,
    Pool,
    Previous,
    Quantize,
    Recall,
    Reorder,
    Scale,
)

_TABLE_FORMAT = Format(18, 8)
_TABLE_ADDRESS_BITS = 10
_TABLE_INTEGER_BITS = {"tanh": 3, "sigmoid": 4, "softplus": 4, "softsign": 4, "erf": 3}
"""hls4ml tabulates tanh from -4 to 4, the others from -8 to 8."""
_NEAR_RELU = ("elu", "silu", "gelu", "gelu_tanh", "mish")
_SELU_GAIN_FORMAT = Format(16, 1, signed=False)
_DEVIATION_LEVELS = 4096


class FormatError(InputError):
    """A format does not suit a layer."""


class Builder:
    """Follows the data through the layers: `tensor` holds integers of `format`."""

    def __init__(self, network: Network, settings: HlsSettings) -> None:
        self.settings = settings
        self.code = Assembler()
        self.kernels: dict[str, Kernel] = {}
        self.format = settings.formats("input").result
        fraction = self.format.fraction_bits
        cast = self.format.cast_from(fraction + GUARD_BITS)
        self.tensor = self.code.input(program.FIXED_INPUT, network.input_shape, fraction, cast)
        self._after: tuple[str, ...] = ()
        """The kernel that gave the tensor, if any has."""
        self._kept: dict[int, tuple[Integers, Format, tuple[str, ...]]] = {}

    def add(self, layer: Layer) -> None:
        self.name = layer.name
        self.formats: Formats = self.settings.formats(layer.name)
        match layer:
            case Reorder():
                self.tensor = self.tensor.ravel()[layer.indices]
            case Keep():
                self._kept[layer.slot] = self.tensor, self.format, self._after
            case Recall() if not isinstance(layer, Previous):
                self.tensor, self.format, self._after = self._kept[layer.slot]
            case Append():
                stored = self.format.integers(layer.values)[0].tolist()
                self.tensor = np.append(self.tensor, list(map(self.code.preset, stored)))
            case _:
                self._compute(layer)
                self.format, self._after = self.formats.result, (layer.name,)

    def _compute(self, layer: Layer) -> None:
        match layer:
            case Dense() | Conv():
                self._matrix(layer)
            case Activate(activation=Curve(kind="sqrt" | "reciprocal")):
                raise unbuildable(layer, "hls")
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
            case Join():
                self._join(layer)
            case LayerNorm():
                self._layer_norm(layer)
            case _:
                raise unbuildable(layer, "hls")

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
        if isinstance(activation, Curve) and activation.kind in _NEAR_RELU:
            self._near_relu(activation)
            return
        integer_bits = _TABLE_INTEGER_BITS[str(activation).removeprefix("cubic_")]
        address = Format(_TABLE_ADDRESS_BITS, integer_bits, "TRN_ZERO", "SAT")
        cast = self._cast(self.formats.result, _TABLE_FORMAT.bits, _TABLE_FORMAT.fraction_bits)
        self.tensor = self._looked_up(address, activate(_points(address), activation), cast)
        self._cost(str(activation), multiplier_levels=1)

    def _looked_up(self, address: Format, values: program.Reals, cast: Cast) -> Integers:
        table, reads = _TABLE_FORMAT.integers(values.astype(np.float32))[0], self.tensor.reshape(-1, 1)
        return self.code.step(
            self.name, program.TABLE, reads, self.tensor.shape, table, 0, (self._cast(address), cast)
        )

    def _near_relu(self, curve: Curve) -> None:
        """A ReLU, and a table of what the curve differs from it by. For ELU and SELU that is hls4ml's own way."""
        address = Format(_TABLE_ADDRESS_BITS + 1, 4, "TRN_ZERO", "SAT")
        points = np.maximum(_points(address), -address.high * address.step)
        # Each part has a factor, as an integer and its fraction bits. An ELU's alpha has the weights' type.
        above = below = (1, 0)
        if curve.gamma != 1:
            form = _SELU_GAIN_FORMAT if 0 <= curve.gamma < 2 else self.formats.weight
            above = form.integers(np.array([curve.gamma]))[0].item(), form.fraction_bits
        elif curve.alpha != 1:
            below = (
                self._constants("weight", np.array([curve.alpha], np.float32)).item(),
                self.formats.weight.fraction_bits,
            )
            curve = Curve("elu")
        table = self._looked_up(address, activate(points, curve) - curve.gamma * np.maximum(points, 0), EXACT)
        rectified = self.code.paired(self.name, program.CLAMP, self.tensor, (0, EXACT.high))
        fractions = self.format.fraction_bits + above[1], _TABLE_FORMAT.fraction_bits + below[1]
        factors = above[0] << max(fractions) - fractions[0], below[0] << max(fractions) - fractions[1]
        bits = max(self.format.integer_bits, _TABLE_FORMAT.integer_bits) + 2 + max(fractions)
        cast = self._cast(self.formats.result, bits, max(fractions))
        self.tensor = self.code.joined(self.name, program.WEIGHTED_PAIR, rectified, table, factors, cast)
        self._cost(str(curve), multiplier_levels=1, logic_levels=1)

    def _join(self, layer: Join) -> None:
        """As hls4ml's merges: the exact result takes the layer's type."""
        other, form, after = self._kept[layer.slot]
        own, result, products = self.format, self.formats.result, 0
        self._after += after
        if layer.kind == "multiply":
            cast = self._cast(result, own.bits + form.bits, own.fraction_bits + form.fraction_bits)
            self.tensor, products = (
                self.code.joined(self.name, program.PRODUCT, self.tensor, other, cast=cast),
                other.size,
            )
        elif layer.kind in ("add", "subtract"):
            fraction = max(own.fraction_bits, form.fraction_bits)
            sign = 1 if layer.kind == "add" else -1
            factors = 1 << fraction - own.fraction_bits, sign << fraction - form.fraction_bits
            cast = self._cast(result, max(own.integer_bits, form.integer_bits) + 1 + fraction, fraction)
            self.tensor = self.code.joined(
                self.name, program.WEIGHTED_PAIR, self.tensor, other, factors, cast
            )
        else:
            one, other = self._converted(self.tensor, own, result), self._converted(other, form, result)
            if layer.kind == "concatenate":
                self.tensor = np.append(one, other)
            else:
                operation = program.MAXIMUM if layer.kind == "maximum" else program.MINIMUM
                self.tensor = self.code.joined(self.name, operation, one, other)
        self._cost(
            layer.kind,
            multiplications=products,
            dsp=products * dsp_per_multiplier(own.bits, form.bits),
            multiplier_levels=int(products > 0),
            logic_levels=int(layer.kind not in ("multiply", "concatenate")),
        )

    def _converted(self, tensor: Integers, source: Format, target: Format) -> Integers:
        cast = self._cast(target, source.bits, source.fraction_bits)
        return self.code.paired(self.name, program.AFFINE, tensor, (1, 0), cast)

    def _layer_norm(self, layer: LayerNorm) -> None:
        """The twin's own way: exact sums, and a table of inverse deviations with geometric steps."""
        code, name, span, form = self.code, self.name, layer.span, self.format
        if 2 * (form.bits + 1) + span.bit_length() > 62:
            raise FormatError(
                f"Layer '{name}': the squares of {form} need over 62 bits. Give its input fewer."
            )
        values = self.tensor.reshape(-1, span)
        if layer.centred:
            means = code.step(name, program.SUM, values, (len(values), 1), (), span)
            values = code.joined(name, program.WEIGHTED_PAIR, values, np.repeat(means, span), (1, -1))
        squares = code.joined(name, program.PRODUCT, values, values)
        variances = code.step(name, program.SUM, squares, (len(values),), (), span)
        largest = (2 * form.high + 2) ** 2
        levels = np.unique(np.geomspace(1, largest, _DEVIATION_LEVELS).astype(np.int64))
        counts = code.threshold(
            name,
            variances,
            lambda stored: np.searchsorted(levels, stored, "right"),
            (1, len(levels)),
            (0, largest),
        )
        middles = np.append(0, (levels + np.append(levels[1:] - 1, largest)) / 2) * form.step**2
        fraction = form.bits + 2
        table = np.rint(2.0**fraction / np.sqrt(np.maximum(middles, form.step**2) + layer.epsilon))
        address = Format(table.size.bit_length(), table.size.bit_length(), signed=False).cast_from(0)
        inverses = code.step(
            name, program.TABLE, counts.reshape(-1, 1), counts.shape, table, 0, (address, EXACT)
        )
        cast = self._cast(
            self.formats.result,
            span.bit_length() + form.fraction_bits + fraction,
            form.fraction_bits + fraction,
        )
        scaled = code.joined(name, program.PRODUCT, values, np.repeat(inverses, span), cast=cast)
        self.tensor = scaled.reshape(self.tensor.shape)
        self._cost(
            "layer_norm",
            multiplications=2 * values.size,
            dsp=2 * values.size * dsp_per_multiplier(form.bits, form.bits),
            multiplier_levels=4,
            logic_levels=(1 + layer.centred) * tree_levels(span) + 1,
        )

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

    def _cost(self, kind: str, **cost: int) -> None:
        """An activation shares its layer's name, and adds to that layer's delay and size."""
        kernel = Kernel(self.name, kind, str(self.formats.result), after=self._after, **cost)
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


def _points(address: Format) -> program.Reals:
    return np.arange(address.low, address.high + 1, dtype=np.float64) * address.step


def _as_printed(values: Floats, form: Format) -> program.Reals:
    """hls4ml hands constants to C++ as text with a decimal for each fraction bit, which moves a few a step."""
    decimals = max(0, form.fraction_bits)
    printed = values.astype(np.float64)
    half_steps = 2 * printed / form.step
    distance = np.abs(half_steps - np.rint(half_steps)) * form.step / 2
    near = (distance <= 10.0**-decimals) & (printed != 0)
    printed[near] = [float(f"{value:.{decimals}f}") for value in printed[near].tolist()]
    return printed
