"""Whether the rows in a folder are those of the sweep that is asked for."""

import hashlib
import json
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from twin.formatting import flatten
from twin.models.errors import InputError
from twin.output import release
from twin.results.inputs import changed, function_digest, scenario_digests, value_digests
from twin.scenario import Scenario
from twin.studies.jobs import Job, as_cell
from twin.studies.journal import Identity, Journal, Row
from twin.studies.plan import Plan

_RELEASE = "the release"
_SAME_NUMBER = 1e-6
_OF_THE_BUILD = ("rtl.",)


def identity_of(scenario: Scenario, plan: Plan, job: str | Job, engine: str | None) -> Identity:
    points = json.dumps(asdict(plan), default=str)
    identity: Identity = {key: json.dumps(value) for key, value in flatten(scenario.values()).items()}
    identity |= {
        "the set of points": hashlib.sha256(points.encode()).hexdigest(),
        "the job": job if isinstance(job, str) else function_digest(job),
        "the engine": engine or scenario.engine,
        _RELEASE: release(),
        **scenario_digests(scenario),
    }
    for key, values in plan.grid.items():
        for value in values:
            if not isinstance(value, int | float) and (named := value_digests(key, value)):
                identity |= named
                # These files may name further ones, as HDL does.
                with suppress(InputError):
                    further = scenario_digests(scenario.with_values({key: value}))
                    identity |= {f"{name} with {key} = {value}": each for name, each in further.items()}
    return identity


def take_up(
    journal: Journal, identity: Identity, plan: Plan, evaluate: Callable[[int], Row], folder: Path | None
) -> None:
    """Make the journal that of this sweep, or refuse. `evaluate` works out the row of a point."""
    stored = journal.identity
    if stored == identity:
        return
    if not journal.finished():
        journal.adopt(identity)
        return
    if stored.get(_RELEASE) == identity[_RELEASE]:
        difference = changed(stored, identity)
    else:
        # Another release has other keys and may compute otherwise, so its rows have to show that they belong.
        shared = {name: value for name, value in stored.items() if name in identity and name != _RELEASE}
        difference = changed(shared, {name: identity[name] for name in shared})
        difference = difference or _irreproducible(journal, plan, evaluate)
    if difference:
        raise InputError(
            f"--out {folder}: this holds another sweep, in which {difference} differs. Repeat that sweep's command "
            "with its files to resume it, or name a new folder."
        )
    # What counts as GO depends on the release, so each verdict is reached again.
    journal.adopt(identity, [row.point for row in journal.rows() if {"passed", "verdict"} & {*row.keys}])


def _irreproducible(journal: Journal, plan: Plan, evaluate: Callable[[int], Row]) -> str | None:
    """Checks the settings of every row, and runs the first, the middle and the last again."""
    good, first = [], None
    for row in journal.rows():
        values, first = row.as_dict(), first or row
        if row.point >= len(plan):
            return "the set of points"
        for key, value in plan.point(row.point).items():
            if values.get(key) not in (as_cell(value), str(as_cell(value))):
                return f"{key} at point {row.point}"
        if "error" not in values:
            good.append(row.point)
    chosen = {good[0], good[len(good) // 2], good[-1]} if good else {first and first.point}
    for row in journal.rows():
        if row.point in chosen and (name := _other_number(row.as_dict(), evaluate(row.point).as_dict())):
            return f"{name} at point {row.point}"
    return None


def _other_number(stored: dict[str, object], fresh: dict[str, object]) -> str | None:
    if ("error" in stored) != ("error" in fresh):
        return "the error"
    if ("passed" in stored) != ("passed" in fresh) or ("episodes" in stored) != ("episodes" in fresh):
        return "the job"
    for key, value in stored.items():
        other = fresh.get(key)
        if isinstance(value, bool) or key.startswith(_OF_THE_BUILD):
            continue
        if isinstance(value, int | float) and isinstance(other, int | float):
            if not math.isclose(value, other, rel_tol=_SAME_NUMBER):
                return key
        elif key in ("scenario", "engine") and value != other:
            return f"the {key}"
    return None
