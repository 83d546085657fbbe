"""Decides what drives each input of a user's controller, and which of its outputs are read."""

from collections.abc import Mapping
from dataclasses import dataclass

from twin.controllers.rtl import INPUTS, OPTIONAL_PORTS, OUTPUTS, REGISTER_BUS, RtlController
from twin.cosim.build import Port
from twin.cosim.vhdl import RECORD_ADVICE
from twin.models.errors import InputError, suggest

Driver = int | str
"""A constant, or a standard input, which a "!" in front inverts."""

_REST_OF_AXI_LITE: dict[str, Driver] = {
    "aclk": "aclk",
    "aresetn": "aresetn",
    "wstrb": -1,
    **dict.fromkeys(("bready", "rready"), 1),
    **dict.fromkeys(("awprot", "arprot", "araddr", "arvalid"), 0),
}
_ANY_WRITE_PORT = ("s_axil_awaddr", "s_axil_wdata", "s_axil_wvalid")
_WIDTH_KEYS = {"s_axis_tdata": "sample_bits", "m_axis_tdata": "action_bits"}


@dataclass(frozen=True)
class Connections:
    names: dict[str, str]
    """The core's own name for each standard port that it has."""
    drivers: dict[str, Driver]
    """Of every input of the core. Constants are unsigned."""
    widths: dict[str, int]
    """Of every port of the core."""

    def check_writes(self, key: str, writes: list[tuple[int, int]]) -> None:
        """The simulators would silently cut what does not fit."""
        for pair in writes:
            for standard, number in zip(("s_axil_awaddr", "s_axil_wdata"), pair, strict=True):
                if standard not in self.names:
                    raise InputError(
                        f"{key}: the core has no register port. Give it controller.registers first."
                    )
                _unsigned(key, number, self.names[standard], self.widths)


def connect(controller: RtlController, ports: Mapping[str, Port]) -> Connections:
    """Refuses a description that does not fit the core's ports, or that leaves an input floating."""
    finder = _Finder(controller, ports)
    names = finder.standard_ports()
    widths = {name: port.width for name, port in ports.items()}
    inverted = "!" if controller.reset_active == "high" else ""
    drivers: dict[str, Driver] = {
        own: driver
        for name, driver in _REST_OF_AXI_LITE.items()
        if (own := finder.find(controller.register_prefix + name, "input"))
    }
    drivers |= {
        own: inverted * (standard == "aresetn") + standard
        for standard, own in names.items()
        if standard in INPUTS
    }
    drivers |= {
        finder.require(name, "input", "controller.tie"): driver for name, driver in controller.tie.items()
    }
    if floating := [
        name for name, port in ports.items() if port.direction == "input" and name not in drivers
    ]:
        raise InputError(
            f"controller.tie: nothing drives {', '.join(floating)} of {controller.top}. Give each a constant, as in "
            f'tie.{floating[0]} = 0, or a standard input, as in tie.{floating[0]} = "aclk".'
        )
    for name, driver in drivers.items():
        if isinstance(driver, int):
            drivers[name] = _unsigned("controller.tie", driver, name, widths)
    connections = Connections(names, drivers, widths)
    connections.check_writes("controller.registers", controller.registers)
    return connections


def _unsigned(key: str, number: int, port: str, widths: Mapping[str, int]) -> int:
    width = widths[port]
    if not -(1 << width - 1) <= number < 1 << width:
        raise InputError(
            f"{key}: {number} ({number:#x}) does not fit the {width} bits of {port}. Correct it."
        )
    return number % (1 << width)


@dataclass(frozen=True)
class _Finder:
    controller: RtlController
    ports: Mapping[str, Port]

    def standard_ports(self) -> dict[str, str]:
        controller, names = self.controller, {}
        for standard in (*INPUTS, *OUTPUTS):
            direction = "input" if standard in INPUTS else "output"
            key, wanted = f"controller.ports.{standard}", controller.ports.get(standard, standard)
            needed = standard in controller.ports or standard not in REGISTER_BUS
            if not needed:
                key = "controller.register_prefix"
                wanted = controller.register_prefix + standard.removeprefix("s_axil_")
                # A plain write strobe has no handshake, but AXI4-Lite has all of it.
                needed = bool(controller.registers) and (
                    standard in _ANY_WRITE_PORT or ("s_axil_awvalid" in names and standard != "s_axil_bresp")
                )
            if own := wanted and (
                self.require(wanted, direction, key) if needed else self.find(wanted, direction)
            ):
                self._check_width(standard, own)
                names[standard] = own
        return names

    def find(self, name: str, direction: str) -> str:
        """Letter case counts only where it tells two ports apart."""
        same = [
            own
            for own, port in self.ports.items()
            if port.direction == direction and own.lower() == name.lower()
        ]
        return name if name in same else same[0] if len(same) == 1 else ""

    def require(self, name: str, direction: str, key: str) -> str:
        if own := self.find(name, direction):
            return own
        remedies = [suggest(name, (own for own, port in self.ports.items() if port.direction == direction))]
        if key == "controller.register_prefix":
            remedies = ["Correct the prefix, or name the register port's signals in controller.ports."]
        if key.removeprefix("controller.ports.") in OPTIONAL_PORTS:
            remedies.append('Give "" if the core has none.')
        if self.controller.is_vhdl:
            remedies.append(RECORD_ADVICE)
        raise InputError(f"{key}: {self.controller.top} has no {direction} '{name}'. {' '.join(remedies)}")

    def _check_width(self, standard: str, own: str) -> None:
        if standard in REGISTER_BUS:
            return
        key = _WIDTH_KEYS.get(standard)
        width = getattr(self.controller, key) if key else 1
        width += self.controller.action_padding_bits if standard == "m_axis_tdata" else 0
        if self.ports[own].width != width:
            raise InputError(
                f"controller.{key or f'ports.{standard}'}: {self.controller.top}.{own} has "
                f"{self.ports[own].width} bits, not {width}. Make them agree."
            )
