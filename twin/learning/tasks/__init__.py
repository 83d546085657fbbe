"""How a training is judged. The module named after a kind of beam has

- `PAIRED`: whether each episode is followed by one without feedback, to tell learning from decaying current;
- `judge(scenario, network, last_network, elapsed_s) -> Judgement`, which tries the policies on the twin.

The module `twin.reports.<kind>_training` may add `sections(training)` to the report.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from twin.controllers.policy import PolicyController
from twin.models.network import Network
from twin.models.part import Policy, Setup
from twin.running import Run, run
from twin.scenario import Scenario, load
from twin.scenario.kinds import module_for

EVALUATION_EPISODE = -1
"""Judging uses the episodes from here down, whose noise no training has met."""


@dataclass(frozen=True)
class Judgement:
    summary: dict[str, Any]
    runs: dict[str, Run]
    """By a label for the report. The first is the trained policy's, and is stored."""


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
    if task := module_for(__name__, ring.beam.kind):
        judgement: Judgement = task.judge(ring, network, last_network or network, elapsed_s)
        return judgement
    trial = run(ring, episode=EVALUATION_EPISODE, elapsed_s=elapsed_s, policy=without_noise(network))
    return Judgement({}, {"trained policy": trial})
