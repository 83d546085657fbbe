"""Templates, and numbers as source text."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import jinja2
import numpy as np
from numpy.typing import ArrayLike

from twin.formatting import Summary

LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Files:
    """What a target makes of a design."""

    texts: Mapping[str, str]
    controller: Mapping[str, object]
    """The table that runs them."""
    figures: Summary = field(default_factory=dict)
    notes: Sequence[str] = ()
    too_slow: str = ""
    """If the code cannot take a sample at every step: by how much, and the remedy."""


def literal(value: float) -> str:
    """The shortest text that C reads as this float32. An infinite limit becomes the largest number."""
    return f"{np.float32(np.clip(value, -LARGEST, LARGEST))!s}f"


def literals(values: ArrayLike) -> str:
    """The lines of an array's initialiser."""
    text = " ".join(f"{literal(value)}," for value in np.ravel(values).tolist())
    return textwrap.fill(text, 110, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)


def lines_of(values: ArrayLike) -> str:
    """A number on each line, as in a PLIO file of 32 bits."""
    return "".join(f"{value!s}\n" for value in np.ravel(values))


def render(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"literal": literal, "literals": literals}
    return environment
