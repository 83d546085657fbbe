"""A search scores its candidates at every point of the ranges, whichever table those belong to."""

import numpy as np
import pytest

import twin
from twin.learning.evolution import Evolution
from twin.learning.searching import search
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


def test_a_search_from_a_design_does_not_put_the_bundled_firmware_in_the_place_of_the_users(tmp_path):
    (tmp_path / "top.v").write_text("module top; endmodule")
    own = twin.load("betatron-fir", SEARCH | {"training.start": "designed"})
    rtl = own.rtl.model_copy(update={"top": tmp_path / "top.v"})
    with pytest.raises(twin.InputError, match="bundled firmware"):
        search(own.model_copy(update={"rtl": rtl}), None, False, None)


def test_the_summaries_of_a_search_and_of_a_training_are_explained(assert_explained):
    for name, values in (("betatron-fir", SEARCH), ("betatron", {"episode.steps": 600})):
        assert_explained(twin.train(twin.load(name, values | {"training.episodes": 1})).summary)
