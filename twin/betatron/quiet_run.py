"""Stability of any loop, linear or not: without noise, a small kick must die away and the actuator come to rest."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from twin.betatron.analysis import amplitude_mm, kick_turn, motion_mm, rate_after_kick, steps_between
from twin.betatron.running_on import MOST_SATURATED_SHARE, converter_share, free_twin, most_further_turns
from twin.models.actuators.dac import FULL_SCALE
from twin.models.beams.betatron import BetatronBeam
from twin.models.detectors.bpm import PositionMonitor
from twin.models.hardware.kapture import MID_CODE
from twin.models.part import Setup
from twin.results.headline import rounded
from twin.results.running import Run
from twin.results.trial import Trial

START_CODES = 32
"""A small kick is at least so many steps of the ADC."""
FLOOR_CODES = 3
"""Rounding alone can keep up an oscillation of so many steps."""
FIRST_TURNS = 2048
"""For so long the kick is watched at first, and then four times as long until its fate is clear."""
NO_HELP = 0.95
"""Of `SmallSignal.against_free`."""
_NOISE_KEYS = (
    "beam.excitation_um",
    "beam.septum_shift_mm",
    "beam.tune_drift_per_s",
    "detector.noise_mv",
    "controller.noise_sigma",
)
_TURNS_BEFORE_KICK = 256
"""In which a controller's offset dies away."""
_MOST_RESTING_ACTION = 0.1
"""Rms, of full scale. Too high a gain ends in a limit cycle that is small in the beam, but not in the action."""
_TURNS_OF_A_CREEP = 2**17
"""For so long a mean action may take to come to rest."""
_START_GRAINS = 4
"""A small kick is at least so many times what the centre of a few particles wanders."""
_TURNS_OF_A_BEAT = 8
"""An envelope wobbles over about so many turns, so shorter times say nothing."""


@dataclass(frozen=True)
class SmallSignal:
    """How the loop answers a small kick."""

    stable: bool | None
    text: str
    rate_per_turn: float | None = None
    """Of the decay; negative for growth."""
    against_free: float = 0.0
    """How long the kick lingers, over the same in the free beam: below 1 if feedback helps, and 0 if not compared."""
    by_poles: bool = False
    turn: int = 0


def mm_per_code(trial: Trial) -> float:
    """One step of the ADC. For a detector of another kind, the ADC's range is taken to be the aperture."""
    ring = trial.scenario.ring("A monitor")
    beam, monitor = Setup(ring).table("beam", BetatronBeam), ring.detector
    mv_per_mm = 0.0
    if isinstance(monitor, PositionMonitor):
        mv_per_mm = monitor.sensitivity_mv_per_mm_ma * beam.current_at_ma(trial.elapsed_s)
        mv_per_mm *= ring.digitiser.channel_gains[ring.select.channel]
    return (ring.digitiser.full_scale_mv / abs(mv_per_mm) if mv_per_mm else beam.aperture_mm) / MID_CODE


def small_kick_mm(trial: Trial) -> float:
    """Just above the ADC's steps and the monitor's noise, and far from the ADC's range and the aperture."""
    values, code_mm = trial.values, mm_per_code(trial)
    noise_codes = values.get("detector.noise_mv", 0) / values["digitiser.full_scale_mv"] * MID_CODE
    codes = min(max(START_CODES, 2 * noise_codes), MID_CODE / 16)
    above_grain_mm = min(_START_GRAINS * _grain_mm(trial), MID_CODE / 2 * code_mm)
    return float(min(max(codes * code_mm, above_grain_mm), values["beam.aperture_mm"] / 8))


def _grain_mm(trial: Trial) -> float:
    """The amplitude by which the centre of a few particles wanders. No setting makes that quiet."""
    beam = Setup(trial.scenario).table("beam", BetatronBeam)
    if beam.particles == 1:
        return 0.0
    # The mean square amplitude of one particle is 2 emittance beta, and nm times m is 1e-3 mm squared.
    return math.sqrt(2e-3 * beam.emittance_nm * beam.monitor_beta_m / beam.particles)


def by_quiet_run(trial: Trial, after_turn: int = 0, compared: bool = True) -> SmallSignal:
    """The kick comes soon after `after_turn`. Unless it is to be `compared`, the free beam is not run."""
    found = _after_kick(trial, small_kick_mm(trial), after_turn, compared)
    grows_freely = trial.values["beam.damping_rate_per_turn"] < 0
    if not found.stable and grows_freely and trial.scenario.engine == "compiled":
        # Even that kick may saturate a kicker which holds an unstable beam only just.
        smaller = _after_kick(trial, small_kick_mm(trial) / 4, after_turn, compared)
        return smaller if smaller.stable else found
    return found


def _after_kick(trial: Trial, start_mm: float, after_turn: int, compared: bool) -> SmallSignal:
    """The last quarter of the turns since the kick is held against the second quarter."""
    trigger_turn = int(trial.values["gate.trigger_turn"])
    kicked_turn = max(after_turn, trigger_turn) + _TURNS_BEFORE_KICK
    kick = {"beam.kick_mm": start_mm, "beam.kick_turn": kicked_turn - trigger_turn}
    quiet = trial.changed({key: 0 for key in _NOISE_KEYS if key in trial.values} | kick)
    floor_mm = max(min(FLOOR_CODES * mm_per_code(trial), start_mm / 8), min(_grain_mm(trial), start_mm / 4))
    the_kick = f"without noise, a kick of {rounded(1e3 * start_mm)} µm"
    turns, has_crept = FIRST_TURNS, False
    while True:
        longer = quiet.lasting(kicked_turn + turns)
        run = longer.run()
        rate, end, quarter = rate_after_kick(run), run.record.loop.turns, turns // 4
        if run.record.outcome["beam_lost_turn"] is not None:
            return SmallSignal(False, f"The loop is unstable: {the_kick} loses the beam.", rate)
        late_mm, earlier_mm = (amplitude_mm(run, stop - quarter, stop) for stop in (end, end - 2 * quarter))
        is_halved = late_mm < start_mm / 2
        rests = _actuator_rests(run, longer, quarter, is_halved)
        if rests and is_halved and late_mm <= max(floor_mm, 1.05 * earlier_mm):
            creeps = _action_creeps(run, quarter)
            if creeps and turns < min(_TURNS_OF_A_CREEP, most_further_turns(trial)):
                turns, has_crept = 4 * turns, True
                continue
            share = _against_free(run, free_twin(longer)) if compared or has_crept else 0.0
            # An action that has crept to its limit rests there, and then feedback helps no more.
            if creeps or (has_crept and share > NO_HELP):
                text = "The controller winds up: without noise, its mean action creeps towards its limit."
                return SmallSignal(False, text, rate)
            lingers = f", and lingers {share:.2g} times as much as in the free beam" if share else ""
            return SmallSignal(True, f"In a run {the_kick} dies away{lingers}.", rate, share)
        still_falls = late_mm < earlier_mm * (0.999 if rests else 0.9)
        # A small motion that has just left the floor may yet level off, so it gets one longer run.
        may_level_off = rests and is_halved and turns == FIRST_TURNS
        if not (still_falls or may_level_off):
            fate = "grows to" if late_mm > 1.1 * earlier_mm else "ends in a lasting oscillation of"
            text = f"The loop is unstable: {the_kick} {fate} {rounded(1e3 * late_mm)} µm."
            return SmallSignal(False, text, rate)
        if turns >= most_further_turns(trial):
            text = f"Stability was not shown: {the_kick} is still {rounded(1e3 * late_mm)} µm after {turns:,} turns."
            return SmallSignal(None, text, rate)
        turns *= 4


def _actuator_rests(run: Run, trial: Trial, turns: int, is_halved: bool) -> bool:
    """In a run's last turns. `is_halved` says whether the motion has by then fallen to half of the kick."""
    end = run.record.loop.turns
    late, since_kick = (
        np.clip(run.action[steps_between(run, start, end)], -1, 1) for start in (end - turns, kick_turn(run))
    )
    if late.size and not late.std(axis=0).max() < _MOST_RESTING_ACTION:
        return False
    if not is_halved:
        return True
    # A controller that clips early rattles between limits of its own, however small the motion has become.
    rattles = late.size and np.ptp(late) > 0.9 * np.ptp(since_kick)
    return not rattles and converter_share(run, trial, turns) <= MOST_SATURATED_SHARE


def _action_creeps(run: Run, turns: int) -> bool:
    """Whether the mean action moves on at an even pace through a run's last three stretches of so many turns."""
    end = run.record.loop.turns
    stretches = [run.action[steps_between(run, end - n * turns, end - (n - 1) * turns)] for n in (3, 2, 1)]
    if min(map(len, stretches)) < _TURNS_OF_A_BEAT:
        return False
    # The window keeps what is left of the oscillation out of the mean.
    means = [np.average(each, axis=0, weights=np.hanning(len(each))) for each in stretches]
    before, last = np.diff(means, axis=0)
    even = (before * last > 0) & (np.abs(last) > 0.98 * np.abs(before))
    return bool((even & (np.minimum(np.abs(before), np.abs(last)) > FLOOR_CODES / FULL_SCALE)).any())


def _against_free(run: Run, free: Run) -> float:
    """Summed until the free beam has fallen to a quarter, as later turns would only compare the ADC's rounding."""
    held, unheld = (motion_mm(each, kick_turn(run), run.record.loop.turns) for each in (run, free))
    # A controller's offset shifts the orbit, which is no oscillation.
    held_mm, free_mm = np.abs(held - held[-len(held) // 4 :].mean()), np.abs(unheld)
    fallen = np.flatnonzero(free_mm < free_mm[0] / 4)
    turns = fallen[0] if len(fallen) else len(free_mm)
    free_cost = float((free_mm[:turns] ** 2).sum())
    share = float((held_mm[:turns] ** 2).sum() / free_cost) if free_cost else math.inf
    # Near the limit of its gain a loop takes most of a kick away at once, and then rings for longer than the free beam.
    held_turns, free_turns = (_tail_turns(each, free_mm[0]) for each in (held_mm, free_mm))
    rings = held_turns and free_turns and held_turns > free_turns + _TURNS_OF_A_BEAT
    return max(share, held_turns / free_turns) if rings else share


def _tail_turns(envelope_mm: NDArray[np.float64], start_mm: float) -> int:
    """From when an oscillation stays below 0.3 of its start until it stays below a tenth; 0 if it never does."""
    first, last = (np.flatnonzero(envelope_mm >= share * start_mm).max(initial=0) for share in (0.3, 0.1))
    return int(last - first) if last < 0.9 * len(envelope_mm) else 0
