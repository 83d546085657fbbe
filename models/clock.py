"""Clocks with exact rational periods. Time is an integer count of femtoseconds."""

from __future__ import annotations

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

FS_PER_NS = 10**6
FS_PER_S = 10**15


@dataclass(frozen=True, slots=True)
class Clock:
    """Edge n is at `phase_fs + floor(n * period_fs)`, so clocks of one source never drift apart."""

    name: str
    period_fs: Fraction
    phase_fs: int = 0

    def time_fs(self, edge: int) -> int:
        return self.phase_fs + edge * self.period_fs.numerator // self.period_fs.denominator

    def edge_from(self, time_fs: int) -> int:
        """The first edge at or after a time. There is none before edge 0."""
        return max(0, -((self.phase_fs - time_fs) * self.period_fs.denominator // self.period_fs.numerator))

    def edge_after(self, time_fs: int) -> int:
        """The first edge strictly after a time."""
        return self.edge_from(time_fs + 1)

    def scaled(self, name: str, multiply: int, divide: int) -> Clock:
        """The clock that a PLL makes from this one: its frequency times `multiply / divide`."""
        return Clock(name, _scaled(self.period_fs.as_integer_ratio(), multiply, divide), self.phase_fs)

    def delayed(self, name: str, delay_fs: int) -> Clock:
        return Clock(name, self.period_fs, self.phase_fs + delay_fs)


@lru_cache(maxsize=256)
def period_fs(frequency_mhz: float, offset_ppm: float = 0.0) -> Fraction:
    """The exact period of a frequency, taken as the decimal number that was typed."""
    return 10**9 / (Fraction(str(frequency_mhz)) * (1 + Fraction(str(offset_ppm)) / 10**6))


def to_fs(nanoseconds: float) -> int:
    return round(nanoseconds * FS_PER_NS)


@lru_cache(maxsize=256)
def _scaled(period: tuple[int, int], multiply: int, divide: int) -> Fraction:
    return Fraction(period[0] * divide, period[1] * multiply)
