"""What a worker does for each point of a sweep."""

import json
import time
from collections.abc import Callable
from functools import lru_cache

from pydantic_core import to_json

from twin.formatting import Summary
from twin.models.errors import InputError, SimulationError
from twin.results.quantities import quantities, run_quantities
from twin.results.running import run
from twin.scenario import Scenario
from twin.studies.checking import check
from twin.studies.journal import Row

Job = Callable[[Scenario, str | None], Summary]
"""From a point's scenario and the engine to a summary."""
Points = list[tuple[int, Summary]]
_SINGLE = (int, float, str)


def _run(scenario: Scenario, engine: str | None) -> Summary:
    return run_quantities(run(scenario, engine))


def _check(scenario: Scenario, engine: str | None) -> Summary:
    result = check(scenario, engine, advise=False)
    if result.broke:
        raise SimulationError(result.broke)
    assert result.run
    outcome = {"passed": result.passed, "verdict": result.verdict, "missed": " ".join(result.missed) or None}
    return outcome | result.studied | run_quantities(result.run) | {"evidence": result.summary["evidence"]}


def _train(scenario: Scenario, engine: str | None) -> Summary:
    from twin.learning.training import train

    return train(scenario, engine).summary


JOBS: dict[str, Job] = {"run": _run, "check": _check, "train": _train}


def evaluate(job: Job, scenario: Scenario, engine: str | None, points: Points) -> tuple[list[Row], float]:
    """Each point's row, and the seconds that they took together."""
    start, rows = time.perf_counter(), []
    for number, values in points:
        try:
            results = job(scenario.with_values(values), engine)
            results = results if job is _run else quantities(results)
        except (InputError, SimulationError) as error:
            results = {"error": str(error)}
        except Exception as error:
            # A user's job or block can raise anything, and the other points must still run.
            results = {"error": f"{type(error).__name__}: {error}"}
        rows.append(encoded_row(number, values, results))
    return rows, time.perf_counter() - start


def as_cell(setting: object) -> object:
    """A setting as the table holds it: lists and tables become text."""
    return json.dumps(setting, default=str) if isinstance(setting, list | tuple | dict) else setting


def encoded_row(number: int, values: Summary, results: Summary) -> Row:
    """Lists are left out of the results."""
    row: Summary = {
        key: value for key, value in results.items() if value is None or isinstance(value, _SINGLE)
    }
    row |= {key: as_cell(value) for key, value in values.items()}
    row["point"] = number
    return Row(number, _shared(tuple(row)), to_json(list(row.values()), inf_nan_mode="null", fallback=str))


@lru_cache(maxsize=16)
def _shared(keys: tuple[str, ...]) -> tuple[str, ...]:
    """One object for equal keys, so that a batch carries them once."""
    return keys
