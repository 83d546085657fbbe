"""The modes in a record of every bunch's position, or in one of a detector that follows mode after mode."""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import scipy.fft
import scipy.ndimage
from numpy.typing import NDArray

from twin.bunches.modes.rates import FEWEST_POINTS, Rates, fit_rates
from twin.bunches.modes.scan import ModeScan, PlaneScan, Transient
from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.motion import even_spacing, mode_count
from twin.models.errors import InputError
from twin.progress import progress_bar

Window = tuple[float, float]
"""From one turn of the record up to another."""

_MOST_BLOCKS = 1024
_SHORTEST_BLOCK = 4
_LEAST_LEAK = 2e-3
"""The share of the strongest mode that shows in any other, as it grows or turns within one turn."""
_STRONGEST_MODES = 6
_MIXING_MODES = 64


@dataclass(frozen=True)
class BunchRecord:
    """All bunches of one plane. What a file does not tell is None."""

    values: NDArray[np.float32] | Complexes
    """A row for each recorded turn. Positions have a column for each bucket, and complex amplitudes for each mode."""
    source: str = "data"
    plane: str | None = None
    unit: str = ""
    downsampling: int = 1
    """Turns from one row to the next."""
    turn_s: float | None = None
    tune: float | None = None
    """Roughly: it tells the tune from its mirror image and, if turns are skipped, from its aliases."""
    feedback_off: Window | None = None
    feedback_on: Window | None = None
    """By default, all that follows `feedback_off`."""
    doubt_turns: float = 0.0
    """How far the end of `feedback_off` may be from the truth."""
    fill: Reals | None = None
    current_ma: float | None = None
    notes: list[str] = field(default_factory=list)


@progress_bar(doing="Fitting the modes")
def analyse(record: BunchRecord) -> ModeScan:
    """Every mode's growth and tune, with feedback off and on.

    Example:
        analyse(BunchRecord(positions, tune=0.77, feedback_off=(0, 2000))).summary["planes"]["x"]["fastest_mode"]
    """
    notes, (rows, columns) = list(record.notes), record.values.shape
    if rows < 8 * _SHORTEST_BLOCK:
        raise InputError(
            f"{record.source} holds {rows} turns, and at least {8 * _SHORTEST_BLOCK} are needed."
        )
    if not (finite := np.isfinite(record.values)).all():
        row, column = divmod(int(finite.argmin()), columns)
        raise InputError(
            f"{record.source}: turn {row} of bucket {column}, both counted from 0, is missing or not finite. "
            "Write 0 for an empty bucket, and save a stretch without lost turns."
        )
    block = max(_SHORTEST_BLOCK, -(-rows // _MOST_BLOCKS))
    if np.iscomplexobj(record.values):
        fill, tune = np.ones(columns) if record.fill is None else record.fill, record.tune
        modes = record.values[: rows // block * block].reshape(-1, block, columns).mean(1).astype(complex)
        bunches, reach = None, block
    else:
        positions = np.asarray(
            record.values.real - record.values.real.mean(0, dtype=float).astype(np.float32)
        )
        tune = _tune(record, positions, notes)
        bunches, reach = _phasors(positions, math.tau * tune * record.downsampling, block)
        fill = _fill(bunches) if record.fill is None else record.fill
        bunches *= (fill > 0) * np.exp(-2j * np.pi * tune * np.arange(columns) / columns)
        modes = scipy.fft.fft(bunches)[:, : mode_count(fill)] / np.count_nonzero(fill)
    # The first and the last turn that enter each block.
    firsts = np.arange(len(modes)) * block * float(record.downsampling)
    lasts = firsts + (reach - 1) * record.downsampling
    off, on = _windows(record, firsts, np.sum(np.abs(modes) ** 2, axis=1), notes)
    clipped = np.zeros(len(modes), bool) if bunches is None else _clipped(record, len(modes), block, notes)

    def rates_in(window: Window) -> Rates | None:
        inside = (firsts >= window[0]) & (lasts < window[1])
        if inside.sum() < FEWEST_POINTS:
            return None
        if bunches is None:
            # Which way a detector's phase turns is not documented, so it gives no tunes.
            return replace(fit_rates(firsts[inside], modes[inside], 0), tunes=np.full(columns, np.nan))
        usable = _own(modes[inside], fill > 0) & ~clipped[inside, None]
        rates = _without_shadows(fit_rates(firsts[inside], modes[inside], tune or 0, usable), modes[inside])
        return _with_mixing_errors(rates, modes[inside], fill > 0)

    if (free := rates_in(off)) is None:
        raise InputError(
            f"{record.source}: turns {off[0]:.0f}:{off[1]:.0f} hold too little to fit. The record has "
            f"{rows * record.downsampling} turns; give at least {FEWEST_POINTS * block * record.downsampling + reach} "
            "of them with --feedback-off START:STOP."
        )
    if bunches is not None and not even_spacing((fill > 0).astype(float)):
        notes.append(
            "The fill has gaps, which mix neighbouring modes. Those in a stronger one's shadow are left out."
        )
    known = record.feedback_off is not None
    sizes = None if bunches is None else np.abs(bunches)
    transient = Transient((firsts + lasts) / 2, np.abs(modes), sizes, record.unit, off if known else None)
    decided = record.tune is not None or (record.plane == "z" and record.downsampling == 1)
    plane = PlaneScan(
        record.plane or "x", tune, free, rates_in(on) if known else None, transient, known, decided
    )
    return ModeScan(record.source, {plane.name: plane}, fill, record.turn_s, record.current_ma, notes)


def _tune(record: BunchRecord, positions: NDArray[np.float32], notes: list[str]) -> float:
    """The strongest line of the strongest bunches, unfolded to lie nearest the expected tune."""
    strongest = np.argsort(np.einsum("tb,tb->b", positions, positions))[::-1][:32]
    size, step = scipy.fft.next_fast_len(2 * len(positions)), record.downsampling
    power = (np.abs(scipy.fft.rfft(positions[:, strongest], size, axis=0)).astype(float) ** 2).sum(1)
    seen = np.arange(len(power)) / size
    band = (seen > 2 / len(positions)) & (seen < 0.5 - 2 / len(positions))
    if record.tune is not None:
        near = abs(seen - abs(math.remainder(record.tune * step, 1))) <= 0.05
        band &= near if (band & near).any() else True
    elif record.plane != "z" and step == 1:
        band &= seen > 0.02  # Dispersion shows the synchrotron line too.
    if not power[band].max(initial=0) > 0:
        raise InputError(f"{record.source}: nothing moves. Check --dataset and --channel.")
    line = float(seen[np.argmax(power * band)])
    if record.tune is None:
        if record.plane != "z" or step > 1:
            notes.append(
                f"The tune was taken as {line / step:.4f}, but one monitor cannot tell it from "
                f"{'its aliases' if step > 1 else f'{1 - line:.4f}'}. Above 0.5, mode m here is mode -1 - m. "
                "Give --tune-near."
            )
        return line / step
    aliases = ((np.arange(step)[:, None] + [line, 1 - line]) / step).ravel()
    return float(aliases[np.argmin(abs(aliases - record.tune % 1))])


def _fill(bunches: Complexes) -> Reals:
    """The buckets with far less motion than the rest, and a clear step to it, are empty."""
    # The turns with the strongest motion count most, as the rest may be all noise.
    power = np.abs(bunches) ** 2
    sizes = np.sqrt(power.sum(1) ** 2 @ power)
    ordered = np.sort(sizes) + 1e-9 * sizes.max()
    steps = np.append(ordered[1:] / ordered[:-1], 1)
    # One quiet bunch may be a node of two modes' beat, but that is never wholly still.
    steps[: len(steps) // 50] *= ordered[: len(steps) // 50] < 1e-6 * ordered[-1]
    return (sizes > ordered[steps.argmax()]).astype(float) if steps.max() > 2 else np.ones(len(sizes))


def _phasors(positions: NDArray[np.float32], advance_rad: float, block: int) -> tuple[Complexes, int]:
    """Each bunch's complex amplitude in blocks of rows, and how many rows enter each.

    Two samples about a quarter of a period apart give the amplitude without its mirror image.
    """
    lags = np.arange(1, max(len(positions) // 16, 2))
    quality = np.abs(np.sin(advance_rad * lags))
    lag = int(lags[np.argmax(quality >= min(0.6, quality.max()))])
    blocks = (len(positions) - lag) // block
    wave = np.exp(-1j * advance_rad * np.arange(block))

    def summed(first: int) -> Complexes:
        rows = positions[first : first + blocks * block].reshape(blocks, block, -1)
        return np.asarray(
            wave.real.astype(np.float32) @ rows + 1j * (wave.imag.astype(np.float32) @ rows), complex
        )

    phasors = (summed(lag) - np.exp(-1j * advance_rad * lag) * summed(0)) / (1j * math.sin(advance_rad * lag))
    return phasors * np.exp(-1j * advance_rad * block * np.arange(blocks))[:, None] / block, block + lag


def _windows(record: BunchRecord, turns: Reals, power: Reals, notes: list[str]) -> tuple[Window, Window]:
    """The turns with feedback off, and those with it on."""
    if record.feedback_off is None:
        peak, driven = float(turns[power.argmax()]), np.iscomplexobj(record.values)
        window = (0.0, peak) if power.argmax() > 2 * FEWEST_POINTS and not driven else (peak, math.inf)
        # Noise puts the peak of a steady or slowly changing motion anywhere.
        window = window if power.max() > 2 * max(power[0], power[-1]) else (0.0, math.inf)
        notes.append(
            f"The file does not say when feedback was off. Turns {window[0]:.0f}:{min(window[1], turns[-1]):.0f} "
            "were fitted as they are. Give --feedback-off START:STOP."
        )
        return window, window
    (start, stop), doubt = record.feedback_off, record.doubt_turns
    # Feedback may damp within the doubt about its start. So that is the motion's peak, if there is one near.
    peak = float(turns[power.argmax()] + 2 * (turns[1] - turns[0]))
    resumed = peak if abs(peak - stop) < doubt else stop + doubt
    return (start, stop - doubt), record.feedback_on or (resumed, math.inf)


def _clipped(record: BunchRecord, blocks: int, block: int, notes: list[str]) -> NDArray[np.bool_]:
    """The blocks in which the digitiser is at a limit, which shows as one extreme value that keeps coming."""
    values, at_limit = record.values.real, np.zeros(len(record.values), int)
    for sided in (values, -values):
        extreme = sided == sided.max()
        next_largest = np.max(sided, where=~extreme, initial=-np.inf)
        # A coarse digitiser repeats its other values just as often, and an empty bucket is at 0.
        if extreme.sum() > 16 + 4 * np.count_nonzero(sided == next_largest) and sided.max():
            at_limit += extreme.sum(axis=1)
    clipped = at_limit[: blocks * block].reshape(blocks, block).sum(1) > 0
    if clipped.any():
        notes.append(f"The digitiser clips in {clipped.mean():.0%} of the record, which was left out.")
    return np.asarray(clipped)


def _own(modes: Complexes, present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Where a mode is more than what the fill's gaps let a stronger one leak into it."""
    count, rows = modes.shape[1], np.arange(len(modes))
    sizes = np.abs(scipy.ndimage.uniform_filter1d(modes, len(modes) // 32 + 1, axis=0))
    leaks = np.abs(scipy.fft.fft(present)[:count]) / present.sum()
    # A train's motion is not the same all along it, which fills the nodes of its spectrum.
    leaks[0], node_spacing = 0, min(-(-len(present) // max(int(np.count_nonzero(~present)), 1)), count)
    leaks = np.maximum(scipy.ndimage.maximum_filter1d(leaks, node_spacing | 1, mode="wrap"), _LEAST_LEAK)
    own, candidates = np.ones(sizes.shape, bool), sizes.copy()
    for _ in range(_STRONGEST_MODES):
        strong = candidates.argmax(axis=1)
        shares = np.minimum(2.5 * leaks[(np.arange(count) - strong[:, None]) % count], 1)
        own &= sizes >= shares * candidates[rows, strong][:, None]
        candidates[rows, strong] = 0
        candidates *= own
    return own


def _without_shadows(rates: Rates, modes: Complexes) -> Rates:
    """Unequal charges copy a growing mode into all others, with its very rate and tune."""
    sizes = np.abs(modes).max(0)
    shadows = np.zeros(len(sizes), bool)
    for strong in np.argsort(-sizes)[:_STRONGEST_MODES]:
        growth = rates.growth_per_turn[strong]
        apart = np.hypot(rates.growth_per_turn - growth, math.tau * (rates.tunes - rates.tunes[strong]))
        shadows |= (
            (growth > 0) & (apart < 0.05 * growth + 4 * rates.sigma_per_turn) & (sizes < 0.1 * sizes[strong])
        )
    return rates.without(shadows)


def _with_mixing_errors(rates: Rates, modes: Complexes, present: NDArray[np.bool_]) -> Rates:
    """Through a fill's gaps, each mode takes on a share of the rates of those that move beside it.

    That is a third of the most that they could pull it by, as their phases are random and turn.
    """
    sizes, count = np.linalg.norm(modes, axis=0) + 1e-300, modes.shape[1]
    exponents, variance = rates.growth_per_turn + 2j * np.pi * rates.tunes, rates.sigma_per_turn**2
    leaks = np.abs(scipy.fft.fft(present)[:count]) / present.sum()
    for distance in np.argsort(-leaks)[1:_MIXING_MODES]:
        apart = np.nan_to_num(np.abs(np.roll(exponents, distance) - exponents))
        variance = (
            variance + (leaks[distance] * np.minimum(np.roll(sizes, distance) / sizes, 10) * apart / 3) ** 2
        )
    return replace(rates, sigma_per_turn=np.sqrt(variance))
