"""Whether the betatron loop is stable for small signals, in each state that its episode leaves it in.

A linear loop is judged by its poles, and any other by a quiet run.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

import numpy as np

from twin.betatron.linear import LinearController, is_linear, open_loop
from twin.betatron.quiet_run import (
    FLOOR_CODES,
    NO_HELP,
    START_CODES,
    SmallSignal,
    by_quiet_run,
    mm_per_code,
)
from twin.betatron.running_on import ending_with, why_too_late
from twin.betatron.slips import at_latency, later_slips
from twin.faults.tune_drift import TuneDrift
from twin.models.actuators.dac import FULL_SCALE
from twin.models.beams.betatron import BetatronBeam
from twin.models.hardware.kapture import MID_CODE
from twin.models.part import Setup
from twin.results.running import Run
from twin.results.trial import Changes, Trial, last_fault_turn

_CLEAR_HELP = 0.9
"""Of `SmallSignal.against_free`."""
_POINTS_ON_A_DRIFT = 5
_STEADY_SHARE_OF_LIFETIME = 0.01
"""In a shorter episode the current counts as constant."""
_TIMED_STEPS = 4096
"""At most so many of a run's last steps show its steady delay."""


def small_signal(trial: Trial, run: Run | None = None, compared: bool = True) -> SmallSignal:
    """The worst of the loop as it starts and as its faults and drifts leave it.

    `run` is the trial's own, if it has been made. Unless `compared` with the free beam, only `stable` counts.
    """
    states = iter(_States(trial, run, compared))
    worst = first = next(states)
    while worst.stable and (state := next(states, None)):
        if not state.stable or state.against_free > worst.against_free:
            worst = state
    if worst.stable and worst.against_free > NO_HELP and first.against_free < _CLEAR_HELP:
        # Feedback that helped at first has stopped, which a cost that is summed from the start would hide.
        return replace(worst, against_free=math.inf)
    return worst


def poles_of(run: Run, changes: Changes | None = None) -> SmallSignal | None:
    """What the poles say of a run's loop as it starts, at the cost of no further run. None unless it is linear."""
    latency_ns = _steady_latency_ns(run) if is_linear(run.scenario) else None
    return None if latency_ns is None else _by_poles(Trial.repeating(run).changed(changes or {}), latency_ns)


class _States:
    """Each is only judged when it is asked for, as most take a run or two."""

    def __init__(self, trial: Trial, run: Run | None, compared: bool) -> None:
        self.trial, self.compared, self.has_poles = trial, compared, _has_poles(trial)
        # Only a slow loop without faults is spared its own run.
        if run is None and (trial.scenario.faults or trial.scenario.engine == "compiled" or self.has_poles):
            run = trial.run()
        self.run, self.notes = run, run.record.outcome.get("faults", {}) if run else {}
        self.events = trial.passing_faults
        self.drifts = [name for name in self.events if isinstance(trial.scenario.faults[name], TuneDrift)]
        self.calm = trial.without_faults(self.events)
        timed = (self.calm.run() if self.events else run) if self.has_poles else None
        self.latency_ns = _steady_latency_ns(timed) if timed else None
        """None unless poles can judge the loop."""

    def __iter__(self) -> Iterator[SmallSignal]:
        return chain(self._undisturbed(), self._after_drifts(), self._after_faults(), self._after_slips())

    def _judged(self, trial: Trial) -> SmallSignal:
        if self.latency_ns is None:
            return by_quiet_run(trial, compared=self.compared)
        return _by_poles(trial, self.latency_ns)

    def _undisturbed(self) -> Iterator[SmallSignal]:
        if not self.run or self.events or self.latency_ns is not None:
            yield self._judged(self.calm)
            return
        # A delay may slip, or a counter overflow, so the kick comes when the episode has ended.
        turns = self.run.record.loop.turns
        late = by_quiet_run(self.calm, turns, self.compared)
        if not self.compared:
            yield late
            if _delay_slips(self.run):
                yield self._judged(self.calm)
        elif late.stable and late.against_free <= NO_HELP:
            yield late
        else:
            # Only the start can tell whether the loop has gone wrong, or was never right.
            yield self._judged(self.calm)
            slipped = "Once a late action has added a turn of delay"
            yield _prefaced(late, slipped if _delay_slips(self.run) else "When the episode ends", turns)

    def _after_slips(self) -> Iterator[SmallSignal]:
        run = self.run or (self.trial.run() if self.trial.values["controller.location"] == "cpu" else None)
        if not run:
            return
        for latency_ns, when in later_slips(self.trial, run):
            drifted = self._drifted(1)
            if self.has_poles and not run.summary["dropped"]:
                state = _by_poles(drifted, latency_ns)
            else:
                state = by_quiet_run(at_latency(drifted, latency_ns), compared=self.compared)
            yield _prefaced(state, when, 0)

    def _after_drifts(self) -> Iterator[SmallSignal]:
        setup, calm = Setup(self.trial.scenario), self.calm
        beam, duration_s = setup.table("beam", BetatronBeam), setup.turns * setup.machine.turn_s
        if duration_s > _STEADY_SHARE_OF_LIFETIME * beam.lifetime_s:
            decayed = self._judged(replace(calm, elapsed_s=calm.elapsed_s + duration_s))
            yield _prefaced(decayed, "At the current that the episode ends on", setup.turns)
        shift, steady_shift = self._shifts()
        # Without poles, a fault's drift is left to the quiet run after all faults.
        if steady_shift or (shift and self.latency_ns is not None):
            points = 1 if self.latency_ns is None else _POINTS_ON_A_DRIFT
            for share in np.linspace(1, 0, points, endpoint=False):
                state, turn = self._judged(self._drifted(share)), last_fault_turn(self.notes, self.drifts)
                yield _prefaced(
                    state, f"Once the tune has moved by {share * (shift + steady_shift):+.3g}", turn
                )

    def _shifts(self) -> tuple[float, float]:
        """Of the tune by the episode's end: through faults, and through the beam's own drift."""
        setup = Setup(self.trial.scenario)
        drift_per_turn = setup.table("beam", BetatronBeam).tune_drift_per_s * setup.machine.turn_s
        by_faults = sum(self.notes[name]["shift"] for name in self.drifts if self.notes[name]["fired"])
        return by_faults, drift_per_turn * setup.turns

    def _drifted(self, share: float) -> Trial:
        """The calm loop after a share of its drifts."""
        shift, steady_shift = (share * each for each in self._shifts())
        if not (shift or steady_shift):
            return self.calm
        beam = Setup(self.trial.scenario).table("beam", BetatronBeam)
        # A fault adds its advance between the monitor and the kicker, and `beam.tune` behind the kicker.
        tune, phase_deg = beam.tune + (shift + steady_shift) % 1, beam.kicker_phase_deg + 360 * shift
        return self.calm.changed({"beam.tune": tune, "beam.kicker_phase_deg": phase_deg})

    def _after_faults(self) -> Iterator[SmallSignal]:
        seen_by_poles = self.latency_ns is not None and self.drifts == self.events
        if not (self.run and self.events) or seen_by_poles:
            return
        turns = self.run.record.loop.turns
        last_turn = last_fault_turn(self.notes, self.events, turns)
        names = ", ".join(f"faults.{name}" for name in self.events)
        if too_late := why_too_late(self.run, self.trial, last_turn):
            yield SmallSignal(None, f"Stability after {names} was not shown. {too_late}")
        else:
            ended = ending_with(self.trial, self.run, noise_too=True)
            # As without faults, the kick waits for the episode's end.
            state = by_quiet_run(ended, max(last_turn, turns), self.compared)
            yield _prefaced(state, f"After {names}", last_turn)


def _prefaced(state: SmallSignal, preface: str, turn: int) -> SmallSignal:
    return replace(state, text=f"{preface}, {state.text[0].lower()}{state.text[1:]}", turn=turn)


def _has_poles(trial: Trial) -> bool:
    """Poles say nothing where the ADC clips at rest, or where either converter is too coarse for small signals."""
    if not is_linear(trial.scenario):
        return False
    ring, code_mm = trial.scenario.ring("A pole"), mm_per_code(trial)
    assert isinstance(ring.controller, LinearController)
    action_per_code = np.abs(ring.controller.transfer_function()[0]).sum() * abs(ring.scale.gain) / MID_CODE
    return bool(
        abs(trial.values["detector.offset_mm"]) < (MID_CODE - START_CODES) * code_mm
        and START_CODES * code_mm <= trial.values["beam.aperture_mm"] / 2
        and START_CODES * action_per_code * FULL_SCALE >= FLOOR_CODES
    )


def _delay_slips(run: Run) -> bool:
    least_ns, most_ns = (run.summary["latency_ns"][end] for end in ("min", "max"))
    return least_ns is not None and most_ns - least_ns > 0.5e9 * run.setup.machine.turn_s


def _steady_latency_ns(run: Run) -> float | None:
    """Of a loop that answers every sample after the same delay. A word that was late once stays late."""
    steps = slice(max(len(run.turn) // 2, len(run.turn) - _TIMED_STEPS), None)
    applied_fs, turns = run.applied_fs[steps], run.turn[steps]
    if not len(turns) or run.summary["dropped"] != 0 or (applied_fs < 0).any() or np.ptp(turns) >= len(turns):
        return None
    turn_ns = run.setup.machine.turn_s * 1e9
    spread_ns = np.ptp((applied_fs - applied_fs[0]) * 1e-6 - (turns - turns[0]) * turn_ns)
    latest_ns = (int(applied_fs[-1]) - run.record.loop.turn_clock.time_fs(int(turns[-1]))) * 1e-6
    return latest_ns if spread_ns < 0.01 * turn_ns else None


def _by_poles(trial: Trial, latency_ns: float) -> SmallSignal:
    ring = trial.scenario.ring("A pole")
    rate = open_loop(ring, latency_ns, trial.elapsed_s).slowest_rate_per_turn()
    natural = Setup(ring).table("beam", BetatronBeam).damping_rate_per_turn
    if rate <= 1e-12:
        text = f"The loop is unstable: by its poles, small oscillations grow by {abs(rate):.3g} per turn."
        return SmallSignal(False, text, rate, by_poles=True)
    free = f"{'decay' if natural >= 0 else 'grow'} by {abs(natural):.3g}"
    text = f"By the poles, small oscillations decay by {rate:.3g} per turn. Without feedback they {free}."
    return SmallSignal(True, text, rate, max(natural, 0) / rate, by_poles=True)
