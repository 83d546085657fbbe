"""`ap_fixed` formats, and the conversion between them with all of hls4ml's rounding and overflow modes."""

import re
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError, suggest
from twin.models.jit import inlined, kernel

Integers = NDArray[np.int64]

MOST_BITS = 56
ROUNDINGS = ("TRN", "TRN_ZERO", "RND", "RND_ZERO", "RND_MIN_INF", "RND_INF", "RND_CONV")
OVERFLOWS = ("WRAP", "SAT", "SAT_ZERO", "SAT_SYM")
WRAP, SAT, SAT_ZERO, SAT_SYM = range(4)
GUARD_BITS = 2
"""A float is rounded correctly from its first bit below the format and one that marks any others."""

_TYPE = re.compile(
    r"(?:(?:ap_)?(?P<unsigned>u)?(?P<family>fixed|int))?"
    r"<(?P<bits>\d{1,4})(?:,(?P<integer>-?\d{1,4})(?P<modes>(?:,[a-z_]+){0,2})(?:,0)?)?>"
)


class Cast(NamedTuple):
    """How integers with one number of fraction bits become those of a format."""

    left: int
    right: int
    bias: int
    """Added before the shift to the right, as are the next two if the value is negative, or odd after it."""
    negative_bias: int
    odd_bias: int
    low: int
    high: int
    overflow: int


@dataclass(frozen=True)
class Format:
    """`ap_fixed<bits, integer_bits, rounding, overflow>`. The integer bits include the sign."""

    bits: int
    integer_bits: int
    rounding: str = "TRN"
    overflow: str = "WRAP"
    signed: bool = True

    def __post_init__(self) -> None:
        for mode, known in ((self.rounding, ROUNDINGS), (self.overflow, OVERFLOWS)):
            if mode not in known:
                raise InputError(f"{self} has the unknown mode {mode}. Choose from: {', '.join(known)}.")
        if not 1 <= self.bits <= MOST_BITS or max(abs(self.integer_bits), self.fraction_bits) > MOST_BITS:
            raise InputError(
                f"{self} is out of range. Use 1 to {MOST_BITS} bits, and no more in either part."
            )

    def __str__(self) -> str:
        modes = (self.rounding, self.overflow)
        spelt = "" if modes == ("TRN", "WRAP") else "".join(f",AP_{mode}" for mode in modes)
        return f"ap_{'' if self.signed else 'u'}fixed<{self.bits},{self.integer_bits}{spelt}>"

    @property
    def fraction_bits(self) -> int:
        return self.bits - self.integer_bits

    @property
    def step(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def high(self) -> int:
        return (1 << self.bits - self.signed) - 1

    @property
    def low(self) -> int:
        return -self.high - (self.overflow != "SAT_SYM" or self.bits == 1) if self.signed else 0

    def cast_from(self, fraction_bits: int) -> Cast:
        right = max(0, fraction_bits - self.fraction_bits)
        half = 1 << right >> 1
        biases = {
            "TRN": (0, 0, 0),
            "TRN_ZERO": (0, 2 * half - 1, 0),
            "RND": (half, 0, 0),
            "RND_ZERO": (half - 1, 1, 0),
            "RND_MIN_INF": (half - 1, 0, 0),
            "RND_INF": (half, -1, 0),
            "RND_CONV": (half - 1, 0, 1),
        }[self.rounding if right else "TRN"]
        left = max(0, self.fraction_bits - fraction_bits)
        return Cast(left, right, *biases, self.low, self.high, OVERFLOWS.index(self.overflow))

    def integers(self, values: NDArray[np.floating]) -> tuple[Integers, int]:
        """The stored integers of some floats, and how many of those overflowed."""
        stored = np.empty(values.shape, np.int64)
        cast = self.cast_from(self.fraction_bits + GUARD_BITS)
        floats = np.ravel(values).astype(np.float64, copy=False)
        overflows = _convert(floats, 1 / self.step, cast, stored.reshape(-1))
        return stored, overflows


def parse_format(text: str) -> Format:
    """A type as C++ or hls4ml spells it, such as `ap_fixed<16,6,AP_RND,AP_SAT>` or `ufixed<8,0>`."""
    match = _TYPE.fullmatch("".join(text.lower().split()))
    if not match or (match["family"] == "int") == bool(match["integer"]):
        spellings = ["ap_fixed<16,6>", "ap_fixed<16,6,AP_RND,AP_SAT>", "ap_ufixed<8,0>", "ap_int<8>"]
        raise InputError(f"'{text}' is not a fixed-point type. {suggest('', spellings)}")
    modes = [mode.removeprefix("ap_").upper() for mode in (match["modes"] or "").split(",")[1:]]
    rounding, overflow = modes + ["TRN", "WRAP"][len(modes) :]
    bits = int(match["bits"])
    return Format(bits, int(match["integer"] or bits), rounding, overflow, not match["unsigned"])


@inlined
def rounded(value: int, cast: Cast) -> int:
    value <<= cast.left
    bias = cast.bias + (value >> 63 & cast.negative_bias) + (value >> cast.right & cast.odd_bias)
    return value + bias >> cast.right


@inlined
def overflows(value: int, cast: Cast) -> bool:
    return (value < cast.low) | (value > cast.high)


@inlined
def fitted(value: int, cast: Cast) -> int:
    if cast.overflow == WRAP:
        return (value - cast.low & cast.high - cast.low) + cast.low
    if cast.overflow == SAT_ZERO:
        return 0 if overflows(value, cast) else value
    return min(max(value, cast.low), cast.high)


@inlined
def with_guard_bits(steps: float) -> int:
    """A float, given in steps of its format, as an integer with `GUARD_BITS` more fraction bits."""
    halves = min(max(2.0 * steps, -(2.0**60)), 2.0**60)
    whole = np.floor(halves)
    return 2 * int(whole) + int(halves != whole)


@kernel
def _convert(values: NDArray[np.float64], scale: float, cast: Cast, stored: Integers) -> int:
    count = 0
    for i in range(len(values)):
        value = rounded(with_guard_bits(values[i] * scale), cast)
        count += overflows(value, cast)
        stored[i] = fitted(value, cast)
    return count
