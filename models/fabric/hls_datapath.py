"""An hls4ml core while it is assembled: the tensor so far, its format, and what each layer costs."""

import math
from dataclasses import replace

import numpy as np

from twin.models.errors import InputError
from twin.models.fabric import program
from twin.models.fabric.assembler import Assembler
from twin.models.fabric.fixed import GUARD_BITS, Cast, Format, Integers
from twin.models.fabric.hls_cost import LayerCost
from twin.models.fabric.hls_settings import Formats, HlsSettings
from twin.models.network import (
    Floats,
    Layer,
    Network,
)

_VALUES_AT_ONCE = 2**14
"""So that the temporary arrays of a wide layer stay in the cache."""


class FormatError(InputError):
    """A format does not suit a layer."""


class Datapath:
    """Follows the data through the layers: `tensor` holds integers of `format`."""

    def __init__(self, network: Network, settings: HlsSettings) -> None:
        self.settings = settings
        self.code = Assembler()
        self.kernels: dict[str, LayerCost] = {}
        self.name = "input"
        self.formats: Formats = settings.formats(self.name)
        self.format = self.formats.result
        fraction = self.format.fraction_bits
        cast = self.format.cast_from(fraction + GUARD_BITS)
        self.tensor = self.code.input(program.FIXED_INPUT, network.input_shape, fraction, cast)
        self.after: tuple[str, ...] = ()
        """The kernel that gave the tensor, if any has."""
        self.kept: dict[int, tuple[Integers, Format, tuple[str, ...]]] = {}

    def begin(self, layer: Layer) -> None:
        """What is added from now on has this layer's name and formats."""
        self.name, self.formats = layer.name, self.settings.formats(layer.name)

    def cost(self, kind: str, **cost: int) -> None:
        """An activation shares its layer's name, and adds to that layer's delay and size."""
        kernel = LayerCost(self.name, kind, str(self.formats.result), after=self.after, **cost)
        if before := self.kernels.get(self.name):
            kernel = replace(
                before,
                multiplications=before.multiplications + kernel.multiplications,
                dsp=before.dsp + kernel.dsp,
                multiplier_levels=before.multiplier_levels + kernel.multiplier_levels,
                logic_levels=before.logic_levels + kernel.logic_levels,
            )
        self.kernels[self.name] = kernel

    def cast(self, target: Format, bits: int | None = None, fraction_bits: int | None = None) -> Cast:
        """From a value of so many bits; by default from the present tensor."""
        cast = target.cast_from(self.format.fraction_bits if fraction_bits is None else fraction_bits)
        unsigned = not (self.format.signed and self.formats.weight.signed)
        if (bits or self.format.bits) + unsigned + cast.left > 64 or cast.right > 62:
            raise FormatError(
                f"Layer '{self.name}': on its way to {target} a value needs more than 64 bits. "
                "Keep inputs and weights to 32 bits each, and their binary points near that of the sums."
            )
        return cast

    def constants(self, role: str, values: Floats) -> Integers:
        """As integers of the layer's "weight", "bias" or "result" format, which must hold them."""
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


def table_address(entries: int) -> Cast:
    """For a table that is addressed by a count from zero."""
    return Format(entries.bit_length(), entries.bit_length(), signed=False).cast_from(0)


def _as_printed(values: Floats, form: Format) -> program.Reals:
    """hls4ml hands constants to C++ as text with a decimal for each fraction bit, which moves a few a step."""
    decimals = max(0, form.fraction_bits)
    printed = values.astype(np.float64, order="C")
    for first in range(0, printed.size, _VALUES_AT_ONCE):
        some = printed.reshape(-1)[first : first + _VALUES_AT_ONCE]
        half_steps = 2 * some / form.step
        distance = np.abs(half_steps - np.rint(half_steps)) * form.step / 2
        near = (distance <= 10.0**-decimals) & (some != 0)
        some[near] = [float(f"{value:.{decimals}f}") for value in some[near].tolist()]
    return printed
