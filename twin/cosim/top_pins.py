"""The standard pins of a user's top level, and the settings that cannot go with one."""

from twin.cosim.attachments import aurora
from twin.cosim.connections import Pins
from twin.cosim.faults import attachment_of
from twin.cosim.firmware import SAMPLES, TO_ACTUATOR
from twin.cosim.modules import prepared
from twin.faults.bit_errors import Impostors
from twin.models.actuators.llrf import Llrf
from twin.models.errors import InputError
from twin.models.hdl import REGISTER_INPUTS, REGISTER_OUTPUTS, TopLevel
from twin.models.links.aurora import Aurora
from twin.models.loop import Loop
from twin.models.part import Setup

KEY = "rtl.top"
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
_INSIDE = "is a matter of your own top level"


def pins_of(table: TopLevel, setup: Setup) -> Pins:
    """Refuses a design unless it has exactly one kind of input and one kind of output."""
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


def has_link(pins: Pins) -> bool:
    """Otherwise its input is an ADC."""
    return "s_axis_rx_tdata" in pins


def has_controller_outside(pins: Pins) -> bool:
    return SAMPLES.data in pins


def is_strobed(pins: Pins) -> bool:
    """Whether its pins show each word, and not only those that differ from the one before."""
    return "dac_data" not in pins or "dac_valid" in pins


def refuse_what_does_not_fit(
    table: TopLevel, pins: Pins, loop: Loop, setup: Setup, between: list[str]
) -> None:
    """`between` has the loop's stages from the gate's FIFO to the actuator."""
    scenario = setup.scenario
    if scenario.rtl.replace:
        raise _refusal("rtl.replace", _INSIDE)
    if scenario.controller.kind == "rtl":
        raise _refusal("controller.kind = 'rtl'", _INSIDE)
    if scenario.gate.trigger_turn:
        raise _refusal("gate.trigger_turn", _INSIDE)
    if not attachment_of(setup, "actuator"):
        raise _refusal(f"actuator.kind = '{scenario.actuator.kind}'", "has no known pins")
    if has_link(pins) and not (isinstance(scenario.link, Aurora) and attachment_of(setup, "link")):
        raise _refusal(
            f"link.kind = '{scenario.link.kind}'", "does not give the beats of Aurora, which s_axis_rx takes"
        )
    if any(isinstance(block.state, Impostors) for block in loop.blocks):
        raise _refusal(
            "A bit error that changes a bunch's number", "has an effect that only your own top level decides"
        )
    if not has_controller_outside(pins):
        if others := [name for name in between if name != "controller"]:
            raise _refusal(f"The stage '{others[0]}'", _INSIDE)
    elif getattr(scenario.actuator, "keep_every", 1) > 1:
        raise _refusal("actuator.keep_every", _INSIDE)
    elif table.clock != "fabric":
        raise _refusal(f"{KEY}.clock", "is not that of the controller, 'fabric'")
    elif not is_strobed(pins):
        raise _refusal("dac_data without dac_valid", "does not show each action's word")


def _refusal(what: str, why: str) -> InputError:
    return InputError(f"{what} {why}, so the rtl engine cannot run it with [{KEY}]. Change or remove it.")
