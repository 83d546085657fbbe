"""A crystal runs off its frequency."""

from dataclasses import replace
from fractions import Fraction
from typing import Annotated, Literal

from pydantic import Field

from twin.faults import DrawnFault, Incident, Range
from twin.models.clock import Clock
from twin.models.part import register


@register("faults", "clock_offset")
class ClockOffset(DrawnFault):
    """For the whole episode. Clocks that are locked to the RF have no offset."""

    is_steady = True

    clock: Literal["fabric", "link"]
    """The link's receiver follows its transmitter."""
    offset_ppm: Range[Annotated[float, Field(ge=-900_000, le=10**6)]]
    """On top of the seeded offset within the crystal's tolerance. Positive is faster. Rounded to whole ppm."""

    def strike(self, incident: Incident) -> None:
        speed = Fraction(round(10**6 + incident.draw("offset_ppm", self.offset_ppm)), 10**6)
        incident.notes["fired"] = speed != 1

        def offset(clock: Clock) -> Clock:
            return replace(clock, period_fs=clock.period_fs / speed)

        if self.clock == "fabric":
            clocks = {incident.setup.fabric_clock}
            incident.setup.fabric_clock = offset(incident.setup.fabric_clock)
        else:
            clocks = {incident.stage("link").clock, incident.stage("select").clock}
        for block in incident.blocks:
            for stage in block.stages:
                if stage.clock in clocks:
                    stage.clock = offset(stage.clock)
