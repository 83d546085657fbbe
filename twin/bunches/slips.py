"""Turns of delay that stalls add only after the episode. A frame that was late once makes all later ones late."""

import numpy as np

from twin.bunches.analysis import RingRun
from twin.bunches.settling import unrecorded
from twin.bunches.stability import most_turns
from twin.faults.stall import Stall
from twin.results.trial import Trial

_RECURRENCES = 8
_LEAST_TURNS = 1024
"""In which a stall's late frames reach the kicker."""
_TURNS_TO_COINCIDE = 2**15
"""In so many turns a stall that comes again has met the link's pauses and the clocks' phases in most ways."""


def past_the_stalls(ring: RingRun, trial: Trial) -> RingRun:
    """The run itself, or one that is long enough to show the delay that its stalls leave."""
    turns, notes = 0, ring.run.summary.get("faults", {})
    for name, fault in trial.scenario.faults.items():
        if isinstance(fault, Stall) and notes[name]["fired"]:
            every = notes[name]["every_turns"]
            again = ring.turns + max(_RECURRENCES * every, _TURNS_TO_COINCIDE)
            turns = max(turns, again if every else notes[name]["end_turn"] + _LEAST_TURNS)
    if turns <= ring.turns or ring.wrongly_lost.any():
        return ring
    return RingRun(unrecorded(trial).lasting(min(turns, ring.turns + most_turns(trial))).run())


def delay_keeps_growing(ring: RingRun) -> bool:
    """Whether it has grown by a turn or more in each of the run's last two quarters."""
    run = ring.run
    applied = np.flatnonzero(run.applied_fs >= 0)
    if not len(applied):
        return False
    steps = applied[[len(applied) // 2, 3 * len(applied) // 4, -1]]
    latencies_turns = (run.applied_fs[steps] - run.sampled_fs[steps]) * 1e-15 / ring.machine.turn_s
    return bool((np.diff(latencies_turns) > 0.5).all())
