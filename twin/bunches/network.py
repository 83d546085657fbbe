"""One network for all bunches: each has its own shift register, and all share the weights."""

from __future__ import annotations

import math
from functools import cache
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.aie.loop import Outline, blank_network, outline_of, plain_outline, policy_graph, policy_timing
from twin.aie.settings import AieSettings
from twin.bunches.beam import Bunches
from twin.bunches.beam_tables import PlaneName
from twin.controllers.policy import PolicyController
from twin.controllers.timing import graph_stage
from twin.models.block import Block
from twin.models.bunches.frames import frame_controller, frame_of, frame_stage
from twin.models.bunches.lanes import (
    LANES,
    Floats,
    FrameWord,
    Seeds,
    clipped,
    every,
    in_lanes,
    noise,
    noise_seeds,
)
from twin.models.bunches.shared_network import SharedNetwork, evaluate, shared_network
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.part import Setup, register
from twin.models.simd import fused, load, store
from twin.models.timing import Stage

if TYPE_CHECKING:
    from twin.learning.recording import Recording
    from twin.results.running import Run

MOST_TRANSITIONS = 2**24
_SAMPLE, _OUTPUT, _NOISE = _RECORDED = range(3)


@register("controller", "bunch-network")
class BunchNetwork(PolicyController):
    """Copies of the single bunch's AI Engine graph take the bunches in turn. Training learns from all bunches."""

    frames: ClassVar[bool] = True
    runs_on: ClassVar[str] = "tiles"
    recorder = "twin.bunches.network:recording_of_all_bunches"

    plane: PlaneName | None = None
    """The one that it damps. By default the first of `beam.planes`."""
    tiles: int = Field(400, ge=1, le=400)
    """Of the AI Engine, which are filled with as many copies of the graph as fit."""

    def inputs(self, setup: Setup) -> int:
        return self.observed_samples

    def row(self, setup: Setup) -> int:
        """Of its plane in a frame."""
        beam = setup.table("beam", Bunches)
        return beam.planes.index(beam.tracked_plane(self.plane, "controller.plane"))

    def stage(self, setup: Setup) -> Stage:
        given, aie = self.given_network(setup), setup.scenario.aie
        try:
            outline = outline_of(given) if given else plain_outline(self.widths(setup), self.activation)
            timing, tiles_each = policy_timing(outline, aie), _tiles_of(outline, aie)
        except InputError as error:
            raise self.too_large(given.widths if given else self.widths(setup), error) from None
        if tiles_each > self.tiles:
            raise InputError(
                f"controller.tiles = {self.tiles}: one copy of this network needs {tiles_each}. Raise it."
            )
        each_cycle = (
            (self.tiles // tiles_each) * aie.clock_mhz / (timing.interval_cycles * setup.fabric.clock_mhz)
        )
        return frame_stage(setup, graph_stage("controller", timing, setup).latency_cycles, each_cycle)

    def build(self, setup: Setup) -> list[Block]:
        stage, frame, policy = self.stage(setup), frame_of(setup), self.policy(setup)
        try:
            network = shared_network(policy.network)
        except InputError as error:
            key = f"weights = '{self.weights}'" if self.weights else f"activation = '{self.activation}'"
            raise InputError(f"controller.{key}: {error}") from None
        training = bool(setup.policy and policy.sigma.any())
        if training and setup.steps * frame.buckets > MOST_TRANSITIONS:
            raise InputError(
                f"episode.steps = {setup.steps}: training records every bunch in every turn, and at most "
                f"{MOST_TRANSITIONS:,} of those in an episode. Lower it; a few hundred turns are enough."
            )
        lowest, highest = (
            np.float32(np.ravel(each)[0]) for each in policy.network.action_limits or (-math.inf, math.inf)
        )
        state = _Kernels(
            row=self.row(setup) * frame.padded,
            network=network,
            history=in_lanes(np.zeros((2 * policy.network.widths[0], frame.padded))).reshape(
                -1, frame.padded
            ),
            steps=np.zeros(1, np.int64),
            sigma=policy.sigma[0],
            seeds=noise_seeds(setup.generator("exploration"), frame.padded),
            lowest=lowest,
            highest=highest,
            gain=np.float32(self.gain),
            records=np.zeros((setup.steps * training, len(_RECORDED), frame.padded), np.float32),
        )
        return [frame_controller(setup, stage, _infer, state)]


@cache
def _tiles_of(outline: Outline, settings: AieSettings) -> int:
    return len(
        policy_graph(blank_network(outline), settings.model_copy(update={"activations": "exact"})).kernels
    )


class _Kernels(NamedTuple):
    row: int
    network: SharedNetwork
    history: Floats
    """A ring of the latest frames, stored twice over so that each observation lies in one piece."""
    steps: NDArray[np.int64]
    sigma: np.float32
    seeds: Seeds
    lowest: np.float32
    highest: np.float32
    gain: np.float32
    records: Floats
    """In training: each step's samples, outputs and noise."""


@inlined
def _infer(kernels: _Kernels, turn: int, x: FrameWord, y: FrameWord) -> None:
    history, values, step = kernels.history, kernels.network.values, kernels.steps[0]
    inputs, width = len(history) // 2, history.shape[1]
    newest, kernels.steps[0] = (inputs - 1 - step % inputs) * width, step + 1
    # The other planes get no kick.
    for block in range(0, len(y) if len(y) > width else 0, LANES):
        store(y, block, every(0))
    for block in range(0, width, LANES):
        sample = load(x, kernels.row + block, LANES)
        store(history, newest + block, sample)
        store(history, newest + inputs * width + block, sample)
        for age in range(inputs):
            store(values, age * LANES, load(history, newest + age * width + block, LANES))
        output = evaluate(kernels.network)
        draw = noise(kernels.seeds, block) if kernels.sigma else every(0)
        action = clipped(
            fused(draw, every(kernels.sigma), output), every(kernels.lowest), every(kernels.highest)
        )
        store(y, kernels.row + block, action * every(kernels.gain))
        if step < len(kernels.records):
            store(kernels.records[step], _SAMPLE * width + block, sample)
            store(kernels.records[step], _OUTPUT * width + block, output)
            store(kernels.records[step], _NOISE * width + block, draw)


def recording_of_all_bunches(run: Run, inputs: int, sigma: Floats) -> Recording:
    """One stored bunch after the other, up to the first loss. A gap in the steps keeps them apart."""
    from twin.learning.recording import Recording

    state, lost_turn = run.record.loop.controller.state, run.record.outcome["beam_lost_turn"]
    assert isinstance(state, _Kernels)
    steps = int(np.searchsorted(run.turn, lost_turn)) if isinstance(lost_turn, int) else len(run.turn)
    scenario = run.setup.scenario
    streamed = scenario.link.streamed_bunches(scenario.machine)
    stored = np.flatnonzero(scenario.beam.currents_ma(scenario.machine.harmonic_number)[:streamed])
    sample, output, draws = state.records[:steps, :, stored].transpose(1, 2, 0)
    history = np.pad(sample, ((0, 0), (inputs - 1, 0)))
    observation = np.lib.stride_tricks.sliding_window_view(history, inputs, axis=1)[..., ::-1]
    return Recording(
        (np.arange(len(stored))[:, None] * (sample.shape[1] + 1) + np.arange(sample.shape[1])).ravel(),
        sample.ravel(),
        observation.reshape(-1, inputs),
        output.reshape(-1, 1),
        draws.reshape(-1, 1),
        sigma=sigma,
        beam_lost=lost_turn is not None,
        machine={"elapsed_s": run.setup.elapsed_s, "current_ma": scenario.beam.total_current_ma},
    )
