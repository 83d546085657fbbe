"""Which turns of a series to fit, and a first guess of what happens in them."""

import math
from dataclasses import dataclass

import numpy as np

from twin.fitting.envelope import Envelope
from twin.fitting.estimate import Estimate
from twin.fitting.kalman import RATE, TUNE
from twin.fitting.lines import best_start, find_kick, find_line, sharpest_jolt
from twin.fitting.measurement import FEWEST_TURNS, Series
from twin.fitting.orbit import without_slow_part
from twin.fitting.oscillator import Problem, first_guess, solve

SILENT, OFF_TUNE = "no oscillation", "off tune"
_TURNS_BEFORE_KICK = 512
_DECAY_TIMES = 8


@dataclass(frozen=True)
class Stretch:
    span: range
    kick_turn: int | None
    tune: float
    rate: float
    exponential: bool
    rate_despite_drift: Estimate | None
    """From the envelope alone, if the tune drifts."""
    onset: int
    """Where the oscillation sets in, which may be before the span."""

    @property
    def narrowest_smoothing(self) -> int:
        """In turns, of a baseline that leaves the oscillation alone."""
        return max(15, round(3 / max(self.tune, 1e-3)))


def find_stretch(position: Series, band: tuple[float, float], closed_loop: bool) -> Stretch | str:
    """That of the strongest line, or why there is none."""
    seen, width = ~np.isnan(position), round(1 / max(band[0], 1e-6))
    motion = np.nan_to_num(without_slow_part(position, width), copy=False)
    line = find_line(motion, band)
    if line is None:
        return SILENT
    if (0.5 - line.tune) * line.turns < 1.5:
        return _near_half(position, sharpest_jolt(motion, seen, 0.5), line.turns)
    start, rate = best_start(motion, line)
    if closed_loop:
        start = sharpest_jolt(motion, seen, line.tune) or start

    def after(kick_turn: int | None) -> Stretch | str:
        if kick_turn and len(motion) - kick_turn < FEWEST_TURNS / 2:
            return SILENT
        envelope = Envelope.of(motion, seen, line.tune, range(kick_turn or start, len(motion)), line.turns)
        if envelope is None:
            return _near_half(position, kick_turn, line.turns) if line.tune > 0.25 else OFF_TUNE
        stretch = _under(envelope, line.tune, kick_turn, len(motion), closed_loop)
        return stretch if seen[stretch.span.start : stretch.span.stop].sum() >= FEWEST_TURNS / 2 else SILENT

    first = after(find_kick(motion, seen, start, line.tune, rate))
    if not closed_loop and isinstance(first, Stretch) and first.kick_turn is None and first.rate < 0:
        # The search has found only the strong end of a growth, which may have gone on since the first turn.
        whole = Envelope.of(motion, seen, first.tune, range(len(motion)), line.turns)
        if whole and whole.trend()[0] < 0 and whole.is_exponential(0.015):
            rate, shift = whole.trend()
            return Stretch(range(len(motion)), None, first.tune + shift, rate, True, None, 0)
    if closed_loop or isinstance(first, str) or first.kick_turn is None or first.narrowest_smoothing < width:
        return first
    # At a low tune the smoothing blurs the kick, and a few periods give too rough a line to place it by.
    sharper = np.nan_to_num(without_slow_part(position, first.narrowest_smoothing), copy=False)
    kick_turn = find_kick(sharper, seen, start, first.tune, max(first.rate, 1e-6))
    return first if kick_turn == first.kick_turn else after(kick_turn)


def _near_half(position: Series, kick_turn: int | None, scale_turns: int) -> Stretch:
    """Here a line merges with its mirror image, and has no envelope to go by. So tunes and rates are tried."""
    first = max((kick_turn or 0) - _TURNS_BEFORE_KICK, 0)
    near = position[first : (kick_turn or 0) + 4 * scale_turns]
    # The turn after a kick is as much of a surprise as its own.
    problems = (
        [Problem(near, kick_turn - first - early) for early in (0, 1)] if kick_turn else [Problem(near)]
    )
    solutions = [
        solve(problem, first_guess(problem, 0.5 - cells / scale_turns, 1 / scale_turns))
        for problem in problems
        for cells in (0.2, 0.4, 0.7, 1.0, 1.5, 2.0)
    ]
    best = min(solutions, key=lambda each: each.squares.cost)
    kick_turn = best.problem.kick_turn and best.problem.kick_turn + first
    tune, rate = abs(math.remainder(best.parameters[TUNE], 1)), float(best.parameters[RATE])
    return Stretch(range(first, len(position)), kick_turn, tune, rate, True, None, kick_turn or 0)


def _under(whole: Envelope, tune: float, kick_turn: int | None, turns: int, closed_loop: bool) -> Stretch:
    """The part of an envelope that is a free decay, or else the part in which it stays high."""
    envelope = whole if closed_loop else whole.until_next_rise()
    # What follows a kick is free, so a little decoherence does not disqualify it.
    exponential = closed_loop or envelope.is_exponential(0.015 if kick_turn is None else 0.04)
    if not exponential:
        tail = envelope.after_plateau()
        exponential = tail is not None and tail.falls_far() and tail.is_exponential(0.015)
        envelope = tail if tail and exponential else envelope.plateau()
    rate, shift = envelope.trend()
    first, last = envelope.start, turns if envelope.span.stop == whole.span.stop else envelope.span.stop
    if rate > 0 and not closed_loop:
        last = min(last, first + max(int(_DECAY_TIMES / rate), 4096))
    kicked = envelope.start == kick_turn
    return Stretch(
        span=range(max(first - _TURNS_BEFORE_KICK, 0) if kicked else first, last),
        kick_turn=kick_turn if kicked else None,
        tune=tune + shift,
        rate=rate,
        exponential=exponential,
        rate_despite_drift=None if closed_loop else envelope.rate_despite_drift(),
        onset=whole.start,
    )
