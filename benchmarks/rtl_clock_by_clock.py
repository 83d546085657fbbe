"""The usual way to close a loop in cocotb, for comparison: Python meets every edge of kf_top's five clocks.

It is given the advantage of cocotb's C++ clocks and of the twin's compiled models, and it keeps no timestamps.
"""

import os
import struct
import time
from collections import deque
from pathlib import Path

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, Event, RisingEdge, Timer

import twin
from twin.cosim import axil, registers
from twin.cosim.models import Analogue, stepper
from twin.engines.record import Record
from twin.models.actuators.dac import FRAME_CYCLES, FULL_SCALE
from twin.models.part import Setup

TURNS = 300
EMPTY_BEAT = int("800" * 16, 16)


@cocotb.test()
async def closed_loop(dut):
    setup = Setup(twin.load("betatron-fir", {"episode.steps": TURNS, "beam.kick_turn": 5}))
    loop = setup.scenario.loop(setup)
    stages = {node.name: node for node in loop.graph.nodes}
    analogue, control = Analogue(Record(loop)), stepper(loop.controller, None)
    line, latched, done = deque([None] * stages["link"].latency_cycles), [], Event()

    async def digitiser():
        for _ in range(TURNS):
            codes = sum(int(code) << 12 * channel for channel, code in enumerate(analogue.advance()))
            for beat in range(stages["digitiser"].period_cycles):
                await RisingEdge(dut.kapture_clk)
                dut.s_axis_adc_tdata.value = EMPTY_BEAT >> 48 << 48 | codes if beat == 0 else EMPTY_BEAT
                dut.s_axis_adc_tuser.value, dut.s_axis_adc_tvalid.value = int(beat == 0), 1
        done.set()

    async def transmitter():
        cycle, ready = 0, False
        while True:
            await RisingEdge(dut.tx_clk)
            line.append(dut.m_axis_tx_tdata.value if ready and dut.m_axis_tx_tvalid.value else None)
            cycle += 1
            dut.m_axis_tx_tready.value = ready = cycle % 33 != 0

    async def receiver():
        while True:
            await RisingEdge(dut.rx_clk)
            beat = line.popleft()
            dut.s_axis_rx_tvalid.value = int(beat is not None)
            if beat is not None:
                dut.s_axis_rx_tdata.value = beat

    async def fabric():
        answers = deque([None] * stages["controller"].latency_cycles)
        while True:
            await RisingEdge(dut.aclk)
            answer = None
            if dut.m_axis_sample_tvalid.value:
                sample = struct.unpack(">f", int(dut.m_axis_sample_tdata.value).to_bytes(4))
                answer = int.from_bytes(struct.pack(">f", *control(0, -1, np.array(sample))))
            answers.append(answer)
            due = answers.popleft()
            dut.s_axis_record_tvalid.value = dut.s_axis_action_tvalid.value = int(due is not None)
            if due is not None:
                dut.s_axis_record_tdata.value, dut.s_axis_action_tdata.value = due << 64, due

    async def dac():
        cycle, code, selected = 0, 0, False
        while True:
            await RisingEdge(dut.actuator_clk)
            cycle += 1
            dut.actuator_frame.value = int(cycle % FRAME_CYCLES == 0)
            pins = int(dut.actuator_pins.value)
            if selected and pins & 2:
                latched.append(code - FULL_SCALE)
                analogue.latch(0, np.array(latched[-1:], float))
            selected = not pins & 2
            code = (code << 1 | pins & 1) & 0xFFFF

    clocks = {
        "kapture_clk": "digitiser",
        "tx_clk": "link",
        "rx_clk": "select",
        "aclk": "scale",
        "actuator_clk": "actuator",
    }
    for port, stage in clocks.items():
        Clock(dut[port], 2 * round(stages[stage].clock.period_fs / 2000), "ps").start()
        await Timer(1, "ns")
    for port in (
        "aresetn",
        "s_axis_adc_tvalid",
        "s_axis_rx_tvalid",
        "s_axis_record_tvalid",
        "s_axis_action_tvalid",
    ):
        dut[port].value = 0
    for port in (
        "m_axis_tx_tready",
        "m_axis_noise_tready",
        "s_axil_awvalid",
        "s_axil_wvalid",
        "s_axil_arvalid",
    ):
        dut[port].value = 0
    for port in (
        "trigger",
        "s_axil_bready",
        "m_axis_sample_tready",
        "m_axis_action_tready",
        "m_axis_dma_tready",
    ):
        dut[port].value = 1
    dut.s_axil_wstrb.value = 15
    await ClockCycles(dut.actuator_clk, 10)
    dut.aresetn.value = 1
    await axil.write(dut.aclk, dut, registers.episode_writes(setup))

    control(0, -1, np.zeros(1))
    start = time.perf_counter()
    for driver in (digitiser, transmitter, receiver, fabric, dac):
        cocotb.start_soon(driver())
    await done.wait()
    Path(os.environ["TURNS_PER_SECOND_FILE"]).write_text(str(TURNS / (time.perf_counter() - start)))
    assert len(latched) > TURNS - 10 and max(latched) > 1000, "the loop must really be closed"
