"""The description of our own top level, kf_top, with the scenario's link, controller and actuator at its ports."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from twin.cosim import registers
from twin.cosim.description import RECORD_HEAD, Kept, Role, TapPoint, Value, joined, words_for
from twin.cosim.design import Design
from twin.cosim.failures import Failure, unsupported
from twin.cosim.faults import attachment_of, refuse_faults_in_verilog
from twin.cosim.rig import Rig, Stream
from twin.cosim.tracking import MOST_STEPS_AHEAD
from twin.models.block import Outcome
from twin.models.loop import Loop
from twin.models.part import Setup

SENSING = ("link.fifo", "link", "select", "select.fifo", "scale", "gate", "gate.fifo")
RECORDING = ("spy.fifo", "dma")
LEAST_RECORD_VALUES = 3  # so that the filter and the network share one build
WARM_UP_STEPS = 16
"""Whose noise is drawn before the episode begins, at two clocks a draw."""
LINK_START_CYCLES = 750
SAMPLES = Stream(
    "m_axis_sample_tvalid", "m_axis_sample_tready", "m_axis_sample_tdata", "kf_top.m_axis_sample"
)
RECORDS = Stream("s_axis_record_tvalid", "s_axis_record_tready", "s_axis_record_tdata")
ACTIONS = Stream("m_axis_action_tvalid", "m_axis_action_tready", "m_axis_action_tdata")
TO_ACTUATOR = Stream("s_axis_action_tvalid", "s_axis_action_tready", "s_axis_action_tdata")
_DMA = Stream("m_axis_dma_tvalid", "m_axis_dma_tready", "m_axis_dma_tdata", "kf_spy_feedthrough.m_axis_dma")


@dataclass
class BundledTop:
    """What a part's `attachment` is called with. It describes the part's side of the bench, and its taps."""

    rig: Rig
    parameters: dict[str, Value] = field(default_factory=dict)
    """Of kf_top."""
    defines: dict[str, Value] = field(default_factory=dict)
    ports: dict[str, Value] = field(default_factory=dict)
    """What each port of kf_top is connected to."""
    samples: Stream = SAMPLES
    """What a controller in logic takes. It gives RECORDS."""
    answering_port: str = ""
    """For messages: where its answers leave."""
    link_takes_faults: bool = False
    """Whether the bench plays the whole stage "link", so that it can stall it and spoil its items."""

    def connect(self, **widths: int) -> None:
        """Ports of kf_top, to wires of the same names."""
        self.rig.bench.wires(**widths)
        self.ports |= {name: name for name in widths}

    def connect_stream(self, stream: Stream, bits: int) -> None:
        self.connect(**{stream.valid: 1, stream.ready: 1, stream.data: bits})


def describe(rig: Rig) -> Design:
    """Refuses, by name, whatever the bench cannot do as the other engines would. Returns kf_top as it is used."""
    firmware, loop, bench = BundledTop(rig), rig.loop, rig.bench
    before, after = stages_around_the_controller(loop, rig.setup)
    link, actuator = (_required(rig, table) for table in ("link", "actuator"))
    logic = attachment_of(rig.setup, "controller")
    record_values = max(loop.controller.width, 0 if logic else LEAST_RECORD_VALUES)
    record_bits = 32 * (RECORD_HEAD + record_values)

    bench.wires(lacks_frame=1)
    rig.play_adc("lacks_frame")
    firmware.connect(s_axis_adc_tdata=192, s_axis_adc_tuser=1, s_axis_adc_tvalid=1)
    link(firmware)
    filters = before[: -len(loop.controller.stages)]
    modelled = [*(filters if logic else before), *after, "dma"]
    if firmware.link_takes_faults:
        modelled.append("link")
    refuse_faults_in_verilog(loop, rig.setup, modelled)
    _tap_the_sensing(rig)
    firmware.connect_stream(SAMPLES, 32)
    firmware.connect_stream(RECORDS, record_bits)
    firmware.connect_stream(ACTIONS, 32 * loop.actions)
    firmware.connect(m_axis_noise_tdata=32, m_axis_noise_tvalid=1, m_axis_noise_tready=1)
    if logic:
        if filters:
            firmware.samples = Stream("filtered_valid", "filtered_ready", "filtered")
            bench.wires(filtered=32, filtered_valid=1, filtered_ready=1)
            rig.play_models(filters, SAMPLES, firmware.samples, 1)
        logic(firmware)
    else:
        rig.play_models(before, SAMPLES, RECORDS, record_values, record=True)
    _take_the_noise(firmware, is_modelled=not logic)
    made = loop.width_of(loop.maker_of_words_leaving(after[-1])) if after else loop.actions
    rig.play_models(after, ACTIONS, TO_ACTUATOR, made)
    actuator(firmware)
    firmware.connect_stream(TO_ACTUATOR, 32 * max(made, int(firmware.parameters.get("ACTUATOR_ACTIONS", 1))))
    _record(firmware, record_bits)
    _control(firmware)

    parameters = firmware.parameters | {
        f"{name.upper()}_FIFO_DEPTH": rig.stage(f"{name}.fifo").capacity
        for name in ("link", "select", "gate", "spy")
    }
    parameters |= {"SYNC_STAGES": rig.setup.fabric.synchronisers, "RECORD_VALUES": record_values}
    # The second that the far end needs to see the link go down is not simulated.
    parameters |= {"ACTIONS": loop.actions, "PMA_INIT_CYCLES": 128}
    clocks = {name: name for name in ("aclk", "aresetn", "kapture_clk", "tx_clk", "rx_clk", "actuator_clk")}
    bench.place("kf_top", "dut", parameters, **firmware.ports, **clocks)
    top = Design("kf_top", parameters=parameters, defines=firmware.defines)
    bench.hdl.append(top)
    return top


def _required(rig: Rig, table: str) -> Callable[[BundledTop], None]:
    attach = attachment_of(rig.setup, table)
    if attach is None:
        kind = getattr(rig.scenario, table).kind
        raise unsupported(f"{table}.kind = '{kind}'", "has no firmware that does what its blocks do")
    return attach


def stages_around_the_controller(loop: Loop, setup: Setup) -> tuple[list[str], list[str]]:
    """From the gate's FIFO to the controller's last stage, and from there to the actuator."""
    names = [node.name for node in loop.graph.nodes[1:]]
    actuator = [stage.name for block in setup.scenario.actuator.build(setup) for stage in block.stages]
    between = names[len(SENSING) : len(names) - len(actuator) - len(RECORDING)]
    expected = [*SENSING, *between, *actuator, *RECORDING]
    if names != expected:
        fixed = {*SENSING, *actuator, *RECORDING}
        inner = [*names[: len(SENSING)], *names[len(SENSING) + len(between) :]]
        extra = next((name for name in inner if name not in fixed), between[0])
        raise unsupported(f"The stage '{extra}'", "lies inside the firmware, where no model can attach")
    split = between.index(loop.controller.stages[-1].name) + 1
    return between[:split], between[split:]


def _tap_the_sensing(rig: Rig) -> None:
    """A FIFO that should drop, and holds its ready low instead, loses the word all the same."""
    bench, samples = rig.bench, rig.setup.samples
    passed = 0

    def check_tlast(kept: Kept) -> None:
        nonlocal passed
        numbers = passed + 1 + np.arange(len(kept.turns))
        lasts, passed = kept.words[:, 0] >> 32, int(numbers[-1])
        if (row := _first(lasts != (numbers == samples))) is not None:
            problem = f"kf_aie_gate.m_axis_tlast is {lasts[row]} on sample {numbers[row]} of {samples}"
            raise Failure(problem, int(kept.turns[row]))

    bench.tap(
        rig.entry("select.fifo", "kf_bunch_select.m_axis"),
        "rx_clk",
        "dut.selected_valid",
        "dut.selected",
        12,
        fate="dut.select_overflow || !dut.unused_select_ready",
        fill="dut.select_fill",
    )
    point = rig.entry("scale", "kf_top.select_fifo.m_axis")
    bench.tap(point, "aclk", "dut.code_valid && dut.code_ready", "dut.code", 12)
    point, fate = rig.entry("gate", "kf_gain_offset.m_axis"), "dut.gate_open ? `KF_ENTERS : `KF_DISCARDED"
    bench.tap(point, "aclk", "dut.sample_valid && dut.sample_ready", "dut.sample", 32, fate=fate)
    bench.tap(
        replace(rig.entry("gate.fifo", "kf_aie_gate.m_axis"), words=1, listener=check_tlast),
        "aclk",
        "dut.gated_valid && dut.gated_ready",
        "{dut.gated_last, dut.gated}",
        33,
        fate="dut.gate_overflow",
        fill="dut.gate_fill",
    )


def _take_the_noise(firmware: BundledTop, is_modelled: bool) -> None:
    rig, bench = firmware.rig, firmware.rig.bench
    explorer = getattr(rig.loop.controller.state, "explorer", None) if is_modelled else None
    rig.noise = explorer.noise if explorer else None
    draws = len(rig.noise.uniforms) if rig.noise else 0
    bench.warm_up(2 * WARM_UP_STEPS * draws)
    table = [rig.setup.steps * draws, draws, min(MOST_STEPS_AHEAD, rig.setup.steps) * draws]
    point = TapPoint(Role.NOISE, port="kf_pcg32_uniform.m_axis")
    stream = {"uniform": "m_axis_noise_tdata", "valid": "m_axis_noise_tvalid", "ready": "m_axis_noise_tready"}
    parameters = {"TABLE": bench.table(table), "POINT": bench.point(point)}
    bench.place("kf_bench_noise", "noise", parameters, clk="aclk", steps=RECORDS.moves, **stream)


def _record(firmware: BundledTop, bits: int) -> None:
    """The series show the controller's bus, and then, wherever a record arrived, what the spy sent."""
    rig, bench, record = firmware.rig, firmware.rig.bench, firmware.rig.record
    lasts: list[Kept] = []

    def store(kept: Kept) -> None:
        fields = kept.words.view(np.uint32)
        steps, values = fields[:, 0], fields[:, 1:].view(np.float32)
        if (row := _first(steps >= len(record.recorded))) is not None:
            raise Failure(
                f"{_DMA.port} has a record of step {steps[row]}, which never was", int(kept.turns[row])
            )
        for probe in rig.loop.probes(rig.loop.controller):
            first = 0 if probe.of_input else 1 + probe.first
            if not probe.reduce:
                record.series[probe.name].values[steps] = values[:, first : first + probe.columns]

    def check_tlast() -> Outcome:
        """The DMA ends a transfer at TLAST, and without one it never completes it."""
        turns, _, words = joined(lasts)
        flags = words[:, 0]
        is_whole = len(flags) + record.counts["spy.fifo"].dropped == rig.setup.steps
        is_last = (np.arange(len(flags)) == len(flags) - 1) & is_whole
        if (row := _first(flags != is_last)) is not None:
            problem = "comes before the last record" if flags[row] else "is missing on the last record"
            suspect = rig.suspects.get("spy.fifo", "")
            symptom = f"{_DMA.port}_tlast {problem}"
            raise Failure(f"{suspect}. As it is, {symptom}" if suspect else symptom, int(turns[row]))
        return {}

    firmware.connect_stream(_DMA, bits)
    firmware.connect(m_axis_dma_tlast=1)
    bench.wires(stored=1, stored_record=bits)
    point = replace(rig.entry("spy.fifo", firmware.answering_port), words=words_for(bits), listener=store)
    fate = "dut.spy_overflow"
    if "kf_spy_feedthrough" not in rig.scenario.rtl.replace:  # another spy need not have this wire
        fate += " || !dut.spy.unused_ready"
    bench.tap(point, "aclk", RECORDS.moves, RECORDS.data, bits, fate=fate, fill="dut.spy_fill")
    memory = Stream("stored", "1'b1", "stored_record")
    fate, _ = rig.play_stage(rig.stage("dma"), rig.fabric, rig.fabric, _DMA, memory, bits)
    point = replace(rig.entry("dma", _DMA.port), words=1, listener=lasts.append)
    bench.tap(point, "aclk", _DMA.moves, "m_axis_dma_tlast", fate=fate)
    point = TapPoint(
        Role.FOLLOW, "dma", port=_DMA.port, words=words_for(bits), renumbers=True, listener=store
    )
    bench.tap(point, "aclk", memory.valid, memory.data, bits)
    rig.outcomes.append(check_tlast)


def _control(firmware: BundledTop) -> None:
    """The processor, and the trigger."""
    rig, bench = firmware.rig, firmware.rig.bench
    firmware.connect(trigger=1, aurora_reset_pb=1)
    trigger_edge = rig.constant(rig.fabric.clock.edge_from(rig.stage("gate").opens_fs))
    down = bench.notice(lambda *_: "the link never came up: aurora_reset_pb stayed high")
    bench.add(
        f"assign trigger = started && {rig.fabric.edge} == inbox[{trigger_edge}];",
        "always @(posedge aclk)",
        f"  if (!started && idle_cycles == {LINK_START_CYCLES} && aurora_reset_pb !== 0) report({down}, 0, 0, 0);",
    )
    writes = registers.episode_writes(rig.setup, *map(int, rig.noise.generator if rig.noise else ()))
    statuses = registers.status_addresses()
    permitted = f"idle_cycles >= {LINK_START_CYCLES}"
    result = registers.play_processor(
        bench, "top_", writes, reads=list(statuses.values()), permitted=permitted
    )
    rig.status_points[result] = list(statuses)
    firmware.ports |= registers.slave_ports("top_")
    rig.outcomes.append(lambda: {"actuator_saturations": rig.statuses["actuator_saturations"]})


def _first(is_wrong: NDArray[np.bool_]) -> int | None:
    return int(is_wrong.argmax()) if is_wrong.any() else None
