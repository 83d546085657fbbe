"""The micro-bunching loops in firmware against the compiled engine, in every sample, action and timestamp."""

import numpy as np
import pytest

import twin
from twin.cosim.design import RTL_FOLDER
from twin.models.errors import SimulationError
from twin.models.part import Setup

from .test_rtl_engine import assert_same, both

FEEDBACK, NETWORK = "microbunching-proportional", "microbunching"
SHORT = {"rtl.simulator": "icarus", "episode.steps": 25}


def agreeing(name, values, **more):
    firmware, model = both(twin.load(name, values), **more)
    assert_same(firmware, model)
    return model


def test_proportional_loop():
    model = agreeing(FEEDBACK, {"episode.steps": 800, "rtl.simulator": "verilator"})
    assert len(np.unique(model.series["action"].values)) > 100
    assert np.ptp(model.series["rf_amplitude_v"].values) > 1000


def test_network_loop():
    values = {"episode.steps": 50, "controller.noise_sigma": 0.3, "rtl.simulator": "verilator"}
    for episode in (1, 0):
        model = agreeing(NETWORK, values, episode=episode)
    assert model.counts["actuator"].items == 50 * 16 and np.ptp(model.series["rf_amplitude_v"].values) > 1000


def controller(kind, **values):
    return {"controller.kind": kind} | {f"controller.{key}": value for key, value in values.items()}


VARIANTS = {
    "preset": (FEEDBACK, {}),
    "delayed": (FEEDBACK, controller("delayed", gain=900, delay_us=9, low_pass_us=2)),
    "sinusoid": (FEEDBACK, controller("sinusoid", amplitude_kv=100, phase_deg=1, frequency_khz=56.6)),
    "gain switching": (FEEDBACK, controller("gain_switching", amplitude_kv=40, high_ms=0.01, period_ms=0.02)),
    "every turn, to the phase": (
        FEEDBACK,
        {
            "controller.turns_per_action": 1,
            "actuator.keep_every": 6,
            "actuator.modulates": "phase",
            "episode.steps": 100,
        },
    ),
    "too fast for the LLRF": (
        FEEDBACK,
        {
            "controller.turns_per_action": 2,
            "gate.fifo_depth": 2,
            "actuator.fifo_depth": 2,
            "episode.steps": 50,
        },
    ),
    "other clocks": (
        FEEDBACK,
        {
            "fabric.synchronisers": 3,
            "fabric.clock_mhz": 61.3,
            "actuator.bit_cycles_per_word": 27,
            "actuator.latency_ns": 700,
            "select.bunch": 77,
            "gate.trigger_turn": 4,
        },
    ),
    "slow LLRF": (
        FEEDBACK,
        {
            "controller.turns_per_action": 70,
            "actuator.turns_per_word": 70,
            "controller.gain": 5,
            "episode.steps": 3,
        },
    ),
    "network": (NETWORK, {"episode.steps": 8, "resampling.decimation": 18, "controller.noise_sigma": 2}),
    "deltas, one word a step": (
        NETWORK,
        {"resampling.decimation": 6, "controller.noise_sigma": 0.3, "controller.delta_limit": 0.5},
    ),
    "deltas of amplitude and frequency": (
        NETWORK,
        {
            "episode.steps": 3,
            "controller.action_mode": "amplitude_frequency",
            "controller.delta_limit": 0.9,
            "controller.noise_sigma": 0.3,
        },
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_on_icarus(variant):
    name, values = VARIANTS[variant]
    model = agreeing(name, SHORT | values)
    assert len(np.unique(model.series["action"].values)) > 2
    assert bool(model.counts["gate.fifo"].dropped) == (variant == "too fast for the LLRF")
    assert variant != "delayed" or model.outcome["controller_saturations"]


def test_a_users_core_stands_between_the_filters():
    """It sees the decimator's output, and its answers are interpolated onto the LLRF."""
    own = twin.load("betatron-rtl-fir").values()["controller"]
    values = SHORT | {"episode.steps": 12, "resampling.decimation": 12}
    run = twin.run(twin.load(FEEDBACK, values | {f"controller.{key}": value for key, value in own.items()}))
    idle = twin.run(twin.load(FEEDBACK, values | controller("none")))
    assert run.engine == "rtl" and run.action.any() and run.record.counts["actuator"].items == 24
    assert run.sample[0] == idle.sample[0] and list(run.turn) == list(idle.turn)
    assert np.ptp(run.series["rf_amplitude_v"]) > 0


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("kf_modulator", "module kf_modulator", "module mine", ""),
        ("kf_proportional", "{sample, 20'd0}", "{-sample, 20'd0}", "in step 0, the action is"),
        ("kf_modulator", "LATENCY = 16;", "LATENCY = 16; assign m_axis_tdata[64] = 1'bx;", "is X or Z"),
        ("kf_llrf_transmitter", ", ^s_axis_tdata}", ", ~^s_axis_tdata}", "rf_amplitude_v is"),
    ],
    ids=["renamed", "sign", "x", "parity"],
)
def test_a_replaced_core_passes_only_if_it_is_right(tmp_path, monkeypatch, name, old, new, message):
    monkeypatch.setattr("twin.cosim.engine.MOST_REPEATED_TURNS", {"icarus": 0, "verilator": 0})
    text = (RTL_FOLDER / f"{name}.v").read_text()
    assert old in text
    (tmp_path / "mine.v").write_text(text.replace(old, new))
    module = {"sources": [str(tmp_path / "mine.v")], "top": name if message else "mine"}
    values = {"episode.steps": 8, "rtl.match_compiled": True, f"rtl.replace.{name}": module}
    scenario = twin.load(FEEDBACK, SHORT | values)
    if message:
        with pytest.raises(SimulationError, match=f"In turn .*{message}"):
            twin.run(scenario, "rtl")
    else:
        assert twin.run(scenario, "rtl").action.any()


def test_training_ends_with_the_same_weights():
    values = {"training.episodes": 2, "episode.steps": 16, "training.batch_size": 8}
    scenario = twin.load(NETWORK, values)
    firmware, model = (twin.train(scenario, engine=engine).last_network for engine in ("rtl", "compiled"))
    untrained = scenario.controller.untrained_network(Setup(scenario))
    one, other, before = (each.dense_layers()[0].weights.tobytes() for each in (firmware, model, untrained))
    assert one == other != before
