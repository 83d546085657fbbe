"""What all monitors of one plane say together."""

import math
from dataclasses import dataclass, replace

import numpy as np

from twin.fitting.channel import ChannelFit, fit_channel
from twin.fitting.estimate import Estimate, pooled
from twin.fitting.feedback import FittedLoop
from twin.fitting.further_lines import SpectralLine
from twin.fitting.lattices import Optics
from twin.fitting.measurement import Channel, Series
from twin.fitting.stretch import OFF_TUNE
from twin.progress import progress_bar

FREE, STEADY, GROWING, IRREGULAR = "free decay", "steady", "growing", "irregular"
_SAME_TUNE = 0.002


@dataclass(frozen=True)
class PlaneFit:
    fits: list[ChannelFit]
    """Of the sound channels."""
    monitor: ChannelFit
    """The one whose kick, offset and noise are reported."""
    shape: str
    folded_tune: Estimate
    """Between 0 and 0.5."""
    rate: Estimate
    above_half: bool = False
    decided_by: str | None = None
    """What told Q from 1 - Q, if anything did."""

    @property
    def tune(self) -> Estimate:
        return self.folded_tune.scaled(-1, 1) if self.above_half else self.folded_tune

    @property
    def damping(self) -> Estimate | None:
        return self.rate if self.shape == FREE else None

    @property
    def other_lines(self) -> list[SpectralLine]:
        """Those that a fifth of the monitors see, strongest first, with the median of their figures."""
        seen = sorted((line for each in self.fits for line in each.other_lines), key=lambda line: line.tune)
        gaps = np.flatnonzero(np.diff([line.tune for line in seen]) > _reach(self.monitor) / 2) + 1
        groups = np.split(np.array([[line.tune, line.amplitude] for line in seen]), gaps)
        common = [np.median(group, axis=0) for group in groups if 5 * len(group) >= len(self.fits)]
        lines = [SpectralLine(float(tune), float(size)) for tune, size in common]
        return sorted(lines, key=lambda line: -line.amplitude)

    @property
    def feedback(self) -> FittedLoop | None:
        seen = self.monitor.feedback
        return replace(seen, phase_deg=seen.phase_deg.scaled(-1)) if seen and self.above_half else seen


def fit_plane(
    channels: list[Channel], band: tuple[float, float], action: Series | None, monitor: str | None
) -> tuple[PlaneFit | None, dict[str, str]]:
    """The fit, if any channel oscillates, and what is wrong with each channel that was left out."""
    outcomes = []
    with progress_bar(len(channels), "channel", f"Fitting {channels[0].plane}") as bar:
        for channel in channels:
            outcomes.append(fit_channel(channel, band, action))
            bar.update()
    faults = {each.name: why for each, why in zip(channels, outcomes, strict=True) if isinstance(why, str)}
    found = [each for each in outcomes if isinstance(each, ChannelFit)]
    if not found:
        return None, faults
    tunes = np.array([each.tune.value for each in found])
    reach = np.array([_reach(each) for each in found])
    # The tune that most monitors agree on. One whose strongest line is another is fitted again, for this one.
    majority = max(tunes, key=lambda tune: np.count_nonzero(abs(tunes - tune) < reach))
    fits = []
    for first in found:
        fit: ChannelFit | str = first
        if abs(first.tune.value - majority) >= _reach(first) and first.other_lines:
            fit = fit_channel(first.channel, band, action, majority)
        if isinstance(fit, ChannelFit) and abs(fit.tune.value - majority) < _reach(fit):
            fits.append(fit)
        else:
            faults[first.channel.name] = OFF_TUNE

    exponential = 2 * sum(each.exponential for each in fits) > len(fits)
    alike = [each for each in fits if each.exponential == exponential]
    rate = pooled([each.rate for each in alike])
    shape = _shape(rate, alike[0]) if exponential else IRREGULAR
    chosen = next((each for each in fits if each.channel.name.upper() == (monitor or "").upper()), alike[0])
    return PlaneFit(fits, chosen, shape, pooled([each.tune for each in fits]), rate), faults


def _reach(fit: ChannelFit) -> float:
    """How far another tune may be from this one's, and still be the same line."""
    return max(_SAME_TUNE, 5 * fit.tune.sigma, 1 / len(fit.span))


def _shape(rate: Estimate, fit: ChannelFit) -> str:
    # Without a kick to vouch for it, a slight slope may be a drive's or the monitor's drift.
    slight = fit.feedback is None and fit.kick_turn is None and abs(rate.value) * len(fit.span) < 0.05
    return STEADY if slight or abs(rate.value) < 3 * rate.sigma else FREE if rate.value > 0 else GROWING


def unfolded(plane: PlaneFit, expected_tune: float | None, optics: Optics | None) -> PlaneFit:
    """Tell Q from 1 - Q: best by the way in which the phase runs round the ring, else by expectation."""
    if optics and (above := _phases_run_backwards(plane, optics)) is not None:
        return replace(plane, above_half=above, decided_by="phase advance")
    if expected_tune is not None:
        return replace(plane, above_half=expected_tune % 1 > 0.5, decided_by="--tune-near")
    return replace(plane, above_half=optics.tune % 1 > 0.5, decided_by="twiss tune") if optics else plane


def _phases_run_backwards(plane: PlaneFit, optics: Optics) -> bool | None:
    known = [each for each in plane.fits if each.channel.name.upper() in optics.phases]
    if len(known) < 3:
        return None
    known.sort(key=lambda each: optics.phases[each.channel.name.upper()])
    turn = plane.monitor.span.start
    # From neighbour to neighbour, so that errors of the model do not add up.
    measured = np.diff([each.phase_at(turn) for each in known])
    design = math.tau * np.diff([optics.phases[each.channel.name.upper()] for each in known])
    forwards, backwards = (np.cos(measured - sign * design).mean() for sign in (1, -1))
    return (
        bool(backwards > forwards)
        if max(forwards, backwards) > 0.7 and abs(forwards - backwards) > 0.3
        else None
    )
