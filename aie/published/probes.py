"""Small designs that each expose one or two of the hardware's parameters."""

from dataclasses import replace

from twin.aie.engine import SETTLED_CYCLES
from twin.aie.graph import Graph
from twin.aie.hardware import Hardware
from twin.aie.kernels.dense import reduce_lanes
from twin.aie.program import Program
from twin.aie.simulation import GraphRun, Simulation

_CALLS = 100


def _relay(hardware: Hardware, buffer_in: int = 0, buffer_out: int = 0) -> Program:
    """Passes a word on, or a buffer of so many words."""
    k = Program("forever", hardware)
    word = k.load(k.buffer_in("in", buffer_in), 0, 1) if buffer_in else k.read(k.stream_in("in"))
    if buffer_out:
        k.store(k.buffer_out("out", buffer_out), 0, word)
    else:
        k.write(k.stream_out("out"), word)
    return k


def _first(run: GraphRun, kernel: str, cause: str) -> tuple[int, int]:
    return next((start, end) for name, kind, start, end in run.trace if (name, kind) == (kernel, cause))


def _pair(hardware: Hardware, words: int, tile: tuple[int, int]) -> GraphRun:
    graph = Graph(1000, hardware=hardware)
    sender = graph.kernel("sender", _relay(hardware, buffer_out=words), tile=(1, 3))
    receiver = graph.kernel("receiver", _relay(hardware, buffer_in=words), tile=tile)
    graph.connect(graph.input("start", 1), sender["in"])
    graph.connect(sender["out"], receiver["in"], dma=True)
    graph.output("done", receiver["out"], 1)
    return Simulation(graph).run(1, trace=True)


def ddr_transfer(hardware: Hardware) -> float:
    graph = Graph(1000, hardware=hardware)
    receiver = graph.kernel("receiver", _relay(hardware, buffer_in=4096), tile=(7, 1))
    graph.connect(graph.input("ddr", 4096, ddr=True), receiver["in"])
    graph.output("done", receiver["out"], 1)
    return _first(Simulation(graph).run(1, trace=True), "receiver", "lock")[1]


def dma_transfer(hardware: Hardware) -> float:
    run = _pair(hardware, 512, (1, 4))
    return _first(run, "receiver", "lock")[1] - _first(run, "sender", "end")[1]


def port_delay(hardware: Hardware) -> float:
    """Two more switches are four more ports."""
    near, far = (_first(_pair(hardware, 0, (column, 3)), "receiver", "stream")[1] for column in (2, 4))
    return (far - near) / 4


def startup(with_lock: bool, hardware: Hardware) -> float:
    """Until the kernel first asks for input. These benchmarks run without AMD's main()."""
    return (
        SETTLED_CYCLES
        + _first(_pair(replace(hardware, call_cycles=0), 8 * with_lock, (1, 4)), "sender", "stream")[0]
    )


def _copy_kernel(hardware: Hardware) -> Program:
    k = Program("call", hardware)
    source, target, stream = (
        k.buffer_in("in", 32, "int32"),
        k.buffer_out("copy", 32, "int32"),
        k.stream_out("out", "int32"),
    )
    for trip in k.loop(8, pipelined=False):
        words = k.load(source, 4 * trip, 4)
        k.write(stream, words)
        k.store(target, 4 * trip, words)
    return k


def wrapper_cycles(hardware: Hardware) -> float:
    cycles = _copy_kernel(hardware).cycles
    return _CALLS * (cycles.total - cycles.body)


def copy_cycles(hardware: Hardware) -> float:
    return _CALLS * _copy_kernel(hardware).cycles.body


def sigmoid_cycles(hardware: Hardware) -> float:
    """Sapkas's kernel, which gathers the powers of x in a vector and sums their terms across its lanes."""
    k = Program("forever", hardware)
    wx, uh, out = k.read(k.stream_in("wx")), k.read(k.stream_in("uh")), k.stream_out("out")
    k.barrier(12)
    x = k.fpadd(k.fpadd(k.constant(0), wx), uh)
    cube = k.fpmul(k.fpmul(x, x), x)
    powers = k.join(k.constant(1), k.extract(x), k.extract(cube), k.constant(0))
    (total,) = reduce_lanes([k.fpmul(powers, k.constant([0.5, 0.25, -1 / 48, 0]))], k.fpadd)
    k.write_header(out)
    k.write(out, k.constant(0, "int32"))
    k.write(out, k.extract(total), last=True)
    return k.cycles.body
