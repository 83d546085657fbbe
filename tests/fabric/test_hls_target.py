"""The hls target: counts, costs, refusals and the precision scan."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from twin.infer import hls
from twin.models.errors import InputError
from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_cost import legal_reuse_factors
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.fabric.topologies import baler_encoder
from twin.models.forward import forward
from twin.models.network import Dense, Gru, Network, Normalization, Softmax

SAMPLES = np.random.default_rng(0).uniform(-1, 1, (300, 20)).astype(np.float32)


def layer(*weights):
    return Network((Dense(np.float32([weights]), np.zeros(1, np.float32), name="sum"),))


def inferred(network, samples, **options):
    return hls.infer_network(network, np.float32(samples), hls.Options(**options))


def test_by_default_a_value_saturates_and_is_counted():
    result = inferred(layer(1), [[8.99], [1]], bits=10, integer_bits=4)
    assert result.outputs.ravel() == pytest.approx([7.984, 1], abs=5e-4)
    assert (result.summary["saturated"], result.summary["wrapped"]) == (1, 0)
    assert [kernel["saturated"] for kernel in result.summary["kernels"]] == [1, 0]


@pytest.mark.parametrize(
    ("modes", "output", "counts"), [("", 5, (0, 2)), (",AP_TRN,AP_SAT", 2.984375, (1, 0))]
)
def test_an_overflow_within_a_sum_is_counted_even_if_the_result_looks_sound(modes, output, counts):
    result = inferred(layer(1, 1, -1), [[5, 5, 5]], precision=f"ap_fixed<10,4{modes}>")
    assert result.outputs.item() == output
    assert (result.summary["saturated"], result.summary["wrapped"]) == counts


def test_a_layer_that_is_worked_off_in_parts_gives_the_exact_product():
    generator = np.random.default_rng(0)
    weights, bias, samples = (generator.integers(-8, 8, shape) / 16 for shape in ((600, 5), 600, (3, 5)))
    result = inferred(Network((Dense(np.float32(weights), np.float32(bias)),)), samples)
    np.testing.assert_array_equal(result.outputs, samples @ weights.T + bias)


@pytest.mark.parametrize(("size", "count"), [("large", 29_250), ("reduced", 7250), ("tiny", 1320)])
def test_multiplications_of_balers_encoders(size, count):
    assert hls.infer(Path(f"baler-{size}"), None, hls.Options()).summary["multiplications"] == count


def test_legal_reuse_factors_are_those_of_hls4ml():
    from hls4ml.backends import get_backend

    for shape in ((20, 200), (50, 5), (7, 12), (1, 6), (16, 1)):
        assert legal_reuse_factors(*shape) == get_backend("Vivado").get_valid_reuse_factors(*shape)


def test_reuse_trades_slices_for_time():
    once, reused = (
        inferred(baler_encoder("tiny"), SAMPLES, strategy="resource", reuse_factor=n).summary for n in (1, 4)
    )
    assert (once["dsp_estimate"], reused["dsp_estimate"]) == (1320, 330)
    assert (once["interval_ns"], reused["interval_ns"]) == (5, 20)
    assert reused["latency_ns"] - once["latency_ns"] == 4 * 3 * 5
    assert once["latency_ns"] == 5 * sum(kernel["cycles"] for kernel in once["kernels"])
    assert "estimates" in once["note"]


def test_normalisation_limits_and_softmax_travel_with_the_network():
    ones = np.ones(20, np.float32)
    tiny = baler_encoder("tiny")
    network = replace(
        tiny,
        layers=(*tiny.layers, Softmax(name="softmax")),
        normalization=Normalization(5 * ones, 100 * ones, 10),
    )
    samples = 5 + SAMPLES / 5
    result = inferred(network, samples, precision="ap_fixed<32,9,AP_RND,AP_SAT>")
    np.testing.assert_allclose(result.outputs, forward(network, samples), atol=1e-4)
    assert result.summary["on_host"] == ["softmax"]
    limited = replace(layer(4), action_limits=(np.float32([-1]), np.float32([0.5])))
    assert inferred(limited, [[-1], [0.0625], [1]]).outputs.ravel().tolist() == [-1, 0.25, 0.5]


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (
            layer(1, 40),
            {},
            r"Layer 'sum': .* too narrow for 1 of its weight values, which reach 40.* 7 integer bits",
        ),
        (layer(1, 31.9999), {}, "7 integer bits"),
        (layer(1e-4, -2e-4), {}, "Layer 'sum': .* too narrow for its weights.*more fraction bits"),
        (layer(1, 1), {"precision": "<40,8>"}, "Layer 'sum': .*more than 64 bits"),
        (layer(1, 1), {"layers": {"sun": {"reuse_factor": 1}}}, "layers.sun: .* Did you mean 'sum'"),
        (
            baler_encoder("tiny"),
            {"strategy": "resource", "layers": {"encoder4": {"reuse_factor": 3}}},
            "Layer 'encoder4': reuse_factor = 3 .* Choose from: 1, 2, 4, 8, 40",
        ),
        (
            Network((Gru(np.ones((3, 2, 1)), np.ones((3, 2, 2)), np.ones((3, 2)), name="g"),)),
            {},
            "Layer 'g' is a Gru",
        ),
    ],
)
def test_a_refusal_names_the_layer(network, options, message):
    with pytest.raises(InputError, match=message):
        build_hls(network, HlsSettings(**options))


def test_the_scan_finds_the_cheapest_format_within_a_tolerance():
    network, samples = baler_encoder("tiny"), 20 * SAMPLES
    result = inferred(
        network, samples, strategy="resource", scan={"tolerance": 0.01, "fraction_bits": range(4, 23, 2)}
    )
    scan = result.summary["scan"]
    errors, slices = np.array(scan["mean_error"]), np.array(scan["dsp_estimate"])
    widths = np.add.outer(scan["integer_bits"], scan["fraction_bits"])
    best = scan["cheapest"]
    assert (
        inferred(network, samples, precision=best["precision"]).summary["error"]["mean"]
        == best["mean_error"]
        <= 0.01
    )
    assert widths[errors <= 0.01].min() == best["bits"]
    assert np.isnan(errors[0]).all()
    # Too few bits in either part spoil the result, however many the other has.
    assert min(errors[2, -1], errors[-1, 0]) > 10 * best["mean_error"]
    assert [set(slices[1:][widths[1:] == bits]) for bits in (19, 20, 28)] == [{1320}, {2640}, {5280}]
    assert best["precision"] in result.text
    assert "No scanned format" in inferred(network, samples, scan={"tolerance": 0, "integer_bits": [8]}).text
