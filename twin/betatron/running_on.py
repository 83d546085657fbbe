"""What the evidence needs in order to run an episode again: for longer, or without feedback."""

from twin.faults import DrawnFault
from twin.faults.tune_drift import TuneDrift
from twin.results.running import Run
from twin.results.trial import Trial, ends_too_late

MOST_SATURATED_SHARE = 0.1
"""Of the steps, which noise may drive to full scale. A limit cycle drives at least a third there."""


def most_further_turns(trial: Trial) -> int:
    """For which a check runs on. HDL and plain Python are a thousand times slower than the compiled engine."""
    return 2**19 if trial.scenario.engine == "compiled" else 2**13


def why_too_late(run: Run, trial: Trial, last_turn: int) -> str:
    """A sentence, if the check would have to run on for too long to reach the end of a disturbance."""
    if last_turn <= run.record.loop.turns + most_further_turns(trial):
        return ""
    return ends_too_late(last_turn)


def ending_with(trial: Trial, run: Run, noise_too: bool = False) -> Trial:
    """A drift that takes the whole episode must keep its length when the episode is made longer."""
    changes = {}
    for name, fault in trial.scenario.faults.items():
        is_noise = isinstance(fault, DrawnFault) and fault.is_noise
        if (isinstance(fault, TuneDrift) or (noise_too and is_noise)) and getattr(fault, "turns", 0) is None:
            start_turn = run.record.outcome["faults"][name]["start_turn"]
            changes[f"faults.{name}.turns"] = max(run.record.loop.turns - start_turn, 0)
    return trial.changed(changes)


def converter_share(run: Run, trial: Trial, turns: int) -> float:
    """Of a run's last turns, those in which the DAC clips. Behind an inserted block, the actions do not show it."""
    clipped = run.record.outcome.get("actuator_saturations") or 0
    earlier = run.record.loop.turns - turns
    if not getattr(trial.scenario, "blocks", None) or clipped <= MOST_SATURATED_SHARE * turns:
        return 0.0
    if earlier > trial.values["gate.trigger_turn"]:
        clipped -= trial.lasting(earlier).run().record.outcome["actuator_saturations"]
    return min(max(float(clipped) / max(turns, 1), 0.0), 1.0)


def free_twin(trial: Trial) -> Run:
    """The same episode without feedback. With a dead kicker it is the same loop, so nothing is compiled anew."""
    if trial.scenario.engine == "compiled" and "actuator.kick_kv" in trial.values:
        return trial.without_faults().run({"actuator.kick_kv": 0})
    return trial.free_run()
