"""Lines beside the tune's own: coupling from the other plane, sidebands, a drive. They are not noise."""

import math
from dataclasses import dataclass

import numpy as np
import scipy.fft
import scipy.ndimage
from numpy.typing import NDArray

from twin.fitting.measurement import FEWEST_TURNS, Series
from twin.fitting.orbit import smooth, without_slow_part
from twin.fitting.oscillator import inverse

Exponents = NDArray[np.complex128]
"""Of each line: minus its rate, plus 2 pi i times its tune."""

_MOST_LINES = 10
_PIECE_TURNS = 65_536
_EARLIER_TURNS = 8192
_FALSE_ALARM_MARGIN = 11.0
_FAINTEST = 1e-4
"""Of the position's range. Below this lie the rounding errors of data without noise."""
_SIDE_CELLS = 9
_WIDE_BINS = 401
_CLOSEST_CELLS = 2.5
"""A cell is the spectrum's resolution, one over the number of turns."""


@dataclass(frozen=True)
class SpectralLine:
    tune: float
    """Between 0 and 0.5."""
    amplitude: float
    """At the onset of the oscillation."""


@dataclass(frozen=True)
class DampedLines:
    """A sum of damped lines that share their onset. The first was found as the strongest."""

    exponents: Exponents
    amplitudes: Series
    onset: int
    lowest_tune: float

    @property
    def tunes(self) -> Series:
        return self.exponents.imag / math.tau

    def others(self, kept: int, scale: float) -> list[SpectralLine]:
        lines = [
            SpectralLine(*map(float, each)) for each in zip(self.tunes, self.amplitudes * scale, strict=True)
        ]
        return lines[:kept] + lines[kept + 1 :]

    def without_others(self, position: Series, kept: int) -> Series:
        """Each piece of a long series has its own amplitudes, so that the lines may drift."""
        cleaned, width = position.copy(), round(1 / self.lowest_tune)
        for first in [*range(0, self.onset, _PIECE_TURNS), *range(self.onset, len(position), _PIECE_TURNS)]:
            piece = cleaned[
                first : min(first + _PIECE_TURNS, self.onset if first < self.onset else len(position))
            ]
            if np.count_nonzero(~np.isnan(piece)) < 4 * len(self.exponents):
                continue
            exponents = self.exponents if first == self.onset else self.exponents - self.exponents.real
            flat = piece - smooth(piece, width)
            if first >= self.onset:
                flat = piece - smooth(piece - _sum_of(flat, exponents), width)
                settled = _settled(flat, exponents)
                exponents = settled if _are_apart(settled, len(piece)) else exponents
            piece -= np.delete(_waves(flat, exponents)[0], kept, axis=0).sum(0)
        return cleaned


def find_spectrum(position: Series, onset: int, tune: float, rate: float, lowest_tune: float) -> DampedLines:
    """The known line, and all others that stand out. `onset` may be off, as their beats can pass for one."""
    first = max(onset - _EARLIER_TURNS, 0)
    flat = without_slow_part(position[first : onset + _PIECE_TURNS], round(1 / lowest_tune))
    start = onset - first
    exponents = _all_lines(flat[start:], np.array([complex(-rate, math.tau * tune)]), lowest_tune)
    if start and np.nansum(flat[:start] ** 2) > 0.1 * np.nansum(flat[start : 2 * start] ** 2):
        # The beam moved before, so the lines may as well have been there all along.
        spectrum = abs(scipy.fft.rfft(np.nan_to_num(flat), 2 * len(flat)))
        all_along = _all_lines(flat, np.array([1j * math.pi * spectrum.argmax() / len(flat)]), lowest_tune)
        if len(all_along) > 1 and _left(flat, 0, all_along) < _left(flat, start, exponents):
            start, exponents = 0, all_along
    if start and len(exponents) > 1:
        start = _shared_onset(flat, start, exponents)
        exponents = _all_lines(flat[start:], exponents, lowest_tune)
    return DampedLines(exponents, _waves(flat[start:], exponents)[1], first + start, lowest_tune)


def _all_lines(flat: Series, known: Exponents, lowest_tune: float) -> Exponents:
    exponents = _settled(flat, known)
    while len(exponents) < min(_MOST_LINES, len(flat) // 16):
        found = _most_prominent(np.nan_to_num(flat - _sum_of(flat, exponents)), exponents, lowest_tune)
        if found is None or not _are_apart(more := _settled(flat, np.append(exponents, found)), len(flat)):
            break
        exponents = more
    return exponents


def _left(flat: Series, start: int, exponents: Exponents) -> float:
    rest = flat[start:] - _sum_of(flat[start:], exponents)
    return float(np.nansum(flat[:start] ** 2) + np.nansum(rest**2))


def _shared_onset(flat: Series, guess: int, exponents: Exponents) -> int:
    """The turn from which the lines, carried back in time, explain the most."""
    weights = _weights(flat[guess:], _powers(exponents, len(flat) - guess))
    near = flat[: guess + FEWEST_TURNS // 2]
    phases = exponents[:, None] * (np.arange(len(near)) - guess)
    model = (weights @ np.exp(np.minimum(phases.real, 20) + 1j * phases.imag)).real
    gained = np.nancumsum((near**2 - (near - model) ** 2)[::-1])[::-1]
    # Noise alone moves the best turn a little, so the very first one gets the benefit of the doubt.
    doubt = 6 * np.nanmean((near - model)[int(gained.argmax()) :] ** 2)
    return 0 if gained[0] >= gained.max() - doubt else int(gained.argmax())


def _most_prominent(rest: Series, known: Exponents, lowest_tune: float) -> complex | None:
    """A line that lasts for the whole piece, or else one that dies away with the strongest."""
    lifetime = int(4 / max(-known[0].real, 1e-9))
    for turns in [len(rest), *([lifetime] if 2 * FEWEST_TURNS < lifetime < len(rest) / 2 else [])]:
        size = scipy.fft.next_fast_len(2 * turns, real=True)
        power, tunes = abs(scipy.fft.rfft(rest[:turns], size)) ** 2, np.arange(size // 2 + 1) / size
        needed = math.log(turns) + _FALSE_ALARM_MARGIN
        floor = _median_level(power, min(_WIDE_BINS, len(power) // 2 | 1))
        for tune in known.imag / math.tau:
            cells = abs(tunes - tune) * turns
            misfit = power[cells < _CLOSEST_CELLS].max(initial=0)
            floor = np.where(cells < _CLOSEST_CELLS, np.inf, np.maximum(floor, misfit / (1 + cells) ** 2))
        strong = (power > needed * floor) & (power > (_FAINTEST * turns) ** 2)
        strong &= (tunes >= lowest_tune) & (tunes < 0.5 - 1 / turns)
        if strong.any():
            # Random kicks give the known lines flanks, on which a peak is above its neighbours on one side only.
            sides = np.pad(_median_level(power, 2 * _SIDE_CELLS + 1), _SIDE_CELLS + 4, mode="reflect")
            strong &= power > needed * np.maximum(sides[: len(power)], sides[-len(power) :]) / 2
        if strong.any():
            rate = 0.0 if turns == len(rest) else 0.5 * known[0].real
            return complex(rate, math.tau * tunes[np.argmax(power * strong)])
    return None


def _median_level(power: Series, bins: int) -> Series:
    """The mean power of the noise around each bin. Its median, which lines hardly move, is ln 2 times that."""
    return np.asarray(scipy.ndimage.median_filter(power, bins, mode="mirror") / math.log(2))


def _are_apart(exponents: Exponents, turns: int) -> bool:
    """One that overlaps the first would only mimic the shape of its envelope."""
    gaps = abs(exponents.imag[:, None] - exponents.imag) + math.tau * np.eye(len(exponents))
    widths = math.tau * 2 / turns + 2 * (abs(exponents.real[:, None]) + abs(exponents.real))
    widths[1:, 1:] = math.tau / 2 / turns
    return bool((gaps > widths).all() and (exponents.imag > 0).all() and (exponents.imag < math.pi).all())


def _weights(flat: Series, shapes: NDArray[np.complex128]) -> NDArray[np.complex128]:
    """Those with which the shapes' real parts add up to the series."""
    rows = np.concatenate([shapes.real, -shapes.imag]) * ~np.isnan(flat)
    weights = inverse(rows @ rows.T) @ (rows @ np.nan_to_num(flat))
    return np.asarray(weights[: len(shapes)] + 1j * weights[len(shapes) :])


def _powers(exponents: Exponents, turns: int) -> NDArray[np.complex128]:
    """exp(exponent * turn) as the product of two short tables, which is several times as fast."""
    side = math.isqrt(turns) + 1
    steps = exponents[:, None] * np.arange(side)
    coarse = np.exp(np.maximum(steps.real * side, -200) + 1j * steps.imag * side)
    return np.asarray((coarse[:, :, None] * np.exp(steps)[:, None]).reshape(len(exponents), -1)[:, :turns])


def _waves(flat: Series, exponents: Exponents) -> tuple[NDArray[np.float64], Series]:
    """A row for each line, and their amplitudes."""
    shapes = _powers(exponents, len(flat))
    weights = _weights(flat, shapes)
    return (weights[:, None] * shapes).real, np.abs(weights)


def _sum_of(flat: Series, exponents: Exponents) -> Series:
    return np.asarray(_waves(flat, exponents)[0].sum(0))


def _settled(flat: Series, exponents: Exponents) -> Exponents:
    """Gauss-Newton: a line's share of turn * exp(exponent * turn) tells by how much its exponent is off."""
    turns = np.arange(len(flat))
    for _ in range(12):
        shapes = _powers(exponents, len(flat))
        weights, slopes = _weights(flat, np.concatenate([shapes, turns * shapes])).reshape(2, -1)
        steps, reach = slopes / (weights + 1e-30), 1 / len(flat) + abs(exponents.real)
        exponents = exponents + steps / np.maximum(abs(steps) / reach, 1)
        exponents = np.clip(exponents.real, -0.3, 20 / len(flat)) + 1j * exponents.imag
        if (abs(steps) < 0.01 * reach).all():
            break
    return exponents
