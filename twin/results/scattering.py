"""A verdict on a fault's range must hold across it, and not only where the draws happened to fall."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from twin.faults import DrawnFault
from twin.faults.scatter import Scatter
from twin.formatting import readable
from twin.results.criteria import Evidence
from twin.results.running import Run
from twin.results.trial import Trial

ACROSS_SCATTER = "across_scatter"
_POINTS_ON_A_RANGE = 9
_MOST_RANGES_FOR_CORNERS = 4
_QUICK_TURNS = 50_000


class DrawnRange(NamedTuple):
    """A number of a fault that is drawn from more than one value."""

    key: str
    label: str
    """For a scatter the key that it draws, and else the fault's own."""
    ends: tuple[float, float]

    def along(self, count: int) -> list[float]:
        values = np.linspace(*self.ends, count).tolist()
        return list(dict.fromkeys(map(round, values))) if isinstance(self.ends[0], int) else values


def ranges(run: Run) -> list[DrawnRange]:
    """Those of all faults. A pair of numbers is a range only if the run drew from it."""
    found, notes = [], run.summary.get("faults", {})
    for name, fault in run.scenario.faults.items():
        for key, ends in fault if isinstance(fault, DrawnFault) else ():
            if (
                key in notes.get(name, {})
                and isinstance(ends, tuple)
                and len(ends) == 2
                and ends[0] != ends[1]
            ):
                dotted = f"faults.{name}.{key}"
                found.append(DrawnRange(dotted, fault.key if isinstance(fault, Scatter) else dotted, ends))
    return found


def scatter_evidence(run: Run, trial: Trial, missed_in: Callable[[Trial], list[str]]) -> list[Evidence]:
    """`trial` repeats the run, but still has its scatters. Slow loops are tried at fewer points."""
    if not (drawn := ranges(run)):
        return []
    is_quick = trial.scenario.engine == "compiled" and run.record.loop.turns <= _QUICK_TURNS
    points = list(_points(drawn, _POINTS_ON_A_RANGE if is_quick else 2))
    for point in points:
        if missed := missed_in(trial.changed({each.key: value for each, value in point.items()})):
            place = " and ".join(f"{each.label} = {readable(value)}" for each, value in point.items())
            return [
                Evidence(ACROSS_SCATTER, False, f"Within the scattered range, {place} fails: {missed[0]}.")
            ]
    keys = ", ".join(each.label for each in drawn)
    return [
        Evidence(ACROSS_SCATTER, True, f"It also holds at {len(points)} points across the range of {keys}.")
    ]


def _points(drawn: list[DrawnRange], count: int) -> Iterator[dict[DrawnRange, float]]:
    """Along each range while the others stay as drawn, and then the corners: of too many, only the scatters'."""
    for each in drawn:
        yield from ({each: value} for value in each.along(count))
    if len(drawn) > _MOST_RANGES_FOR_CORNERS:
        drawn = [each for each in drawn if each.label != each.key]
    if 1 < len(drawn) <= _MOST_RANGES_FOR_CORNERS:
        for corner in product(*(each.ends for each in drawn)):
            yield dict(zip(drawn, corner, strict=True))
