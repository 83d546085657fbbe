"""Ranges of settings, such as of the tune or the current, that one controller has to serve."""

import math
from collections.abc import Mapping
from itertools import product
from numbers import Real

import numpy as np

from twin.faults import Adjustments
from twin.faults.scatter import Scatter
from twin.formatting import flatten
from twin.models.errors import InputError, suggest
from twin.models.part import Setup
from twin.scenario import RingScenario

Ranges = Mapping[str, tuple[float, float]]
"""The lowest and the highest value, by dotted key."""
Point = dict[str, float]
MOST_RANGES = 4
_NOT_OF_THE_LOOP = ("seed", "format", "episode", "training", "expect", "faults", "controller")


def scattered(scenario: RingScenario) -> Ranges:
    """Those from which the scenario's faults draw."""
    return {each.key: each.value for each in scenario.faults.values() if isinstance(each, Scatter)}


def checked(scenario: RingScenario, ranges: Mapping[str, object]) -> Ranges:
    values = {key: value for key, value in flatten(scenario.values()).items() if type(value) in (int, float)}
    numbers = [key for key in values if key.partition(".")[0] not in _NOT_OF_THE_LOOP]
    if len(ranges) > MOST_RANGES:
        raise InputError(
            f"{', '.join(ranges)} have ranges, and at most {MOST_RANGES} keys may. Leave some out."
        )
    result = {}
    for written, ends in ranges.items():
        key = written.strip().lower()
        if key not in numbers:
            raise InputError(f"The range of {key}: this is no number of the loop. {suggest(key, numbers)}")
        pair = list(ends) if isinstance(ends, tuple | list | np.ndarray) else []
        if len(pair) != 2 or not all(isinstance(end, Real) and math.isfinite(end) for end in pair):
            raise InputError(f"The range of {key} is {ends!r:.60}. Give its lowest and its highest value.")
        result[key] = (float(min(pair)), float(max(pair)))
    return result


def points_of(scenario: RingScenario, ranges: Ranges, count: int) -> list[Point]:
    """The working point, then so many along each range through it, then the corners.

    The working point has the scenario's own values, or the middle of a range that does not hold them.
    """
    values = flatten(scenario.values())
    centre = {
        key: values[key] if low <= values[key] <= high else (low + high) / 2
        for key, (low, high) in ranges.items()
    }
    along = [centre | {key: value} for key, ends in ranges.items() for value in np.linspace(*ends, count)]
    corners = [dict(zip(ranges, corner, strict=True)) for corner in product(*ranges.values())]
    points = [
        {
            key: round(value) if type(values[key]) is int else float(f"{value:.10g}")
            for key, value in point.items()
        }
        for point in (centre, *along, *corners)
    ]
    return list({tuple(point.values()): point for point in points}.values())


def at_point(scenario: RingScenario, point: Point) -> RingScenario:
    """With these values, which no fault draws any more."""
    if not point:
        return scenario
    faults = {
        name: each
        for name, each in scenario.faults.items()
        if not (isinstance(each, Scatter) and each.key in point)
    }
    for name, each in scenario.faults.items():
        if name not in faults and isinstance(each, Scatter) and (kept := each.not_followed(Setup(scenario))):
            scenario = scenario.with_values(kept).ring("A range")
    fixed = scenario if faults == scenario.faults else scenario.model_copy(update={"faults": faults})
    return fixed.with_values(Adjustments(point)).ring("A range")


def described(point: Point) -> str:
    return ", ".join(f"{key} = {value:.6g}" for key, value in point.items())
