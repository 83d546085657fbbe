"""Stock Stable-Baselines3 TD3, learning from recordings."""

from typing import Any

import torch
from stable_baselines3 import TD3

from twin.learning.learners.off_policy import OffPolicyLearner
from twin.scenario import RingScenario


class Td3Learner(OffPolicyLearner):
    model: TD3

    def make_model(self, **options: Any) -> TD3:
        return TD3(**options)

    def actor(self) -> list[torch.nn.Module]:
        return list(self.model.actor.mu)

    def actor_loaded(self) -> None:
        self.model.actor_target.load_state_dict(self.model.actor.state_dict())


def make(scenario: RingScenario) -> Td3Learner:
    return Td3Learner(scenario)
