"""A verdict on a scattered range must hold across it, and not only where the draws happened to fall."""

from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from twin.faults import DrawnFault
from twin.faults.scatter import Scatter
from twin.formatting import readable
from twin.results.criteria import Evidence
from twin.results.trial import Trial
from twin.scenario import Scenario

ACROSS_SCATTER = "across_scatter"
_POINTS_ON_A_RANGE = 9
_MOST_RANGES_FOR_CORNERS = 4
_QUICK_TURNS = 50_000


def ranges(scenario: Scenario) -> dict[str, Scatter]:
    """The scatters that draw from more than one value, by name."""
    scatters = {name: each for name, each in scenario.faults.items() if isinstance(each, Scatter)}
    return {name: each for name, each in scatters.items() if each.value[0] != each.value[1]}


def drawn_keys(scenario: Scenario) -> list[str]:
    """The keys of the other faults that are ranges. These are judged only where the episodes' draws fall."""
    return [
        f"faults.{name}.{key}"
        for name, fault in scenario.faults.items()
        if isinstance(fault, DrawnFault) and not isinstance(fault, Scatter)
        for key, value in fault
        if isinstance(value, tuple) and len(value) == 2 and value[0] != value[1]
    ]


def scatter_evidence(trial: Trial, turns: int, missed_in: Callable[[Trial], list[str]]) -> list[Evidence]:
    """`trial` still has its scatters, and its episode has so many `turns`. Slow loops are tried at fewer points."""
    if not (scattered := ranges(trial.scenario)):
        return []
    is_quick = trial.scenario.engine == "compiled" and turns <= _QUICK_TURNS
    points = list(_points(scattered, _POINTS_ON_A_RANGE if is_quick else 2))
    for point in points:
        if missed := missed_in(
            trial.changed({f"faults.{name}.value": value for name, value in point.items()})
        ):
            place = " and ".join(
                f"{scattered[name].key} = {readable(value)}" for name, value in point.items()
            )
            return [
                Evidence(ACROSS_SCATTER, False, f"Within the scattered range, {place} fails: {missed[0]}.")
            ]
    keys = ", ".join(each.key for each in scattered.values())
    return [
        Evidence(ACROSS_SCATTER, True, f"It also holds at {len(points)} points across the range of {keys}.")
    ]


def _points(scattered: dict[str, Scatter], count: int) -> Iterator[dict[str, float]]:
    """Along each range while the others stay as drawn, and then the corners."""
    for name, scatter in scattered.items():
        yield from ({name: float(value)} for value in np.linspace(*scatter.value, count))
    if 1 < len(scattered) <= _MOST_RANGES_FOR_CORNERS:
        for corner in product(*(each.value for each in scattered.values())):
            yield dict(zip(scattered, corner, strict=True))
