"""A user's own core as the controller."""

from dataclasses import dataclass, field, replace

from twin.controllers.rtl import CORE_STAGE, INPUT_STAGE, OUTPUT_STAGE, CoreState, RtlController
from twin.cosim.core_check import Checked, checked_core
from twin.cosim.cores import WRAPPER, UserCore, Words
from twin.cosim.description import Kept, Value, instance, joined, words_for
from twin.cosim.exercise import tap_offers, watch_the_rules
from twin.cosim.failures import Failure
from twin.cosim.firmware import RECORDS, BundledTop
from twin.cosim.rig import Rig
from twin.cosim.stress import stressed
from twin.models.block import Outcome

_CORE_INPUT = {
    "m_axis_core_tdata": "sample",
    "m_axis_core_tvalid": "s_axis_tvalid",
    "m_axis_core_tready": "s_axis_tready",
}
_CORE_OUTPUT = {"s_axis_core_tvalid": "m_axis_tvalid", "s_axis_core_tready": "m_axis_tready"}


def attach(firmware: BundledTop) -> None:
    rig, bench, samples = firmware.rig, firmware.rig.bench, firmware.samples
    controller = rig.setup.table("controller", RtlController)
    checked = checked_core(controller, rig.setup)
    core, pins, state = checked.core, checked.core.pins, rig.loop.controller.state
    rig.stage(CORE_STAGE).latency_cycles = checked.timing.latency_cycles
    assert isinstance(state, CoreState)
    for _, writes in state.reloads:
        pins.check_writes("faults", writes)
    inputs = core.place(bench, rig.setup, state.reloads, step=f"{RECORDS.data}[31:0]")
    bits = {"SAMPLE": core.samples, "ACTION": core.actions}
    bench.wires(sample=core.samples.bits, sample_saturated=1)
    bench.place(
        "kf_fabric_controller",
        "adapter",
        {f"{name}_BITS": words.bits for name, words in bits.items()}
        | {f"{name}_FRACTION_BITS": words.point for name, words in bits.items()},
        aclk="aclk",
        aresetn="aresetn",
        **samples.as_ports("s_axis_"),
        **_CORE_INPUT,
        s_axis_core_tdata=f"m_axis_tdata[{core.actions.bits * controller.channel}+:{core.actions.bits}]",
        **_CORE_OUTPUT,
        **RECORDS.as_ports("m_axis_"),
        saturated="sample_saturated",
    )
    # A core without a handshake may read its sample at any time until the next.
    bench.add(
        f"logic [{core.samples.bits - 1}:0] held_sample = 0;",
        "always @(posedge aclk) if (running && s_axis_tvalid) held_sample <= sample;",
        f"assign s_axis_tdata = {core.samples.beat_bits}'(running && s_axis_tvalid ? sample : held_sample) "
        f"<< {core.samples.bits * controller.channel};",
        "assign s_axis_tuser = 1, s_axis_tlast = 1, turn_clock = running && s_axis_tvalid && s_axis_tready;",
    )
    seen = _Seen(checked, rig, min((step for step, _ in state.reloads), default=rig.setup.steps))
    point = replace(rig.entry(INPUT_STAGE, samples.port), words=1, listener=seen.converted)
    # The sample's parity goes along only so that an X in it is seen.
    fill = "adapter.unused_converter_fill"
    bench.tap(point, "aclk", samples.moves, f"{{^{samples.data}, sample_saturated}}", 2, fill=fill)
    taking = pins.first_port("s_axis_tready", "s_axis_tvalid", "s_axis_tdata")
    point = replace(
        rig.entry(CORE_STAGE, taking), words=words_for(core.samples.beat_bits), listener=seen.offers.append
    )
    tap_offers(bench, point, core)
    point = rig.entry(OUTPUT_STAGE, pins.port("m_axis_tdata"))
    point = replace(point, words=words_for(core.actions.beat_bits), listener=seen.answers.append)
    number = bench.tap(
        point, "aclk", "m_axis_tvalid && m_axis_tready", "m_axis_tdata", core.actions.beat_bits
    )
    _watch_the_output(rig, core, inputs, number)
    core.watch_crossings(rig)
    rig.outcomes.append(seen.outcome)


def _watch_the_output(rig: Rig, core: UserCore, inputs: dict[str, Value], point: int) -> None:
    """Verilator has no X, so there a second copy of the core, with other random values, must give the same."""
    bench, bits = rig.bench, core.actions.beat_bits
    bench.wires(shadow_valid=1, shadow_data=bits)
    same = "assign shadow_valid = m_axis_tvalid, shadow_data = m_axis_tdata;"
    shadow = instance(
        WRAPPER, "shadow", {}, inputs | {"m_axis_tvalid": "shadow_valid", "m_axis_tdata": "shadow_data"}
    )
    untraced = ["/* verilator tracing_off */", shadow, "/* verilator tracing_on */"]
    bench.add(
        *([same] if core.module.design.native else ["`ifdef VERILATOR", *untraced, "`else", same, "`endif"])
    )
    watch_the_rules(bench, point, bits, shadow=("shadow_valid", "shadow_data"))


@dataclass
class _Seen:
    """What went into the core and what came out."""

    checked: Checked
    rig: Rig
    modelled_steps: int
    """The model knows only the first registers, so it holds until a reload."""
    saturations: int = 0
    offers: list[Kept] = field(default_factory=list)
    answers: list[Kept] = field(default_factory=list)

    def converted(self, kept: Kept) -> None:
        self.saturations += int((kept.words & 1).sum())

    def outcome(self) -> Outcome:
        core, rig = self.checked.core, self.rig
        if self.answers:
            samples = core.samples.unpacked(joined(self.offers).words)
            answers = core.actions.unpacked(joined(self.answers).words)
            steps = self.modelled_steps if core.controller.model else 0
            if steps and (wrong := core.difference(samples[:steps], answers[:steps])):
                raise Failure(wrong[1], int(joined(self.offers).turns[wrong[0]]))
            if core.controller.model and steps < len(answers):
                rig.never_reached.append(uncompared(steps, "new registers were written"))
            rig.never_reached += unsaturated(core, answers[:, core.controller.channel])
        findings, untried = stressed(self.checked)
        rig.findings += findings
        rig.never_reached += untried
        return {"sample_saturations": self.saturations}


def unsaturated(core: UserCore, answers: Words) -> list[str]:
    """A sentence, unless the beam drove the core to both ends of its range."""
    half, lowest, highest = core.actions.half, int(answers.min()), int(answers.max())
    if lowest <= 1 - half and highest == half - 1:
        return []
    return [
        f"The beam never drove {core.pins.port('m_axis_tdata')} into saturation at both ends: it stayed between "
        f"{lowest / half:.2g} and {highest / half:.2g} of its range. Only test words went further."
    ]


def uncompared(step: int, because: str) -> str:
    return f"From step {step:,} on, the answers were not compared with controller.model, as {because}."
