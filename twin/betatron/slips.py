"""Delays that a loop takes on by chance. An action that was late once makes all later ones late."""

from collections import Counter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.betatron.quiet_run import FIRST_TURNS
from twin.betatron.running_on import ending_with, most_further_turns
from twin.models.timing import Stage
from twin.results.running import Run
from twin.results.trial import Trial

_RECURRENCES = 8
"""A run that should meet so many of a CPU's latency spikes meets none once in 3,000 times."""
_TURNS_TO_COINCIDE = 2**17
"""In so many turns the link's pauses, the clocks' phases and a stall have met in nearly every way."""
_LEAST_STEPS_AT_A_DELAY = 256
"""A delay that passes sooner leaves the beam no time to grow."""
_LAST_STEPS = 4096
"""Among so many the last action that was applied is sought."""


class Slip(NamedTuple):
    """A delay at which the loop stays for a while."""

    latency_ns: float
    when: str
    """How a sentence on it starts."""


def later_slips(trial: Trial, run: Run) -> list[Slip]:
    """Runs on only if something rare may yet make an action miss its slot. `run` is the trial's own."""
    cause, turns = _rare_cause(trial, run)
    if not cause or not len(own_ns := _last_latencies_ns(run)):
        return []
    more = int(min(max(turns, FIRST_TURNS), most_further_turns(trial)))
    longer = ending_with(trial, run, noise_too=True).lasting(run.record.loop.turns + more).run()
    turn_ns = run.setup.machine.turn_s * 1e9
    # The delays on the way count too: another episode may stay at one of them until the beam is lost.
    lasting = np.union1d(*(_lasting_slips(each, own_ns[-1], turn_ns) for each in (run, longer)))
    if _has_spikes(trial) and len(lasting) and lasting[-1] > 0:
        # By the phase of its poll a spike leaves either of two delays, and this run may have met only the longer.
        lasting = np.union1d(lasting, lasting[-1:] - 1)
    slips = []
    # The delay that the episode ends on has been judged, unless samples that are lost later take it back.
    for turns in lasting if trial.passing_faults else lasting[lasting != 0]:
        latency_ns = float(own_ns[-1] + turns * turn_ns)
        when = f"Until {cause} lengthens the delay of" if turns < 0 else f"Once {cause} has made the delay"
        slips.append(Slip(latency_ns, f"{when} {latency_ns:,.0f} ns"))
    return slips


def _lasting_slips(run: Run, from_ns: float, turn_ns: float) -> NDArray[np.float64]:
    """In whole turns from a latency."""
    steps_at: Counter[float] = Counter()
    for latencies_ns in run.latencies_ns():
        amounts, steps = np.unique(np.rint((latencies_ns - from_ns) / turn_ns), return_counts=True)
        steps_at.update(dict(zip(amounts.tolist(), steps.tolist(), strict=True)))
    return np.array([amount for amount, count in steps_at.items() if count >= _LEAST_STEPS_AT_A_DELAY], float)


def at_latency(trial: Trial, latency_ns: float) -> Trial:
    """A trial without passing faults, changed so that it has that latency from the start and keeps it."""
    if trial.values["controller.location"] == "cpu":
        trial = trial.changed({"cpu.spike_share": 0, "cpu.missed_share": 0})
    run = trial.run()
    if (slack_ns := run.summary["slack_ns"]) is not None:
        # In the middle between two slots no action slips. Only a run tells which slot that is.
        turn_ns = run.setup.machine.turn_s * 1e9
        trial = _delayed(trial, slack_ns % turn_ns + turn_ns / 2)
        run = trial.run()
    return _delayed(trial, latency_ns - run.summary["latency_ns"]["max"])


def _delayed(trial: Trial, by_ns: float) -> Trial:
    """The rtl engine needs 20 ns in the digitiser."""
    own_ns = trial.values["digitiser.latency_ns"]
    return trial.changed({"digitiser.latency_ns": min(max(own_ns + by_ns, min(own_ns, 20)), 1e6)})


def _has_spikes(trial: Trial) -> bool:
    ring = trial.scenario.ring("A CPU")
    return ring.controller.location == "cpu" and ring.cpu.spike_share > 0


def _rare_cause(trial: Trial, run: Run) -> tuple[str, float]:
    """Its name, and the turns in which it is sure to have come."""
    ring, causes = trial.scenario.ring("A delay"), [("", 0.0)]
    if _has_spikes(trial):
        poll_s = ring.cpu.poll_cycles * float(run.setup.fabric_clock.period_fs) * 1e-15
        turns = _RECURRENCES / ring.cpu.spike_share * poll_s / ring.machine.turn_s
        causes.append(("a latency spike of the CPU", turns))
    elif ring.controller.location == "cpu" and ring.cpu.missed_share:
        causes.append(("a missed poll of the CPU", _TURNS_TO_COINCIDE))
    for name, notes in run.record.outcome.get("faults", {}).items():
        if notes.get("every_turns"):
            causes.append((f"faults.{name}", max(_RECURRENCES * notes["every_turns"], _TURNS_TO_COINCIDE)))
    slack_ns = run.summary["slack_ns"]
    if slack_ns is not None and slack_ns < _most_jitter_ns(run) and len(causes) == 1:
        causes.append((f"a rare late action, with only {slack_ns:.0f} ns of slack,", _TURNS_TO_COINCIDE))
    return max(causes, key=lambda each: each[1])


def _most_jitter_ns(run: Run) -> float:
    """A period of each clock, and every pause before the actuator."""
    loop = run.record.loop
    stages = [
        each for each in loop.graph.nodes if isinstance(each, Stage) and each not in loop.actuator.stages
    ]
    pauses_fs = sum(pause.length * each.clock.period_fs for each in stages for pause in each.pauses)
    return float(pauses_fs + sum({each.clock.period_fs for each in stages})) * 1e-6


def _last_latencies_ns(run: Run) -> NDArray[np.float64]:
    applied_fs = run.applied_fs[-_LAST_STEPS:]
    return np.asarray((applied_fs - run.sampled_fs[-_LAST_STEPS:])[applied_fs >= 0] * 1e-6)
