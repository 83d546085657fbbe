"""What PPO needs of a recording, for a dense policy and a recurrent one alike."""

import numpy as np
from numpy.typing import NDArray

from twin.learning.recording import Recording
from twin.models.errors import InputError, SimulationError
from twin.models.jit import kernel
from twin.models.network import Floats

_AGREEMENT = 1e-4
"""Relative to the outputs' size. Float32 sums in another order differ by about 1e-7."""


def check_agreement(recording: Recording, host_output: Floats, host_sigma: Floats) -> None:
    """PPO is on-policy: it can learn only from what this very network did."""
    difference = np.abs(recording.output - host_output).max(initial=0)
    allowed = _AGREEMENT * (np.abs(host_output).max(initial=0) + 0.01)
    if not (difference <= allowed and np.allclose(recording.sigma, host_sigma, rtol=_AGREEMENT)):
        raise InputError(
            f"{recording.name} was made with other weights: its outputs differ from the host network's by up to "
            f"{difference:.3g}, and its noise is {recording.sigma} where the host's is {host_sigma}. PPO cannot "
            "learn from it. Record with the weights that were uploaded, or use training.algorithm = 'sac' or 'td3'. "
            "A fixed-point controller rounds too much for PPO: train with controller.kind = 'mlp'."
        )


def advantages_of(
    recording: Recording, rewards: NDArray[np.float64], values: Floats, discount: float, gae_lambda: float
) -> tuple[NDArray[np.int64], Floats]:
    """The rows that start a transition, and the generalised advantage of each.

    A stretch that merely ends is bootstrapped from its last observation. A lost beam is not: it counts as
    earning the episode's worst reward for ever, so that losing the beam is never a way out.
    """
    rows = recording.transitions
    if len(rows) < 2:
        raise SimulationError(
            f"An episode left {len(rows)} usable steps, too few to learn from. Raise episode.steps, or check "
            "`twin run` for a lost beam, dropped samples or lost recordings."
        )
    following = values[rows + 1].astype(float)
    if recording.beam_lost:
        following[-1] = min(rewards[rows].min(), 0) / (1 - discount)
    advantages = rewards[rows] + discount * following - values[rows]
    _accumulate(advantages, rows, discount * gae_lambda)
    return rows, advantages.astype(np.float32)


@kernel
def _accumulate(errors: NDArray[np.float64], rows: NDArray[np.int64], decay: float) -> None:
    for index in range(len(rows) - 2, -1, -1):
        if rows[index + 1] == rows[index] + 1:
            errors[index] += decay * errors[index + 1]
