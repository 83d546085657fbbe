"""A micro-bunching policy is judged by the fair test, on both grids and beside its untrained self."""

from operator import call
from typing import TYPE_CHECKING

from twin.bursting import fair_test
from twin.bursting.analysis import FAILS, ratios
from twin.bursting.comparison import DETECTOR, POWER, Comparison
from twin.bursting.counterchecks import difference, free_beam_of, on_all_cores, other_resolution
from twin.bursting.criteria import ON_OTHER_GRID, grids_evidence
from twin.controllers.policy import PolicyController
from twin.learning.tasks import EVALUATION_EPISODE, Judge, Judgement, without_noise
from twin.models.beams.microbunching import MicrobunchingBeam
from twin.models.network import Network
from twin.models.part import Setup
from twin.results.page import Section
from twin.results.running import run
from twin.scenario import RingScenario

if TYPE_CHECKING:
    from twin.learning.training import Training

_BRIEFER = 4
"""The untrained and the last policy only give a sense of scale, so their trials are this much shorter."""


class BurstingJudge(Judge):
    paired = True

    def for_episodes(self, scenario: RingScenario) -> RingScenario:
        beam = Setup(scenario).table("beam", MicrobunchingBeam)
        coarser = beam.model_copy(update={"resolution": beam.training_resolution or beam.resolution})
        return scenario.model_copy(update={"beam": coarser})

    def judge(
        self, scenario: RingScenario, network: Network, last_network: Network, elapsed_s: float
    ) -> Judgement:
        setup, steps = Setup(scenario), scenario.episode.steps
        # A policy may be trained on the coarsest grid, but not judged there.
        resolution = "fine" if setup.table("beam", MicrobunchingBeam).resolution == "fine" else "standard"
        # A training of a few episodes should not spend most of its time on being judged.
        steps = max(steps, min(fair_test.fair_steps(scenario), steps * scenario.training.episodes))
        brief_steps = max(scenario.episode.steps, steps // _BRIEFER)

        def tried(weights: Network, resolution: str, steps: int) -> Comparison:
            variant = scenario.with_values({"episode.steps": steps, "beam.resolution": resolution})
            policy = without_noise(weights)
            return Comparison(run(variant, episode=EVALUATION_EPISODE, elapsed_s=elapsed_s, policy=policy))

        def on_own_grid() -> list[Comparison]:
            trained = tried(network, resolution, steps)
            # The summary holds the counterchecks, which can run while the other grid is busy.
            _ = trained.run.summary
            untrained = setup.table("controller", PolicyController).untrained_network(setup)
            return [trained, *(tried(each, resolution, brief_steps) for each in (untrained, last_network))]

        def on_other_grid() -> list[Comparison]:
            return [tried(network, other_resolution(resolution), steps)]

        (trained, untrained, last), (other,) = on_all_cores(call, (on_own_grid, on_other_grid))
        ON_OTHER_GRID[trained.run] = other
        summary = {
            "untrained_variance_ratio": untrained.unfiltered_ratio(POWER),
            "untrained_attenuation": untrained.filtered_ratio(DETECTOR),
            "last_policy_variance_ratio": last.unfiltered_ratio(POWER),
            "last_policy_attenuation": last.filtered_ratio(DETECTOR),
            "second_resolution": {
                "resolution": other_resolution(resolution),
                **ratios(other),
                **fair_test.FairTest(other, fair_test.objections_to(other)).summary,
            },
            "remarks": _remarks(trained, other),
        }
        return Judgement(summary, {"trained policy": trained.run})

    def sections(self, training: "Training") -> list[Section]:
        from twin.bursting import training_report

        return training_report.sections(training)


def _remarks(trained: Comparison, other: Comparison) -> list[str]:
    test, remarks = trained.run.summary["fair_test"], list(trained.run.summary["remarks"])
    if test["valid"]:
        grids = grids_evidence(trained, other)
        return (
            ["The policy passes the fair test at both resolutions."] if grids.holds else [FAILS, grids.text]
        )
    # Before anyone trains again, they should know if no policy could pass at this current.
    if test["grids_agree"] is None and trained.judged_s >= fair_test.LEAST_JUDGED_S:
        objection = fair_test.grid_objection(difference(free_beam_of(trained), free_beam_of(other)))
        remarks += [objection.text] if objection else []
    return remarks
