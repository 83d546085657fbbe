"""A search scores its candidates at every point of the ranges, whichever table those belong to."""

import numpy as np
import pytest

import twin
from twin.learning.evolution import Evolution
from twin.learning.tunables import Tunables

GAINS = {"kind": "scatter", "key": "controller.gain", "value": [0.1, 0.3]}
SEARCH = {"training.algorithm": "cma", "episode.steps": 600}


def test_a_range_of_the_controllers_own_gain_is_met_and_that_gain_is_not_tuned():
    scenario = twin.load("betatron-fir", SEARCH | {"faults.gain": GAINS})
    tunables = Tunables(scenario)
    assert "controller.gain" not in tunables.keys
    evolution, start = Evolution(scenario, tunables), np.zeros((1, tunables.size))
    each_alone = []
    for point in evolution.points:
        fixed = twin.load("betatron-fir", SEARCH | point)
        own = Tunables(fixed)
        each_alone.append(Evolution(fixed, own).scores(np.zeros((1, own.size)), [0])[0])
    assert max(each_alone) > 1.5 * min(each_alone)
    assert evolution.scores(start, [0])[0] == pytest.approx(np.mean(each_alone))
