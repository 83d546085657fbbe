"""The Aurora cores and the fibre, as their timing stage."""

from dataclasses import replace

import numpy as np

from twin.cosim.description import NEVER, Domain, TapPoint
from twin.cosim.firmware import BundledTop
from twin.cosim.rig import Rig, Stream
from twin.faults.bit_errors import Impostors
from twin.models.loop import Loop

BEAT_BITS = 256
SENT = Stream("m_axis_tx_tvalid", "m_axis_tx_tready", "m_axis_tx_tdata", "kf_top.m_axis_tx")
RECEIVED = Stream("s_axis_rx_tvalid", "1'b1", "s_axis_rx_tdata", "The link's s_axis_rx")


def attach(firmware: BundledTop) -> None:
    play(firmware.rig, "dut.", firmware.rig.entry("select"))
    firmware.connect_stream(SENT, BEAT_BITS)
    firmware.connect(s_axis_rx_tdata=BEAT_BITS, s_axis_rx_tvalid=1)
    firmware.rig.bench.add("assign lacks_frame = 0;")
    firmware.link_takes_faults = True


def play(rig: Rig, sender: str, arrival: TapPoint) -> Domain:
    """From the FIFO that `sender` has before the link to the wires of RECEIVED. Returns their clock."""
    bench, line = rig.bench, rig.stage("link")
    graph = rig.loop.graph
    sending, receiving = (
        bench.clock("tx_clk", line.clock),
        bench.clock("rx_clk", graph.exit[graph.index["link"]].clock),
    )
    arriving = Stream("arrives", "1'b1", "arriving")
    bench.wires(arrives=1, arriving=BEAT_BITS, **{RECEIVED.valid: 1, RECEIVED.data: BEAT_BITS})
    bench.tap(
        rig.entry("link.fifo", "kf_quanta_packer.m_axis"),
        "kapture_clk",
        f"{sender}quanta_valid",
        f"{sender}quanta",
        BEAT_BITS,
        watched=is_watched(f"{sender}quanta"),
        fate=f"{sender}link_overflow || !{sender}unused_link_ready",
        fill=f"{sender}link_fill",
    )
    fate, _ = rig.play_stage(line, sending, receiving, SENT, arriving, BEAT_BITS, is_watched(SENT.data))
    moves = f"{SENT.moves} && {is_watched(SENT.data)}"
    bench.tap(rig.entry("link", SENT.port), sending.clk, moves, SENT.data, BEAT_BITS, fate=fate)
    moves = f"arrives && {is_watched('arriving')}"
    bench.tap(replace(arrival, port=RECEIVED.port), receiving.clk, moves, "arriving", BEAT_BITS)
    if impostors := _impostor_numbers(rig.loop):
        bench.place(
            "kf_bench_impostors",
            "impostors",
            {"TABLE": bench.table([*impostors, NEVER])},
            clk=receiving.clk,
            bunch="bunch",
            in_data="arriving",
            in_valid="arrives",
            in_watched=is_watched("arriving"),
            out_data=RECEIVED.data,
            out_valid=RECEIVED.valid,
        )
    else:
        bench.add(f"assign {RECEIVED.data} = arriving, {RECEIVED.valid} = arrives;")
    return receiving


def is_watched(beat: str) -> str:
    """A beat is watched if its first quantum is of the watched bunch's group of four."""
    return f"{beat}[55:50] == bunch[7:2]"


def _impostor_numbers(loop: Loop) -> list[int]:
    """The settings of kf_bench_impostors."""
    for block in loop.blocks:
        if isinstance(block.state, Impostors):
            extra = np.array(loop.graph.stage(loop.graph.index["select"]).emits) - 1
            followed = np.repeat(np.arange(len(extra)), extra)
            charges = np.resize(block.state.charges, len(followed)).view(np.int64)
            return list(map(int, np.column_stack([followed, charges]).flat))
    return []
