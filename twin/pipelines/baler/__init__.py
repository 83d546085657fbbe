"""Digitiser samples streamed through one of Baler's encoders in fabric (Lilius 2024)."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field

from twin.formatting import Summary
from twin.models.block import Block, Word
from twin.models.errors import InputError
from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.fabric.program import Program, run
from twin.models.fabric.topologies import BALER_WIDTHS
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.network import Floats
from twin.models.part import Setup, register
from twin.models.settings import GrayDepth
from twin.models.timing import Source, crossing
from twin.results.running import run as run_episode
from twin.scenario.loading import load
from twin.scenario.schema import PipelineKind, RingScenario

if TYPE_CHECKING:
    from twin.pipelines.baler.autoencoder import Autoencoder

SAMPLES, CODES = BALER_WIDTHS["tiny"][0], BALER_WIDTHS["tiny"][-1]
_MOST_SAMPLES = 10**7


@register("pipeline", "baler")
class Baler(PipelineKind, HlsSettings):
    """A step is 20 turns of one bunch, which become 5 codes. The autoencoder is trained before the run."""

    analysis = "twin.pipelines.baler.analysis:BalerAnalysis"
    criteria = "twin.pipelines.baler.analysis:BalerCriteria"

    size: Literal["large", "reduced", "tiny"] = "tiny"
    """Which of the three autoencoders."""
    source: str = "betatron"
    """The scenario whose samples are compressed: a bundled name or a path."""
    bunches: int = Field(1, ge=1, le=1_000_000)
    """How many share the encoder. This sets the rate; the data are always the watched bunch's."""
    episodes: int = Field(4, ge=1, le=1000)
    """Of the source, to train on. As many others are then streamed, over and over."""
    training_steps: int = Field(3000, ge=1, le=10**6)
    """Of Adam."""
    fifo_depth: GrayDepth = 16
    """Vectors in the crossing before the encoder, which drops when full."""

    def data(self, setup: Setup) -> Data:
        ring = load(self.source, {"seed": setup.scenario.seed}).ring("pipeline.source")
        if not SAMPLES <= ring.episode.steps <= _MOST_SAMPLES // self.episodes:
            raise InputError(
                f"pipeline.source = '{self.source}' has {ring.episode.steps:,} steps. It needs at least {SAMPLES}, "
                f"and at most {_MOST_SAMPLES:,} in all episodes. Change its episode.steps, or pipeline.episodes."
            )
        return Data(ring.to_toml(), self.episodes, ring)

    def autoencoder(self, setup: Setup) -> Autoencoder:
        return _trained(self.data(setup), self.size, self.training_steps, setup.scenario.seed)

    def loop(self, setup: Setup) -> Loop:
        data = self.data(setup)
        machine = data.ring.machine
        if self.bunches > machine.harmonic_number:
            raise InputError(
                f"pipeline.bunches = {self.bunches}: the ring has only {machine.harmonic_number} buckets. Lower it."
            )
        clock = machine.locked_clock("turn", self.bunches).scaled("vectors", 1, SAMPLES)
        core = build_hls(self.autoencoder(setup).encoder, self)
        queue = crossing("fifo", clock, self.fifo_depth, when_full="drop", depth_key="pipeline.fifo_depth")
        stage = core.stage("controller", setup.fabric_clock, setup.fabric.clock_mhz)

        def outcome() -> Summary:
            return {"fixed_point": core.overflow_counts()}

        blocks = [
            Block("samples", (), _replay, (data.streamed,), SAMPLES),
            Block("digitiser", [Source("digitiser", clock), queue]),
            Block("controller", [stage], _encode, core.arithmetic.program, CODES, outcome=outcome),
        ]
        return Loop(blocks, clock, setup.steps, CODES)


@dataclass(frozen=True)
class Data:
    """Vectors of a ring's samples, in units of the ADC's full scale. Equal if the ring's settings are."""

    settings: str
    episodes: int
    ring: RingScenario = field(compare=False)

    @property
    def training(self) -> Floats:
        return self._vectors(0, 1)

    @property
    def streamed(self) -> Floats:
        return self._vectors(self.episodes, SAMPLES)

    def _vectors(self, first_episode: int, stride: int) -> Floats:
        runs = (run_episode(self.ring, episode=first_episode + number) for number in range(self.episodes))
        return np.concatenate([sliding_window_view(each.sample, SAMPLES)[::stride] for each in runs])


@lru_cache(maxsize=3)
def _trained(data: Data, size: str, steps: int, seed: int) -> Autoencoder:
    from twin.pipelines.baler.autoencoder import train_autoencoder

    return train_autoencoder(data.training, BALER_WIDTHS[size], steps, seed)


@inlined
def _replay(state: tuple[Floats], turn: int, x: Word, y: Word) -> None:
    vectors = state[0]
    for index in range(SAMPLES):
        y[index] = vectors[turn % len(vectors), index]


@inlined
def _encode(program: Program, turn: int, x: Word, y: Word) -> None:
    run(program, x, y)
