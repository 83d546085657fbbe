"""A fitted number with its uncertainty."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

SIGMAS_FOR_95_PERCENT = 1.96


@dataclass(frozen=True)
class Estimate:
    value: float
    sigma: float
    shared_sigma: float = 0.0
    """The part of `sigma` that comes from the beam's own random motion, which all monitors see alike."""

    @property
    def interval(self) -> tuple[float, float]:
        """Holds the truth 95 times in 100."""
        half = SIGMAS_FOR_95_PERCENT * self.sigma
        return self.value - half, self.value + half

    def scaled(self, factor: float, shift: float = 0.0) -> "Estimate":
        return Estimate(
            self.value * factor + shift, self.sigma * abs(factor), self.shared_sigma * abs(factor)
        )


def pooled(estimates: Sequence[Estimate]) -> Estimate:
    """The weighted mean over monitors, whose uncertainty grows if they scatter more than they should."""
    values = np.array([each.value for each in estimates])
    own = np.array([max(each.sigma**2 - each.shared_sigma**2, 1e-4 * each.sigma**2) for each in estimates])
    weights = 1 / (own + 1e-30)
    mean = float(np.average(values, weights=weights))
    excess = max(1.0, float(weights @ (values - mean) ** 2) / max(len(values) - 1, 1))
    shared = float(np.median([each.shared_sigma for each in estimates]))
    return Estimate(mean, float(np.sqrt(excess / weights.sum() + shared**2)), shared)
