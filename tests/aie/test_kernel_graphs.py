"""Links, parameters, packets, placement and deadlocks."""

import numpy as np
import pytest

from twin.aie.graph import Graph
from twin.aie.kernels.links import Sender, receive, spans
from twin.aie.placement import cascade_successor, modules_in_reach
from twin.aie.plio import packet_header
from twin.aie.program import Program
from twin.aie.simulation import Simulation, Write
from twin.models.errors import InputError, SimulationError


def scaler(links=("stream", "stream"), count=8, repeat="until_stop", synchronous=False, idle=0, stops=True):
    k = Program(repeat)
    gain = k.parameter("gain", 1, synchronous=synchronous)
    sender = Sender(k, "out", links[1], count, signalled=stops)
    x = receive(k, "in", links[0], count)
    k.barrier(idle)
    for span in spans(count, 8):
        sender.put(k.fpmul(x(*span), k.load(gain, 0, 1)))
    return k


def chain(*programs, count=8, tiles=None, gain=2):
    graph = Graph()
    end = graph.input("x", count)
    for number, program in enumerate(programs):
        values = {} if gain is None else {"gain": [gain]}
        kernel = graph.kernel(f"k{number}", program, values, tile=tiles[number] if tiles else None)
        graph.connect(end, kernel["in"])
        end = kernel["out"]
    graph.output("y", end, count)
    return graph


def pair(link, **options):
    return chain(scaler(("stream", link)), scaler((link, "stream")), **options)


@pytest.mark.parametrize("link", ["stream", "cascade", "buffer"])
def test_new_parameters_wait_for_the_stop_signal(link):
    writes = [Write(500, name, "gain", [3]) for name in ("k0", "k1")]
    run = Simulation(pair(link)).run({"x": np.ones((6, 8))}, 1000, stop_after=[3], writes=writes)
    assert run.outputs["y"][:, 0].tolist() == [4, 4, 4, 4, 9, 9]
    assert run.restarts == {"k0": 1, "k1": 1}
    assert run.last_flags["y"][:, -1].tolist() == [False, False, False, True, False, False]


def test_a_called_kernel_takes_the_latest_asynchronous_write():
    writes = [Write(cycle, "k0", "gain", [gain]) for cycle, gain in ((300, 5), (400, 7))]
    run = Simulation(chain(scaler(repeat="call"))).run({"x": np.ones((4, 8))}, 1000, writes=writes)
    # The call for the second sample began, with the old value, as soon as the first one ended.
    assert run.outputs["y"][:, 0].tolist() == [2, 2, 7, 7]


def test_a_synchronous_parameter_allows_one_call_for_each_write():
    simulation = Simulation(chain(scaler(repeat="call", synchronous=True)))
    run = simulation.run({"x": np.ones((2, 8))}, writes=[Write(5000, "k0", "gain", [3])])
    assert run.outputs["y"][:, 0].tolist() == [2, 3]
    assert run.word_cycles["y"][1, 0] > 5000 > run.stall_cycles["k0"]["parameter"] > 4800
    with pytest.raises(SimulationError, match="k0 waits for the host to write its parameter 'gain'"):
        simulation.run(2)


def test_an_asynchronous_parameter_blocks_until_its_first_write():
    with pytest.raises(SimulationError, match="waits for the host"):
        Simulation(chain(scaler(), gain=None)).run(1)


def test_a_restart_clears_a_kernel_s_memory():
    k = Program("until_stop")
    memory, port = k.memory("sum", 1), k.stream_in("in")
    k.stop_on("in")
    k.store(memory, 0, total := k.fpadd(k.load(memory, 0, 1), k.read(port)))
    k.write(k.stream_out("out"), total, stop=True)
    run = Simulation(chain(k, count=1, gain=None)).run({"x": np.ones(5)}, stop_after=[2])
    assert run.outputs["y"].ravel().tolist() == [1, 2, 3, 1, 2]


def test_a_kernel_that_never_gets_its_stop_signal_is_reported():
    with pytest.raises(SimulationError, match="'k1' never got its stop signal") as caught:
        Simulation(chain(scaler(stops=False), scaler())).run(3, stop_after=[2])
    assert "k1 waits for k1.in from k0" in str(caught.value)
    assert "x has sent all its samples" in str(caught.value)


def stream_and_buffer(depth):
    """AMD's tutorial case: the reader takes its buffer first, but the writer streams before releasing it."""
    writer, reader = Program(), Program()
    writer.store(writer.buffer_out("buffer", 8), 0, x := writer.read(writer.stream_in("in"), 8))
    writer.write(writer.stream_out("stream"), x.pick([*range(8)] * 8))
    late = reader.load(reader.buffer_in("buffer", 8))
    reader.write(
        reader.stream_out("out"), reader.fpadd(reader.read(reader.stream_in("stream"), 64)[56:], late)
    )
    graph = Graph()
    one, other = graph.kernel("writer", writer), graph.kernel("reader", reader)
    graph.connect(graph.input("x", 8), one["in"])
    graph.connect(one["buffer"], other["buffer"])
    graph.connect(one["stream"], other["stream"], depth=depth)
    graph.output("y", other["out"], 8)
    return Simulation(graph)


def test_a_deadlock_is_reported_with_its_cycle_and_a_deep_enough_fifo_cures_it():
    # Two switches and the two cores' ports hold 24 of the 64 words.
    with pytest.raises(SimulationError, match="The cycle of waits: reader -> writer -> reader") as caught:
        stream_and_buffer(39).run(1)
    assert "writer waits for room towards reader.stream (all 63 taken)" in str(caught.value)
    assert stream_and_buffer(40).run({"x": np.arange(8)}).outputs["y"].tolist() == [list(range(0, 16, 2))]


def test_kernels_that_feed_each_other_for_ever_end_the_run():
    graph, k = chain(scaler()), Program("forever")
    k.write(k.stream_out("out"), k.constant(1))
    k.read(k.stream_in("in"))
    graph.connect((spinner := graph.kernel("spinner", k))["out"], spinner["in"])
    assert Simulation(graph).run(1).iterations["spinner"] > 1000


def test_neighbours_share_a_buffer_and_others_need_a_dma():
    near, far = (Simulation(pair("buffer", tiles=[(20, 0), tile])) for tile in ((21, 0), (22, 0)))
    assert (len(near.placement.shared), len(far.placement.shared)) == (1, 0)
    assert far.run({"x": np.arange(8)}).outputs["y"].tolist() == [list(range(0, 32, 4))]
    # 16 words, three switches and two DMAs, to within a fabric cycle.
    assert far.latency_cycles() - near.latency_cycles() == pytest.approx(16 + 12 + 10, abs=4)


def test_the_slowest_branch_holds_up_a_broadcast():
    graph = Graph()
    x = graph.input("x", 8)
    for name, idle in (("fast", 0), ("slow", 500)):
        kernel = graph.kernel(name, scaler(idle=idle), {"gain": [1]})
        graph.connect(x, kernel["in"])
        graph.output(f"{name} out", kernel["out"], 8)
    cycles = Simulation(graph).run(40).word_cycles["fast out"][:, 0]
    assert np.diff(cycles)[0] == 32
    assert np.diff(cycles)[-10:].mean() == pytest.approx(graph.kernels[1].program.cycles.total, abs=1)


@pytest.mark.parametrize(
    ("width", "clock_mhz", "cycles"), [(32, 312.5, 256), (64, 500, 80), (128, 312.5, 64)]
)
def test_a_port_moves_a_beat_each_fabric_cycle(width, clock_mhz, cycles):
    graph = Graph(fabric_mhz=clock_mhz)
    graph.output("y", graph.input("x", 64, width_bits=width), 64, width)
    assert Simulation(graph).interval_cycles() == cycles


def test_packets_split_by_their_id_and_merge_in_order_of_arrival():
    graph, ends = Graph(), []
    for number, branch in enumerate(graph.split("split", graph.input("x", 4, "int32"), 2)):
        k = Program("forever")
        _, value = (k.read(port := k.stream_in("in", "int32")), k.read(port))
        k.barrier(300 if number == 0 else 0)
        k.write_header(out := k.stream_out("out", "int32"), 5)
        k.write(out, value, last=True)
        graph.connect(branch, (kernel := graph.kernel(f"k{number}", k, tile=(20, number)))["in"])
        ends.append(kernel["out"])
    graph.output("y", graph.merge("merge", ends), 4)
    headers = np.array([packet_header(0), packet_header(1)], np.uint32).view(np.int32)
    run = Simulation(graph).run({"x": [headers[0], 100, headers[1], 200]}, last_flags={"x": [0, 1, 0, 1]})
    assert run.outputs["y"].view(np.uint32).tolist() == [
        [packet_header(5, (20, 1)), 200, packet_header(5, (20, 0)), 100]
    ]
    assert run.last_flags["y"].tolist() == [[False, True, False, True]]


def test_a_long_cascade_turns_up_at_the_edge():
    links = ["stream", *["cascade"] * 59, "stream"]
    simulation = Simulation(chain(*(scaler(links[n : n + 2]) for n in range(60)), gain=1))
    tiles = [simulation.placement.tiles[kernel] for kernel in simulation.graph.kernels]
    assert [cascade_successor(tile, simulation.graph.hardware) for tile in tiles[:-1]] == tiles[1:]
    assert len({row for _, row in tiles}) == 2
    assert simulation.run({"x": np.arange(8)}).outputs["y"].tolist() == [list(range(8))]


def hoarder(floats):
    k = scaler()
    k.memory("hoard", floats)
    return k


def test_a_large_kernel_borrows_its_neighbours_memory():
    simulation = Simulation(chain(*[hoarder(25_000)] * 6))
    used = {}
    for kernel, shares in simulation.placement.held_bytes.items():
        assert set(shares) <= set(
            modules_in_reach(simulation.placement.tiles[kernel], simulation.graph.hardware)
        )
        assert sum(shares.values()) == 100_000 + 1024 + 64
        used |= {module: used.get(module, 0) + size for module, size in shares.items()}
    assert max(used.values()) <= 32768


def with_streams(count):
    graph, k = Graph(), Program()
    kernel = graph.kernel("k", k)
    for number in range(count):
        k.read(k.stream_in(f"in{number}"))
        graph.connect(graph.input(f"x{number}", 1), kernel[f"in{number}"])
    return graph


def with_ports(count):
    graph = Graph()
    for number in range(count):
        graph.output(f"y{number}", graph.input(f"x{number}", 1), 1)
    return graph


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: chain(*[scaler()] * 403), "403 tiles, 3 more than the 400"),
        (lambda: chain(hoarder(40_000)), "161,088 bytes of data memory, 30,016 more than the 131,072"),
        (lambda: chain(*[hoarder(25_000)] * 140), "bytes of data memory within reach of a free tile"),
        (lambda: with_streams(3), "3 stream inputs, 1 more than the 2"),
        (lambda: with_ports(235), "235 PLIO output ports, 1 more than the 234"),
        (lambda: pair("cascade", tiles=[(5, 0), (4, 0)]), r"needs 2 free tile\(s\) in a row"),
        (lambda: chain(scaler(("stream", "cascade")), scaler()), "Connect a cascade to one of the same"),
        (lambda: Graph(fabric_mhz=700), "at or below 625 MHz"),
    ],
)
def test_what_does_not_fit_names_the_resource_and_the_shortfall(build, message):
    with pytest.raises(InputError, match=message):
        Simulation(build())


def test_an_output_that_is_declared_too_short_is_an_error_and_not_a_shift():
    graph = Graph()
    kernel = graph.kernel("k", scaler(), {"gain": [1]})
    graph.connect(graph.input("x", 8), kernel["in"])
    graph.output("y", kernel["out"], 4)
    with pytest.raises(SimulationError, match="'y' is sent more than its 4 values a sample"):
        Simulation(graph).run({"x": np.ones((2, 8))})


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda: Program("for ever"), "Did you mean 'forever'"),
        (lambda: Program().stream_in("in", "float"), "Did you mean 'float32'"),
        (lambda: Simulation(pair("stream")).run(1, last_flags={"X": np.ones(8)}), "no input 'X'"),
        (lambda: Simulation(pair("stream")).capacity("y"), "no input 'y'"),
        (lambda: Simulation(pair("stream")).run({"x": np.full(8, 1j)}), "holds complex numbers"),
    ],
)
def test_a_slip_in_a_call_is_named(slip, message):
    with pytest.raises(InputError, match=message):
        slip()
