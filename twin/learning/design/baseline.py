"""The designed filter as the baseline of a training."""

from statistics import fmean

from twin.formatting import Summary
from twin.learning.design.designer import Request, designer_of
from twin.learning.design.synthesis import synthesise
from twin.models.errors import InputError, SimulationError
from twin.models.part import Setup
from twin.progress import progress_bar
from twin.results.criteria import criteria_of
from twin.results.population import run_all
from twin.results.running import Run
from twin.results.trial import Trial


@progress_bar(doing="Designing a filter to compare with")
def against_the_design(trained: Run) -> Summary:
    """The scores of a run's controller and of a filter that is designed for its loop, on the same episodes."""
    setup, ring = trained.setup, trained.scenario.ring("A baseline")
    try:
        designer = designer_of(ring)
        if not designer.is_a_baseline(ring):
            return _without("the linear model does not describe what this training aims at")
        if ring.beam.engine != "compiled":
            return _without("this beam runs too slowly to try a design's candidates")
        found = synthesise(ring, Request(adapts=False), setup.elapsed_s)
        if not found.holds:
            return _without("no linear filter was found that holds this loop")
        # HDL or C++ in the loop would take too long for further episodes.
        count = designer.trial_episodes if ring.engine == "compiled" else 1
        episodes = range(setup.episode, setup.episode - count, -1)
        designed = Trial(found.scenario).lasting(ring.gate.trigger_turn + setup.samples).scenario
        own = [trained, *run_all(Setup(ring, each, setup.elapsed_s, setup.policy) for each in episodes[1:])]
        others = run_all(Setup(designed, each, setup.elapsed_s) for each in episodes)
        score, designed_score = (fmean(map(criteria_of(ring).score, runs)) for runs in (own, others))
    except (InputError, SimulationError) as error:
        return _without(str(error))
    ratio = score / designed_score if designed_score > 0 else None
    return {"score": score, "designed_score": designed_score, "score_vs_designed": ratio}


def _without(reason: str) -> Summary:
    return {"designed_score": None, "score_vs_designed": None, "why_not_designed": reason}
