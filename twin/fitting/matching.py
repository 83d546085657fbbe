"""The scenario that matches a fit: a preset with the fitted values in it, each marked with its origin."""

import cmath
import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from twin.fitting.draft import Draft
from twin.fitting.estimate import Estimate
from twin.fitting.lattices import Optics
from twin.fitting.measurement import FULL_SCALE, PLANES, Measurement
from twin.fitting.plane import FREE, GROWING, STEADY
from twin.fitting.result import Fit
from twin.formatting import Summary, to_json
from twin.models.actuators.dac import FULL_SCALE as DAC_FULL_SCALE
from twin.models.actuators.dac import Dac
from twin.models.beams.betatron import BetatronBeam
from twin.models.detectors.bpm import PositionMonitor
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.models.tables.columns import MM_PER_UNIT
from twin.output import write_text
from twin.progress import progress_bar
from twin.results.running import run
from twin.scenario import RingScenario
from twin.scenarios import bundled_names

_DIGITISER_USE = 0.8
_IMPULSE_TURNS = 1024
_IMPULSE = 2.0**-10
"""Of full scale: too small to clip."""


class Match(Draft):
    """Of one bunch's betatron loop."""

    def __init__(
        self, extends: str | Path, given: Mapping[str, object] | None = None, mm_per_unit: float | None = None
    ) -> None:
        super().__init__(extends, given)
        self.mm_per_unit = mm_per_unit
        """Of the measured positions."""
        self.fit: Fit | None = None
        self._scale_remark = ""
        self._tunes: dict[str, float | None] = {}
        setup = Setup(self.base)
        try:
            self._beam = setup.table("beam", BetatronBeam)
            self._monitor = setup.table("detector", PositionMonitor)
        except InputError:
            raise InputError(
                f"--extends {self.base.name}: a fit needs a betatron beam and a position monitor, as in 'betatron'."
            ) from None

    @property
    def summary(self) -> Summary:
        bare: Summary = {
            "tune": self._tunes,
            "damping_rate_per_turn": None,
            "bad_channels": [],
            "notes": [],
        }
        summary: Summary = self.fit.summary if self.fit else bare
        return summary | {"notes": [*summary["notes"], *self.notes], "scenario": self.values}

    @progress_bar(doing="Writing the report")
    def write(self, folder: Path) -> None:
        """scenario.toml, summary.json, report.html, and run.h5 with one run of the scenario."""
        from twin.fitting.report import page
        from twin.results.storage import creating, write_run

        write_text(folder / "scenario.toml", self.to_toml())
        write_text(folder / "summary.json", to_json(self.summary))
        write_text(folder / "report.html", page(self))
        episode = run(folder / "scenario.toml")
        with creating(folder / "run.h5", "run") as file:
            write_run(file, episode, episode.summary)

    def take_optics(
        self, planes: Mapping[str, Optics], plane: str, monitor: str | None, kicker: str | None
    ) -> None:
        if plane not in planes:
            raise InputError(f"The twiss table has no column MU{plane.upper()}. Add it, or change --plane.")
        optics, self.source = planes[plane], planes[plane].source
        self._tunes = {name: planes[name].tune % 1 if name in planes else None for name in PLANES}
        origin = f"derived: from {optics.source}"
        self.set("beam.tune", optics.tune % 1, origin)
        places = optics.monitor_and_kicker(monitor, kicker)
        for key, place in zip(("beam.monitor_beta_m", "beam.kicker_beta_m"), places, strict=True):
            if place and (beta_m := optics.betas_m.get(place)):
                self.set(key, beta_m, origin)
        if places[0] and places[1]:
            self.set("beam.kicker_phase_deg", optics.advance_deg(places[0], places[1]), origin)

    def take_fit(self, fit: Fit) -> None:
        self.fit, self.source = fit, fit.measurement.source
        plane, monitor = fit.main, fit.main.monitor
        self.set_fitted("beam.tune", plane.tune, "" if plane.decided_by else "; 1 - Q fits as well")
        self.mm_per_unit = mm = self.mm_per_unit or self._scale(fit)
        self._take_rate(fit)
        if monitor.kick_turn is not None or plane.shape == FREE:
            self.set_fitted("beam.kick_mm", monitor.amplitude.scaled(mm), self._scale_remark)
        self.set_fitted("detector.offset_mm", monitor.offset.scaled(mm), self._scale_remark)
        origin = f"fitted: to {self.source}{self._scale_remark}"
        if monitor.excitation is not None and plane.shape == FREE:
            self.set("beam.excitation_um", monitor.excitation * mm * 1e3, origin)
        if monitor.kick_turn is not None:
            if monitor.kick_turn < self.base.episode.steps // 2:
                self.set("beam.kick_turn", monitor.kick_turn, origin)
            septum = monitor.septum
            self.set("beam.septum_shift_mm", septum.shift * mm if septum else 0.0, origin)
            if septum:
                self.set(
                    "beam.septum_start_turn", max(round(septum.start_turn) - monitor.kick_turn, 0), origin
                )
                self.set("beam.septum_turns", round(septum.turns), origin)
        mv_per_mm = self._make_room()
        self.set_fitted("detector.noise_mv", monitor.noise.scaled(mm * mv_per_mm), self._scale_remark)
        if plane.feedback:
            self._take_loop(fit, mm)
        self._note_the_ring(fit.measurement)

    def _note_the_ring(self, data: Measurement) -> None:
        machine = self.base.machine
        keys = "machine.rf_frequency_mhz, machine.harmonic_number and machine.energy_gev"
        stated = self.extends not in bundled_names() or any(key.startswith("machine.") for key in self.given)
        if data.turn_s and abs(data.turn_s / machine.turn_s - 1) > 0.01:
            self.note(
                f"The rows are {data.turn_s * 1e9:.6g} ns apart and were taken as turns, but a turn of "
                f"'{self.base.name}' lasts {machine.turn_s * 1e9:.6g} ns. For another ring, --set {keys}. "
                "For a trace with several samples a turn, give --resample."
            )
        elif not (stated or data.turn_s or data.unit == FULL_SCALE):
            self.note(
                f"The scenario's ring is that of '{self.base.name}', with {machine.harmonic_number} buckets at "
                f"{machine.rf_frequency_mhz:g} MHz and {machine.energy_gev:g} GeV. For another, --set {keys}."
            )

    def _take_rate(self, fit: Fit) -> None:
        """Feedback can only have added to the natural damping, so a decay under it is no more than a limit."""
        plane, key = fit.main, "beam.damping_rate_per_turn"
        measured = plane.shape in (FREE, GROWING)
        if measured and fit.rate_is_natural:
            self.set_fitted(key, plane.rate)
        elif measured or (plane.shape == STEADY and (plane.feedback or plane.monitor.kick_turn is not None)):
            highest = plane.rate.value if measured else plane.rate.interval[1]
            if highest < self.number(key):
                self.set(key, highest, f"assumed: the most that {self.source} allows")
        if measured and not fit.rate_is_natural:
            self.note(
                f"Was feedback off? The data do not tell, so their rate was not taken as the beam's own, and {key} "
                f"is {self.number(key):.3g}. If it was off, give --feedback off."
            )

    def _mv_per_mm(self) -> float:
        mv_per_mm = self._monitor.sensitivity_mv_per_mm_ma * self._beam.current_ma
        if not mv_per_mm:
            raise InputError(
                f"--extends {self.base.name}: its monitor gives no signal. Give it a beam current."
            )
        return mv_per_mm

    def _scale(self, fit: Fit) -> float:
        unit, base = fit.measurement.unit, self.base
        if unit.lower() in MM_PER_UNIT and not fit.doubtful_size_mm:
            return MM_PER_UNIT[unit.lower()]
        if unit == FULL_SCALE:
            gain = base.digitiser.channel_gains[base.select.channel] * base.scale.gain * self._mv_per_mm()
            return base.digitiser.full_scale_mv / abs(gain or 1.0)
        kick_mm = abs(self._beam.kick_mm) or 1.0
        known = "in doubt" if fit.doubtful_size_mm else f"{unit!r}, no length" if unit else "not stated"
        self.note(
            f"The positions' unit is {known}, so the scenario takes "
            f"their amplitude as {kick_mm:g} mm. Give --mm-per-unit for true sizes."
        )
        self._scale_remark = ", with its scale assumed"
        return kick_mm / fit.main.monitor.amplitude.value

    def _make_room(self) -> float:
        """Keep the twin's beam and digitiser from limits that the measured ones did not meet."""
        keys = ("beam.kick_mm", "detector.offset_mm", "beam.septum_shift_mm")
        reach_mm = sum(abs(self.number(key)) for key in keys)
        if reach_mm > self._beam.aperture_mm / 2:
            self.set("beam.aperture_mm", 2 * reach_mm, "assumed: twice the largest measured position")
        mv_per_mm, range_mv = abs(self._mv_per_mm()), self.base.digitiser.full_scale_mv
        if reach_mm * mv_per_mm > 1.25 * range_mv:
            share = _DIGITISER_USE * range_mv / (reach_mm * mv_per_mm)
            sensitivity = share * self._monitor.sensitivity_mv_per_mm_ma
            self.set("detector.sensitivity_mv_per_mm_ma", sensitivity, "assumed: fits the digitiser's range")
        return abs(self.number("detector.sensitivity_mv_per_mm_ma") * self._beam.current_ma)

    def _take_loop(self, fit: Fit, mm_per_unit: float) -> None:
        """Move the fixed delay by whole turns, then turn and scale the kicker until the responses agree."""
        loop, turn_ns = fit.main.feedback, self.base.machine.turn_s * 1e9
        assert loop is not None
        own_turns = delay_turns(self.scenario)
        if own_turns is None or not isinstance(self.base.actuator, Dac):
            self.note(f"'{self.base.name}' has no controller that drives a DAC to take the fitted loop.")
            return
        latency_ns = self.base.digitiser.latency_ns
        change = max(loop.delay_turns - own_turns, -int(latency_ns / turn_ns))
        origin = f"fitted: to the delay of {loop.delay_turns} turns in {self.source}"
        self.set("digitiser.latency_ns", latency_ns + change * turn_ns, origin)
        if own_turns + change != loop.delay_turns and "digitiser.latency_ns" in self.values:
            self.note(
                f"The twin's hardware needs {own_turns + change} turns, more than the measured {loop.delay_turns}. "
                "The kicker's phase makes up for it at this tune."
            )
        unit = {"actuator.kick_kv": 1.0, "beam.kicker_phase_deg": 0.0}
        unit["beam.tune"] = fit.main.tune.value
        gain_mm, phase_rad = cmath.polar(loop_response_mm(self.scenario.with_values(unit).ring("A fit")))
        # A monitor of negative polarity shows the response upside down.
        flipped = 180 * (self._mv_per_mm() * self.base.scale.gain < 0)
        phase = loop.phase_deg.scaled(-1, math.degrees(phase_rad) + flipped)
        self.set_fitted("beam.kicker_phase_deg", Estimate(phase.value % 360, phase.sigma))
        self.set_fitted("actuator.kick_kv", loop.gain.scaled(mm_per_unit / gain_mm), self._scale_remark)


def delay_turns(scenario: RingScenario) -> int | None:
    """From a sample to the first turn on which the monitor can see the answer to it."""
    trial = run(scenario.with_values({"episode.steps": 256}))
    answered = np.flatnonzero(trial.applied_fs >= 0)
    if not len(answered):
        return None
    loop = trial.record.loop
    arrivals = trial.applied_fs[answered] + loop.actuator.output_delay_fs
    seen = [loop.turn_clock.edge_after(int(time_fs)) for time_fs in arrivals]
    return round(float(np.median(seen - trial.turn[answered])))


def loop_response_mm(scenario: RingScenario) -> complex:
    """The twin's gain and phase as `FittedLoop` defines them, from its kicker's own impulse response."""
    setup = Setup(scenario)
    beam, (kicker,) = setup.table("beam", BetatronBeam), scenario.actuator.analogue(setup)
    assert kicker.step is not None
    kicks_urad = np.zeros((_IMPULSE_TURNS, 1))
    for turn, kick in enumerate(kicks_urad):
        kicker.step(kicker.state, turn, np.array([DAC_FULL_SCALE * _IMPULSE * (turn == 0)]), kick)
    turns = (delay_turns(scenario) or 0) - 1 + np.arange(_IMPULSE_TURNS)
    at_tune = complex(kicks_urad[:, 0] @ np.exp(-1j * math.tau * beam.tune * turns)) / _IMPULSE
    mm_per_urad = math.sqrt(beam.monitor_beta_m * beam.kicker_beta_m) * 1e-3
    return at_tune * cmath.rect(mm_per_urad, -math.radians(beam.kicker_phase_deg + 90))
