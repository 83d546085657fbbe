"""Faults, one kind a module. Any of their numbers may be a range `[low, high]`, drawn anew in each episode."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer

from twin.formatting import Summary
from twin.models.block import Block
from twin.models.errors import InputError, suggest
from twin.models.loop import find_block
from twin.models.part import Fault, Part, Setup
from twin.models.timing import Source, Stage

MOST_EVENTS = 10**7
"""That one fault may cause in one episode."""

Number = TypeVar("Number", bound=float)
Mask = TypeVar("Mask", bound=np.integer)


class Adjustments(dict[str, object]):
    """Overrides that the twin makes itself. Unlike a user's, they are not refused for having no effect."""


def left_as_set(setup: Setup, key: str, value: float) -> Adjustments:
    """With these, a controller or block that would follow a dotted key stays set for one value of it."""
    parts = {f"blocks.{name}": each for name, each in getattr(setup.scenario, "blocks", {}).items()}
    parts["controller"] = getattr(setup.scenario, "controller", None)
    return Adjustments(
        (f"{table}.{own_key}", setting)
        for table, part in parts.items()
        if isinstance(part, Part)
        for own_key, setting in part.left_as_set(key, value, setup).items()
    )


def _as_pair(value: object) -> object:
    if isinstance(value, list | tuple) and len(value) != 2:
        raise ValueError("give one number, or a range as [low, high]")
    return value if isinstance(value, list | tuple) else (value, value)


def _in_order(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("a range is [low, high]. Swap the two")
    return pair


Range = Annotated[
    tuple[Number, Number],
    BeforeValidator(_as_pair),
    AfterValidator(_in_order),
    PlainSerializer(lambda pair: pair[0] if pair[0] == pair[1] else list(pair)),
]
Turns = Annotated[int, Field(ge=0, le=2 * 10**9)]
Microseconds = Annotated[float, Field(ge=0, le=2e9)]


@dataclass
class Incident:
    """One fault in one episode."""

    name: str
    setup: Setup
    blocks: list[Block] = field(default_factory=list)
    notes: Summary = field(default_factory=dict)
    """What was drawn and what came of it, for the summary. `fired` is false if it did nothing, and `end_turn` is
    the turn from which it disturbs no more, or null if it never stops."""

    def generator(self, purpose: str) -> np.random.Generator:
        return self.setup.generator(f"faults.{self.name}.{purpose}")

    def draw(self, key: str, bounds: tuple[Number, Number]) -> Number:
        """Uniform, both ends included. Each key has its own stream, so changing one leaves the others."""
        low, high = bounds
        if low == high:
            self.notes[key] = low
        elif isinstance(low, int) and isinstance(high, int):
            self.notes[key] = int(self.generator(key).integers(low, high, endpoint=True))
        else:
            self.notes[key] = self.generator(key).uniform(low, high)
        drawn: Number = self.notes[key]
        return drawn

    def draw_start(self, key: str, bounds: tuple[int, int], limit: int) -> int:
        """Also notes whether the fault starts within the episode."""
        start = self.draw(key, bounds)
        self.notes["fired"] = start < limit
        return start

    def hits(self, purpose: str, rate: float, bits: int) -> NDArray[np.int64]:
        """Which of so many bits are wrong, in order, if each is with the chance `rate`."""
        self.check_count(rate * bits, "Lower the rate, or shorten `turns`.")
        generator = self.generator(purpose)
        return np.sort(generator.choice(bits, generator.binomial(bits, rate), replace=False))

    def refuse(self, reason: str) -> InputError:
        return InputError(f"faults.{self.name}: {reason}")

    def block(self, name: str) -> Block:
        try:
            return find_block(self.blocks, name)
        except InputError:
            raise self.refuse(
                f"this kind acts on the block '{name}', which this loop lacks. Remove it."
            ) from None

    def stage(self, name: str) -> Stage:
        stages = {
            each.name: each for block in self.blocks for each in block.stages if isinstance(each, Stage)
        }
        if name not in stages:
            raise self.refuse(f"this loop has no stage '{name}'. {suggest(name, stages)}")
        return stages[name]

    def insert(self, block: Block, beside: str, after: bool = True) -> None:
        self.blocks.insert(self.blocks.index(self.block(beside)) + after, block)

    @property
    def turns(self) -> int:
        return self.setup.turns if hasattr(self.setup.scenario, "gate") else self.setup.steps

    def time_fs(self, turn: int) -> int:
        """When a turn starts. Without a ring, a turn is one burst of the first source."""
        source = next(stage for block in self.blocks for stage in block.stages if isinstance(stage, Source))
        return int(source.clock.time_fs(min(turn, self.turns + MOST_EVENTS) * source.period_cycles))

    def check_count(self, events: float, remedy: str) -> None:
        if events > MOST_EVENTS:
            raise self.refuse(
                f"that is {events:,.0f} events in one episode, of at most {MOST_EVENTS:,}. {remedy}"
            )


class DrawnFault(Fault):
    """Its draws appear in the summary, under `faults`."""

    is_noise: ClassVar[bool] = False
    """It shakes the beam for as long as it lasts, so a quiet run has to wait for its end."""
    is_steady: ClassVar[bool] = False
    """It makes another loop, which stays the same throughout the episode."""

    def cuts_feedback(self, notes: Summary) -> bool:
        """Whether the beam is free from `start_turn` to `end_turn`, so that its own growth can be measured."""
        return False

    def strike(self, incident: Incident) -> None:
        raise NotImplementedError

    def incident(self, setup: Setup) -> Incident:
        faults = setup.scenario.faults
        names = [name for name in faults if faults[name] is self] or [
            name for name in faults if faults[name] == self
        ]
        return Incident(names[0], setup)

    def apply(self, blocks: list[Block], setup: Setup) -> None:
        incident = self.incident(setup)
        incident.blocks = blocks
        self.strike(incident)
        controller = incident.block("controller")
        earlier = controller.outcome or dict

        def outcome() -> Summary:
            others = earlier()
            notes = {key: value() if callable(value) else value for key, value in incident.notes.items()}
            return others | {"faults": others.get("faults", {}) | {incident.name: notes}}

        controller.outcome = outcome


class LastingFault(DrawnFault):
    start_turn: Range[Turns] = (0, 0)
    """Counted from the start of the episode."""
    turns: Range[Turns] | None = None
    """How long it lasts. By default, until the episode ends."""

    def window(self, incident: Incident) -> tuple[int, int]:
        """Its first turn and the one after its last, both within the episode."""
        start = incident.draw_start("start_turn", self.start_turn, incident.turns)
        stop = start + incident.draw("turns", self.turns) if self.turns else incident.turns
        incident.notes["end_turn"] = stop if self.turns else None
        incident.notes["fired"] &= stop > start
        return min(start, incident.turns), min(stop, incident.turns)


def combined_flips(words: NDArray[np.int64], masks: NDArray[Mask]) -> tuple[NDArray[np.int64], NDArray[Mask]]:
    """Each word's number once, in order, with all that is flipped in it."""
    numbers, places = np.unique(words, return_inverse=True)
    combined = np.zeros(len(numbers), masks.dtype)
    np.bitwise_xor.at(combined, places, masks)
    return numbers, combined
