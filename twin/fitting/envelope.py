"""Whether an oscillation's amplitude is that of a free decay, and over which turns."""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray

from twin.fitting.estimate import Estimate
from twin.fitting.measurement import FEWEST_TURNS, Seen, Series

_BLOCKS = 24
_SHAPE_DEGREE = 4
_FAINTEST = 0.05
"""Shapes are judged down to this share of the peak."""


@dataclass(frozen=True)
class Envelope:
    """The complex amplitude in blocks of turns."""

    start: int
    block: int
    phasors: NDArray[np.complex128]
    noise: float
    """Of one block's amplitude."""

    @classmethod
    def of(cls, motion: Series, seen: Seen, tune: float, span: range, scale_turns: int) -> "Envelope | None":
        """None for a line at half the revolution frequency, which has no phase."""
        # A block must span a beat with the line's mirror image, which is near if the tune is near 0 or 0.5.
        beat = int(1 / max(min(tune, 0.5 - tune), 1e-3))
        block = min(max(min(scale_turns, len(span)) // _BLOCKS, 8, beat), len(span) // 4)
        whole = slice(span.start, span.start + len(span) // block * block)
        values, weights = motion[whole].reshape(-1, block), seen[whole].reshape(-1, block)
        # Each block is fitted from its own first turn, so one short wave serves them all.
        wave = np.exp(-2j * np.pi * tune * np.arange(block))
        # Least squares for a cosine and a sine. `mirror` is their overlap, which lost turns and short blocks cause.
        count, mirror = weights.sum(1), np.einsum("bt,t->b", weights, wave**2)
        overlap = values @ wave.real - 1j * (values @ wave.imag)
        determinant = count**2 - abs(mirror) ** 2
        sound = (determinant > 0.1 * count**2) & (count >= max(3, count.mean() / 2))
        if not sound.any():
            return None
        phasors = 2 * (count * overlap - mirror.conj() * overlap.conj()) / np.where(sound, determinant, 1)
        left = np.einsum("bt,bt->b", values, values) - (phasors.conj() * overlap).real
        squares = np.maximum(left, 0) / np.maximum(count - 2, 1)
        phasors *= np.exp(2j * np.pi * tune * block * np.arange(len(phasors)))
        noise = float(np.sqrt(2 * np.median(squares[sound]) / block))
        known = np.flatnonzero(sound)
        blocks = np.arange(len(sound))
        size = np.interp(blocks, known, abs(phasors[known]))
        angle = np.interp(blocks, known, np.unwrap(np.angle(phasors[known])))
        return cls(span.start, block, size * np.exp(1j * angle), noise)

    @property
    def span(self) -> range:
        return range(self.start, self.start + self.block * len(self.phasors))

    def until_next_rise(self) -> "Envelope":
        """Cut off before a later kick."""
        size = abs(self.phasors)
        risen = size - np.minimum.accumulate(size) > 0.4 * size[:3].max() + 6 * self.noise
        risen[: max(5, FEWEST_TURNS // self.block + 2)] = False
        return self._part(0, int(risen.argmax()) - 1) if risen.any() else self

    def after_plateau(self) -> "Envelope | None":
        """From where the amplitude leaves its peak for good, as when a drive is switched off."""
        size = abs(self.phasors)
        first = int(np.flatnonzero(size >= 0.85 * size.max())[-1]) + 1
        return self._part(first, len(size)) if self._is_enough(len(size) - first) else None

    def plateau(self) -> "Envelope":
        """The unbroken stretch around the peak in which the amplitude stays high."""
        size = abs(self.phasors)
        low = np.flatnonzero(size < 0.6 * size.max() - 3 * self.noise).tolist()
        first = max((each + 1 for each in low if each < size.argmax()), default=0)
        last = min((each for each in low if each > size.argmax()), default=len(size))
        return self._part(first, last) if self._is_enough(last - first) else self

    def falls_far(self) -> bool:
        return bool(abs(self.phasors[-1]) < 0.5 * abs(self.phasors[0]) - 3 * self.noise)

    def trend(self) -> tuple[float, float]:
        """The rate of decay per turn, and by how much the tune is above the one that was assumed."""
        slopes = self._line[0] / self.block
        return -float(slopes[0]), -float(slopes[1]) / (2 * np.pi)

    def is_exponential(self, tolerance: float) -> bool:
        """Whether the amplitude departs from an exponential by less than this share of its fall.

        Random kicks move the phase as much as the amplitude, whereas a drive that is ramped holds the phase.
        So departures are forgiven as far as the phase wanders too.
        """
        size, (misfit, wander, by_chance) = abs(self._strong()), self._departures
        forgiven = min(5 * math.sqrt(max(wander**2 - by_chance**2, 0)), 0.08 * size.max())
        return bool(misfit < max(tolerance * np.ptp(size), forgiven, 2.8 * by_chance))

    def rate_despite_drift(self) -> Estimate | None:
        """The rate from the amplitude alone, if the phase bends far more than random kicks would bend both."""
        misfit, wander, by_chance = self._departures
        if wander < 10 * max(misfit, by_chance):
            return None
        size = abs(self._strong())
        turns = self.block * np.arange(len(size))
        leverage = np.sum(size**2 * (turns - np.average(turns, weights=size**2)) ** 2)
        return Estimate(self.trend()[0], math.sqrt((self.noise**2 + len(size) * misfit**2) / leverage))

    @cached_property
    def _departures(self) -> tuple[float, float, float]:
        """Of the amplitude from an exponential, of the phase from a line, and what noise adds to either."""
        strong = self._strong()
        size = abs(strong)
        # Where the oscillation has faded, the exponential must have faded too.
        later = self.phasors[: len(strong) * 3 // 2]
        slopes, starts = self._line
        level_fit, angle_fit = starts[:, None] + slopes[:, None] * np.arange(len(later))
        along = np.concatenate([size, (later * np.exp(-1j * angle_fit)).real[len(strong) :]])
        return (
            _smooth_rms(along - np.exp(level_fit)),
            _smooth_rms(size * (np.unwrap(np.angle(strong)) - angle_fit[: len(strong)])),
            self.noise * math.sqrt(min(_SHAPE_DEGREE - 1, len(size) - 2) / len(size)),
        )

    @cached_property
    def _line(self) -> Series:
        """The slopes per block, then the first values, of the amplitude's logarithm and of the phase."""
        strong = self._strong()
        logarithm = np.column_stack([np.log(abs(strong)), np.unwrap(np.angle(strong))])
        return np.polyfit(np.arange(len(strong)), logarithm, 1, w=abs(strong))

    def _strong(self) -> NDArray[np.complex128]:
        size = abs(self.phasors)
        faint = size < max(_FAINTEST * size.max(), 3 * self.noise)
        faint[: max(int(size.argmax()), 4)] = False
        return self.phasors[: int(faint.argmax()) if faint.any() else None] + 1e-100

    def _is_enough(self, blocks: int) -> bool:
        return blocks >= max(4, FEWEST_TURNS / self.block)

    def _part(self, first: int, last: int) -> "Envelope":
        return Envelope(self.start + first * self.block, self.block, self.phasors[first:last], self.noise)


def _smooth_rms(values: NDArray[np.floating]) -> float:
    """Of the polynomial that fits them best."""
    return float(np.linalg.norm(values @ _polynomials(len(values))) / math.sqrt(len(values)))


@lru_cache(maxsize=64)
def _polynomials(points: int) -> NDArray[np.floating]:
    """An orthonormal basis, one column a degree."""
    return np.linalg.qr(np.polynomial.legendre.legvander(np.linspace(-1, 1, points), _SHAPE_DEGREE))[0]
