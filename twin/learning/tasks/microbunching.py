"""A micro-bunching policy is judged by the fair test, beside its untrained self and on a finer grid."""

import math
from typing import Any

from twin.analysis.microbunching import FAIR_S, free_run
from twin.controllers.policy import PolicyController
from twin.learning.tasks import EVALUATION_EPISODE, Judgement, without_noise
from twin.models.network import Network
from twin.models.part import Setup
from twin.running import Run, run
from twin.scenario import RingScenario

PAIRED = True


def judge(scenario: RingScenario, network: Network, last_network: Network, elapsed_s: float) -> Judgement:
    setup, steps = Setup(scenario), scenario.episode.steps
    fair_steps = math.ceil(2.01 * FAIR_S / (setup.samples / steps * scenario.machine.turn_s))
    # A trial of a few episodes should not spend most of its time on being judged.
    values: dict[str, Any] = {
        "episode.steps": max(steps, min(fair_steps, steps * scenario.training.episodes))
    }

    def trial(weights: Network, changes: dict[str, Any]) -> Run:
        variant = scenario.with_values(values | changes)
        return run(variant, episode=EVALUATION_EPISODE, elapsed_s=elapsed_s, policy=without_noise(weights))

    trained = trial(network, {})
    untrained = trial(setup.table("controller", PolicyController).untrained_network(setup), {})
    other = "standard" if getattr(scenario.beam, "resolution", "") == "fine" else "fine"
    check = trial(network, {"beam.resolution": other}).summary
    summary = {
        "untrained_attenuation": untrained.summary["attenuation"],
        "last_policy_attenuation": trial(last_network, {}).summary["attenuation"],
        "second_resolution": {"resolution": other, "attenuation": check["attenuation"], **check["fair_test"]},
    }
    return Judgement(
        summary, {"trained policy": trained, "untrained policy": untrained, "no feedback": free_run(trained)}
    )
