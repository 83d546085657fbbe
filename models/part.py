"""A part is a table of the scenario that builds blocks. Its `kind` selects the class."""

from __future__ import annotations

import hashlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.block import Block
from twin.models.clock import Clock, period_fs, to_fs
from twin.models.errors import InputError
from twin.models.machine import Machine
from twin.models.network import Network
from twin.models.settings import Settings

Table = TypeVar("Table", bound=Settings)
PartClass = TypeVar("PartClass", bound="type[Kind]")

Found = TypeVar("Found")

Behaviour = Callable[..., object] | str | None
"""A class or function that a kind names as its own, and that its subclasses inherit.

As "module:name" it is imported only when it is needed, so a model never waits for plotting or torch.
"""

REGISTRY: dict[tuple[str, str], type[Kind]] = {}


@dataclass(frozen=True)
class Policy:
    """What the trainer uploads."""

    network: Network
    sigma: NDArray[np.float32]
    """Standard deviation of the exploration noise, per output."""


@dataclass
class Setup:
    """What a part may know when it builds its blocks for one episode."""

    scenario: Any
    """Untyped, as the classes of its tables depend on their kinds, and may be a plugin's. `table` checks one."""
    episode: int = 0
    elapsed_s: float = 0.0
    """Machine time before this episode, in which the current decays."""
    policy: Policy | None = None

    def table(self, name: str, expected: type[Table]) -> Table:
        found = getattr(self.scenario, name, None)
        if not isinstance(found, expected):
            raise InputError(
                f"{name}.kind = {getattr(found, 'kind', None)!r} does not suit the rest of this scenario, "
                f"which needs {expected.__name__} there. Start from a scenario that has one."
            )
        return found

    @property
    def machine(self) -> Machine:
        return self.table("machine", Machine)

    @property
    def steps(self) -> int:
        return int(self.scenario.episode.steps)

    @property
    def samples(self) -> int:
        """How many the gate lets through."""
        return self.steps * int(
            self.scenario.resampling.samples_per_step(self.table("controller", Controller))
        )

    @property
    def turns(self) -> int:
        trailing = self.table("link", Link).trailing_turns(self.machine)
        return int(self.scenario.gate.trigger_turn) + self.samples + trailing

    @cached_property
    def sample_width(self) -> int:
        """How many values each sample has when it reaches the controller."""
        return int(self.scenario.sample_width(self))

    def seed(self, source: str) -> int:
        """64 bits for one source of randomness, independent of all others and new in every episode."""
        return _hash(self.scenario.seed, self.episode, source)

    def generator(self, source: str) -> np.random.Generator:
        return np.random.Generator(np.random.SFC64(self.seed(source)))

    def free_clock(self, name: str, frequency_mhz: float, tolerance_ppm: float = 0.0) -> Clock:
        """A crystal's clock: its offset depends on the seed, and its phase on the episode as well."""
        offset_ppm = tolerance_ppm * (_hash(self.scenario.seed, name) / 2**63 - 1)
        period = period_fs(frequency_mhz, round(offset_ppm, 3))
        return Clock(name, period, self.seed(name) % int(period))

    @property
    def fabric(self) -> Fabric:
        return self.table("fabric", Fabric)

    @cached_property
    def fabric_clock(self) -> Clock:
        return self.free_clock("fabric", self.fabric.clock_mhz, self.fabric.tolerance_ppm)

    @cached_property
    def turn_clock(self) -> Clock:
        """Edge n is the watched bunch's passage in turn n."""
        passage_fs = self.machine.rf_clock.time_fs(self.scenario.select.bunch)
        return self.machine.locked_clock("turn").delayed("turn", passage_fs)


class Fabric(Settings):
    """The programmable logic around the controller."""

    clock_mhz: float = Field(250.0, ge=0.1, le=2000)
    """A free clock, not locked to the RF."""
    tolerance_ppm: float = Field(50.0, ge=0, le=10_000)
    """The seed picks the crystal's offset within this range."""
    synchronisers: int = Field(2, ge=1, le=16)
    """Flip-flops that each pointer passes in a clock crossing."""


class Kind(Settings):
    """A table whose class is chosen by its `kind`."""

    kind: str
    engine: ClassVar[str] = "compiled"
    """The fastest engine that can run it: "event" for plain Python."""
    analysis: ClassVar[Behaviour] = None
    """Of a beam or a pipeline: the `Analysis` that gives a run its own summary keys and report sections."""
    judge: ClassVar[Behaviour] = None
    """Of a beam: the `Judge` that tries a trained policy against its baselines."""
    wiring: ClassVar[Behaviour] = None
    """Of a beam: `wire(scenario, setup) -> Loop`, if its loop is not one bunch's chain through KAPTURE."""
    criteria: ClassVar[Behaviour] = None
    """Of a beam or a pipeline: the `Criteria` that say which evidence a GO needs."""
    designer: ClassVar[Behaviour] = None
    """Of a beam: the `Designer` that gives its loop's linear model to `twin design`."""
    attachment: ClassVar[Behaviour] = None
    """Of a link, a controller or an actuator: `attach(loop, setup)`, which puts its HDL into the bench."""


class Part(Kind):
    def build(self, setup: Setup) -> list[Block]:
        """Fresh blocks for one episode, in the order of the data's flow."""
        raise NotImplementedError

    def steer(self, setup: Setup) -> None:
        """Of the beam, before anything is built: may replace `setup.scenario`, as to watch another bunch."""

    def left_as_set(self, key: str, value: float, setup: Setup) -> dict[str, object]:
        """Of a controller or block that follows a dotted key: its own keys that keep it set for that `value`."""
        return {}

    readout: ClassVar[Behaviour] = None
    """Of a detector that does not feed KAPTURE: `blocks(setup)`, from its word up to the gate."""


class Link(Part):
    """Carries the digitiser's beats to the board."""

    quanta_per_beat: ClassVar[int]
    bunches: int | None = Field(None, ge=1)
    """How many are streamed, from bunch 0 on. By default all."""
    fiber_length_m: float = Field(1.0, ge=0, le=100_000)
    """One way."""
    fiber_ns_per_m: float = Field(4.88, gt=0, le=100)
    """Signal delay in the fibre or cable."""

    def streamed_bunches(self, machine: Machine) -> int:
        if self.bunches and self.bunches > machine.harmonic_number:
            raise InputError(
                f"link.bunches = {self.bunches}: the ring has only {machine.harmonic_number} buckets. "
                "Lower it, or leave it out to stream all."
            )
        return self.bunches or machine.harmonic_number

    @property
    def fiber_fs(self) -> int:
        return to_fs(self.fiber_length_m * self.fiber_ns_per_m)

    def trailing_turns(self, machine: Machine) -> int:
        """Turns that must follow the last sample to push it through, as to fill its frame."""
        return 0

    def receive_clock(self, setup: Setup) -> Clock:
        """The clock on which beats leave the link."""
        raise NotImplementedError


class Controller(Part):
    """Turns samples into actions, both of full scale 1. Its block named "controller" sets the steps."""

    location: Literal["board", "cpu"] = "board"
    """`cpu` is a computer behind PCIe, with the timing of the [cpu] table."""
    recorder: ClassVar[Behaviour] = None
    """`recording(run, inputs, sigma)`, if the trainer's rows are not simply the controller's steps."""
    learner: ClassVar[Behaviour] = None
    """`make(scenario)` of a learner that only this kind can use. By default that of `training.algorithm`."""

    @property
    def samples_per_step(self) -> int:
        return 1

    @property
    def actions(self) -> int:
        """How many leading values of the controller block's word are the action."""
        return 1


class Actuator(Part):
    """`build` gives the timed side, whose words leave the last stage on their latch edge."""

    def analogue(self, setup: Setup) -> list[Block]:
        """The once-a-turn side, from the latched word to what drives the beam."""
        raise NotImplementedError


class Insert(Part):
    """An extra block in the loop."""

    after: str
    """The name of the block that it follows."""


class Fault(Kind):
    def steer(self, setup: Setup) -> None:
        """Before anything is built: may replace `setup.scenario`, as to draw this episode's tune."""

    def apply(self, blocks: list[Block], setup: Setup) -> None:
        """Change this episode's blocks in place."""
        raise NotImplementedError


def register(table: str, kind: str) -> Callable[[PartClass], PartClass]:
    """Make a class available as `kind` in a table such as "beam", "controller" or "blocks"."""

    def add(part: PartClass) -> PartClass:
        REGISTRY[table, kind] = part
        return part

    return add


def resolved(behaviour: Behaviour, default: Found) -> Found:
    """What a kind names as its own, or else the default."""
    found = pkgutil.resolve_name(behaviour) if isinstance(behaviour, str) else behaviour
    return cast(Found, found or default)


def _hash(*labels: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(labels).encode(), digest_size=8).digest(), "little")
