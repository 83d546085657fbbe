"""Fitting a whole measurement, and the summary of that."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from twin.fitting.estimate import Estimate
from twin.fitting.measurement import PLANES, Measurement
from twin.fitting.plane import GROWING, IRREGULAR, STEADY, PlaneFit, fit_plane, unfolded
from twin.fitting.twiss import Optics
from twin.models.errors import InputError, suggest
from twin.output import claim_folder

if TYPE_CHECKING:
    from twin.fitting.matching import Match
    from twin.scenario import RingScenario

DEFAULT_BAND = (0.02, 0.5)
"""Leaves out the synchrotron line, which dispersion shows in the position."""
_NO_DECAY = {
    STEADY: "the amplitude is constant within its uncertainty, as in a driven oscillation or too short a record",
    GROWING: "the amplitude grows",
    IRREGULAR: "the amplitude does not fall exponentially, as with a ramped drive or decoherence",
}


@dataclass(frozen=True)
class Fit:
    measurement: Measurement
    planes: dict[str, PlaneFit]
    plane: str
    """The one that the headline figures and the scenario describe."""
    faults: dict[str, dict[str, str]]
    """By plane and channel: why it was left out."""

    @property
    def main(self) -> PlaneFit:
        return self.planes[self.plane]

    @cached_property
    def summary(self) -> dict[str, Any]:
        flags = [
            {"channel": name, "plane": plane, "fault": fault}
            for plane, faults in self.faults.items()
            for name, fault in faults.items()
        ]
        return {
            "tune": {name: self.planes[name].tune.value if name in self.planes else None for name in PLANES},
            "damping_rate_per_turn": self.main.damping and self.main.damping.value,
            "bad_channels": list(dict.fromkeys(each["channel"] for each in flags)),
            "plane": self.plane,
            "unit": self.measurement.unit or None,
            "planes": {name: self._describe(plane) for name, plane in self.planes.items()},
            "loop": self._describe_loop(),
            "flags": flags,
            "notes": self.notes(),
        }

    def scenario(
        self, extends: str | Path | None = None, overrides: Mapping[str, Any] | None = None
    ) -> "RingScenario":
        """A preset, changed by `overrides`, with the fitted values on top."""
        return self._match(extends, overrides).scenario

    def save(
        self,
        folder: str | Path,
        extends: str | Path | None = None,
        overrides: Mapping[str, Any] | None = None,
    ) -> None:
        """Write scenario.toml, summary.json, run.h5 and report.html into a new folder."""
        self._match(extends, overrides).write(claim_folder(Path(folder)))

    def _match(self, extends: str | Path | None, overrides: Mapping[str, Any] | None) -> "Match":
        from twin.fitting.matching import Match

        match = Match(extends or self.measurement.preset, overrides)
        match.take_fit(self)
        return match

    def notes(self) -> list[str]:
        notes = list(self.measurement.notes)
        for name, plane in self.planes.items():
            if plane.shape == STEADY and (plane.feedback or plane.monitor.kick_turn is not None):
                notes.append(
                    "The natural damping rate in {} is too small to measure here: it lies between {:.2g} and "
                    "{:.2g}. Record more turns without feedback.".format(name, *plane.rate.interval)
                )
            elif plane.shape in _NO_DECAY:
                notes.append(
                    f"There is no free decay in {name}, so no damping rate: {_NO_DECAY[plane.shape]}."
                )
            if plane.monitor.drifts:
                notes.append(f"The tune in {name} drifts, as with amplitude or current. Its mean is given.")
            if not plane.decided_by:
                notes.append(
                    f"Q and 1 - Q cannot be told apart in {name}: the tune is {plane.tune.value:.4f} or "
                    f"{1 - plane.tune.value:.4f}. Settle it with --tune-near or --twiss."
                )
        loop = self.main.feedback
        if self.measurement.action is not None and loop is None:
            notes.append(
                "The actions' effect cannot be told from the beam's own motion, as they are too weak or follow the "
                "position linearly. So the loop was not fitted, and the tune and the rate are those under "
                "feedback. Record with random actions, as controller.noise_sigma gives."
            )
        if loop and loop.delay_range[0] < loop.delay_range[1]:
            notes.append(
                "Delays of {} to {} turns fit alike, each with another phase at the kicker. The loop's phase at "
                "the tune is unaffected. More random actions narrow the range.".format(*loop.delay_range)
            )
        return notes

    def _describe(self, plane: PlaneFit) -> dict[str, Any]:
        monitor, first = plane.monitor, self.measurement.first_turn
        kicked, septum = monitor.kick_turn is not None, monitor.septum
        return {
            "motion": plane.shape,
            "channels": len(plane.fits),
            **_stated("tune", plane.tune),
            "tune_decided_by": plane.decided_by,
            **_stated("damping_rate_per_turn", plane.damping),
            "growth_rate_per_turn": -plane.rate.value if plane.shape == GROWING else None,
            "monitor": monitor.channel.name,
            "fitted_turns": [first + monitor.span.start, first + monitor.span.stop],
            "kick_turn": None if monitor.kick_turn is None else first + monitor.kick_turn,
            **_stated("kick", monitor.amplitude if kicked else None),
            **_stated("amplitude", None if kicked else monitor.amplitude),
            **_stated("offset", monitor.offset),
            **_stated("noise", monitor.noise),
            "excitation": monitor.excitation,
            "septum": septum
            and {
                "shift": septum.shift,
                "start_turn": first + round(septum.start_turn),
                "turns": round(septum.turns),
            },
        }

    def _describe_loop(self) -> dict[str, Any] | None:
        if (loop := self.main.feedback) is None:
            return None
        delay = {"delay_turns": loop.delay_turns, "delay_turns_interval": loop.delay_range}
        return delay | _stated("gain", loop.gain) | _stated("phase_deg", loop.phase_deg)


def _stated(name: str, estimate: Estimate | None) -> dict[str, Any]:
    return {name: estimate and estimate.value, f"{name}_interval": estimate and estimate.interval}


def fit(
    measurement: Measurement,
    *,
    plane: str | None = None,
    monitor: str | None = None,
    band: tuple[float, float] = DEFAULT_BAND,
    tune_near: Mapping[str, float] | None = None,
    optics: Mapping[str, Optics] | None = None,
) -> Fit:
    """`band` limits the folded tune. `tune_near` and `optics`, each by plane, tell Q from 1 - Q."""
    measurement = _with_usable_actions(measurement)
    present = [name for name in PLANES if any(each.plane == name for each in measurement.channels)]
    names = {each.name.lower() for each in measurement.channels}
    if monitor and monitor.lower() not in names and not optics:
        raise InputError(f"--monitor {monitor}: the data have no such channel. {suggest(monitor, names)}")
    planes, faults = {}, {}
    for name in present:
        channels = [each for each in measurement.channels if each.plane == name]
        action = measurement.action if name == (plane or present[0]) else None
        found, faults[name] = fit_plane(channels, band, action, monitor)
        if found:
            planes[name] = unfolded(found, (tune_near or {}).get(name), (optics or {}).get(name))
    plane = plane or next(iter(planes), present[0])
    if plane not in planes:
        raise InputError(
            f"No channel in {plane} oscillates with a tune from {band[0]:g} to {band[1]:g}. "
            "Check the columns, --turns and --band. For a trace with several rows a turn, give --resample."
        )
    for name, fault in faults[plane].items():
        if monitor and name.lower() == monitor.lower():
            raise InputError(f"--monitor {monitor}: this channel was left out ({fault}). Name a sound one.")
    return Fit(measurement, planes, plane, faults)


def _with_usable_actions(measurement: Measurement) -> Measurement:
    """Constant actions are no actions, and unknown ones end the stretch that can be fitted."""
    action, notes = measurement.action, list(measurement.notes)
    if action is None or not np.nan_to_num(action - action[np.isnan(action).argmin()]).any():
        return replace(measurement, action=None)
    if np.nanmax(abs(action)) > 100:
        raise InputError(
            f"The actions reach {np.nanmax(abs(action)):g}, but their full scale must be 1. Divide them by it."
        )
    gaps = np.flatnonzero(np.pad(np.isnan(action), 1, constant_values=True))
    if len(gaps) > 2:
        longest = int(np.diff(gaps).argmax())
        start, stop = measurement.first_turn + gaps[longest], measurement.first_turn + gaps[longest + 1] - 1
        notes.append(f"Some actions are missing, so only turns {start}:{stop} were fitted.")
        measurement = measurement.window(int(start), int(stop))
    assert measurement.action is not None
    # The converter clips.
    return replace(measurement, action=np.clip(measurement.action, -1, 1), notes=notes)
