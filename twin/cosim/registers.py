"""The register map of kf_top, read from the Verilog that defines it, and the values a scenario gives it."""

import re
from functools import cache

from twin.cosim.build import RTL_FOLDER
from twin.models.part import Setup

_TOP_MAP = "kf_register_map.vh"

Writes = list[tuple[int, int]]
"""Byte addresses and values, in order."""


@cache
def _constants(file: str = _TOP_MAP) -> dict[str, int]:
    text = (RTL_FOLDER / file).read_text(encoding="utf-8")
    return {name: int(value) for name, value in re.findall(r"localparam (\w+) = (\d+);", text)}


def addresses(file: str = _TOP_MAP) -> dict[str, int]:
    """Every register's byte address, by its name in lower case. A core with registers of its own has its own file."""
    return {
        name[4:].lower(): 4 * index for name, index in _constants(file).items() if name.startswith("REG_")
    }


def status_addresses() -> dict[str, int]:
    return {name: address for name, address in addresses().items() if address >= 4 * _constants()["SETTINGS"]}


def command(*names: str) -> int:
    """The value that does these things, such as "arm_gate", when written to the command register."""
    return sum(1 << _constants()[f"COMMAND_{name.upper()}"] for name in names)


def episode_writes(setup: Setup, noise_state: int = 0, noise_increment: int = 1) -> Writes:
    """What the processor writes before an episode."""
    scenario = setup.scenario
    values = {
        "bunches": scenario.link.streamed_bunches(setup.machine),
        "bunch": scenario.select.bunch,
        "channel": scenario.select.channel,
        "offset_code": scenario.scale.offset_code,
        "gain_q16": scenario.scale.gain_word,
        "gate_samples": setup.samples,
        "gate_use_trigger": 1,
        "spy_words": setup.steps,
        "noise_state_low": noise_state,
        "noise_state_high": noise_state >> 32,
        "noise_increment_low": noise_increment,
        "noise_increment_high": noise_increment >> 32,
        "command": command("arm_gate", "start_spy", "seed_noise"),
    }
    address = addresses()
    return [(address[name], value) for name, value in values.items()]
