"""The Ethernet adapters in Verilog, with the MACs, the PHYs and the cable as a delay of their bytes."""

from twin.cosim.description import Role, TapPoint
from twin.cosim.failures import unsupported
from twin.cosim.firmware import BundledTop
from twin.cosim.rig import Stream
from twin.models.links.ethernet import Ethernet
from twin.models.timing import delay

ADAPTER_CYCLES = 3
"""Of `link.mac_latency_cycles`, those that pass in the adapters' registers."""


def attach(firmware: BundledTop) -> None:
    rig, bench = firmware.rig, firmware.rig.bench
    link, stage = rig.setup.table("link", Ethernet), rig.stage("link")
    if link.mac_latency_cycles <= ADAPTER_CYCLES:
        raise unsupported(
            f"link.mac_latency_cycles = {link.mac_latency_cycles}", "is less than the adapters' own latency"
        )
    quanta = firmware.defines["KF_ETHERNET_FRAME_QUANTA"] = link.frame_quanta(rig.setup.machine)
    flags = (
        "tx_r_data_rdy",
        "tx_r_rd",
        "tx_r_valid",
        "tx_r_sop",
        "tx_r_eop",
        "rx_w_wr",
        "rx_w_sop",
        "rx_w_eop",
    )
    firmware.connect(tx_r_data=8, rx_w_data=8, **dict.fromkeys(flags, 1))
    sending, receiving = (
        bench.clock("tx_clk", stage.clock),
        bench.clock("rx_clk", rig.stage("select").clock),
    )
    ends = "tx_r_valid && tx_r_eop"
    bench.place(
        "kf_bench_ethernet", "mac", clk=sending.clk, frame_waits="tx_r_data_rdy", ends=ends, reads="tx_r_rd"
    )
    bench.add(f"assign lacks_frame = dut.link_fill < {quanta} && dut.transmitter.taken == 0;")
    rig.play_stage(
        delay("link", stage.clock, link.mac_latency_cycles - ADAPTER_CYCLES, stage.delay_fs),
        sending,
        receiving,
        Stream("tx_r_valid", "", "{tx_r_sop, tx_r_eop, tx_r_data}"),
        Stream("rx_w_wr", "1'b1", "{rx_w_sop, rx_w_eop, rx_w_data}"),
        bits=10,
        watched="1'b0",
    )
    whole = TapPoint(Role.KEEP, listener=lambda kept: rig.frames_fs.extend(kept.times_fs.tolist()))
    bench.tap(whole, "kapture_clk", "dut.transmitter.completes")
    bench.tap(
        rig.entry("link.fifo", "kf_quanta_splitter.m_axis"),
        "kapture_clk",
        "dut.link_offered",
        "dut.quantum",
        64,
        watched="dut.quantum[55:48] == bunch",
        fate="dut.link_overflow",
        fill="dut.link_fill",
    )
    for name, port, clock, moves, data in (
        (
            "link",
            "kf_ethernet_transmitter.crossing.m_axis",
            sending,
            "dut.transmitter.takes",
            "dut.transmitter.crossed",
        ),
        ("select", "kf_ethernet_receiver.m_axis", receiving, "dut.received_valid", "dut.received"),
    ):
        bench.tap(rig.entry(name, port), clock.clk, f"{moves} && {data}[55:48] == bunch", data, 64)
