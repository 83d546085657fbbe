"""One self-contained HTML page from sections of text, plots and tables. All text is escaped."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from twin.formatting import readable

# Matplotlib takes longer to import than most runs take, so only the functions that draw import it.
if TYPE_CHECKING:
    from matplotlib.figure import Figure

# A name with dollar signs in it must stay text, not become a formula.
_STYLE: dict[Any, Any] = {"text.parse_math": False, "font.size": 10, "axes.grid": True, "grid.alpha": 0.3}
_MOST_POINTS = 4000

Series = NDArray[np.integer] | NDArray[np.floating]


@dataclass(frozen=True)
class Table:
    """Of a report, as in `Table(["Plane", "Tune"], [("x", 0.228), ("y", 0.192)])`."""

    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    folded: bool = False
    """Show it only on request."""
    beside: bool = False
    """Set it next to its neighbours, where the screen is wide enough."""


@dataclass(frozen=True)
class Section:
    """Of a report, as in `Section("Orbit", "The mean of each turn.", [figure], [table])`."""

    title: str
    text: str = ""
    figures: Sequence[Figure] = field(default_factory=list)
    tables: Sequence[Table] = field(default_factory=list)
    banner: str = ""
    """The answer in one sentence, above all else."""
    verdict: str = ""
    """Colours the banner."""
    cards: Sequence[tuple[str, str, str]] = ()
    """Figures in large type, each a label, a value and a unit."""


def new_figure(rows: int = 1, columns: int = 1, height_in: float = 3.4, **options: Any) -> tuple[Figure, Any]:
    """A Matplotlib figure and its axes, in the reports' style.

    Example:
        figure, (above, below) = new_figure(2, sharex=True)

    Args:
        rows: Of panels.
        columns: Of panels.
        height_in: The figure is 9 inches wide.
        options: For Matplotlib's `subplots`.
    """
    import matplotlib
    from matplotlib.figure import Figure

    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=(9, height_in), layout="constrained")
        return figure, figure.subplots(rows, columns, **options)


def thinned(x: Series | range, y: Series) -> tuple[Series, Series]:
    """A long series cut down to the lowest and highest value of each stretch, which plots the same."""
    stretch = 2 * len(y) // _MOST_POINTS
    if stretch < 3:
        return np.asarray(x), y
    starts = np.arange(0, len(y), stretch)
    extremes = np.column_stack([np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts)])
    return np.repeat(x[::stretch], 2), extremes.ravel()


def render(title: str, sections: Iterable[Section], lead: str = "") -> str:
    import jinja2
    import matplotlib

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(png=_png_address, readable=readable)
    template = files("twin.results").joinpath("page.html").read_text(encoding="utf-8")
    with matplotlib.rc_context(_STYLE):
        return environment.from_string(template).render(title=title, lead=lead, sections=list(sections))


def _png_address(figure: Figure) -> str:
    from matplotlib.text import Text
    from matplotlib.ticker import LogFormatter, LogLocator

    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        # The usual labels of a logarithmic axis are formulas.
        if isinstance(axis.get_major_formatter(), LogFormatter):
            low, high = sorted(axis.get_view_interval())
            axis.set_major_formatter("{x:,.7g}")
            axis.set_minor_formatter("{x:,.7g}" if high < 10 * low else "")
            if 4 * low < high < 10 * low:
                axis.set_minor_locator(LogLocator(subs=(2, 3, 5)))
    for text in figure.findobj(Text):
        text.set_parse_math(False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return "data:image/png;base64," + base64.b64encode(picture.getvalue()).decode()
