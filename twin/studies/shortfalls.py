"""Why no controller can hold a beam: by how much the actuator is too weak or too late."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from twin.learning.design.margins import amplitude_removed_in_a_step, reach_of
from twin.learning.design.plant import Plant
from twin.learning.design.synthesis import Synthesis
from twin.learning.ranges import Point, described
from twin.results.headline import rounded

_FEEBLE = 0.1
"""An actuator that takes less of a kick away than this share of what natural damping takes is too weak to matter."""


@dataclass(frozen=True)
class Shortfall:
    """By how much an actuator falls short."""

    times_too_weak: float | None
    too_late_ns: float | None
    """So much less delay would do as well. None if the loop has not that much."""
    text: str


def weakest(found: Synthesis) -> Shortfall | None:
    """The largest shortfall in any plane and at any point of the ranges, if the actuator is too weak there."""
    too_weak = [
        each
        for plane, plants in found.plants.items()
        for point, plant in plants
        for each in _shortfalls(found, plant, _where(plane, point))
        if (each.times_too_weak or 0) > 1
    ]
    return max(too_weak, key=lambda each: each.times_too_weak or 0, default=None)


def _where(plane: str, point: Point) -> str:
    return (f" in {plane}" if plane else "") + (f" at {described(point)}" if point else "")


def _shortfalls(found: Synthesis, plant: Plant, where: str) -> Iterator[Shortfall]:
    name, unit, factor = found.designer.watched
    limit, most_rms = found.request.limit or 1, found.request.most_action_rms or 1
    growth_per_s = math.log(abs(plant.mode.pole)) / plant.step_s
    if not np.abs(plant.mode.to_samples).any():
        text = f"The action has no effect on the samples{where}. Check the kicker, the current and the gains."
        yield Shortfall(math.inf, None, text)
        return

    def too_weak(times: float, because: str) -> Shortfall:
        # A growing mode gains this factor while the loop waits, so less delay is worth as much as more strength.
        sooner_s = math.log(max(times, 1)) / growth_per_s if growth_per_s > 0 else math.inf
        late = f", or {rounded(sooner_s * 1e9)} ns too late" if sooner_s < plant.delay_s else ""
        text = f"The actuator is {rounded(times)} times too weak{late}{where}: {because}."
        return Shortfall(times, sooner_s * 1e9 if late else None, text)

    start = f"{rounded(plant.start * factor)} {unit}"
    if reach := reach_of(plant, limit):
        grows = f"the {name} grows at {rounded(growth_per_s)} per s"
        yield too_weak(
            plant.start / reach.largest_amplitude,
            f"{grows}, and by the model the largest action pulls in at most "
            f"{rounded(reach.largest_amplitude * factor)} {unit}, but the amplitude reaches {start}",
        )
        yield too_weak(
            reach.least_action_rms / most_rms,
            f"{grows}, and in any linear loop that holds it the detector's noise drives the action to "
            f"{reach.least_action_rms:.3g} of full scale rms, but {most_rms:.3g} is allowed",
        )
    elif natural := plant.start * (1 - abs(plant.mode.pole)):
        share = amplitude_removed_in_a_step(plant, limit) / natural
        yield too_weak(
            _FEEBLE / share,
            f"at {start} its largest action adds {share:.2%} to the natural damping, and should add {_FEEBLE:.0%}",
        )
