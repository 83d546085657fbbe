"""Report sections for the betatron loop."""

import math

import numpy as np
from matplotlib import mlab
from matplotlib.axes import Axes

from twin.betatron.analysis import (
    MOST_TURNS,
    envelope_to_fit_mm,
    feedback_off_turns,
    fit_start_turn,
    fitted_part,
    kick_turn,
    oscillation_mm,
    steps_between,
)
from twin.results.page import Section, new_figure, thinned
from twin.results.running import Run

_SEGMENT_TURNS = 1024
_MOST_SPECTRUM_TURNS = 2**20
_LEAST_SHOWN_TURNS = 4096
_SHOWN_DAMPING_TIMES = 10


def sections(run: Run) -> list[Section]:
    return [position_section(run), *_whole_run(run), *_spectrum(run)]


def position_section(run: Run) -> Section:
    shown, start = _turns_around_kick(run), kick_turn(run)
    figure, (above, middle, below) = new_figure(3, height_in=6.4, sharex=True)
    _plot_position_and_action(run, shown, above, below)
    envelope = np.abs(oscillation_mm(run))[: max(shown.stop - start, 0)]
    turns = start + np.arange(len(envelope))
    if envelope.any():
        middle.semilogy(*thinned(turns, envelope), linewidth=1, label="about the shifted orbit")
        _plot_fit(run, shown, middle)
        if off := feedback_off_turns(run):
            middle.axvspan(off.start, off.stop, color="0.9", label="feedback off")
        middle.legend(loc="best")
    else:
        middle.set(yticks=[])
        middle.text(0.5, 0.5, "no oscillation after a kick", ha="center", transform=middle.transAxes)
    middle.set(ylabel="envelope (mm)")
    text = f"The true position at the monitor. The injection kick comes in turn {start}."
    if start >= run.record.loop.turns:
        text += " The run ends before that."
    if (lost_turn := run.summary["beam_lost_turn"]) is not None:
        text += f" The beam hit the aperture in turn {lost_turn} and was lost."
    return Section("Position and envelope", text, [figure])


def _plot_fit(run: Run, shown: range, axes: Axes) -> None:
    if (rate := run.summary["damping_rate_per_turn"]) is None:
        return
    envelope, first = fitted_part(envelope_to_fit_mm(run)), fit_start_turn(run)
    # With the fit's own weights, the line passes through their centre.
    weights, turns = envelope**2, first + np.arange(len(envelope))
    centre_turn, centre_log = (
        np.average(each, weights=weights) for each in (turns, np.log(envelope + 1e-300))
    )
    ends = np.clip(turns[[0, -1]], shown.start, shown.stop)
    line_mm = np.exp(centre_log - rate * (ends - centre_turn))
    label = f"{'damping' if rate >= 0 else 'growth'} of {abs(rate):.3g} per turn"
    # A steep line that starts far below the motion must not stretch the axis.
    axes.set_ylim(axes.get_ylim())
    axes.semilogy(ends, line_mm, "k--", linewidth=1, label=label)


def _turns_around_kick(run: Run) -> range:
    """In a long run, the answer to the kick would be lost in one pixel."""
    start, turns = kick_turn(run), run.record.loop.turns
    rate, lost_turn = run.summary["damping_rate_per_turn"], run.summary["beam_lost_turn"]
    length = _SHOWN_DAMPING_TIMES / rate if rate and rate > 0 else MOST_TURNS
    length += max(fit_start_turn(run) - start, 0)
    if lost_turn is not None:
        length = min(length, 1.1 * (lost_turn - start))
    length = int(min(max(length, _LEAST_SHOWN_TURNS), MOST_TURNS))
    if start >= turns or turns <= 2 * length:
        return range(turns)
    return range(max(start - length // 10, 0), min(start + length, turns))


def _whole_run(run: Run) -> list[Section]:
    turns = range(run.record.loop.turns)
    if _turns_around_kick(run) == turns:
        return []
    figure, (above, below) = new_figure(2, height_in=4.4, sharex=True)
    _plot_position_and_action(run, turns, above, below)
    return [Section("The whole run", "The lowest and highest value in each stretch of turns.", [figure])]


def _plot_position_and_action(run: Run, turns: range, above: Axes, below: Axes) -> None:
    above.plot(*thinned(turns, run.series["position_mm"][turns.start : turns.stop]), linewidth=0.5)
    above.set(ylabel="position (mm)")
    steps = steps_between(run, turns.start, turns.stop)
    action = run.action.reshape(len(run.turn), run.record.loop.actions)[steps, 0]
    step_turns, drawn = thinned(run.turn[steps], action)
    below.plot(step_turns, drawn, linewidth=0.5, color="tab:orange")
    if np.abs(drawn).max(initial=0) > 1:
        below.axhline(1, color="0.3", linestyle=":", label="the DAC clips beyond these")
        below.axhline(-1, color="0.3", linestyle=":")
        below.legend(loc="upper right")
    below.set(xlabel="turn", ylabel="action (full scale)")
    below.locator_params(axis="x", integer=True)


def _spectrum(run: Run) -> list[Section]:
    steps = slice(max(len(run.turn) // 2, len(run.turn) - _MOST_SPECTRUM_TURNS), None)
    quiet, intervals = run.sample[steps], np.diff(run.turn[steps])
    length = min(_SEGMENT_TURNS, len(quiet) // 8)
    # Where samples were dropped, the others are unevenly spaced.
    if length < 16 or np.ptp(intervals) or not quiet.std() or run.summary["beam_lost_turn"] is not None:
        return []
    figure, axes = new_figure(height_in=3.2)
    revolution_khz = 1e-3 / run.setup.machine.turn_s
    rate_khz = revolution_khz / int(intervals[0])
    density, frequency_khz = mlab.psd(quiet, length, rate_khz, "mean", noverlap=length // 2)
    # Taking out the mean empties the first two bins, and the last is half as wide as the others.
    axes.plot(np.asarray(frequency_khz)[2:-1], 10 * np.log10(density)[2:-1], linewidth=1)
    line_khz = abs(math.remainder(run.summary["tune"] * revolution_khz, rate_khz))
    axes.axvline(line_khz, color="0.3", linestyle=":", label="betatron line")
    axes.legend(loc="upper right")
    axes.set(xlabel="frequency (kHz)", ylabel="density (dB full scale²/kHz)")
    text = (
        "The feedback's own samples in the run's second half. A free beam shows its betatron line; "
        "a strong feedback cuts a notch below the noise floor there, which no other monitor would see."
    )
    return [Section("Spectrum", text, [figure])]
