"""CMA-ES over a controller's numbers, with each generation run as one population."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cmaes import CMA, SepCMA

from twin.formatting import Summary
from twin.learning.checkpoint import check_same_settings, opening_checkpoint, stored_settings
from twin.learning.ranges import at_point, points_of, scattered
from twin.learning.tasks import without_noise
from twin.learning.tunables import Reals, Tunables
from twin.models.errors import InputError, SimulationError
from twin.models.part import Setup
from twin.results.criteria import criteria_of
from twin.results.inputs import changed, scenario_digests
from twin.results.population import run_all
from twin.results.storage import creating
from twin.scenario import RingScenario

BROKEN = 1e6
"""The score of a candidate that passes a key's bounds, or whose run breaks."""
_POINTS_IN_A_RANGE = 3
_MOST_WITH_FULL_COVARIANCE = 100
"""More numbers would need more generations to learn their covariance than a search has."""
_MOST_STORED_NUMBERS = 10**8


class Generation(NamedTuple):
    candidates: Reals
    """A row for each, in the steps of `Tunables`."""
    scores: Reals


class Evolution:
    """Its whole state is the candidates and their scores, which a checkpoint tells the optimiser again."""

    def __init__(self, asked: RingScenario, tunables: Tunables) -> None:
        self.asked, self.tunables = asked, tunables
        training, start = asked.training, tunables.scenario
        self.points = points_of(start, scattered(start), _POINTS_IN_A_RANGE)
        self._start_at_points = [at_point(start, point) for point in self.points]
        self._tuned_tables = {key.partition(".")[0] for key in tunables.keys}
        self._ranges_touch_tuned_tables = any(
            getattr(each, name) != getattr(start, name)
            for each in self._start_at_points
            for name in self._tuned_tables
        )
        strategy = CMA if tunables.size <= _MOST_WITH_FULL_COVARIANCE else SepCMA
        # The library needs two dimensions, so a single number gets an idle companion.
        self._optimiser = strategy(
            np.zeros(max(tunables.size, 2)), training.step_size, population_size=training.population
        )
        stored = training.episodes * self._optimiser.population_size * tunables.size
        if stored > _MOST_STORED_NUMBERS:
            raise InputError(
                f"training.episodes = {training.episodes:,}: all candidates together would have {stored:,} numbers, "
                f"and may have {_MOST_STORED_NUMBERS:,}. Search in stages, each from the scenario of the last."
            )
        self.generations: list[Generation] = []
        self._inputs = scenario_digests(asked)

    @property
    def mean(self) -> Reals:
        return np.array(self._optimiser.mean)

    def row(self, generation: int) -> Summary:
        candidates, scores = self.generations[generation]
        return {
            "episode": generation,
            "best_score": float(scores.min()),
            "median_score": float(np.median(scores)),
            "spread": math.sqrt(candidates.var(axis=0).mean()),
        }

    def advance(self) -> None:
        """All candidates of a generation meet the same noise, and each generation new noise."""
        generation = len(self.generations)
        self._optimiser.reseed_rng(Setup(self.asked, generation).seed("search") % 2**32)
        candidates = np.array([self._optimiser.ask() for _ in range(self._optimiser.population_size)])
        self._tell(candidates, self.scores(candidates, [generation]))

    def _tell(self, candidates: Reals, scores: Reals) -> None:
        self._optimiser.tell(list(zip(candidates, scores.tolist(), strict=True)))
        self.generations.append(Generation(candidates, scores))

    def scores(self, candidates: Reals, episodes: Sequence[int]) -> Reals:
        """Each one's mean over the episodes and over the points of the ranges."""
        members = [self._members(candidate, episodes) for candidate in candidates]
        criteria = criteria_of(self.asked)
        try:
            scores = iter([criteria.score(run) for run in run_all(each for own in members for each in own)])
        except SimulationError:
            if len(candidates) == 1:
                return np.array([BROKEN])
            # One broken run has stopped them all, so each candidate is tried alone.
            return np.concatenate([self.scores(each[None], episodes) for each in candidates])
        means = [np.mean([next(scores) for _ in own]) if own else BROKEN for own in members]
        return np.nan_to_num(means, nan=BROKEN, posinf=BROKEN)

    def _members(self, candidate: Reals, episodes: Sequence[int]) -> list[Setup]:
        """The runs that score a candidate. There are none if it passes a key's bounds."""
        try:
            scenario, network = self.tunables.at(candidate)
            loops = self._at_points(scenario)
            policy = without_noise(network) if network else None
            if not network:
                # Some bounds show only when the loop is built, and must not stop the others' runs.
                scenario.controller.build(Setup(scenario))
        except InputError:
            return []
        return [Setup(loop, episode, policy=policy) for loop in loops for episode in episodes]

    def _at_points(self, tuned: RingScenario) -> list[RingScenario]:
        if self._ranges_touch_tuned_tables:
            return [at_point(tuned, point) for point in self.points]
        # Swapping whole tables is much quicker than validating each scenario anew.
        tables = {name: getattr(tuned, name) for name in self._tuned_tables}
        return [each.model_copy(update=tables) for each in self._start_at_points]

    def save(self, path: Path) -> None:
        with creating(path, "search checkpoint") as file:
            file["scenario"], file["inputs"] = self.asked.to_toml(), json.dumps(self._inputs)
            file["candidates"], file["scores"] = map(np.array, zip(*self.generations, strict=True))

    def resume(self, path: Path) -> None:
        shape = (self._optimiser.population_size, self._optimiser.dim)
        with opening_checkpoint(path, "search checkpoint") as file:
            check_same_settings(path, stored_settings(file), self.asked)
            if difference := changed(json.loads(file["inputs"][()]), self._inputs):
                raise InputError(
                    f"{path} cannot be resumed, because {difference} has changed since it was written. Put that "
                    "back, or start a new search from its scenario.toml."
                )
            candidates, scores = file["candidates"], file["scores"]
            fits = candidates.shape[1:] == shape and scores.shape == candidates.shape[:2]
            if not (fits and candidates.nbytes <= path.stat().st_size):
                raise ValueError("its candidates do not fit this controller")
            for generation in zip(candidates[...], scores[...], strict=True):
                self._tell(*generation)
