"""A scenario over many settings, as one table."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import chain
from pathlib import Path

from twin.engines import ENGINES
from twin.models.errors import InputError, suggest
from twin.progress import progress_bar
from twin.results.analysis import analysis_of
from twin.results.criteria import criteria_of
from twin.scenario import Scenario, load
from twin.studies.checking import expectations_of
from twin.studies.jobs import JOBS, Job, evaluate
from twin.studies.journal import open_journal
from twin.studies.plan import Plan, make_plan
from twin.studies.resuming import identity_of, take_up
from twin.studies.sweep_table import Sweep, save_sweep, table_of

_MOST_QUICK_S = 2.0
"""About what a local cluster needs to start."""
_SIZES = ("episode.", "beam.particles", "resampling.", "gate.trigger_turn", "plugins")
"""If one of these varies, the first point says nothing of how long the others take."""
_MOST_PROBED_POINTS = 200
_MOST_OWN_METRICS = 4


def sweep(
    scenario: Scenario | str | Path,
    vary: Mapping[str, object] | None = None,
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
    """Run a scenario at every combination of some settings.

    Example:
        table = twin.sweep("betatron-fir", {"controller.gain": [0.1, 0.2]}, seeds=2).table

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario.
        vary: For each dotted key a list of values, or text as for --vary.
        job: "run", "check", "train", or a function of a scenario and the engine that returns a dict.
        seeds: How often each point is repeated with another seed.
        draws: How often the keys that follow a random law are drawn.
        engine: By default the scenario's.
        metrics: The summary keys to print and plot. "a,b" share a plot.
        workers: The number of local processes.
        scheduler: The address of a Dask cluster, in place of local processes.
        out: A folder for the table and the report. The same call resumes there.
        progress: Called with the number of finished points and their total.
    """
    scenario, folder = load(scenario), Path(out) if out else None
    plan = make_plan(scenario, vary or {}, draws, seeds)
    groups = [[name.strip() for name in group.split(",")] for group in metrics]
    example = _check_request(scenario, plan, job, engine)
    work = partial(evaluate, JOBS[job] if isinstance(job, str) else job, scenario, engine)
    with (
        open_journal(folder) as journal,
        progress_bar(len(plan), "point", f"Sweeping {scenario.name}") as bar,
        ExitStack() as cluster,
        ThreadPoolExecutor(1) as background,
    ):
        if folder:
            identity = identity_of(scenario, plan, job, engine)
            take_up(
                journal, identity, plan, lambda number: work([(number, plan.point(number))])[0][0], folder
            )
        finished = journal.finished()
        bar.done = len(finished)
        if left := len(plan) - len(finished):
            # A cluster's workers have their own.
            if not scheduler:
                _require_simulator(example, engine)
            points = ((number, plan.point(number)) for number in range(len(plan)) if number not in finished)
            if scheduler or workers is not None or not _is_quick(example, plan, job, engine, left):
                from twin.studies.cluster import connected, finished_rows

                batches = finished_rows(
                    cluster.enter_context(connected(scheduler, workers, left)), work, points, left
                )
            else:
                batches = (work([point])[0] for point in points)
            # A misspelt metric shows at the first good row, not after hours.
            unchecked = [] if _varies_a_kind(plan) else list(chain(*groups))
            for rows in batches:
                journal.add(rows)
                if "error" not in rows[0].keys:
                    _check_metrics(unchecked, rows[0].keys)
                    unchecked = []
                bar.update(len(rows))
                if progress:
                    progress(bar.done, len(plan))
            # Workers take a second to stop, in which the table can be made.
            background.submit(cluster.close)
        bar.note = "making the table"
        table = table_of(journal, plan)
        if table["error"].isna().any():
            _check_metrics(chain(*groups), table.columns)
        usual = _usual_metrics(example, plan, list(table))
        shown = [group for group in groups if set(group) <= set(table)] or [[name] for name in usual]
        result = Sweep(scenario, plan, table, shown, len(finished))
        if folder:
            save_sweep(result, folder)
    return result


def _is_quick(example: Scenario, plan: Plan, job: str | Job, engine: str | None, points: int) -> bool:
    """Whether these points are done sooner in this process. A user's code might take it down."""
    return (
        job == "run"
        and (engine or example.engine) == "compiled"
        and not (example.plugins or _varies_a_kind(plan))
        and not any(key.startswith(_SIZES) for key in plan.keys)
        and points * analysis_of(example).expected_s(example) <= _MOST_QUICK_S
    )


def _usual_metrics(example: Scenario, plan: Plan, columns: list[str]) -> list[str]:
    """What is printed and plotted unless metrics are named. Of a job of the user's, its first figures."""
    usual = ("passed", "verdict", *criteria_of(example).swept, "latency_ns.max", "dropped")
    figures = [name for name in columns if name not in ("point", "error", *plan.keys)]
    return [name for name in usual if name in columns] or figures[:_MOST_OWN_METRICS]


def _varies_a_kind(plan: Plan) -> bool:
    """Then points may differ in the keys that they have."""
    return any(key.endswith(".kind") or isinstance(values[0], dict) for key, values in plan.grid.items())


def _check_request(scenario: Scenario, plan: Plan, job: str | Job, engine: str | None) -> Scenario:
    """What would fail at every point is bad input, not a table of errors. Returns a valid point's scenario."""
    if isinstance(job, str) and job not in JOBS:
        raise InputError(f"There is no job '{job}'. {suggest(job, JOBS)}")
    if engine and engine not in ENGINES:
        raise InputError(f"There is no engine '{engine}'. {suggest(engine, ENGINES)}")
    if job == "check" and not any(key.startswith("expect.") for key in plan.keys):
        expectations_of(scenario)
    of_the_hdl = [key for key in plan.keys if key.startswith("rtl.")]
    if of_the_hdl and not engine and scenario.with_values(plan.point(0)).engine != "rtl":
        raise InputError(f"--vary {of_the_hdl[0]} would have no effect. Add --engine rtl, or take it out.")
    refusals, count = [], min(len(plan), _MOST_PROBED_POINTS)
    for probe in range(count):
        try:
            return scenario.with_values(plan.point(probe * (len(plan) - 1) // max(count - 1, 1)))
        except InputError as error:
            refusals.append(str(error))
    if count == len(plan) or all(re.search("no such key|would have no effect", each) for each in refusals):
        raise InputError(refusals[0].replace("(--set)", "(--vary)"))
    return scenario


def _require_simulator(scenario: Scenario, engine: str | None) -> None:
    if (engine or scenario.engine) == "rtl":
        from twin.cosim.engine import require_tools

        require_tools(scenario)


def _check_metrics(metrics: Iterable[str], columns: Iterable[str]) -> None:
    names = list(columns)
    for metric in metrics:
        if metric not in names:
            raise InputError(f"--metric {metric}: the summary has no such quantity. {suggest(metric, names)}")
