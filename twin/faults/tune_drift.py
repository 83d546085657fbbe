"""The betatron tune moves in mid-episode."""

import cmath
import math
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.faults import Incident, LastingFault, Range
from twin.models.beams.betatron import BetatronBeam
from twin.models.block import Block, Word
from twin.models.jit import inlined
from twin.models.part import register


@register("faults", "tune_drift")
class TuneDrift(LastingFault):
    """A straight ramp over `turns`, after which the tune stays. With `turns = 0` it is a jump. The added phase
    advance lies between the monitor and the kicker."""

    shift: Range[Annotated[float, Field(ge=-1, le=1)]]
    """The tune's change in all."""

    def strike(self, incident: Incident) -> None:
        if not isinstance(getattr(incident.setup.scenario, "beam", None), BetatronBeam):
            raise incident.refuse("only a beam of kind 'betatron' has a tune. Remove this fault.")
        start, stop = self.window(incident)
        turns = incident.notes.get("turns", stop - start)
        shift = incident.draw("shift", self.shift)
        incident.notes.update(end_turn=start + turns, fired=start < incident.turns and shift != 0)
        motion = incident.block("beam").state.motion  # type: ignore[attr-defined]
        ramp = _Ramp(motion, start, max(turns, 1), 2 * math.pi * shift)
        incident.insert(Block(f"faults.{incident.name}", (), _advance, ramp), "beam", after=False)


class _Ramp(NamedTuple):
    motion: NDArray[np.complex128]
    start_turn: int
    turns: int
    shift_rad: float


@inlined
def _advance(ramp: _Ramp, turn: int, x: Word, y: Word) -> None:
    y[0] = x[0]
    if turn >= ramp.start_turn:
        ramp.motion[0] *= cmath.rect(
            1.0, -ramp.shift_rad * min((turn + 1 - ramp.start_turn) / ramp.turns, 1.0)
        )
