"""A verdict that rests on estimated times must hold at both ends of their error range."""

import math
import re
from collections.abc import Callable

from twin.controllers.doubts import HasDoubts
from twin.models.errors import SimulationError
from twin.results.criteria import Evidence
from twin.results.running import Run
from twin.results.trial import Trial

OVER_THE_ERROR_RANGE = "measured_error_range"
_SEARCHED_AND_TIMED = re.compile(r"margins\.\w+\.delay_ns|risk\.")
"""These depend on the slack, and take too many runs to repeat."""
MissedBy = Callable[[Run, Trial], list[str]]
"""Gives the names of what a run misses."""


def estimate_evidence(run: Run, trial: Trial, missed_by: MissedBy) -> list[Evidence]:
    """Repeats the episode in each of the controller's `doubts`. Without any, there is nothing to show.

    The ends stand for all that lies between them only if the kick stays in its turn, so that is demanded too.
    """
    controller = getattr(run.scenario, "controller", None)
    doubts = controller.doubts(run.setup, run.summary) if isinstance(controller, HasDoubts) else []
    for doubt in doubts:
        if trouble := _trouble(run, trial.changed(doubt.changes), missed_by):
            text = f"It is undecided whether the loop holds: {doubt.condition}, {trouble}, so {doubt.remedy}."
            return [Evidence(OVER_THE_ERROR_RANGE, None, text)]
    text = "The loop also holds, with its kicks in the same turns, at both ends of its estimated times' error range."
    return [Evidence(OVER_THE_ERROR_RANGE, True, text)] if doubts else []


def _trouble(central: Run, trial: Trial, missed_by: MissedBy) -> str:
    if searched := [each.key for each in trial.expectations if _SEARCHED_AND_TIMED.match(each.key)]:
        return f"expect.{searched[0]} was not searched"
    try:
        other = trial.run()
        if (more := other.summary["dropped"] - central.summary["dropped"]) > 0:
            return f"{more:,} more words are dropped"
        shifts = [_kick_turns(other, end) - _kick_turns(central, end) for end in ("max", "min")]
        if shift := max(shifts, key=abs):
            turns = "1 turn" if abs(shift) == 1 else f"{abs(shift):,} turns"
            return f"a kick comes {turns} {'later' if shift > 0 else 'earlier'}"
        missed = missed_by(other, trial)
    except SimulationError as error:
        return f"the run fails ({str(error).splitlines()[0].rstrip('.')})"
    return f"it fails on {', '.join(missed)}" if missed else ""


def _kick_turns(run: Run, end: str) -> int:
    """The least ("min") or the most ("max") turns from a sample until the bunch first meets its kick."""
    latency_ns: float = run.summary["latency_ns"][end] or 0.0
    # A latency of whole turns has been rounded to femtoseconds.
    return math.ceil(round(latency_ns * 1e-9 / run.setup.machine.turn_s, 4))
