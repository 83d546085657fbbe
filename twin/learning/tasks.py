"""How a training is judged. A kind of beam names its own `Judge`."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from twin.controllers.policy import PolicyController
from twin.formatting import Summary
from twin.models.network import Network
from twin.models.part import Policy, Setup, resolved
from twin.results.analysis import analysis_of
from twin.results.page import Section
from twin.results.running import Run, run
from twin.scenario import RingScenario, Scenario, load

if TYPE_CHECKING:
    from twin.learning.training import Training

EVALUATION_EPISODE = -1
"""Judging uses the episodes from here down, whose noise no training has met."""


@dataclass(frozen=True)
class Judgement:
    """What a `Judge` found.

    Example:
        Judgement({"peak_action": 0.4}, {"trained policy": run, "no feedback": free_run})

    Args:
        summary: Figures that join the training's summary.
        runs: By a label for the report. The first is the trained policy's, which gets the verdict and is stored.
    """

    summary: Summary
    runs: dict[str, Run]

    @property
    def trained(self) -> Run:
        return next(iter(self.runs.values()))


class Judge:
    """How a training's policy is tried. Subclass it, and name your class as the `judge` of your beam.

    Example:
        class PeakJudge(Judge):
            def judge(self, scenario, network, last_network, elapsed_s):
                usual = super().judge(scenario, network, last_network, elapsed_s)
                return Judgement({"peak_action": float(abs(usual.trained.action).max())}, usual.runs)
    """

    paired: ClassVar[bool] = False
    """Whether each episode is followed by one without feedback, to tell learning from decaying current."""

    def for_episodes(self, scenario: RingScenario) -> RingScenario:
        """The twin that records a training's episodes. It may be coarser than the one that judges the result."""
        return scenario

    def judge(
        self, scenario: RingScenario, network: Network, last_network: Network, elapsed_s: float
    ) -> Judgement:
        """Try the policy that was kept, and the last one, after `elapsed_s` of machine time."""
        trial = run(scenario, episode=EVALUATION_EPISODE, elapsed_s=elapsed_s, policy=without_noise(network))
        return Judgement({}, {"trained policy": trial})

    def sections(self, training: Training) -> list[Section]:
        """What the training's report says of the beam. By default that of the trained policy's run."""
        return analysis_of(training.scenario).sections(training.judgement.trained)


def judge_of(scenario: RingScenario) -> Judge:
    return resolved(scenario.beam.judge, Judge)()


def without_noise(network: Network) -> Policy:
    return Policy(network, np.zeros(network.output_shape, np.float32))


def judge(
    scenario: Scenario | str | Path,
    network: Network | None = None,
    last_network: Network | None = None,
    elapsed_s: float = 0.0,
) -> Judgement:
    """A policy without exploration noise, beside its beam's baselines. By default it is the scenario's own."""
    ring = load(scenario).ring("Judging a policy")
    setup = Setup(ring)
    network = network or setup.table("controller", PolicyController).policy(setup).network
    return judge_of(ring).judge(ring, network, last_network or network, elapsed_s)
