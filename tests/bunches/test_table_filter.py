"""A table's convolution, against the direct sum in double precision."""

import numpy as np
import pytest

import twin
from twin.models.bunches.lanes import in_lanes
from twin.models.bunches.table_filter import add_taps, tap_tables


@pytest.mark.parametrize(
    ("buckets", "taps", "transformed"),
    [
        (1, 3, False),
        (37, 75, False),
        (64, 129, True),
        (1248, 30, False),
        (184, 369, True),
        (256, 768, True),
        (257, 768, True),
        (1248, 400, True),
        (5001, 15003, True),
    ],
)
def test_the_kicks_equal_the_direct_sum_to_rounding(buckets, taps, transformed):
    generator, turns, first = np.random.default_rng(buckets), 5, 32
    wake = generator.standard_normal(taps) / np.sqrt(taps)
    sources, other_kicks = generator.standard_normal((2, turns, buckets))
    values, count, pieces = tap_tables(wake, buckets)
    assert bool(pieces) == transformed
    neighbour = np.full(first, np.nan)
    tables, kicks = in_lanes(np.concatenate([neighbour, values, neighbour])), []
    for turn in range(turns):
        kicks.append(in_lanes(other_kicks[turn]))
        add_taps(tables, first, count, pieces, in_lanes(sources[turn]), kicks[-1], buckets)
    expected = np.convolve(sources.ravel(), wake)[: sources.size].reshape(turns, buckets) + other_kicks
    np.testing.assert_allclose(np.array(kicks)[:, :buckets], expected, rtol=0, atol=2e-6)
    assert np.isnan(tables[:first]).all() and np.isnan(tables[-first:]).all()


def test_the_engines_agree_on_a_ring_with_a_long_table(tmp_path):
    time_s, path = np.arange(600) * 2e-9, tmp_path / "wake.csv"
    wake = 1e13 * np.sin(4.7e9 * time_s)
    np.savetxt(path, np.c_[time_s, wake], delimiter=",", header="time (s),wake (V/C/m)", comments="")
    plain = twin.load("bunches", {"episode.steps": 30, "beam.record_bunches": True})
    scenario = plain.with_values({"beam.tables": [{"plane": "x", "file": str(path)}]})
    fast, slow = (twin.run(scenario, engine).series["x_mm"] for engine in ("compiled", "event"))
    np.testing.assert_array_equal(fast, slow)
    assert np.abs(fast - twin.run(plain).series["x_mm"]).max() > 1e-4
