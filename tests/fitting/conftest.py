from pathlib import Path

import numpy as np
import pytest
from scipy.signal import lfilter


def _ringing(tune=0.228, rate=2e-3, turns=1500, kick_turn=0, noise=0.02, phase_rad=0.0, seed=0):
    kicks = np.zeros(turns, complex)
    kicks[kick_turn] = np.exp(1j * phase_rad)
    motion = lfilter([1], [1, -np.exp(-rate + 2j * np.pi * tune)], kicks).real
    return motion + noise * np.random.default_rng(seed).normal(size=turns)


@pytest.fixture
def ringing():
    """Makes a kicked oscillation of amplitude 1, with no use of the twin."""
    return _ringing


@pytest.fixture
def measured():
    folder = Path(__file__).parents[3] / "shared" / "reference" / "measured"
    if not folder.is_dir():
        pytest.skip("CERN's measured files are not beside this checkout")
    return folder
