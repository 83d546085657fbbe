"""The description of a user's whole top level: the link or an ADC before it, and an actuator at its pins."""

from dataclasses import dataclass, replace

from twin.cosim import crossings, registers
from twin.cosim.attachments import aurora, dac, llrf
from twin.cosim.black_box import BlackBox, saturations
from twin.cosim.connections import Pins, family_of, wire_of
from twin.cosim.description import Domain, LatchField, Point, Role, module_text
from twin.cosim.design import Design, keep_generated, merged
from twin.cosim.failures import unsupported
from twin.cosim.faults import attachment_of, refuse_faults_in_verilog
from twin.cosim.firmware import SAMPLES, TO_ACTUATOR, stages_around_the_controller
from twin.cosim.modules import prepared
from twin.cosim.plant import Plant, Stream
from twin.engines.record import Record
from twin.faults.bit_errors import Impostors
from twin.models.actuators.dac import BITS as DAC_BITS
from twin.models.actuators.llrf import Llrf
from twin.models.errors import InputError
from twin.models.hardware.kapture import BITS as ADC_BITS
from twin.models.hdl import REGISTER_INPUTS, REGISTER_OUTPUTS, TopLevel
from twin.models.links.aurora import Aurora
from twin.models.loop import Loop, find_block
from twin.models.part import Setup
from twin.models.timing import delay

KEY, WRAPPER = "rtl.top", "kf_user_top"
INPUT_STAGE, OUTPUT_STAGE = "top.input", "top.output"
LINK_PINS = {"s_axis_rx_tdata": "input", "s_axis_rx_tvalid": "input"}
SPI_PINS = dict.fromkeys(("spi_sclk", "spi_cs_n", "spi_din"), "output")
MODEL_PINS = {
    SAMPLES.data: "output",
    SAMPLES.valid: "output",
    SAMPLES.ready: "input",
    TO_ACTUATOR.data: "input",
    TO_ACTUATOR.valid: "input",
    TO_ACTUATOR.ready: "output",
}
PINS = {
    **dict.fromkeys(("aclk", "aresetn", "adc_data", "adc_valid", "dac_frame", "llrf_ready"), "input"),
    **dict.fromkeys(("dac_data", "dac_valid", "llrf_line"), "output"),
    **LINK_PINS,
    **SPI_PINS,
    **MODEL_PINS,
}
_WIDE_PINS = ("adc_data", "dac_data", "s_axis_rx_tdata", SAMPLES.data, TO_ACTUATOR.data)
_LATCHING = ("llrf_line", "spi_cs_n", "dac_valid", "dac_data")
_CROSSING_DEPTH = 16


def described(loop: Loop, setup: Setup, trace: bool) -> Plant:
    """The scenario's loop, with the user's design in place of all that kf_top would do."""
    scenario = setup.scenario
    if not scenario.rtl.top:
        raise InputError(
            "controller.kind = 'top' needs the table [rtl.top], which describes your top level. Add it."
        )
    top = _Top(scenario.rtl.top, setup, _pins(scenario.rtl.top, setup))
    own_loop = top.loop_from(loop)
    if top.has_model:
        plant = top.plant(own_loop, trace, None)
    else:
        box = BlackBox(lambda probed, listener: top.plant(probed, False, listener), top.is_strobed)
        plant = box.around(top.plant(own_loop, trace, box))
    plant.never_reached.append(
        "No test words were sent through the top level, so it may still wrap on larger signals than this beam's. "
        "A check of its filter alone, as a core, tries those."
    )
    # The bench itself sees every step.
    plant.outcomes.append(lambda: {"recordings_lost": 0})
    plant.completions.append(lambda _: plant.record.recorded.fill(True))
    refuse_faults_in_verilog(loop, setup, [*plant.modelled, *["link"] * top.has_link])
    return plant


def _pins(table: TopLevel, setup: Setup) -> Pins:
    standard = {
        **PINS,
        **dict.fromkeys(REGISTER_INPUTS, "input"),
        **dict.fromkeys(REGISTER_OUTPUTS, "output"),
    }
    table.check_ports(KEY, standard)
    table.check_ties(KEY, [name for name, direction in standard.items() if direction == "input"])
    pins = Pins(table, KEY, prepared(table, KEY, setup.scenario.rtl.simulator))
    for name, direction in PINS.items():
        pins.take(name, direction, needed=name in ("aclk", "aresetn"), may_lack=name != "aclk")
        if name not in _WIDE_PINS:
            pins.check_width(name, 1)
    pins.check_width("s_axis_rx_tdata", aurora.BEAT_BITS)
    pins.take_registers()
    is_llrf = isinstance(setup.scenario.actuator, Llrf)
    choices: dict[str, list[tuple[str, ...]]] = {
        "its input": [tuple(LINK_PINS), ("adc_data",)],
        "the actuator": [("llrf_line", "llrf_ready")] if is_llrf else [tuple(SPI_PINS), ("dac_data",)],
    }
    if setup.scenario.controller.kind != "top":
        needed = (SAMPLES.data, SAMPLES.valid, TO_ACTUATOR.data, TO_ACTUATOR.valid)
        choices["a controller outside it (if it has its own, set controller.kind = 'top')"] = [needed]
    elif SAMPLES.data in pins:
        raise InputError(
            f"controller.kind = 'top', but {pins.port(SAMPLES.data)} waits for a controller. Choose one."
        )
    for purpose, groups in choices.items():
        if sum(all(name in pins for name in group) for group in groups) != 1:
            wanted = " or else ".join(", ".join(group) for group in groups)
            raise InputError(f"{KEY}.ports: name the pins of {pins.prepared.name} for {purpose}: {wanted}.")
    return pins


@dataclass(frozen=True)
class _Top:
    table: TopLevel
    setup: Setup
    pins: Pins

    @property
    def has_link(self) -> bool:
        return "s_axis_rx_tdata" in self.pins

    @property
    def has_model(self) -> bool:
        return SAMPLES.data in self.pins

    @property
    def is_strobed(self) -> bool:
        """Whether its pins show each word, and not only those that differ from the one before."""
        return "dac_data" not in self.pins or "dac_valid" in self.pins

    def loop_from(self, loop: Loop) -> Loop:
        setup, scenario = self.setup, self.setup.scenario
        before, after = stages_around_the_controller(loop, setup)
        self._refuse_what_is_inside(loop, before + after)
        sensing = [find_block(loop.blocks, name) for name in ("digitiser", *["link"] * self.has_link)]
        clock = scenario.link.receive_clock(setup) if self.has_link else sensing[0].stages[0].clock
        if self.has_model:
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

    def _refuse_what_is_inside(self, loop: Loop, between: list[str]) -> None:
        scenario, inside = self.setup.scenario, "is a matter of your own top level"
        refusals = [
            (scenario.rtl.replace, "rtl.replace", inside),
            (scenario.controller.kind == "rtl", "controller.kind = 'rtl'", inside),
            (scenario.gate.trigger_turn, "gate.trigger_turn", inside),
            (
                getattr(scenario.actuator, "keep_every", 1) > 1 and self.has_model,
                "actuator.keep_every",
                inside,
            ),
            (
                not self.has_model and len(between) > 1,
                f"The stage '{(set(between) - {'controller'} or {''}).pop()}'",
                inside,
            ),
            (
                not attachment_of(self.setup, "actuator"),
                f"actuator.kind = '{scenario.actuator.kind}'",
                "has no known pins",
            ),
            (
                self.has_link
                and not (isinstance(scenario.link, Aurora) and attachment_of(self.setup, "link")),
                f"link.kind = '{scenario.link.kind}'",
                "does not give the beats of Aurora, which s_axis_rx takes",
            ),
            (
                any(isinstance(block.state, Impostors) for block in loop.blocks),
                "A bit error that changes a bunch's number",
                "has an effect that only your own top level decides",
            ),
            (
                self.has_model and self.table.clock != "fabric",
                f"{KEY}.clock",
                "is not that of the controller, 'fabric'",
            ),
            (
                self.has_model and not self.is_strobed,
                "dac_data without dac_valid",
                "does not show each action's word",
            ),
        ]
        for is_refused, what, why in refusals:
            if is_refused:
                raise InputError(
                    f"{what} {why}, so the rtl engine cannot run it with [{KEY}]. Change or remove it."
                )

    def plant(self, loop: Loop, trace: bool, box: BlackBox | None) -> Plant:
        plant, table, pins = Plant(loop, self.setup, Record(loop, trace)), self.table, self.pins
        bench = plant.bench
        digitiser = plant.play_adc()
        arrival = plant.entry(INPUT_STAGE if self.has_model else "controller")
        latch = Point(Role.LATCH, OUTPUT_STAGE, port=pins.port(next(filter(pins.__contains__, _LATCHING))))
        words = box.latches if box else []
        latch = replace(latch, listener=words.append)
        plant.outcomes.append(lambda: {"actuator_saturations": saturations(words, bench.latch_fields)})
        if box:
            arrival = replace(arrival, stage="", words=4, listener=box.arrivals.append)
            latch = replace(latch, feeder="")
        delivering = self._send(plant, digitiser, arrival)
        if self.has_model:
            self._play_the_controller(plant)
        self._play_the_actuator(plant, latch)
        clocks = {pin: wire_of(bench, given, self.setup) for pin, given in table.clocks.items()}
        main = wire_of(bench, table.clock, self.setup)
        self._deliver(plant, delivering, self._clock_of("input_clock", clocks, main))
        if "dac_data" in pins:
            self._latch_in_parallel(plant, latch, self._clock_of("output_clock", clocks, main))
        registers.play_processor(bench, "s_axil_", table.registers, clock=main)
        ports = {pin: f"own{number}_clk" for number, pin in enumerate(clocks)}
        design, standard = self._wrapped(ports)
        bench.wires(**{name: bits for name, bits in standard.items() if name not in ("aclk", "aresetn")})
        signals = {name: name for name in standard} | {ports[pin]: wire for pin, wire in clocks.items()}
        signals |= {"s_axis_rx_tdata": "beat", "s_axis_rx_tvalid": "beat_valid"} if self.has_link else {}
        bench.place(WRAPPER, "user", **signals | {"aclk": main})
        bench.hdl.append(design)
        families = {ports[pin]: family_of(given) for pin, given in table.clocks.items()}
        crossings.watch(plant, design, "user", {"aclk": family_of(table.clock), **families})
        return plant

    def _clock_of(self, key: str, clocks: dict[str, str], main: str) -> str:
        pin = getattr(self.table, key)
        if pin and pin not in clocks:
            raise InputError(f"{KEY}.{key} = '{pin}' is none of the pins in {KEY}.clocks. Add it there.")
        return clocks[pin] if pin else main

    def _send(self, plant: Plant, digitiser: Domain, arrival: Point) -> Domain:
        """KAPTURE's side is our packer and FIFO. Leaves the words on `delivered`, and returns their clock."""
        bench, scenario = plant.bench, plant.scenario
        bench.wires(quanta=aurora.BEAT_BITS, quanta_valid=1, delivered_valid=1)
        bunches = f"inbox[{plant.constant(scenario.link.streamed_bunches(scenario.machine))}][8:0]"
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
        if not self.has_link:
            channel = plant.constant(scenario.select.channel)
            bench.wires(delivered=ADC_BITS)
            bench.add(
                f"assign delivered = quanta[64*bunch[1:0]+{ADC_BITS}*inbox[{channel}][1:0]+:{ADC_BITS}];",
                f"assign delivered_valid = quanta_valid && {aurora.is_watched('quanta')};",
            )
            bench.tap(arrival, digitiser.clk, "delivered_valid", "quanta", aurora.BEAT_BITS)
            return digitiser
        sent, depth = aurora.SENT, plant.stage("link.fifo").capacity
        bench.wires(
            link_overflow=1, unused_link_ready=1, link_fill=depth.bit_length(), delivered=aurora.BEAT_BITS
        )
        bench.wires(**{sent.data: aurora.BEAT_BITS, sent.valid: 1, sent.ready: 1})
        receiving = aurora.play(plant, "", arrival)
        offered = Stream("quanta_valid", "unused_link_ready", "quanta")
        self._cross(plant, "link", (digitiser.clk, "tx_clk"), offered, sent, aurora.BEAT_BITS, depth)
        bench.add(f"assign delivered = {aurora.RECEIVED.data}, delivered_valid = {aurora.RECEIVED.valid};")
        return receiving

    def _cross(
        self,
        plant: Plant,
        name: str,
        clocks: tuple[str, str],
        source: Stream,
        sink: Stream,
        bits: int,
        depth: int,
    ) -> None:
        plant.bench.place(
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

    def _deliver(self, plant: Plant, delivering: Domain, clock: str) -> None:
        """To the design's pins, through a FIFO if they run on another clock. Between words, the data stay."""
        bench, bits = plant.bench, aurora.BEAT_BITS if self.has_link else ADC_BITS
        bench.wires(crossed=bits, crossed_valid=1, beat=bits, beat_valid=1, input_overflow=1)
        if clock == delivering.clk:
            bench.add("assign crossed = delivered, crossed_valid = delivered_valid;")
        else:
            source, sink = (
                Stream("delivered_valid", "", "delivered"),
                Stream("crossed_valid", "1'b1", "crossed"),
            )
            self._cross(plant, "input", (delivering.clk, clock), source, sink, bits, _CROSSING_DEPTH)
            slow = bench.notice(
                lambda *_: f"the clock of {KEY}'s input is too slow to take every beat of the link"
            )
            bench.add(
                f"always @(posedge {delivering.clk}) if (running && input_overflow) report({slow}, 0, 0, 0);"
            )
        resting = 0 if self.has_link else 1 << ADC_BITS - 1
        bench.add(
            f"logic [{bits - 1}:0] last_beat = {resting};",
            f"always @(posedge {clock}) if (beat_valid) last_beat <= crossed;",
            "assign beat_valid = running && crossed_valid, beat = beat_valid ? crossed : last_beat;",
        )
        if not self.has_link:
            flip, spare = self.table.adc_signed << ADC_BITS - 1, self.pins.width("adc_data") - ADC_BITS
            word = f"(beat ^ {ADC_BITS}'d{flip})"
            bench.wires(adc_valid=1)
            bench.add(
                f"assign adc_data = {word} {'<<' if spare > 0 else '>>'} {abs(spare)}, adc_valid = beat_valid;"
            )

    def _play_the_controller(self, plant: Plant) -> None:
        loop, pins = plant.loop, self.pins
        names = [node.name for node in loop.graph.path_to(OUTPUT_STAGE)]
        names = names[names.index(INPUT_STAGE) + 1 : -1]
        maker = loop.maker_of_words_leaving(names[-1])
        floats = loop.actions if maker is loop.controller else loop.width_of(maker)
        pins.check_width(SAMPLES.data, 32)
        pins.check_width(TO_ACTUATOR.data, 32 * floats)
        plant.bench.wires(**{SAMPLES.ready: 1, TO_ACTUATOR.ready: 1})
        plant.bench.add(*pins.stand_ins([TO_ACTUATOR.ready]))
        plant.play_models(names, SAMPLES._replace(port=pins.port(SAMPLES.data)), TO_ACTUATOR, floats)
        port = pins.port(TO_ACTUATOR.ready if TO_ACTUATOR.ready in pins else TO_ACTUATOR.valid)
        plant.bench.tap(plant.entry(OUTPUT_STAGE, port), "aclk", TO_ACTUATOR.moves)

    def _play_the_actuator(self, plant: Plant, latch: Point) -> None:
        table, pins, bench = self.table, self.pins, plant.bench
        if "llrf_line" in pins:
            llrf.play(plant, latch, "llrf_line", "llrf_ready")
            return
        if "dac_frame" in pins:
            dac.play_frames(plant, "dac_frame")
        bits, shift = (
            (pins.width("dac_data"), 0) if "dac_data" in pins else (table.dac_bits, table.spi_trailing_bits)
        )
        if not 2 <= bits <= 32:
            raise unsupported(f"{pins.port('dac_data')} with {bits} bits", "is no word of 2 to 32 bits")
        bench.latch_fields.append(LatchField(shift, bits, table.dac_signed, 2.0 ** (DAC_BITS - bits)))
        if "spi_din" in pins:
            sclk = "spi_sclk" if table.spi_edge == "rising" else "!spi_sclk"
            dac.play_spi(
                bench, latch, sclk, "spi_cs_n", "spi_din", table.spi_frame_bits or bits, pins.port("spi_cs_n")
            )

    def _latch_in_parallel(self, plant: Plant, latch: Point, clock: str) -> None:
        bits = self.pins.width("dac_data")
        plant.bench.add(
            f"logic [{bits}:0] last_word = 0;",
            f"always @(posedge {clock}) if (running) last_word <= {{1'b1, dac_data}};",
        )
        moves = "dac_valid" if self.is_strobed else "{1'b1, dac_data} !== last_word"
        plant.bench.tap(replace(latch, words=1), clock, moves, "dac_data", bits)

    def _wrapped(self, clock_ports: dict[str, str]) -> tuple[Design, dict[str, int]]:
        """The design behind the standard names, and the widths of those."""
        pins = self.pins
        pins.take_clocks(clock_ports)
        tied = {driver.removeprefix("!") for driver in self.table.tie.values() if isinstance(driver, str)}
        widths = {
            name: pins.width(name) if name in pins else 1 for name in PINS if name in pins or name in tied
        }
        widths |= {f"s_axil_{name}": bits for name, bits in registers.WRITE_SIGNALS.items()}
        ports = ",\n    ".join(
            f"{'output' if name in REGISTER_OUTPUTS else PINS.get(name, 'input')} wire [{bits - 1}:0] {name}"
            for name, bits in (widths | dict.fromkeys(clock_ports.values(), 1)).items()
        )
        lines = [*pins.stand_ins(REGISTER_OUTPUTS), pins.prepared.instance("core", pins.signals())]
        wrapper = keep_generated(f"{WRAPPER}.sv", module_text(WRAPPER, f"\n    {ports}", lines))
        return merged(Design(WRAPPER, (wrapper,)), [pins.prepared.design]), widths
