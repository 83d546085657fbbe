"""A sweep's result: its table, and the files that hold it."""

import re
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pandas as pd

from twin.formatting import Summary, to_json
from twin.output import replacing, write_text
from twin.scenario import Scenario
from twin.studies.journal import Journal
from twin.studies.plan import Plan
from twin.studies.sweep_headline import sweep_headline

# Where commas are decimal marks, a spreadsheet begins a cell after each semicolon, quoted or not.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=\s*[=+\-@])")
_UNFAIR = "fair_test.failed"


@dataclass
class Sweep:
    scenario: Scenario
    plan: Plan
    table: pd.DataFrame
    """A row for each point: its number, the varied keys, `error`, and every single value of its summary."""
    metrics: list[list[str]]
    """Those of each plot."""
    resumed: int
    """Points that were finished before."""

    @property
    def failed(self) -> int:
        return int(self.table["error"].notna().sum())

    @property
    def no_go(self) -> int:
        return int(self.table["passed"].eq(False).sum()) if "passed" in self.table else 0

    @property
    def summary(self) -> Summary:
        return {
            "scenario": self.scenario.name,
            "points": len(self.table),
            "resumed": self.resumed,
            "failed": self.failed,
            "no_go": self.no_go,
            "rows": self.brief_rows(),
        }

    def unfair(self, metric: str) -> int:
        """The points at which this metric does not count, as they fail the fair test."""
        judged = metric.endswith("attenuation") and _UNFAIR in self.table
        return int(self.table[_UNFAIR].fillna("").ne("").sum()) if judged else 0

    def brief_rows(self, most: int | None = None) -> list[Summary]:
        """The varied keys, the metrics and what went wrong, with None for what is missing."""
        names = [*self.plan.keys, *chain(*self.metrics)]
        names += [_UNFAIR] * any(map(self.unfair, names)) + ["error"] * bool(self.failed)
        brief = self.table[list(dict.fromkeys(names))].iloc[:most]
        return list(brief.astype(object).where(brief.notna(), None).to_dict("records"))


def table_of(journal: Journal, plan: Plan) -> pd.DataFrame:
    """Column by column, so that the memory holds the table about once and not once for each step."""
    pieces: dict[str, list[pd.Series]] = {name: [] for name in ("point", *plan.keys, "error")}
    for keys, rows in journal.parts():
        columns = dict(zip(keys, zip(*rows, strict=True), strict=True))
        points = pd.Index(columns["point"])
        for name, values in columns.items():
            # An empty piece has no say in the type of its column.
            is_empty = values.count(None) == len(values)
            pieces.setdefault(name, []).extend([] if is_empty else [pd.Series(values, points)])
    order = pd.Index(pd.concat(pieces["point"]).sort_values())

    def joined(name: str) -> pd.Series:
        column = pd.concat(found) if (found := pieces.pop(name)) else pd.Series(dtype=float)
        return column.reindex(order).infer_objects().reset_index(drop=True)

    names = sorted(pieces, key=lambda name: name.startswith("blocks.") and name not in plan.keys)
    return pd.DataFrame({name: joined(name) for name in names}, copy=False)


def save_sweep(result: Sweep, folder: Path) -> None:
    from twin.results.page import render
    from twin.studies.reports.sweep import sweep_sections

    table = result.table
    worded = {name: table[name].map(_as_text) for name in table.select_dtypes(exclude=["number", "bool"])}
    with replacing(folder / "table.csv") as partial:
        table.assign(**worded).rename(columns=_as_text).to_csv(partial, index=False, encoding="utf-8")
    write_text(folder / "summary.json", to_json(result.summary))
    sections = [sweep_headline(result).section(), *sweep_sections(result)]
    page = render(f"Sweep of {result.scenario.name}", sections, result.scenario.description)
    write_text(folder / "report.html", page)


def _as_text(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    return _FORMULA_START.sub(r"\1'", cell) if isinstance(cell, str) else cell
