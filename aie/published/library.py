"""Kernels with the structure of AMD's DSP library and of onnx2versal: their loops, lanes and accumulators.

They are written for their timing. The library's latency runs from a frame's first input to its first
output while the input is saturated, so it includes the wait in the buffers.
"""

from collections.abc import Sequence
from functools import partial

from twin.aie.graph import Graph
from twin.aie.hardware import Hardware
from twin.aie.kernels.activations import activate
from twin.aie.kernels.dense import by_columns
from twin.aie.kernels.links import Source
from twin.aie.program import Program
from twin.aie.simulation import GraphRun, Simulation
from twin.aie.vectors import Link, Port, Region, Vector

_FRAMES, _WINDOW, _CLOCK_MHZ = 8, 256, 1250


def _saturated(
    programs: Sequence[Program], stream_elements: int = _WINDOW, port_mhz: float = 625
) -> GraphRun:
    """A cascade of kernels, with a 64-bit port for each of their other inputs and outputs."""
    graph = Graph(_CLOCK_MHZ, port_mhz, programs[0].hardware)
    for number, program in enumerate(programs):
        kernel = graph.kernel(
            str(number), program, {name: [0] * p.region.size for name, p in program.parameters.items()}
        )
        for name, port in program.ports.items():
            elements = port.region.size if port.region else stream_elements
            if port.link != "cascade" and port.is_input:
                graph.connect(graph.input(f"{name}{number or ''}", elements, port.dtype, 64), kernel[name])
            elif port.link != "cascade":
                graph.output(name, kernel[name], elements, 64)
            elif port.is_input:
                graph.connect(graph.kernels[-2]["to next"], kernel[name])
    return Simulation(graph).run(_FRAMES)


def _latency_ns(programs: Sequence[Program], stream_elements: int = _WINDOW) -> float:
    cycles = _saturated(programs, stream_elements).word_cycles
    return float(cycles["out"][-1, 0] - cycles["in"][-1, 0]) * 1000 / _CLOCK_MHZ


def gemm_cycles(batch: int, columns: int, rows: int, revised: bool, hardware: Hardware) -> float:
    """The project's log holds two revisions of its kernel. The first has a ReLU, and the fitted rows show
    that its inner loop was not pipelined. The revised one is taken to be pipelined, like every other loop.
    """
    k = Program("call", hardware)
    x, out = k.buffer_in("in", batch * columns), k.buffer_out("out", batch * rows)
    weights, bias = k.table("weights", [0] * rows * columns), k.table("bias", [0] * rows)
    pointer = k.memory("window pointer", 1, "int32")
    for sample in k.loop(batch):

        def row(start: int, count: int, first: int = sample * columns) -> Vector:
            return k.load(x, first + start, count)

        for sums in by_columns(k, row, weights, partial(k.load, bias), (rows, columns), 2, revised):
            for total in activate(k, sums, "linear" if revised else "relu", "exact"):
                # window_writeincr keeps its pointer in memory.
                k.store_at(out, place := k.load(pointer, 0, 1), total)
                k.store(pointer, 0, k.extract(place))
    return k.cycles.body


def copy_ns(link: Link, hardware: Hardware) -> float:
    k = Program("call", hardware)
    lanes = 8 if link == "buffer" else 4
    source = k.buffer_in("in", _WINDOW) if link == "buffer" else k.stream_in("in")
    out = k.buffer_out("out", _WINDOW)
    for trip in k.loop(_WINDOW // lanes):
        k.store(
            out,
            trip * lanes,
            k.load(source, trip * lanes) if isinstance(source, Region) else k.read(source, lanes),
        )
    return _latency_ns([k])


def matrix_vector_ns(rows: int, columns: int, tiles: int, hardware: Hardware) -> float:
    """One accumulator; the tiles of a cascade share the columns."""

    def program(first: bool, last: bool) -> Program:
        k = Program("call", hardware)
        matrix, vector = k.buffer_in("in", rows * columns // tiles), k.buffer_in("vector", columns // tiles)
        before = None if first else k.cascade_in("from previous")
        initial: Source = lambda _, lanes: k.read(before) if before else k.constant([0] * lanes)  # noqa: E731
        out = k.buffer_out("out", rows) if last else k.cascade_out("to next")
        passes = by_columns(k, partial(k.load, vector), matrix, initial, (rows, columns // tiles), 1)
        for number, (total,) in enumerate(passes):
            k.store(out, 8 * number, total) if isinstance(out, Region) else k.write(out, total)
        return k

    return _latency_ns([program(tile == 0, tile == tiles - 1) for tile in range(tiles)])


def integer_matrix_vector_ns(hardware: Hardware) -> float:
    """The same loops, with 16 lanes and one column at a time."""
    k = Program("call", hardware)
    matrix, vector = k.buffer_in("in", 64 * 128, "int16"), k.buffer_in("vector", 128, "int16")
    out = k.buffer_out("out", 64, "int16")
    for first in range(0, 64, 16):
        total = None
        for piece in k.loop(8):
            values = k.load(vector, 16 * piece, 16)
            for lane in range(16):
                total = k.mac(
                    total, k.load(matrix, (16 * piece + lane) * 64 + first, 16), values.pick([lane] * 16), 16
                )
        assert total
        k.store(out, first, k.srs(total, 0, "int16"))
    return _latency_ns([k])


def matrix_product_ns(hardware: Hardware) -> float:
    """In tiles of 4 x 4, two by two at a time."""
    k = Program("call", hardware)
    a, b, out = (
        k.buffer_in("in", 1024, "int16"),
        k.buffer_in("b", 1024, "int16"),
        k.buffer_out("out", 256, "int16"),
    )
    for block in range(4):
        sums: list[Vector | None] = [None] * 4
        for step in k.loop(16):
            lefts, rights = (
                [k.load(matrix, 16 * (2 * step + side), 16) for side in range(2)] for matrix in (a, b)
            )
            for index, total in enumerate(sums):
                sums[index] = k.mac(
                    total,
                    lefts[index // 2].pick([*range(16)] * 4),
                    rights[index % 2].pick([*range(16)] * 4),
                    16,
                )
        for index, total in enumerate(sums):
            assert total
            k.store(out, 64 * block + 16 * index, k.srs(total, 0, "int16"))
    return _latency_ns([k])


def float_fir_ns(hardware: Hardware) -> float:
    """Eight outputs at a time, on one accumulator."""
    k = Program("call", hardware)
    x, out, taps = k.buffer_in("in", _WINDOW), k.buffer_out("out", _WINDOW), k.table("taps", [0] * 16)
    for trip in k.loop(_WINDOW // 8):
        window, coefficients, total = (
            k.load(x, min(8 * trip, _WINDOW - 24), 24),
            k.load(taps, 0, 16),
            k.constant(0),
        )
        for tap in range(16):
            total = k.fpmac(total, window[tap : tap + 8], coefficients[tap])
        k.store(out, 8 * trip, total)
    return _latency_ns([k])


def _filtered(k: Program, window: Vector, products: int) -> Vector:
    """Four complex outputs, each part of which sums so many real products."""
    return k.srs(
        k.mac(None, window.pick([0] * 8 * products), k.constant([0] * 8 * products, "int16"), 8), 0, "int16"
    )


def complex_fir_ns(taps: int, reloadable: bool, hardware: Hardware) -> float:
    k = Program("call", hardware)
    x, out = k.buffer_in("in", 2 * _WINDOW, "int16"), k.buffer_out("out", 2 * _WINDOW, "int16")
    if reloadable:
        k.parameter("taps", taps, "int16")
    for trip in k.loop(_WINDOW // 4):
        k.store(out, 8 * trip, _filtered(k, k.load(x, 8 * trip), taps))
    return _latency_ns([k])


def _stream_fir(streams: Sequence[str], samples: int, products: int, hardware: Hardware) -> Program:
    """Pipelined: each trip reads the next samples before it writes those of three trips ago."""
    k = Program("call", hardware)
    ports = [
        (k.stream_in(f"in{suffix}", "int16"), k.stream_out(f"out{suffix}", "int16")) for suffix in streams
    ]
    waiting: list[tuple[Port, Vector]] = []
    for _ in k.loop(samples // 4):
        waiting += [(out, _filtered(k, k.read(source, 8), products)) for source, out in ports]
        while len(waiting) > 3 * len(ports):
            k.write(*waiting.pop(0))
    for pair in waiting:
        k.write(*pair)
    return k


def stream_fir_ns(hardware: Hardware) -> float:
    return _latency_ns([_stream_fir(["", " odd"], 1280, 8, hardware)], 2560)


def stream_fir_rate(hardware: Hardware) -> float:
    cycles = _saturated([_stream_fir([""], 512, 64, hardware)], 1024, 500).word_cycles["out"]
    return 512 * _CLOCK_MHZ / float(cycles[-1, 0] - cycles[-2, 0])
