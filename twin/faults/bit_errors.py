"""Bit errors on the link.

Aurora's descrambler, 1 + x^39 + x^58, turns one error on the line into three, which may reach into the lane's
next quantum. Ethernet passes a quantum on before its frame's checksum has come, so one error stays one.
"""

from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.faults import Incident, LastingFault, Range, combined_flips
from twin.models.block import Block, Word
from twin.models.hardware.kapture import BITS, CHANNELS, MID_CODE
from twin.models.jit import inlined
from twin.models.links.aurora import Aurora
from twin.models.part import register
from twin.models.windows import merged_windows

QUANTUM_BITS = 64
SAMPLE_BITS = BITS * CHANNELS
NUMBER_BITS = 8
SYNC_HEADER_BITS = 2
DESCRAMBLER_TAPS = (0, 39, 58)


def damage(scrambled: bool) -> NDArray[np.uint64]:
    """For each bit on the line that can harm a quantum, the bits of that quantum which it flips."""
    taps, everything = DESCRAMBLER_TAPS if scrambled else (0,), (1 << QUANTUM_BITS) - 1
    masks = [
        sum(1 << (position + tap) for tap in taps if 0 <= position + tap < QUANTUM_BITS)
        for position in range(-taps[-1], QUANTUM_BITS)
    ]
    return np.array(masks + [everything] * (SYNC_HEADER_BITS * scrambled), np.uint64)


@register("faults", "bit_errors")
class BitErrors(LastingFault):
    """A hit on a sample changes it. One on the watched quantum's type or bunch number loses it. One that turns
    another bunch's number into the watched one gives the controller a sample too many."""

    is_noise = True

    rate: Range[Annotated[float, Field(ge=0, le=0.01)]]
    """Errors per bit on the line."""

    def strike(self, incident: Incident) -> None:
        link, (start, stop) = incident.stage("link"), self.window(incident)
        rate = incident.draw("rate", self.rate)
        masks = damage(scrambled=isinstance(incident.setup.scenario.link, Aurora))
        hits, bits = np.divmod(incident.hits("own", rate, (stop - start) * len(masks)), len(masks))
        turns, flips = combined_flips(start + hits, masks[bits])
        lost = flips >> np.uint64(SAMPLE_BITS) != 0
        link.lost_turns = merged_windows(
            [*link.lost_turns, *((turn, turn + 1) for turn in turns[lost].tolist())]
        )

        state = _Flips(np.append(turns[~lost], -1), flips[~lost].astype(np.int64), np.zeros(1, np.int64))
        incident.insert(Block(f"faults.{incident.name}", (), _flip, state, CHANNELS), "adc")
        incident.notes.update(corrupted=int(np.count_nonzero(flips[~lost])), lost=int(lost.sum()))
        incident.notes["impostors"] = _admit_impostors(incident, masks, rate, start, stop)
        incident.notes["fired"] = any(incident.notes[key] for key in ("corrupted", "lost", "impostors"))


def _admit_impostors(
    incident: Incident, masks: NDArray[np.uint64], rate: float, start: int, stop: int
) -> int:
    """Only single errors count: two in one bunch number are rarer by the rate."""
    scenario, select = incident.setup.scenario, incident.stage("select")
    senders = scenario.select.bunch ^ (masks >> np.uint64(SAMPLE_BITS)).astype(np.int64)
    streamed = min(scenario.link.streamed_bunches(scenario.machine), 1 << NUMBER_BITS)
    senders = senders[(senders != scenario.select.bunch) & (senders < streamed)]
    turns = start + incident.hits("others", rate, (stop - start) * len(senders)) // max(len(senders), 1)
    if not len(turns):
        return 0
    if incident.turns > 10**7:
        raise incident.refuse("an episode with bit errors may have 10,000,000 turns. Shorten it.")
    arrives = np.ones(incident.turns, bool)
    for first, end in incident.stage("link").lost_turns:
        arrives[first:end] = False
    extra = np.bincount(turns, minlength=incident.turns)[arrives]
    if extra.any():
        select.emits = (np.resize(select.emits, len(extra)) + extra).tolist()
        block, charges = incident.block("select"), scenario.digitiser.charges(incident.setup)
        block.step = _pick
        block.state = Impostors(
            scenario.select.channel, charges[senders], np.full(1, -1), np.zeros(1, np.int64)
        )
    return int(extra.sum())


class _Flips(NamedTuple):
    turns: NDArray[np.int64]
    masks: NDArray[np.int64]
    cursor: NDArray[np.int64]


class Impostors(NamedTuple):
    channel: int
    charges: NDArray[np.float64]
    """Of the bunches that one error can turn into the watched one, which take turns."""
    last_turn: NDArray[np.int64]
    seen: NDArray[np.int64]


@inlined
def _flip(flips: _Flips, turn: int, x: Word, y: Word) -> None:
    mask = 0
    if flips.turns[flips.cursor[0]] == turn:
        mask = flips.masks[flips.cursor[0]]
        flips.cursor[0] += 1
    for channel in range(CHANNELS):
        y[channel] = int(x[channel]) ^ (mask >> (BITS * channel) & (2 * MID_CODE - 1))


@inlined
def _pick(impostors: Impostors, turn: int, x: Word, y: Word) -> None:
    y[0] = x[impostors.channel]
    if turn == impostors.last_turn[0]:
        charge = impostors.charges[impostors.seen[0] % len(impostors.charges)]
        y[0] = min(max(MID_CODE + np.rint((y[0] - MID_CODE) * charge), 0.0), 2.0 * MID_CODE - 1)
        impostors.seen[0] += 1
    impostors.last_turn[0] = turn
