"""What each column of a table is: the turn or time axis, a position in either plane, the action, or none."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from twin.fitting.measurement import FEWEST_TURNS, PLANES, Channel, Measurement, Series, check_size, matching
from twin.fitting.readers.options import ReadOptions
from twin.models.errors import InputError
from twin.models.tables.columns import MM_PER_UNIT, SECONDS_PER_UNIT, Column, Sheet, split_unit
from twin.models.tables.sdds import read_sdds
from twin.models.tables.text import TextReader

_MOST_BYTES = 1_000_000_000
_EDGE_ROWS = 4
_TURN = re.compile("turn|^pass$", re.IGNORECASE)
_ROLE_WORDS = {
    "other": "sig|sigma.?|std|rms|var|size|width|fwhm|emit.*|eps.*|current|charge|intensity|sum|angle|slope|momentum"
    "|c?[xy]p|p[xy]|[xy]?prime|s[xy]|dp|delta|energy|phase|tune|beta.?|alpha.?|j[xy]?|invariant|temp.*|elapsed|err.*",
    "action": "actions?|dac",
    "x": "x|h|hor|horiz|horizontal|xpos|posx|cx",
    "y": "y|v|ver|vert|vertical|ypos|posy|cy",
    "axis": "turns?|pass|time|t|index|timestamp",
}
_OTHER_UNIT = re.compile(r".*(rad|deg|°|hz|ohm|\^|²).*|[kmuµμn]?[aw]|[kmg]?ev.*|[pn]c|k|%|m[ *·]m")
_SCALES = (MM_PER_UNIT, {"v": 1.0, "volt": 1.0, "volts": 1.0, "mv": 1e-3})


def role_of(name: str, unit: str = "") -> str | None:
    """Which of axis, action, x, y and "other" the words of a name speak of. An angle or a size is no position."""
    bare, own_unit = split_unit(name)
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", bare.rsplit("/", 1)[-1]).lower()
    words = re.findall("[a-z]+", re.sub(r"(?<=[xy])['\u2019\u2032]|σ|ε", " prime ", spaced))  # noqa: RUF001
    roles = (role for role, known in _ROLE_WORDS.items() if any(re.fullmatch(known, word) for word in words))
    role = next(roles, None)
    return "other" if role != "action" and _OTHER_UNIT.fullmatch((unit or own_unit).lower()) else role


def _is_heading(cell: str) -> bool:
    """Beyond doubt, which a title that merely mentions a plane is not."""
    name, unit = split_unit(cell)
    return unit.lower() in MM_PER_UNIT or name.lower() == "position" or bool(name.isalpha() and role_of(name))


def read_elegant(path: Path, options: ReadOptions) -> Measurement:
    return measurement_from(path, read_sdds(path).columns, options)


def read_text(path: Path, options: ReadOptions) -> Measurement:
    return measurement_of_sheet(path, read_sheet(path, options), options)


def read_sheet(path: Path, options: ReadOptions) -> Sheet:
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(
            f"{path} is over the limit of {_MOST_BYTES:,} bytes of text. Save it as NPY or HDF5."
        )
    try:
        # Only headings can hold other than ASCII, so a byte of another code page does no harm.
        file = path.open(encoding=options.encoding, errors="replace")
    except LookupError:
        raise InputError(
            f"--encoding {options.encoding}: there is none such. Try cp1252 or utf-16."
        ) from None
    transposed = None if options.turn_axis is None else options.turn_axis == 1
    with file:
        return TextReader(path, _is_heading, options.decimal, transposed).read(file)


def measurement_of_sheet(path: Path, sheet: Sheet, options: ReadOptions) -> Measurement:
    notes = [f"The text from line {sheet.footer_line} on was left out."] if sheet.footer_line else []
    measurement = measurement_from(path, sheet.columns, options, notes)
    # Without an axis the phase depends on what an empty row means, unless it is among the outermost.
    if sheet.lines is not None and "axis" not in _roles(sheet.columns, options):
        inside = sheet.lines[_EDGE_ROWS:-_EDGE_ROWS]
        steps = np.diff(inside - np.searchsorted(sheet.comment_lines, inside))
        if np.ptp(steps):
            raise InputError(
                f"{path}, line {inside[np.argmax(steps > steps.min())] + 1}: this empty row may be a lost turn or "
                "mere spacing. Write NaN for a lost turn, remove the row, or add a column 'turn'."
            )
    return measurement


def measurement_from(
    path: Path, columns: Sequence[Column], options: ReadOptions, notes: Sequence[str] = ()
) -> Measurement:
    rows, notes = len(columns[0].values), list(notes)
    if rows < FEWEST_TURNS:
        raise InputError(f"{path} holds {rows} turns of numbers, and a fit needs at least {FEWEST_TURNS}.")
    cast = list(zip(columns, _roles(columns, options), strict=True))
    axes, actions = ([each for each, role in cast if role == wanted] for wanted in ("axis", "action"))
    positions = [(each, str(role)) for each, role in cast if role in PLANES]
    if not positions or len(actions) > 1:
        raise InputError(
            f"{path}: among the columns {[each.name for each in columns]} there is "
            f"{'more than one action' if positions else 'no position'}. Name them with --x, --y and --action."
        )
    if unused := [each.name for each, role in cast if role in (None, "other")]:
        notes.append(f"Columns left out: {', '.join(unused)}. Choose with --x and --y.")
    turns, turn_s = _turn_numbers(path, axes) if axes else (np.arange(rows, dtype=np.float64), None)
    check_size((np.ptp(turns) + 1) * len(positions), f"{path}, with its gaps,")
    places = (turns - turns.min()).astype(np.int32)

    def by_turn(values: Series, scale: float) -> Series:
        spread = np.full(places.max() + 1, np.nan)
        spread[places] = values
        spread[np.isinf(spread)] = np.nan
        return np.multiply(spread, scale, out=spread)

    unit, scales = _common_unit(path, [each for each, _ in positions], notes)
    channels = [
        Channel(each.name, plane, by_turn(each.values, scale))
        for (each, plane), scale in zip(positions, scales, strict=True)
    ]
    if (
        actions
        and not options.action_full_scale
        and actions[0].unit.lower() not in ("", "1", "-", "full scale")
    ):
        raise InputError(
            f"{path}: the actions are in {actions[0].unit}. At what value does the actuator saturate? "
            "Give it with --action-full-scale."
        )
    action = by_turn(actions[0].values, 1 / (options.action_full_scale or 1)) if actions else None
    return Measurement(channels, unit, action, int(turns.min()), turn_s, notes)


def _roles(columns: Sequence[Column], options: ReadOptions) -> list[str | None]:
    """Of each column: by its heading, then by its values, and above all by the options."""
    names, roles = [each.name for each in columns], [role_of(each.name, each.unit) for each in columns]
    # Oscilloscopes call their time axis "X", so the values outrank the name.
    roles = [
        "axis" if role != "other" and _counts_on(each.values) else role
        for each, role in zip(columns, roles, strict=True)
    ]
    in_a_plane = [at for at, role in enumerate(roles) if role in PLANES]
    free = in_a_plane or [at for at, role in enumerate(roles) if role is None]
    # Beside lengths, a column counts as a position only if it is one too, or names its plane and no other unit.
    lengths = [
        at for at in free if columns[at].unit.lower() in MM_PER_UNIT or (roles[at] and not columns[at].unit)
    ]
    for at in free:
        roles[at] = None if options.x or options.y or at not in (lengths or free) else roles[at] or "x"
    roles = [None if role == "action" and options.action else role for role in roles]
    asked = {"x": options.x, "y": options.y, "action": [options.action] if options.action else []}
    for role, patterns in asked.items():
        chosen = matching([split_unit(pattern)[0] for pattern in patterns], names, f"--{role}")
        roles = [role if name in chosen else old for name, old in zip(names, roles, strict=True)]
    return roles


def _counts_on(values: Series) -> bool:
    """Whether a column counts rows. A shuffled count is one too, which no beam position resembles."""
    steps = np.diff(values)
    steady = ((steps >= 0).all() and steps.any()) or (steps < 0).all()
    return bool(steady or (np.ptp(values) == len(steps) and (np.diff(np.sort(values)) == 1).all()))


def _turn_numbers(path: Path, axes: list[Column]) -> tuple[Series, float | None]:
    """Each row's turn, and the time from one to the next if an axis is in seconds."""
    axis = min(axes, key=lambda each: (not _TURN.search(each.name), each.unit in SECONDS_PER_UNIT))
    if np.isnan(axis.values).any():
        row = np.flatnonzero(np.isnan(axis.values))[0] + 1
        raise InputError(f"{path}: '{axis.name}' is empty in data row {row}. Fill it in or remove the row.")
    rising = (np.diff(axis.values) > 0).all()
    order = slice(None) if rising else np.argsort(axis.values, kind="stable")
    ordered = axis.values[order]
    steps = np.diff(ordered)
    if not steps.all():
        raise InputError(
            f"{path}: '{axis.name}' has the value {ordered[np.argmin(steps)]:g} more than once. Save one row "
            "a turn with a column for each monitor, and the axis with all its digits."
        )
    if _TURN.search(axis.name) and (axis.values % 1 == 0).all():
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
        turns = np.empty(len(ordered))
        turns[order] = np.append(0.0, np.cumsum(counts, out=counts))
    timed = next((each for each in axes if each.unit.lower() in SECONDS_PER_UNIT), None)
    span_s = np.ptp(timed.values) * SECONDS_PER_UNIT[timed.unit.lower()] if timed else None
    return turns, None if span_s is None else float(span_s / np.ptp(turns))


def _common_unit(path: Path, positions: list[Column], notes: list[str]) -> tuple[str, list[float]]:
    stated = list(dict.fromkeys(each.unit for each in positions if each.unit)) or [""]
    if stated[0] and (bare := [each.name for each in positions if not each.unit]):
        notes.append(
            f"{', '.join(bare[:10])}: no unit is stated, so that of the other positions was assumed."
        )
    if len(stated) == 1:
        return stated[0].lower() if stated[0].lower() in MM_PER_UNIT else stated[0], [1.0] * len(positions)
    for common, scales in zip(("mm", "V"), _SCALES, strict=True):
        if all(each.unit.lower() in scales for each in positions):
            return common, [scales[each.unit.lower()] for each in positions]
    raise InputError(
        f"{path}: the positions' units differ: {stated}. State one for each, or choose with --x."
    )
