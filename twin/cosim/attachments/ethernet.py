"""The Ethernet adapters in Verilog, with the MACs, the PHYs and the cable as a delay of their bytes."""

from twin.cosim.attachments import LinkAttachment, unsupported
from twin.models.links.ethernet import Ethernet
from twin.models.loop import Loop
from twin.models.part import Setup
from twin.models.timing import delay

ADAPTER_CYCLES = 3
"""Of `link.mac_latency_cycles`, those that pass in the adapters' registers."""


def attach(loop: Loop, setup: Setup) -> LinkAttachment:
    link, stage = setup.table("link", Ethernet), loop.graph.stage(loop.graph.index["link"])
    if link.mac_latency_cycles <= ADAPTER_CYCLES:
        raise unsupported(
            f"link.mac_latency_cycles = {link.mac_latency_cycles}", "is less than the adapters' own latency"
        )
    return LinkAttachment(
        defines={
            "KF_BENCH_LINK": "kf_bench_ethernet",
            "KF_ETHERNET_FRAME_QUANTA": link.frame_quanta(setup.machine),
        },
        ports={
            "digitiser": "kf_quanta_splitter.m_axis",
            "link.fifo": "kf_ethernet_transmitter.crossing.m_axis",
            "link": "kf_ethernet_receiver.m_axis",
        },
        line=delay("link", stage.clock, link.mac_latency_cycles - ADAPTER_CYCLES, stage.delay_fs),
        takes_faults=False,
    )
