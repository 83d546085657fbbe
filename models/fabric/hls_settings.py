"""What an hls4ml configuration decides: formats, reuse and clock."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, Field

from twin.models.errors import InputError, suggest
from twin.models.fabric.fixed import MOST_BITS, Format, parse_format
from twin.models.settings import Settings

FixedType = Annotated[str, AfterValidator(lambda text: str(parse_format(text)))]


class LayerSettings(Settings):
    """One layer's departures from the network's settings."""

    precision: FixedType | None = None
    """For all of the four below."""
    weight: FixedType | None = None
    """Of the weights, or of a scaling's factors."""
    bias: FixedType | None = None
    """Of the biases, or of a scaling's offsets."""
    accum: FixedType | None = None
    """Of each product and partial sum."""
    result: FixedType | None = None
    """Of the output, before and after the activation."""
    reuse_factor: int | None = Field(None, ge=1, le=10**9)
    """Must be legal for the layer."""


class Formats(NamedTuple):
    weight: Format
    bias: Format
    accum: Format
    result: Format


class HlsSettings(Settings):
    """A fully unrolled core in the style of hls4ml's `io_parallel`."""

    precision: FixedType = "ap_fixed<16,6,AP_RND,AP_SAT>"
    """Of everything that has no type of its own. Without modes it truncates and wraps, as in C++."""
    bits: int | None = Field(None, ge=1, le=MOST_BITS)
    """Replaces the width of `precision`, for sweeps."""
    integer_bits: int | None = Field(None, ge=-MOST_BITS, le=MOST_BITS)
    """Replaces the integer bits of `precision`, for sweeps."""
    layers: dict[str, LayerSettings] = Field(default_factory=dict)
    """By name. The input's type is `layers.input.result`."""
    reuse_factor: int = Field(1, ge=1, le=10**9)
    """Products for each multiplier. With the resource strategy each layer takes its nearest legal value."""
    strategy: Literal["latency", "resource"] = "latency"
    """As in hls4ml. It sets the order of the sums, which matters once they saturate."""
    pipelined: bool = True
    """Otherwise the core takes its next input only after the last result."""
    latency_cycles: int | None = Field(None, ge=1, le=10**9)
    """From a synthesis report; replaces the estimate."""
    overhead_cycles: int = Field(0, ge=0, le=10**9)
    """Of the wrapper around the core, for each inference."""
    multiply_ns: float = Field(2.5, gt=0, le=100)
    """Assumed delay of a multiplier or a table."""
    logic_ns: float = Field(0.7, gt=0, le=100)
    """Assumed delay of one level of adders or comparators."""

    @property
    def default_format(self) -> Format:
        typed = parse_format(self.precision)
        integer_bits = typed.integer_bits if self.integer_bits is None else self.integer_bits
        return replace(typed, bits=self.bits or typed.bits, integer_bits=integer_bits)

    def of(self, layer: str) -> LayerSettings:
        return self.layers.get(layer) or LayerSettings()

    def formats(self, layer: str) -> Formats:
        own, default = self.of(layer), self.default_format
        texts = (getattr(own, role) or own.precision for role in Formats._fields)
        return Formats(*(parse_format(text) if text else default for text in texts))


def check_layer_names(key: str, given: Iterable[str], known: Iterable[str]) -> None:
    names = set(known)
    for name in given:
        if name not in names:
            raise InputError(f"{key}.{name}: the network has no such layer. {suggest(name, names)}")
