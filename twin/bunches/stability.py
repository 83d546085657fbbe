"""Whether every mode of every plane is stable for small motion: by the exact rates, or else by a quiet run."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from twin.bunches.analysis import LAST_PART, PlaneRun, RingRun
from twin.bunches.beam import Bunches
from twin.bunches.hybrid import Hybrid
from twin.bunches.linear import has_exact_rates, modes_of
from twin.bunches.oscillator import Oscillator
from twin.faults import left_as_set
from twin.models.bunches.frames import ADC_FULL_SCALE
from twin.models.bunches.motion import even_spacing
from twin.models.part import Setup
from twin.results.headline import rounded
from twin.results.trial import Trial

_QUIET_SHARE = 0.05
"""A quiet run starts at this share of the digitiser's range, or of the aperture if that is less."""
_QUIET_TURNS = 4096
_FREE_GROWTH_TIMES = 6
_LEAST_DECAY_PER_TURN = 1e-12
_MOST_PASSAGES = {"compiled": 4e8, "event": 4e6, "rtl": 4e6}
"""Of bunches, in one run that the check adds. Eight particles count as a bunch."""


class Stability(NamedTuple):
    plane: str
    stable: bool | None
    """None if it could not be told."""
    mode: int | None
    growth_per_s: float | None
    exact: bool

    @property
    def text(self) -> str:
        return f"{'By the eigenvalues' if self.exact else 'In a quiet run'}, {self._finding}."

    @property
    def _finding(self) -> str:
        growth = self.growth_per_s or 0
        rate = f" at {rounded(abs(growth))} per s"
        if self.stable:
            return f"every mode in {self.plane} decays" + (
                f", the slowest, {self.mode},{rate}" if growth else ""
            )
        what = f"the motion in {self.plane}" if self.mode is None else f"mode {self.mode} in {self.plane}"
        if self.stable is None:
            return f"{what} neither decays nor clearly grows"
        return f"{what} grows{rate}" if growth > 0 else f"{what} does not decay"


def most_turns(trial: Trial) -> int:
    """The longest run that is worth its time."""
    setup = Setup(trial.scenario)
    beam = setup.table("beam", Bunches)
    work = setup.machine.harmonic_number * len(beam.planes) * max(beam.particles / 8, 1)
    return max(int(min(_MOST_PASSAGES[trial.scenario.engine] / work, 2**19)), _QUIET_TURNS)


def stability(trial: Trial, seen: RingRun | None = None) -> list[Stability]:
    """Of each plane. What a run has `seen` counts too: lost samples, a slipped turn, and the fill after cleaning."""
    trial.reserve(0)
    setup = Setup(trial.scenario, trial.episode, trial.elapsed_s, trial.policy)
    beam = setup.table("beam", Bunches)
    is_exact = seen.has_exact_rates if seen else partial(has_exact_rates, setup)
    exact = [name for name in beam.planes if is_exact(name)]
    found = [_by_exact_rates(setup, name, seen) for name in exact]
    if tracked := [name for name in beam.planes if name not in exact]:
        found += _by_quiet_run(_as_left_by_faults(trial, setup, seen), setup, tracked)
    return sorted(found)


def _as_left_by_faults(trial: Trial, setup: Setup, seen: RingRun | None) -> Trial:
    """Without the faults that pass, but with the turns of delay that they leave behind."""
    passing = trial.passing_faults
    if not (passing and seen and seen.late_turns > 0):
        return trial.without_faults(passing)
    later_ns = trial.values["digitiser.latency_ns"] + seen.late_turns * setup.machine.turn_s * 1e9
    held = left_as_set(setup, "digitiser.latency_ns", trial.values["digitiser.latency_ns"])
    return trial.without_faults().changed({"digitiser.latency_ns": min(later_ns, 1e6), **held})


def _by_exact_rates(setup: Setup, plane: str, seen: RingRun | None) -> Stability:
    gains = np.ones(setup.machine.harmonic_number)
    for each in setup.scenario.blocks.values():
        if each.keeps_feedback_off and plane == (each.plane or setup.scenario.beam.planes[0]):
            gains[each.chosen(len(gains))] = 0
    cases = [modes_of(setup, plane, feedback=True, gains=gains)]
    if seen and seen.late_turns:
        cases.append(modes_of(setup, plane, True, seen.late_turns, gains=gains))
    if seen and seen.to_clean.any() and (left_ma := seen.currents_ma * ~seen.to_clean).any():
        cases.append(modes_of(setup, plane, True, seen.late_turns, left_ma, gains))
    worst = max(cases, key=lambda modes: float(modes.growth_per_turn.max()))
    growth = float(worst.growth_per_turn.max())
    mode = int(worst.numbers[worst.fastest])
    return Stability(plane, growth < -_LEAST_DECAY_PER_TURN, mode, growth / setup.machine.turn_s, exact=True)


def _by_quiet_run(trial: Trial, setup: Setup, planes: Sequence[str]) -> list[Stability]:
    beam, hybrid = setup.table("beam", Bunches), setup.table("detector", Hybrid)
    fullest_ma, changes = float(beam.currents_ma(setup.machine.harmonic_number).max()), {}
    for name in beam.planes:
        range_mm = ADC_FULL_SCALE / (hybrid.codes_per_mm_ma(name, setup) * fullest_ma)
        start_mm = _QUIET_SHARE * min(range_mm, beam.motion(name, setup.machine).aperture_mm)
        quiet = {"start_um": 1e3 * start_mm, "start_mode": None, "kick_mm": 0, "excitation_um": 0}
        changes[name] = beam.plane(name).model_copy(update=quiet)
    unrecorded = {"record_bunches": False, "snapshot_every_turns": None, "watch": None}
    blocks = {
        name: _silenced(each) if isinstance(each, Oscillator) else each
        for name, each in setup.scenario.blocks.items()
    }
    tables = {"beam": beam.model_copy(update=changes | unrecorded), "blocks": blocks}
    trial = trial.on(trial.scenario.model_copy(update=tables))
    fastest = max(float(modes_of(setup, name, feedback=False).growth_per_turn.max()) for name in planes)
    turns = min(max(_QUIET_TURNS, int(_FREE_GROWTH_TIMES / fastest) if fastest > 0 else 0), 4 * _QUIET_TURNS)
    while True:
        turns = min(turns, most_turns(trial))
        ring = RingRun(trial.lasting(turns).run())
        found = [_after_small_start(PlaneRun(ring, name)) for name in planes]
        if (
            turns >= most_turns(trial)
            or all(each.stable for each in found)
            or False in (each.stable for each in found)
        ):
            return found
        turns *= 4


def _silenced(oscillator: Oscillator) -> Oscillator:
    """Without its drive. It stays in the loop, whose delay it adds to, and for good keeps off what it kept off."""
    silent = {"amplitude": 0, "cleans": False, "turns": None, "free_turns": 0}
    return oscillator.model_copy(
        update=silent | {"start_turn": 0, "feedback": not oscillator.keeps_feedback_off}
    )


def _after_small_start(plane: PlaneRun) -> Stability:
    """Each mode must have lost half its amplitude, or be seen to decay. One among hundreds hardly shows in the rms."""
    ring, figures = plane.ring, plane.summary()
    result = Stability(plane.name, False, figures["fastest_mode"], figures["growth_per_s"], exact=False)
    if ring.lost.any():
        return result
    late = ring.snapshot_turn >= (1 - LAST_PART) * ring.turns
    start, end = plane.amplitudes(slice(1))[0], np.sqrt(np.mean(plane.amplitudes(late) ** 2, axis=0))
    growth, error = plane.rates
    decays = (end < start / 2) | (growth + 3 * error < 0)
    if not even_spacing(ring.currents_ma):
        # Only the extreme modes of this fill are known, so the others are judged together.
        waves = np.abs(plane.motion.mode_amplitudes(plane.states)) ** 2
        decays = np.append(decays, waves[late].mean(axis=0).max() < waves[0].mean() / 16)
    if decays.all():
        known = (result.growth_per_s or math.inf) < 0
        return result._replace(stable=True, growth_per_s=result.growth_per_s if known else None)
    most_grown = int(plane.modes.numbers[np.argmax(end / start)])
    if (end > 2 * start).any() or (growth - 3 * error > 0).any():
        return result._replace(mode=most_grown if result.mode is None else result.mode)
    return result._replace(stable=None, mode=most_grown)
