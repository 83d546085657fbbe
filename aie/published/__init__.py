"""Published timings of first-generation AI Engines, each with the design that reproduces it here."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from twin.aie.hardware import Hardware
from twin.aie.published import library, networks, probes


@dataclass(frozen=True)
class Row:
    key: str
    design: str
    value: float
    unit: str
    source: str
    simulate: Callable[[Hardware], float]

    def error(self, hardware: Hardware) -> float:
        return self.simulate(hardware) / self.value - 1


_MLIR = "Xilinx/mlir-aie, test/benchmarks (hardware)"
_TUTORIAL = "AMD Vitis tutorials (aiesimulator)"
_DSPLIB = "AMD DSPLib benchmarks (aiesimulator)"
_GEMM = "rehohoho/onnx2versal, profile (aiesimulator)"
_SLIDES = "Sapkas, GRU slides (emulation)"
_PROFILE = "Msapkas/gru_aie, instruction profile (aiesimulator)"
_TABLE = "Scomparin 2025, table 4.1 (aiesimulator)"


def _gru(size: int, latency_ns: float) -> Row:
    design = f"GRU by rows, {size} inputs and states, {9 * size + 4} tiles"
    return Row(f"gru{size:02}", design, latency_ns, "ns", _SLIDES, partial(networks.gru_latency_ns, size))


def _gemm(key: str, batch: int, columns: int, rows: int, cycles: int, revised: bool = False) -> Row:
    design = f"dense kernel, {columns} to {rows}" + f", {batch} samples" * (batch > 1)
    return Row(
        key, design, cycles, "cycles", _GEMM, partial(library.gemm_cycles, batch, columns, rows, revised)
    )


def _library(key: str, design: str, latency_ns: int, simulate: Callable[[Hardware], float]) -> Row:
    return Row(key, design, latency_ns, "ns", _DSPLIB, simulate)


FITTED = (
    Row("mb01", "4096 words from DDR to a tile", 4437, "cycles", _MLIR, probes.ddr_transfer),
    Row("mb04", "512 words from DMA to DMA", 530, "cycles", _MLIR, probes.dma_transfer),
    Row("mb05", "core start-up", 52, "cycles", _MLIR, partial(probes.startup, False)),
    Row("mb07", "start-up and one lock", 57, "cycles", _MLIR, partial(probes.startup, True)),
    Row("mb12", "stream, per switch port", 2, "cycles", _MLIR, probes.port_delay),
    Row("ov01", "main() around 100 calls", 4383, "cycles", _TUTORIAL, probes.wrapper_cycles),
    Row("ov02", "100 calls of a copy kernel", 8368, "cycles", _TUTORIAL, probes.copy_cycles),
    Row("gru00", "polynomial sigmoid kernel", 62, "cycles", _PROFILE, probes.sigmoid_cycles),
    _gemm("fc01", 1, 16, 64, 407),
    _gemm("fc04", 1, 256, 16, 903),
    Row("kf04", "64-64-64-2 by buffers", 2540, "ns", _TABLE, partial(networks.thesis_latency_ns, "buffer")),
    _gru(8, 524),
    _gru(20, 1012),
)

PREDICTED = (
    _gemm("fc02", 1, 64, 32, 510),
    _gemm("fc07", 14, 128, 32, 7770, revised=True),
    Row(
        "kf01",
        "8-64-64-64-64-2 by buffers",
        4500,
        "ns",
        "Scomparin 2025, 4.4.1 (hardware)",
        networks.deep_latency_ns,
    ),
    Row("kf02", "64-64-64-2 by streams", 3070, "ns", _TABLE, partial(networks.thesis_latency_ns, "stream")),
    _library("cp01", "copy of 256 words, buffer to buffer", 411, partial(library.copy_ns, "buffer")),
    _library("cp03", "copy of 256 words, stream to buffer", 350, partial(library.copy_ns, "stream")),
    _library("mv01", "float 16 x 32 matrix and vector", 614, partial(library.matrix_vector_ns, 16, 32, 1)),
    _library("mv03", "float 32 x 64 on a cascade of two", 1202, partial(library.matrix_vector_ns, 32, 64, 2)),
    _library("fir05", "float FIR, 16 taps", 2800, library.float_fir_ns),
    *(_gru(*pair) for pair in ((4, 408.8), (12, 693), (16, 808.8), (24, 1036), (28, 1129), (32, 1410.4))),
)

FURTHER = (
    Row("kf03", "64-64-64-2 by cascade", 4670, "ns", _TABLE, partial(networks.thesis_latency_ns, "cascade")),
    _gemm("fc32", 1, 32, 32, 298),
    _gemm("fc84", 1, 84, 48, 973),
    _gemm("fc120", 1, 120, 32, 888),
    Row(
        "gru-step",
        "GRU, 8 inputs and 20 states, step to step",
        1170,
        "cycles",
        _PROFILE,
        networks.gru_step_cycles,
    ),
    _library("mv06", "int16 64 x 128 matrix and vector", 4253, library.integer_matrix_vector_ns),
    _library("mm01", "int16 16 x 64 by 64 x 16", 1282, library.matrix_product_ns),
    _library("fir01", "complex int16 FIR, 8 taps", 453, partial(library.complex_fir_ns, 8, False)),
    _library("fir04", "the same, 32 reloadable taps", 1793, partial(library.complex_fir_ns, 32, True)),
    _library("fir06", "the same, 8 taps, on two streams", 190, library.stream_fir_ns),
    Row("fir07", "complex stream FIR, 32 complex taps", 295.61, "MSa/s", _TUTORIAL, library.stream_fir_rate),
)
"""Also predicted, but outside the set that the model's accuracy is stated for."""
