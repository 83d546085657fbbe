"""The rewards that were tried on the machine (thesis eq. 6.12 to 6.16).

Each takes an episode's decimated samples, its actions by step and output, and the set point.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np

from twin.bursting.signals import Series

RewardName = Literal["variance", "deviation", "set_point", "darkness", "variance_and_sign"]

REWARDS: dict[RewardName, Callable[[Series, Series, float], Series]] = {
    "variance": lambda x, actions, target: -((x - x.mean()) ** 2),
    "deviation": lambda x, actions, target: -np.abs(x - x.mean()),
    "set_point": lambda x, actions, target: -((x - target) ** 2),
    "darkness": lambda x, actions, target: -np.abs(x),
    "variance_and_sign": lambda x, actions, target: -((x - x.mean()) ** 2) - (actions[:, 0] < 0),
}
