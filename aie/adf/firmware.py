"""A project's graph as a controller: loaded once, timed by probing, and started afresh for each episode."""

import math
import tempfile
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.aie.adf import compiler, files
from twin.aie.adf.accuracy import Estimate, KernelClass, stretch
from twin.aie.adf.conversation import Conversation
from twin.aie.adf.design import AdfDesign, AdfKernel, FabricPort, Terminal
from twin.aie.adf.diagnosis import check_faults, check_finished, waits
from twin.aie.adf.figures import kernel_class
from twin.aie.adf.host import Host
from twin.aie.adf.kernels import compile_kernels
from twin.aie.adf.layout import lay_out
from twin.aie.adf.machine import AdfMachine, MachineFault, call
from twin.aie.adf.project import Project
from twin.aie.engine import SETTLED_CYCLES
from twin.aie.loader import fabric_period
from twin.models.errors import InputError, SimulationError, suggest

_PROBE_STEPS = (128, 1024, 8192)
_LEAST_RESULTS = 6
_MOST_SLOWINGS = 8
_PATIENCE_CYCLES = 20_000_000
Values = tuple[tuple[Terminal, bytes], ...]
"""What the scenario gives to run-time parameters, in place of what main() gave them."""


class Wiring(NamedTuple):
    """How the fabric is connected to the graph."""

    input: FabricPort
    output: FabricPort
    inputs: int
    """Values in each step."""
    outputs: int
    input_scale: float
    """What a sample of full scale becomes."""
    stretches: tuple[tuple[AdfKernel, float], ...] = ()
    """Factors on the kernels' estimated cycles."""


class LoopTiming(NamedTuple):
    """In AI Engine cycles. A latency runs from the offer of a step's input to the last word of its action."""

    latency_cycles: int
    """The bound that the loop uses."""
    least_latency_cycles: int
    most_latency_cycles: int
    interval_cycles: int
    period_cycles: int
    """At which steps are offered."""
    capacity: int
    depends_on_values: bool
    classes: frozenset[tuple[AdfKernel, KernelClass]]
    """A kernel may be of several, if its path depends on the signal."""

    def stretches(self, estimate: Estimate) -> tuple[tuple[AdfKernel, float], ...]:
        """For one end of the error range. Of a kernel's classes, the one that reaches furthest counts."""
        factors = [(kernel, stretch(class_, estimate)) for kernel, class_ in self.classes]
        return tuple(dict(sorted(factors, key=lambda each: (abs(each[1] - 1), each[0].name))).items())


class _Trial(NamedTuple):
    least_latency: int
    most_latency: int
    drift: float
    """Cycles by which the latency grows in each step."""
    classes: frozenset[tuple[AdfKernel, KernelClass]]


class _Loading(Conversation):
    """Follows main() until it first waits for its graph, and notes the parameters that it writes."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.updates: list[tuple[Terminal, bytes]] = []

    def ask_init(self, graph: int, *_: int) -> None:
        self.design(graph)

    ask_run = ask_init

    def ask_update(self, port: int, format_: str, digits: str) -> None:
        self.updates += [
            (each, self.update_content(each, format_, digits)) for each in self.parameters(port)[1]
        ]

    def ask_no_main(self) -> None:
        self.designs = self.description.designs()

    def ask_wait(self, *_: object) -> None:
        self.is_over = True

    ask_end = ask_read = ask_send = ask_receive = ask_transfers = ask_counter = ask_wait

    def ask_profile(self, *_: int) -> None:
        pass


class AdfFirmware:
    """Use `load_firmware`."""

    def __init__(self, project: Project, clock_mhz: float) -> None:
        with tempfile.TemporaryDirectory(prefix="twin-aie-") as scratch, Host(project, Path(scratch)) as host:
            loading = _Loading(host)
            loading.converse()
            if not loading.is_over:
                host.status()
            opened = [str(path) for path in loading.opened if path and not path.is_relative_to(scratch)]
        if len(designs := [each for each in loading.designs.values() if each.kernels]) != 1:
            raise InputError(
                f"{project.graph} starts {len(designs)} graphs with kernels. A controller needs one."
            )
        if None in loading.opened:
            raise InputError(
                f"{project.graph}: {next(note for note in loading.notes if 'not open' in note)} Name its "
                "folder as `data`."
            )
        self.project, self.updates = project, loading.updates
        self.design: AdfDesign = designs[0]
        self.layout = lay_out(self.design, clock_mhz)
        self.libraries = compile_kernels(project, self.design)
        builds = {host.program, *(library.path.parent for library in self.libraries.values())}
        inputs = [port.file for port in self.design.ports.values() if port.is_input and port.file]
        self._watched = [
            *opened,
            *(str(path) for name in inputs if (path := project.data_file(name, exact=True))),
            *(source for build in builds for source in compiler.sources_of(build)),
        ]
        self._stamps = self._file_stamps()
        self.timing = lru_cache(maxsize=16)(self._timing)
        self._replayed = cache(lambda port: files.read_words(project, port, 0))

    def _file_stamps(self) -> list[tuple[int, int]]:
        return [
            (status.st_mtime_ns, status.st_size) for status in (Path(name).stat() for name in self._watched)
        ]

    def is_current(self) -> bool:
        try:
            return self._file_stamps() == self._stamps
        except OSError:
            return False

    def port(self, name: str | None, is_input: bool) -> FabricPort:
        """By the PLIO's name or that of its member. Without a name, the only one."""
        ports = [
            port for port in self.design.ports.values() if port.is_input == is_input and not port.is_gmio
        ]
        found = [
            port
            for port in ports
            if name is None or any(f".{each}".endswith(f".{name}") for each in (port.name, *port.aliases))
        ]
        if len(found) != 1:
            side, names = "input" if is_input else "output", [port.name for port in ports]
            raise InputError(
                f"controller.{side} must name one {side} PLIO of {self.project.graph}. {suggest(name or '', names)}"
            )
        if np.dtype(found[0].format).itemsize > 4 or found[0].format.startswith("u"):
            raise InputError(
                f"The PLIO '{found[0].name}' carries {found[0].format}. "
                "A loop needs floats or signed integers of up to 32 bits."
            )
        return found[0]

    def _powered_up(self, wiring: Wiring, values: Values) -> AdfMachine:
        machine = AdfMachine(
            self.design, self.layout, self.libraries, _PATIENCE_CYCLES, dict(wiring.stretches)
        )
        given = dict(values)
        for terminal, content in (*(each for each in self.updates if each[0] not in given), *values):
            machine.update(terminal, content)
        for port in self.design.ports.values():
            if port.is_input and port is not wiring.input:
                machine.offer(port, self._replayed(port), repeats=True)
        machine.allow(-1)
        _run_to_rest(machine)
        return machine

    def started(self, wiring: Wiring, values: Values, period_cycles: int, bound_cycles: int) -> AdfMachine:
        """A machine that `twin_step` can drive."""
        machine = self._powered_up(wiring, values)
        sample, action = np.dtype(wiring.input.format), np.dtype(wiring.output.format)
        call(
            "close_loop",
            feed=machine.port_handle(wiring.input),
            drain=machine.port_handle(wiring.output),
            input_bytes=sample.itemsize,
            input_is_float=sample.kind == "f",
            output_bytes=action.itemsize,
            output_is_float=action.kind == "f",
            outputs=wiring.outputs,
            first_cycle=self._first_cycle(machine),
            period=period_cycles,
            bound=bound_cycles,
        )
        return machine

    def _grid(self) -> int:
        """The cycles after which the clocks of the ports are in step again, if that is soon."""
        graph = self.layout.graph
        cycles = math.lcm(*(fabric_period(graph, edge.clock_mhz).numerator for edge in graph.edges))
        return cycles if cycles <= 32 else 1

    def _first_cycle(self, machine: AdfMachine) -> int:
        return -(-max(SETTLED_CYCLES, machine.latest_cycle()) // self._grid()) * self._grid()

    def _timing(self, wiring: Wiring, values: Values, step_cycles: float) -> LoopTiming:
        """The graph is tried on several signals: first as fast as it takes them, and then at the loop's pace."""
        for steps in _PROBE_STEPS:
            rates = [self._interval(wiring, values, signal) for signal in _signals(wiring, steps)]
            if None not in rates:
                break
        else:
            raise SimulationError(
                f"The output '{wiring.output.name}' gave fewer than {_LEAST_RESULTS} actions for "
                f"{steps:,} steps of input."
            )
        # No probing tries every path, so a time that is seen to vary is given as much room again.
        known = [rate for rate in rates if rate is not None]
        interval, grid = max(math.ceil(round(2 * max(known) - min(known), 6)), 1), self._grid()
        for _ in range(_MOST_SLOWINGS):
            period = max(int(step_cycles // grid), -(-interval // grid)) * grid
            trials = [self._paced(wiring, values, signal, period) for signal in _signals(wiring, steps)]
            # Steps that come a little too fast queue up, and each is later than the one before.
            drift = max(trial.drift for trial in trials)
            if not drift or period > 2 * interval:
                break
            interval = max(interval + math.ceil(drift), min(period + 1, math.ceil(1.02 * interval)))
        ranges = {(trial.least_latency, trial.most_latency) for trial in trials}
        least, most = min(low for low, _ in ranges), max(high for _, high in ranges)
        depends_on_values = len(ranges) > 1
        bound = most + (most - least) if depends_on_values else most
        return LoopTiming(
            latency_cycles=bound,
            least_latency_cycles=least,
            most_latency_cycles=most,
            interval_cycles=interval,
            period_cycles=period,
            capacity=math.ceil(bound / interval) + self._queued_steps(wiring),
            depends_on_values=depends_on_values,
            classes=frozenset(each for trial in trials for each in trial.classes),
        )

    def _queued_steps(self, wiring: Wiring) -> int:
        """Those that can wait between the input and its nearest kernel."""
        edge, readers = self.layout.edges[wiring.input], self.layout.netlist.readers
        words = min(reader.capacity for channel, reader in readers if channel.writer is edge)
        return math.ceil(4 * words / (wiring.inputs * np.dtype(wiring.input.format).itemsize))

    def _paced(self, wiring: Wiring, values: Values, signal: NDArray[np.float64], period: int) -> _Trial:
        """The signal runs three times over, so that only a queue that keeps growing is taken for a drift."""
        machine, action, longest = self.started(wiring, values, period, 2**62), np.zeros(wiring.outputs), []
        for _ in range(3):
            for address in range(signal.ctypes.data, signal.ctypes.data + signal.nbytes, signal.strides[0]):
                call("step", machine.handle, address, wiring.inputs, action.ctypes.data)
            longest.append(machine.state().most_latency)
        check_loop(machine, wiring)
        drift = min(np.diff(longest)) / len(signal)
        classes = frozenset((kernel, kernel_class(machine, kernel)) for kernel in machine.kernels)
        return _Trial(machine.state().least_latency, longest[-1], drift, classes)

    def _interval(self, wiring: Wiring, values: Values, signal: NDArray[np.float64]) -> float | None:
        """Cycles a step over the later half of the results, if there are enough of them."""
        machine, format_ = self._powered_up(wiring, values), np.dtype(wiring.input.format)
        if format_.kind != "f":
            signal = np.clip(np.rint(signal), np.iinfo(format_).min, np.iinfo(format_).max)
        early = len(machine.words(wiring.output))
        machine.offer(
            wiring.input, files.as_words(signal.astype(format_).tobytes(), self._first_cycle(machine))
        )
        _run_to_rest(machine)
        check_finished(machine, is_counted=False)
        if len(machine.words(wiring.input)) < signal.size * format_.itemsize // 4:
            raise SimulationError(
                f"The graph stops taking its input.\n{waits(machine, self.layout.edges[wiring.input])[0]}"
            )
        cycles = machine.words(wiring.output, early)["cycle"]
        given = len(cycles) * 4 // np.dtype(wiring.output.format).itemsize
        if given > wiring.outputs * len(signal):
            raise InputError(
                f"The output '{wiring.output.name}' gives {given / len(signal):.3g} values for each step, but "
                f"{wiring.outputs} are taken. Set controller.output_values; the first of them is the action."
            )
        # A graph that works on blocks gives its results in bursts, of which whole ones must be compared.
        gaps = np.diff(cycles)
        ends = np.flatnonzero(np.append(2 * gaps > gaps[len(gaps) // 2 :].max(initial=0), True))
        if len(ends) < _LEAST_RESULTS or not given:
            return None
        middle = ends[len(ends) // 2]
        return (
            float(cycles[-1] - cycles[middle]) / (len(cycles) - 1 - int(middle)) * len(cycles) / len(signal)
        )


def _signals(wiring: Wiring, steps: int) -> Iterator[NDArray[np.float64]]:
    """Silence, noise of every size up to full scale, and the extremes."""
    generator, shape = np.random.default_rng(0), (steps, wiring.inputs)
    noise = generator.uniform(-1, 1, shape)
    of_every_size = noise * 10 ** generator.uniform(-5, 0, (steps, 1))
    for signal in (np.zeros(shape), noise, of_every_size, np.sign(noise), np.ones(shape), -np.ones(shape)):
        yield signal * wiring.input_scale


def _run_to_rest(machine: AdfMachine) -> None:
    while machine.run_slice():
        pass
    check_faults(machine)


def check_loop(machine: AdfMachine, wiring: Wiring) -> None:
    """Raises what has gone wrong in a step, if anything has."""
    state, output = machine.state(), wiring.output.name
    if state.fault == MachineFault.LATE:
        raise SimulationError(
            f"The graph took {state.number:,} cycles for an action, which is more than the bound that the "
            "loop was timed "
            f"with: its time depends on its values. Set controller.latency_cycles to {state.number} or more."
        )
    if state.fault == MachineFault.NOT_A_NUMBER:
        raise SimulationError(
            f"The output '{output}' gave a value that is not finite. Look for an overflow or a division by zero."
        )
    if state.fault == MachineFault.SURPLUS:
        raise SimulationError(
            f"The output '{output}' gives more values than the loop takes. Set controller.output_values."
        )
    check_faults(machine)


_LOADED: dict[tuple[Project, float], AdfFirmware] = {}
_LOCK = Lock()


def load_firmware(project: Project, clock_mhz: float) -> AdfFirmware:
    """It is loaded again only when one of its files has changed."""
    with _LOCK:
        if not ((known := _LOADED.get((project, clock_mhz))) and known.is_current()):
            _LOADED[project, clock_mhz] = AdfFirmware(project, clock_mhz)
        return _LOADED[project, clock_mhz]
