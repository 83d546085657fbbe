"""A population of policies or settings, as one table of scores."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pandas as pd

from twin.controllers.policy import PolicyController
from twin.formatting import Summary
from twin.learning.tasks import EVALUATION_EPISODE, without_noise
from twin.models.errors import InputError, SimulationError
from twin.models.network import Network
from twin.models.part import Policy, Setup
from twin.progress import progress_bar
from twin.results.criteria import criteria_of
from twin.results.population import run_all
from twin.results.quantities import quantities
from twin.results.running import Run
from twin.scenario import Scenario, load

Candidate = str | Path | Network | Policy | Mapping[str, object]
MOST_RUNS = 10**7
_MEMBERS_IN_A_TASK = 32


class _Member(NamedTuple):
    scenario: Scenario
    policy: Policy | None


def evaluate(
    scenario: Scenario | str | Path,
    policies: Iterable[Candidate] | Mapping[str, Candidate],
    *,
    episodes: int = 1,
    scheduler: str | None = None,
) -> pd.DataFrame:
    """Run many policies or settings on the same episodes, and return a table with a row for each.

    Example:
        table = twin.evaluate("betatron-fir", [{"controller.gain": gain} for gain in (0.1, 0.2, 0.4)])
        print(table.sort_values("score")[["score", "damping_rate_per_turn"]])

    `score` is what the beam's criteria minimise: 1 for the free beam, and less for a better one. A low score is no
    verdict, so give the winner to `twin.check`.

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario.
        policies: A list, or a dictionary by name. Each is a weights file, a network, or a dictionary of dotted
            keys as for `--set`.
        episodes: `score` is the mean over so many, and the other columns are the summary of the worst of them.
        scheduler: The address of a Dask cluster to run on, in place of this computer's cores.
    """
    base = load(scenario)
    if isinstance(policies, str) or not isinstance(policies, Iterable):
        policies = [policies]
    named = list(policies.items()) if isinstance(policies, Mapping) else list(enumerate(policies))
    if not (isinstance(episodes, int) and 1 <= episodes * len(named) <= MOST_RUNS):
        raise InputError(
            f"{len(named)} policies and episodes = {episodes!r}: give at least one of each, and at most "
            f"{MOST_RUNS:,} runs in all."
        )
    members = [_member(base, name, candidate) for name, candidate in named]
    rows = _on_cluster(scheduler, members, episodes) if scheduler else _rows(members, episodes)
    table = []
    with progress_bar(len(members), "candidate", f"Evaluating {base.name}") as bar:
        for (_, candidate), row in zip(named, rows, strict=True):
            table.append(_described(candidate) | row)
            bar.update()
    return pd.DataFrame(table, pd.Index([name for name, _ in named], name="policy"))


def _member(scenario: Scenario, name: object, candidate: Candidate) -> _Member:
    try:
        if isinstance(candidate, Mapping):
            return _Member(scenario.with_values(candidate), None)
        if not isinstance(candidate, str | Path | Network | Policy):
            raise InputError(
                f"it is {candidate!r:.60}. Give a list of weights files, networks or dictionaries such as "
                "{'controller.gain': 0.2}."
            )
        controller = scenario.ring("A policy").controller
        if not isinstance(controller, PolicyController):
            raise InputError(f"controller.kind = '{controller.kind}' runs no network. Use 'mlp' or 'gru'.")
        if isinstance(candidate, str | Path):
            loaded = scenario.with_values({"controller.weights": str(candidate)})
            Setup(loaded).table("controller", PolicyController).stored_network()
            return _Member(loaded, None)
        policy = candidate if isinstance(candidate, Policy) else without_noise(candidate)
        if (outputs := policy.network.widths[-1]) != controller.actions:
            raise InputError(f"the network has {outputs} outputs, but this loop takes {controller.actions}.")
        return _Member(scenario, policy)
    except InputError as error:
        raise InputError(f"policies[{name!r}]: {error}") from None


def _described(candidate: Candidate) -> Summary:
    if isinstance(candidate, Mapping):
        return dict(candidate)
    return {"controller.weights": str(candidate)} if isinstance(candidate, str | Path) else {}


def _rows(members: Sequence[_Member], episodes: int) -> Iterator[Summary]:
    numbers = range(EVALUATION_EPISODE, EVALUATION_EPISODE - episodes, -1)
    runs = run_all(Setup(each.scenario, number, policy=each.policy) for each in members for number in numbers)
    for _ in members:
        rows = [_row(next(runs)) for _ in numbers]
        worst = max(rows, key=lambda row: -math.inf if math.isnan(row["score"]) else row["score"])
        yield worst | {"score": fmean(row["score"] for row in rows)}


def _row(run: Run) -> Summary:
    figures = quantities({key: value for key, value in run.summary.items() if key != "blocks"})
    return {"score": criteria_of(run.scenario).score(run)} | figures


def _listed_rows(members: Sequence[_Member], episodes: int) -> list[Summary]:
    return list(_rows(members, episodes))


def _on_cluster(scheduler: str, members: list[_Member], episodes: int) -> Iterator[Summary]:
    from twin.studies.cluster import connected

    with connected(scheduler, None, len(members)) as client:
        workers = max(sum(client.nthreads().values()), 1)
        size = min(_MEMBERS_IN_A_TASK, -(-len(members) // workers))
        # Bound beforehand, as Dask would search the members for tasks of its own.
        tasks = [
            partial(_listed_rows, members[first : first + size], episodes)
            for first in range(0, len(members), size)
        ]
        try:
            for future in [client.submit(task, pure=False) for task in tasks]:
                yield from future.result()
        except (InputError, SimulationError):
            raise
        except Exception as error:
            raise InputError(
                f"The cluster failed ({type(error).__name__}: {error}). Check that its workers can import the twin."
            ) from error
