"""Stock Stable-Baselines3 SAC, learning from recordings."""

from typing import Any

import torch
from stable_baselines3 import SAC

from twin.learning.learners.off_policy import OffPolicyLearner
from twin.scenario import RingScenario


class SacLearner(OffPolicyLearner):
    model: SAC

    def make_model(self, **options: Any) -> SAC:
        return SAC(ent_coef=self.training.entropy_weight, **options)

    def actor(self) -> list[torch.nn.Module]:
        return [*self.model.actor.latent_pi, self.model.actor.mu, torch.nn.Tanh()]


def make(scenario: RingScenario) -> SacLearner:
    return SacLearner(scenario)
