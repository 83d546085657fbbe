"""The detector's signal or the actuator's drive clips early."""

from typing import Annotated, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.faults import Incident, LastingFault, Range
from twin.formatting import Summary
from twin.models.actuators import dac, llrf
from twin.models.block import Block, Word
from twin.models.jit import inlined
from twin.models.part import register

_FULL_SCALES = {
    dac.Dac: (dac.FULL_SCALE,),
    llrf.Llrf: (1 << (llrf.AMPLITUDE_BITS - 1), 1 << (llrf.PHASE_BITS - 1)),
}


@register("faults", "saturation")
class Saturation(LastingFault):
    """As when an amplifier compresses or loses a supply."""

    where: Literal["detector", "actuator"] = "actuator"
    """Before the digitiser, or after the latch."""
    level: Range[Annotated[float, Field(ge=0, le=1)]]
    """The share of full scale that is left."""

    def cuts_feedback(self, notes: Summary) -> bool:
        return not notes["level"]

    def strike(self, incident: Incident) -> None:
        scenario = incident.setup.scenario.ring(f"faults.{incident.name}")
        if self.where == "detector":
            full_scales, before = [scenario.digitiser.full_scale_mv], "adc"
        elif known := [each for kind, each in _FULL_SCALES.items() if isinstance(scenario.actuator, kind)]:
            full_scales, before = list(known[0]), incident.blocks[0].name
        else:
            raise incident.refuse(
                f"the full scale of actuator '{scenario.actuator.kind}' is unknown. Remove it."
            )
        limits = incident.draw("level", self.level) * np.array(full_scales, float)
        clipper = _Clipper(limits, *self.window(incident), np.zeros(1, np.int64))
        incident.insert(
            Block(f"faults.{incident.name}", (), _clip, clipper, len(limits)), before, after=False
        )
        incident.notes["clipped_turns"] = lambda: int(clipper.clipped[0])
        if incident.notes["level"]:
            incident.notes["fired"] = lambda: bool(clipper.clipped[0])


class _Clipper(NamedTuple):
    limits: NDArray[np.float64]
    start_turn: int
    stop_turn: int
    clipped: NDArray[np.int64]


@inlined
def _clip(clipper: _Clipper, turn: int, x: Word, y: Word) -> None:
    active, clipped = clipper.start_turn <= turn < clipper.stop_turn, False
    for index in range(len(clipper.limits)):
        y[index] = min(max(x[index], -clipper.limits[index]), clipper.limits[index]) if active else x[index]
        clipped |= y[index] != x[index]
    clipper.clipped[0] += clipped
