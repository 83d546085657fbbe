"""The beam and link models from a user's own cocotb bench, and that bench's runner."""

import re
from pathlib import Path

import cocotb
import numpy as np
import pytest
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, Timer

import twin
from twin.cosim.build import core
from twin.cosim.launch import run_tests
from twin.cosim.ring import Ring
from twin.cosim.stepping import stepper
from twin.models.errors import InputError, SimulationError
from twin.models.graph import TIME

VALUES = {"episode.steps": 150, "beam.kick_turn": 5, "select.bunch": 6, "select.channel": 1}


@cocotb.test()
async def a_bench_with_the_twins_own_delay_sees_the_twins_beam(dut):
    scenario = twin.load("betatron-fir", VALUES)
    model, ring = twin.run(scenario, trace=True), Ring(scenario)
    fir = stepper(scenario.controller.build(ring.setup)[0], None)
    dut.bunch.value, dut.channel.value, dut.aresetn.value = 6, 1, 1
    Clock(dut.aclk, 8, "ns").start()
    latches = []
    async for arrival in ring.arrivals():
        assert arrival.time_fs == model.record.trace.left["link"][arrival.turn, TIME]
        assert arrival.sample == model.sample[arrival.turn]
        await FallingEdge(dut.aclk)
        dut.s_axis_tdata.value, dut.s_axis_tvalid.value = arrival.beat, 1
        await FallingEdge(dut.aclk)
        assert (dut.m_axis_tvalid.value, dut.m_axis_tdata.value) == (1, arrival.code)
        dut.s_axis_tvalid.value = 0
        ready_fs = int(model.record.trace.left["controller"][arrival.turn, TIME]) - 10**6
        await Timer(ready_fs - round(cocotb.simtime.get_sim_time("fs")), "fs", round_mode="floor")
        latches.append(ring.act(*fir(arrival.turn, -1, np.array([arrival.sample]))))
    assert latches == model.applied_fs.tolist()
    for name, values in ring.series.items():
        np.testing.assert_array_equal(values, model.series[name])


@cocotb.test()
async def fails(dut):
    assert len(dut.bunch) == 9


@cocotb.test()
async def never_ends(dut):
    while True:
        await Timer(1, "ns")


MY_BENCH = """
import numpy
from cocotb.queue import Queue
from cocotb.triggers import Timer

class MyBench:
    taps = numpy.array([-1064, -110, 1034, 395, -925, -650, 746, 855, -510]) / 4096

    @classmethod
    async def started(cls, dut):
        return cls()

    def __init__(self):
        self.samples, self.actions = numpy.zeros(9), Queue()

    def send(self, beat):
        self.samples = numpy.append((beat & 0xFFF) / 2048 - 1, self.samples[:-1])
        self.actions.put_nowait(self.taps @ self.samples)

    async def next_action(self):
        action = await self.actions.get()
        await Timer(100, "ns")
        return action
"""


def test_the_manuals_example_damps_the_beam(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "rtl.md").read_text(encoding="utf-8")
    (tmp_path / "bench.py").write_text(MY_BENCH + re.search(r"(?s)```py\n(.*?)```", page)[1])
    assert run_tests(core("kf_bunch_select"), tmp_path / "bench.py") == ["damps"]


def test_the_models_in_a_users_bench():
    assert run_tests(core("kf_bunch_select"), __file__, only="a_bench")


@pytest.mark.parametrize(
    ("only", "timeout_s", "message"),
    [("fails", 600, "failed: fails"), ("no such test", 600, "ran no test"), ("never_ends", 1, "did not end")],
)
def test_a_failure_an_empty_run_and_a_hang_are_no_pass(only, timeout_s, message):
    with pytest.raises(SimulationError, match=message):
        run_tests(core("kf_bunch_select"), __file__, only=only, timeout_s=timeout_s)


@pytest.mark.parametrize(
    ("name", "fault", "message"),
    [
        ("bunches", None, "this is a whole ring"),
        ("betatron", {"kind": "stall", "stage": "actuator", "duration_us": 1}, "timing of 'actuator'"),
        ("betatron", {"kind": "bit_errors", "rate": 1e-3}, "data of 'select'"),
    ],
)
def test_what_the_ring_would_not_play_is_refused(name, fault, message):
    with pytest.raises(InputError, match=message):
        Ring(twin.load(name, {"faults.mine": fault} if fault else {}))


@pytest.mark.parametrize("action", [(), (0.1, 0.2)])
def test_an_action_of_another_width_is_refused(action):
    with pytest.raises(InputError, match="this actuator takes 1"):
        Ring("betatron").act(*action)
