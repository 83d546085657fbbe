"""Everything that one monitor's positions in one plane tell."""

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy.ndimage

from twin.fitting import orbit
from twin.fitting.estimate import Estimate
from twin.fitting.feedback import FittedLoop, fit_feedback
from twin.fitting.further_lines import SpectralLine, find_spectrum
from twin.fitting.kalman import KICK, RATE, START, TUNE
from twin.fitting.measurement import FEWEST_TURNS, Channel, Series
from twin.fitting.oscillator import Problem, Solution, first_guess, solve, with_best_shaking
from twin.fitting.stretch import OFF_TUNE, SILENT, Stretch, find_stretch

DEAD = "dead"
_MOST_GLITCHES = 4
_GLITCH_TURNS = 128
_VAGUEST_TUNE = 0.005
_HARDLY_DECAYING = 0.5
_LOWEST_LINE = 0.02
_WEAKEST_SHARE = 0.15
"""A monitor that sees the tune more weakly beside another line is taken to be in the wrong plane."""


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
    feedback: FittedLoop | None
    model: Series
    """Over the span, without noise, random kicks and the other lines."""
    other_lines: tuple[SpectralLine, ...]

    def phase_at(self, turn: int) -> float:
        origin = self.span.start if self.kick_turn is None else self.kick_turn
        return self.phase_rad + math.tau * self.tune.value * (turn - origin)


def fit_channel(
    channel: Channel, band: tuple[float, float], action: Series | None = None, tune: float | None = None
) -> ChannelFit | str:
    """The fit of the strongest line, or of the one at `tune` if that is nearly as strong. Or why there is none."""
    position = _without_faults(channel.values)
    for glitches in range(_MOST_GLITCHES):
        if np.count_nonzero(~np.isnan(position)) < FEWEST_TURNS or np.nanmin(position) == np.nanmax(position):
            return SILENT if glitches else DEAD
        centre, scale = float(np.nanmedian(position)), float(np.nanmax(position) - np.nanmin(position)) / 2
        position -= centre
        position /= scale
        trace = _Trace(channel, position, centre, scale)
        found = SILENT if action is None else _fit_closed_loop(trace, band, action)
        if isinstance(found, str) or found.feedback is None:
            found = _fit_open_loop(trace, band, tune)
        if isinstance(found, str) or found.tune.sigma < _VAGUEST_TUNE:
            return found
        # A burst of interference rang more strongly than the beam.
        loudest = int(np.nanargmax(abs(position)))
        position = position * scale + centre
        position[max(loudest - _GLITCH_TURNS, 0) : loudest + _GLITCH_TURNS] = np.nan
    return SILENT


@dataclass(frozen=True)
class _Trace:
    channel: Channel
    position: Series
    """Less `centre`, over `scale`, and without `other_lines`."""
    centre: float
    scale: float
    other_lines: tuple[SpectralLine, ...] = ()


def _fit_open_loop(trace: _Trace, band: tuple[float, float], tune: float | None) -> ChannelFit | str:
    stretch = find_stretch(trace.position, band, closed_loop=False)
    if isinstance(stretch, str):
        return stretch
    spectrum = find_spectrum(
        trace.position, stretch.onset, stretch.tune, stretch.rate, min(band[0], _LOWEST_LINE)
    )
    if len(spectrum.tunes) > 1:
        kept = 0 if tune is None else int(abs(spectrum.tunes - tune).argmin())
        if spectrum.amplitudes[kept] < _WEAKEST_SHARE * spectrum.amplitudes[0]:
            return OFF_TUNE
        lines = tuple(spectrum.others(kept, trace.scale))
        trace = replace(trace, position=spectrum.without_others(trace.position, kept), other_lines=lines)
        stretch = find_stretch(trace.position, band, closed_loop=False)
    return stretch if isinstance(stretch, str) else _fit_stretch(trace, stretch, band, None)


def _fit_closed_loop(trace: _Trace, band: tuple[float, float], action: Series) -> ChannelFit | str:
    """A line that the actions drive is the beam's, so further lines are sought in what the model leaves."""
    stretch = find_stretch(trace.position, band, closed_loop=True)
    found = stretch if isinstance(stretch, str) else _fit_stretch(trace, stretch, band, action)
    if isinstance(stretch, str) or isinstance(found, str) or found.feedback is None:
        return found
    span = slice(found.span.start, found.span.stop)
    rest = (trace.centre - found.model) / trace.scale
    rest += trace.position[span]
    onset = stretch.onset - span.start
    spectrum = find_spectrum(rest, onset, found.tune.value, found.rate.value, min(band[0], _LOWEST_LINE))
    if len(spectrum.tunes) == 1:
        return found
    rest -= spectrum.without_others(rest, 0)
    position = trace.position.copy()
    position[span] -= rest
    del found, rest
    cleaned = replace(trace, position=position, other_lines=tuple(spectrum.others(0, trace.scale)))
    return _fit_stretch(cleaned, stretch, band, action)


def _fit_stretch(
    trace: _Trace, stretch: Stretch, band: tuple[float, float], action: Series | None
) -> ChannelFit | str:
    span, centre, scale = stretch.span, trace.centre, trace.scale
    position = trace.position[span.start : span.stop]
    kick = None if stretch.kick_turn is None else stretch.kick_turn - span.start

    def solve_for(flat: Series) -> tuple[Solution, FittedLoop | None]:
        problem = Problem(flat, kick)
        if action is None:
            return solve(problem, first_guess(problem, stretch.tune, stretch.rate)), None
        return fit_feedback(problem, action, span.start, stretch.tune)

    # The baseline shows best once the oscillation is out of the way, and the reverse.
    narrowest = stretch.narrowest_smoothing
    rough = solve_for(orbit.without_slow_part(trace.position, narrowest)[span.start : span.stop])[0]
    guess, rest = rough.parameters, rough.problem.motion(rough.parameters)
    del rough  # For ten million turns, each series is 80 MB.
    drift, kept = orbit.baseline(np.subtract(position, rest, out=rest), narrowest)
    offset, septum = orbit.offset_and_septum(rest, drift)
    del rest
    flat = position if drift is None else position - drift
    if action is None:
        calm = solve(Problem(flat, kick), guess)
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
        solution = replace(solution, parameters=calm.parameters, seen_shaking=None)
        tune = replace(tune, value=float(calm.parameters[TUNE]))
        fitted_rate = replace(fitted_rate, value=float(calm.parameters[RATE]))
    folded = replace(tune, value=abs(math.remainder(tune.value, 1)))
    if folded.value < band[0] / 2:
        # The fit has left the line, for a drift of the orbit.
        return SILENT
    # The baseline, and each further line's four numbers, have taken up some of the noise.
    noise /= math.sqrt(kept * max(1 - 4 * len(trace.other_lines) / len(span), 0.5))
    offset = offset if drift is not None and septum is None else replace(offset, sigma=offset.sigma * noise)
    amplitude, angle = solution.polar(START if stretch.kick_turn is None else KICK)
    # The fit may step past 0 or 0.5, into the mirror image.
    mirrored = solution.parameters[TUNE] % 1 > 0.5
    model = solution.problem.motion(solution.parameters)
    model += offset.value if drift is None else drift
    model *= scale
    model += centre
    shaking = None if stretch.rate_despite_drift else solution.seen_shaking
    return ChannelFit(
        channel=trace.channel,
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
        model=model,
        other_lines=trace.other_lines,
    )


def _without_faults(values: Series) -> Series:
    """NaN in place of zero-filled gaps, lone spikes and a clipping digitiser's limits."""
    values = values.copy()
    if np.isnan(values).all():
        return values
    zeros = scipy.ndimage.binary_opening(values == 0, np.ones(8))
    values[zeros & np.logical_or.accumulate(np.nan_to_num(values) != 0)] = np.nan
    size = np.nan_to_num(abs(values - np.nanmedian(values)), copy=False)
    neighbours = scipy.ndimage.rank_filter(size, -3, size=15)
    values[(size > 8 * neighbours) & (neighbours > 0)] = np.nan
    del size, neighbours
    for limit in (np.nanmin(values), np.nanmax(values)):
        clipped = values == limit
        if clipped.sum() < 8:
            continue
        # A coarse digitiser repeats its other values just as often.
        nearest = np.unique(abs(values[~clipped] - limit), return_counts=True)[1][:8]
        if len(nearest) == 8 and clipped.sum() > 4 * max(nearest):
            values[clipped] = np.nan
    return values
