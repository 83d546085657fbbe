"""The source of the kernel that calls a loop's data functions. It depends on the topology, never on a number.

To read it, print `driver_source(driver.topology)`.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engines.record import REDUCTIONS
from twin.models.block import Probe, Step, Word
from twin.models.emitter import Emitter
from twin.models.graph import EMITTED, TIME, TURN, WORD, Rows
from twin.models.jit import generated, inlined
from twin.models.scheduling.edges import edge_time_fs


class Call(NamedTuple):
    step: Step | None
    probes: tuple[Probe, ...] = ()
    state: str = "{state}"
    """The expression for the step's first argument, from the block's entry in `states` and from `lane`."""
    classes: tuple[tuple[str, type], ...] = ()
    """The named tuples that this expression makes, by name."""


class Topology(NamedTuple):
    analogue: tuple[Call, ...]
    timed: tuple[Call, ...]
    reads: tuple[int, ...]
    """As in `Rings`."""
    in_lanes: bool = False
    """Every word and series has a lane for each of several twins."""
    turn_by_turn: bool = False
    """The beam never runs ahead of the timed blocks, so the rings can be short."""
    pause_ring: int | None = None
    """The kernel returns after each word of this ring, so that an agent can act."""

    @property
    def latch_logs(self) -> list[int]:
        return [0, *range(len(self.timed) + 1, len(self.reads))]


class Arguments(NamedTuple):
    """Of the kernel, for one chunk."""

    until_turn: int
    counters: NDArray[np.int64]
    """A row for each log, with the columns below."""
    clock: NDArray[np.void]
    delays_fs: tuple[int, ...]
    """For each feedback path: from its latch edge until the analogue blocks see the word."""
    states: tuple[object, ...]
    """Of the analogue blocks, then of the timed ones."""
    signals: tuple[Word, ...]
    series: tuple[NDArray[np.generic], ...]
    rings: tuple[Word, ...]
    logs: tuple[Rows, ...]


MADE, ROW, READ = range(3)
"""Words in the ring (turns, in ring 0); rows of the log that are done; the last word that the log's block read."""
_UNSIGNED = "& 0x7FFFFFFF"
"""Shows the compiler that an index is not negative, which spares a test in each access."""
REDUCERS = {f"reduce_{name}": function for name, function in REDUCTIONS.items()}
"""The functions that the lines of `write_probes` call, by the names that they use."""

NumberedProbes = list[tuple[Probe, int]]
"""A block's probes, each with its index in a kernel's `series`."""


@lru_cache(maxsize=256)
def driver_kernel(topology: Topology) -> Callable[..., bool]:
    """`drive(*arguments)`, which says whether it paused."""
    names: dict[str, object] = {"edge_time_fs": edge_time_fs, "np": np, **REDUCERS}
    for number, call in enumerate((*topology.analogue, *topology.timed)):
        names |= {f"step{number}": call.step, **dict(call.classes)}
    return generated(driver_source(topology), "drive", names, inlined)


def driver_source(topology: Topology) -> str:
    return _Writer(topology).function()


def number_probes(probes_of_blocks: Iterable[Iterable[Probe]]) -> list[NumberedProbes]:
    series = count()
    return [[(probe, next(series)) for probe in probes] for probes in probes_of_blocks]


def write_probes(out: Emitter, probes: NumberedProbes, row: str, in_lanes: bool = False) -> None:
    """Add the lines that store what the probes see of the words `x` and `y`, in this row of `series`.

    They need `np` and `REDUCERS` among the kernel's names, and with `in_lanes` a variable `lane`.
    """
    for probe, series in probes:
        place = "0" if probe.reduce else f"{row} {_UNSIGNED}"
        target = f"series[{series}][{'lane, ' if in_lanes else ''}{place}, column]"
        value = f"{'x' if probe.of_input else 'y'}[{probe.first} + column]"
        if probe.reduce:
            value = f"reduce_{probe.reduce}({target}, np.float64({value}))"
        columns = "1" if probe.columns == 1 else f"series[{series}].shape[-1]"
        with out.under(f"for column in range({columns})"):
            out.add(f"{target} = {value}")


class _Writer:
    def __init__(self, topology: Topology) -> None:
        self.topology, self.out = topology, Emitter()
        self.calls = (*topology.analogue, *topology.timed)
        self.probes = number_probes(call.probes for call in self.calls)

    def function(self) -> str:
        out, topology = self.out, self.topology
        counters = {
            f"{name}{log}": f"counters[{log}, {column}]"
            for log in range(len(topology.reads))
            for name, column in (("made", MADE), ("row", ROW), ("read", READ))
        }
        with out.under(f"def drive({', '.join(Arguments._fields)})"):
            out.add(*(f"{name} = {place}" for name, place in counters.items()))
            out.add(
                *(
                    f"mask{ring} = len(rings[{ring}]) - 1 {_UNSIGNED}"
                    for ring in range(len(topology.timed) + 1)
                )
            )
            out.add("paused = False")
            with out.under("while True"):
                for ring in range(1, len(topology.timed) + 1):
                    self._timed_block(ring)
                out.break_if("made0 >= until_turn")
                self._turns()
            out.add(*(f"{place} = {name}" for name, place in counters.items()))
            out.add("return paused")
        return out.source

    def _turns(self) -> None:
        """The beam runs ahead until it needs a word that is not made yet.

        So each block works on several words in a row, which the processor overlaps.
        """
        out, last = self.out, len(self.topology.analogue) - 1
        with out.under("while made0 < until_turn"):
            out.add("sampled_fs, unmade = edge_time_fs(clock[0], made0), False")
            for path in range(len(self.topology.latch_logs)):
                self._latch(path)
            for number in range(last + 1):
                y = "rings[0][made0 & mask0]" if number == last else f"signals[{number + 1}]"
                self._step(number, "made0", f"signals[{number}]", y)
                self._probes(number, "made0", f"signals[{number}]", y)
            out.add("made0 += 1")
            if self.topology.turn_by_turn:
                out.add("break")

    def _latch(self, path: int) -> None:
        """Take over the words that one path has latched before this turn is sampled."""
        out, logs, reads = self.out, self.topology.latch_logs, self.topology.reads
        log, ring = logs[path], reads[logs[path]]
        time_fs, word = _logged(log, TIME), _logged(log, WORD)
        with out.under(f"while row{log} < len(logs[{log}]) and {time_fs} + delays_fs[{path}] < sampled_fs"):
            out.add(f"unmade = {word} >= made{ring}")
            out.break_if("unmade")
            out.add(f"read{log} = {word}", f"latched = rings[{ring}][read{log} & mask{ring}]")
            if len(logs) == 1 and self.topology.in_lanes:
                with out.under("for index in range(np.uint64(latched.size))"):
                    out.add("signals[0].flat[index] = latched.flat[index]")
            else:
                first = " + ".join(f"rings[{reads[each]}].shape[-1]" for each in logs[:path])
                with self._each_lane() as lane:
                    out.add(
                        f"source, target = latched{lane}, signals[0]{lane}{f'[{first}:]' if first else ''}"
                    )
                    with out.under("for index in range(np.uint64(len(source)))"):
                        out.add("target[index] = source[index]")
            out.add(f"row{log} += 1")
        out.break_if("unmade")

    def _timed_block(self, ring: int) -> None:
        """A word is worked on as soon as its input exists: order is all that the data needs of time."""
        out, reads, pauses = self.out, self.topology.reads[ring], self.topology.pause_ring == ring
        number = len(self.topology.analogue) + ring - 1
        x, y = f"rings[{reads}][read{ring} & mask{reads}]", f"rings[{ring}][made{ring} & mask{ring}]"
        with out.under(
            f"while not paused and row{ring} < len(logs[{ring}]) and {_logged(ring, WORD)} < made{reads}"
        ):
            out.add(f"read{ring} = {_logged(ring, WORD)}")
            out.add(f"turn, emitted = {_logged(ring, TURN)}, {_logged(ring, EMITTED)}")
            self._step(number, "turn", x, y)
            out.add(f"row{ring} += 1")
            with out.under("if emitted"):
                self._probes(number, f"made{ring}", x, y)
                out.add(f"made{ring} += 1", f"paused = {pauses}")
        if pauses:
            out.break_if("paused")

    def _step(self, number: int, turn: str, x: str, y: str) -> None:
        state = self.calls[number].state.format(state=f"states[{number}]")
        with self._each_lane() as lane:
            self.out.add(f"x, y = {x}{lane}, {y}{lane}", f"step{number}({state}, {turn}, x, y)")

    def _probes(self, number: int, row: str, x: str, y: str) -> None:
        if not self.probes[number]:
            return
        with self._each_lane() as lane:
            if lane:
                self.out.add(f"x, y = {x}{lane}, {y}{lane}")
            write_probes(self.out, self.probes[number], row, self.topology.in_lanes)

    @contextmanager
    def _each_lane(self) -> Iterator[str]:
        """Gives the index that picks one twin's word."""
        if self.topology.in_lanes:
            with self.out.under("for lane in range(np.uint64(len(signals[0])))"):
                yield "[lane]"
        else:
            yield ""


def _logged(log: int, column: int) -> str:
    return f"logs[{log}][row{log} {_UNSIGNED}, {column}]"
