"""Finds unsafe clock crossings in a user's HDL.

Yosys shows where a register feeds one of another clock. Most such places are harmless, like a setting that never
changes, so the bench then watches each of them while the loop runs. Three things are faults:

- several bits change at once on their way into synchronisers, so that the other side may read a mixture;
- a value goes through logic into a register, and that register changes on the very next edge;
- a changing value passes only one flip-flop before logic uses it.

Memories are left out: a FIFO's pointers guard them, and the pointers are checked.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple, Protocol, TypedDict

from twin.cosim.description import Bench, Kept, Role, TapPoint
from twin.cosim.design import Design, completed, fingerprint
from twin.cosim.remembering import remembered
from twin.cosim.synthesis import yosys_output
from twin.cosim.verilog import elaborated
from twin.models.activity import busy
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.models.tools import require

MOST_FINDINGS = 2
_SCRIPT = (
    "proc; flatten; opt_expr; opt_clean; opt_dff; memory_collect; opt_expr; opt_clean; write_json output"
)
_BITWISE = ("$mux", "$not", "$and", "$or", "$xor", "$xnor", "$pos", "$buf")
_PROBLEMS = {
    "bus": "changes in several bits at once on its way into {target}, which runs on another clock and may read a "
    "mixture of old and new. Use Gray code or a handshake",
    "logic": "reaches {target}, which runs on another clock, through logic and without a synchroniser. Put two "
    "flip-flops between them",
    "single": "passes only the one flip-flop {target} of another clock before logic uses it. Add a second",
}

Bit = int | str


class _Cell(TypedDict):
    type: str
    port_directions: dict[str, str]
    connections: dict[str, list[Bit]]


class Crossing(NamedTuple):
    kind: Literal["bus", "logic", "single"]
    clock: str
    """The top's port on whose edges it is watched."""
    source: str
    source_bits: int
    target: str
    target_bits: int
    mask: int = -1
    """Those of the source's bits that cross, as a wide register may hold much else."""


class Watcher(Protocol):
    """Whatever runs a user's HDL in a bench, and collects sentences on it."""

    bench: Bench
    setup: Setup
    findings: list[str]
    never_reached: list[str]

    def turn_at(self, time_fs: int) -> int: ...


def watch(watcher: Watcher, design: Design, scope: str, families: Mapping[str, str]) -> None:
    """`scope` is the design's instance in the bench. `families` has the source of each of its clock ports."""
    if len(set(families.values())) < 2:
        return
    hdl = fingerprint(completed(design))
    listed, problem = remembered("crossings", lambda: _analysed(design, families), hdl, dict(families))
    if problem:
        watcher.never_reached.append(problem)
    scenario = watcher.setup.scenario
    for crossing in map(Crossing._make, listed):
        is_waived = any(fnmatchcase(_as_known(crossing.source), each) for each in scenario.rtl.safe_crossings)
        if not is_waived and not (crossing.kind == "single" and scenario.fabric.synchronisers == 1):
            _place(watcher, crossing, scope)


def _place(watcher: Watcher, crossing: Crossing, scope: str) -> None:
    source, target, findings = _as_known(crossing.source), _as_known(crossing.target), watcher.findings

    def report(kept: Kept) -> None:
        if len(findings) < MOST_FINDINGS and not any(f" {source} " in each for each in findings):
            findings.append(
                f"Unsafe clock crossing, first in turn {watcher.turn_at(int(kept.times_fs[0]))}: {source} "
                f"{_PROBLEMS[crossing.kind].format(target=target)}. If it is safe, list it in rtl.safe_crossings."
            )

    number = watcher.bench.point(TapPoint(Role.KEEP, listener=report))
    widths = {"SOURCE_BITS": crossing.source_bits, "TARGET_BITS": crossing.target_bits}
    watcher.bench.place(
        "kf_bench_crossing",
        f"crossing{number}",
        {"POINT": number, "SYNCHRONISED": int(crossing.kind == "bus"), **widths},
        clk=f"{scope}.{crossing.clock}",
        source=f"{scope}.{crossing.source} & {crossing.source_bits}'h{crossing.mask % 2**crossing.source_bits:x}",
        target=f"{scope}.{crossing.target}",
    )


def _as_known(path: str) -> str:
    """Without the scopes that our wrappers add."""
    return re.sub(r"^core\.|variant\d+\.(core|netlist)\.|kf_core\.", "", path)


@busy("looking for clock crossings")
def _analysed(design: Design, families: Mapping[str, str]) -> tuple[list[Crossing], str]:
    """The places to watch, and a sentence on any that cannot be."""
    if design.native:
        return [], "Clock crossings were not checked, as the VHDL has no netlist."
    require("yosys")  # its absence must not be remembered as a design that it cannot read
    try:
        netlist = _Netlist(design, families)
    except InputError as error:
        return (
            [],
            f"Clock crossings were not checked, as Yosys cannot read the design: {' '.join(str(error).split())[:300]}",
        )
    crossings = list(dict.fromkeys(netlist.crossings()))
    watchable = [each for each in crossings if each.source_bits and each.target_bits]
    unnamed = sorted({each.source for each in crossings if each not in watchable})
    return watchable, f"These clock crossings could not be watched: {', '.join(unnamed)}." if unnamed else ""


class _Netlist:
    def __init__(self, design: Design, families: Mapping[str, str]) -> None:
        modules = json.loads(yosys_output(design, _SCRIPT))["modules"]
        module = next(each for each in modules.values() if each["attributes"].get("top") or len(modules) == 1)
        self._top, self._hierarchy, self._families = design.top, elaborated(design), families
        self._clock_ports = {module["ports"][name]["bits"][0]: name for name in families}
        self._drivers: dict[Bit, tuple[_Cell, int]] = {}
        self._readers: dict[Bit, list[tuple[_Cell, str]]] = defaultdict(list)
        self._cones: dict[Bit, frozenset[Bit]] = {}
        self._names: dict[Bit, list[tuple[str, list[Bit]]]] = defaultdict(list)
        for cell in module["cells"].values():
            for port, bits in cell["connections"].items():
                for index, bit in enumerate(bits):
                    if cell.get("port_directions", {}).get(port) == "output":
                        self._drivers[bit] = cell, index
                    else:
                        self._readers[bit].append((cell, port))
        for name, net in module["netnames"].items():
            for bit in () if net["hide_name"] else net["bits"]:
                self._names[bit].append((name, net["bits"]))
        self._named = cache(self._name)
        self._flops = {bit: cell for bit, (cell, _) in self._drivers.items() if _is_flop(cell)}
        self._clocks = {bit: self._clock_of(cell) for bit, cell in self._flops.items()}

    def crossings(self) -> Iterator[Crossing]:
        buses: dict[tuple[tuple[str, int], str], list[Bit]] = defaultdict(list)
        for bit, cell in self._flops.items():
            pins, clock = cell["connections"], self._clocks[bit]
            data = pins["D"][self._drivers[bit][1]]
            is_direct = self._is_foreign(data, clock) and "EN" not in pins
            if is_direct:
                buses[self._named(data), clock].append(bit)
                if any(not _is_flop(reader) or port != "D" for reader, port in self._readers[bit]):
                    yield Crossing("single", clock, *self._named(data), *self._named(bit))
            for pin in [*pins.get("EN", ()), *pins.get("SRST", ()), *[data] * (not is_direct)]:
                for source in sorted(self._cone(pin), key=str):
                    if self._is_foreign(source, clock):
                        yield Crossing("logic", clock, *self._named(source), *self._named(bit))
        yield from self._buses(buses)

    def _buses(self, buses: Mapping[tuple[tuple[str, int], str], list[Bit]]) -> Iterator[Crossing]:
        for (source, _), bits in buses.items():
            data = [self._flops[bit]["connections"]["D"][self._drivers[bit][1]] for bit in bits]
            if len(set(data)) > 1:
                whole = next((net for name, net in self._names[data[0]] if name == source[0]), [])
                mask = sum(1 << index for index, each in enumerate(whole) if each in data)
                yield Crossing("bus", self._clocks[data[0]], *source, *self._named(bits[0]), mask)

    def _is_foreign(self, bit: Bit, clock: str) -> bool:
        own = self._clocks.get(bit)
        return bool(own and clock and self._families[own] != self._families[clock])

    def _clock_of(self, flop: _Cell) -> str:
        """The port that its clock comes from, through any gates and dividers. "" if that is not just one."""
        waiting, ports = list(flop["connections"]["CLK"]), set()
        seen: set[Bit] = set()
        while waiting:
            for bit in self._cone(waiting.pop()) - seen:
                seen.add(bit)
                if bit in self._clock_ports:
                    ports.add(self._clock_ports[bit])
                elif bit in self._flops:
                    waiting += self._flops[bit]["connections"]["CLK"]
        return ports.pop() if len(ports) == 1 else ""

    def _cone(self, start: Bit) -> frozenset[Bit]:
        """The registers and ports that a bit depends on through logic alone."""
        stack, entered = [start], set()
        while stack:
            bit = stack[-1]
            inputs = [] if bit in self._cones else self._inputs(bit)
            if bit not in entered and inputs:
                entered.add(bit)
                stack += [each for each in inputs if each not in self._cones and each not in entered]
                continue
            if stack.pop() not in self._cones:
                parts = (self._cones.get(each, frozenset()) for each in inputs)
                self._cones[bit] = frozenset().union(*parts) if inputs else frozenset([bit])
        return self._cones[start]

    def _inputs(self, bit: Bit) -> list[Bit]:
        if bit not in self._drivers or bit in self._flops:
            return []
        cell, index = self._drivers[bit]
        pins = cell["connections"]
        if cell["type"].startswith("$mem"):
            return pins["RD_ADDR"]
        if cell["type"] in _BITWISE:
            return [*pins["A"][index : index + 1], *pins.get("B", [])[index : index + 1], *pins.get("S", ())]
        return [
            each for port, bits in pins.items() if cell["port_directions"][port] == "input" for each in bits
        ]

    def _name(self, bit: Bit) -> tuple[str, int]:
        """The signal that holds a register's bit and nothing of another clock, and its width, or 0 if there is none."""
        clock = self._clocks[bit]
        pure = [
            (name, bits)
            for name, bits in self._names[bit]
            if all(self._clocks.get(each, clock) == clock and not self._inputs(each) for each in bits)
        ]
        whole = set(self._flops[bit]["connections"]["Q"])
        for name, bits in sorted(pure, key=lambda net: (set(net[1]) != whole, net[0].count("."), net[0])):
            if self._hierarchy.width_of(f"{self._top}.{name}") == len(bits):
                return name, len(bits)
        return next((name for name, _ in self._names[bit]), "an unnamed register"), 0


def _is_flop(cell: _Cell) -> bool:
    return "dff" in cell["type"].lower() and "CLK" in cell["connections"]
