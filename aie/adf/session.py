"""Does what a project's main() asks of its graphs, as AMD's simulator would. Files stand for the fabric."""

from collections import deque
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from twin.aie.adf import files
from twin.aie.adf.conversation import Conversation, relative_name
from twin.aie.adf.design import AdfDesign, FabricPort
from twin.aie.adf.diagnosis import check_faults, check_finished, waits
from twin.aie.adf.host import Host
from twin.aie.adf.kernels import compile_kernels
from twin.aie.adf.layout import lay_out
from twin.aie.adf.machine import NEVER, AdfMachine
from twin.models.errors import InputError, SimulationError
from twin.progress import Progress

FIRST_INPUT_CYCLE = 128
"""The cores have started by then."""

# As `event::io_profiling_option` numbers them.
_Counted = IntEnum("_Counted", "RUNNING_CYCLES CYCLES_FOR_BYTES START_DIFFERENCE WORDS", start=0)


class _Counter(NamedTuple):
    machine: AdfMachine
    ports: list[tuple[FabricPort, int]]
    """Two, each with the words that had crossed it when counting began."""
    what: int
    bytes: int


@dataclass(eq=False)
class _Started:
    machine: AdfMachine
    iterations: int = 0
    """How many main() has asked for so far; negative without end."""
    cycle: int = 0
    """As far as main() has waited."""
    is_open: bool = False
    """Whether it has run since main() last waited for it."""
    requests: dict[FabricPort, deque[tuple[int, int]]] = field(default_factory=dict)
    """The addresses and lengths that each GMIO output has yet to fill."""
    delivered: dict[FabricPort, int] = field(default_factory=dict)
    """The bytes that each has filled."""
    fed: bool = False
    """Whether its inputs have been given their files, which the first run() does."""
    unwritten: list[FabricPort] = field(default_factory=list)
    """The outputs whose files are out of date."""


class Session(Conversation):
    """Graphs move only while main() waits for something, so that a run is the same every time."""

    def __init__(self, host: Host, clock_mhz: float, plio_mhz: float | None, progress: Progress) -> None:
        super().__init__(host)
        self.clock_mhz, self.plio_mhz, self.progress = clock_mhz, plio_mhz, progress
        self.started: dict[AdfDesign, _Started] = {}
        self.counters: list[_Counter] = []

    @property
    def machines(self) -> list[AdfMachine]:
        """Of the graphs that main() has run."""
        return [started.machine for started in self.started.values() if started.fed]

    def run(self) -> int:
        """Returns what main() did. The output files then lie in the host's folder."""
        self.converse()
        status = self.host.status()
        if not self.machines:
            printed = f"\n{self.host.printed()[-1000:]}".rstrip()
            raise InputError(
                f"main() in {self.host.project.graph} returned {status} without running a graph. "
                f"Call init() and run().{printed}"
            )
        for started in self.started.values():
            self._finish(started, deliver=False)
            self._write_outputs(started)
        return status

    def _start(self, design: AdfDesign) -> _Started:
        if design not in self.started:
            if not design.kernels:
                raise InputError(f"The graph '{design.name}' has no kernels. Create one in its constructor.")
            layout = lay_out(design, self.clock_mhz, self.plio_mhz)
            self.started[design] = _Started(
                AdfMachine(design, layout, compile_kernels(self.host.project, design, self.designs.values()))
            )
        return self.started[design]

    def _owner(self, port: int) -> tuple[_Started, FabricPort]:
        for design in self.designs.values():
            if port in design.ports:
                return self._start(design), design.ports[port]
        raise InputError(
            f"main() in {self.host.project.graph} uses a PLIO or GMIO that is not connected. "
            "Connect it, and call init() first."
        )

    def _move(self, started: _Started, pause_cycle: int = NEVER) -> None:
        machine = started.machine
        machine.allow(started.iterations, started.cycle, pause_cycle)
        while machine.run_slice():
            self.progress.note = f"{machine.design.name} is at cycle {machine.latest_cycle():,}"
        check_faults(machine)

    def _finish(self, started: _Started, cycles: int = 0, deliver: bool = True) -> None:
        if not started.is_open:
            return
        machine = started.machine
        self._move(started, started.cycle + cycles if cycles else NEVER)
        if not cycles and (note := check_finished(machine, is_counted=started.iterations >= 0)):
            self.notes.append(note)
        started.cycle = started.cycle + cycles if cycles else machine.latest_cycle()
        started.is_open = bool(cycles)
        if deliver:
            self._deliver(started)
        started.unwritten = [
            port for port in machine.design.ports.values() if port.file and not port.is_input
        ]

    def _write_outputs(self, started: _Started, name: str | None = None) -> None:
        """Only when main() ends a graph or opens the file, as it may wait for it thousands of times."""
        for port in [each for each in started.unwritten if name in (None, Path(each.file).name)]:
            path = self.host.folder / relative_name(port.file)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(files.file_content(port, started.machine.words(port), self.clock_mhz))
            started.unwritten.remove(port)

    def _deliver(self, started: _Started) -> None:
        for port, requests in started.requests.items():
            while requests:
                (address, length), first = requests[0], started.delivered[port] // 4
                content = started.machine.words(port, first, most=-(-length // 4))["value"].tobytes()
                if len(content) < length:
                    break
                self.host.write(address, content[:length])
                started.delivered[port] += length
                requests.popleft()

    def ask_open(self, name: str, mode: str) -> str | None:
        for started in self.started.values():
            self._write_outputs(started, Path(name).name)
        return super().ask_open(name, mode)

    def ask_no_main(self) -> None:
        self.designs = self.description.designs()
        if not self.designs:
            raise InputError(
                f"{self.host.project.graph} has neither a graph nor a main(). "
                "Name the file that declares the graph as a global."
            )
        self.notes.append("There is no main(), so each graph ran until its input ended.")
        for graph in self.designs:
            self.ask_run(graph, -1)

    def ask_init(self, graph: int) -> None:
        self.design(graph)

    def ask_run(self, graph: int, iterations: int) -> None:
        started = self._start(self.design(graph))
        if not started.fed:
            for port in started.machine.design.ports.values():
                if port.is_input and not port.is_gmio:
                    started.machine.offer(
                        port, files.read_words(self.host.project, port, FIRST_INPUT_CYCLE, self.host.folder)
                    )
        started.iterations = (
            -1 if min(iterations, started.iterations) < 0 else started.iterations + iterations
        )
        started.fed = started.is_open = True

    def ask_wait(self, graph: int, cycles: int) -> None:
        self._finish(self._start(self.design(graph)), cycles)

    def ask_end(self, graph: int) -> None:
        started = self._start(self.design(graph))
        started.is_open = False
        self._write_outputs(started)

    def ask_update(self, port: int, format_: str, digits: str) -> None:
        design, terminals = self.parameters(port)
        for terminal in terminals:
            self._start(design).machine.update(terminal, self.update_content(terminal, format_, digits))

    def ask_read(self, port: int, format_: str, address: int, length: int) -> None:
        design, (terminal, *_) = self.parameters(port)
        started = self._start(design)
        if started.is_open:
            self._move(started)
        content = started.machine.result(terminal)
        if content is None and not terminal.asynchronous:
            raise SimulationError(
                f"Deadlock: main() reads {terminal}, which the kernel does not write again. Run more iterations first."
            )
        if length != terminal.bytes:
            raise InputError(
                f"main() reads {length:,} bytes of {format_} from {terminal}, which has "
                f"{terminal.bytes:,}. Read all of it."
            )
        self.host.write(address, content or bytes(length))

    def ask_send(self, gmio: int, address: int, length: int) -> None:
        started, port = self._owner(gmio)
        started.machine.offer(
            port, files.as_words(self.host.read(address, length), max(started.cycle, FIRST_INPUT_CYCLE))
        )

    def ask_receive(self, gmio: int, address: int, length: int) -> None:
        started, port = self._owner(gmio)
        started.requests.setdefault(port, deque()).append((address, length))
        started.delivered.setdefault(port, 0)
        self._deliver(started)

    def ask_transfers(self, gmio: int) -> None:
        started, port = self._owner(gmio)
        self._move(started)
        self._deliver(started)
        if started.requests.get(port):
            lines, _ = waits(started.machine, started.machine.layout.edges[port])
            raise SimulationError(
                f"Deadlock: main() waits for more from the GMIO '{port.name}' than the graph sends.\n{lines}"
            )

    def ask_profile(self, first: int, second: int, what: int, length: int) -> int:
        ports = [
            (port, len(started.machine.words(port))) for started, port in map(self._owner, (first, second))
        ]
        self.counters.append(_Counter(self._owner(first)[0].machine, ports, what, length))
        return len(self.counters) - 1

    def ask_counter(self, counter: int) -> int:
        if not 0 <= counter < len(self.counters):
            return -1
        machine, ports, what, length = self.counters[counter]
        one, other = (machine.words(port, first)["cycle"] for port, first in ports)
        if what == _Counted.WORDS or not (len(one) and len(other)):
            return len(one)
        if what == _Counted.START_DIFFERENCE:
            return int(other[0] - one[0])
        if what == _Counted.CYCLES_FOR_BYTES:
            one = one[: max(length // 4, 1)]
        return int(one[-1] - one[0]) + 1
