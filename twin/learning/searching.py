"""A training by `training.algorithm = "cma"`: its start, its generations, and the choice of what to keep."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from twin.controllers.policy import PolicyController
from twin.formatting import Summary, flatten
from twin.learning.checkpoint import CHECKPOINT, checkpointing, claim_for_training
from twin.learning.design.starting import designed_network, designed_scenario
from twin.learning.evolution import BROKEN, Evolution
from twin.learning.ranges import Point, at_point, described
from twin.learning.tasks import EVALUATION_EPISODE, Judgement, judge, without_noise
from twin.learning.training import Training
from twin.learning.tunables import WEIGHTS, Reals, Tunables, Tuned
from twin.models.errors import InputError, SimulationError
from twin.models.network import Network
from twin.progress import progress_bar
from twin.results.analysis import analysis_of
from twin.results.criteria import Cause, Reading, criteria_of
from twin.results.headline import Headline
from twin.results.page import Section, Table, new_figure
from twin.results.quantities import quantities
from twin.results.report import settings_section, summary_section, timing_sections
from twin.results.running import run
from twin.results.trial import Trial
from twin.results.verdict import NO_GO, Assessment, assess, missed_by
from twin.scenario import RingScenario
from twin.scenario.loading import validated

_FINALISTS = 6
_FINAL_EPISODES = range(-2000, -2003, -1)
"""New to the search, whose best scores are partly luck, and apart from those of the verdict."""
_TRIED_FOR_A_GO = 3
_NO_NETWORK = Network(())


@dataclass
class Search(Training):
    """A finished search. Its `scenario` has the tuned numbers, and its networks have no layers if it runs none."""

    tuned: list[str]
    points: list[Point]
    """Of the ranges, the working point first."""
    start_score: float
    kept_score: float

    @cached_property
    @progress_bar(doing="Judging the controller")
    def judgement(self) -> Judgement:
        scenario = at_point(self.scenario, self.points[0])
        if self.policy:
            return judge(scenario, self.network, self.last_network)
        return Judgement({}, {"tuned controller": run(scenario, episode=EVALUATION_EPISODE)})

    @cached_property
    @progress_bar(doing="Reaching the verdict")
    def assessment(self) -> Assessment:
        """That of the working point, unless another point of the ranges is no-go."""
        first = super().assessment
        for point in self.points[1:] if first.verdict != NO_GO else ():
            tried = run(at_point(self.scenario, point), episode=EVALUATION_EPISODE, policy=self.policy)
            other = assess(
                tried, quantities(self.figures), beam_left_out=self.why_untrained, refuse_unknown=False
            )
            if other.verdict == NO_GO:
                at = f"At {described(point)}:"
                other.evidence = [replace(each, text=f"{at} {each.text}") for each in other.evidence]
                other.verdicts = [
                    replace(each, cause=Cause(f"{at} {each.cause.text or 'missed.'}"))
                    for each in other.verdicts
                ]
                return other
        return first

    @property
    def why_untrained(self) -> str:
        weights, start = getattr(self.scenario.controller, "weights", None), self.scenario.training.start
        began_at_random = self.policy and not weights and start == "given"
        unlearnt = began_at_random and (self.kept_score >= self.start_score or WEIGHTS not in self.tuned)
        return "the search found nothing better than the untrained network" if unlearnt else ""

    def _learning_figures(self) -> Summary:
        values = flatten(self.scenario.values())
        return {
            "start_score": self.start_score,
            "kept_score": self.kept_score,
            "tuned": {key: values[key] for key in self.tuned if isinstance(values.get(key), float)},
        }

    @property
    def _note(self) -> str:
        where = f", at {len(self.points)} points of the ranges" if len(self.points) > 1 else ""
        return (
            f"The verdict is on the controller that was kept from {len(self.history):,} generations{where}."
        )

    def headline(self) -> Headline:
        usual, unit = super().headline(), "of the free beam's"
        own = [
            Reading("Score at the start", self.start_score, unit),
            Reading("Score now", self.kept_score, unit),
        ]
        own += [Reading(key, value) for key, value in self.figures["tuned"].items()]
        return replace(usual, readings=[*own, *usual.readings])

    def sections(self) -> list[Section]:
        trained = self.judgement.trained
        return [
            self.headline().section(),
            self._curve(),
            *analysis_of(self.scenario).sections(trained),
            *timing_sections(trained),
            summary_section(self.summary),
            settings_section(self.scenario),
        ]

    def _curve(self) -> Section:
        figure, (above, below) = new_figure(2, height_in=4.4, sharex=True, height_ratios=[5, 2])
        for key, label in (("median_score", "median"), ("best_score", "best")):
            above.semilogy(
                [row[key] if row[key] < BROKEN else math.nan for row in self.history], ".-", label=label
            )
        above.axhline(self.start_score, color="0.5", linewidth=1, label="the start")
        above.set(ylabel="score (1 for the free beam)")
        figure.legend(loc="outside upper center", ncols=3, frameon=False)
        below.plot([row["spread"] for row in self.history])
        below.set(xlabel="generation", ylabel="spread of the\ncandidates", ylim=(0, None))
        below.locator_params(axis="x", integer=True)
        text = (
            f"The scores of each generation's candidates for {', '.join(self.tuned)}. The best ones are partly luck, "
            "so the controller was chosen on further episodes, and judged on yet another."
        )
        points = [Table(["Scored at"], [[described(point)] for point in self.points], folded=True)]
        return Section("The search", text, [figure], points if self.points[0] else [])


def search(
    scenario: RingScenario,
    folder: Path | None,
    resume: bool,
    on_generation: Callable[[Summary, None], object] | None,
) -> Search:
    evolution = Evolution(scenario, _tunables(scenario))
    tunables = evolution.tunables
    start = tunables.at(np.zeros(tunables.size))
    first = run(start.scenario, policy=without_noise(start.network) if start.network else None)
    if math.isnan(criteria_of(scenario).score(first)):
        raise InputError(
            f"beam.kind = '{scenario.beam.kind}' has no score for training.algorithm = 'cma' to lower. Give its "
            "`criteria` a method `score`, or use 'ppo' with a reward."
        )
    if folder and claim_for_training(folder, resume):
        evolution.resume(folder / CHECKPOINT)
    _evolve(evolution, folder, on_generation)
    kept, start_score, kept_score = _kept(evolution)
    network = kept.network or _NO_NETWORK
    last = tunables.at(evolution.mean).network if tunables.keys == [WEIGHTS] else None
    written = kept.scenario.written()
    origins = written.origins | {key: "fitted: twin train" for key in tunables.keys if key != WEIGHTS}
    return Search(
        validated(replace(written, origins=origins)).ring("A search"),
        scenario.engine,
        network,
        last or network,
        [evolution.row(generation) for generation in range(len(evolution.generations))],
        "score",
        tunables.keys,
        evolution.points,
        start_score,
        kept_score,
    )


def _tunables(scenario: RingScenario) -> Tunables:
    if scenario.training.start == "given":
        return Tunables(scenario)
    if isinstance(scenario.controller, PolicyController):
        return Tunables(scenario, designed_network(scenario))
    if scenario.rtl.has_own_hdl:
        raise InputError(
            "training.start = 'designed' would tune a filter on the bundled firmware, and not in the HDL that [rtl] "
            "names. Run `twin design`, put its filter into your scenario, and tune that from training.start = 'given'."
        )
    return Tunables(designed_scenario(scenario))


def _evolve(
    evolution: Evolution, folder: Path | None, on_generation: Callable[[Summary, None], object] | None
) -> None:
    generations = range(len(evolution.generations), evolution.asked.training.episodes)
    with (
        progress_bar(len(generations), "generation", "Searching") as bar,
        checkpointing(
            folder, evolution.save, lambda: len(evolution.generations), "generation"
        ) as save_if_due,
    ):
        for generation in generations:
            evolution.advance()
            row = evolution.row(generation)
            if on_generation:
                on_generation(row, None)
            bar.update()
            bar.note = f"best score {row['best_score']:.3g}"
            save_if_due()


@progress_bar(doing="Choosing among the best candidates")
def _kept(evolution: Evolution) -> tuple[Tuned, float, float]:
    """The best of the finalists, the start's score and its own. One that is no-go gives way to one that is not."""
    best_first = sorted(evolution.generations, key=lambda generation: generation.scores.min())
    winners = [candidates[scores.argmin()] for candidates, scores in best_first[:_FINALISTS]]
    finalists, start = np.array([np.zeros_like(evolution.mean), evolution.mean, *winners]), 0
    scores = evolution.scores(finalists, _FINAL_EPISODES)
    ranked = [int(index) for index in np.argsort(scores, kind="stable") if scores[index] < BROKEN]
    if not ranked:
        raise SimulationError(
            "The loop broke with the start and with every finalist. See `twin run` for why."
        )
    tried = dict.fromkeys([*ranked[:_TRIED_FOR_A_GO], *([start] if start in ranked else [])])
    best = next((index for index in tried if _passes(evolution, finalists[index])), ranked[0])
    return evolution.tunables.at(finalists[best]), float(scores[start]), float(scores[best])


def _passes(evolution: Evolution, candidate: Reals) -> bool:
    scenario, network = evolution.tunables.at(candidate)
    policy = without_noise(network) if network else None
    trials = (Trial(at_point(scenario, point), policy, _FINAL_EPISODES[0]) for point in evolution.points)
    try:
        return not any(missed_by(trial.run(), trial) for trial in trials)
    except SimulationError:
        return False
