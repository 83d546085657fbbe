"""Puts a user's modules in place of bundled cores: in all their instances, or in those that the scenario names."""

import re
from collections.abc import Mapping

from twin.cosim import crossings, firmware
from twin.cosim.connections import Pins
from twin.cosim.description import Kept, Role, TapPoint, identifier
from twin.cosim.design import RTL_FOLDER, Design, bundled_sources, keep_generated, merged
from twin.cosim.failures import Failure
from twin.cosim.modules import Prepared, by_parameters, prepared
from twin.cosim.rig import Rig
from twin.cosim.verilog import Instance, elaborated, evaluated
from twin.models.block import Outcome
from twin.models.errors import InputError, suggest
from twin.models.hdl import Replacement

_CLOCK_FAMILIES = {
    "aclk": "fabric",
    "kapture_clk": "rf",
    "tx_clk": "link",
    "rx_clk": "recovered",
    "actuator_clk": "rf",
}
_FIFO_STAGES = {
    "link_fifo": "link.fifo",
    "transmitter.crossing": "link.fifo",
    "select_fifo": "select.fifo",
    "gate_fifo": "gate.fifo",
    "spy.copies": "spy.fifo",
    "actuator.encoder.places": "actuator.encoder",
    "actuator.crossing": "actuator.fifo",
    "adapter.to_core.places": "controller.input",
}
"""The stage that each of the firmware's FIFOs is."""


def describe(rig: Rig) -> None:
    """kf_top, as `firmware.describe` has it, with the scenario's replacements."""
    bench, replacements = rig.bench, rig.scenario.rtl.replace
    bundled = [source.stem for source in bundled_sources()]
    for name in replacements.keys() - set(bundled):
        raise InputError(f"rtl.replace.{name}: there is no such core. {suggest(name, bundled)}")
    top = firmware.describe(rig)
    hierarchy = elaborated(bench.design())
    parts = []
    renamed: dict[str, str] = {}
    for name, module in replacements.items():
        key = f"rtl.replace.{name}"
        instances = {_short(each.path): each for each in hierarchy.instances([name])}
        if not instances:
            raise InputError(
                f"{key}: this loop has no such core, so yours would never run. Remove the table."
            )
        inside = [path for path, each in instances.items() if each.path.startswith("kf_bench.dut.")]
        for path in set(module.instances) - set(inside):
            raise InputError(
                f"{key}.instances: kf_top has no {name} named '{path}'. It has {', '.join(inside) or 'none'}."
            )
        chosen = {path: instances[path] for path in module.instances or instances}
        own_name = f"{name}_replaced" if module.instances else name
        renamed |= dict.fromkeys(module.instances, own_name)
        parts.append(_replacement(rig, name, own_name, module, chosen))
    if renamed:
        modules = {_short(each.path): each.module for each in hierarchy.instances(bundled)}
        text = _specialised("", "kf_top", renamed, modules, replacements)
        parts.append(Design("kf_top", (keep_generated("kf_top.sv", text),)))
    bench.hdl += parts
    bench.use_falling_edges(*bench.domains)
    crossings.watch(rig, merged(top, parts), "dut", _CLOCK_FAMILIES)


def _short(path: str) -> str:
    return path.removeprefix("kf_bench.").removeprefix("dut.")


def _replacement(
    rig: Rig, name: str, own_name: str, module: Replacement, instances: dict[str, Instance]
) -> Design:
    """A module with the bundled core's own header, and the user's inside it."""
    key, simulator = f"rtl.replace.{name}", rig.scenario.rtl.simulator
    if module.top == name:
        adaptations = (module.ports, module.tie, module.parameters, module.instances)
        if any(adaptations) or module.reset_active == "high":
            raise InputError(
                f"{key}.top = '{name}' takes that core's place as it is. To adapt it, give it another name."
            )
        if (found := prepared(module, key, simulator)).design.top == name:
            _note_what_is_unseen(rig, module, name, instances, found.ports)
            return found.design
    designs, variants = [], []
    for original in {tuple(each.parameters.items()): each for each in instances.values()}.values():
        values = {
            generic: _substituted(text, original.parameters) for generic, text in module.parameters.items()
        }
        found = prepared(module.model_copy(update={"parameters": values}), key, simulator)
        if found.design.native:
            raise InputError(f"{key}: a replacement in VHDL must be synthesizable. {found.why_no_netlist}")
        pins = _pins(module, key, found, original)
        outputs = [standard for standard, port in original.ports.items() if port.direction == "output"]
        fill = (
            [f"wire [{pins.width('fill') - 1}:0] own_fill;", "assign fill = own_fill;"]
            if "fill" in pins
            else []
        )
        body = [*pins.stand_ins(outputs), *fill, found.instance("core", pins.signals({"fill": "own_fill"}))]
        variants.append((original.parameters, body))
        designs.append(found.design)
    _note_what_is_unseen(rig, module, name, instances, pins.names)
    header = re.search(r"(?ms)^module \w+(.*?^\);)", (RTL_FOLDER / f"{name}.v").read_text(encoding="utf-8"))
    assert header
    lines = [
        "`resetall",
        "`timescale 1ns / 1ps",
        f"module {own_name}{header[1].replace('output reg ', 'output wire')}",
    ]
    text = "\n".join([*lines, *by_parameters(variants), "endmodule\n"])
    return merged(Design(own_name, (keep_generated(f"{own_name}.sv", text),)), designs)


def _pins(module: Replacement, key: str, found: Prepared, original: Instance) -> Pins:
    pins = Pins(module, key, found)
    module.check_ports(key, original.ports)
    module.check_ties(key, [name for name, port in original.ports.items() if port.direction == "input"])
    for standard, port in original.ports.items():
        pins.take(standard, port.direction)
        # Simulators pad or cut a port of another width with no more than a warning.
        if standard != "fill":
            pins.check_width(standard, port.width)
    return pins


def _substituted(value: int | str, parameters: Mapping[str, int | str]) -> int | str:
    """A parameter's text may name those of the bundled core."""
    if not isinstance(value, str) or value.startswith('"'):
        return value
    text = re.sub(r"(?<![\w'$])[A-Za-z_]\w*", lambda word: str(parameters.get(word[0], word[0])), value)
    number = evaluated(text) if text != value else None
    return text if number is None else number


def _note_what_is_unseen(
    rig: Rig,
    module: Replacement,
    name: str,
    instances: Mapping[str, Instance],
    ports: Mapping[str, object],
) -> None:
    """A FIFO that has no `fill` has no peak, and the firmware's counters miss what it loses without an `overflow`."""
    for path in instances.keys() & _FIFO_STAGES.keys():
        stage, suspect = _FIFO_STAGES[path], f"rtl.replace.{name} has put {module.top} in place of {path}"
        register = f"rtl.registers.{stage.removesuffix('.fifo')}"
        if "fill" not in ports:
            rig.unmeasured += [f"blocks.{stage}.peak_fill", f"{register}_peak"]
        if "overflow" not in ports:
            rig.unmeasured.append(f"{register}_drops")
        if path == "spy.copies":
            lack = "has no `fill`" if "fill" not in ports else "may count its `fill` otherwise"
            suspect += (
                f", and {module.top} {lack}. The spy places TLAST by it, so `fill` must count every word from the "
                f"clock after it is written until it is read. Correct that, or name the others in "
                f"rtl.replace.{name}.instances"
            )
        rig.suspects[stage] = suspect
        if path == "link_fifo":
            _count_every_beat(rig, suspect)


def _count_every_beat(rig: Rig, suspect: str) -> None:
    """Other bunches' beats are not followed one by one, so a FIFO could lose them and say nothing."""
    bench, missing = rig.bench, 0

    def note(kept: Kept) -> None:
        nonlocal missing
        missing = int(kept.words[-1, 0])

    def check() -> Outcome:
        if missing:
            raise Failure(
                f"{missing} beats never left the link's FIFO, and it flagged no overflow. {suspect}",
                rig.loop.turns - 1,
            )
        return {}

    bench.add(
        "logic [31:0] beats_in = 0, beats_out = 0;",
        "always @(posedge kapture_clk)",
        "  if (running && dut.quanta_valid && dut.unused_link_ready && !dut.link_overflow) beats_in <= beats_in + 1;",
        "always @(posedge tx_clk) if (running && m_axis_tx_tvalid && m_axis_tx_tready) beats_out <= beats_out + 1;",
    )
    # Once a turn, at a moment when nothing is on offer, after the last beat.
    is_idle = "!s_axis_adc_tvalid && !dut.quanta_valid && !m_axis_tx_tvalid && s_axis_adc_tuser"
    bench.tap(TapPoint(Role.KEEP, words=1, listener=note), "kapture_clk", is_idle, "beats_in - beats_out", 32)
    rig.outcomes.append(check)


def _specialised(
    path: str,
    module: str,
    renamed: Mapping[str, str],
    modules: Mapping[str, str],
    replaced: Mapping[str, Replacement],
) -> str:
    """The text of a bundled module at `path`, and of copies of those inside it, with some instances `renamed`."""
    if module in replaced:
        raise InputError(
            f"rtl.replace.{module}: an instance inside it is replaced as well. Keep one of the two."
        )
    text, copies = (RTL_FOLDER / f"{module}.v").read_text(encoding="utf-8"), ""
    if path:
        text = text.replace(f"module {module}", f"module {module}_{identifier(path[:-1])}", 1)
    for label in sorted(
        {each.removeprefix(path).partition(".")[0] for each in renamed if each.startswith(path)}
    ):
        inner = path + label
        name = renamed.get(inner, f"{modules[inner]}_{identifier(inner)}")
        text = re.sub(rf"(?m)^( +)(?:kf_|`KF_)\w+(?=(?: #\([^;]*\))? {label} \()", rf"\1{name}", text)
        if inner not in renamed:
            copies += _specialised(f"{inner}.", modules[inner], renamed, modules, replaced)
    return text + copies
