"""The firmware against the compiled engine: the same bits on the same edges, in every stage."""

import random

import numpy as np
import pytest

import twin
from twin.cosim import engine as rtl
from twin.cosim.description import clock_numbers
from twin.engines import Options, compiled
from twin.models.block import CHUNK_TURNS
from twin.models.clock import Clock, period_fs
from twin.models.errors import InputError, SimulationError
from twin.models.hardware import logic
from twin.models.part import Setup
from twin.results import storage

SHORT = {"episode.steps": 60, "beam.kick_turn": 5, "rtl.simulator": "icarus"}


def assert_same(firmware, model):
    assert firmware.counts == model.counts
    for side in ("entered", "left"):
        for name, rows in getattr(model.trace, side).items():
            np.testing.assert_array_equal(getattr(firmware.trace, side)[name], rows, err_msg=f"{side} {name}")
    for name, series in model.series.items():
        assert firmware.series[name].values.tobytes() == series.values.tobytes(), name
    for name in ("applied_fs", "before_actuator_ns", "recorded"):
        np.testing.assert_array_equal(getattr(firmware, name), getattr(model, name), err_msg=name)
    np.testing.assert_equal({key: firmware.outcome[key] for key in model.outcome}, model.outcome)
    registers = firmware.outcome["rtl"]["registers"]
    for fifo in ("link", "select", "gate", "spy"):
        counts = model.counts[f"{fifo}.fifo"]
        assert (registers[f"{fifo}_drops"], registers[f"{fifo}_peak"]) == (counts.dropped, counts.peak_fill)
    # A digitiser with almost no latency needs a stop of its own in each turn, beside the controller's.
    assert firmware.outcome["rtl"]["wakes_per_turn"] < 3


def both(scenario, **more):
    return [twin.run(scenario, engine, trace=True, **more).record for engine in ("rtl", "compiled")]


@pytest.mark.parametrize("simulator", ["verilator", "icarus"])
@pytest.mark.parametrize(
    ("name", "values"), [("betatron", {"controller.noise_sigma": 0.5}), ("betatron-fir", {})]
)
def test_the_bundled_scenarios(name, values, simulator):
    length = {"episode.steps": 300} if simulator == "icarus" else {}
    assert_same(*both(twin.load(name, values | {"rtl.simulator": simulator} | length)))


def test_python_wakes_once_a_turn_and_not_on_clock_edges(assert_explained):
    run = twin.run("betatron-fir", "rtl")
    assert_explained(run.summary)
    assert len(run.action) == 2048 and run.summary["simulated_s"] * 250e6 == pytest.approx(188_500, rel=0.005)
    assert run.summary["rtl"]["wakes_per_turn"] == pytest.approx(1, abs=0.01)


def test_a_stored_run_names_its_firmware(tmp_path):
    run = twin.run(twin.load("betatron-fir", {"episode.steps": 20, "beam.kick_turn": 5}), "rtl")
    with storage.creating(tmp_path / "run.h5", "run") as file:
        storage.write_run(file, run, run.summary)
        assert file.attrs["firmware_hash"] == run.summary["rtl"]["firmware_hash"]


def test_episodes_in_one_simulator_are_independent_and_cross_chunks():
    scenario = twin.load("betatron", {"controller.noise_sigma": 1, "episode.steps": 100})
    for episode in (2, 0, 2):
        assert_same(*both(scenario, episode=episode))
    assert_same(*both(scenario.with_values({"episode.steps": CHUNK_TURNS + 50})))


TROUBLE = {
    "link.fifo": {"link.lane_rate_gbps": 7.3},
    "select.fifo": {"fabric.clock_mhz": 2.1, "select.fifo_depth": 2, "actuator.fifo_depth": 2},
    "gate.fifo": {"aie.clock_mhz": 100, "controller.taps": 256, "gate.fifo_depth": 3},
    "spy.fifo": {"spy.dma_cycles_per_record": 230, "spy.fifo_depth": 3},
    "two lanes": {"link.lanes": 2, "link.bunches": 93, "link.fifo_depth": 32},
    "another ring": {
        "machine.harmonic_number": 190,
        "machine.rf_frequency_mhz": 352.2,
        "digitiser.latency_ns": 25,
    },
    "long fibre": {"link.fiber_length_m": 3000, "link.bunches": 91},
}


@pytest.mark.parametrize("trouble", TROUBLE)
def test_random_scenarios_with_overflow_and_back_pressure(trouble):
    draw = random.Random(trouble)
    values = {
        "seed": draw.randrange(1000),
        "select.bunch": draw.randrange(90),
        "select.channel": draw.randrange(4),
        "scale.gain": draw.uniform(-2, 2),
        "scale.offset_code": draw.randrange(2000, 2100),
        "gate.trigger_turn": draw.choice([0, 9]),
        "link.fiber_length_m": draw.uniform(0, 300),
        "link.compensation_period_cycles": 700,
        "fabric.synchronisers": draw.randint(1, 3),
        "fabric.clock_mhz": draw.uniform(100, 300),
        "actuator.frame_phase": draw.randrange(17),
        "actuator.cable_delay_ns": draw.choice([0, 500]),
        "controller.gain": 20,
    }
    firmware, model = both(twin.load("betatron-fir", SHORT | values | TROUBLE[trouble]))
    assert_same(firmware, model)
    assert trouble not in model.counts or model.counts[trouble].dropped


@pytest.mark.parametrize(
    "values",
    [
        {"link.bunches": 1, "link.fiber_length_m": 85},
        {"link.bunches": 5, "select.bunch": 3, "fabric.synchronisers": 3, "episode.steps": 33},
        {
            "link.bunches": 46,
            "select.bunch": 2,
            "link.fifo_depth": 32,
            "link.quanta_per_frame": 20,
            "gate.trigger_turn": 2,
        },
        {"link.single_data": True, "link.fifo_depth": 4, "link.mac_latency_cycles": 4},
        {"link.quanta_per_frame": 30, "rtl.silence_turns": 5, "gate.fifo_depth": 32},
    ],
    ids=["one bunch", "five", "too many", "single data", "long frames"],
)
def test_over_ethernet(values):
    firmware, model = both(
        twin.load("betatron-fir", SHORT | {"link.kind": "ethernet", "episode.steps": 40} | values)
    )
    assert_same(firmware, model)
    assert model.counts["controller"].items and bool(model.counts["link.fifo"].dropped) == (
        "link.fifo_depth" in values
    )


def altered(scenario, engine, stage, **changes):
    setup = Setup(scenario)
    loop = scenario.loop(setup)
    for name, value in changes.items():
        setattr(loop.graph.stage(loop.graph.index[stage]), name, value)
    return engine.simulate(loop, Options(trace=True, setup=setup))


@pytest.mark.parametrize(
    ("stage", "changes"),
    [
        ("controller", {"stalls_fs": [(4 * 10**9, 12 * 10**9), (15 * 10**9, 16 * 10**9)]}),
        ("dma", {"stalls_fs": [(10**9, 50 * 10**9)]}),
        ("link", {"stalls_fs": [(3 * 10**9, 4 * 10**9)]}),
        ("link", {"lost_turns": [(0, 1), (10, 14)]}),
    ],
)
def test_faults_in_the_models(stage, changes):
    scenario = twin.load("betatron", SHORT | {"controller.noise_sigma": 0.5})
    assert_same(*(altered(scenario, engine, stage, **changes) for engine in (rtl, compiled)))


def test_a_model_that_drifts_from_the_firmware_is_noticed(monkeypatch):
    monkeypatch.setattr(logic, "SCALE_CYCLES", logic.SCALE_CYCLES + 1)
    with pytest.raises(AssertionError):
        assert_same(*both(twin.load("betatron-fir", SHORT)))


def test_training_ends_with_the_same_weights():
    scenario = twin.load("betatron", {"training.episodes": 3})
    firmware, model = (twin.train(scenario, engine=engine) for engine in ("rtl", "compiled"))
    untrained = scenario.controller.untrained_network(Setup(scenario))
    for one, other, before in zip(
        *(each.dense_layers() for each in (firmware.last_network, model.last_network, untrained)), strict=True
    ):
        assert one.weights.tobytes() == other.weights.tobytes() != before.weights.tobytes()
    assert [row["return"] for row in firmware.history] == [row["return"] for row in model.history]


def test_waveform_on_request(tmp_path):
    scenario = twin.load("betatron-fir", SHORT | {"episode.steps": 12})
    traced = twin.run(scenario, "rtl", trace=True, waveform=tmp_path / "loop.vcd")
    assert_same(traced.record, twin.run(scenario, trace=True).record)
    text = (tmp_path / "loop.vcd").read_text()
    assert "actuator_pins" in text and "$enddefinitions" in text and text.count("\n#") > 12 * 500


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"machine.harmonic_number": 400}, "link.bunches = 400 is more than a quantum's byte"),
        ({"select.more_channels": [1], "controller": {"kind": "mlp"}}, "A sample of 2 values is more than"),
        ({"link.kind": "ethernet", "link.mac_latency_cycles": 3}, "less than the adapters' own latency"),
        (
            {"link.kind": "ethernet", "faults.down.kind": "link_loss"},
            "faults.down changes the timing of 'link'",
        ),
        ({"digitiser.latency_ns": 0}, "digitiser.latency_ns = 0 is under two"),
    ],
)
def test_what_the_firmware_cannot_do_is_refused(values, message):
    with pytest.raises(InputError, match=message):
        twin.run(twin.load("betatron-fir", SHORT | values), "rtl")


def test_a_generator_too_slow_for_the_noise_is_named():
    with pytest.raises(SimulationError, match=r"kf_pcg32_uniform\.m_axis has not given this step's draws"):
        twin.run(twin.load("betatron", SHORT | {"fabric.clock_mhz": 30}), "rtl")


def test_a_period_with_many_digits_keeps_its_edges():
    draw = random.Random(0)
    for _ in range(200):
        clock = Clock("free", period_fs(draw.uniform(1, 500), round(draw.uniform(-50, 50), 3)))
        _, whole, remainder, denominator = clock_numbers(clock)
        assert denominator < 2**63
        for edge in (1, draw.randrange(2**62), denominator):
            assert edge * whole + edge * remainder // denominator == clock.time_fs(edge)
