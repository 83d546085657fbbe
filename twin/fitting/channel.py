"""Everything that one monitor's positions in one plane tell."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage

from twin.fitting import orbit
from twin.fitting.estimate import Estimate
from twin.fitting.feedback import LONGEST_DELAY_TURNS, Feedback, fit_feedback
from twin.fitting.measurement import FEWEST_TURNS, Channel, Series
from twin.fitting.oscillator import (
    KICK,
    RATE,
    START,
    TUNE,
    Problem,
    Solution,
    first_guess,
    solve,
    with_best_shaking,
)
from twin.fitting.stretch import SILENT, find_stretch

DEAD = "dead"
_MOST_GLITCHES = 4
_GLITCH_TURNS = 128
_VAGUEST_TUNE = 0.005
_HARDLY_DECAYING = 0.5


@dataclass(frozen=True)
class ChannelFit:
    channel: Channel
    span: range
    """The turns that were fitted, counted from the measurement's first."""
    exponential: bool
    """Whether the amplitude is constant, or falls or grows at one rate."""
    tune: Estimate
    """Between 0 and 0.5."""
    rate: Estimate
    drifts: bool
    """Whether the tune changes during the span."""
    kick_turn: int | None
    amplitude: Estimate
    """Of the kick, or else of the oscillation at the start of the span."""
    phase_rad: float
    """Of the cosine, on the turn to which the amplitude belongs."""
    offset: Estimate
    noise: Estimate
    excitation: float | None
    """Rms of the random kick in each turn, if it shows."""
    septum: orbit.Septum | None
    feedback: Feedback | None
    model: Series
    """Over the span, without noise and random kicks."""

    def phase_at(self, turn: int) -> float:
        origin = self.span.start if self.kick_turn is None else self.kick_turn
        return self.phase_rad + math.tau * self.tune.value * (turn - origin)


def fit_channel(
    channel: Channel, band: tuple[float, float], action: Series | None = None
) -> ChannelFit | str:
    """The fit, or why there is none."""
    values = _without_faults(channel.values)
    for _ in range(_MOST_GLITCHES):
        found = _fit_strongest_line(channel, values, band, action)
        if action is not None and isinstance(found, ChannelFit) and found.feedback is None:
            found = _fit_strongest_line(channel, values, band, None)
        if isinstance(found, str) or found.tune.sigma < _VAGUEST_TUNE:
            return found
        # A burst of interference rang more strongly than the beam.
        loudest = int(np.nanargmax(abs(values - np.nanmedian(values))))
        values[max(loudest - _GLITCH_TURNS, 0) : loudest + _GLITCH_TURNS] = np.nan
        if np.count_nonzero(~np.isnan(values)) < FEWEST_TURNS:
            break
    return SILENT


def _fit_strongest_line(
    channel: Channel, values: Series, band: tuple[float, float], action: Series | None
) -> ChannelFit | str:
    if np.count_nonzero(~np.isnan(values)) < FEWEST_TURNS or np.nanmin(values) == np.nanmax(values):
        return DEAD
    centre, scale = float(np.nanmedian(values)), float(np.nanmax(values) - np.nanmin(values)) / 2
    position = (values - centre) / scale
    stretch = find_stretch(position, band, closed_loop=action is not None)
    if isinstance(stretch, str):
        return stretch
    span = stretch.span

    def solve_for(flat: Series) -> tuple[Solution, Feedback | None]:
        kick = None if stretch.kick_turn is None else stretch.kick_turn - span.start
        problem = Problem(flat[span.start : span.stop], kick)
        if action is None:
            return solve(problem, first_guess(problem, stretch.tune, stretch.rate)), None
        longest = min(LONGEST_DELAY_TURNS, len(span) // 4)
        return fit_feedback(problem, np.pad(action, (longest, 0))[span.start :], stretch.tune, longest)

    # The baseline shows best once the oscillation is out of the way, and the reverse.
    narrowest = stretch.narrowest_smoothing
    rough = solve_for(position - orbit.smooth(position, narrowest))[0]
    rest = position[span.start : span.stop] - rough.problem.motion(rough.parameters)
    drift, kept = orbit.baseline(rest, narrowest)
    flat = position.copy()
    flat[span.start : span.stop] -= 0.0 if drift is None else drift
    if action is None:
        problem = replace(rough.problem, position=flat[span.start : span.stop])
        calm = solve(problem, rough.parameters)
        solution, feedback = with_best_shaking(calm), None
    else:
        solution, feedback = solve_for(flat)
    (tune, fitted_rate), noise = solution.estimates(), solution.noise
    if (
        action is None
        and stretch.kick_turn is None
        and abs(calm.parameters[RATE]) * len(span) < _HARDLY_DECAYING
    ):
        # A drive holds the phase, and what looks like random kicks is the beat with the natural tune.
        solution, noise = replace(solution, parameters=calm.parameters, seen_shaking=None), calm.noise
        tune = replace(tune, value=float(calm.parameters[TUNE]))
        fitted_rate = replace(fitted_rate, value=float(calm.parameters[RATE]))
    folded = replace(tune, value=abs(math.remainder(tune.value, 1)))
    if folded.value < band[0] / 2:
        # The fit has left the line, for a drift of the orbit.
        return SILENT
    noise /= math.sqrt(kept)
    offset, septum = orbit.offset_and_septum(rest, drift, noise)
    amplitude, angle = solution.polar(START if stretch.kick_turn is None else KICK)
    # The fit may step past 0 or 0.5, into the mirror image.
    mirrored = solution.parameters[TUNE] % 1 > 0.5
    baseline = offset.value if drift is None else drift
    shaking = None if stretch.rate_despite_drift else solution.seen_shaking
    return ChannelFit(
        channel=channel,
        span=span,
        exponential=stretch.exponential,
        tune=folded,
        rate=stretch.rate_despite_drift or fitted_rate,
        drifts=stretch.rate_despite_drift is not None,
        kick_turn=stretch.kick_turn,
        amplitude=amplitude.scaled(scale),
        phase_rad=angle.value if mirrored else -angle.value,
        offset=offset.scaled(scale, centre),
        noise=Estimate(noise, noise / math.sqrt(2 * solution.spare)).scaled(scale),
        excitation=shaking and noise * math.sqrt(shaking) * scale,
        septum=septum and orbit.Septum(septum.shift * scale, septum.start_turn + span.start, septum.turns),
        feedback=feedback and replace(feedback, gain=feedback.gain.scaled(scale)),
        model=(solution.problem.motion(solution.parameters) + baseline) * scale + centre,
    )


def _without_faults(values: Series) -> Series:
    """NaN in place of zero-filled gaps, lone spikes and a clipping digitiser's limits."""
    values = values.copy()
    if np.isnan(values).all():
        return values
    zeros = scipy.ndimage.binary_opening(values == 0, np.ones(8))
    values[zeros & np.logical_or.accumulate(np.nan_to_num(values) != 0)] = np.nan
    size = np.nan_to_num(abs(values - np.nanmedian(values)))
    neighbours = scipy.ndimage.rank_filter(size, -3, size=15)
    values[(size > 8 * neighbours) & (neighbours > 0)] = np.nan
    for limit in (np.nanmin(values), np.nanmax(values)):
        clipped = values == limit
        if clipped.sum() < 8:
            continue
        # A coarse digitiser repeats its other values just as often.
        nearest = np.unique(abs(values[~clipped] - limit), return_counts=True)[1][:8]
        if len(nearest) == 8 and clipped.sum() > 4 * max(nearest):
            values[clipped] = np.nan
    return values
