"""Register ports: the maps that the Verilog defines, the values that a scenario gives, and the bench's master."""

import re
from collections.abc import Sequence
from functools import cache
from operator import itemgetter

from twin.cosim.description import NEVER, Bench, Role, TapPoint, Value
from twin.cosim.design import RTL_FOLDER, read
from twin.models.errors import InputError, suggest
from twin.models.part import Setup

_TOP_MAP = "kf_register_map.vh"

Writes = list[tuple[int, int]]
"""Byte addresses and values, in order."""


@cache
def _constants(file: str = _TOP_MAP) -> dict[str, int]:
    files = [path.name for path in sorted(RTL_FOLDER.glob("kf_*")) if b"localparam REG_" in read(path)]
    if file not in files:
        raise InputError(f"'{file}' is no bundled file that names registers. {suggest(file, files)}")
    text = read(RTL_FOLDER / file).decode()
    return {name: int(value) for name, value in re.findall(r"localparam (\w+) = (\d+);", text)}


def addresses(file: str = _TOP_MAP) -> dict[str, int]:
    """Every register's byte address, by its name in lower case.

    Example:
        addresses()["gain_q16"]

    Args:
        file: The bundled Verilog file that lists them, such as "kf_modulator.v". By default those of `kf_top`.
    """
    return {
        name.removeprefix("REG_").lower(): 4 * index
        for name, index in _constants(file).items()
        if name.startswith("REG_")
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


WRITE_SIGNALS = {
    "awaddr": 32,
    "awvalid": 1,
    "awready": 1,
    "wdata": 32,
    "wvalid": 1,
    "wready": 1,
    "bvalid": 1,
    "bresp": 2,
}
READ_SIGNALS = {"araddr": 32, "arvalid": 1, "arready": 1, "rvalid": 1, "rdata": 32}
_AWAITED = ("awready", "wready", "bvalid", "arready", "rvalid")


def play_processor(
    bench: Bench,
    prefix: str,
    writes: Writes,
    *,
    later: Sequence[tuple[int, Writes]] = (),
    reads: Sequence[int] = (),
    clock: str = "aclk",
    step: Value = "32'd0",
    permitted: Value = "1'b1",
) -> int:
    """An AXI4-Lite master on the wires that start with `prefix`. Returns the point of what it reads.

    It writes `writes` before the episode, and each of `later` once the signal `step` has reached its number.
    """
    # A moment is as kf_bench_registers.sv counts them.
    moments = [(0, writes), *((number + 1, each) for number, each in sorted(later, key=itemgetter(0)))]
    table = [
        word
        for moment, each in moments
        for address, value in each
        for word in (moment, address << 32 | value % 2**32)
    ]
    signals = WRITE_SIGNALS | READ_SIGNALS | {"configured": 1, "concluded": 1}
    bench.wires(**{prefix + name: bits for name, bits in signals.items()})
    parameters = {
        "WRITES": bench.table([*table, NEVER]),
        "READS": bench.table([len(reads), *reads]),
        "RESULT": bench.point(TapPoint(Role.KEEP, port=f"{prefix}rdata")),
        "REFUSED": bench.notice(
            lambda bresp, at: f"the write to register {at:#x} was refused: bresp is {bresp}"
        ),
        "UNANSWERED": bench.notice(
            lambda signal, at: f"the access to register {at:#x} never ended: {_AWAITED[signal]} stayed low"
        ),
    }
    wires = {name: prefix + name for name in signals}
    bench.place(
        "kf_bench_registers",
        f"{prefix}master",
        parameters,
        clk=clock,
        permitted=permitted,
        step=step,
        **wires,
    )
    bench.configured.append(f"{prefix}configured")
    bench.concluded.append(f"{prefix}concluded")
    return parameters["RESULT"]


def slave_ports(prefix: str) -> dict[str, Value]:
    """How a bundled core's s_axil_* ports connect to that master."""
    ports: dict[str, Value] = {f"s_axil_{name}": prefix + name for name in WRITE_SIGNALS | READ_SIGNALS}
    ports |= {f"s_axil_{name}": f"{prefix}{name}[11:0]" for name in ("awaddr", "araddr")}
    return ports | {"s_axil_wstrb": "4'hf", "s_axil_bready": "1'b1", "s_axil_rready": "1'b1"}
