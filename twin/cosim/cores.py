"""A user's controller core behind the standard ports, as the module kf_user_core."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.controllers.rtl import (
    INPUTS,
    MARKERS,
    NEEDED_PORTS,
    OUTPUTS,
    STREAM_INPUTS,
    STREAM_OUTPUTS,
    TURN_CLOCK,
    RtlController,
)
from twin.cosim import crossings, registers
from twin.cosim.connections import Pins, clock_ports, family_of, wire_of
from twin.cosim.description import Bench, Value, module_text, port_list, words_for
from twin.cosim.design import Design, keep_generated, merged
from twin.cosim.modules import Prepared, prepared
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.scenario.kinds import import_user_module

Words = NDArray[np.int64]
"""Signed numbers, a row for each step and a column for each channel or bunch."""
WRAPPER = "kf_user_core"
REGISTER_WIRES = "s_axil_"


class PortFormat(NamedTuple):
    """Of the words on one data port."""

    bits: int
    point: int
    """Bits below the binary point."""
    signed: bool
    padding_bits: int
    channels: int

    @property
    def half(self) -> int:
        """The words reach from minus this to just below it."""
        return 1 << self.bits - 1

    @property
    def beat_bits(self) -> int:
        """In the bench, where the words are two's complement and have no padding."""
        return self.bits * self.channels

    @property
    def offset(self) -> int:
        """What the core's own numbers are higher by."""
        return 0 if self.signed else self.half

    def packed(self, words: Words) -> NDArray[np.int64]:
        """A row of 64-bit words for each beat."""
        lanes = words.reshape(-1, self.channels).astype("<i8")
        bits = np.unpackbits(
            lanes.view(np.uint8).reshape(*lanes.shape, 8), axis=2, count=self.bits, bitorder="little"
        )
        beats = np.zeros((len(lanes), 64 * words_for(self.beat_bits)), np.uint8)
        beats[:, : self.beat_bits] = bits.reshape(len(lanes), self.beat_bits)
        return np.packbits(beats, axis=1, bitorder="little").view("<i8")

    def unpacked(self, beats: NDArray[np.integer]) -> Words:
        bits = np.unpackbits(
            np.ascontiguousarray(beats).view(np.uint8), axis=1, count=self.beat_bits, bitorder="little"
        )
        weights = np.append(1 << np.arange(self.bits - 1), -self.half)
        words: Words = bits.reshape(len(beats), self.channels, self.bits) @ weights
        return words


@dataclass(frozen=True)
class UserCore:
    """A core as the scenario describes it, with the ports that were found."""

    controller: RtlController
    module: Prepared
    pins: Pins
    strobe_cycles: int = 0
    """Of a core without a valid: after how many clocks its result is taken."""

    @cached_property
    def samples(self) -> PortFormat:
        own = self.controller
        return PortFormat(
            own.sample_bits, own.sample_point, own.sample_signed, own.sample_padding_bits, own.channels
        )

    @cached_property
    def actions(self) -> PortFormat:
        own = self.controller
        return PortFormat(
            own.action_bits, own.action_point, own.action_signed, own.action_padding_bits, own.channels
        )

    def in_ghdl(self) -> "UserCore":
        assert self.module.simulated_by_ghdl
        return replace(self, module=replace(self.module, design=self.module.simulated_by_ghdl))

    def design(self) -> Design:
        """In a wrapper whose words are two's complement without padding, and which always has an output valid."""
        samples, actions, pins = self.samples, self.actions, self.pins
        widths = {"s_axis_tdata": samples.beat_bits, "m_axis_tdata": actions.beat_bits, "s_axil_bresp": 2}
        widths |= {"s_axil_awaddr": 32, "s_axil_wdata": 32}
        names = (*INPUTS, *clock_ports(self.controller).values(), *OUTPUTS)
        ports = port_list({name: widths.get(name, 1) for name in names}, OUTPUTS)
        lines = [
            f"wire [{pins.width('s_axis_tdata') - 1}:0] sample;",
            f"wire [{pins.width('m_axis_tdata') - 1}:0] answer;",
            # The firmware around it is X before its reset, which the core need not put up with.
            "wire offered = aresetn && s_axis_tvalid, wanted = !aresetn || m_axis_tready;",
            *pins.stand_ins(name for name in OUTPUTS if name != "m_axis_tvalid"),
        ]
        for channel in range(samples.channels):
            word = (
                f"s_axis_tdata[{samples.bits * channel}+:{samples.bits}] ^ {samples.bits}'d{samples.offset}"
            )
            stride = samples.bits + samples.padding_bits
            lines.append(
                f"assign sample[{stride * channel}+:{stride}] = ${'' if samples.signed else 'un'}signed({word});"
            )
            word = f"answer[{(actions.bits + actions.padding_bits) * channel}+:{actions.bits}]"
            lane = f"m_axis_tdata[{actions.bits * channel}+:{actions.bits}]"
            lines.append(f"assign {lane} = {word} ^ {actions.bits}'d{actions.offset};")
        if self.controller.is_strobed:
            lines += [
                f"reg [{self.strobe_cycles}:0] strobes = 0;",
                f"wire [{self.strobe_cycles + 1}:0] ages = {{strobes, offered && s_axis_tready}};",
                f"always @(posedge aclk) strobes <= ages[{self.strobe_cycles}:0];",
                f"assign m_axis_tvalid = ages[{self.strobe_cycles}];",
            ]
        renamed = {
            "s_axis_tdata": "sample",
            "m_axis_tdata": "answer",
            "s_axis_tvalid": "offered",
            "m_axis_tready": "wanted",
        }
        renamed |= {name: f"(offered && {name})" for name in MARKERS}
        lines.append(self.module.instance("core", pins.signals(renamed)))
        wrapper = keep_generated(f"{WRAPPER}.sv", module_text(WRAPPER, ports, lines))
        return merged(Design(WRAPPER, (wrapper,)), [self.module.design])

    def place(
        self,
        bench: Bench,
        setup: Setup,
        later: Sequence[tuple[int, registers.Writes]] = (),
        step: Value = "32'd0",
    ) -> dict[str, Value]:
        """Put it into a bench as `user`, on wires of the standard names. Returns what its inputs are connected to."""
        bench.hdl.append(self.design())
        bench.use_falling_edges("aclk")
        bench.wires(s_axis_tdata=self.samples.beat_bits, m_axis_tdata=self.actions.beat_bits)
        handshakes = ("s_axis_tvalid", "s_axis_tready", "m_axis_tvalid", "m_axis_tready")
        bench.wires(**dict.fromkeys((*handshakes, *MARKERS, TURN_CLOCK), 1))
        registers.play_processor(bench, REGISTER_WIRES, self.controller.registers, later=later, step=step)
        inputs: dict[str, Value] = {name: name for name in INPUTS}
        for pin, port in clock_ports(self.controller).items():
            inputs[port] = wire_of(bench, self.controller.clocks[pin], setup)
        bench.place(WRAPPER, "user", **inputs, **{name: name for name in OUTPUTS})
        return inputs

    def watch_crossings(self, watcher: crossings.Watcher) -> None:
        """In the bench that it has been placed in."""
        clocks = self.controller.clocks
        families = {port: family_of(clocks[pin]) for pin, port in clock_ports(self.controller).items()}
        crossings.watch(watcher, self.design(), "user", {"aclk": "fabric", **families})

    def expected(self, samples: Words) -> Words:
        """The answers of the user's model. It sees the numbers as the core's ports have them."""
        model = self.controller.model
        assert model
        given = samples + self.samples.offset
        given = given[:, 0] if given.shape[1] == 1 else given
        module = import_user_module(model, "controller.model")
        try:
            answers = np.asarray(module.answers(given, self.controller))
        except (Exception, SystemExit) as error:
            raise InputError(
                f"controller.model = '{model}': its answers(samples, controller) failed "
                f"({type(error).__name__}: {error}). Correct or define that function."
            ) from error
        # Words that are too wide for NumPy's arithmetic come as Python's own numbers.
        if answers.dtype.kind not in "iuf" and not all(isinstance(each, Real) for each in answers.flat):
            raise InputError(
                f"controller.model = '{model}': answers() gave {answers.flat[:3].tolist()}. "
                "Return a number for each word."
            )
        if answers.shape != given.shape:
            raise InputError(
                f"controller.model = '{model}': answers() gave shape {answers.shape} for samples of shape "
                f"{given.shape}. Return one word for each."
            )
        words: Words = answers.reshape(samples.shape) - self.actions.offset
        return words

    def difference(self, samples: Words, answers: Words) -> tuple[int, str] | None:
        """The first step in which the answers are not the model's, and a sentence on it."""
        expected, offset = self.expected(samples), self.actions.offset
        wrong = np.argwhere(expected != answers)
        if not len(wrong):
            return None
        step, lane = wrong[0]
        place = f"step {step}" + (f", word {lane}" if samples.shape[1] > 1 else "")
        return int(step), (
            f"{self.pins.port('m_axis_tdata')} is {answers[step, lane] + offset}, but controller.model gives "
            f"{expected[step, lane] + offset} ({place}; {len(wrong)} of {expected.size} answers differ)"
        )


def core_of(controller: RtlController, setup: Setup) -> UserCore:
    module = prepared(controller, "controller", setup.scenario.rtl.simulator)
    pins = Pins(controller, "controller", module)
    optional = (*MARKERS, TURN_CLOCK)
    for standard in (*STREAM_INPUTS, *STREAM_OUTPUTS, *optional):
        direction = "input" if standard in INPUTS else "output"
        pins.take(standard, direction, needed=standard not in optional, may_lack=standard not in NEEDED_PORTS)
        if not standard.endswith("tdata"):
            pins.check_width(standard, 1)
    pins.take_registers()
    pins.take_clocks(clock_ports(controller))
    core = UserCore(controller, module, pins, controller.latency_cycles or 0)
    for standard, words, key in (
        ("s_axis_tdata", core.samples, "sample"),
        ("m_axis_tdata", core.actions, "action"),
    ):
        pins.check_width(standard, (words.bits + words.padding_bits) * words.channels, f"{key}_bits")
    return core
