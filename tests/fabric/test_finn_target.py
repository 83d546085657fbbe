"""FINN's timing, the folding search, and quantisation after training."""

from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from twin.infer import finn
from twin.models.errors import InputError
from twin.models.fabric import streaming
from twin.models.fabric.dataflow import FinnSettings, build_dataflow
from twin.models.fabric.grids import symmetric_grid
from twin.models.fabric.hls_cost import divisors
from twin.models.fabric.quantise import quantised
from twin.models.fabric.streaming import search, stream
from twin.models.fabric.streamline import streamline
from twin.models.fabric.topologies import baler_encoder, finn_topology
from twin.models.forward import Evaluation
from twin.models.network import Conv, Dense, LeakyRelu, Network, Pool, Quantize

GRID = symmetric_grid(2, np.ones(1, np.float32))
ONE_CYCLE_A_NS = 1000


def dataflow(name, **options):
    network = finn_topology(name, (1, 1), seed=None)
    return build_dataflow(network.layers, network.input_shape, FinnSettings(**options))


def test_fully_parallel_tfc_has_five_expected_cycles():
    summary = finn.infer(Path("tfc"), None, finn.Options(search="parallel")).summary
    assert summary["expected_cycles"] == 5
    assert summary["interval_ns"] == 5
    assert summary["lut_estimate"] == round(1.1 * 59_008 + 4 * 300, -1)


def test_the_search_finds_a_cnv_in_time_and_names_its_bottleneck():
    result = finn.infer(Path("cnv"), None, finn.Options())
    summary = result.summary
    assert summary["bottleneck"] == {"name": "conv0/window", "cycles": 8196}
    assert "Bottleneck: 'conv0/window' takes 8,196 cycles" in result.text
    assert summary["interval_ns"] == 8196 * 5 < summary["latency_ns"] <= 100_000
    assert summary["meets_deadline"]
    assert "ZCU104" in summary["boards_holding_estimate"]
    assert "no synthesis has confirmed" in result.text


def test_a_board_that_is_too_small_is_not_named():
    summary = finn.infer(Path("cnv"), np.zeros((1, 3, 32, 32)), finn.Options(search="parallel")).summary
    assert summary["boards_holding_estimate"] == ["Alveo U50", "Alveo U280", "Alveo U200", "Alveo U250"]


@pytest.mark.parametrize("first", ["simd_first", "pe_first"])
def test_the_search_stops_at_the_first_folding_in_time(first):
    start = dataflow("cnv", search=first)
    steps = list(start.explore())
    found = steps.index(search(start, 200, 100_000).design)
    latencies_ns = [stream(each, 200, repeats=1).latency_ns for each in steps[found - 20 : found + 1]]
    assert latencies_ns[-1] <= 100_000 < min(latencies_ns[:-1])
    assert steps[1].folding["conv1"].model_dump() == (
        {"pe": 1, "simd": 2} if first == "simd_first" else {"pe": 2, "simd": 1}
    )
    assert all(after.expected_cycles < before.expected_cycles for before, after in pairwise(steps))
    assert steps[-1].folding == dataflow("cnv", search="parallel").folding


def test_a_deadline_below_the_bottleneck_is_missed_without_wasting_logic():
    fastest, found = stream(dataflow("cnv", search="parallel"), 200), search(dataflow("cnv"), 200, 40_000)
    assert 40_000 < fastest.latency_ns <= found.latency_ns <= 1.02 * fastest.latency_ns
    assert found.design.luts < fastest.design.luts


def test_the_search_leaves_a_given_fold_alone():
    found = search(dataflow("tfc", folding={"dense1": {"pe": 2, "simd": 4}}), 200, 4000).design
    assert found.folding["dense1"].model_dump() == {"pe": 2, "simd": 4}


@pytest.mark.parametrize(
    ("folding", "message"),
    [
        (
            {"conv0": {"simd": 2}},
            "Layer 'conv0': simd = 2 does not divide the 3 channels of its inputs. Choose from: 1, 3.",
        ),
        ({"dense2": {"pe": 4}}, "Layer 'dense2': pe = 4 does not divide the 10 channels of its outputs"),
        ({"pool0": {"pe": 2}}, "Layer 'pool0': its pool unit has no pe"),
        ({"conv9": {"pe": 2}}, "folding.conv9: the network has no such layer"),
    ],
)
def test_an_illegal_folding_names_the_layer(folding, message):
    with pytest.raises(InputError, match=message):
        dataflow("cnv", folding=folding)


def test_a_dense_layer_waits_for_its_whole_input_and_the_next_starts_on_its_first_output():
    layers = (
        Quantize(GRID, name="in"),
        Dense(np.ones((6, 40)), np.zeros(6), name="a", weight_grid=GRID),
        Quantize(GRID),
        Dense(np.ones((10, 6)), np.zeros(10), name="b", weight_grid=GRID),
    )
    streamed = stream(build_dataflow(layers, (40,), FinnSettings(search="serial")), ONE_CYCLE_A_NS)
    # All of a; then b's other nine outputs, as it summed its first while a worked.
    working = 40 * 6 - 1 + 6 * 9
    pipelines, fifos = 3 * 3, 4
    assert streamed.latency_ns == working + pipelines + fifos
    assert streamed.interval_ns == 40 * 6


@settings(max_examples=60)
@given(st.data())
def test_frames_stream_at_the_pace_of_the_slowest_units_formula(data):
    """The formulas and the stages are written apart; deep FIFOs leave no other limit."""
    channels, window, stride, pad = (
        data.draw(st.integers(*span)) for span in ((1, 6), (1, 3), (1, 2), (0, 1))
    )
    size = data.draw(st.integers(8, 14))
    layers = (
        Quantize(GRID, name="in"),
        Conv(
            np.ones((4, channels, window, window)),
            np.zeros(4),
            "linear",
            (stride,) * 2,
            (pad,) * 4,
            GRID,
            name="a",
        ),
        Quantize(GRID),
        Pool("max", (2, 2), (2, 2), name="pool"),
    )
    parts = st.sampled_from(divisors(channels))
    folding = {
        "in": {"pe": data.draw(parts)},
        "a": {"simd": data.draw(parts), "pe": data.draw(st.sampled_from([1, 2, 4]))},
    }
    design = build_dataflow(layers, (channels, size, size), FinnSettings(folding=folding, fifo_depth=512))
    slowest = design.cycles(design.bottleneck)
    interval = stream(design, ONE_CYCLE_A_NS, repeats=12).interval_ns
    assert slowest <= interval <= 1.15 * slowest


def test_a_shallow_fifo_costs_throughput_and_the_advised_depth_is_the_least_that_does_not():
    folding = {"pixels": {"pe": 16}, "dense0": {"simd": 16}, "dense1": {}, "dense2": {}, "dense3": {}}

    def result(depth):
        return finn.infer(Path("tfc"), None, finn.Options(folding=folding, fifo_depth=depth))

    advised = result(2).summary["fifo_depth_for_full_rate"]
    assert f"fifo_depth = {advised}" in result(2).text
    assert result(advised).summary["interval_ns"] == 64 * 64 * 5 < result(advised - 1).summary["interval_ns"]
    assert result(2).summary["fifos"]["dense2"]["peak_fill"] == 2


def test_more_bits_bring_a_float_network_closer():
    results = [finn.infer(Path("baler-tiny"), None, finn.Options(bits=bits)) for bits in (1, 2, 4, 8, 12)]
    errors = [result.summary["error"]["mean"] for result in results]
    assert errors[1:] == sorted(errors[1:], reverse=True)
    assert errors[-1] < 1e-3 < errors[0]
    assert results[0].summary["quantised_here"] == [layer.name for layer in baler_encoder("tiny").layers]


@pytest.mark.parametrize("activation", ["relu", "tanh", "cubic_sigmoid", LeakyRelu(0.2)])
def test_thresholds_compute_what_the_quantised_layers_do_in_floats(activation):
    generator = np.random.default_rng(0)
    weights = [generator.normal(size=shape).astype(np.float32) for shape in ((9, 4), (9,), (2, 9), (2,))]
    network = Network((Dense(*weights[:2], activation), Dense(*weights[2:], activation)))
    samples = generator.normal(size=(500, 4)).astype(np.float32)
    layers, _ = quantised(network, (5, 6), samples, last_too=True)
    arithmetic = streamline(layers, (4,))
    np.testing.assert_allclose(arithmetic.run(samples), Evaluation().through(layers, samples), atol=1e-5)
    assert arithmetic.host_layers == ()


def test_the_search_streams_a_deep_network_no_more_often_than_a_shallow_one(monkeypatch):
    streamed = []
    monkeypatch.setattr(streaming, "stream", lambda *given: streamed.append(1) or stream(*given))
    layers = [Quantize(GRID, name="in")]
    for number in range(150):
        layers += [
            Dense(np.ones((16, 16)), np.zeros(16), name=f"d{number}", weight_grid=GRID),
            Quantize(GRID),
        ]
    found = search(build_dataflow(tuple(layers), (16,), FinnSettings()), ONE_CYCLE_A_NS, 5000)
    assert 4900 < found.latency_ns <= 5000
    # Eight to bisect, the fastest folding, and the one that was found.
    assert len(streamed) <= 10
