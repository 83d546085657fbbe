"""The settings to try first on shift. Each has been run."""

import shlex
from collections.abc import Iterator
from contextlib import suppress

from twin.formatting import Summary, readable
from twin.models.errors import InputError, SimulationError
from twin.results.criteria import criteria_of
from twin.results.trial import Changes, OutOfTime, Trial
from twin.results.verdict import missed_by, why_not_judged


def suggestions(trial: Trial, fifos: Summary) -> Summary:
    """What each candidate misses, and its main figures. `fifos` is that of the timing budget."""
    rows, complete, compared = [], False, criteria_of(trial.scenario).compared
    with suppress(OutOfTime):
        for label, changes in _candidates(trial, fifos):
            with suppress(InputError, SimulationError):
                tried = trial.on(trial.scenario.with_values(changes))
                run = tried.run()
                scores = {key: run.summary.get(key) for key in compared}
                missed = missed_by(run, tried, thorough=True)
                row = {"what": label, "set": dict(changes), "missed": missed}
                rows.append(
                    row | {"hardware_only": bool(trial.hardware_only or why_not_judged(run))} | scores
                )
        complete = True
    return {"tried": rows, "complete": complete}


def as_options(changes: Changes) -> str:
    """Ready to be pasted into a command."""
    return " ".join(f"--set {shlex.quote(f'{key}={readable(value)}')}" for key, value in changes.items())


def _candidates(trial: Trial, fifos: Summary) -> Iterator[tuple[str, Changes]]:
    yield "As it is", {}
    deeper = {
        each["key"]: each["advised_depth"]
        for each in fifos.values()
        if (each["advised_depth"] or 0) > each["depth"]
    }
    if deeper:
        yield "Deeper FIFOs", deeper
    for label, changes in criteria_of(trial.scenario).candidates(trial):
        yield label, deeper | dict(changes)
