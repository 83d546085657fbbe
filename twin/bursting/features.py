"""The high-level observables of thesis eq. 6.4 to 6.7, which the hardware cannot compute in time."""

import numpy as np

from twin.bursting.signals import Floats, Series

STATISTICAL, SPECTRAL = 3, 4
"""How many features there are of each sort."""


def features(
    power: Series, actions: Series, free_mean: float, free_deviation: float, spectral: bool
) -> Floats:
    """From the latest samples of the power and of the action, oldest first.

    The changes of mean and deviation from the free beam's, and the trend. Then, if `spectral`: the strongest
    line's share of the fluctuation, its frequency over Nyquist's, and its phase and lead over the action, over pi.
    """
    count, edge = len(power), max(1, len(power) // 4)
    trend = (power[-edge:].mean() - power[:edge].mean()) / count / free_deviation
    found = [power.mean() / free_mean - 1, power.std() / free_deviation - 1, 2 / np.pi * np.arctan(trend)]
    if spectral:
        lines, driven = np.fft.rfft(power - power.mean())[1:], np.fft.rfft(actions)[1:]
        strength = np.abs(lines) ** 2
        line = int(strength.argmax())
        found += [
            strength[line] / (strength.sum() or 1),
            2 * (line + 1) / count,
            np.angle(lines[line]) / np.pi,
            np.angle(lines[line] * driven[line].conjugate()) / np.pi,
        ]
    return np.array(found, np.float64)
