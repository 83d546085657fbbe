"""A network with more layers than the array has tiles."""

from unittest.mock import patch

import numpy as np
import pytest

from twin.infer import aie
from twin.models.errors import InputError
from twin.models.network import Dense, Network


def test_it_is_refused_before_any_kernel_is_written():
    network = Network((Dense(np.eye(2, dtype="f4"), np.zeros(2, "f4"), "relu"),) * 403)
    with (
        patch("twin.aie.plan_graph.add_stage", side_effect=AssertionError),
        pytest.raises(InputError, match="403 tiles for its layers, 3 more than the 400"),
    ):
        aie.infer_network(network, np.zeros((1, 2), "f4"), aie.Options())
