"""The description of a user's whole top level: the link or an ADC before it, and an actuator at its pins."""

from dataclasses import dataclass, replace

from twin.cosim import crossings, registers
from twin.cosim.attachments import aurora, dac, llrf
from twin.cosim.black_box import BlackBox, saturations
from twin.cosim.connections import Pins, clock_ports, family_of, wire_of
from twin.cosim.description import Domain, LatchField, Role, TapPoint, module_text, port_list, words_for
from twin.cosim.design import Design, keep_generated, merged
from twin.cosim.failures import unsupported
from twin.cosim.faults import refuse_faults_in_verilog
from twin.cosim.firmware import SAMPLES, TO_ACTUATOR, stages_around_the_controller
from twin.cosim.rig import Rig, Stream
from twin.cosim.top_pins import (
    KEY,
    PINS,
    has_controller_outside,
    has_link,
    is_strobed,
    pins_of,
    refuse_what_does_not_fit,
)
from twin.engines.record import Record
from twin.models.actuators.dac import BITS as DAC_BITS
from twin.models.errors import InputError
from twin.models.hardware.kapture import BITS as ADC_BITS
from twin.models.hdl import REGISTER_OUTPUTS, TopLevel
from twin.models.loop import Loop, find_block
from twin.models.part import Setup
from twin.models.timing import delay

WRAPPER = "kf_user_top"
INPUT_STAGE, OUTPUT_STAGE = "top.input", "top.output"
_LATCHING = ("llrf_line", "spi_cs_n", "dac_valid", "dac_data")
"""The first of these that a design has is the pin at which its word is latched."""
_CROSSING_DEPTH = 16


def described(loop: Loop, setup: Setup, trace: bool) -> Rig:
    """The scenario's loop, with the user's design in place of all that kf_top would do."""
    scenario = setup.scenario
    if not scenario.rtl.top:
        raise InputError(
            "controller.kind = 'top' needs the table [rtl.top], which describes your top level. Add it."
        )
    top = _Top(scenario.rtl.top, setup, pins_of(scenario.rtl.top, setup))
    own_loop = top.loop_from(loop)
    if has_controller_outside(top.pins):
        rig = top.rig(own_loop, trace, None)
    else:
        box = BlackBox(lambda probed, listener: top.rig(probed, False, listener), is_strobed(top.pins))
        rig = box.around(top.rig(own_loop, trace, box))
    rig.never_reached.append(
        "No test words were sent through the top level, so it may still wrap on larger signals than this beam's. "
        "A check of its filter alone, as a core, tries those."
    )
    # The bench itself sees every step.
    rig.outcomes.append(lambda: {"recordings_lost": 0})
    rig.completions.append(lambda _: rig.record.recorded.fill(True))
    refuse_faults_in_verilog(loop, setup, [*rig.modelled, "link"] if has_link(top.pins) else rig.modelled)
    return rig


@dataclass(frozen=True)
class _Top:
    table: TopLevel
    setup: Setup
    pins: Pins

    def loop_from(self, loop: Loop) -> Loop:
        """The design's insides are unseen, so one stage stands for each stretch between its pins."""
        setup, scenario = self.setup, self.setup.scenario
        before, after = stages_around_the_controller(loop, setup)
        refuse_what_does_not_fit(self.table, self.pins, loop, setup, before + after)
        sensing = [find_block(loop.blocks, "digitiser")]
        clock = sensing[0].stages[0].clock
        if has_link(self.pins):
            sensing.append(find_block(loop.blocks, "link"))
            clock = scenario.link.receive_clock(setup)
        if has_controller_outside(self.pins):
            scale = replace(find_block(loop.blocks, "scale"), stages=[delay(INPUT_STAGE, clock)], takes=None)
            inside = [
                scale,
                *(block for block in loop.blocks if block.stages and block.stages[0].name in before + after),
            ]
        else:
            inside = [replace(loop.controller, stages=[delay("controller", clock)], takes=None)]
        stages = [delay(OUTPUT_STAGE, setup.fabric_clock)]
        actuator = replace(loop.actuator, stages=stages, takes=None, outcome=None)
        return Loop([*loop.analogue, *sensing, *inside, actuator], loop.turn_clock, loop.turns, loop.actions)

    def rig(self, loop: Loop, trace: bool, box: BlackBox | None) -> Rig:
        """With a `box`, no item is followed through the design: the box hears what goes in and what is latched."""
        rig = Rig(loop, self.setup, Record(loop, trace))
        table, pins, bench = self.table, self.pins, rig.bench
        digitiser = rig.play_adc()
        arrival = rig.entry(INPUT_STAGE if has_controller_outside(self.pins) else "controller")
        words = box.latches if box else []
        latch = TapPoint(Role.LATCH, OUTPUT_STAGE, port=pins.first_port(*_LATCHING), listener=words.append)
        rig.outcomes.append(lambda: {"actuator_saturations": saturations(words, bench.latch_fields)})
        if box:
            arrival = replace(
                arrival, stage="", words=words_for(aurora.BEAT_BITS), listener=box.arrivals.append
            )
            latch = replace(latch, feeder="")
        delivering = self._send(rig, digitiser, arrival)
        if has_controller_outside(self.pins):
            self._play_the_controller(rig)
        self._play_the_actuator(rig, latch)
        clocks = {pin: wire_of(bench, given, self.setup) for pin, given in table.clocks.items()}
        main = wire_of(bench, table.clock, self.setup)
        self._deliver(rig, delivering, self._clock_of("input_clock", clocks, main))
        if "dac_data" in pins:
            self._latch_in_parallel(rig, latch, self._clock_of("output_clock", clocks, main))
        registers.play_processor(bench, "s_axil_", table.registers, clock=main)
        ports = clock_ports(table)
        design, standard = self._wrapped(ports)
        bench.wires(**{name: bits for name, bits in standard.items() if name not in ("aclk", "aresetn")})
        signals = {name: name for name in standard} | {ports[pin]: wire for pin, wire in clocks.items()}
        signals |= (
            {"s_axis_rx_tdata": "beat", "s_axis_rx_tvalid": "beat_valid"} if has_link(self.pins) else {}
        )
        bench.place(WRAPPER, "user", **signals | {"aclk": main})
        bench.hdl.append(design)
        families = {ports[pin]: family_of(given) for pin, given in table.clocks.items()}
        crossings.watch(rig, design, "user", {"aclk": family_of(table.clock), **families})
        return rig

    def _clock_of(self, key: str, clocks: dict[str, str], main: str) -> str:
        pin = getattr(self.table, key)
        if pin and pin not in clocks:
            raise InputError(f"{KEY}.{key} = '{pin}' is none of the pins in {KEY}.clocks. Add it there.")
        return clocks[pin] if pin else main

    def _send(self, rig: Rig, digitiser: Domain, arrival: TapPoint) -> Domain:
        """KAPTURE's side is our packer and FIFO. Leaves the words on `delivered`, and returns their clock."""
        bench, scenario = rig.bench, rig.scenario
        bench.wires(quanta=aurora.BEAT_BITS, quanta_valid=1, delivered_valid=1)
        bunches = f"inbox[{rig.constant(scenario.link.streamed_bunches(scenario.machine))}][8:0]"
        adc = {f"s_axis_{name}": f"s_axis_adc_{name}" for name in ("tdata", "tuser", "tvalid")}
        packed = {"m_axis_tdata": "quanta", "m_axis_tvalid": "quanta_valid"}
        bench.place(
            "kf_quanta_packer",
            "packer",
            aclk=digitiser.clk,
            aresetn="aresetn",
            bunches=bunches,
            **adc,
            **packed,
        )
        if not has_link(self.pins):
            channel = rig.constant(scenario.select.channel)
            bench.wires(delivered=ADC_BITS)
            bench.add(
                f"assign delivered = quanta[64*bunch[1:0]+{ADC_BITS}*inbox[{channel}][1:0]+:{ADC_BITS}];",
                f"assign delivered_valid = quanta_valid && {aurora.is_watched('quanta')};",
            )
            bench.tap(arrival, digitiser.clk, "delivered_valid", "quanta", aurora.BEAT_BITS)
            return digitiser
        sent, depth = aurora.SENT, rig.stage("link.fifo").capacity
        bench.wires(
            link_overflow=1, unused_link_ready=1, link_fill=depth.bit_length(), delivered=aurora.BEAT_BITS
        )
        bench.wires(**{sent.data: aurora.BEAT_BITS, sent.valid: 1, sent.ready: 1})
        receiving = aurora.play(rig, "", arrival)
        offered = Stream("quanta_valid", "unused_link_ready", "quanta")
        self._cross(rig, "link", (digitiser.clk, "tx_clk"), offered, sent, aurora.BEAT_BITS, depth)
        bench.add(f"assign delivered = {aurora.RECEIVED.data}, delivered_valid = {aurora.RECEIVED.valid};")
        return receiving

    def _cross(
        self,
        rig: Rig,
        name: str,
        clocks: tuple[str, str],
        source: Stream,
        sink: Stream,
        bits: int,
        depth: int,
    ) -> None:
        """One of our FIFOs between two clocks, which drops when it is full."""
        rig.bench.place(
            "kf_axis_async_fifo",
            f"{name}_fifo",
            {
                "WIDTH": bits,
                "DEPTH": depth,
                "SYNC_STAGES": self.setup.fabric.synchronisers,
                "DROP_WHEN_FULL": 1,
            },
            s_aclk=clocks[0],
            m_aclk=clocks[1],
            s_aresetn="aresetn",
            m_aresetn="aresetn",
            fill="link_fill" if name == "link" else "",
            overflow=f"{name}_overflow",
            **source.as_ports("s_axis_"),
            **sink.as_ports("m_axis_"),
        )

    def _deliver(self, rig: Rig, delivering: Domain, clock: str) -> None:
        """To the design's pins, through a FIFO if they run on another clock. Between words, the data stay."""
        bench, bits = rig.bench, aurora.BEAT_BITS if has_link(self.pins) else ADC_BITS
        bench.wires(crossed=bits, crossed_valid=1, beat=bits, beat_valid=1, input_overflow=1)
        if clock == delivering.clk:
            bench.add("assign crossed = delivered, crossed_valid = delivered_valid;")
        else:
            source, sink = (
                Stream("delivered_valid", "", "delivered"),
                Stream("crossed_valid", "1'b1", "crossed"),
            )
            self._cross(rig, "input", (delivering.clk, clock), source, sink, bits, _CROSSING_DEPTH)
            slow = bench.notice(
                lambda *_: f"the clock of {KEY}'s input is too slow to take every beat of the link"
            )
            bench.add(
                f"always @(posedge {delivering.clk}) if (running && input_overflow) report({slow}, 0, 0, 0);"
            )
        resting = 0 if has_link(self.pins) else 1 << ADC_BITS - 1
        bench.add(
            f"logic [{bits - 1}:0] last_beat = {resting};",
            f"always @(posedge {clock}) if (beat_valid) last_beat <= crossed;",
            "assign beat_valid = running && crossed_valid, beat = beat_valid ? crossed : last_beat;",
        )
        if not has_link(self.pins):
            flip, spare = self.table.adc_signed << ADC_BITS - 1, self.pins.width("adc_data") - ADC_BITS
            word = f"(beat ^ {ADC_BITS}'d{flip})"
            bench.wires(adc_valid=1)
            bench.add(
                f"assign adc_data = {word} {'<<' if spare > 0 else '>>'} {abs(spare)}, adc_valid = beat_valid;"
            )

    def _play_the_controller(self, rig: Rig) -> None:
        loop, pins = rig.loop, self.pins
        names = [node.name for node in loop.graph.path_to(OUTPUT_STAGE)]
        names = names[names.index(INPUT_STAGE) + 1 : -1]
        maker = loop.maker_of_words_leaving(names[-1])
        floats = loop.actions if maker is loop.controller else loop.width_of(maker)
        pins.check_width(SAMPLES.data, 32)
        pins.check_width(TO_ACTUATOR.data, 32 * floats)
        rig.bench.wires(**{SAMPLES.ready: 1, TO_ACTUATOR.ready: 1})
        rig.bench.add(*pins.stand_ins([TO_ACTUATOR.ready]))
        rig.play_models(names, SAMPLES._replace(port=pins.port(SAMPLES.data)), TO_ACTUATOR, floats)
        port = pins.first_port(TO_ACTUATOR.ready, TO_ACTUATOR.valid)
        rig.bench.tap(rig.entry(OUTPUT_STAGE, port), "aclk", TO_ACTUATOR.moves)

    def _play_the_actuator(self, rig: Rig, latch: TapPoint) -> None:
        table, pins, bench = self.table, self.pins, rig.bench
        if "llrf_line" in pins:
            llrf.play(rig, latch, "llrf_line", "llrf_ready")
            return
        if "dac_frame" in pins:
            dac.play_frames(rig, "dac_frame")
        bits, shift = table.dac_bits, table.spi_trailing_bits
        if "dac_data" in pins:
            bits, shift = pins.width("dac_data"), 0
        if not 2 <= bits <= 32:
            raise unsupported(f"{pins.port('dac_data')} with {bits} bits", "is no word of 2 to 32 bits")
        bench.latch_fields.append(LatchField(shift, bits, table.dac_signed, 2.0 ** (DAC_BITS - bits)))
        if "spi_din" in pins:
            sclk = "spi_sclk" if table.spi_edge == "rising" else "!spi_sclk"
            dac.play_spi(
                bench, latch, sclk, "spi_cs_n", "spi_din", table.spi_frame_bits or bits, pins.port("spi_cs_n")
            )

    def _latch_in_parallel(self, rig: Rig, latch: TapPoint, clock: str) -> None:
        bits = self.pins.width("dac_data")
        rig.bench.add(
            f"logic [{bits}:0] last_word = 0;",
            f"always @(posedge {clock}) if (running) last_word <= {{1'b1, dac_data}};",
        )
        moves = "dac_valid" if is_strobed(self.pins) else "{1'b1, dac_data} !== last_word"
        rig.bench.tap(replace(latch, words=1), clock, moves, "dac_data", bits)

    def _wrapped(self, own_clocks: dict[str, str]) -> tuple[Design, dict[str, int]]:
        """The design behind the standard names, and the widths of those."""
        pins = self.pins
        pins.take_clocks(own_clocks)
        tied = {driver.removeprefix("!") for driver in self.table.tie.values() if isinstance(driver, str)}
        widths = {
            name: pins.width(name) if name in pins else 1 for name in PINS if name in pins or name in tied
        }
        widths |= {f"s_axil_{name}": bits for name, bits in registers.WRITE_SIGNALS.items()}
        outputs = [*REGISTER_OUTPUTS, *(name for name, direction in PINS.items() if direction == "output")]
        ports = port_list(widths | dict.fromkeys(own_clocks.values(), 1), outputs)
        lines = [*pins.stand_ins(REGISTER_OUTPUTS), pins.prepared.instance("core", pins.signals())]
        wrapper = keep_generated(f"{WRAPPER}.sv", module_text(WRAPPER, ports, lines))
        return merged(Design(WRAPPER, (wrapper,)), [pins.prepared.design]), widths
