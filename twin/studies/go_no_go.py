"""All that is worth knowing before beam time, gathered within a time limit."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from twin.formatting import Summary, to_json
from twin.output import write_text
from twin.progress import progress_bar
from twin.results.criteria import criteria_of
from twin.results.page import render
from twin.results.storage import creating, write_run
from twin.results.trial import OutOfTime, Trial
from twin.results.verdict import GO
from twin.scenario import RingScenario
from twin.studies.assumptions import decisive_assumptions
from twin.studies.budgeting import budget
from twin.studies.checking import Check
from twin.studies.margins import margins
from twin.studies.reports.go_no_go import go_no_go_sections
from twin.studies.risk import risks
from twin.studies.suggestions import suggestions

_RUNS_FOR_LIMITS = 40
"""The limits are only searched if there is time for so many runs, so that the other parts get their share."""


@progress_bar(doing="Writing the page")
def save_page(check: Check, folder: Path, budget_s: float) -> None:
    """The verdict goes first, so that it is safe whatever becomes of the rest."""
    write_text(folder / "summary.json", to_json(check.summary))
    if check.run:
        with creating(folder / "run.h5", "run") as file:
            write_run(file, check.run, check.run.summary)
        _study(check, budget_s)
        write_text(folder / "summary.json", to_json(check.summary))
    title = f"{check.verdict}: {check.scenario.name}"
    write_text(folder / "report.html", render(title, go_no_go_sections(check), check.scenario.description))


def _study(check: Check, budget_s: float) -> None:
    assert check.run
    scenario, studied = check.scenario, check.studied
    if scenario.engine != "rtl":
        studied["budget"] = budget(scenario, policy=check.policy)
    allowance = replace(check.allowance, deadline=time.monotonic() + budget_s)
    trial = replace(check.trial(), episode=check.episode, allowance=allowance)
    drawn = trial.on(Trial.repeating(check.run).scenario)
    if "limits" not in studied and check.verdict == GO:
        with suppress(OutOfTime):
            drawn.reserve(_RUNS_FOR_LIMITS)
            studied["limits"] = criteria_of(scenario).limits(drawn)
    fifos = studied.get("budget", {}).get("fifos", {})
    parts: dict[str, Callable[[], Summary]] = {
        "suggestions": lambda: suggestions(trial, fifos),
        "assumptions": lambda: decisive_assumptions(drawn),
    }
    # An expectation may have asked for some margins, and for all of the risk.
    if isinstance(scenario, RingScenario):
        parts["margins"] = lambda: margins(drawn, known=studied.get("margins"))
    if "risk" not in studied:
        parts["risk"] = lambda: risks(trial)
    end = allowance.deadline
    with progress_bar(len(parts), "part") as bar:
        for name, work in parts.items():
            # Each part gets an equal share of the time that is left.
            allowance.deadline = time.monotonic() + (end - time.monotonic()) / (len(parts) - bar.done)
            bar.doing = f"Working out the {name}"
            studied[name] = work()
            bar.update()
