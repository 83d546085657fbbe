"""The controllers' arithmetic against NumPy, torch and published vectors."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import twin
from twin.models.errors import InputError
from twin.models.hardware import pcg
from twin.models.hardware.kapture import bunch_codes, quantum
from twin.models.loop import find_block
from twin.models.network import Dense, LeakyRelu, Network, Normalization
from twin.models.part import Policy, Setup

SHORT = {"episode.steps": 300, "beam.kick_turn": 20}


def random_network(widths, activation, seed=0):
    draw = np.random.default_rng(seed)
    shapes = list(zip(widths[1:], widths, strict=False))
    return Network(
        tuple(
            Dense(draw.standard_normal(shape, np.float32), draw.standard_normal(shape[0], np.float32), kind)
            for shape, kind in zip(shapes, [activation] * (len(shapes) - 1) + ["linear"], strict=True)
        )
    )


def deployed(network, values=None, sigma=0.0):
    return twin.run(
        twin.load("betatron", SHORT | (values or {})), policy=Policy(network, np.full(1, sigma, np.float32))
    )


def windows(sample, length):
    return np.lib.stride_tricks.sliding_window_view(np.pad(sample, (length - 1, 0)), length)[:, ::-1]


def test_pcg32_gives_the_reference_implementations_demo_output():
    """O'Neill's pcg32-demo, seeded with 42 and 54."""
    noise = pcg.Exploration(pcg.seeded(42, 54), np.zeros(16, np.float32), np.zeros(1, bool))
    published = [0xA15C02B7, 0x7B47F409, 0xBA1D3330, 0x83D2F293, 0xBFA4784B, 0xCBED606E]
    state, increment = map(int, noise.generator)
    words = []
    for _ in range(32):
        words.append(pcg.output(np.uint64(state)))
        state = (state * pcg.MULTIPLIER + increment) % 2**64
    assert words[:6] == published
    for first in (0, 16):
        pcg.gaussian(noise, 0)
        assert (noise.uniforms * 2**24).tolist() == [word >> 8 for word in words[first : first + 16]]


def test_the_noise_has_unit_variance_and_enters_the_action():
    run = deployed(
        random_network((8, 1), "linear"), {"episode.steps": 100_000, "actuator.kick_kv": 0}, sigma=0.25
    )
    noise = run.series["noise"]
    assert noise.mean() == pytest.approx(0, abs=0.01) and noise.std() == pytest.approx(1, abs=0.01)
    np.testing.assert_array_equal(run.action, run.series["output"] + np.float32(0.25) * noise)


def test_a_dense_layer_goes_by_columns_from_its_bias_in_unfused_float32():
    network = random_network((11, 19, 7, 1), "relu")
    run = deployed(network)
    values = windows(run.sample, 11)
    for layer in network.layers:
        sums = np.tile(layer.bias, (len(values), 1))
        for column, weights in zip(values.T, layer.weights.T, strict=True):
            sums = sums + column[:, None] * weights
        values = np.maximum(sums, 0) if layer.activation == "relu" else sums
    np.testing.assert_array_equal(run.action, values[:, 0])


@pytest.mark.parametrize(
    "activation", ["linear", "relu", "tanh", "sigmoid", "cubic_tanh", "cubic_sigmoid", LeakyRelu(0.2)]
)
def test_the_host_network_agrees_with_the_deployed_one(activation):
    import torch

    from twin.learning.torch_networks import copy_weights, module_maker

    network = random_network((8, 12, 1), activation)
    host = torch.nn.Sequential(torch.nn.Linear(8, 12), module_maker(activation)(), torch.nn.Linear(12, 1))
    copy_weights(network, host)
    run = deployed(network, {"scale.gain": 3})
    np.testing.assert_allclose(
        run.action, host(torch.tensor(windows(run.sample, 8).copy())).detach()[:, 0], atol=2e-5
    )


def test_the_cubics_meet_their_plateaus_and_have_the_right_gradient():
    import torch

    from twin.learning.torch_networks import CubicSigmoid, CubicTanh

    x = torch.tensor([-9, -4, -2, 0, 1, 2, 4, 9], dtype=torch.float64, requires_grad=True)
    assert CubicTanh()(x).tolist() == [-1, -1, -1, 0, 11 / 16, 1, 1, 1]
    assert CubicSigmoid()(x).tolist() == [0, 0, 5 / 32, 1 / 2, 175 / 256, 27 / 32, 1, 1]
    assert torch.autograd.gradcheck(CubicTanh(), x) and torch.autograd.gradcheck(CubicSigmoid(), x)


def test_normalisation_and_limits_are_deployed_too():
    scaling = Normalization(np.full(8, 0.1, np.float32), np.full(8, 100, np.float32), 10)
    limits = (np.full(1, -0.5, np.float32), np.full(1, 2, np.float32))
    network = replace(random_network((8, 1), "linear"), normalization=scaling, action_limits=limits)
    run, (layer,) = deployed(network), network.layers
    expected = np.clip((windows(run.sample, 8) - 0.1) * 100, -10, 10) @ layer.weights[0] + layer.bias
    np.testing.assert_allclose(run.action, np.clip(expected, -0.5, 2), atol=1e-4)


def test_the_fir_is_equation_5_3():
    run = twin.run(twin.load("betatron-fir", SHORT | {"controller.length": 27, "controller.gain": 0.1}))
    fir = run.scenario.controller
    coefficients = np.sin(2 * np.pi * fir.frequency * np.arange(27) / 27 + np.radians(fir.phase_deg))
    np.testing.assert_allclose(run.action, 0.1 * lfilter(coefficients, 1, run.sample), atol=1e-6)


def test_an_embedded_or_linear_network_has_the_deployed_timing_and_a_larger_one_is_slower():
    def arrivals(values):
        return twin.run(twin.load("betatron", SHORT | values)).record.before_actuator_ns

    for values in (
        {"controller.hidden": [4], "controller.observed_samples": 3},
        {"controller.activation": "linear"},
    ):
        np.testing.assert_array_equal(arrivals(values), arrivals({}))
    assert (arrivals({"controller.hidden": [32, 16]}) > arrivals({})).all()


def test_uploaded_weights_take_effect_only_when_the_kernels_restart():
    from twin.aie.arithmetic import perceptron
    from twin.engines import Options, compiled

    old, new = (random_network((8, 16, 1), "relu", seed) for seed in (1, 2))
    scenario = twin.load("betatron", SHORT | {"actuator.kick_kv": 0})

    def actions(restart_step):
        loop = scenario.loop(Setup(scenario, policy=Policy(old, np.zeros(1, np.float32))))
        block = find_block(loop.blocks, "controller")
        block.state = block.state._replace(
            uploaded=perceptron(new).parameters, steps_to_restart=np.full(1, restart_step)
        )
        return compiled.simulate(loop, Options()).series["action"].values

    before, after = (deployed(network, {"actuator.kick_kv": 0}).action for network in (old, new))
    np.testing.assert_array_equal(actions(-1), before)
    np.testing.assert_array_equal(actions(100)[:100], before[:100])
    np.testing.assert_array_equal(actions(100)[107:], after[107:])


def test_a_quantum_is_laid_out_as_in_figure_4_2():
    assert quantum(183, np.array([0x123, 0x456, 0x789, 0xABC])) == 0x01_B7_ABC_789_456_123


def test_other_bunches_follow_the_filling_pattern():
    scenario = twin.load("betatron", {"digitiser.filling_pattern": [1, 0, 2, 8], "select.bunch": 2})
    codes = bunch_codes(np.full(4, 3048.0), scenario.digitiser.charges(Setup(scenario)))
    assert codes[:5, 0].tolist() == [2548, 2048, 3048, 4095, 2048] and len(codes) == 184


def test_the_converters_saturate_and_count_it():
    summary = twin.run(twin.load("betatron-fir", {"beam.kick_mm": 4, "controller.gain": 2})).summary
    assert summary["adc_saturations"] > 10 and summary["actuator_saturations"] > 100
    assert summary["damping_rate_per_turn"] > 0


def test_a_slow_dma_loses_recordings_and_never_stalls_the_loop():
    slow, fast = (
        twin.run(twin.load("betatron-fir", {"spy.dma_cycles_per_record": cycles})) for cycles in (184, 10)
    )
    np.testing.assert_array_equal(slow.applied_fs, fast.applied_fs)
    assert slow.summary["dropped"] == fast.summary["recordings_lost"] == 0
    assert slow.summary["recordings_lost"] == pytest.approx(2048 / 2 - 64, abs=2)
    assert slow.summary["blocks"]["spy.fifo"]["peak_fill"] == 64


def test_a_squashed_output_and_a_normalisation_take_their_time():
    plain = random_network((8, 16, 1), "relu")
    squashed = replace(plain, layers=(plain.layers[0], replace(plain.layers[1], activation="tanh")))
    normalised = replace(plain, normalization=Normalization(*np.ones((2, 8), np.float32)))
    first, *others = (
        deployed(each).record.before_actuator_ns.mean() for each in (plain, squashed, normalised)
    )
    assert min(others) > first + 10


def test_a_policy_that_clips_its_own_action_saturates_on_both_rails_alike():
    limit = np.ones(1, np.float32)
    for bias in (-5, 5):
        network = Network((Dense(np.zeros((1, 8), np.float32), bias * limit),), action_limits=(-limit, limit))
        assert deployed(network).summary["actuator_saturations"] == 300


@pytest.mark.parametrize(("high_ms", "never"), [(1e-4, "go up"), (0.9999, "come down"), (2, "come down")])
def test_a_gain_switching_that_would_not_switch_is_refused(high_ms, never):
    switching = {"kind": "gain_switching", "amplitude_kv": 1, "high_ms": high_ms, "period_ms": 1}
    scenario = twin.load("microbunching-proportional", {"controller": switching})
    with pytest.raises(InputError, match=f"controller.high_ms = .* would never {never}"):
        scenario.controller.build(Setup(scenario))
