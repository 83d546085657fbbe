"""The tables of a scenario, and how they make a loop."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated, Self

import tomli_w
from pydantic import Field, PrivateAttr, SerializeAsAny

from twin.aie.settings import AieSettings
from twin.controllers.resampling import Resampling
from twin.formatting import Summary, flatten
from twin.models.block import Block
from twin.models.errors import InputError
from twin.models.hardware.cpu import Cpu
from twin.models.hardware.kapture import CHANNELS, Kapture
from twin.models.hardware.logic import BunchSelect, GainOffset, Gate
from twin.models.hardware.spy import Spy
from twin.models.hdl import RtlSettings
from twin.models.loop import Loop, find_block
from twin.models.machine import Machine
from twin.models.part import Actuator, Controller, Fabric, Fault, Insert, Kind, Link, Part, Setup, resolved
from twin.models.settings import Settings
from twin.models.words import FULL_SCALE, SAMPLE, Quantity, WordType, vector
from twin.scenario.expectations import Expectations
from twin.scenario.kinds import of_kind
from twin.scenario.training import TrainingSettings

FORMAT = 1
MOST_TURNS = 2 * 10**9
MOST_SECONDS = 2000
"""Leaves room in 63 bits of femtoseconds."""


@dataclass(frozen=True)
class Written:
    """A scenario as its files and overrides gave it, before defaults."""

    name: str
    values: Summary = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)


class Episode(Settings):
    """One run."""

    steps: int = Field(2048, ge=1, le=MOST_TURNS)
    """Controller steps."""


class Scenario(Settings):
    """What every scenario has. It cannot be changed: `twin.load` makes one, and `with_values` a changed copy."""

    format: int = Field(FORMAT, ge=1, le=FORMAT)
    """The version of the file format."""
    description: str = ""
    """One line for `twin list` and the reports. It is not inherited."""
    seed: int = Field(0, ge=0, lt=2**63)
    """Determines all noise, clock phases and initial weights."""
    plugins: tuple[str, ...] = ()
    """Python files or modules to import, which register your own kinds. Loading the scenario runs them."""
    episode: Episode = Episode()
    fabric: Fabric = Fabric()
    aie: AieSettings = AieSettings()
    faults: dict[str, Annotated[SerializeAsAny[Fault], of_kind("faults")]] = Field({}, max_length=512)
    """Named faults, each a table with a `kind`."""
    expect: Expectations = Expectations()

    _written: Written = PrivateAttr(Written("scenario"))
    _replaced: frozenset[str] = PrivateAttr(frozenset())
    """The keys in which a copy differs from `_written`."""

    @property
    def name(self) -> str:
        return self._written.name

    @property
    def subject(self) -> Kind:
        """The table whose kind decides how a run is summarised and reported."""
        raise NotImplementedError

    @property
    def engine(self) -> str:
        """The fastest engine that can run this."""
        raise NotImplementedError

    def loop(self, setup: Setup) -> Loop:
        """Fresh blocks for one episode."""
        raise NotImplementedError

    def ring(self, purpose: str) -> RingScenario:
        if not isinstance(self, RingScenario):
            raise InputError(
                f"'{self.name}' is a pipeline without a beam. {purpose} needs a ring, as in 'betatron'."
            )
        return self

    def with_values(self, overrides: Mapping[str, object]) -> Scenario:
        """A copy with some dotted keys changed, as in `scenario.with_values({"beam.tune": 0.23})`."""
        from twin.scenario.loading import load

        return load(self, overrides)

    def model_copy(self, *, update: Mapping[str, object] | None = None, deep: bool = False) -> Self:
        """Much faster than `with_values`, as whole tables are replaced and nothing is validated."""
        copy = super().model_copy(update=update, deep=deep)
        copy._replaced = self._replaced.union(update or ())
        return copy

    def written(self) -> Written:
        """What loads as this scenario."""
        before = self._written
        if not self._replaced:
            return before
        tables = self.model_dump(mode="json", include=set(self._replaced), exclude_unset=True, by_alias=True)
        old = flatten({name: before.values[name] for name in tables if name in before.values})
        changed = [key for key, value in flatten(tables).items() if value != old.get(key)]
        origins = {key: text for key, text in before.origins.items() if key.partition(".")[0] not in tables}
        origins |= {key: before.origins[key] for key in flatten(tables) if key in before.origins}
        return Written(
            before.name, before.values | tables, origins | dict.fromkeys(changed, "given: a script")
        )

    def tables_besides(self, names: Collection[str]) -> dict[str, Settings]:
        """The tables that a copy in which the named ones change can take over without validating them again."""
        # A plugin's file may have been edited since, and its classes with it.
        if self.plugins or "plugins" in names:
            return {}
        stale = self._replaced.union(names)
        return {
            name: each
            for name, each in vars(self).items()
            if isinstance(each, Settings) and name not in stale
        }

    def values(self) -> Summary:
        """Every table, defaults included."""
        return self.model_dump(mode="json", exclude_none=True, by_alias=True)

    def origins(self) -> dict[str, str]:
        """For each dotted key: `published`, `derived`, `fitted`, `assumed` or `given`, a colon and the source."""
        stated = self.written().origins
        return {key: stated.get(key, "assumed: the default") for key in flatten(self.values())}

    def to_toml(self) -> str:
        """A file that loads as this scenario, whatever becomes of those that it extends."""
        return tomli_w.dumps(self.values() | {"origins": self.origins()})

    def __reduce__(self) -> tuple[object, ...]:
        # Another process must import the plugins before it can know the tables' classes.
        from twin.scenario.loading import validated

        return validated, (self.written(),)

    def _steer(self, setup: Setup) -> None:
        for fault in self.faults.values():
            fault.steer(setup)

    def _with_faults(self, blocks: list[Block], setup: Setup) -> list[Block]:
        for fault in self.faults.values():
            fault.apply(blocks, setup)
        return blocks

    def _check_length(self, turns: int, turn_s: float) -> None:
        if turns > MOST_TURNS or turns * turn_s > MOST_SECONDS:
            raise InputError(
                f"episode.steps = {self.episode.steps}: that is {turns:,} turns or {turns * turn_s:,.0f} s, and a "
                f"run may have {MOST_TURNS:,} turns and {MOST_SECONDS} s. Shorten it."
            )


class RingScenario(Scenario):
    """A feedback loop around a beam."""

    machine: Machine
    beam: Annotated[SerializeAsAny[Part], of_kind("beam")]
    detector: Annotated[SerializeAsAny[Part], of_kind("detector")]
    digitiser: Kapture
    link: Annotated[SerializeAsAny[Link], of_kind("link")]
    select: BunchSelect = BunchSelect()
    scale: GainOffset = GainOffset()
    gate: Gate = Gate()
    controller: Annotated[SerializeAsAny[Controller], of_kind("controller")]
    resampling: Resampling = Resampling()
    actuator: Annotated[SerializeAsAny[Actuator], of_kind("actuator")]
    spy: Spy = Spy()
    cpu: Cpu = Cpu()
    blocks: dict[str, Annotated[SerializeAsAny[Insert], of_kind("blocks")]] = Field({})
    """Your own extra blocks, each a named table with a `kind` and the block that it comes `after`."""
    training: TrainingSettings = TrainingSettings()
    rtl: RtlSettings = RtlSettings()

    @property
    def subject(self) -> Kind:
        return self.beam

    @property
    def engine(self) -> str:
        engines = {part.engine for part in (self.controller, self.beam, self.detector, *self.blocks.values())}
        if "rtl" in engines or self.rtl.has_own_hdl:
            return "rtl"
        return "event" if "event" in engines else "compiled"

    def loop(self, setup: Setup) -> Loop:
        self._steer(setup)
        self._check_length(setup.turns, setup.machine.turn_s)
        setup.scenario.beam.steer(setup)
        steered: RingScenario = setup.scenario
        return resolved(steered.beam.wiring, RingScenario._wired)(steered, setup)

    def sample_width(self, setup: Setup) -> int:
        if self.beam.wiring or not (self.blocks or self.detector.readout):
            return 1 + len(self.select.more_channels)
        return self._sensing(setup)[1]

    def with_inserts(self, blocks: list[Block], setup: Setup, waiting: Iterable[Insert]) -> list[Insert]:
        """Put each insert behind its block, if that is among these. Returns those that are left."""
        left = []
        for insert in waiting:
            if insert.after in (block.name for block in blocks):
                position = blocks.index(find_block(blocks, insert.after)) + 1
                blocks[position:position] = insert.build(setup)
            else:
                left.append(insert)
        return left

    def _sensing(self, setup: Setup) -> tuple[list[Block], int, list[Insert]]:
        """The blocks from the beam to the gate, the width of their sample, and the inserts that come later."""
        blocks = [*self.beam.build(setup), *self.detector.build(setup)]
        blocks += resolved(self.detector.readout, partial(self._kapture_readout, blocks[-1]))(setup)
        blocks += self.gate.build(setup)
        later = self.with_inserts(blocks, setup, self.blocks.values())
        last = next(block for block in reversed(blocks) if block.step)
        return blocks, last.gives.fields[0].size if last.gives else last.width, later

    def _kapture_readout(self, detector: Block, setup: Setup) -> list[Block]:
        signals = min(detector.gives.fields[0].size, CHANNELS) if detector.gives else 1
        return [
            *self.digitiser.build(setup, signals),
            *self.link.build(setup),
            *self.select.build(setup),
            *self.scale.build(setup, 1 + len(self.select.more_channels)),
        ]

    def _wired(self, setup: Setup) -> Loop:
        blocks = self.actuator.analogue(setup)
        sensing, setup.sample_width, later = self._sensing(setup)
        blocks += [*sensing, *self.resampling.build(setup), *self.actuator.build(setup)]
        if self.controller.location == "cpu":
            self.cpu.take_controller(blocks, setup)
        for insert in self.with_inserts(blocks, setup, later):
            find_block(blocks, insert.after)
        controller = find_block(blocks, "controller")
        _declare_usual_words(controller, self.controller.actions)
        blocks += self.spy.build(setup, controller.stages[-1].name)
        return Loop(self._with_faults(blocks, setup), setup.turn_clock, setup.turns, self.controller.actions)


def _declare_usual_words(controller: Block, actions: int) -> None:
    """A controller that says nothing else takes one sample, and its word starts with its actions."""
    controller.takes = controller.takes or SAMPLE
    if not controller.gives and controller.width >= actions:
        action, rest = vector("action", FULL_SCALE, actions), controller.width - actions
        controller.gives = WordType(*action.fields, *([Quantity("others", "", (rest,))] if rest else []))


class PipelineKind(Kind):
    """Builds all the blocks of a scenario that has no beam. One of them is named "controller"."""

    def loop(self, setup: Setup) -> Loop:
        """Fresh blocks for one episode, from the source on."""
        raise NotImplementedError


class PipelineScenario(Scenario):
    """A stream through hardware, with no feedback."""

    pipeline: Annotated[SerializeAsAny[PipelineKind], of_kind("pipeline")]

    @property
    def subject(self) -> Kind:
        return self.pipeline

    @property
    def engine(self) -> str:
        return self.pipeline.engine

    def loop(self, setup: Setup) -> Loop:
        self._steer(setup)
        loop = setup.table("pipeline", PipelineKind).loop(setup)
        self._check_length(loop.turns, float(loop.turn_clock.period_fs) * 1e-15)
        if not self.faults:
            return loop
        return Loop(
            self._with_faults(loop.blocks, setup), loop.turn_clock, loop.turns, loop.actions, loop.paths
        )
