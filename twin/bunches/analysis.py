"""What a run of the whole ring says of its modes, its losses and its hardware."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from twin.bunches.beam import Bunches
from twin.bunches.buckets import as_ranges
from twin.bunches.growth import TrackedRates, fastest_tracked, mode_amplitudes, tracked_rates
from twin.bunches.linear import acts_on, has_exact_rates, is_linear, modes_of
from twin.bunches.lost_beats import may_overflow
from twin.bunches.oscillator import Oscillator
from twin.bunches.wiring import delay_turns
from twin.engines.spill import slices
from twin.formatting import Summary
from twin.models.bunches.eigenmodes import Eigenmodes
from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.motion import PLANES, Motion
from twin.models.bunches.tracking import NOT_LOST
from twin.models.loop import Loop
from twin.models.timing import Source
from twin.results.analysis import Analysis
from twin.results.page import Section

if TYPE_CHECKING:
    from twin.results.running import Run

LAST_PART = 0.25
"""The residual is taken over this share of the run."""
_LEAST_TURNS_TO_GROW = 100
_LEAST_BEATS = 6
_LAST_STEPS = 1000
"""Among so many the last kick is sought. Later ones are still on their way."""


class BunchesAnalysis(Analysis):
    def summary(self, run: Run) -> Summary:
        ring = RingRun(run)
        loads = loads_of(run.record.loop, getattr(run.setup.scenario.controller, "runs_on", "fabric"))
        lost = ring.lost_turn[ring.wrongly_lost]
        summary: Summary = {
            "bunches": int(np.count_nonzero(ring.currents_ma)),
            "bunches_lost": len(lost),
            "lost_buckets": as_ranges(np.flatnonzero(ring.wrongly_lost)) or None,
            "beam_lost_turn": int(lost.min()) if len(lost) else None,
            "delay_turns": ring.delay_turns + ring.late_turns,
            "load": loads,
            "cannot_keep_up": " and ".join(name for name, load in loads.items() if load > 1) or None,
            "planes": {name: PlaneRun(ring, name).summary() for name in ring.beam.planes},
        }
        if ring.to_clean.any():
            summary["bunches_cleaned"] = int(np.count_nonzero(ring.lost & ring.to_clean))
            summary["bunches_not_cleaned"] = int(np.count_nonzero(~ring.lost & ring.to_clean))
        return summary

    def sections(self, run: Run) -> list[Section]:
        from twin.bunches.report import sections

        return sections(run)


def loads_of(loop: Loop, controller_runs_on: str) -> dict[str, float]:
    """The share of each turn that the link and the controller are busy. Above 1 they cannot keep up."""
    source = loop.graph.nodes[0]
    assert isinstance(source, Source)

    def load(name: str, items: int) -> float:
        stage = loop.graph.stage(loop.graph.index[name])
        open_share = 1 - sum(pause.length / pause.period for pause in stage.pauses)
        cycles = items * float(np.mean(stage.intervals)) / open_share
        return cycles * float(stage.clock.period_fs / loop.turn_clock.period_fs)

    return {"link": load("link", source.beats), controller_runs_on: load(loop.controller.stages[0].name, 1)}


class RingRun:
    """A run, with what all its planes share."""

    def __init__(self, run: Run) -> None:
        self.run, self.setup, self.machine = run, run.setup, run.setup.machine
        self.beam, self.turns = run.setup.table("beam", Bunches), run.record.loop.turns
        self.currents_ma = self.beam.currents_ma(self.machine.harmonic_number)
        self.lost_turn: NDArray[np.int64] = np.asarray(run.record.outcome["bunch_lost_turn"])
        self.snapshot_turn: NDArray[np.int64] = np.asarray(run.record.outcome["snapshot_turn"])
        self.lost = self.lost_turn != NOT_LOST
        self.oscillators = [
            each for each in run.setup.scenario.blocks.values() if isinstance(each, Oscillator)
        ]
        self.to_clean = np.zeros(len(self.currents_ma), bool)
        for oscillator in self.oscillators:
            self.to_clean |= (
                oscillator.cleans & oscillator.chosen(len(self.currents_ma)) & (self.currents_ma > 0)
            )
        self.wrongly_lost = self.lost & ~self.to_clean

    def acts_on(self, plane: str) -> bool:
        return acts_on(self.setup, plane)

    def has_exact_rates(self, plane: str) -> bool:
        """The eigenvalues assume that every sample arrives, which an overflowing link denies to some bunches."""
        record = self.run.record
        overflows = may_overflow(record.loop) and any(each.dropped for each in record.counts.values())
        return has_exact_rates(self.setup, plane) and not (overflows and self.acts_on(plane))

    def saturated_turns(self, which: str, converters: Sequence[str] = ("adc", "actuator")) -> list[int]:
        """The "first" or "last" turn in which the ADC was at its limit, and likewise the DAC, if ever."""
        tallies = (self.run.record.outcome[f"{name}_saturated_turns"] for name in converters)
        return [each[which] for each in tallies if isinstance(each, dict) and each[which] is not None]

    @cached_property
    def delay_turns(self) -> int:
        return delay_turns(self.setup)

    @cached_property
    def late_turns(self) -> int:
        """By how many turns the last kick was later than planned."""
        applied_fs, turns = self.run.applied_fs[-_LAST_STEPS:], self.run.turn[-_LAST_STEPS:]
        if not len(applied := np.flatnonzero(applied_fs >= 0)):
            return 0
        loop, actuator = self.run.record.loop, self.setup.scenario.actuator
        arrival_fs = int(applied_fs[applied[-1]]) + loop.actuator.output_delay_fs
        latency_fs = arrival_fs - loop.turn_clock.time_fs(int(turns[applied[-1]]))
        planned = self.delay_turns + actuator.pulses(self.setup).first_bucket // len(self.currents_ma)
        return int(latency_fs // loop.turn_clock.period_fs - planned)


@dataclass
class PlaneRun:
    """One plane of a run."""

    ring: RingRun
    name: str

    @cached_property
    def motion(self) -> Motion:
        return self.ring.beam.motion(self.name, self.ring.machine)

    @property
    def rms_mm(self) -> NDArray[np.float32]:
        """Of the bunches' positions in each turn."""
        return self.ring.run.series["rms_mm"][:, PLANES.index(self.name)]

    @cached_property
    def states(self) -> Complexes:
        """x + ip of every bucket, in each snapshot."""
        row = self.ring.beam.planes.index(self.name)
        snapshots = np.asarray(self.ring.run.record.outcome["snapshot_mm"])[:, row]
        return np.asarray(snapshots[:, 0] + 1j * snapshots[:, 1].astype(float))

    @cached_property
    def free_modes(self) -> Eigenmodes:
        return modes_of(self.ring.setup, self.name, feedback=False)

    @cached_property
    def modes(self) -> Eigenmodes:
        """Those of the loop if it is linear, and else those of the free beam."""
        if not (is_linear(self.ring.setup, self.name) and self.ring.acts_on(self.name)):
            return self.free_modes
        return modes_of(self.ring.setup, self.name, True, self.ring.late_turns)

    @cached_property
    def undisturbed(self) -> range:
        """The turns in which the modes are measured: after the injection, before any loss or oscillator."""
        ring = self.ring
        drives = [
            each.start_turn
            for each in ring.oscillators
            if each.amplitude or each.free_turns or each.cleans or not each.feedback
        ]
        ends = [ring.turns, *ring.lost_turn[ring.lost].tolist(), *drives]
        kick_turn = ring.beam.last_kick_turn(self.name)
        start = kick_turn if kick_turn < min(ends) else 0
        # Motion that grows into a converter's limit has left the small signals, whose rate is wanted.
        saturating = [turn for turn in ring.saturated_turns("first") if turn > start + _LEAST_TURNS_TO_GROW]
        return range(start, min(ends + saturating if ring.acts_on(self.name) else ends))

    def amplitudes(self, chosen: NDArray[np.bool_] | slice) -> Reals:
        """Of each of the `modes`, in the chosen snapshots."""
        return mode_amplitudes(self.states[chosen], self.motion, self.ring.currents_ma, self.modes)

    @cached_property
    def rates(self) -> TrackedRates:
        return self._rates_of(self.amplitudes(self._fitted))

    @cached_property
    def _fitted(self) -> NDArray[np.bool_]:
        turns, window = self.ring.snapshot_turn, self.undisturbed
        return (turns >= window.start) & (turns < window.stop)

    def _rates_of(self, amplitudes: Reals) -> TrackedRates:
        # Under feedback an amplitude beats at twice the tune, which is slow in z and near a resonance.
        double = 2 * self.motion.tune
        least_turns = _LEAST_BEATS / abs(double - round(double)) * self.ring.acts_on(self.name)
        return tracked_rates(
            self.ring.snapshot_turn[self._fitted] - self.undisturbed.start, amplitudes, least_turns
        )

    def _fastest(self, predicted: bool) -> tuple[int, float] | None:
        """Its number, and its growth in a turn."""
        modes, rates = self.modes, self.rates
        index = fastest_tracked(rates, modes.growth_per_turn if predicted else None)
        found = None if index is None else (int(modes.numbers[index]), float(rates.growth_per_turn[index]))
        if modes.detectors is None or (found and predicted) or not self._fitted.any():
            return found
        # Of an uneven fill only some modes are known. The wave that ends strongest stands for the others.
        waves = np.abs(self.motion.mode_amplitudes(self.states[self._fitted]))
        growth = self._rates_of(waves).growth_per_turn
        if np.isnan(growth).all():
            return found
        wave = int(np.argmax(np.where(np.isnan(growth), 0, (waves[-len(waves) // 8 :] ** 2).mean(axis=0))))
        return found if found and found[1] >= growth[wave] else (wave, float(growth[wave]))

    def rms_um(self, first_turn: int, end_turn: int) -> float:
        part = self.rms_mm[first_turn:end_turn]
        squares = sum(np.square(part[each], dtype=float).sum() for each in slices(len(part)))
        return 1e3 * float(np.sqrt(squares / max(len(part), 1)))

    @cached_property
    def residual_um(self) -> float:
        return self.rms_um(int(self.ring.turns * (1 - LAST_PART)), self.ring.turns)

    def mean_square_mm2(self, end_turn: int, counted: NDArray[np.bool_] | None = None) -> float:
        """Of the positions from turn 0 on. Of only some buckets it is taken from the snapshots."""
        if counted is None or counted.all():
            return (1e-3 * self.rms_um(0, end_turn)) ** 2
        turns, stored = self.ring.snapshot_turn, counted & (self.ring.currents_ma > 0)
        squares = (np.abs(self.states[:, stored]) ** 2).sum(axis=1) / max(2 * int(stored.sum()), 1)
        return float(np.interp(np.linspace(0, end_turn, 1000), turns, squares).mean())

    def summary(self) -> Summary:
        ring, modes, turn_s = self.ring, self.modes, self.ring.machine.turn_s
        predicts = ring.has_exact_rates(self.name)
        mode, growth_per_turn = self._fastest(predicts) or (None, 0.0)
        whole = not ring.wrongly_lost.any()
        return {
            "fastest_mode": mode,
            "growth_per_s": None if mode is None else growth_per_turn / turn_s,
            "residual_um": self.residual_um if whole else None,
            "exact_growth_per_s": float(modes.growth_per_turn.max() / turn_s) if predicts else None,
            "free_fastest_mode": int(self.free_modes.numbers[self.free_modes.fastest]),
            "free_growth_per_s": float(self.free_modes.growth_per_turn.max() / turn_s),
        }
