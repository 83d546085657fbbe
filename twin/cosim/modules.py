"""A user's module, in whatever language, as a Verilog design with known ports."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from twin.cosim.build import Simulator, lint_errors
from twin.cosim.description import Value, instance, module_text
from twin.cosim.design import BENCH_FOLDER, Design, keep_generated, merged
from twin.cosim.sources import Sources, gathered, missing_top, names_in
from twin.cosim.verilog import HdlPort, Instance, elaborated
from twin.cosim.vhdl.ghdl import Translation, translated
from twin.cosim.vhdl.interfaces import Entity, entity_of
from twin.cosim.vhdl.shells import Shell
from twin.models.errors import InputError, suggest
from twin.models.hdl import HdlModule

_UNSET = -123_456_789
"""Stands for a generic that a Verilog instance leaves at its default."""


@dataclass(frozen=True)
class Prepared:
    name: str
    """As the user knows it."""
    design: Design
    """Its parameters are for whoever instantiates its top."""
    ports: dict[str, HdlPort]
    simulated_by_ghdl: Design | None = None
    """Of a VHDL entity: the same, with a proxy in place of the netlist. It is `design` itself if there is none."""
    why_no_netlist: str = ""

    def instance(self, label: str, signals: Mapping[str, Value]) -> str:
        """Names are escaped, as they may be keywords of SystemVerilog."""
        pins = {f"\\{self.ports[name].pin} ": signal for name, signal in signals.items()}
        parameters = {f"\\{name} ": value for name, value in self.design.parameters.items()}
        return instance(f"\\{self.design.top} ", label, parameters, pins)


def prepared(module: HdlModule, key: str, simulator: Simulator) -> Prepared:
    """`key` is the module's table, for messages. The simulator is asked only to name an error."""
    sources = gathered(module, key)
    verilog = _with_glbl(sources.design(module.top), sources)
    if any(module.top.lower() in names_in(file).defined for file in sources.vhdl):
        shell = Shell(entity_of(sources.vhdl, module.top, key), module.parameters, module.port_types, key)
        found = _translated(shell, sources)
        proxy = merged(found.proxy, [verilog])
        design = merged(found.netlist, [verilog]) if found.netlist else proxy
        uses_verilog = bool(verilog.sources)
        if uses_verilog and not found.netlist:
            raise InputError(f"{key}: VHDL that uses Verilog must be synthesizable. {found.why_no_netlist}")
        return Prepared(
            shell.entity.name, design, found.ports, None if uses_verilog else proxy, found.why_no_netlist
        )
    parameters = {
        name: int(value) if isinstance(value, bool) else value for name, value in module.parameters.items()
    }
    design = replace(verilog, parameters=parameters)
    if sources.vhdl:
        design = _with_entities(design, sources, key)
    hierarchy = elaborated(design)
    top = hierarchy.top()
    if hierarchy.has_syntax_errors or hierarchy.unknown_modules():
        lint_errors(design, simulator)
    if top is None:
        raise missing_top(module.top, hierarchy.modules, key)
    for name in parameters.keys() - top.parameters.keys():
        raise InputError(
            f"{key}.parameters.{name}: {module.top} has no such parameter. {suggest(name, top.parameters)}"
        )
    return Prepared(module.top, design, top.ports)


def by_parameters(variants: Iterable[tuple[Mapping[str, int | str], list[str]]]) -> list[str]:
    """Verilog that chooses among bodies by the values of the enclosing module's parameters."""
    lines = []
    for number, (values, body) in enumerate(variants):
        lines += [
            f"if ({_condition(values)}) begin : variant{number}",
            *(f"  {line}" for line in body),
            "end",
        ]
    return lines


def _condition(values: Mapping[str, int | str]) -> str:
    tests = (
        f'{name} == "{value}"' if isinstance(value, str) else f"{name} == {value}"
        for name, value in values.items()
    )
    return " && ".join(tests) or "1"


def _with_glbl(design: Design, sources: Sources) -> Design:
    names = [names_in(file) for file in sources.files if not file.is_vhdl]
    if not any("glbl" in each.mentioned for each in names):
        return design
    stand_in = () if any("glbl" in each.defined for each in names) else (BENCH_FOLDER / "glbl.v",)
    return replace(design, sources=design.sources + stand_in, needs_glbl=True)


def _translated(shell: Shell, sources: Sources) -> Translation:
    in_vhdl = {name for file in sources.vhdl for name in names_in(file).mentioned}
    in_verilog = {name for file in sources.files if not file.is_vhdl for name in names_in(file).defined}
    return translated(shell, sources, in_vhdl & in_verilog)


def _with_entities(design: Design, sources: Sources, key: str) -> Design:
    """A module for each entity that the Verilog instantiates, with a netlist for each set of its generics."""
    defined = {name for file in sources.vhdl for name in names_in(file).defined}
    names = sorted(name for name in elaborated(design).unknown_modules() if name.lower() in defined)
    entities = {name: entity_of(sources.vhdl, name, key) for name in names}
    stubs = "".join(_header(name, entity, []) for name, entity in entities.items())
    instances = elaborated(
        replace(design, sources=(*design.sources, keep_generated("stubs.sv", stubs)))
    ).instances(names)
    parts = [
        _entity_module(entity, [each for each in instances if each.module == name], sources, key)
        for name, entity in entities.items()
    ]
    return merged(design, parts)


def _entity_module(entity: Entity, instances: list[Instance], sources: Sources, key: str) -> Design:
    variants, netlists, widths = [], [], {port.name: "1" for port in entity.ports}
    for values in map(dict, dict.fromkeys(tuple(each.parameters.items()) for each in instances)):
        given = {name: value for name, value in values.items() if value != _UNSET}
        found = _translated(Shell(entity, given, {}, key), sources)
        if not found.netlist:
            raise InputError(
                f"{key}: {entity.name} must be synthesizable, as Verilog uses it. {found.why_no_netlist}"
            )
        if odd := widths.keys() ^ found.ports.keys():
            raise InputError(
                f"{key}: Verilog cannot connect to the port {min(odd)} of {entity.name}. Give it flat ports."
            )
        pins = {port.pin: f"\\{name} " for name, port in found.ports.items()}
        variants.append((values, [instance(found.netlist.top, "netlist", {}, pins)]))
        netlists.append(found.netlist)
        widths = {
            name: f"{_condition(values)} ? {found.ports[name].width} : {rest}"
            for name, rest in widths.items()
        }
    text = _header(instances[0].module, entity, by_parameters(variants), widths)
    return merged(Design(entity.name, (keep_generated(f"{entity.name}.sv", text),)), netlists)


def _header(name: str, entity: Entity, body: list[str], widths: Mapping[str, str] | None = None) -> str:
    parameters = ", ".join(f"parameter {each.name} = {_UNSET}" for each in entity.generics)
    ports = ", ".join(
        f"{'input' if port.mode == 'in' else 'output'} wire [({(widths or {}).get(port.name, 1)}) - 1:0] \\{port.name} "
        for port in entity.ports
    )
    return module_text(f"{name} #({parameters})" if parameters else name, ports, body)
