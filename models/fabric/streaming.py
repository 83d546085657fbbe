"""A FINN accelerator run beat by beat on the timing engine, and the search for a folding that is in time."""

from bisect import bisect_left
from dataclasses import dataclass, replace

import numpy as np

from twin.models.clock import FS_PER_NS, Clock, period_fs
from twin.models.errors import InputError
from twin.models.fabric.boards import BOARDS, lut_share
from twin.models.fabric.dataflow import Dataflow
from twin.models.fabric.units import MatrixVector, StreamingUnit
from twin.models.graph import TIME, Counts, Graph
from twin.models.scheduling.schedule import Schedule
from twin.models.timing import Source

MOST_BEATS = 3 * 10**7
NEARLY_FASTEST = 1.02
_FRAMES_TO_SETTLE = 4
_MOST_CANDIDATES = 256
"""Each trial streams the whole network, so a search among more would grow faster than the network does."""
_DEEPEST_ADVISED_FIFO = 4096
_ROUNDING_NS = 1e-3

ESTIMATE_NOTE = (
    "Cycles, LUTs and boards are estimates that no synthesis has confirmed. Take the LUTs as a floor, since "
    "their fit covers the arithmetic alone: for a CNV that meets 0.1 ms, de Rooij's HLS report had "
    "306,717, which only the Alveo boards hold."
)


@dataclass(frozen=True)
class Streamed:
    design: Dataflow
    latency_ns: float
    """From the first value in to the last one out, in an empty accelerator."""
    interval_ns: float
    """Between results, with input always on offer."""
    counts: dict[str, Counts]


def stream(design: Dataflow, clock_mhz: float, frames: int = 1, repeats: int = _FRAMES_TO_SETTLE) -> Streamed:
    """Times are for so many frames, one after another."""
    beats = frames * beats_of(design)
    if beats > MOST_BEATS:
        raise InputError(
            f"This folding moves {beats:.3g} beats for one result, more than {MOST_BEATS:.0e}. "
            f"Raise the simd of layer '{design.bottleneck.layer}' and the like, or use a smaller image."
        )
    clock = Clock("fabric", period_fs(clock_mhz))
    stages = design.stages(clock, frames)
    schedule = Schedule(Graph([Source("source", clock), *stages]), exits=[stages[-1].name])
    done_ns = schedule.advance(repeats).left[stages[-1].name][:, TIME] / FS_PER_NS
    return Streamed(design, float(done_ns[0]), float(np.diff(done_ns, prepend=0)[-1]), schedule.finish())


def beats_of(design: Dataflow) -> int:
    """That all units move for one frame. A simulation's time grows with them."""
    return sum(unit.beats(design.folding[unit.layer]) for unit in design.units)


def search(design: Dataflow, clock_mhz: float, deadline_ns: float, frames: int = 1) -> Streamed:
    """The first folding of the exploration that meets a deadline; if none does, the first nearly fastest.

    Of a deep network's many foldings it tries only some, evenly spread.
    """

    def latency_ns(folded: Dataflow) -> float:
        return stream(folded, clock_mhz, frames, 1).latency_ns

    if design.settings.search in ("simd_first", "pe_first"):
        designs = design.explore()
        last = len(designs) - 1
        fastest_ns = latency_ns(designs[last])
        goal_ns = deadline_ns if fastest_ns <= deadline_ns else NEARLY_FASTEST * fastest_ns
        # The bottleneck and the latency fall along the exploration, so bisection finds where they meet the goal.
        first = bisect_left(
            designs, True, hi=last, key=lambda each: frames * bottleneck_ns(each, clock_mhz) <= goal_ns
        )
        candidates = [*range(first, last, 1 + (last - first) // _MOST_CANDIDATES), last]
        found = bisect_left(
            candidates,
            True,
            hi=len(candidates) - 1,
            key=lambda number: latency_ns(designs[number]) <= goal_ns,
        )
        design = designs[candidates[found]]
    return stream(design, clock_mhz, frames)


def depth_for_full_rate(streamed: Streamed, clock_mhz: float) -> int | None:
    """The least `fifo_depth` beyond which the interval gains nothing; None if the present one is enough."""
    design = streamed.design

    def interval_ns(depth: int) -> float:
        settings = design.settings.model_copy(update={"fifo_depth": depth})
        return stream(replace(design, settings=settings), clock_mhz).interval_ns

    if streamed.interval_ns <= bottleneck_ns(design, clock_mhz) + _ROUNDING_NS:
        return None
    depths = range(design.settings.fifo_depth, _DEEPEST_ADVISED_FIFO)
    enough_ns = interval_ns(_DEEPEST_ADVISED_FIFO) + _ROUNDING_NS
    deeper = bisect_left(depths, True, key=lambda depth: interval_ns(depth) <= enough_ns)
    return depths.start + deeper if deeper else None


def bottleneck_ns(design: Dataflow, clock_mhz: float) -> float:
    return design.cycles(design.bottleneck) * 1000 / clock_mhz


def limiting(design: Dataflow) -> Dataflow:
    """The folding whose slowest unit is the bottleneck: the fastest, unless that leaves no unit slow."""
    fastest = design.explore()[-1]
    return fastest if fastest.cycles(fastest.bottleneck) > 1 else design


def limit_of(design: Dataflow) -> str:
    """The bottleneck, in words."""
    limited = limiting(design)
    unit = limited.bottleneck
    if limited.cycles(unit) == 1:
        return "none, as every unit takes one cycle"
    takes = f"'{unit.name}' takes {limited.cycles(unit):,} cycles a frame"
    if unit.layer in design.settings.folding:
        return f"{takes} with the folding that it is given"
    if limited.faster(unit):
        return f"{takes} with this folding, though every unit can be unfolded to one cycle"
    return f"{takes} at best, as a beat holds at most the {unit.shape[0]} channels of one pixel"


def boards_holding(design: Dataflow) -> list[str]:
    """By the estimate, smallest first."""
    return [board.name for board in BOARDS if lut_share(board, design.luts, design.weight_bits) <= 1]


def describe(design: Dataflow) -> dict[str, object]:
    limited = limiting(design)
    return {
        "expected_cycles": design.expected_cycles,
        "slowest_unit": design.bottleneck.name,
        "bottleneck": {"name": limited.bottleneck.name, "cycles": limited.cycles(limited.bottleneck)},
        "lut_estimate": design.luts,
        "weight_bits": design.weight_bits,
        "boards_holding_estimate": boards_holding(design),
        "note": ESTIMATE_NOTE,
        "kernels": [_describe_unit(design, unit) for unit in design.units],
    }


def _describe_unit(design: Dataflow, unit: StreamingUnit) -> dict[str, object]:
    fold = design.folding[unit.layer]
    described: dict[str, object] = {"name": unit.name, "kind": unit.kind, "cycles": design.cycles(unit)}
    described |= fold.model_dump(include=set(unit.parameters))
    return described | ({"lut_estimate": unit.luts(fold)} if isinstance(unit, MatrixVector) else {})
