"""FIFO advice, the bottleneck and the causes of jitter."""

import random
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import pytest

import twin
from twin.engines import Options, event
from twin.models.block import Block
from twin.models.clock import Clock
from twin.models.graph import Graph
from twin.models.loop import Loop
from twin.models.timing import Pause, Source, Stage, crossing, fifo, server
from twin.studies.budgeting import budget, fifo_sentences
from twin.studies.sizing import counts_of, legal_depths, size_fifos
from twin.studies.throughput import loads

NANOSECOND = Clock("ns", Fraction(10**6))
TURNS = 60


def random_pipeline(seed):
    """Bursts through a dropping FIFO and a stalling one, each before a server that pauses."""
    draw = random.Random(seed)
    one, two = (Clock(name, Fraction(draw.randint(3000, 5000)), draw.randrange(999)) for name in "ab")

    def queue(name, clock, other, **more):
        make = fifo if clock is other else crossing
        return make(name, clock, draw.choice([2, 4]) if more else 32, depth_key=name, **more)

    def worker(name, clock, longest_pause):
        pause = Pause(
            draw.randint(150, 400), draw.randint(longest_pause // 2, longest_pause), draw.randrange(99)
        )
        return server(name, clock, draw.randint(1, 2), draw.randint(1, 3), 3, pauses=(pause,))

    middle, last = draw.choice([one, two]), draw.choice([one, two])
    return [
        Source("source", one, draw.randint(50, 70), draw.randint(3, 9)),
        queue("dropping", one, middle, when_full="drop", frame_items=draw.choice([1, 1, 2])),
        worker("first", middle, 6),
        queue("stalling", middle, last),
        worker("controller", last, 70),
    ]


def dropped_in_the_event_engine(pipeline, depths):
    stages = [replace(node, capacity=depths[node.name]) if node.name in depths else node for node in pipeline]
    blocks = [Block("front", stages[:-1]), Block("controller", stages[-1:], lambda state, turn, x, y: None)]
    loop = Loop(blocks, stages[0].clock.scaled("turn", 1, stages[0].period_cycles), TURNS)
    return sum(counts.dropped for counts in event.simulate(loop, Options()).counts.values())


def test_the_advised_depth_passes_and_the_next_smaller_legal_one_fails():
    proved = {"dropping": 0, "stalling": 0}
    for seed in range(30):
        pipeline = random_pipeline(seed)
        advice = size_fifos([pipeline], TURNS)
        if any(each.advised_depth is None for each in advice.values()):
            continue
        others = {"dropping": max(advice["dropping"].depth, advice["dropping"].advised_depth)}
        for stage in (pipeline[1], pipeline[3]):
            advised, depths = advice[stage.name].advised_depth, legal_depths(stage)
            assert dropped_in_the_event_engine(pipeline, others | {stage.name: advised}) == 0, seed
            if place := depths.index(advised):
                assert dropped_in_the_event_engine(pipeline, others | {stage.name: depths[place - 1]}) > 0, (
                    seed
                )
                proved[stage.name] += 1
    assert proved["dropping"] >= 15 and proved["stalling"] >= 5


@pytest.mark.parametrize(("stage", "key"), [("spy.fifo", "spy.fifo_depth"), ("link.fifo", "link.fifo_depth")])
def test_the_advice_holds_on_the_verilog_fifos(stage, key):
    values = {"episode.steps": 100, "rtl.simulator": "icarus"}
    scenario = twin.load(
        "betatron-fir", values | {"faults.dma": {"kind": "stall", "start_turn": 9, "duration_us": 7}}
    )
    advised = budget(scenario, episodes=1)["fifos"][stage]["advised_depth"]
    smaller = advised // 2 if stage == "link.fifo" else advised - 1
    runs = (twin.run(scenario.with_values({key: depth}), "rtl") for depth in (advised, smaller))
    assert [run.summary["blocks"][stage]["dropped"] > 0 for run in runs] == [False, True]


def queue_before(service_ns, depth=16, **more):
    queue = fifo("queue", NANOSECOND, depth, when_full="drop", depth_key="depth")
    return [Source("source", NANOSECOND, 368), queue, server("server", NANOSECOND, 5, service_ns, 0, **more)]


def test_no_depth_suffices_behind_a_slower_server_and_the_first_overflow_is_found():
    advice = size_fifos([queue_before(370)], 2048)["queue"]
    assert (advice.advised_depth, advice.limited_by) == (None, "server")
    # Item n enters at 368 n, and needs the place that item n - 16 frees at 370 (n - 16) + 2.
    assert advice.first_overflow_turn == next(n for n in range(10**4) if 368 * n < 370 * (n - 16) + 2)
    assert size_fifos([queue_before(368)], 2048)["queue"].advised_depth == 2


def test_a_mismatch_that_no_short_run_shows_is_found():
    slow = Clock("slow", Fraction(10**6 + 50))
    pipeline = [*queue_before(368)[:2], server("server", slow, 5, 368, 0)]
    advice = size_fifos([pipeline], 100)["queue"]
    assert advice.advised_depth is None and advice.first_overflow_turn == pytest.approx(16 / 50e-6, rel=0.01)


def test_stages_that_keep_up_alone_but_not_together_are_found():
    first = Stage("first", NANOSECOND, 300, capacity=1)
    pipeline = [*queue_before(1)[:2], first, Stage("slot", NANOSECOND, pauses=(Pause(200, 199),))]
    assert max(loads(Graph(pipeline)).values()) < 1
    assert size_fifos([pipeline], 100)["queue"].advised_depth is None


def test_the_peak_is_right_at_exactly_the_depth():
    stalled = queue_before(1, stalls_fs=((0, 16 * 368 * 10**6 - 10**7),))
    assert (counts_of(stalled, 50)["queue"].peak_fill, counts_of(stalled, 50)["queue"].dropped) == (16, 0)
    assert size_fifos([stalled], 50)["queue"].advised_depth == 16


def test_a_drop_counter_does_not_wrap_at_16_bits():
    _, *stalled = queue_before(1, stalls_fs=((0, 10**12),))
    counts = counts_of([Source("source", NANOSECOND, 368, 300), *stalled], 250)["queue"]
    assert (counts.peak_fill, counts.dropped) == (16, 250 * 300 - 16)


def test_the_bottleneck_is_the_link_and_its_highest_rate_holds_in_a_run():
    summary = budget("betatron-fir")
    share = summary["rate_khz"] / summary["highest_rate_khz"]
    assert summary["bottleneck"] == "link" and share == pytest.approx(31.98 / 38.73, rel=1e-3)
    assert fifo_sentences(summary) == []
    for factor, drops in ((1.005, False), (0.995, True)):
        values = {"link.lane_rate_gbps": 10 * share * factor, "link.fifo_depth": 64}
        assert (twin.run(twin.load("betatron-fir", values)).summary["dropped"] > 0) == drops


def test_the_budget_adds_up_and_names_the_causes():
    stages, run = budget("betatron-fir")["stages"], twin.run("betatron-fir")
    total_ns = sum(stage.get("own_ns", 0) + stage.get("waiting_ns", 0) for stage in stages.values())
    assert total_ns == pytest.approx(run.summary["latency_ns"]["mean"], abs=1e-3)
    assert "1 of 33" in stages["link.fifo"]["cause"] and "8 of 4992" in stages["link.fifo"]["cause"]
    assert stages["select.fifo"]["crossing_jitter_ns"] == pytest.approx(4, abs=0.05)
    assert "slot of 'actuator'" in stages["actuator.fifo"]["cause"] and stages["scale"]["cause"] == ""


def test_the_command_says_when_no_depth_suffices(cli, tmp_path):
    words = ["--set", "link.kind=ethernet", "--set", "link.bunches=6", "--episodes", 2, "--out", tmp_path]
    status, output, _ = cli("budget", "betatron-fir", *words)
    assert status == 0 and "No depth suffices for 'link.fifo': 'link' is offered 1.069 times" in output
    assert "no depth suffices" in Path(tmp_path, "report.html").read_text()


def test_a_stage_that_makes_many_items_is_probed_with_few():
    burst = Stage("burst", NANOSECOND, capacity=2, emits=(100_000,))
    assert loads(Graph([Source("source", NANOSECOND, 400_000), burst]))["burst"] == pytest.approx(
        0.25, rel=1e-3
    )


def test_the_slowest_of_two_slow_stages_is_the_bottleneck():
    slow = {"link.lane_rate_gbps": 5, "spy.dma_cycles_per_record": 200}
    summary = budget(twin.load("betatron-fir", slow | {"episode.steps": 50}), episodes=1)
    assert summary["bottleneck"] == "dma" and summary["highest_rate_khz"] == pytest.approx(1250, rel=1e-3)


def test_every_key_of_a_budget_is_explained(assert_explained):
    assert_explained(twin.budget("betatron-fir", episodes=1))
