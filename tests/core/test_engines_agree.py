"""The event and compiled engines give the same bits on the same edges."""

import random
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest

import twin
from twin.engines import Options, compiled, event
from twin.models.block import CHUNK_TURNS, Block, Probe
from twin.models.clock import Clock
from twin.models.jit import kernel
from twin.models.loop import Loop
from twin.models.scheduling.schedule import Schedule, join_logs
from twin.models.scheduling.skipping import NO_SKIPPING
from twin.models.timing import Pause, Source, Stage, crossing, delay, fifo


def assert_same(one, other):
    assert one.counts == other.counts
    for side in ("entered", "left"):
        for name, rows in getattr(one.trace, side).items():
            np.testing.assert_array_equal(rows, getattr(other.trace, side)[name], err_msg=f"{side} {name}")
    for name, series in one.series.items():
        assert series.values.tobytes() == other.series[name].values.tobytes(), name
    for name in ("applied_fs", "before_actuator_ns", "recorded"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
    assert one.outcome == other.outcome


def random_scenario(seed):
    draw = random.Random(seed)
    trouble = [
        {},
        {"link.lane_rate_gbps": draw.uniform(6, 8.4)},
        {"link.fifo_depth": draw.choice([2, 4, 8])},
        {
            "aie.clock_mhz": 100,
            "gate.fifo_depth": draw.randint(2, 5),
            "fabric.clock_mhz": draw.uniform(5, 30),
        },
        {"fabric.clock_mhz": draw.uniform(1, 9), "select.fifo_depth": 2, "actuator.fifo_depth": 2},
        {"spy.dma_cycles_per_record": draw.randint(100, 300), "spy.fifo_depth": draw.randint(2, 9)},
        {"link.lanes": 2, "link.bunches": draw.randint(90, 130), "link.fifo_depth": 32},
        {"link.bunches": draw.randint(90, 184), "link.lane_rate_gbps": draw.uniform(9, 25)},
    ][seed % 8]
    values = {
        "seed": seed,
        "episode.steps": 220,
        "beam.kick_turn": 5,
        "beam.tune": draw.uniform(0.05, 0.95),
        "select.bunch": draw.randrange(90),
        "select.channel": draw.randrange(4),
        "scale.gain": draw.uniform(-2, 2),
        "gate.trigger_turn": draw.choice([0, 9]),
        "link.fiber_length_m": draw.uniform(0, 300),
        "link.compensation_period_cycles": draw.choice([700, 4992]),
        "fabric.synchronisers": draw.randint(1, 3),
        "fabric.clock_mhz": draw.uniform(100, 300),
        "actuator.frame_phase": draw.randrange(17),
        "actuator.cable_delay_ns": draw.choice([0, 500]),
    }
    if seed % 3:
        return twin.load("betatron", values | trouble | {"controller.noise_sigma": 0.5})
    return twin.load("betatron-fir", values | trouble)


@pytest.mark.parametrize("seed", range(16))
def test_random_scenarios(seed):
    scenario = random_scenario(seed)
    fast, slow = (twin.run(scenario, engine, trace=True) for engine in ("compiled", "event"))
    assert_same(fast.record, slow.record)
    np.testing.assert_array_equal(fast.sampled_fs, slow.sampled_fs)
    assert fast.summary | {"engine": "event"} == slow.summary


def test_the_random_scenarios_include_overflow_back_pressure_and_lost_recordings():
    summaries = [twin.run(random_scenario(seed)).summary for seed in range(16)]
    for stage in ("link.fifo", "select.fifo", "gate.fifo", "spy.fifo"):
        assert any(summary["blocks"][stage]["dropped"] for summary in summaries), stage
    assert any(summary["blocks"]["gate.fifo"]["stalls"] for summary in summaries)
    assert any(summary["dropped"] == 0 for summary in summaries)


def test_across_chunks():
    scenario = twin.load(
        "betatron", {"episode.steps": CHUNK_TURNS + 300, "link.bunches": 4, "controller.noise_sigma": 1}
    )
    assert_same(*(twin.run(scenario, engine, trace=True).record for engine in ("compiled", "event")))


@pytest.mark.parametrize("seed", range(140))
def test_leaving_out_idle_beats_changes_nothing(seed, monkeypatch):
    draw = random.Random(seed)
    bunches = draw.choice([184, draw.randint(5, 184)])
    values = {
        "seed": seed,
        "episode.steps": 5000,
        "link.lane_rate_gbps": draw.choice([10, draw.uniform(9, 14), draw.uniform(14, 40)]),
        "link.bunches": bunches,
        "link.fifo_depth": draw.choice([8, 16, 32]),
        "link.compensation_cycles": draw.choice([8, draw.randint(0, 32)]),
        "link.compensation_period_cycles": draw.choice([4992, draw.randint(500, 5000)]),
        "fabric.synchronisers": draw.randint(1, 4),
        "select.bunch": draw.randrange(bunches),
    }
    scenario = twin.load("betatron-fir", values)
    skipping = twin.run(scenario, trace=True)
    monkeypatch.setattr("twin.models.scheduling.packing.plan_skipping", lambda graph, number: NO_SKIPPING)
    assert_same(skipping.record, twin.run(scenario, trace=True).record)


class Sum(NamedTuple):
    total: np.ndarray


@kernel
def accumulate(state, turn, x, y):
    state.total[0] = 0.5 * state.total[0] + 0.3 * x[0] + turn
    y[0] = state.total[0]


def random_pipeline(seed):
    """Any mix of the primitives, with a fork that joins again and a tap. Every other one is lightly loaded."""
    draw = random.Random(seed)
    clocks = [
        Clock(f"c{n}", Fraction(draw.randint(3000, 9000), draw.choice([1, 3, 7])), draw.randrange(500))
        for n in range(3)
    ]
    clocks.append(clocks[0].scaled("locked", 2, 3))

    def stage(name, clock=None, regular=False, **more):
        capacity = draw.choice([0, 1, 2, 3, 5, 8])
        options = {
            "latency_cycles": draw.randint(1, 5),
            "delay_fs": draw.choice([0, 0, draw.randrange(20_000)]),
            "capacity": capacity,
            "credit_cycles": draw.randint(1, 3),
            "intervals": draw.choice([(1,), (1,), (2,), (1, 1, 5)]),
            "pauses": draw.choice([(), (), (Pause(7, 2, 3),), (Pause(5, 1, 0), Pause(31, 6, 40))]),
            "stalls_fs": draw.choice([(), (), ((50_000, 300_000), (900_000, 950_000))]),
        }
        if not regular:
            options |= {
                "when_full": draw.choice(["stall", "stall", "drop"]),
                "emits": draw.choice([(1,), (1,), (1,), (0, 1), (2,), (0, 0, 3, 1)]),
                "frame_items": draw.choice([1, 1, 1, min(capacity or 3, 3)]),
                "lost_turns": draw.choice([(), (), ((3, 5), (20, 21))]),
                "watched_only": draw.random() < 0.2,
                "opens_fs": draw.choice([0, 0, 0, 100_000]),
                "most_items": draw.choice([0, 0, 0, 70]),
            }
        return Stage(name, clock or draw.choice(clocks), **options | more)

    period = draw.randint(3, 20) if seed % 2 else draw.randint(20, 300)
    beats, fork = draw.randint(1, 3), draw.choice(clocks)
    source = Source("source", clocks[0], period, beats, draw.randrange(beats), draw.randrange(9))
    blocks = [
        Block("plant", (), accumulate, Sum(np.zeros(1)), probes=[Probe("plant", "")]),
        Block("front", [source, stage("a", clocks[0]), stage("b")]),
        Block(
            "controller",
            [stage("controller", emits=draw.choice([(1,), (0, 0, 1)]))],
            accumulate,
            Sum(np.zeros(1)),
        ),
        Block("left", [stage("left", fork, True)], accumulate, Sum(np.zeros(1)), probes=[Probe("left", "")]),
        Block("right", [stage("right", fork, True, after=["controller"]), stage("right2", None, True)]),
        Block(
            "actuator", [stage("join", after=["left", "right2"]), stage("end")], accumulate, Sum(np.zeros(1))
        ),
        Block(
            "tap",
            [stage("tap", fork, True, after=["controller"], when_full="drop"), stage("sink", None, True)],
        ),
    ]
    return Loop(blocks, clocks[0].scaled("turn", 1, period), 90)


@pytest.mark.parametrize("seeds", [range(first, first + 50) for first in range(0, 200, 50)], ids=str)
def test_random_pipelines(seeds):
    for seed in seeds:
        assert_same(
            *(engine.simulate(random_pipeline(seed), Options(trace=True)) for engine in (compiled, event))
        )


def test_chunks_of_any_length_give_one_schedule():
    for seed in range(600):
        graph = random_pipeline(seed).graph
        whole, pieces = Schedule(graph, exits=graph.index), Schedule(graph, exits=graph.index)
        whole.tables.stages["speculative"] = False
        expected = whole.advance(700).left
        found = join_logs([pieces.advance(turn) for turn in [*range(1, 700, 1 + seed % 97), 700]]).left
        assert pieces.finish() == whole.finish(), seed
        assert all(np.array_equal(found[name], rows) for name, rows in expected.items()), seed


@pytest.mark.parametrize("engine", [compiled, event])
def test_a_deadlock_names_the_stages(engine):
    clock = Clock("clock", Fraction(1000))
    stages = [
        Source("source", clock),
        delay("fork", clock),
        fifo("shallow", clock, 2),
        fifo("framer", clock, 8, frame_items=4, after=["fork"]),
    ]
    join = Block(
        "controller", [delay("join", clock, after=["shallow", "framer"])], accumulate, Sum(np.zeros(1))
    )
    with pytest.raises(twin.SimulationError, match="'fork' waits for room in 'shallow'"):
        engine.simulate(Loop([Block("front", stages), join], clock, 20), Options())


@pytest.mark.parametrize("engine", [compiled, event])
def test_a_lone_word_crosses_clocks_after_the_synchronisers(engine):
    writing, reading = Clock("writing", Fraction(1000)), Clock("reading", Fraction(700), 300)
    stages = [Source("source", writing, first_cycle=1), crossing("crossing", writing, 4, synchronisers=2)]
    sink = Block("controller", [delay("sink", reading)], accumulate, Sum(np.zeros(1)))
    record = engine.simulate(Loop([Block("front", stages), sink], writing, 1), Options(trace=True))
    # Written at 1000, together with a read edge that still sees the old pointer; then 1700, 2400 and 3100.
    assert record.trace.left["crossing"][:, 0].tolist() == [3100]
