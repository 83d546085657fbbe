"""The one description of a bench, from which both sides of the co-simulation are made.

Whoever describes a bench names its clocks, its parts and the taps between them. This module numbers the taps,
lays out the inbox and writes the Verilog. exchange.py reads the same description to follow the items.
"""

import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.cosim.design import Design, keep_generated, merged
from twin.cosim.events import MACROS, WARM_UP_AT
from twin.models.clock import Clock
from twin.models.errors import InputError

NEVER = 2**62
"""Ends a table of things that happen at rising numbers."""
MOST_CLOCKS = 16
MOST_EDGES = 2**62
RECORD_HEAD = 2
"""A record starts with the step's number and its sample."""
LEAST_WARM_UP_CYCLES = 20
LEAST_INBOX_WORDS = 1 << 16  # so that most scenarios share one build

Value = int | str
"""A number, or Verilog text."""


class Role(IntEnum):
    """What Python does with the events of a point."""

    FOLLOW = 0
    """An item leaves the stage `feeder` and enters `stage`."""
    LATCH = 1
    """The same, and the actuator takes its word."""
    KEEP = 2
    """Only the listener sees it."""
    NOTICE = 3
    """The run fails with `message`."""
    NOISE = 4
    """The Verilog generator has drawn a number."""
    STARVED = 5
    """The ADC has run out of turns."""


class Kept(NamedTuple):
    """Events of one point, in order."""

    turns: NDArray[np.int64]
    times_fs: NDArray[np.int64]
    words: NDArray[np.uint64]
    """A row for each, with the lowest 64 bits first."""


@dataclass(frozen=True)
class TapPoint:
    """A place in the bench that reports events. Its number in `Bench.points` is its name in them."""

    role: Role
    feeder: str = ""
    """The stage that an item leaves here."""
    stage: str = ""
    """And the one that it enters."""
    port: str = ""
    """For messages: the pins at which the item passes."""
    words: int = 0
    """Of 64 bits, that each event carries as its data."""
    floats: int = 0
    """So many float32 values of the data are the input of a model further on."""
    renumbers: bool = False
    """The lowest 32 bits of the data are the item's number."""
    listener: Callable[[Kept], None] | None = None
    """Is given its events, a few thousand turns at a time."""
    message: Callable[[int, int], str] | None = None
    """From the event's fill and data."""


class Domain(NamedTuple):
    """A clock of the bench, by the names of its signals."""

    clock: Clock
    clk: str
    edge: str
    """The number of the next edge."""


class Answer(NamedTuple):
    """A field of the inbox that holds the oldest item of a stage that is a model."""

    stage: str
    field: int
    floats: int
    is_record: bool
    """The step's number and its sample go before the values."""


class LatchField(NamedTuple):
    """Where a value of the actuator's word lies in the latch tap's data."""

    shift: int
    bits: int
    signed: bool
    """Two's complement, or else offset binary."""
    scale: float = 1.0


@dataclass
class Bench:
    """A bench being described. Describe taps in the order of the data's flow: that is their order in an instant."""

    points: list[TapPoint] = field(default_factory=list)
    domains: dict[str, Domain] = field(default_factory=dict)
    answers: list[Answer] = field(default_factory=list)
    latch_fields: list[LatchField] = field(default_factory=list)
    hdl: list[Design] = field(default_factory=list)
    """A user's modules, and the macros that choose among ours."""
    lacking: list[str] = field(default_factory=list)
    """The bench asks Python when any of these is high."""
    configured: list[str] = field(default_factory=list)
    """The episode starts once all of these are high."""
    concluded: list[str] = field(default_factory=list)
    """And the bench finishes once all of these are."""
    head: list[int] = field(default_factory=lambda: [0, LEAST_WARM_UP_CYCLES])
    """The start of the inbox, which every message rewrites. Its first words are at OVER_AT and WARM_UP_AT."""
    _tables: dict[int, list[int]] = field(default_factory=dict)
    _clock_tables: dict[str, list[int]] = field(default_factory=dict)
    _wires: dict[str, int] = field(default_factory=dict)
    _lines: list[str] = field(default_factory=list)

    def new_field(self, words: int) -> int:
        """Room in the inbox for what changes during the episode. Returns its address."""
        self.head += [0] * words
        return len(self.head) - words

    def table(self, numbers: Iterable[int]) -> int:
        """Settings of one episode. Returns the address of the word that points to them.

        A list is not copied, so its owner may fill it in until the first message is made.
        """
        slot = self.new_field(1)
        self._tables[slot] = numbers if isinstance(numbers, list) else list(numbers)
        return slot

    def warm_up(self, cycles: int) -> None:
        self.head[WARM_UP_AT] += cycles

    def clock(self, name: str, clock: Clock) -> Domain:
        """The clock whose wire has this name. The first must be "aclk", which runs the reset."""
        if name not in self.domains:
            if len(self.domains) == MOST_CLOCKS:
                raise InputError(f"The loop has more than {MOST_CLOCKS} clocks. Let some pins share one.")
            uses_falling_edges = False
            self._clock_tables[name] = [*clock_numbers(clock), uses_falling_edges]
            parameters = {"NUMBER": len(self.domains), "TABLE": self.table(self._clock_tables[name])}
            domain = self.domains[name] = Domain(clock, name, f"{name}_edge")
            self.wires(**{domain.edge: 64}, **({} if name == "aclk" else {name: 1}))
            self.place("kf_bench_clock", f"{name}_source", parameters, clk=name, next_edge=domain.edge)
        return self.domains[name]

    def use_falling_edges(self, *names: str) -> None:
        """Otherwise Verilator lets a clock fall whenever that is cheapest."""
        for name in names:
            self._clock_tables[name][-1] = True

    def wires(self, **widths: int) -> None:
        self._wires |= widths

    def add(self, *lines: str) -> None:
        self._lines += lines

    def place(
        self, module: str, name: str, parameters: Mapping[str, Value] | None = None, /, **ports: Value
    ) -> None:
        self._lines.append(instance(module, name, parameters or {}, ports))

    def point(self, point: TapPoint) -> int:
        self.points.append(point)
        return len(self.points) - 1

    def notice(self, message: Callable[[int, int], str]) -> int:
        return self.point(TapPoint(Role.NOTICE, message=message))

    def tap(
        self,
        point: TapPoint,
        clock: str,
        moves: str,
        data: Value = 0,
        bits: int = 1,
        *,
        fate: Value = 0,
        fill: Value = 0,
        watched: Value = 1,
    ) -> int:
        """Report each item that passes a point. Its `data` must not be X, and are sent if the point has words."""
        number = self.point(point)
        self.place(
            "kf_bench_tap",
            f"tap{number}_{identifier(point.stage or point.feeder)}",
            {"POINT": number, "WIDTH": bits, "WORDS": point.words},
            clk=clock,
            moves=moves,
            data=f"{bits}'({data})",
            watched=f"1'({watched})",
            fate=f"2'({fate})",
            fill=f"32'({fill})",
        )
        return number

    def first_message(self) -> NDArray[np.int64]:
        """The whole inbox. Its start is the `head`, which from now on points to the tables."""
        tables: list[int] = []
        for slot, numbers in self._tables.items():
            self.head[slot] = len(self.head) + len(tables)
            tables += numbers
        return np.array([number % 2**64 for number in (*self.head, *tables)], np.uint64).view(np.int64)

    def design(self, more_inbox_words: int = 0) -> Design:
        words = len(self.head) + sum(map(len, self._tables.values())) + more_inbox_words
        lines = [
            f"localparam INBOX_WORDS = {max(LEAST_INBOX_WORDS, 1 << words.bit_length())};",
            '`include "kf_bench_exchange.svh"',
            *(f"wire {f'[{bits - 1}:0] ' if bits > 1 else ''}{name};" for name, bits in self._wires.items()),
            *self._lines,
            f"assign lacks = {' || '.join(self.lacking) or 0};",
            f"assign configured = {' && '.join(self.configured) or 1};",
            f"assign concluded = {' && '.join(self.concluded) or 1};",
            "assign has_finished = finished;",
            *(["glbl glbl ();"] if any(design.needs_glbl for design in self.hdl) else []),
        ]
        ports = f"input wire [{MOST_CLOCKS - 1}:0] clocks, input wire bell, output wire asks, has_finished"
        text = module_text("kf_bench", ports, lines, "1fs / 1fs")
        bench = Design("kf_bench", (keep_generated("kf_bench.sv", text),), defines=MACROS)
        return merged(bench, self.hdl)


def joined(parts: list[Kept]) -> Kept:
    nothing = Kept(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 1), np.uint64))
    return Kept(*map(np.concatenate, zip(*parts, strict=True))) if parts else nothing


def instance(module: str, name: str, parameters: Mapping[str, Value], ports: Mapping[str, Value]) -> str:
    settings = ", ".join(f".{key}({value})" for key, value in parameters.items())
    connections = ",\n      ".join(f".{port}({signal})" for port, signal in ports.items())
    return f"{module} {f'#({settings}) ' if settings else ''}{name} (\n      {connections});"


def port_list(widths: Mapping[str, int], outputs: Container[str]) -> str:
    return ",".join(
        f"\n    {'output' if name in outputs else 'input'} wire [{bits - 1}:0] {name}"
        for name, bits in widths.items()
    )


def module_text(name: str, ports: str, lines: Iterable[str], timescale: str = "1ns / 1ps") -> str:
    body = "".join(f"  {line}\n" for line in lines)
    return (
        f"`resetall\n`timescale {timescale}\n// Generated from the scenario.\n"
        f"module {name} ({ports});\n{body}endmodule\n`resetall\n"
    )


def identifier(name: str) -> str:
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def words_for(bits: int) -> int:
    return -(-bits // 64)


def clock_numbers(clock: Clock) -> list[int]:
    """The settings of kf_bench_clock: the phase, and the period as a whole part, a remainder and a denominator."""
    numerator, denominator = clock.period_fs.as_integer_ratio()
    if denominator > MOST_EDGES:
        # The largest fraction below the period whose denominator fits gives the same edges that far.
        numerator, denominator = clock.period_fs.limit_denominator(MOST_EDGES).as_integer_ratio()
        if numerator > clock.period_fs * denominator:
            # The nearest fraction p/q lies above, so take its lower neighbour a/b in the Farey sequence: the one
            # with p b - q a = 1 and the largest b that fits.
            below = MOST_EDGES - (MOST_EDGES - pow(numerator, -1, denominator)) % denominator
            numerator, denominator = (numerator * below - 1) // denominator, below
    return [clock.phase_fs, *divmod(numerator, denominator), denominator]
