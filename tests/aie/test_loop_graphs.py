"""The loops' timing and arithmetic against the full simulation of their graphs."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import twin
from twin.aie import arithmetic, loop
from twin.aie.gru_arithmetic import cell_of, replay
from twin.aie.kernels import signal
from twin.aie.mapping import Deployment
from twin.aie.settings import AieSettings
from twin.aie.simulation import Simulation
from twin.models.errors import InputError
from twin.models.network import LeakyRelu, Network

LINKS = ["buffer", "stream", "cascade"]


def filled(layer, rng):
    arrays = {name: value for name, value in vars(layer).items() if isinstance(value, np.ndarray)}
    return replace(
        layer, **{name: rng.standard_normal(value.shape, np.float32) / 3 for name, value in arrays.items()}
    )


@pytest.mark.parametrize("link", LINKS)
@pytest.mark.parametrize(
    ("widths", "activation"),
    [
        ((8, 16, 1), "relu"),
        ((13, 20, 9, 2), "cubic_tanh"),
        ((40, 5, 1), "cubic_sigmoid"),
        ((8, 9, 1), LeakyRelu(0.3)),
        ((8, 160, 120, 1), "relu"),
        ((13, 1100, 13, 1), "relu"),
    ],
)
def test_the_policy_s_kernels_equal_the_loop_s_arithmetic_bit_for_bit(widths, activation, link):
    rng, actions = np.random.default_rng(0), widths[-1]
    network = Network(
        tuple(
            filled(layer, rng) for layer in loop.blank_network(loop.plain_outline(widths, activation)).layers
        )
    )
    samples, draws = rng.standard_normal(50, np.float32), rng.random((50, actions, 16), np.float32)
    graph = loop.policy_graph(network, AieSettings(link=link), sigma=0.25)
    run = Simulation(graph).run({"sample": samples, "draws": draws}, stop_after=[49], free_running=["draws"])
    register, perceptron = arithmetic.shift_register(widths[0]), arithmetic.perceptron(network)
    noises = (np.cumsum(draws, axis=2)[:, :, -1] - np.float32(8)) * np.float32(0.75**0.5)
    for sample, noise, action, record in zip(
        samples, noises, run.outputs["action"], run.outputs["record"], strict=True
    ):
        observation = register.samples[arithmetic.shift(register, sample) :][: widths[0]]
        output = perceptron.values[int(arithmetic.evaluate(perceptron, observation)) :][:actions]
        np.testing.assert_array_equal(record, [*observation, *output, *noise])
        np.testing.assert_array_equal(action, output + np.float32(0.25) * noise)
    assert set(run.restarts.values()) == {1}


@pytest.mark.parametrize("factor", [1, 5])
def test_the_filter_s_kernel_equals_the_loop_s_arithmetic_bit_for_bit(factor):
    rng = np.random.default_rng(0)
    taps, samples = rng.standard_normal(32, np.float32), rng.standard_normal(100, np.float32)
    graph = loop.filter_graph(signal.fir(32, factor), AieSettings(), factor, values=taps)
    register = arithmetic.shift_register(32)
    expected = [arithmetic.fir(taps, register.samples[arithmetic.shift(register, x) :]) for x in samples]
    outputs = Simulation(graph).run({"sample": samples}).outputs["action"].ravel()
    np.testing.assert_array_equal(outputs, expected[factor - 1 :: factor])
    np.testing.assert_allclose(outputs, np.convolve(samples, taps)[factor - 1 : 100 : factor], atol=1e-5)


def test_the_interpolator_is_a_filter_on_zero_stuffed_samples():
    rng = np.random.default_rng(0)
    taps, samples = rng.standard_normal(24), rng.standard_normal(20)
    graph = loop.filter_graph(
        signal.interpolator(24, 3), AieSettings(), outputs=3, values=taps.reshape(8, 3).T
    )
    outputs = Simulation(graph).run({"sample": samples}).outputs["action"].ravel()
    np.testing.assert_allclose(outputs, np.convolve(np.kron(samples, [1, 0, 0]), taps)[:60], atol=1e-5)


@pytest.mark.parametrize("method", ["table", "polynomial", "exact"])
@pytest.mark.parametrize("after", [False, True])
def test_the_gru_s_kernels_equal_the_loop_s_arithmetic(method, after):
    rng = np.random.default_rng(0)
    layer = replace(filled(loop.blank_gru(5, 11, after), rng), update_keeps_state=after)
    samples, states = rng.standard_normal((40, 5), np.float32), np.zeros((40, 11), np.float32)
    replay(cell_of(layer, method), samples, states)
    outputs, _ = Deployment(Network((layer,)), AieSettings(gru="columns", activations=method)).run(samples)
    np.testing.assert_allclose(outputs, states, rtol=0, atol=1e-6 * (method == "exact"))


@pytest.mark.parametrize("link", LINKS)
def test_latency_interval_and_capacity_describe_the_full_simulation(link):
    settings = AieSettings(link=link)
    timing = loop.policy_timing(loop.plain_outline((32, 48, 1), "relu"), settings)
    simulation = Simulation(
        loop.policy_graph(loop.blank_network(loop.plain_outline((32, 48, 1), "relu")), settings)
    )

    def cycles(period):
        run = simulation.run(200, period, free_running=["draws"]).word_cycles
        return run["sample"][:, 0], run["action"][:, 0]

    taken, answered = cycles(timing.interval_cycles + 4)
    assert np.abs(answered - taken - timing.latency_cycles).max() <= 4
    taken, answered = cycles(0)
    assert np.diff(answered)[-100:].mean() == pytest.approx(timing.interval_cycles, abs=1)
    assert timing.capacity / 2 < (np.arange(200) - np.searchsorted(answered, taken)).max() <= timing.capacity


def test_a_policy_too_large_for_the_array_is_refused_at_once():
    with pytest.raises(InputError, match=r"bytes of data memory on all tiles, [\d,]+ more than"):
        loop.policy_timing(loop.plain_outline((8, 60_000, 60_000, 1), "relu"), AieSettings())
    with pytest.raises(InputError, match="vector operations in the simulator"):
        loop.policy_timing(loop.plain_outline((8, 50_000, 1), "relu"), AieSettings())


def test_timing_a_loop_needs_no_compiler():
    code = (
        "import sys; from twin.aie.loop import *; "
        "policy_timing(plain_outline((8, 16, 1), 'relu'), AieSettings());"
        "assert not {'numba', 'scipy', 'onnx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def timestamps(rate_mhz):
    run = twin.run(twin.load("benchmark", {"pipeline.rate_mhz": rate_mhz}))
    return run, run.setup.scenario.pipeline.measure(run.setup)


def test_below_the_kernel_s_rate_the_latency_is_flat():
    run, measured = timestamps(2)
    assert run.summary["keeps_up"]
    assert np.ptp(measured.latency_ns) <= 4
    assert run.summary["latency_ns"]["max"] == pytest.approx(measured.latency_ns[0], abs=4.1)
    np.testing.assert_allclose(run.action, measured.vectors.mean(1), atol=1e-6)


@pytest.mark.parametrize("rate_mhz", [2.2, 3.9])
def test_above_it_the_latency_climbs_to_a_plateau(rate_mhz):
    run, measured = timestamps(rate_mhz)
    latency = measured.latency_ns
    assert not run.summary["keeps_up"]
    assert (np.diff(latency) >= -4.1).all()
    assert np.ptp(latency[32:]) <= 4.1
    # The 32 words that the FIFOs hold wait for the kernel, which takes 9 cycles for each.
    assert latency[-1] - latency[0] == pytest.approx(32 * 9 * 0.8, rel=0.1)
    loop_ns = (run.applied_fs[-1] - run.sampled_fs[0]) / 1e6
    assert loop_ns == pytest.approx(measured.produced_ns[-1, -1], rel=0.01)
