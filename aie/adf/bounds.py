"""The cycles that a loop is timed with: those that probing found, those at an end of their error, or measured ones."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

from pydantic import Field, model_validator

from twin.aie.adf.accuracy import Estimate
from twin.aie.adf.firmware import AdfFirmware, LoopTiming, Values, Wiring
from twin.models.errors import InputError, SimulationError
from twin.models.settings import Settings


class MeasuredCycles(Settings):
    """What AMD's simulator or the board showed for the whole graph, in AI Engine cycles."""

    latency: int = Field(ge=1, le=10_000_000)
    """The longest, from a step's first word at the input PLIO to the last word of its action."""
    interval: int = Field(ge=1, le=10_000_000)
    """The longest from one step to the next, when the input never waits."""
    least_latency: int | None = Field(None, ge=1, le=10_000_000)
    """The shortest latency, if some steps are quicker than others."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if (self.least_latency or 0) > self.latency:
            raise ValueError(
                f"controller.measured_cycles.least_latency = {self.least_latency} is more than its latency of "
                f"{self.latency}. Give the shortest and the longest"
            )
        return self


class Pace(NamedTuple):
    """How the loop is timed, and how the graph is run beside it."""

    timing: LoopTiming
    wiring: Wiring
    most_cycles: int
    """A step that takes longer in the twin's own run of the graph has gone down a path that probing missed."""


@dataclass(frozen=True)
class Bounds:
    """Of one graph, as it is wired into one loop."""

    firmware: AdfFirmware
    wiring: Wiring
    values: Values
    step_cycles: float
    latency_cycles: int | None
    """The user's own bound on the estimated latency."""
    measured: MeasuredCycles | None

    def pace(self, estimate: Estimate) -> Pace:
        """All steps get one latency. At the fastest that is the quickest step's, and otherwise the slowest one's."""
        central = self._central()
        if estimate == "fastest":
            return self._fastest(central)
        if self.measured:
            latency = max(self.measured.latency, self.latency_cycles or 0)
            return self._as_measured(central, self.measured, latency)
        return central if estimate == "central" else self._slowest(central)

    def _central(self) -> Pace:
        timing = self.firmware.timing(self.wiring, self.values, self.step_cycles)
        bound = self.latency_cycles or timing.latency_cycles
        if bound < timing.most_latency_cycles:
            raise InputError(
                f"controller.latency_cycles = {bound}: the graph already took {timing.most_latency_cycles} cycles "
                "when it was probed. Raise it, or leave it out."
            )
        return Pace(timing._replace(latency_cycles=bound), self.wiring, bound)

    def _stretched(self, central: Pace, estimate: Estimate) -> Pace:
        wiring = self.wiring._replace(stretches=central.timing.stretches(estimate))
        timing = self.firmware.timing(wiring, self.values, self.step_cycles)
        # A path that probing missed may lie in any kernel.
        factor = max(1, *(factor for _, factor in wiring.stretches))
        return Pace(timing, wiring, max(math.ceil(factor * central.most_cycles), timing.latency_cycles))

    def _slowest(self, central: Pace) -> Pace:
        if self.firmware.layout.misfit:
            raise SimulationError(
                "The twin's placer found no fit for the graph, so nothing bounds the delay of its links."
            )
        pace = self._stretched(central, "slowest")
        if self.latency_cycles:
            return pace._replace(timing=pace.timing._replace(latency_cycles=pace.most_cycles))
        return pace._replace(most_cycles=pace.timing.latency_cycles)

    def _fastest(self, central: Pace) -> Pace:
        measured = self.measured
        is_steady = central.timing.least_latency_cycles == central.timing.most_latency_cycles
        if measured and (measured.least_latency or (is_steady and not self.latency_cycles)):
            return self._as_measured(central, measured, measured.least_latency or measured.latency)
        pace = self._stretched(central, "fastest")
        quickest = pace.timing.least_latency_cycles
        if measured:
            return self._as_measured(central, measured, min(quickest, measured.latency))
        return pace._replace(timing=pace.timing._replace(latency_cycles=quickest))

    def _as_measured(self, central: Pace, measured: MeasuredCycles, latency: int) -> Pace:
        timing = central.timing
        queued = timing.capacity - math.ceil(timing.latency_cycles / timing.interval_cycles)
        capacity = math.ceil(latency / measured.interval) + max(queued, 1)
        return central._replace(
            timing=timing._replace(
                latency_cycles=latency, interval_cycles=measured.interval, capacity=capacity
            )
        )
