"""An episode that is run again and again with small changes, within a time limit."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from twin.controllers.none import NoFeedback
from twin.faults import Adjustments
from twin.faults.saturation import Saturation
from twin.faults.scatter import Scatter
from twin.formatting import Summary, flatten
from twin.models.hdl import RtlSettings
from twin.models.part import Policy
from twin.results.running import Run, run
from twin.scenario import RingScenario, Scenario
from twin.scenario.expectations import Expectation

Changes = Mapping[str, object]
"""New values of dotted keys, as for `--set`."""


class OutOfTime(Exception):
    """Another run would pass the deadline."""


@dataclass
class Allowance:
    """The time that a trial and those made from it share."""

    run_s: float = 0.0
    """What one run is expected to take."""
    deadline: float = math.inf
    """On `time.monotonic`."""
    progress: Callable[[int], object] | None = None
    """Is told the turns of every run as they pass."""


@dataclass
class Trial:
    """One episode, to be run again with changes. It runs on the fastest engine, since all give the same result.

    Example:
        doubled = trial.run({"controller.gain": 2 * trial.values["controller.gain"]})
        longer, free = trial.lasting(10_000).run(), trial.free_run()
    """

    scenario: Scenario
    policy: Policy | None = None
    episode: int = 0
    elapsed_s: float = 0.0
    allowance: Allowance = field(default_factory=Allowance)
    hardware_only: bool = False
    """Whether a search leaves out the evidence on the beam."""

    @classmethod
    def repeating(cls, first: Run, allowance: Allowance | None = None) -> Trial:
        """The episode of a run, in which scattered values stay as they were drawn."""
        setup, scenario = first.setup, first.scenario
        scattered = {name: each for name, each in scenario.faults.items() if isinstance(each, Scatter)}
        if scattered:
            others = {name: each for name, each in scenario.faults.items() if name not in scattered}
            drawn = {each.key: first.summary["faults"][name]["value"] for name, each in scattered.items()}
            scenario = scenario.model_copy(update={"faults": others}).with_values(Adjustments(drawn))
        return cls(scenario, setup.policy, setup.episode, setup.elapsed_s, allowance or Allowance())

    @cached_property
    def values(self) -> Summary:
        """The scenario's values, by dotted key."""
        return flatten(self.scenario.values())

    @cached_property
    def expectations(self) -> list[Expectation]:
        return self.scenario.expect.listed()

    @property
    def passing_faults(self) -> list[str]:
        """The names of the faults that happen to the loop, unlike those that make it another from the start."""
        return [name for name, each in self.scenario.faults.items() if not getattr(each, "is_steady", False)]

    def changed(self, changes: Changes) -> Trial:
        """The same episode with new values for some dotted keys."""
        return self.on(self.scenario.with_values(Adjustments(changes))) if changes else self

    def on(self, scenario: Scenario) -> Trial:
        """The same episode, policy and time limit with another scenario."""
        return replace(self, scenario=scenario)

    def without_faults(self, names: Collection[str] | None = None) -> Trial:
        """Without those that are named, or else without all."""
        faults = self.scenario.faults
        kept = {name: each for name, each in faults.items() if names is not None and name not in names}
        return self.on(self.scenario.model_copy(update={"faults": kept})) if kept != faults else self

    def lasting(self, turns: int) -> Trial:
        """With an episode of at least so many turns."""
        ring = self.scenario.ring("A number of turns")
        steps = -(-(turns - ring.gate.trigger_turn) // ring.resampling.samples_per_step(ring.controller))
        return self.on(ring.model_copy(update={"episode": ring.episode.model_copy(update={"steps": steps})}))

    def shifted(self, key: str) -> Callable[[float], Changes]:
        """For a knob that adds to a value."""
        return lambda amount: {key: self.values[key] + amount}

    def scaled_db(self, key: str) -> Callable[[float], Changes]:
        """For a knob that multiplies a value."""
        return lambda decibels: {key: self.values[key] * 10 ** (decibels / 20)}

    def reserve(self, runs: int) -> None:
        """Raise `OutOfTime` unless there is time for so many runs."""
        if time.monotonic() + runs * self.allowance.run_s > self.allowance.deadline:
            raise OutOfTime

    def run(self, changes: Changes | None = None) -> Run:
        """With new values for some dotted keys. Raises `OutOfTime` once a search has used up its time."""
        self.reserve(1)
        start = time.monotonic()
        result = self._run(self.changed(changes or {}).scenario, self.policy)
        self.allowance.run_s = min(self.allowance.run_s or math.inf, time.monotonic() - start)
        return result

    def free_run(self) -> Run:
        """The same beam, noise and turns without a controller. It needs no HDL, and has no faults."""
        return self._run(without_feedback(self.scenario.ring("A free beam")), None)

    def _run(self, scenario: Scenario, policy: Policy | None) -> Run:
        progress = self.allowance.progress
        return run(scenario, episode=self.episode, elapsed_s=self.elapsed_s, policy=policy, progress=progress)


def last_fault_turn(notes: Summary, names: Iterable[str], endless: int = 0) -> int:
    """When the last of some faults is over, by the `notes` under `faults` in a run's summary.

    One without an end counts as over in turn `endless`, or at its start if that is later.
    """
    fired = [each for name in names if (each := notes.get(name, {})).get("fired", True)]
    ends = [each.get("end_turn") or max(endless, each.get("start_turn", 0)) for each in fired]
    return int(max(ends, default=0))


def range_left(run: Run, where: str, turn: int) -> float:
    """The share of the "detector"'s or the "actuator"'s full scale that faults leave just before a turn."""
    faults = run.record.outcome.get("faults", {})
    levels = [
        float(notes["level"])
        for name, fault in run.scenario.faults.items()
        if isinstance(fault, Saturation) and fault.where == where and (notes := faults.get(name))
        if notes["level"] and notes["start_turn"] < turn <= (notes["end_turn"] or turn)
    ]
    return min(levels, default=1.0)


def without_feedback(scenario: RingScenario) -> RingScenario:
    """The same turns, with no controller, faults or blocks of the user's."""
    turns = scenario.episode.steps * scenario.resampling.samples_per_step(scenario.controller)
    return scenario.model_copy(
        update={
            "controller": NoFeedback(kind="none"),
            "resampling": type(scenario.resampling)(),
            "episode": scenario.episode.model_copy(update={"steps": turns}),
            "rtl": RtlSettings(),
            "faults": {},
            "blocks": {},
        }
    )


def ends_too_late(last_turn: int) -> str:
    """Why nothing can be said of settling, where a check would have to run on for too long."""
    return (
        f"The last disturbance ends in turn {last_turn:,}, long after the episode. End it earlier, or raise "
        "episode.steps."
    )
