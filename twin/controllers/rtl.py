"""A user's own HDL as the controller. twin/cosim/attachments/rtl.py puts a core into the loop."""

import pkgutil
from collections.abc import Callable
from typing import ClassVar, NamedTuple, Self

from pydantic import Field, model_validator

from twin.models.block import Block, Word
from twin.models.errors import InputError
from twin.models.hdl import REGISTER_INPUTS, REGISTER_OUTPUTS, Programmable, RegisterWrites
from twin.models.part import Controller, Setup, register
from twin.models.settings import FileName
from twin.models.timing import Stage, delay, fifo

INPUT_STAGE, CORE_STAGE, OUTPUT_STAGE = "controller.input", "controller", "controller.output"
CONVERTER_PLACES = 2
MARKERS = ("s_axis_tuser", "s_axis_tlast")
"""High with the first and with the last beat of a turn."""
TURN_CLOCK = "turn_clock"
"""A pulse as each turn's data start. In the whole ring it runs before there are any, and at an even pace."""
STREAM_INPUTS = ("aclk", "aresetn", "s_axis_tdata", "s_axis_tvalid", "m_axis_tready")
STREAM_OUTPUTS = ("s_axis_tready", "m_axis_tdata", "m_axis_tvalid")
INPUTS = (*STREAM_INPUTS, *MARKERS, TURN_CLOCK, *REGISTER_INPUTS)
OUTPUTS = (*STREAM_OUTPUTS, *REGISTER_OUTPUTS)
NEEDED_PORTS = ("aclk", "s_axis_tdata", "m_axis_tdata", "s_axil_wdata", "s_axil_wvalid")
MOST_WORD_BITS = 62


class CoreState(NamedTuple):
    reloads: list[tuple[int, RegisterWrites]]
    """Writes in mid-episode, each with the step that they precede."""


@register("controller", "rtl")
class RtlController(Controller, Programmable):
    """It runs on the fabric's clock, and gives one action for each sample. In the whole ring it takes every bunch."""

    attachment = "twin.cosim.attachments.rtl:attach"

    engine: ClassVar[str] = "rtl"
    frames: ClassVar[bool] = True

    sample_bits: int = Field(16, ge=2, le=MOST_WORD_BITS)
    """The width of its input word."""
    sample_fraction_bits: int | None = Field(None, ge=0, le=63)
    """Bits below the binary point. By default all but the sign, so that the word's full scale is 1."""
    sample_signed: bool = True
    """Two's complement, or else offset binary."""
    sample_padding_bits: int = Field(0, ge=0, le=4096)
    """Bits of the port above each input word. They repeat its sign, or are zero if it has none."""
    action_bits: int = Field(16, ge=2, le=MOST_WORD_BITS)
    """The width of its output word."""
    action_fraction_bits: int | None = Field(None, ge=0, le=63)
    """Bits below the binary point. By default all but the sign."""
    action_signed: bool = True
    """Two's complement, or else offset binary."""
    action_padding_bits: int = Field(0, ge=0, le=4096)
    """Bits of the port above each output word, as in null bytes. They may hold anything, X included."""
    channels: int = Field(1, ge=1, le=64)
    """Words side by side in both data ports, the first lowest. In the whole ring they are neighbouring bunches."""
    channel: int = Field(0, ge=0)
    """The one that serves the watched bunch. The others get zeros in the loop, and test words outside it."""
    latency_cycles: int | None = Field(None, ge=0, le=100_000)
    """Of a core without `m_axis_tvalid`: the clocks from its strobe to its result. By default they are measured."""
    model: FileName | None = None
    """A Python file whose `answers(samples, controller)` gives the words that the core should."""
    may_wrap: bool = False
    """Without a model, an answer that jumps back as the input rises is a fault, unless this is true."""

    @model_validator(mode="after")
    def _ports_are_known(self) -> Self:
        self.check_ports("controller", INPUTS + OUTPUTS)
        self.check_ties("controller", INPUTS)
        for standard in NEEDED_PORTS:
            if self.ports.get(standard) == "":
                raise ValueError(f"controller.ports.{standard} is empty, but a core needs that port. Name it")
        if self.channel >= self.channels:
            raise ValueError(
                f"controller.channel is {self.channel}, but channels count from 0 to {self.channels - 1}"
            )
        if self.latency_cycles is not None and not self.is_strobed:
            raise ValueError(
                'controller.latency_cycles is for a core with ports.m_axis_tvalid = "". With a valid it is measured'
            )
        if self.ports.get("s_axis_tvalid") == "" and not self.is_strobed:
            raise ValueError(
                "controller.ports.s_axis_tvalid is empty, so ports.m_axis_tvalid must be empty too"
            )
        return self

    @property
    def is_strobed(self) -> bool:
        """Its result follows its input by a fixed number of clocks, and nothing says so."""
        return self.ports.get("m_axis_tvalid") == ""

    @property
    def sample_point(self) -> int:
        return self.sample_bits - 1 if self.sample_fraction_bits is None else self.sample_fraction_bits

    @property
    def action_point(self) -> int:
        return self.action_bits - 1 if self.action_fraction_bits is None else self.action_fraction_bits

    def build(self, setup: Setup) -> list[Block]:
        if setup.scenario.beam.wiring:
            from twin.models.bunches.frames import frame_controller

            return [frame_controller(setup, self.stage(setup), _only_in_hdl, CoreState([]))]
        clock = setup.fabric_clock
        # The engine fills in the core's latency once it has measured it.
        stages = [
            fifo(INPUT_STAGE, clock, CONVERTER_PLACES),
            delay(CORE_STAGE, clock),
            delay(OUTPUT_STAGE, clock),
        ]
        return [Block("controller", stages, _only_in_hdl, CoreState([]))]

    def stage(self, setup: Setup) -> Stage:
        """In the whole ring, the loop's delay depends on the core's timing, which the simulator measures."""
        measure: Callable[[RtlController, Setup], Stage] = pkgutil.resolve_name(
            "twin.cosim.frames:measured_stage"
        )
        return measure(self, setup)


@register("controller", "top")
class InsideTheTopLevel(Controller):
    """The controller is part of your own top level, which the table [rtl.top] describes."""

    engine: ClassVar[str] = "rtl"

    def build(self, setup: Setup) -> list[Block]:
        return [Block("controller", [delay(CORE_STAGE, setup.fabric_clock)], _only_in_hdl)]


def _only_in_hdl(state: tuple[object, ...], turn: int, x: Word, y: Word) -> None:
    raise InputError("This controller exists only as HDL. Use --engine rtl.")
