"""Places, routes and runs a graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.aie import engine
from twin.aie.deadlock import chain_of_waits
from twin.aie.engine import SETTLED_CYCLES
from twin.aie.graph import Edge, Graph, Kernel, as_cells
from twin.aie.loader import Loader, Traffic, Writes, run_uncompiled
from twin.aie.netlist import Netlist
from twin.aie.operations import Integers
from twin.aie.placement import place
from twin.aie.plio import MAX_VALUES
from twin.aie.routing import route
from twin.models.errors import InputError, SimulationError, suggest

_RATE_SAMPLES = 12
_TRACE_ROWS = 1_000_000


@dataclass(frozen=True)
class Write:
    """The host writes a run-time parameter.

        simulation.run({"x": samples}, writes=[Write(10, "filter", "weights", np.ones(8))])

    Args:
        cycle: Counted from the first sample.
        kernel: Its name in the graph.
        parameter: Its name in the kernel's program.
        values: All of them.
    """

    cycle: int
    kernel: str
    parameter: str
    values: ArrayLike


@dataclass(frozen=True)
class GraphRun:
    """Cycles count from the moment the first sample is offered."""

    outputs: dict[str, NDArray[np.generic]]
    """Shaped (samples, elements). Empty after a run without data."""
    word_cycles: dict[str, Integers]
    """For every port, when each word crossed it, shaped (samples, words)."""
    last_flags: dict[str, NDArray[np.bool_]]
    """The same for TLAST."""
    iterations: dict[str, int]
    restarts: dict[str, int]
    halted_cycles: dict[str, int]
    """When each kernel began the wait that nothing ended."""
    stall_cycles: dict[str, dict[str, int]]
    """By kernel and cause, from the first sample on."""
    trace: list[tuple[str, str, int, int]]
    """Kernel, cause, start and end of every stall; the cause "end" marks the end of an iteration.
    Only on request, and up to a million entries."""


class Simulation:
    """A graph, ready to run any number of times. Every run starts from power-up.

        run = Simulation(graph).run({"x": samples}, period_cycles=100)
        print(run.outputs["y"], run.word_cycles["y"])

    Args:
        graph: It is placed and routed at once.
        compiled: Whether runs without data use numba too. Plain Python is quicker for small graphs.
    """

    def __init__(self, graph: Graph, compiled: bool = False) -> None:
        graph.check()
        self.graph, self.compiled = graph, compiled
        self.placement = place(graph)
        self.routes = route(graph, self.placement)
        self.netlist = Netlist(graph, self.placement, self.routes)
        self._loaders: dict[bool, Loader] = {}

    def run(
        self,
        inputs: Mapping[str, ArrayLike] | int,
        period_cycles: float = 0,
        stop_after: Sequence[int] = (),
        writes: Sequence[Write] = (),
        last_flags: Mapping[str, ArrayLike] | None = None,
        offered_cycles: Mapping[str, ArrayLike] | None = None,
        free_running: Sequence[str] = (),
        trace: bool = False,
    ) -> GraphRun:
        """Runs the samples of each input port, or so many samples for their timing alone.

        Samples are offered `period_cycles` apart, or word by word at `offered_cycles`, and those of
        `free_running` ports from power-up. The samples numbered in `stop_after` end in TLAST, the
        stop signal. `last_flags` sets TLAST word by word instead, as packets need.
        """
        values = {} if isinstance(inputs, int) else self._checked(inputs)
        samples = inputs if isinstance(inputs, int) else len(next(iter(values.values())))
        if not 0 < (count := samples * sum(edge.elements for edge in self.graph.edges)) <= MAX_VALUES:
            raise InputError(
                f"{samples:,} samples move {count:,} values in and out. Run 1 to {MAX_VALUES:,} values at a time."
            )
        if wrong := [number for number in stop_after if not 0 <= number < samples]:
            raise InputError(f"stop_after names sample {wrong[0]}. Give numbers from 0 to {samples - 1}.")
        for name in (*(last_flags or ()), *(offered_cycles or ()), *free_running):
            self._input(name)
        traffic = {}
        for edge in self.graph.edges:
            offered, tags = np.zeros((2, samples, edge.words), np.int64)
            if edge.is_input and edge.name not in free_running:
                starts = _per_word(offered_cycles, edge, samples)
                offered[:] = SETTLED_CYCLES + np.ceil(
                    np.arange(samples)[:, None] * period_cycles if starts is None else starts
                )
                tags[list(stop_after), -1] = 1
            if (flags := _per_word(last_flags, edge, samples)) is not None:
                tags[:] = flags != 0
            cells = values[edge].ravel() if edge in values else None
            if cells is not None and edge.dtype == "int32":
                # Any word may be a header, whose low bits are the packet's id.
                tags += 2 * (cells.astype(np.int64) & 31).reshape(tags.shape)
            traffic[edge] = Traffic(offered.ravel(), tags.ravel(), cells)
        rows = _TRACE_ROWS if trace else 0
        machine = self._execute(traffic, self._writes(writes), bool(values), rows)
        self._check_finished(machine, len(set(stop_after)))
        self._check_drained(machine)
        return self._collect(machine, traffic, samples, bool(values))

    def latency_cycles(self) -> int:
        """From the first word in to the last word out, of one sample through the idle graph."""
        cycles = self.run(1).word_cycles
        edges = self.graph.edges
        start = min(cycles[edge.name][0, 0] for edge in edges if edge.is_input)
        return int(max(cycles[edge.name][0, -1] for edge in edges if not edge.is_input) - start)

    def interval_cycles(self) -> float:
        """Between results at the slowest output, when samples are offered as fast as they are taken."""
        cycles = self.run(2 * _RATE_SAMPLES).word_cycles
        ends = [cycles[edge.name][:, -1] for edge in self.graph.edges if not edge.is_input]
        return float(max(end[-1] - end[-1 - _RATE_SAMPLES] for end in ends)) / _RATE_SAMPLES

    def steady_stalls(self) -> dict[str, dict[str, float]]:
        """Stall cycles a sample, by kernel and cause, at the highest rate: what a longer run adds to a shorter."""
        shorter, longer = (self.run(samples * _RATE_SAMPLES).stall_cycles for samples in (4, 5))
        return {
            name: {cause: (cycles - shorter[name][cause]) / _RATE_SAMPLES for cause, cycles in stalls.items()}
            for name, stalls in longer.items()
        }

    def capacity(self, port: str) -> float:
        """The samples that an input takes while no output does."""
        words = sum(
            reader.capacity * max(channel.width, 1)
            for channel in self.netlist.channels
            for reader in channel.readers
        )
        fed, samples = self._input(port), 64
        while True:
            counts = {edge: samples * edge.words * edge.is_input for edge in self.graph.edges}
            traffic = {edge: Traffic(*np.zeros((2, count), np.int64)) for edge, count in counts.items()}
            machine = self._execute(traffic, {}, False, 0)
            taken = int(machine.actors.progress[self.netlist.actors.index(fed)])
            if taken < counts[fed] or samples > words:
                return taken / fed.words
            samples *= 4

    @cached_property
    def _inputs(self) -> dict[str, Edge]:
        return {edge.name: edge for edge in self.graph.edges if edge.is_input}

    def _input(self, name: str) -> Edge:
        if name not in self._inputs:
            raise InputError(f"The graph has no input '{name}'. {suggest(name, self._inputs)}")
        return self._inputs[name]

    def _checked(self, inputs: Mapping[str, ArrayLike]) -> dict[Edge, NDArray[np.float64]]:
        """Each input's samples, padded to whole words."""
        names = list(self._inputs)
        if set(inputs) != set(names) or not names:
            raise InputError(
                f"The run got values for {sorted(inputs)}. Give them for the graph's inputs, {names}."
            )
        values = {}
        for edge in self._inputs.values():
            cells = as_cells(inputs[edge.name], edge.dtype, f"The input '{edge.name}'")
            if cells.size % edge.elements or not cells.size:
                raise InputError(
                    f"The input '{edge.name}' got {cells.size} values. Give it {edge.elements} a sample."
                )
            padding = edge.words * edge.word_elements - edge.elements
            values[edge] = np.pad(cells.reshape(-1, edge.elements), ((0, 0), (0, padding)))
        if len({len(cells) for cells in values.values()}) > 1:
            counts = {edge.name: len(cells) for edge, cells in values.items()}
            raise InputError(
                f"The inputs have different numbers of samples, {counts}. Give each equally many."
            )
        return values

    def _writes(self, writes: Sequence[Write]) -> Writes:
        kernels = {kernel.name: kernel for kernel in self.graph.kernels}
        result: Writes = {}
        for write in writes:
            if write.kernel not in kernels:
                raise InputError(
                    f"The graph has no kernel '{write.kernel}'. {suggest(write.kernel, kernels)}"
                )
            kernel = kernels[write.kernel]
            entry = (max(SETTLED_CYCLES + write.cycle, 0), kernel.checked(write.parameter, write.values))
            result.setdefault((kernel, write.parameter), []).append(entry)
        return result

    def _execute(
        self, traffic: dict[Edge, Traffic], writes: Writes, with_data: bool, rows: int
    ) -> engine.Machine:
        if with_data not in self._loaders:
            self._loaders[with_data] = Loader(self.graph, self.placement, self.netlist, with_data)
        machine = self._loaders[with_data].machine(traffic, writes, rows)
        if not (with_data or self.compiled):
            return run_uncompiled(machine)
        from twin.aie import compiled

        compiled.run(machine)
        return machine

    def _check_finished(self, machine: engine.Machine, stops: int) -> None:
        actors = self.netlist.actors
        for number, actor in enumerate(actors):
            if (
                isinstance(actor, Edge)
                and not actor.is_input
                and machine.actors.state[number] != engine.FINISHED
            ):
                raise SimulationError(
                    f"Deadlock: the output '{actor.name}' stopped after {machine.actors.progress[number]} words.\n"
                    + chain_of_waits(self.netlist, machine, actor)
                )
        for number, actor in enumerate(actors):
            stoppable = isinstance(actor, Kernel) and actor.program.repeat == "until_stop"
            if stoppable and machine.actors.restarts[number] < stops:
                raise SimulationError(
                    f"The kernel '{actor.name}' never got its stop signal, so it cannot take new parameters. "
                    "Have the kernel before it write with stop=True.\n"
                    + chain_of_waits(self.netlist, machine, actor)
                )

    def _check_drained(self, machine: engine.Machine) -> None:
        """A port that is declared too short would shift every later sample. Only a generator may run ahead."""
        ports = (kernel.program.ports.values() for kernel in self.graph.kernels)
        if not all(any(port.is_input for port in own) for own in ports):
            return
        readers = machine.readers
        for number, channel, taken in zip(readers.actor, readers.channel, readers.taken, strict=True):
            actor = self.netlist.actors[number]
            if isinstance(actor, Edge) and machine.channels.written[channel] > taken:
                raise SimulationError(
                    f"The output '{actor.name}' is sent more than its {actor.elements} values a sample. "
                    "Declare as many as the kernel writes."
                )

    def _collect(
        self, machine: engine.Machine, traffic: dict[Edge, Traffic], samples: int, with_data: bool
    ) -> GraphRun:
        run = GraphRun(
            outputs={},
            word_cycles={},
            last_flags={},
            iterations={},
            restarts={},
            halted_cycles={},
            stall_cycles={},
            trace=[],
        )
        actors, first = machine.actors, 0
        index = self._loaders[with_data].index
        for edge, words in traffic.items():
            span = slice(first, first := first + len(words.cycles))
            run.word_cycles[edge.name] = machine.edge_cycles[span].reshape(samples, -1) - SETTLED_CYCLES
            run.last_flags[edge.name] = machine.edge_tags[span].reshape(samples, -1) & 1 == 1
            if with_data and not edge.is_input:
                cells = machine.cells[actors.cell_base[index[edge]] :][
                    : len(words.cycles) * edge.word_elements
                ]
                run.outputs[edge.name] = cells.reshape(samples, -1)[:, : edge.elements].astype(edge.dtype)
        stalls = actors.stalls.reshape(-1, len(engine.CAUSES)).tolist()
        for kernel in self.graph.kernels:
            number = index[kernel]
            run.iterations[kernel.name] = int(actors.iterations[number])
            run.restarts[kernel.name] = int(actors.restarts[number])
            run.halted_cycles[kernel.name] = int(actors.clock[number]) - SETTLED_CYCLES
            run.stall_cycles[kernel.name] = dict(zip(engine.CAUSES, stalls[number], strict=True))
        causes = (*engine.CAUSES, "end")
        for number, cause, start, end in machine.trace[1 : 1 + 4 * machine.trace[0]].reshape(-1, 4).tolist():
            if isinstance(actor := self.netlist.actors[number], Kernel):
                run.trace.append((actor.name, causes[cause], start - SETTLED_CYCLES, end - SETTLED_CYCLES))
        return run


def _per_word(given: Mapping[str, ArrayLike] | None, edge: Edge, samples: int) -> NDArray[np.float64] | None:
    if not given or edge.name not in given:
        return None
    values = np.asarray(given[edge.name], np.float64)
    if values.size != samples * edge.words:
        raise InputError(
            f"The port '{edge.name}' got {values.size} cycles or flags. "
            f"Give one for each of its {samples * edge.words} words."
        )
    return values.reshape(samples, -1)
