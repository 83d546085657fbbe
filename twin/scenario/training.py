"""The [training] table."""

from typing import Annotated, Literal

from pydantic import Field

from twin.models.settings import Settings

_ALGORITHMS_THAT_USE = {
    **dict.fromkeys(("gae_lambda", "epochs"), ("ppo",)),
    **dict.fromkeys(("return_steps", "gradient_steps", "replay_steps", "critic_hidden"), ("sac", "td3")),
    "entropy_weight": ("sac",),
    **dict.fromkeys(("learning_rate", "discount", "batch_size", "initial_log_std"), ("ppo", "sac", "td3")),
    **dict.fromkeys(("reward_scale", "reward_target"), ("ppo", "sac", "td3")),
}


class TrainingSettings(Settings):
    """How `twin train` learns. PPO's defaults are Stable-Baselines3's."""

    algorithm: Literal["ppo", "sac", "td3", "cma"] = "ppo"
    """The first three are stock Stable-Baselines3, fed from recordings. `cma` is an evolution strategy that tunes
    any controller on the twin alone, by the verdict's score in place of a reward."""
    episodes: int = Field(100, ge=1, le=10**6)
    """An update follows each. For `cma` these are generations."""
    start: Literal["given", "designed"] = "given"
    """`designed` starts from the filter of `twin design`. An `mlp` keeps its shape, and begins as that filter."""
    parallel_episodes: int = Field(1, ge=1, le=256)
    """So many episodes are recorded with one policy, on all cores, and PPO makes one update from them all."""
    population: int | None = Field(None, ge=4, le=4096)
    """CMA: candidates in a generation. By default it grows with the logarithm of how many numbers are tuned."""
    step_size: float = Field(0.2, ge=1e-6, le=10)
    """CMA: the first generation's spread, relative to the size of each number or array."""
    tuned: tuple[str, ...] = Field((), max_length=64)
    """CMA: the dotted keys to tune, such as "controller.gain". By default a network's weights, a filter's
    coefficients, or else all of the controller's real numbers."""
    reward: str = "l2"
    """A built-in reward, or your function as `file.py:name` or `module:name`."""
    reward_scale: float = Field(1.0, gt=0)
    """Multiplies rewards before the update, so that returns suit the critic."""
    observation_scale: float = Field(1.0, ge=1e-6, le=1e6)
    """PPO with dense layers: multiplies observations on the host, so that they suit a fresh network. It is folded
    into the first layer's weights before each upload."""
    reward_target: float = 0.0
    """The sample's set point, for rewards that have one."""
    learning_rate: float = Field(3e-4, gt=0, le=1)
    """Adam's step size."""
    discount: float = Field(0.99, gt=0, lt=1)
    """Gamma, per step."""
    gae_lambda: float = Field(0.95, ge=0, le=1)
    """How far advantages look ahead before they trust the critic."""
    batch_size: int = Field(64, ge=2)
    """Steps in a gradient step."""
    epochs: int = Field(10, ge=1, le=1000)
    """Passes over each episode."""
    initial_log_std: float = Field(0.0, ge=-20, le=5)
    """Natural logarithm of the first exploration noise."""
    return_steps: int = Field(32, ge=1, le=4096)
    """SAC and TD3: rewards summed before the critic takes over. It must exceed the loop's delay."""
    gradient_steps: int = Field(100, ge=1, le=10**6)
    """SAC and TD3: after each episode."""
    replay_steps: int = Field(50_000, ge=64, le=10**7)
    """SAC and TD3: how many of the latest transitions are kept."""
    critic_hidden: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field((64, 64), max_length=8)
    """SAC and TD3: the critics' layers, which stay on the host."""
    entropy_weight: float = Field(0.002, ge=0)
    """SAC: fixed, because the board's exploration noise is."""
    trigger_period_s: float = Field(1.0, ge=0)
    """An episode starts on the next trigger. At 0 it starts at once."""
    turnaround_s: float = Field(0.0, ge=0)
    """Machine time for reading the recording, the update and the weight upload."""

    def keys_of_other_algorithms(self) -> list[str]:
        return [key for key, algorithms in _ALGORITHMS_THAT_USE.items() if self.algorithm not in algorithms]

    def unused_keys(self) -> dict[str, str]:
        reason = "training.algorithm = 'cma' minimises the verdict's score, and takes no reward"
        return {"reward": reason} if self.algorithm == "cma" else {}

    def switched_off(self) -> dict[str, str]:
        keys = () if self.algorithm == "cma" else ("population", "step_size", "tuned")
        return {f"training.{key}": "training.algorithm" for key in keys}
