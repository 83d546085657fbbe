"""Whether the betatron loop is stable for small signals: by its poles where it is linear, else by a quiet run."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from twin.betatron.analysis import amplitude_mm, kick_turn, motion_mm, steps_between
from twin.betatron.linear import LinearController, is_linear, open_loop
from twin.faults import DrawnFault
from twin.faults.tune_drift import TuneDrift
from twin.models.actuators.dac import FULL_SCALE
from twin.models.beams.betatron import BetatronBeam
from twin.models.detectors.bpm import PositionMonitor
from twin.models.hardware.kapture import MID_CODE
from twin.models.part import Setup
from twin.results.headline import rounded
from twin.results.running import Run
from twin.results.trial import Changes, Trial, last_fault_turn

_QUIET = {
    "beam.excitation_um": 0,
    "beam.septum_shift_mm": 0,
    "beam.tune_drift_per_s": 0,
    "detector.noise_mv": 0,
    "controller.noise_sigma": 0,
}
_START_CODES = 32
"""A small kick is at least so many steps of the ADC."""
_FLOOR_CODES = 3
"""Rounding alone can keep up an oscillation of so many steps."""
_TURNS_BEFORE_KICK = 256
"""In which a controller's offset dies away."""
_FIRST_TURNS = 2048
_MOST_RESTING_ACTION = 0.1
"""Rms, of full scale. Too high a gain ends in a limit cycle that is small in the beam, but not in the action."""
MOST_SATURATED_SHARE = 0.1
"""Of the steps, which noise may drive to full scale. A limit cycle drives at least a third there."""
_SPIKES_AWAITED = 8
"""A run that should meet so many of a CPU's latency spikes meets none once in 3,000 times."""
_TURNS_OF_A_CREEP = 2**17
"""For so long a mean action may take to come to rest."""
_START_GRAINS = 4
_NO_HELP = 0.95
"""Of `SmallSignal.against_free`."""
_POINTS_ON_A_DRIFT = 5
_TURNS_OF_A_BEAT = 8
_STEADY_SHARE_OF_LIFETIME = 0.01


@dataclass(frozen=True)
class SmallSignal:
    """How the loop answers a small kick."""

    stable: bool | None
    text: str
    rate_per_turn: float | None = None
    """Of the decay; negative for growth."""
    against_free: float | None = None
    """How long the kick lingers, over the same in the free beam: below 1 if feedback helps."""
    by_poles: bool = False
    turn: int = 0


def small_signal(trial: Trial, run: Run | None = None) -> SmallSignal:
    """The worst of the loop as it starts and as its faults and drifts leave it. `run` is the trial's own."""
    if run is None and (trial.scenario.faults or trial.scenario.engine == "compiled" or _has_poles(trial)):
        run = trial.run()
    states = _states(trial, run)
    worst = first = next(states)
    while worst.stable and (state := next(states, None)):
        if not state.stable or (state.against_free or 0) > (worst.against_free or 0):
            worst = state
    if worst.stable and (worst.against_free or 0) > _NO_HELP and (first.against_free or 0) < 0.9:
        return replace(worst, against_free=max(worst.against_free or 0, 1.1))
    return worst


def _states(trial: Trial, run: Run | None) -> Iterator[SmallSignal]:
    events = trial.passing_faults
    calm = trial.without_faults(events)
    timed = (calm.run() if events else run) if _has_poles(trial) else None
    latency_ns = _steady_latency_ns(timed) if timed else None

    def at(tune_shift: float, later_s: float = 0.0) -> SmallSignal:
        shifted = calm.changed(calm.shifted("beam.tune")(tune_shift % 1) if tune_shift else {})
        shifted = replace(shifted, elapsed_s=shifted.elapsed_s + later_s)
        return _by_quiet_run(shifted) if latency_ns is None else _by_poles(shifted, latency_ns)

    if run and not events and latency_ns is None:
        # A delay may slip, or a counter overflow. Where all is well at the end, the start needs no run of its own.
        turns = run.record.loop.turns
        late = _by_quiet_run(calm, turns)
        if not late.stable or (late.against_free or 0) > _NO_HELP:
            yield at(0)
            slipped = "Once a late action has added a turn of delay"
            late = _prefaced(late, slipped if _delay_slips(run) else "When the episode ends", turns)
        yield late
    else:
        yield at(0)
    if turns := _turns_until_spikes(calm):
        spiked_ns = _steady_latency_ns(calm.lasting(turns).run()) if _has_poles(trial) else None
        spiked = _by_quiet_run(calm, turns) if spiked_ns is None else _by_poles(calm, spiked_ns)
        yield _prefaced(spiked, "Once a latency spike of the CPU has lengthened the delay for good", 0)
    setup, notes = Setup(trial.scenario), run.summary.get("faults", {}) if run else {}
    drifts = [name for name in events if isinstance(trial.scenario.faults[name], TuneDrift)]
    last_turn = last_fault_turn(notes, drifts)
    shift = sum(notes[name]["shift"] for name in drifts if notes[name]["fired"])
    beam, duration_s = setup.table("beam", BetatronBeam), setup.turns * setup.machine.turn_s
    if duration_s > _STEADY_SHARE_OF_LIFETIME * beam.lifetime_s:
        yield _prefaced(at(0, duration_s), "At the current that the episode ends on", setup.turns)
    steady_shift = beam.tune_drift_per_s * duration_s
    if (shift and latency_ns is not None) or steady_shift:
        for share in np.linspace(1, 0, 1 if latency_ns is None else _POINTS_ON_A_DRIFT, endpoint=False):
            moved = share * (shift + steady_shift)
            yield _prefaced(at(moved), f"Once the tune has moved by {moved:+.3g}", last_turn)
    if run and events and (latency_ns is None or drifts != events):
        pinned = ending_with(trial, run, noise_too=True)
        last_turn = last_fault_turn(notes, events, run.record.loop.turns)
        names = ", ".join(f"faults.{name}" for name in events)
        if too_late := why_too_late(run, trial, last_turn):
            yield SmallSignal(None, f"Stability after {names} was not shown. {too_late}")
        else:
            yield _prefaced(_by_quiet_run(pinned, last_turn), f"After {names}", last_turn)


def why_too_late(run: Run, trial: Trial, last_turn: int) -> str:
    """A sentence, if the check would have to run on for too long to reach the end of a disturbance."""
    if last_turn <= run.record.loop.turns + most_further_turns(trial):
        return ""
    return (
        f"The last disturbance ends in turn {last_turn:,}, long after the episode. End it earlier, or raise "
        "episode.steps."
    )


def _prefaced(state: SmallSignal, preface: str, turn: int) -> SmallSignal:
    return replace(state, text=f"{preface}, {state.text[0].lower()}{state.text[1:]}", turn=turn)


def ending_with(trial: Trial, run: Run, noise_too: bool = False) -> Trial:
    """A drift that takes the whole episode must keep its length when the episode is made longer."""
    changes = {}
    for name, fault in trial.scenario.faults.items():
        stops = isinstance(fault, TuneDrift) or (
            noise_too and isinstance(fault, DrawnFault) and fault.is_noise
        )
        if stops and getattr(fault, "turns", 0) is None:
            start_turn = run.summary["faults"][name]["start_turn"]
            changes[f"faults.{name}.turns"] = max(run.record.loop.turns - start_turn, 0)
    return trial.changed(changes)


def _has_poles(trial: Trial) -> bool:
    """Poles say nothing where the ADC clips at rest, or where either converter is too coarse for small signals."""
    if not is_linear(trial.scenario):
        return False
    controller, values, code_mm = trial.scenario.ring("A pole").controller, trial.values, mm_per_code(trial)
    assert isinstance(controller, LinearController)
    action_per_code = np.abs(controller.transfer_function()[0]).sum() * abs(values["scale.gain"]) / MID_CODE
    return bool(
        abs(values["detector.offset_mm"]) < (MID_CODE - _START_CODES) * code_mm
        and _START_CODES * code_mm <= values["beam.aperture_mm"] / 2
        and _START_CODES * action_per_code * FULL_SCALE >= _FLOOR_CODES
    )


def _delay_slips(run: Run) -> bool:
    least_ns, most_ns = (run.summary["latency_ns"][end] for end in ("min", "max"))
    return least_ns is not None and most_ns - least_ns > 0.5e9 * run.setup.machine.turn_s


def _turns_until_spikes(trial: Trial) -> int:
    """In which a CPU's latency spikes are sure to have come. They are rare, so most episodes meet none."""
    ring = trial.scenario.ring("A CPU")
    if ring.controller.location != "cpu" or not ring.cpu.spike_share:
        return 0
    poll_s = ring.cpu.poll_cycles * float(Setup(ring).fabric_clock.period_fs) * 1e-15
    turns = _SPIKES_AWAITED / ring.cpu.spike_share * poll_s / ring.machine.turn_s
    return ring.gate.trigger_turn + int(min(max(turns, _FIRST_TURNS), most_further_turns(trial)))


def _steady_latency_ns(run: Run) -> float | None:
    """Of a loop that answers every sample after the same delay. A word that was late once stays late."""
    steps = slice(max(len(run.turn) // 2, len(run.turn) - 4096), None)
    applied_fs, turns = run.applied_fs[steps], run.turn[steps]
    if not len(turns) or run.summary["dropped"] != 0 or (applied_fs < 0).any() or np.ptp(turns) >= len(turns):
        return None
    turn_ns = run.setup.machine.turn_s * 1e9
    spread_ns = np.ptp((applied_fs - applied_fs[0]) * 1e-6 - (turns - turns[0]) * turn_ns)
    latest_ns = (int(applied_fs[-1]) - run.record.loop.turn_clock.time_fs(int(turns[-1]))) * 1e-6
    return latest_ns if spread_ns < 0.01 * turn_ns else None


def poles_of(run: Run, changes: Changes | None = None) -> SmallSignal | None:
    """What the poles say of a run's loop as it starts, at the cost of no further run. None unless it is linear."""
    latency_ns = _steady_latency_ns(run) if is_linear(run.scenario) else None
    return None if latency_ns is None else _by_poles(Trial.repeating(run).changed(changes or {}), latency_ns)


def _by_poles(trial: Trial, latency_ns: float) -> SmallSignal:
    ring = trial.scenario.ring("A pole")
    rate = open_loop(ring, latency_ns, trial.elapsed_s).slowest_rate_per_turn()
    natural = Setup(ring).table("beam", BetatronBeam).damping_rate_per_turn
    if rate <= 1e-12:
        text = f"The loop is unstable: by its poles, small oscillations grow by {abs(rate):.3g} per turn."
        return SmallSignal(False, text, rate, by_poles=True)
    text = f"By the poles, small oscillations decay by {rate:.3g} per turn, and by {natural:.3g} without feedback."
    return SmallSignal(True, text, rate, max(natural, 0) / rate, by_poles=True)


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
    codes = min(max(_START_CODES, 2 * noise_codes), MID_CODE / 16)
    above_grain_mm = min(_START_GRAINS * _grain_mm(trial), MID_CODE / 2 * code_mm)
    return float(min(max(codes * code_mm, above_grain_mm), values["beam.aperture_mm"] / 8))


def _grain_mm(trial: Trial) -> float:
    """The amplitude by which the centre of a few particles wanders. No setting makes that quiet."""
    beam = Setup(trial.scenario).table("beam", BetatronBeam)
    return math.sqrt(2e-3 * beam.emittance_nm * beam.monitor_beta_m / beam.particles) * (beam.particles > 1)


def converter_share(run: Run, trial: Trial, turns: int) -> float:
    """Of a run's last turns, those in which the DAC clips. Behind an inserted block, the actions do not show it."""
    clipped = run.summary.get("actuator_saturations") or 0
    earlier = run.record.loop.turns - turns
    if not getattr(trial.scenario, "blocks", None) or clipped <= MOST_SATURATED_SHARE * turns:
        return 0.0
    if earlier > trial.values["gate.trigger_turn"]:
        clipped -= trial.lasting(earlier).run().summary["actuator_saturations"]
    return min(max(float(clipped) / max(turns, 1), 0.0), 1.0)


def most_further_turns(trial: Trial) -> int:
    """For which a check runs on. HDL and plain Python are a thousand times slower than the compiled engine."""
    return 2**19 if trial.scenario.engine == "compiled" else 2**13


def free_twin(trial: Trial) -> Run:
    """The same episode without feedback. With a dead kicker it is the same loop, so nothing is compiled anew."""
    if trial.scenario.engine == "compiled" and "actuator.kick_kv" in trial.values:
        return trial.without_faults().run({"actuator.kick_kv": 0})
    return trial.free_run()


def _by_quiet_run(trial: Trial, after_turn: int = 0) -> SmallSignal:
    """Without noise, a small kick must die away, and the actuator come to rest."""
    found = _after_kick(trial, small_kick_mm(trial), after_turn)
    if (
        not found.stable
        and trial.values["beam.damping_rate_per_turn"] < 0
        and trial.scenario.engine == "compiled"
    ):
        # Even that kick may saturate a kicker which holds an unstable beam only just.
        smaller = _after_kick(trial, small_kick_mm(trial) / 4, after_turn)
        return smaller if smaller.stable else found
    return found


def _after_kick(trial: Trial, start_mm: float, after_turn: int) -> SmallSignal:
    trigger_turn = trial.values["gate.trigger_turn"]
    floor_mm = max(min(_FLOOR_CODES * mm_per_code(trial), start_mm / 8), min(_grain_mm(trial), start_mm / 4))
    kick = {
        "beam.kick_mm": start_mm,
        "beam.kick_turn": max(after_turn - trigger_turn, 0) + _TURNS_BEFORE_KICK,
    }
    quiet = trial.changed({key: value for key, value in _QUIET.items() if key in trial.values} | kick)
    first_turn, turns = trigger_turn + kick["beam.kick_turn"], _FIRST_TURNS
    kicked, has_crept = f"without noise, a kick of {rounded(1e3 * start_mm)} µm", False
    while True:
        longer = quiet.lasting(int(first_turn) + turns)
        run = longer.run()
        rate, end = run.summary["damping_rate_per_turn"], run.record.loop.turns
        if run.summary["beam_lost_turn"] is not None:
            return SmallSignal(False, f"The loop is unstable: {kicked} loses the beam.", rate)
        late_mm, earlier_mm = (amplitude_mm(run, stop - turns // 4, stop) for stop in (end, end - turns // 2))
        small = late_mm < start_mm / 2
        action, since_kick = (
            np.clip(run.action[steps_between(run, start, end)], -1, 1)
            for start in (end - turns // 4, first_turn)
        )
        rests = not action.size or action.std(axis=0).max() < _MOST_RESTING_ACTION
        # A controller that clips early rattles between limits of its own, however small the motion has become.
        rests &= not (small and action.size and np.ptp(action) > 0.9 * np.ptp(since_kick))
        rests = rests and not (small and converter_share(run, longer, turns // 4) > MOST_SATURATED_SHARE)
        if rests and small and late_mm <= max(floor_mm, 1.05 * earlier_mm):
            creeps = _action_creeps(run, turns // 4)
            if creeps and turns < min(_TURNS_OF_A_CREEP, most_further_turns(trial)):
                turns, has_crept = 4 * turns, True
                continue
            share = _against_free(run, free_twin(longer))
            if creeps or (has_crept and share > _NO_HELP):
                text = "The controller winds up: without noise, its mean action creeps towards its limit."
                return SmallSignal(False, text, rate)
            text = f"In a run {kicked} dies away, and lingers {share:.2g} times as much as in the free beam."
            return SmallSignal(True, text, rate, share)
        # What has just left the floor may level off, and what is slow needs time to show which way it goes.
        if late_mm >= earlier_mm * (0.999 if rests else 0.9) and (
            turns > _FIRST_TURNS or not (rests and small)
        ):
            fate = "grows to" if late_mm > 1.1 * earlier_mm else "ends in a lasting oscillation of"
            return SmallSignal(
                False, f"The loop is unstable: {kicked} {fate} {rounded(1e3 * late_mm)} µm.", rate
            )
        if turns >= most_further_turns(trial):
            text = f"Stability was not shown: {kicked} is still {rounded(1e3 * late_mm)} µm after {turns:,} turns."
            return SmallSignal(None, text, rate)
        turns *= 4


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
    return bool((even & (np.minimum(np.abs(before), np.abs(last)) > _FLOOR_CODES / FULL_SCALE)).any())


def _against_free(run: Run, free: Run) -> float:
    """Summed until the free beam has fallen to a quarter, as later turns would only compare the ADC's rounding."""
    held, unheld = (motion_mm(each, kick_turn(run), run.record.loop.turns) for each in (run, free))
    fallen = np.flatnonzero(np.abs(unheld) < np.abs(unheld[0]) / 4)
    turns = fallen[0] if len(fallen) else len(unheld)
    orbit = held[-len(held) // 4 :].mean()
    free_cost = float((np.abs(unheld[:turns]) ** 2).sum())
    share = float((np.abs(held[:turns] - orbit) ** 2).sum() / free_cost) if free_cost else math.inf
    # Near the limit of its gain a loop takes most of a kick away at once, and then rings for longer than the free beam.
    held_turns, free_turns = (_tail_turns(np.abs(each), np.abs(unheld[0])) for each in (held - orbit, unheld))
    rings = held_turns and free_turns and held_turns > free_turns + _TURNS_OF_A_BEAT
    return max(share, held_turns / free_turns) if rings else share


def _tail_turns(envelope_mm: NDArray[np.float64], start_mm: float) -> int:
    """From when an oscillation stays below 0.3 of its start until it stays below a tenth; 0 if it never does."""
    first, last = (np.flatnonzero(envelope_mm >= share * start_mm).max(initial=0) for share in (0.3, 0.1))
    return int(last - first) if last < 0.9 * len(envelope_mm) else 0
