"""Generates the Verilog that fits a user's unedited module to the bench."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from twin.controllers.rtl import RtlController
from twin.cosim import vhdl
from twin.cosim.build import Design, bundled_sources, completed, keep_generated
from twin.cosim.settings import VHDL_SUFFIXES, Module
from twin.models.errors import InputError, suggest

AXIL_INPUTS = {"awaddr": 32, "awvalid": 1, "wdata": 32, "wvalid": 1}
AXIL_OUTPUTS = {"awready": 1, "wready": 1, "bvalid": 1, "bresp": 2}
AXIL_TIES = {"wstrb": -1, "bready": 1, "rready": 1, "awprot": 0, "arprot": 0, "araddr": 0, "arvalid": 0}
_PORT = re.compile(r"^\s*(input|output)\s+(?:wire|reg)\s+(?:signed\s+)?(?:\[[^\]]*\]\s*)?(\w+)", re.MULTILINE)


def as_verilog(module: Module, key: str) -> Design:
    """The user's module as a design in Verilog. `key` is its table, for messages."""
    for name, paths, exists in (
        ("sources", module.sources, Path.is_file),
        ("includes", module.includes, Path.is_dir),
    ):
        for path in paths:
            if not exists(Path(path)):
                raise InputError(
                    f"{key}.{name}: '{path}' does not exist. Paths count from the scenario's folder."
                )
    if any(source.lower().endswith(VHDL_SUFFIXES) != module.is_vhdl for source in module.sources):
        raise InputError(f"{key}.sources mixes VHDL and Verilog, which GHDL cannot join. Use one language.")
    if module.is_vhdl:
        return Design(module.top.lower(), (vhdl.translate(module),))
    sources = tuple(dict.fromkeys(map(Path, module.sources)))
    return Design(module.top, sources, module.parameters, module.defines, tuple(map(Path, module.includes)))


def controller_wrapper(controller: RtlController, verilog: Design, widths: Mapping[str, int]) -> Path:
    """kf_user_core: the core behind the standard ports. `widths` has the signals that it was found to have."""
    sample, action = controller.sample_bits, controller.action_bits
    inputs = {"aclk": 1, "aresetn": 1, "s_axis_tdata": sample, "s_axis_tvalid": 1, "m_axis_tready": 1}
    outputs = {"s_axis_tready": 1, "m_axis_tdata": action, "m_axis_tvalid": 1}
    own = {name: controller.port(name) for name in inputs | outputs}
    prefix = controller.spelt(controller.register_prefix)
    for ports, signals in ((inputs, AXIL_INPUTS), (outputs, AXIL_OUTPUTS)):
        for name, width in signals.items():
            ports[f"s_axil_{name}"] = width
            own[f"s_axil_{name}"] = prefix + name if prefix + name in widths else ""
    driven = {
        name: f"{name}[{widths[own[name]] - 1}:0]" for name in ("s_axil_awaddr", "s_axil_wdata") if own[name]
    }
    body = [f"  wire [{action - 1}:0] answer;"]
    driven["m_axis_tdata"] = "answer"
    flip = int(not controller.signed)
    driven["s_axis_tdata"] = f"s_axis_tdata ^ {sample}'d{flip << sample - 1}"
    body += [f"  assign m_axis_tdata = answer ^ {action}'d{flip << action - 1};"]
    ties = {
        name: f"{widths[name]}'d{value % 2 ** widths[name]}"
        for name, value in constant_inputs(controller).items()
        if name in widths
    }
    declarations = [f"input wire [{width - 1}:0] {name}" for name, width in inputs.items()]
    declarations += [f"output wire [{width - 1}:0] {name}" for name, width in outputs.items()]
    header = "module kf_user_core (\n    " + ",\n    ".join(declarations) + "\n);"
    return _wrapper("kf_user_core", header, body, controller, verilog, own, list(outputs), driven, ties)


def constant_inputs(controller: RtlController) -> dict[str, int]:
    """The idle half of AXI4-Lite, where the core has it, and the scenario's ties."""
    idle = {controller.register_prefix + name: value for name, value in AXIL_TIES.items()}
    return {controller.spelt(name): value for name, value in (idle | controller.tie).items()}


def with_replacements(design: Design, replacements: Mapping[str, Module]) -> Design:
    """The design with users' modules in place of bundled cores."""
    bundled = {source.stem: source for source in bundled_sources()}
    used = completed(design).sources if replacements else ()
    for name, module in replacements.items():
        key = f"rtl.replace.{name}"
        if name not in bundled:
            raise InputError(f"{key}: there is no such core. {suggest(name, bundled)}")
        if bundled[name] not in used:
            raise InputError(
                f"{key}: this loop has no such core, so yours would never run. Remove the table."
            )
        verilog = as_verilog(module, key)
        added = list(verilog.sources)
        if verilog.top != name:
            added.append(_replacement_wrapper(bundled[name], module, verilog, key))
        elif module.ports or module.tie or module.parameters or module.reset_active == "high":
            raise InputError(
                f"{key}.top = '{name}' takes that core's place as it is. To adapt it, give it another name."
            )
        design = replace(
            design,
            sources=tuple(dict.fromkeys([*design.sources, *added])),
            defines={**design.defines, **verilog.defines},
            includes=design.includes + verilog.includes,
        )
    return design


def _replacement_wrapper(original: Path, module: Module, verilog: Design, key: str) -> Path:
    """A module with the bundled core's own header, so that its parameters can be passed on by name."""
    found = re.search(r"(?ms)^module .*?^\);", original.read_text(encoding="utf-8"))
    assert found
    directions = {name: direction for direction, name in _PORT.findall(found[0])}
    for name in module.ports:
        if name not in directions:
            raise InputError(
                f"{key}.ports.{name}: {original.stem} has no such port. {suggest(name, directions)}"
            )
    own = {name: module.port(name) for name in directions}
    outputs = [name for name, direction in directions.items() if direction == "output"]
    ties = {module.spelt(name): str(value) for name, value in module.tie.items()}
    header = found[0].replace("output reg ", "output wire")
    # Simulators pad or cut a port of another width with no more than a warning.
    width_checks = [
        f"  initial if ($bits(core.{port}) != $bits({name}))\n"
        f'    $fatal(1, "{key}: {module.top}.{port} has %0d bits, not %0d", $bits(core.{port}), $bits({name}));'
        for name, port in own.items()
        if port
    ]
    return _wrapper(original.stem, header, width_checks, module, verilog, own, outputs, {}, ties)


def _wrapper(
    name: str,
    header: str,
    body: list[str],
    module: Module,
    verilog: Design,
    own: Mapping[str, str],
    outputs: list[str],
    driven: Mapping[str, str],
    ties: Mapping[str, str],
) -> Path:
    inverted = "!" if module.reset_active == "high" else ""
    connections = {
        port: driven.get(standard, inverted * standard.endswith("resetn") + standard)
        for standard, port in own.items()
        if port
    }
    absent = [f"  assign {port} = {int(port.endswith('ready'))};" for port in outputs if not own[port]]
    parameters = ", ".join(f".{key}({value})" for key, value in verilog.parameters.items())
    lines = [
        "`resetall",
        "`timescale 1ns / 1ps",
        f"// Generated from the scenario's description of {module.top}.",
        header,
        *body,
        *absent,
        f"  {verilog.top} {f'#({parameters}) ' if parameters else ''}core (",
        ",\n".join(f"      .{port}({signal})" for port, signal in {**ties, **connections}.items()),
        "  );",
        "endmodule\n",
    ]
    return keep_generated(f"{name}.sv", "\n".join(lines))
