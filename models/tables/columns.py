"""A table's columns, with the units in their headings."""

import re
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

MM_PER_UNIT = {
    "m": 1e3,
    "cm": 10.0,
    "mm": 1.0,
    "um": 1e-3,
    "µm": 1e-3,
    "μm": 1e-3,
    "micron": 1e-3,
    "nm": 1e-6,
}
SECONDS_PER_UNIT = dict.fromkeys(["s", "sec", "second", "seconds"], 1.0) | {
    "ms": 1e-3,
    "ns": 1e-9,
    "ps": 1e-12,
}
SECONDS_PER_UNIT |= dict.fromkeys(["us", "µs", "μs"], 1e-6)
_WORDS = "|".join(
    [*MM_PER_UNIT, *SECONDS_PER_UNIT, "[muµμ]?rad|deg|m[av]|volts?|counts|[kmgt]?(?:hz|ohms?|ω)"]
)
_UNIT = re.compile(rf"(?:{_WORDS}|v|a|a\.u\.|sequence|[-1#%])(?:/\w+)*", re.IGNORECASE)


@dataclass(frozen=True)
class Column:
    name: str
    values: NDArray[np.float64]
    unit: str = ""


@dataclass(frozen=True)
class Sheet:
    columns: list[Column]
    lines: NDArray[np.int32] | None = None
    """Of a text file: the line of each row, counted from 1."""
    titles: dict[int, str] = field(default_factory=dict)
    """The lines above the numbers. Those that gave the columns their names or units are in `headings` too."""
    headings: tuple[int, ...] = ()
    comment_lines: list[int] = field(default_factory=list)
    footer_line: int | None = None
    empty_columns: int = 0
    """How many were left out because they hold nothing."""


def is_unit(text: str) -> bool:
    return bool(_UNIT.fullmatch(text.strip("()[] ")))


def split_unit(heading: str) -> tuple[str, str]:
    """The name and the unit in a heading such as "x (mm)", "x [mm]", "x/mm" or "x_mm"."""
    for pattern in (
        r"\s*\[(.*)\]",
        r"\s*\(([^()]*)\)",
        rf"(?:\s*/\s*|_| in | )((?:{_WORDS})(?:/m)?)",
        r" ?/ ?(V.*)",
    ):
        if found := re.fullmatch(f"(.+?){pattern}", heading, re.IGNORECASE * ("V" not in pattern)):
            return found[1], found[2].strip()
    return heading, ""
