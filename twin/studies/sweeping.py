"""A scenario over many settings, as one table."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from twin.engines import ENGINES
from twin.models.errors import InputError, suggest
from twin.output import flatten, replacing, to_json, write_text
from twin.scenario import Scenario, load
from twin.studies.checking import expectations_of
from twin.studies.jobs import JOBS, Job, evaluate
from twin.studies.journal import Journal, open_journal
from twin.studies.plan import Plan, make_plan

HEADLINES = ("passed", "cost_vs_fir", "damping_rate_per_turn", "attenuation", "latency_ns.max", "dropped")
"""What is printed and plotted unless metrics are named, as far as the table has it."""
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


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
    def brief(self) -> pd.DataFrame:
        return self.table[
            [*dict.fromkeys([*self.plan.keys, *chain(*self.metrics)]), *(["error"] if self.failed else [])]
        ]

    @property
    def summary(self) -> dict[str, Any]:
        counts = {
            "points": len(self.table),
            "resumed": self.resumed,
            "failed": self.failed,
            "no_go": self.no_go,
        }
        rows = self.brief.astype(object).where(self.brief.notna(), None).to_dict("records")
        return {"scenario": self.scenario.name} | counts | {"rows": rows}


def sweep(
    scenario: Scenario | str | Path,
    vary: Mapping[str, Any] | None = None,
    *,
    job: str | Job = "run",
    seeds: int = 1,
    draws: int | None = None,
    engine: str | None = None,
    metrics: Sequence[str] = (),
    workers: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    progress: Callable[[int, int], object] | None = None,
) -> Sweep:
    """`vary` maps dotted keys to lists of values, or to text as for --vary.

    `job` is "run", "check", "train" or a function of a scenario and the engine that returns a dict. `out` gets the
    table and the report, and the same call resumes there. `progress` is told the points done and their total.
    """
    scenario, folder = load(scenario), Path(out) if out else None
    plan = make_plan(scenario, vary or {}, draws, seeds)
    groups = [[name.strip() for name in group.split(",")] for group in metrics]
    _check_request(scenario, plan, job, engine)
    fingerprint = _fingerprint(scenario, plan, job, engine)
    with (
        open_journal(folder, fingerprint) as journal,
        ExitStack() as cluster,
        ThreadPoolExecutor(1) as background,
    ):
        finished = journal.finished()
        if left := len(plan) - len(finished):
            from twin.studies.cluster import connected, finished_rows

            client = cluster.enter_context(connected(scheduler, workers, left))
            points = ((number, plan.point(number)) for number in range(len(plan)) if number not in finished)
            work = partial(evaluate, JOBS[job] if isinstance(job, str) else job, scenario, engine)
            # A misspelt metric shows at the first good row, not after hours.
            unchecked = [] if _varies_a_kind(plan) else list(chain(*groups))
            for rows in finished_rows(client, work, points, left):
                journal.add(rows)
                if "error" not in rows[0].keys:
                    _check_metrics(unchecked, rows[0].keys)
                    unchecked = []
                left -= len(rows)
                if progress:
                    progress(len(plan) - left, len(plan))
            # Workers take a second to stop, in which the table can be made.
            background.submit(cluster.close)
        table = _table(journal, plan)
        if table["error"].isna().any():
            _check_metrics(chain(*groups), table.columns)
        usual = [name for name in HEADLINES if name in table] or list(table)[len(plan.keys) + 2 :][:4]
        shown = [group for group in groups if set(group) <= set(table)] or [[name] for name in usual]
        result = Sweep(scenario, plan, table, shown, len(finished))
        if folder:
            _save(result, folder)
    return result


def _varies_a_kind(plan: Plan) -> bool:
    """Then points may differ in the keys that they have."""
    return any(key.endswith(".kind") or isinstance(values[0], dict) for key, values in plan.grid.items())


def _check_request(scenario: Scenario, plan: Plan, job: str | Job, engine: str | None) -> None:
    """What would fail at every point is bad input, not a table of errors."""
    if isinstance(job, str) and job not in JOBS:
        raise InputError(f"There is no job '{job}'. {suggest(job, JOBS)}")
    if engine and engine not in ENGINES:
        raise InputError(f"There is no engine '{engine}'. {suggest(engine, ENGINES)}")
    if job == "check" and not any(key.startswith("expect.") for key in plan.keys):
        expectations_of(scenario)
    unknown = []
    for number in (0, len(plan) - 1):
        try:
            scenario.with_values(plan.point(number))
        except InputError as error:
            unknown += [str(error)] if "no such key" in str(error) else []
    if len(unknown) == 2:
        raise InputError(unknown[0].replace("(--set)", "(--vary)"))


def _check_metrics(metrics: Iterable[str], columns: Iterable[str]) -> None:
    names = list(columns)
    for metric in metrics:
        if metric not in names:
            raise InputError(f"--metric {metric}: the summary has no such quantity. {suggest(metric, names)}")


def _fingerprint(scenario: Scenario, plan: Plan, job: str | Job, engine: str | None) -> str:
    """Of all that decides the rows, the contents of the files that are named included."""
    values = scenario.values()
    name = job if isinstance(job, str) else getattr(job, "__qualname__", type(job).__qualname__)
    identity = [version("kingfisher-twin"), values, asdict(plan), name, engine or scenario.engine]
    digest = hashlib.sha256(json.dumps(identity, default=str).encode())
    for value in [*flatten(values).values(), *plan.grid.values()]:
        for text in value if isinstance(value, list) else [value]:
            path = Path(re.sub(r"\.py:\w+$", ".py", text)) if isinstance(text, str) else text
            # Not Path.is_file, which raises for long text that is no name at all.
            if isinstance(path, Path) and os.path.isfile(path):  # noqa: PTH113
                with path.open("rb") as file:
                    digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _table(journal: Journal, plan: Plan) -> pd.DataFrame:
    parts = [pd.DataFrame(rows, columns=keys) for keys, rows in journal.parts()]
    table = pd.concat(parts).sort_values("point", ignore_index=True).infer_objects()
    first = ["point", *plan.keys, "error"]
    others = sorted(
        (name for name in table if name not in first), key=lambda name: name.startswith("blocks.")
    )
    return table.reindex(columns=first + others)


def _save(result: Sweep, folder: Path) -> None:
    from twin.reports.page import render
    from twin.reports.sweep import sweep_sections

    def as_text(cell: Any) -> Any:
        """A spreadsheet would run text that starts like a formula."""
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell

    table = result.table
    worded = {name: table[name].map(as_text) for name in table.select_dtypes(exclude=["number", "bool"])}
    with replacing(folder / "table.csv") as partial_file:
        table.assign(**worded).rename(columns=as_text).to_csv(partial_file, index=False, encoding="utf-8")
    write_text(folder / "summary.json", to_json(result.summary))
    page = render(f"Sweep of {result.scenario.name}", sweep_sections(result), result.scenario.description)
    write_text(folder / "report.html", page)
