"""Whether the beam comes to rest after the last disturbance, and from how large a kick."""

from dataclasses import dataclass

import numpy as np

from twin.betatron.analysis import amplitude_mm, kick_turn, saturated_share, steps_between
from twin.betatron.quiet_run import SmallSignal, mm_per_code, small_kick_mm
from twin.betatron.running_on import (
    MOST_SATURATED_SHARE,
    converter_share,
    ending_with,
    most_further_turns,
    why_too_late,
)
from twin.models.beams.betatron import BetatronBeam
from twin.models.hardware.kapture import MID_CODE
from twin.results.headline import rounded
from twin.results.running import Run
from twin.results.trial import Trial, last_fault_turn, range_left

_LEAST_TURNS = 512
"""That must have passed since the last disturbance."""
_TURNS_FOR_STATISTICS = 8192
"""Before so many turns, a noisy amplitude does not show whether it still falls."""
_MOST_WINDOW_TURNS = 2**18
_BISECTIONS = 8


@dataclass(frozen=True)
class Settling:
    settled: bool | None
    text: str
    run: Run
    """As long as it took to tell."""
    turn: int = 0


def settling(run: Run, trial: Trial, small: SmallSignal) -> Settling:
    """Judge the end of the trial's run, and run on if it is too early to tell.

    Of the turns since the last disturbance, the last quarter is held against the second. The beam has settled if
    it has left saturation, does not grow, and is down to a small kick, or in the range where the poles hold, or no
    larger than in a run that nothing disturbed.
    """
    last, own_turns = last_disturbance_turn(run, trial), run.record.loop.turns
    notes = run.record.outcome.get("faults", {})
    ended = [name for name in trial.passing_faults if notes.get(name, {}).get("end_turn") is not None]
    by_poles = small.by_poles and ended == trial.passing_faults
    if (too_late := why_too_late(run, trial, last)) and run.record.outcome["beam_lost_turn"] is None:
        return Settling(None, too_late, run)
    trial = ending_with(trial, run)
    while True:
        end = run.record.loop.turns
        later = f", in a run that went on to turn {end:,}" if end > own_turns else ""
        if (lost_turn := run.record.outcome["beam_lost_turn"]) is not None:
            return Settling(False, f"The beam is lost in turn {lost_turn:,}{later}.", run, lost_turn)
        turns = end - last
        window = min(max(turns, min(_LEAST_TURNS, end)) // 4, _MOST_WINDOW_TURNS)
        late_mm, earlier_mm = (amplitude_mm(run, stop - window, stop) for stop in (end, end - 2 * window))
        shares = {
            "actuator": max(saturated_share(run, end - window, end), converter_share(run, trial, window)),
            "ADC": _clipped_share(run, end - window, end),
        }
        part, share = max(shares.items(), key=lambda item: item[1])
        size = f"{rounded(1e3 * late_mm)} µm" if late_mm < 1 else f"{rounded(late_mm)} mm"
        state = f"an amplitude of {size}"
        state += f", with the {part} saturated in {share:.0%} of the steps" if share > 0.005 else ""
        if not small.stable:
            return Settling(False, f"The run ends at {state}.", run, last)
        if turns >= _LEAST_TURNS and share <= MOST_SATURATED_SHARE:
            within_noise = late_mm <= small_kick_mm(trial) / 2
            grows = late_mm > 2 * (earlier_mm + mm_per_code(trial))
            if not grows and (within_noise or (by_poles and not share)):
                onward = "" if within_noise else " By the poles it goes on decaying from there."
                return Settling(
                    True, f"The beam has left saturation, and ends at {state}{later}.{onward}", run
                )
            if turns >= _TURNS_FOR_STATISTICS and late_mm <= 1.25 * earlier_mm:
                undisturbed = trial.without_faults(ended).lasting(end).run({"beam.kick_mm": 0})
                if late_mm <= 1.5 * amplitude_mm(undisturbed, end - window, end):
                    return Settling(True, f"The beam ends at {state}, as it does by noise alone{later}.", run)
        stuck = late_mm >= earlier_mm and (share > MOST_SATURATED_SHARE or late_mm > 2 * earlier_mm)
        if turns >= most_further_turns(trial) or (turns >= _TURNS_FOR_STATISTICS and stuck):
            return Settling(False, f"The beam does not settle: it ends at {state}{later}.", run, last)
        run = trial.lasting(last + max(4 * turns, 4 * _LEAST_TURNS)).run()


def last_disturbance_turn(run: Run, trial: Trial) -> int:
    """When the kick, the septum's pulse and the faults are over. A fault without an end counts from its start."""
    beam, start = run.setup.table("beam", BetatronBeam), kick_turn(run)
    septum_end = start + beam.septum_start_turn + beam.septum_turns if beam.septum_shift_mm else 0
    faults_end = last_fault_turn(run.record.outcome.get("faults", {}), trial.passing_faults)
    return max(start if beam.kick_mm else int(trial.values["gate.trigger_turn"]), septum_end, faults_end)


def ends_rattling(run: Run) -> bool:
    """Whether the actuator still saturates once most of the kick is gone, as far as this run alone shows."""
    end, kick_mm = run.record.loop.turns, abs(run.setup.table("beam", BetatronBeam).kick_mm)
    start = end - end // 4
    calmed = not kick_mm or (kick_turn(run) < start and amplitude_mm(run, start, end) < kick_mm / 2)
    settling_down = amplitude_mm(run, start - end // 4, start) > 1.5 * amplitude_mm(run, start, end)
    return calmed and not settling_down and saturated_share(run, start, end) > MOST_SATURATED_SHARE


def _clipped_share(run: Run, start: int, stop: int) -> float:
    """Of the samples in some turns, those at either end of the ADC's range."""
    scale = run.setup.scenario.scale
    codes = run.sample[steps_between(run, start, stop)] * MID_CODE / (scale.gain or 1) + scale.offset_code
    most = 0.998 * MID_CODE
    if (left := range_left(run, "detector", stop)) < 1:
        ring = run.setup.scenario
        most = min(most, left * MID_CODE * abs(ring.digitiser.channel_gains[ring.select.channel]) - 0.5)
    return float((np.abs(codes - MID_CODE) > most).mean()) if codes.size else 0.0


def largest_kick_mm(trial: Trial, small: SmallSignal) -> float:
    """The largest kick from which a loop that is stable for small signals settles, without passing faults."""
    calm = trial.without_faults(trial.passing_faults)
    calm = calm.lasting(calm.values["gate.trigger_turn"] + calm.values["beam.kick_turn"] + 4 * _LEAST_TURNS)

    def recovers(kick_mm: float) -> bool:
        kicked = calm.changed({"beam.kick_mm": kick_mm})
        return bool(settling(kicked.run(), kicked, small).settled)

    good, bad = small_kick_mm(trial), 0.99 * trial.values["beam.aperture_mm"]
    if recovers(bad):
        return float(bad)
    if not recovers(good):
        return 0.0
    for _ in range(_BISECTIONS):
        middle = (good * bad) ** 0.5
        good, bad = (middle, bad) if recovers(middle) else (good, middle)
    return float(good)
