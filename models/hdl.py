"""The scenario's words for HDL: the `[rtl]` table, and how a user's module is described."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from twin.models.errors import InputError, suggest
from twin.models.settings import FileName, Settings

_NAME = r"[A-Za-z_][A-Za-z0-9_$]*"
Identifier = Annotated[str, Field(pattern=rf"^{_NAME}$", max_length=1000)]
Pin = Annotated[str, Field(pattern=rf"^{_NAME}(\.{_NAME})*$", max_length=1000)]
"""A port, or a field of a VHDL record port, as in "s_axis.tdata"."""
PortName = Annotated[str, Field(pattern=rf"^({_NAME}(\.{_NAME})*\.?)?$", max_length=1000)]
HdlText = Annotated[str, Field(pattern=r"^[^\r\n]+$", max_length=100_000)]
HdlValue = StrictInt | StrictBool | HdlText
Follower = Annotated[str, Field(pattern=r"^!?[a-z_0-9]+$", max_length=1000)]
CLOCK_NAMES = ("fabric", "digitiser", "link", "actuator", "rf")
ClockName = Annotated[
    str, Field(pattern=rf"^({'|'.join(CLOCK_NAMES)})( *\* *[1-9][0-9]{{0,2}})?( */ *[1-9][0-9]{{0,3}})?$")
]
Address = Annotated[StrictInt, Field(ge=0, lt=2**32)]
RegisterValue = Annotated[StrictInt, Field(ge=-(2**31), lt=2**32)]
RegisterWrites = Annotated[list[tuple[Address, RegisterValue]], Field(max_length=100_000)]

REGISTER_INPUTS = ("s_axil_awaddr", "s_axil_awvalid", "s_axil_wdata", "s_axil_wvalid")
REGISTER_OUTPUTS = ("s_axil_awready", "s_axil_wready", "s_axil_bvalid", "s_axil_bresp")


class HdlModule(Settings):
    """A user's HDL module, which is used as it is."""

    sources: list[FileName] = Field(min_length=1)
    """Verilog, SystemVerilog and VHDL files, packages first. Also folders, patterns such as "hdl/**/*.v", file
    lists (.f) and FuseSoC cores (.core), of which only the files that `top` needs are taken."""
    top: Identifier
    """The module or entity to instantiate."""
    library: Identifier = "work"
    """The VHDL library of `sources`."""
    libraries: dict[Identifier, list[FileName]] = Field(default={})
    """Further libraries by name, such as a vendor's primitives, each given like `sources`."""
    includes: list[FileName] = Field(default=[])
    """Folders for `include, besides those of the sources."""
    defines: dict[Identifier, StrictInt | HdlText] = Field(default={})
    """Preprocessor macros."""
    parameters: dict[Identifier, HdlValue] = Field(default={})
    """Parameters or generics: whole numbers, true or false, or text that is HDL, such as "16'h8000"."""
    ports: dict[Identifier, PortName] = Field(default={})
    """The module's name for each standard port that it names otherwise; "" for one that it lacks."""
    port_types: dict[Identifier, HdlText] = Field(default={})
    """The subtype of each VHDL port that is unconstrained, such as "signed(15 downto 0)"."""
    tie: dict[Pin, StrictInt | Follower | list[StrictInt]] = Field(default={})
    """For each other input: a constant, a list of them for a VHDL array, or the standard input that it follows,
    such as "aclk" or "!aresetn"."""
    reset_active: Literal["low", "high"] = "low"
    """The level that holds it in reset."""

    def check_ties(self, key: str, standard_inputs: Collection[str]) -> None:
        for name, driver in self.tie.items():
            if isinstance(driver, str) and (followed := driver.removeprefix("!")) not in standard_inputs:
                raise InputError(
                    f"{key}.tie.{name} = '{driver}' is no standard input. {suggest(followed, standard_inputs)}"
                )

    def check_ports(self, key: str, standard_ports: Collection[str]) -> None:
        for name in self.ports:
            if name not in standard_ports:
                raise InputError(
                    f"{key}.ports.{name} is not a standard port. {suggest(name, standard_ports)}"
                )


class Replacement(HdlModule):
    """Your own module in place of a bundled core."""

    instances: list[Pin] = Field(default=[])
    """The instances to replace, by their paths in kf_top, such as "gate_fifo" or "spy.copies". By default all."""


class Programmable(HdlModule):
    """A module with clocks and registers of its own."""

    clocks: dict[Pin, Annotated[float, Field(ge=0.1, le=5000)] | ClockName] = Field(default={})
    """For each further clock input: a crystal's frequency in MHz, or "fabric", "digitiser", "link", "actuator" or
    "rf", which a PLL may scale, as in "fabric*2" or "rf/4"."""
    registers: RegisterWrites = Field(default=[])
    """[address, value] pairs, written in order after each reset."""
    register_prefix: PortName = "s_axil_"
    """What its AXI4-Lite ports have before awaddr, wdata and so on."""


class TopLevel(Programmable):
    """Your whole design, from the link or an ADC to the actuator's pins. `ports` says which pins it has."""

    clock: Annotated[float, Field(ge=0.1, le=5000)] | ClockName = "fabric"
    """What drives `aclk`, given as in `clocks`. The registers run on it."""
    input_clock: Pin | None = None
    """The pin of `clocks` on which the link's beats or the ADC's words come, if it is not `aclk`."""
    output_clock: Pin | None = None
    """Likewise for `dac_data`."""
    adc_signed: bool = False
    """Whether `adc_data` is two's complement, or else offset binary. A wider pin has zeros below the 12 bits."""
    dac_signed: bool = False
    """The same for the DAC's word."""
    dac_bits: int = Field(16, ge=2, le=32)
    """Of the DAC's word in an SPI frame."""
    spi_frame_bits: int | None = Field(None, ge=2, le=64)
    """Of a whole frame, with any command bits. By default `dac_bits`."""
    spi_trailing_bits: int = Field(0, ge=0, le=62)
    """That follow the word in a frame."""
    spi_edge: Literal["rising", "falling"] = "rising"
    """Of `spi_sclk`, on which the DAC samples."""

    @model_validator(mode="after")
    def _word_fits_the_frame(self) -> Self:
        if self.dac_bits + self.spi_trailing_bits > (self.spi_frame_bits or self.dac_bits):
            raise ValueError(
                "rtl.top.spi_frame_bits is less than dac_bits and spi_trailing_bits together. Raise it"
            )
        return self


class RtlSettings(Settings):
    """How the `rtl` engine runs."""

    simulator: Literal["verilator", "icarus"] = "verilator"
    """Verilator is faster and measures coverage; Icarus builds at once and has four-state logic."""
    top: TopLevel | None = None
    """Your own top level, in place of kf_top."""
    replace: dict[Identifier, Replacement] = Field(default={})
    """Your own modules in place of bundled cores, by the bundled core's name."""
    match_compiled: bool = False
    """Fail at the first turn on which a sample, an action or a timestamp differs from the compiled engine's."""
    safe_crossings: list[HdlText] = Field(default=[])
    """Registers that you know to cross clocks safely, by patterns such as "*.status_bits"."""
    silence_turns: int = Field(64, ge=1, le=1_000_000)
    """A core that owes an answer for this many turns has failed."""
    timeout_s: float = Field(60.0, gt=0, le=86_400)
    """Give up if simulated time stands still for this long, as in a combinational loop."""

    @property
    def has_own_hdl(self) -> bool:
        return bool(self.top or self.replace)
