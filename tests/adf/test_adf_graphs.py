"""Graphs in C++, on their files. One project holds a graph for each feature."""

from pathlib import Path

import numpy as np
import pytest

from twin.aie.adf import run_project
from twin.aie.graph import Graph
from twin.aie.plio import packet_header, read_plio
from twin.aie.program import Program
from twin.aie.simulation import Simulation
from twin.models.errors import SimulationError

GRAPHS = Path(__file__).parent / "projects" / "graphs.cpp"
RAMP = np.arange(1, 65)


def run_graphs(folder, fifo_depth):
    np.savetxt(folder / "ramp.txt", RAMP, "%d")
    (folder / "depth.txt").write_text(str(fifo_depth))
    packets = [[packet_header(number), *range(7), "TLAST", 7] for number in (1, 0)]
    (folder / "packets in.txt").write_text("\n".join(str(word) for packet in packets for word in packet))
    return run_project(GRAPHS, data=folder)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return run_graphs(tmp_path_factory.mktemp("data"), fifo_depth=64)


@pytest.fixture
def kernels(run):
    return {kernel["name"]: kernel for kernel in run.summary["kernels"]}


def test_each_tile_has_its_own_statics(run):
    assert run.outputs["statics"].tolist() == [10101, 20202, 30303, 40404]


def test_each_tile_has_its_own_rounding_and_can_be_placed(run, kernels):
    assert run.outputs["modes"].tolist() == [0, 0, 1, 1]
    assert kernels["modes.up"]["tile"] == [7, 3]


def test_a_margin_holds_the_block_before_and_starts_as_zeros(run):
    assert run.outputs["margins"].tolist() == [*range(1, 9), *[8] * 24]


def test_a_kernel_with_half_the_window_is_called_twice_as_often(run, kernels):
    assert np.array_equal(run.outputs["rates"], 4 * RAMP)
    assert (kernels["rates.wide"]["calls"], kernels["rates.narrow"]["calls"]) == (4, 8)


def test_a_flattened_loop_is_unrolled(kernels):
    assert kernels["rates.wide"]["loops"] == []
    assert [loop["trips"] for loop in kernels["fifo_graph.second"]["loops"]] == [128]


def test_kernels_share_a_tile_in_the_order_of_their_data(run, kernels):
    assert kernels["shared.first"]["tile"] == kernels["shared.second"]["tile"]
    assert np.array_equal(run.outputs["shared"], run.outputs["margins"])


def test_run_time_parameters_reach_a_subgraph_and_come_back(run):
    assert run.outputs["parameters"].tolist() == [15, 45, 89]
    assert "total 6\n" in run.printed


def test_main_can_read_an_output_file_before_its_graph_has_ended(run):
    assert "so far 45\n" in run.printed
    assert run.files["parameters.txt"].split()[-1] == b"89"


def test_a_class_template_gets_its_constructors_arguments(run):
    assert np.array_equal(run.outputs["objects"], RAMP[:12].reshape(4, 3) @ [1, 10, 100] + 5)


def test_an_asynchronous_buffer_stays_locked_between_calls(run):
    assert run.outputs["locks"].tolist() == [1, 2, 9, 10]


def test_buffers_travel_as_packets(run, tmp_path):
    (tmp_path / "out.txt").write_bytes(run.files["packets.txt"])
    written = read_plio(tmp_path / "out.txt")
    packets = written.values.astype(np.int64).reshape(2, 9)
    assert {packet[0] & 31: packet[1:].tolist() for packet in packets} == {
        0: [*range(8)],
        1: [*range(0, 16, 2)],
    }
    assert np.flatnonzero(written.last).tolist() == [8, 17]
    assert (np.diff(written.times_ns) > 0).all()


def test_gmio_reads_and_fills_the_hosts_memory(run):
    assert "memory 2 16\n" in run.printed


def test_a_fifo_that_is_too_shallow_deadlocks_by_name(run, tmp_path):
    assert run.outputs["fifo"].tolist() == [64 + 2016, 128 + 2016]
    with pytest.raises(SimulationError, match="Deadlock in the graph 'fifo_graph'") as error:
        run_graphs(tmp_path, fifo_depth=8)
    assert "fifo_graph.first.out[0] for room towards fifo_graph.second.in[0]" in str(error.value)
    assert "fifo_graph.second waits at fifo_graph.second.in[1]" in str(error.value)


def test_the_runtime_keeps_the_time_of_the_python_engine(run, kernels):
    """With kernels of equal length, locks, DMAs, switches and ports must add the same cycles."""
    program = Program("call")
    program.buffer_in("in", 8, "int32"), program.buffer_out("out", 8, "int32")
    program.barrier(kernels["margins.difference"]["cycles"])
    graph = Graph()
    kernel = graph.kernel("copy", program)
    graph.connect(graph.input("x", 8, "int32"), kernel["in"])
    graph.output("y", kernel["out"], 8)
    cycles = Simulation(graph).run(4).word_cycles
    ports = next(each["ports"] for each in run.summary["graphs"] if each["name"] == "margins")
    times = {port["direction"]: port for port in ports}
    elapsed_ns = [times["out"][key] - times["in"]["first_ns"] for key in ("first_ns", "last_ns")]
    assert elapsed_ns == pytest.approx(0.8 * (cycles["y"].ravel()[[0, -1]] - cycles["x"][0, 0]))


def test_a_loop_between_buffers_is_pipelined_only_with_restrict(tmp_path):
    np.savetxt(tmp_path / "ramp.txt", np.arange(256), "%d")
    run = run_project(GRAPHS.with_name("aliasing.cpp"), data=tmp_path)
    assert np.array_equal(run.outputs["out"], 4 * np.arange(256))
    loops = {kernel["function"]: kernel["loops"][0] for kernel in run.summary["kernels"]}
    assert (loops["promised"]["pipelined"], loops["promised"]["cycles_per_trip"]) == (True, 1)
    # Each load waits for the store before it: 8 cycles to load, 2 to add and 1 to store.
    assert (loops["doubled"]["pipelined"], loops["doubled"]["cycles_per_trip"]) == (False, 11)
    # Its 16 products and roundings take about 150 cycles, and only about two such trips overlap.
    assert 50 < loops["long_chain"]["cycles_per_trip"] < 80
    assert {kernel["kernel_class"] for kernel in run.summary["kernels"]} == {"integer vector"}
