"""How a training is judged. The module named after a kind of beam has

- `PAIRED`: whether each episode is followed by one without feedback, to tell learning from decaying current;
- `judge(scenario, network, last_network, elapsed_s) -> Judgement`, which tries the policies on the twin.

The module `twin.reports.<kind>_training` may add `sections(training)` to the report.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from twin.models.network import Network
from twin.models.part import Policy
from twin.running import Run

EVALUATION_EPISODE = -1
"""Judging uses the episodes from here down, whose noise no training has met."""


@dataclass(frozen=True)
class Judgement:
    summary: dict[str, Any]
    runs: dict[str, Run]
    """By a label for the report. The first is the trained policy's, and is stored."""


def without_noise(network: Network) -> Policy:
    return Policy(network, np.zeros(network.output_shape, np.float32))
