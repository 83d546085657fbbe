"""A policy and a buffer for Stable-Baselines3's PPO that give the stock ones' weights, bit for bit, in less time.

With so small a network, an update's time goes into the number of calls and not into their arithmetic.
"""

from collections.abc import Generator, Iterator

import numpy as np
import torch
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.type_aliases import PyTorchObs, RolloutBufferSamples

_NO_ENTROPY = torch.zeros(())


class LeanPolicy(ActorCriticPolicy):
    """For flat observations and a PPO whose `ent_coef` is 0, as it is by default."""

    def evaluate_actions(
        self, obs: PyTorchObs, actions: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The stock policy also works out the entropy and its gradient, only for PPO to multiply them by 0."""
        for_actor, for_critic = self.mlp_extractor(obs)
        distribution = self.action_dist.proba_distribution(self.action_net(for_actor), self.log_std)
        return self.value_net(for_critic), distribution.log_prob(actions), _NO_ENTROPY

    def parameters(self, recurse: bool = True) -> Iterator[torch.nn.Parameter]:
        """PPO asks for them in every gradient step, and the stock policy searches all its modules each time."""
        if recurse and hasattr(self, "optimizer"):
            yield from self.optimizer.param_groups[0]["params"]
        else:
            yield from super().parameters(recurse)


class LeanBuffer(RolloutBuffer):
    """For one environment."""

    def get(self, batch_size: int | None = None) -> Generator[RolloutBufferSamples, None, None]:
        """Shuffles once for a whole epoch, where the stock buffer gathers and copies each batch by itself."""
        order = np.random.permutation(self.buffer_size)
        columns = self.observations, self.actions, self.values, self.log_probs, self.advantages, self.returns
        batches = [torch.from_numpy(each[order, 0]).split(batch_size or len(order)) for each in columns]
        yield from map(RolloutBufferSamples, *batches)
