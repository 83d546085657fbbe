"""The [training] table."""

from typing import Literal

from pydantic import Field

from twin.models.settings import Settings


class Training(Settings):
    """How `twin train` learns. Defaults are Stable-Baselines3's."""

    algorithm: Literal["ppo", "sac", "td3"] = "ppo"
    """Stock Stable-Baselines3, fed from recordings."""
    episodes: int = Field(100, ge=1, le=10**6)
    """An update follows each."""
    reward: str = "l2"
    """A built-in reward, or your function as `file.py:name` or `module:name`."""
    reward_scale: float = Field(1.0, gt=0)
    """Multiplies rewards before the update, so that returns suit the critic."""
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
    trigger_period_s: float = Field(1.0, ge=0)
    """An episode starts on the next trigger. At 0 it starts at once."""
    turnaround_s: float = Field(0.0, ge=0)
    """Machine time for reading the recording, the update and the weight upload."""
