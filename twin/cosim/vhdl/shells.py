"""The VHDL that is generated around a user's entity: a probe of its widths, its flat shell, and that shell's server."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from twin.cosim.verilog import HdlPort
from twin.cosim.vhdl.interfaces import Declared, Entity, Leaf
from twin.models.errors import InputError, suggest

INTEGER_BITS = 32
_NUMERIC = "ieee.numeric_std"


@dataclass(frozen=True)
class Shell:
    """An entity with values for its generics and subtypes for its unconstrained ports."""

    entity: Entity
    generics: Mapping[str, int | str]
    port_types: Mapping[str, str]
    key: str

    def __post_init__(self) -> None:
        for table, given, declared in (
            ("parameters", self.generics, self.entity.generics),
            ("port_types", self.port_types, self.entity.ports),
        ):
            names = [each.name.lower() for each in declared]
            for name in given:
                if name.lower() not in names:
                    raise InputError(
                        f"{self.key}.{table}.{name}: {self.entity.name} has nothing of that name. "
                        f"{suggest(name.lower(), names)}"
                    )

    @property
    def leaves(self) -> list[Leaf]:
        """Those that bits can stand for. Other outputs stay open, and other inputs keep their defaults."""
        return [leaf for leaf in self.entity.leaves() if leaf.shape != "other"]

    def probe(self) -> str:
        """Reports a line for each leaf: its elements, their bits, and its default."""
        reports = []
        for number, leaf in enumerate(self.leaves):
            signal, elements, bits = _signal(leaf), "1", "1"
            if leaf.shape == "array":
                elements, bits = f"{signal}'length", f"{signal}({signal}'low)'length"
            elif leaf.shape != "bit":
                bits = {"vector": f"{signal}'length", "boolean": "1", "integer": str(INTEGER_BITS)}[
                    leaf.shape
                ]
            has_default = leaf.port.default and leaf.port.mode == "in" and leaf.shape != "array"
            default = f" & to_string({_to_bits(leaf, signal)})" if has_default else ""
            sizes = f"integer'image({elements}) & \" \" & integer'image({bits})"
            reports.append(f'report "kf_leaf {number} " & {sizes} & " "{default};')
        return self._unit("kf_probe", "", ["process begin", *reports, "wait; end process;"])

    def ports(self, probed: str) -> dict[str, HdlPort]:
        """From what the probe has reported."""
        leaves, ports = self.leaves, {}
        for number, elements, bits, default in re.findall(r"kf_leaf (\d+) (\d+) (\d+) (\S*)", probed):
            leaf = leaves[int(number)]
            if width := int(elements) * int(bits):
                ports[leaf.path] = HdlPort(
                    "input" if leaf.port.mode == "in" else "output",
                    width,
                    f"p{number}_{re.sub(r'[^a-z0-9]+', '_', leaf.path.lower())}",
                    int(re.sub("[^1]", "0", default), 2) if default else None,
                    int(elements),
                )
        return ports

    def flat(self, ports: Mapping[str, HdlPort]) -> str:
        """The entity kf_shell, whose ports are all vectors."""
        statements = []
        for leaf in (leaf for leaf in self.leaves if leaf.path in ports):
            port, signal = ports[leaf.path], _signal(leaf)
            bits = port.width // port.elements
            for index in range(port.elements):
                element = f"{signal}({signal}'low + {index})" if leaf.shape == "array" else signal
                pins = f"{port.pin}({bits * (index + 1) - 1} downto {bits * index})"
                if port.direction == "input":
                    statements.append(f"{element} <= {_from_bits(leaf, pins, port.pin)};")
                else:
                    statements.append(f"{pins} <= {_to_bits(leaf, element)};")
        entity = self.entity
        generics = ", ".join(f"{each.name} => {each.name}" for each in entity.generics)
        signals = ", ".join(f"{each.name} => kf_{each.name}" for each in entity.ports)
        statements.append(
            f"kf_core : entity work.{entity.name} {generics and f'generic map ({generics})'} port map ({signals});"
        )
        declarations = "; ".join(
            f"{port.pin} : {port.direction.removesuffix('put')} std_logic_vector({port.width - 1} downto 0)"
            for port in ports.values()
        )
        return self._unit("kf_shell", f"port ({declarations});", statements)

    def _unit(self, name: str, interface: str, statements: list[str]) -> str:
        entity, types = self.entity, {name.lower(): text for name, text in self.port_types.items()}
        uses_synopsys = "std_logic_arith" in entity.context.lower()
        lines = [
            f"library ieee; use ieee.std_logic_1164.all; {'' if uses_synopsys else f'use {_NUMERIC}.all;'}",
            entity.context,
            f"entity {name} is {interface} end;",
            f"architecture generated of {name} is",
            *(f"constant {each.name} : {each.subtype} := {self._value(each)};" for each in entity.generics),
            *(
                f"signal kf_{port.name} : {types.get(port.name.lower(), port.subtype)}"
                f"{f' := {port.default}' if port.default and port.mode == 'in' else ''};"
                for port in entity.ports
            ),
            "begin",
            *statements,
            "end;\n",
        ]
        return "\n".join(lines)

    def _value(self, generic: Declared) -> str:
        value = next(
            (value for name, value in self.generics.items() if name.lower() == generic.name.lower()), None
        )
        if value is None:
            if not generic.default:
                raise InputError(
                    f"{self.key}.parameters: the generic {generic.name} of {self.entity.name} has no default. "
                    "Give it a value."
                )
            return generic.default
        shape, base, _ = self.entity.resolved(generic.subtype)
        if isinstance(value, str):
            return f'"{value}"' if base == "string" and not value.startswith('"') else value
        if shape == "vector" and (bounds := re.search(r"(?i)\((.*)\s(downto|to)\s(.*)\)", generic.subtype)):
            length = f"abs(({bounds[1]}) - ({bounds[3]})) + 1"
            return f'{base}({_NUMERIC}.resize({_NUMERIC}.unsigned\'("{value % 2**256:b}"), {length}))'
        spellings = {"boolean": str(bool(value)).lower(), "bit": f"'{int(value)}'"}
        return spellings.get(shape, f"{int(value)}.0" if base == "real" else str(int(value)))


def server(ports: Mapping[str, HdlPort]) -> str:
    """The entity kf_served. It reads a line of the shell's inputs, lets them act, and writes a line of its outputs."""
    widths, connections = {"input": 0, "output": 0}, []
    for port in ports.values():
        first = widths[port.direction]
        connections.append(f"{port.pin} => {port.direction}s({first + port.width - 1} downto {first})")
        widths[port.direction] += port.width
    return f"""library ieee; use ieee.std_logic_1164.all; use std.textio.all;
entity kf_served is generic (kf_inputs, kf_outputs : string); end;
architecture generated of kf_served is
  signal inputs : std_logic_vector({widths["input"] - 1} downto 0) := (others => '0');
  signal outputs : std_logic_vector({widths["output"] - 1} downto 0);
begin
  shell : entity work.kf_shell port map ({", ".join(connections)});
  process
    file from_bench : text open read_mode is kf_inputs;
    file to_bench : text open write_mode is kf_outputs;
    variable taken, given : line;
    variable bits : std_logic_vector(inputs'range);
  begin
    while not endfile(from_bench) loop
      readline(from_bench, taken);
      for index in 0 to bits'high loop
        if taken(taken'low + bits'high - index) = '1' then bits(index) := '1'; else bits(index) := '0'; end if;
      end loop;
      inputs <= bits;
      wait for 10 ns;  -- for assignments with a delay
      write(given, to_string(to_x01(outputs)));
      writeline(to_bench, given);
      flush(to_bench);
    end loop;
    std.env.finish;
  end process;
end;
"""


def _signal(leaf: Leaf) -> str:
    return f"kf_{leaf.path}"


def _to_bits(leaf: Leaf, signal: str) -> str:
    if leaf.shape == "bit":
        return f"std_logic_vector'(0 => {signal})"
    if leaf.shape == "boolean":
        return f"std_logic_vector({_NUMERIC}.to_unsigned(boolean'pos({signal}), 1))"
    if leaf.shape == "integer":
        return f"std_logic_vector({_NUMERIC}.to_signed({signal}, {INTEGER_BITS}))"
    return f"std_logic_vector({signal})"


def _from_bits(leaf: Leaf, pins: str, pin: str) -> str:
    forms = {
        "bit": f"{pin}(0)",
        "boolean": f"{pin}(0) = '1'",
        "integer": f"{_NUMERIC}.to_integer({_NUMERIC}.signed({pins}))",
    }
    return forms.get(leaf.shape, f"{leaf.base}({pins})")
