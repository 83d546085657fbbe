"""Gymnasium environments on the twin's own schedule: `gymnasium.make("twin.envs:Betatron-v0")`."""

from typing import Any

import gymnasium

# No wrappers by default: each would cost as much as a step. The environments check their own use.
_BARE: dict[str, Any] = {"order_enforce": False, "disable_env_checker": True}

gymnasium.register(
    "Betatron-v0",
    "twin.envs.loop:LoopEnv",
    vector_entry_point="twin.envs.batch:BatchEnv",
    kwargs={"scenario": "betatron"},
    **_BARE,
)
gymnasium.register(
    "Microbunching-v0",
    "twin.envs.microbunching:MicrobunchingEnv",
    vector_entry_point="twin.envs.microbunching:batch",
    **_BARE,
)
