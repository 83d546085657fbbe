"""Who wrote each value, and what follows from that: nothing given is ignored, and nothing inherited misleads."""

from __future__ import annotations

import math
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Literal

from twin.formatting import Summary, flatten
from twin.scenarios import BUNDLED_FOLDER

Author = Literal["preset", "user", "listing"]
"""A listing is a complete file that the twin wrote, with every key in it whether it is used or not."""

OVERRIDE = "given: --set"

_SCALING_LAWS = {
    "energy_spread": {"energy_gev": 1.0, "bending_radius_m": -0.5},
    "longitudinal_damping_ms": {
        "energy_gev": -3.0,
        "bending_radius_m": 1.0,
        "harmonic_number": 1.0,
        "rf_frequency_mhz": -1.0,
    },
}
"""Exponents in a ring of equal dipoles (Sands, SLAC-121, chapters 4 and 5). The loss in a turn goes as E^4 / radius,
and the damping time as the turn's length times the energy over that loss."""
_GUESSED_OR_READ = ("published", "derived", "assumed")


class Origin(str):
    """The text of an origin, which remembers its author, and how late the value was written."""

    author: Author = "user"
    layer: int = 0
    """Each file lies above those that it extends, and each set of overrides above all before it."""

    @classmethod
    def of(cls, text: str, author: Author, layer: int) -> Origin:
        origin = cls(text)
        origin.author, origin.layer = author, layer
        return origin


def is_preset(origin: str) -> bool:
    """Whether the value came with the twin."""
    if not isinstance(origin, Origin):
        return False
    return origin.author == "preset" or (origin.author == "listing" and _is_of_a_preset(origin))


def _is_of_a_preset(text: str) -> bool:
    """A listing keeps only the text of each origin, and users too derive values or cite them."""
    return text.startswith(_GUESSED_OR_READ) and text in _texts_of_the_presets()


@cache
def _texts_of_the_presets() -> frozenset[object]:
    files = (tomllib.loads(path.read_text(encoding="utf-8")) for path in BUNDLED_FOLDER.rglob("*.toml"))
    stated = (text for each in files for text in flatten(each.get("origins", {})).values())
    return frozenset({"assumed: the default", *stated})


def layer_given(origin: str | None) -> int:
    """The layer in which the user wrote a value, or -1 if it is not the user's."""
    return origin.layer if isinstance(origin, Origin) and origin.author == "user" else -1


def is_override(origin: str | None) -> bool:
    """Whether the user gave the value with `--set` or its like in Python, and not in a file."""
    return layer_given(origin) >= 0 and origin == OVERRIDE


def next_layer(origins: Mapping[str, str]) -> int:
    return 1 + max((each.layer for each in origins.values() if isinstance(each, Origin)), default=0)


def scaled_machine(older: Summary, newer: Summary) -> Iterator[tuple[str, float, str]]:
    """The key, value and origin of what radiation fixes, where `newer` changes its causes and not the value."""
    for key, exponents in _SCALING_LAWS.items():
        causes = [name for name in exponents if name in newer and newer[name] != older.get(name)]
        numbers = [older.get(key), *(table.get(name) for name in causes for table in (older, newer))]
        # What is no sensible number is left for the validation to name.
        if causes and key not in newer and all(map(_is_positive, numbers)):
            factor = math.prod((newer[name] / older[name]) ** exponents[name] for name in causes)
            before = ", ".join(f"{name} = {older[name]:g}" for name in causes)
            yield key, older[key] * factor, f"derived: scaled from {older[key]:g} at {before}"


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and 1e-30 < value < 1e30
