"""The C++ runtime states the rules of the Python engine again. Both must give every word the same cycle."""

import numpy as np
import pytest

from twin.aie.adf.design import AdfDesign, AdfLink, AdfSwitch, FabricPort, Terminal
from twin.aie.adf.layout import lay_out
from twin.aie.adf.machine import WORD, AdfMachine
from twin.aie.engine import SETTLED_CYCLES
from twin.aie.plio import packet_header
from twin.aie.simulation import Simulation

PACKETS, PACKET_WORDS = 12, 8


def switched_design(rng, senders, receivers):
    """All senders are merged. The first is also broadcast to a split and to a further output, which hold it back."""

    def port(name, is_input):
        width, mhz = int(rng.choice([32, 64, 128])), float(rng.choice([100, 250, 312.5, 333, 625]))
        return FabricPort(name, width_bits=width, clock_mhz=mhz, is_input=is_input)

    def link(source, source_index, target, target_index):
        depth = int(rng.choice([0, 0, 8, 64]))
        return AdfLink(Terminal(source, "out", source_index), Terminal(target, "in", target_index), depth)

    inputs = [port(f"in{number}", True) for number in range(senders)]
    outputs = [port(f"out{number}", False) for number in range(receivers)]
    merge, split, listener = (
        AdfSwitch("merge", "merge", senders),
        AdfSwitch("split", "split", receivers),
        port("tap", False),
    )
    trunk = port("trunk", False)
    links = [link(each, 0, merge, number) for number, each in enumerate(inputs)]
    links += [link(inputs[0], 0, listener, 0), link(merge, 0, trunk, 0), link(inputs[0], 0, split, 0)]
    links += [link(split, number, each, 0) for number, each in enumerate(outputs)]
    ports = dict(enumerate([*inputs, *outputs, listener, trunk]))
    return AdfDesign("switched", switches=dict(enumerate([merge, split])), ports=ports, links=links)


@pytest.mark.parametrize("seed", range(20))
def test_ports_broadcasts_fifos_merges_and_splits_keep_the_same_time(seed):
    rng = np.random.default_rng(seed)
    senders, receivers = int(rng.integers(2, 6)), int(rng.integers(2, 5))
    design = switched_design(rng, senders, receivers)
    layout = lay_out(design, 1250)
    machine, sent = AdfMachine(design, layout, {}), {}
    for port in design.ports.values():
        if port.is_input:
            words = np.zeros((PACKETS, PACKET_WORDS), WORD)
            words["value"] = rng.integers(0, 2**20, words.shape)
            words["value"][:, 0] = [packet_header(int(id_)) for id_ in rng.permutation(PACKETS) % receivers]
            words["flags"][:, -1] = 1
            words["cycle"] = SETTLED_CYCLES + np.cumsum(rng.choice([0, 0, 0, 40, 300], PACKETS))[:, None]
            machine.offer(port, words.ravel())
            sent[port.name] = words.ravel()
    while machine.run_slice():
        pass

    for port, edge in layout.edges.items():
        share = senders if port.name == "trunk" else 1 / receivers if port.name.startswith("out") else 1
        edge.elements = round(PACKETS * PACKET_WORDS * share)
    run = Simulation(layout.graph).run(
        {name: words["value"].astype(np.int32) for name, words in sent.items()},
        last_flags={name: words["flags"] for name, words in sent.items()},
        offered_cycles={name: words["cycle"] - SETTLED_CYCLES for name, words in sent.items()},
    )
    for port in design.ports.values():
        words = machine.words(port)
        assert (words["cycle"] - SETTLED_CYCLES).tolist() == run.word_cycles[port.name].ravel().tolist()
        if not port.is_input:
            assert np.array_equal(words["value"].astype(np.int32), run.outputs[port.name].ravel())
