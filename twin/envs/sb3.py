"""A batch of twins as a Stable-Baselines3 `VecEnv`."""

from typing import Any

import numpy as np
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices, VecEnvStepReturn

from twin.envs.batch import BatchEnv
from twin.formatting import Summary
from twin.models.errors import InputError


class BatchVecEnv(VecEnv):
    """Many twins that step in one compiled call. Attributes and methods are those of the whole batch.

    Example:
        PPO("MlpPolicy", BatchVecEnv(8, overrides={"beam.tune": 0.23})).learn(10_000)

    Args:
        num_envs: How many twins.
        arguments: `scenario`, `overrides`, `reward` and `group_size`, as for `gymnasium.make_vec`.
    """

    def __init__(self, num_envs: int, **arguments: Any) -> None:
        self.batch = BatchEnv(num_envs, autoreset_mode="SameStep", **arguments)
        super().__init__(num_envs, self.batch.single_observation_space, self.batch.single_action_space)

    def reset(self) -> np.ndarray:
        options, *others = self._options
        self._reset_options()
        if any(other != options for other in others):
            raise InputError(
                "set_options: a batch takes the same options for all twins. "
                "A 'scatter' fault gives each twin its own value."
            )
        observations, _ = self.batch.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.batch.step(self._actions)
        infos: list[Summary] = [{} for _ in range(self.num_envs)]
        for number in np.flatnonzero(info.get("_final_obs", False)):
            infos[number] = {
                "terminal_observation": info["final_obs"][number],
                "TimeLimit.truncated": truncated[number],
            }
        return observations, rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self.batch.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[object]:
        return [getattr(self.batch, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: object, indices: VecEnvIndices = None) -> None:
        setattr(self.batch, attr_name, value)

    def env_method(
        self, method_name: str, *arguments: object, indices: VecEnvIndices = None, **named: object
    ) -> list[object]:
        result = getattr(self.batch, method_name)(*arguments, **named)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type[object], indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]
