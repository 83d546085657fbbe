"""What each column of a table is: the turn or time axis, a position in either plane, or the action."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twin.fitting.measurement import (
    FEWEST_TURNS,
    MM_PER_UNIT,
    PLANES,
    Channel,
    Measurement,
    Series,
    check_size,
    matching,
)
from twin.fitting.readers.options import ReadOptions
from twin.models.errors import InputError

SECONDS_PER_UNIT = {
    **dict.fromkeys(["s", "sec", "second", "seconds"], 1.0),
    **dict.fromkeys(["us", "µs", "μs"], 1e-6),
    "ms": 1e-3,
    "ns": 1e-9,
}
_OTHER_UNITS = {"v", "mv", "volt", "volts", "a", "ma", "counts", "a.u.", "sequence", "1", "-", "#"}
_ROLE_WORDS = {
    "axis": {"turn", "turns", "time", "t", "index", "timestamp"},
    "action": {"action", "actions", "dac"},
    "x": {"x", "h", "hor", "horiz", "horizontal", "xpos", "posx"},
    "y": {"y", "v", "ver", "vert", "vertical", "ypos", "posy"},
}


@dataclass(frozen=True)
class Column:
    name: str
    values: Series
    unit: str = ""


def is_unit(text: str) -> bool:
    bare = text.strip("()[] ").lower()
    return bare in MM_PER_UNIT or bare in SECONDS_PER_UNIT or bare in _OTHER_UNITS


def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit in a heading such as "x (mm)", "x [mm]", "x/mm" or "x_mm"."""
    if found := re.fullmatch(r"(.+?)\s*[(\[]([^()\[\]]*)[)\]]", heading):
        return found[1], found[2].strip()
    found = re.fullmatch(r"(.+?)(?:\s*/\s*|_| in | )(\w+)", heading)
    if found and (found[2].lower() in MM_PER_UNIT or found[2].lower() in SECONDS_PER_UNIT):
        return found[1], found[2]
    return heading, ""


def role_of(name: str) -> str | None:
    """Which of axis, action, x and y the words of a name speak of."""
    bare = split_unit(name)[0].rsplit("/", 1)[-1]
    words = set(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare).lower()))
    return next((role for role in ("action", "x", "y", "axis") if words & _ROLE_WORDS[role]), None)


def names_a_position(heading: str) -> bool:
    """Beyond doubt, which a title that merely mentions a plane does not."""
    name, unit = split_unit(heading)
    return unit.lower() in MM_PER_UNIT or name.lower() in {"position", *_ROLE_WORDS["x"], *_ROLE_WORDS["y"]}


def measurement_from(
    path: Path, columns: Sequence[Column], options: ReadOptions, notes: Sequence[str] = ()
) -> Measurement:
    rows = len(columns[0].values)
    if rows < FEWEST_TURNS:
        raise InputError(f"{path} holds {rows} turns of numbers, and a fit needs at least {FEWEST_TURNS}.")
    roles = _roles(columns, options)
    axes = [each for each, role in zip(columns, roles, strict=True) if role == "axis"]
    positions = [(each, str(role)) for each, role in zip(columns, roles, strict=True) if role in PLANES]
    actions = [each for each, role in zip(columns, roles, strict=True) if role == "action"]
    unused = [each.name for each, role in zip(columns, roles, strict=True) if role is None]
    if not positions or len(actions) > 1:
        raise InputError(
            f"{path}: among the columns {[each.name for each in columns]} there is "
            f"{'more than one action' if positions else 'no position'}. Name them with --x, --y and --action."
        )
    turns, turn_s = _turn_numbers(path, axes) if axes else (np.arange(rows, dtype=np.float64), None)
    places = (turns - turns.min()).astype(np.int64)
    check_size((float(places.max()) + 1) * len(positions), f"{path}, with its gaps,")

    def by_turn(values: Series) -> Series:
        spread = np.full(places.max() + 1, np.nan)
        spread[places] = values
        return spread

    unit, scales = _common_unit([each.unit for each, _ in positions])
    channels = [
        Channel(each.name, plane, by_turn(each.values * scale))
        for (each, plane), scale in zip(positions, scales, strict=True)
    ]
    remarks = [f"Columns left out: {', '.join(unused)}. Choose with --x and --y."] if unused else []
    action = by_turn(actions[0].values) if actions else None
    return Measurement(channels, unit, action, int(turns.min()), turn_s, [*notes, *remarks])


def _roles(columns: Sequence[Column], options: ReadOptions) -> list[str | None]:
    names = [each.name for each in columns]
    # Oscilloscopes call their time axis "X", so the values outrank the name.
    roles = ["axis" if _counts_on(each.values) else role_of(each.name) for each in columns]
    if options.x or options.y:
        roles = [None if role in PLANES else role for role in roles]
    if options.action:
        roles = [None if role == "action" else role for role in roles]
    asked = {"x": options.x, "y": options.y, "action": [options.action] if options.action else []}
    for role, patterns in asked.items():
        chosen = matching([split_unit(pattern)[0] for pattern in patterns], names, f"--{role}")
        roles = [role if name in chosen else old for name, old in zip(names, roles, strict=True)]
    return roles if set(roles) & set(PLANES) else [role or "x" for role in roles]


def _counts_on(values: Series) -> bool:
    """Whether a column counts rows. A shuffled count is one too, which no beam position resembles."""
    steps, ordered = np.diff(values), np.diff(np.sort(values))
    return bool((steps >= 0).all() and steps.any()) or bool((steps < 0).all() or (ordered == 1).all())


def _turn_numbers(path: Path, axes: list[Column]) -> tuple[Series, float | None]:
    """Each row's turn, and the time from one to the next if an axis is in seconds."""
    axis = min(axes, key=lambda each: ("turn" not in each.name.lower(), each.unit in SECONDS_PER_UNIT))
    if np.isnan(axis.values).any():
        row = np.flatnonzero(np.isnan(axis.values))[0] + 1
        raise InputError(f"{path}: '{axis.name}' is empty in data row {row}. Fill it in or remove the row.")
    order = np.argsort(axis.values, kind="stable")
    ordered = axis.values[order]
    steps = np.diff(ordered)
    if not steps.all():
        raise InputError(
            f"{path}: '{axis.name}' has the value {ordered[np.argmin(steps)]:g} more than once. Save one row "
            "a turn with a column for each monitor, and the axis with all its digits."
        )
    if "turn" in axis.name.lower() and (axis.values % 1 == 0).all():
        if steps.min() > 1:
            raise InputError(
                f"{path}: '{axis.name}' advances by {steps.min():g} or more, which hides the tune. "
                "Record every turn."
            )
        turns = axis.values
    else:
        usual = np.median(steps)
        usual = steps[abs(steps - usual) <= usual / 2].mean()
        counts = np.rint(steps / usual)
        if not counts.all() or abs(steps / usual - counts).max() > 0.35:
            raise InputError(
                f"{path}: '{axis.name}' is unevenly spaced after {ordered[np.argmax(abs(steps - usual))]:g}. "
                "Save one row a turn, and the axis with all its digits."
            )
        turns = np.empty(len(order))
        turns[order] = np.concatenate([[0.0], np.cumsum(counts)])
    timed = next((each for each in axes if each.unit.lower() in SECONDS_PER_UNIT), None)
    span_s = np.ptp(timed.values) * SECONDS_PER_UNIT[timed.unit.lower()] if timed else None
    return turns, None if span_s is None else float(span_s / np.ptp(turns))


def _common_unit(units: list[str]) -> tuple[str, list[float]]:
    if len(set(units)) == 1:
        return units[0], [1.0] * len(units)
    if all(unit.lower() in MM_PER_UNIT for unit in units):
        return "mm", [MM_PER_UNIT[unit.lower()] for unit in units]
    return "", [1.0] * len(units)
