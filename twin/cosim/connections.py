"""Decides what drives each input of a user's module, and which of its outputs are read."""

import re
from collections.abc import Callable, Iterable, Mapping

from twin.cosim.description import Bench, Value, identifier
from twin.cosim.modules import Prepared
from twin.cosim.registers import Writes
from twin.models.clock import Clock
from twin.models.errors import InputError, suggest
from twin.models.hdl import REGISTER_INPUTS, REGISTER_OUTPUTS, HdlModule, Programmable
from twin.models.part import Setup

_REST_OF_AXI_LITE: dict[str, Value] = {
    "aclk": "aclk",
    "aresetn": "aresetn",
    "wstrb": -1,
    **dict.fromkeys(("bready", "rready"), 1),
    **dict.fromkeys(("awprot", "arprot", "araddr", "arvalid"), 0),
}
_ANY_WRITE_PORT = ("s_axil_awaddr", "s_axil_wdata", "s_axil_wvalid")


class Pins:
    """Refuses a description that does not fit the module's ports, or that leaves an input floating."""

    def __init__(self, module: HdlModule, key: str, prepared: Prepared) -> None:
        self.module, self.key, self.prepared, self.ports = module, key, prepared, prepared.ports
        self.names: dict[str, str] = {}
        """The module's own name for each standard port that it has."""
        self._drivers: dict[str, Value] = {}
        """A constant, or a standard input, which a "!" in front inverts."""

    def __contains__(self, standard: str) -> bool:
        return standard in self.names

    def port(self, standard: str) -> str:
        """For messages."""
        return f"{self.prepared.name}.{self.names[standard]}"

    def first_port(self, *standards: str) -> str:
        """The first of these that it has."""
        return self.port(next(name for name in standards if name in self))

    def width(self, standard: str) -> int:
        return self.ports[self.names[standard]].width

    def take(self, standard: str, direction: str, needed: bool = True, may_lack: bool = True) -> None:
        """Find a standard port. One that is not `needed` is taken only if it is there, and not tied."""
        wanted = self.module.ports.get(standard, standard)
        if standard in self.module.ports or needed:
            own = wanted and self._require(wanted, direction, f"ports.{standard}", may_lack)
        else:
            own = self._find(wanted, direction) if wanted not in self.module.tie else ""
        self._note(standard, own)

    def check_width(self, standard: str, bits: int, key: str = "") -> None:
        if standard in self and self.width(standard) != bits:
            raise InputError(
                f"{self.key}.{key or f'ports.{standard}'}: {self.port(standard)} has {self.width(standard)} bits, "
                f"not {bits}. Make them agree."
            )

    def take_registers(self) -> None:
        """AXI4-Lite by its prefix, or a plain write strobe by the names of its signals."""
        module = self.module
        assert isinstance(module, Programmable)
        for standard in (*REGISTER_INPUTS, *REGISTER_OUTPUTS):
            direction = "input" if standard in REGISTER_INPUTS else "output"
            wanted = module.register_prefix + standard.removeprefix("s_axil_")
            # A plain write strobe has no handshake, but AXI4-Lite has all of it.
            is_needed = standard in _ANY_WRITE_PORT or (
                "s_axil_awvalid" in self and standard != "s_axil_bresp"
            )
            if standard in module.ports:
                self.take(standard, direction, may_lack=standard == "s_axil_awaddr")
            elif module.registers and is_needed:
                self._note(standard, self._require(wanted, direction, "register_prefix"))
            else:
                self._note(standard, self._find(wanted, direction))
        for name, driver in _REST_OF_AXI_LITE.items():
            if own := self._find(module.register_prefix + name, "input"):
                self._drivers.setdefault(own, driver)
        self.check_writes(f"{self.key}.registers", module.registers)

    def check_writes(self, key: str, writes: Writes) -> None:
        """The simulators would silently cut what does not fit."""
        if writes and "s_axil_wdata" not in self:
            raise InputError(f"{key}: the core has no register port. Give it {self.key}.registers first.")
        for pair in writes:
            for standard, number in zip(("s_axil_awaddr", "s_axil_wdata"), pair, strict=True):
                if standard in self:
                    _unsigned(key, number, self.names[standard], self.width(standard))

    def take_clocks(self, wires: Mapping[str, str]) -> None:
        """`wires` has what drives each pin of the table `clocks`."""
        for pin, wire in wires.items():
            self._drivers[self._require(pin, "input", "clocks")] = wire

    def signals(self, renamed: Mapping[str, str] | None = None) -> dict[str, Value]:
        """The Verilog at each of the module's ports: the standard names, or what they are `renamed` to."""
        for own in self._inputs():
            if not self.ports[own].width:
                raise InputError(
                    f"{self.key}: the input {own} of {self.prepared.name} is an unpacked array, or otherwise no "
                    "vector of bits. Make it one, or wrap the module."
                )
        spelt, drivers = renamed or {}, dict(self._drivers)
        for name, driver in self.module.tie.items():
            # A record's name stands for those of its fields that nothing else drives.
            fields = [own for own in self._inputs() if own.lower().startswith(f"{name.lower()}.")]
            undriven = [each for each in fields if each not in drivers]
            for own in undriven if fields else [self._require(name, "input", "tie")]:
                drivers[own] = self._packed(own, driver) if isinstance(driver, list) else driver
        defaults = {own: port.default for own, port in self.ports.items() if port.default is not None}
        drivers = {**defaults, **drivers}
        if floating := [own for own in self._inputs() if own not in drivers]:
            raise InputError(
                f"{self.key}.tie: nothing drives {', '.join(floating)} of {self.prepared.name}. Give each a constant, "
                f'as in tie.{floating[0]} = 0, or a standard input, as in tie.{floating[0]} = "aclk".'
            )
        signals: dict[str, Value] = {own: spelt.get(name, name) for name, own in self.names.items()}
        for own, driver in drivers.items():
            width = self.ports[own].width
            if isinstance(driver, int):
                signals[own] = f"{width}'h{_unsigned(f'{self.key}.tie', driver, own, width):x}"
            else:
                wire = driver.removeprefix("!")
                text = driver[: -len(wire)] + spelt.get(wire, wire)
                signals[own] = text if width == 1 and wire.endswith("clk") else f"{width}'({text})"
        return signals

    def stand_ins(self, outputs: Iterable[str]) -> list[str]:
        """For standard outputs that it lacks. A module without a handshake is always ready, and has always answered."""
        return [
            f"assign {name} = {int(name.endswith(('ready', 'bvalid')))};"
            for name in outputs
            if name not in self
        ]

    def _note(self, standard: str, own: str) -> None:
        if own:
            self.names[standard] = own
            if self.ports[own].direction == "input":
                inverted = standard.endswith("resetn") and self.module.reset_active == "high"
                self._drivers[own] = "!" * inverted + standard

    def _packed(self, own: str, numbers: list[int]) -> int:
        port = self.ports[own]
        if len(numbers) != port.elements:
            raise InputError(
                f"{self.key}.tie.{own}: the port has {port.elements} elements, not {len(numbers)}."
            )
        bits = port.width // port.elements
        return sum(
            _unsigned(f"{self.key}.tie", each, own, bits) << bits * index
            for index, each in enumerate(numbers)
        )

    def _inputs(self) -> list[str]:
        return self._facing("input")

    def _facing(self, direction: str) -> list[str]:
        return [own for own, port in self.ports.items() if port.direction == direction]

    def _find(self, name: str, direction: str) -> str:
        """Letter case counts only where it tells two ports apart."""
        same = [own for own in self._facing(direction) if own.lower() == name.lower()]
        return name if name in same else same[0] if len(same) == 1 else ""

    def _require(self, name: str, direction: str, key: str, may_lack: bool = False) -> str:
        if own := self._find(name, direction):
            return own
        remedy = suggest(name, self._facing(direction)) + ' Give "" if it has none.' * may_lack
        if key == "register_prefix":
            remedy = f"Correct the prefix, or name the register port's signals in {self.key}.ports."
        raise InputError(f"{self.key}.{key}: {self.prepared.name} has no {direction} '{name}'. {remedy}")


def clock_ports(module: Programmable) -> dict[str, str]:
    """The port of our wrapper for each further clock of the module."""
    return {pin: f"own{number}_clk" for number, pin in enumerate(module.clocks)}


def clock_of(given: float | str, setup: Setup) -> Clock:
    """The clock that a scenario names, as in "fabric*2" or 125.0."""
    if not isinstance(given, str):
        return setup.free_clock(f"crystal {given:g} MHz", given, setup.fabric.tolerance_ppm)
    scenario, parts = setup.scenario, re.fullmatch(r"(\w+)(?:\*(\d+))?(?:/(\d+))?", given.replace(" ", ""))
    assert parts
    clocks: dict[str, Callable[[], Clock]] = {
        "fabric": lambda: setup.fabric_clock,
        "digitiser": lambda: scenario.digitiser.clock(setup),
        "link": lambda: scenario.link.receive_clock(setup),
        "actuator": lambda: scenario.actuator.build(setup)[-1].stages[-1].clock,
        "rf": lambda: setup.machine.rf_clock,
    }
    base = clocks[parts[1]]()
    return base.scaled(base.name, int(parts[2] or 1), int(parts[3] or 1))


def family_of(given: float | str) -> str:
    """Clocks of one family come from one source, so that timing analysis covers the paths between them."""
    name = re.split(r"[ */]", given)[0] if isinstance(given, str) else f"{given:g} MHz"
    return "rf" if name in ("digitiser", "actuator") else name


def wire_of(bench: Bench, given: float | str, setup: Setup) -> str:
    """The bench's wire with such a clock, which is added unless it is there."""
    clock = clock_of(given, setup)
    same = (
        name
        for name, domain in bench.domains.items()
        if (domain.clock.period_fs, domain.clock.phase_fs) == (clock.period_fs, clock.phase_fs)
    )
    name = next(same, None) or bench.clock(f"own_{identifier(str(given).replace('*', 'x'))}_clk", clock).clk
    bench.use_falling_edges(name)
    return name


def _unsigned(key: str, number: int, port: str, width: int) -> int:
    if not -(1 << width - 1) <= number < 1 << width:
        raise InputError(
            f"{key}: {number} ({number:#x}) does not fit the {width} bits of {port}. Correct it."
        )
    return number % (1 << width)
