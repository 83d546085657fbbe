"""Whether the whole ring comes to rest after its last disturbance. A run that is too short to tell is run on."""

import math
from typing import NamedTuple

import numpy as np

from twin.bunches.analysis import LAST_PART, PlaneRun, RingRun
from twin.bunches.buckets import as_ranges
from twin.bunches.hybrid import Hybrid
from twin.bunches.kicker import BunchDac
from twin.bunches.linear import has_parts_of_the_users
from twin.bunches.stability import Stability, most_turns
from twin.results.trial import Trial, last_fault_turn

_GROWING = 1.1
"""The rms of a quarter of the run over that of the quarter before, from which it is not chance."""
_NOISE_ALLOWANCE = 2
_LEAST_TURNS_TO_SHOW = 4096
_START_TURNS = 100
"""The start is a disturbance too, in which the wake and the filter fill their memories."""
_GROWTH_TIMES = 12
"""Of the free beam, in which a mode that the feedback cannot see grows out of the noise."""


class RingSettling(NamedTuple):
    settled: bool
    text: str
    ring: RingRun
    """The run that showed it."""
    turn: int = 0


def settling(ring: RingRun, trial: Trial, planes: list[Stability]) -> RingSettling:
    may_run_on = all(each.stable for each in planes)
    # The second half is judged, so the last disturbance must lie well within the first.
    least_turns = 3 * _last_disturbance_turn(ring)
    longest = max(most_turns(trial), 3 * ring.turns)
    if may_run_on and has_parts_of_the_users(ring.setup) and not ring.wrongly_lost.any():
        # What goes wrong in the episode's last turns needs time to grow out of the noise.
        ring = RingRun(unrecorded(trial).lasting(min(ring.turns + _turns_to_show(ring), longest)).run())
    while True:
        if (lost := ring.wrongly_lost).any():
            turn, buckets = int(ring.lost_turn[lost].min()), as_ranges(np.flatnonzero(lost))
            which = f"The bunch in bucket {buckets} is" if lost.sum() == 1 else f"{lost.sum():,} bunches are"
            return RingSettling(False, f"{which} lost, from turn {turn:,} on.", ring, turn)
        trouble = _trouble(ring, planes) or (
            "The last disturbance is too recent to judge" if ring.turns < least_turns else ""
        )
        if not trouble:
            ends = ", ".join(
                f"{PlaneRun(ring, each.plane).residual_um:.3g} µm rms in {each.plane}" for each in planes
            )
            return RingSettling(True, f"Within {ring.turns:,} turns the bunches settle to {ends}.", ring)
        if not may_run_on or ring.turns >= longest or least_turns > longest:
            return RingSettling(False, f"{trouble}, after {ring.turns:,} turns.", ring, ring.turns // 2)
        ring = RingRun(unrecorded(trial).lasting(max(min(4 * ring.turns, longest), least_turns)).run())


def unrecorded(trial: Trial) -> Trial:
    beam = trial.scenario.subject.model_copy(update={"record_bunches": False, "snapshot_every_turns": None})
    return trial.on(trial.scenario.model_copy(update={"beam": beam}))


def _turns_to_show(ring: RingRun) -> int:
    growth = max(_free_growth_per_turn(PlaneRun(ring, name)) for name in ring.beam.planes)
    return max(int(_GROWTH_TIMES / growth) if growth > 0 else 0, _LEAST_TURNS_TO_SHOW)


def _last_disturbance_turn(ring: RingRun) -> int:
    drives = [each.start_turn if each.lasts else each.end_turn for each in ring.oscillators]
    notes = ring.run.summary.get("faults", {})
    fault_turn = min(last_fault_turn(notes, notes), ring.turns)
    return int(max([*map(ring.beam.last_kick_turn, ring.beam.planes), *drives, fault_turn, _START_TURNS]))


def _trouble(ring: RingRun, planes: list[Stability]) -> str:
    """Why the run's last quarter is not one of a settled ring, or nothing."""
    quarter = int(ring.turns * LAST_PART)
    if (left := ring.to_clean & ~ring.lost).any():
        return f"Cleaning has not emptied bucket {as_ranges(np.flatnonzero(left))}"
    if ring.to_clean.any() and ring.lost_turn.max() > ring.turns / 2:
        return "The last bunch is cleaned too late"
    if not len(ring.run.turn) or ring.run.turn[-1] < ring.turns - quarter:
        return "No sample reaches the controller any more"
    # An oscillator that cleans may go on driving its empty buckets at full scale.
    converters = {"adc": "digitiser", "actuator": "kicker"}
    if any(each.cleans and each.lasts and each.amplitude > 0.99 for each in ring.oscillators):
        del converters["actuator"]
    for key, name in converters.items():
        if any(turn >= ring.turns - quarter for turn in ring.saturated_turns("last", [key])):
            return f"The {name} is still at its limit"
    for stability in planes:
        plane = PlaneRun(ring, stability.plane)
        before_um = plane.rms_um(ring.turns - 2 * quarter, ring.turns - quarter)
        noise_um, dead_band_um = _noise_um(plane, stability), _dead_band_um(plane, stability)
        coarse = dead_band_um > noise_um
        if coarse and ring.turns * _free_growth_per_turn(plane) < _GROWTH_TIMES:
            return f"Motion in {plane.name} may grow to {dead_band_um:.3g} µm before it moves the DAC by one step"
        if plane.residual_um <= noise_um:
            continue
        if plane.residual_um > _GROWING * before_um or (not ring.oscillators and _one_mode_grows(plane)):
            return f"The motion in {plane.name} still grows, at {plane.residual_um:.3g} µm rms"
        # More than noise may remain where the exact rates vouch that it is on its way down.
        undisturbed = stability.exact and not (ring.setup.scenario.faults or coarse)
        decaying = stability.exact and plane.residual_um < before_um * (1 - 1e-4)
        if not (undisturbed or (decaying and not ring.acts_on(plane.name))):
            return f"{plane.residual_um:.3g} µm rms remain in {plane.name}, more than noise explains"
    return ""


def _one_mode_grows(plane: PlaneRun) -> bool:
    turns, total = plane.ring.snapshot_turn, plane.ring.turns
    second, last = (
        (turns >= first * total) & (turns < (first + LAST_PART) * total) for first in (0.25, 0.75)
    )
    if not (second.any() and last.any()):
        return False
    before, after = (np.sqrt(np.mean(plane.amplitudes(each) ** 2, axis=0)) for each in (second, last))
    return bool(after.max() > 3 * before.max())


def _free_growth_per_turn(plane: PlaneRun) -> float:
    return float(plane.free_modes.growth_per_turn.max())


def _step_mm(plane: PlaneRun) -> float:
    """The kick of one step of the DAC."""
    dac = plane.ring.setup.table("actuator", BunchDac)
    return abs(plane.motion.mm_per_kv) * dac.kicker(plane.name).voltage_kv / (1 << (dac.bits - 1))


def _dead_band_um(plane: PlaneRun, stability: Stability) -> float:
    """About the amplitude below which the DAC stays at zero, so that an unstable beam keeps swinging with it."""
    growth = _free_growth_per_turn(plane)
    if growth <= 0 or not plane.ring.acts_on(plane.name):
        return 0.0
    damping = growth + max(-(stability.growth_per_s or 0) * plane.ring.machine.turn_s, 0)
    return 1e3 * _step_mm(plane) / (4 * damping)


def _noise_um(plane: PlaneRun, stability: Stability) -> float:
    """The most that noise explains: one sample's error, what random kicks build up, and the few particles' own."""
    ring, setup = plane.ring, plane.ring.setup
    hybrid = setup.table("detector", Hybrid)
    motion = plane.motion
    codes_per_mm = hybrid.codes_per_mm_ma(plane.name, setup) * float(
        ring.currents_ma[ring.currents_ma > 0].mean()
    )
    sample_mm = math.hypot(hybrid.noise_codes(setup), 0.5) / codes_per_mm
    decay = max(-(stability.growth_per_s or 0) * ring.machine.turn_s, 1 / ring.turns)
    built_up_mm = math.hypot(motion.excitation_mm, _step_mm(plane) / 2) / math.sqrt(4 * decay)
    grains_mm = motion.spread.size_mm / math.sqrt(motion.spread.particles) if motion.spread else 0
    return 1e3 * _NOISE_ALLOWANCE * math.hypot(sample_mm, built_up_mm, grains_mm)
