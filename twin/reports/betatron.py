"""Report sections for the betatron loop."""

import numpy as np

from twin.analysis.betatron import kick_turn, oscillation_mm, reaction_turns
from twin.reports.page import Section, new_figure, thinned
from twin.running import Run

_SEGMENT_TURNS = 1024
_MOST_SPECTRUM_TURNS = 2**20


def sections(run: Run) -> list[Section]:
    return [position_section(run), *_spectrum(run)]


def position_section(run: Run) -> Section:
    position, envelope, start = run.series["position_mm"], np.abs(oscillation_mm(run)), kick_turn(run)
    figure, (above, middle, below) = new_figure(3, height_in=6.4, sharex=True)
    above.plot(*thinned(np.arange(len(position), dtype=np.int32), position), linewidth=0.5)
    above.set(ylabel="position (mm)")
    turns = start + np.arange(len(envelope))
    if envelope.any():
        middle.semilogy(*thinned(turns, envelope), linewidth=1, label="about the shifted orbit")
        rate, first = run.summary["damping_rate_per_turn"], reaction_turns(run)
        if rate is not None:
            fitted = envelope[first] * np.exp(np.minimum(-rate * (turns[first:] - turns[first]), 50))
            shown = fitted > max(envelope[first] / 10, envelope.min())
            middle.semilogy(
                *thinned(turns[first:][shown], fitted[shown]),
                "k--",
                linewidth=1,
                label=f"{rate:.3g} per turn",
            )
        middle.legend(loc="upper right")
    middle.set(ylabel="envelope (mm)")
    below.plot(
        *thinned(run.turn, run.action.reshape(len(run.turn), run.record.loop.actions)[:, 0]),
        linewidth=0.5,
        color="tab:orange",
    )
    below.set(xlabel="turn", ylabel="action (full scale)")
    text = f"The true position at the monitor. The injection kick comes in turn {start}."
    if (lost_turn := run.summary["beam_lost_turn"]) is not None:
        text += f" The beam hit the aperture in turn {lost_turn} and was lost."
    if getattr(run.setup.scenario.controller, "weights", "") is None and run.setup.policy is None:
        text += " The network is untrained: train it with `twin train`, or set controller.weights."
    return Section("Position and envelope", text, [figure])


def _spectrum(run: Run) -> list[Section]:
    quiet = run.sample[len(run.sample) // 2 :][-_MOST_SPECTRUM_TURNS:]
    length = min(_SEGMENT_TURNS, len(quiet) // 4)
    if length < 16 or not quiet.std():
        return []
    figure, axes = new_figure(height_in=2.8)
    rate_khz = 1e-3 / run.setup.machine.turn_s * len(run.sample) / max(int(run.turn[-1] - run.turn[0]) + 1, 1)
    axes.psd(quiet, NFFT=length, Fs=rate_khz, noverlap=length // 2, detrend="mean", linewidth=1)
    axes.set(xlabel="frequency (kHz)", ylabel="density (dB of full scale² per kHz)")
    text = (
        "The feedback's own samples in the run's second half. A free beam shows its betatron line; "
        "a strong feedback cuts a notch below the noise floor there, which no other monitor would see."
    )
    return [Section("Spectrum", text, [figure])]
