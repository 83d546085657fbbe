"""A scenario that is run again and again with small changes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from twin.expectations import Expectation
from twin.models.errors import InputError, SimulationError
from twin.models.part import Policy
from twin.output import flatten
from twin.running import Run, run
from twin.scenario import Scenario
from twin.studies.checking import Verdict, failures
from twin.studies.quantities import run_quantities

Changes = Mapping[str, Any]


@dataclass
class Trial:
    """Runs on the fastest engine, since all give the same result."""

    scenario: Scenario
    policy: Policy | None = None

    @cached_property
    def values(self) -> dict[str, Any]:
        return flatten(self.scenario.values())

    @cached_property
    def expectations(self) -> list[Expectation]:
        return self.scenario.expect.listed()

    def run(self, changes: Changes | None = None, episode: int = 0) -> Run:
        return run(self.scenario.with_values(changes or {}), episode=episode, policy=self.policy)

    def misses(self, episode: Run) -> list[Verdict]:
        return failures(self.expectations, run_quantities(episode))

    def passes(self, changes: Changes) -> bool:
        """Whether one episode meets the expectations. Settings that are illegal or break the loop do not."""
        try:
            return not self.misses(self.run(changes))
        except (InputError, SimulationError):
            return False
