"""What a finished run says of a graph: placement, cycles, latency, interval and stalls."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from twin.aie import engine
from twin.aie.adf.accuracy import KernelClass
from twin.aie.adf.design import AdfKernel, FabricPort
from twin.aie.adf.machine import AdfMachine
from twin.aie.graph import Kernel


class LoopFigures(TypedDict):
    place: str
    trips: int
    cycles_per_trip: float
    pipelined: bool


class KernelFigures(TypedDict):
    name: str
    function: str
    tile: list[int]
    calls: int
    cycles: int | None
    least_cycles: int | None
    rough: bool
    kernel_class: KernelClass
    stall_cycles: dict[str, int]
    loops: list[LoopFigures]


class PortFigures(TypedDict):
    name: str
    direction: str
    file: str
    words: int
    first_ns: float | None
    last_ns: float | None


class GraphFigures(TypedDict):
    name: str
    tiles: int
    latency_ns: float | None
    interval_ns: float | None
    ports: list[PortFigures]


def kernel_figures(machine: AdfMachine) -> list[KernelFigures]:
    return [
        _kernel(machine, core, kernel) for core, kernels in machine.layout.cores.items() for kernel in kernels
    ]


def kernel_class(machine: AdfMachine, kernel: AdfKernel) -> KernelClass:
    """By the code that it has run. Vector code that mixes types, or only moves data, counts as integer."""
    jumps, cycles = machine.libraries[kernel.code].profile.jumps, _jump_cycles(machine, kernel)
    if 2 * cycles[[jump.is_vector for jump in jumps]].sum() < cycles.sum():
        return "scalar"
    taken = [jump for jump, own in zip(jumps, cycles, strict=True) if own]
    on_floats = any(jump.has_floats for jump in taken) and not any(jump.has_integers for jump in taken)
    return "float vector" if on_floats else "integer vector"


def _is_own(machine: AdfMachine, kernel: AdfKernel, function: str) -> bool:
    """Kernels of one source file that share a tile also share its counts."""
    is_entry = function.startswith(("@twin_call_", "@twin_create_"))
    return not is_entry or function == machine.libraries[kernel.code].function_of(kernel.code)


def _jump_cycles(machine: AdfMachine, kernel: AdfKernel) -> np.typing.NDArray[np.int64]:
    jumps = machine.libraries[kernel.code].profile.jumps
    each = [jump.cycles * _is_own(machine, kernel, jump.function) for jump in jumps]
    return machine.jump_counts(kernel) * np.array(each, np.int64)


def _kernel(machine: AdfMachine, core: Kernel, kernel: AdfKernel) -> KernelFigures:
    library, state, actor = (
        machine.libraries[kernel.code],
        machine.kernel_state(kernel),
        machine.actor_state(core),
    )
    profile, counts = library.profile, machine.jump_counts(kernel)
    cycles, class_ = _jump_cycles(machine, kernel), kernel_class(machine, kernel)
    # Unrolling makes several loops of one in the source.
    loops: dict[tuple[str, int | None], list[int]] = {}
    for loop in profile.loops:
        if _is_own(machine, kernel, loop.function) and (trips := int(counts[loop.to_header].sum())):
            sums = loops.setdefault((Path(loop.place).name, loop.interval), [0, 0])
            sums[:] = sums[0] + trips, sums[1] + int(cycles[loop.inside].sum())
    return {
        "name": kernel.name,
        "function": kernel.code.title,
        "tile": list(machine.layout.placement.tiles[core]),
        "calls": state.rounds,
        "cycles": state.most_cycles if state.rounds else None,
        "least_cycles": state.least_cycles if state.rounds else None,
        "rough": class_ == "scalar",
        "kernel_class": class_,
        "stall_cycles": {cause: getattr(actor, cause) for cause in engine.CAUSES},
        "loops": [
            {
                "place": place,
                "trips": trips,
                "cycles_per_trip": interval or round(total / trips, 1),
                "pipelined": interval is not None,
            }
            for (place, interval), (trips, total) in loops.items()
        ],
    }


def graph_figures(machine: AdfMachine) -> GraphFigures:
    ns = 1000 / machine.layout.graph.clock_mhz
    times = {port: machine.words(port)["cycle"] for port in machine.design.ports.values()}
    starts, ends = (
        [own for port, own in times.items() if port.is_input == side and len(own)] for side in (True, False)
    )
    latency = (
        max(int(own[0]) for own in ends) - min(int(own[0]) for own in starts) if starts and ends else None
    )
    intervals = [
        _interval(machine, port, own) for port, own in times.items() if not port.is_input and len(own)
    ]
    ports: list[PortFigures] = [
        {
            "name": port.name,
            "direction": "in" if port.is_input else "out",
            "file": port.file,
            "words": len(own),
            "first_ns": round(int(own[0]) * ns, 3) if len(own) else None,
            "last_ns": round(int(own[-1]) * ns, 3) if len(own) else None,
        }
        for port, own in times.items()
    ]
    return {
        "name": machine.design.name,
        "tiles": len(machine.layout.cores),
        "latency_ns": None if latency is None else round(latency * ns, 3),
        "interval_ns": round(max(intervals) * ns, 3) if intervals else None,
        "ports": ports,
    }


def _interval(
    machine: AdfMachine, port: FabricPort, cycles: Sequence[int] | np.typing.NDArray[np.int64]
) -> float:
    """Between the ends of iterations at an output, over the later half of the run."""
    nodes: list[object] = [port]
    while not isinstance(sender := nodes[-1], AdfKernel) and len(nodes) <= len(machine.design.switches) + 1:
        nodes.append(
            next((link.source.node for link in machine.design.links if link.target.node is sender), None)
        )
    rounds = 0
    if isinstance(sender, AdfKernel):
        state = machine.kernel_state(sender)
        rounds = state.rounds // (sender.repetitions if state.rounds == state.returns else 1)
    if 2 <= rounds <= len(cycles):
        half = rounds // 2
        return float(cycles[-1] - cycles[half * len(cycles) // rounds - 1]) / (rounds - half)
    # A single iteration has no interval to measure. It cannot be shorter than the busiest core's or port's time.
    busy = [
        sum(machine.kernel_state(kernel).most_cycles * kernel.repetitions for kernel in kernels)
        for kernels in machine.layout.cores.values()
    ]
    return float(max(*busy, cycles[-1] - cycles[0]))
