"""The source of the kernel that calls a loop's data functions. It depends on the topology, never on a number."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from twin.engines.edges import edge_time_fs
from twin.models.block import Probe, Step
from twin.models.graph import EMITTED, TIME, TURN, WORD
from twin.models.jit import generated, inlined


class Call(NamedTuple):
    step: Step | None
    probes: tuple[Probe, ...]
    reads: int = 0
    """For a timed block: the ring that holds its input. Ring 0 is the source's; timed block n fills ring n + 1."""


class Topology(NamedTuple):
    analogue: tuple[Call, ...]
    timed: tuple[Call, ...]
    latch_reads: int
    pause_after: int | None
    """The timed block after each of whose words the kernel returns."""


# `counters` has a row for each ring, the first of which also serves the latch.
MADE, ROW, READ = range(3)
"""Words in the ring (turns, in ring 0); rows of its block's log that are done; the last word that block read."""


@lru_cache(maxsize=256)
def driver_kernel(topology: Topology) -> Callable[..., bool]:
    """`drive(until_turn, counters, clock, delay_fs, states, signals, series, rings, logs)`.

    It says whether it paused. Analogue blocks come first in `states`; the latch comes first in `logs`.
    """
    calls, rings = (*topology.analogue, *topology.timed), range(len(topology.timed) + 1)
    counters = {
        f"{name}{ring}": (ring, at) for ring in rings for at, name in enumerate(("made", "row", "read"))
    }
    series = iter(range(sum(len(call.probes) for call in calls)))
    analogue = _analogue(topology, series)
    body = [line for number in range(len(topology.timed)) for line in _timed(topology, number, series)]
    # The beam runs ahead until it needs a word that is not made yet, so that each block works on several in a
    # row, which the processor overlaps. An agent must not learn of a lost beam early.
    turn = [
        *_latch(topology.latch_reads),
        *analogue,
        "made0 += 1",
        *([] if topology.pause_after is None else ["break"]),
    ]
    body += ["if made0 >= until_turn:", "    break", "while made0 < until_turn:", *_indented(turn)]
    lines = [
        "def drive(until_turn, counters, clock, delay_fs, states, signals, series, rings, logs):",
        *(f"{name} = counters[{ring}, {at}]" for name, (ring, at) in counters.items()),
        *(f"mask{ring} = len(rings[{ring}]) - 1 & 0x7FFFFFFF" for ring in rings),
        "paused = False",
        "while True:",
        *_indented(body),
        *(f"counters[{ring}, {at}] = {name}" for name, (ring, at) in counters.items()),
        "return paused",
    ]
    names: dict[str, Any] = {f"step{number}": call.step for number, call in enumerate(calls)}
    return generated("\n    ".join(lines), "drive", names | {"edge_time_fs": edge_time_fs}, inlined)


def _analogue(topology: Topology, series: Any) -> list[str]:
    lines = ["y = signals[0]"]
    for number, call in enumerate(topology.analogue):
        last = number == len(topology.analogue) - 1
        lines += ["x = y", "y = rings[0][made0 & mask0]" if last else f"y = signals[{number + 1}]"]
        lines += [f"step{number}(states[{number}], made0, x, y)", *_probes(call, "made0", series)]
    return lines


def _timed(topology: Topology, number: int, series: Any) -> list[str]:
    """A word is worked on as soon as its input exists: order is all that the data needs of time."""
    call, own, state = topology.timed[number], number + 1, len(topology.analogue) + number
    entry, pauses = f"logs[{own}][row{own} & 0x7FFFFFFF", topology.pause_after == number
    emitted = [*_probes(call, f"made{own}", series), f"made{own} += 1", f"paused = {pauses}"]
    body = [
        f"read{own}, emitted = {entry}, {WORD}], {entry}, {EMITTED}]",
        f"x, y = rings[{call.reads}][read{own} & mask{call.reads}], rings[{own}][made{own} & mask{own}]",
        f"step{state}(states[{state}], {entry}, {TURN}], x, y)",
        f"row{own} += 1",
        "if emitted:",
        *_indented(emitted),
    ]
    return [
        f"while not paused and row{own} < len(logs[{own}]) and {entry}, {WORD}] < made{call.reads}:",
        *_indented(body),
        *(["if paused:", "    break"] if pauses else []),
    ]


def _latch(ring: int) -> list[str]:
    entry = "logs[0][row0 & 0x7FFFFFFF"
    return [
        "sampled_fs, unmade = edge_time_fs(clock[0], made0), False",
        f"while row0 < len(logs[0]) and {entry}, {TIME}] + delay_fs < sampled_fs:",
        f"    unmade = {entry}, {WORD}] >= made{ring}",
        "    if unmade:",
        "        break",
        f"    read0 = {entry}, {WORD}]",
        "    for column in range(len(signals[0])):",
        f"        signals[0][column] = rings[{ring}][read0 & mask{ring}, column]",
        "    row0 += 1",
        "if unmade:",
        "    break",
    ]


def _probes(call: Call, row: str, series: Any) -> list[str]:
    lines = []
    for probe, number in zip(call.probes, series, strict=False):
        target, word = f"series[{number}][{row} & 0x7FFFFFFF", "x" if probe.of_input else "y"
        if probe.columns == 1:
            lines.append(f"{target}, 0] = {word}[{probe.first}]")
        else:
            lines.append(f"for column in range(series[{number}].shape[1]):")
            lines.append(f"    {target}, column] = {word}[{probe.first} + column]")
    return lines


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
