"""Two cameras, a FINN accelerator and the link to a 10 kHz mirror control (de Rooij 2021, chapter 3).

Only the timing is simulated. It does not depend on what the images show, so the words carry nothing.
"""

import math
from dataclasses import dataclass, field
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from twin.models.block import Block, Word
from twin.models.clock import Clock, to_fs
from twin.models.errors import InputError
from twin.models.fabric.dataflow import Dataflow, FinnSettings, build_dataflow
from twin.models.fabric.quantise import quantised
from twin.models.fabric.streaming import Streamed, search
from twin.models.fabric.topologies import finn_topology
from twin.models.jit import inlined
from twin.models.loop import Loop
from twin.models.network import Shape
from twin.models.part import Fabric, Setup, register
from twin.models.settings import FileName
from twin.models.timing import Source, Stage, delay, fifo
from twin.networks.bundled import read_network
from twin.networks.files import FileVersions, file_versions
from twin.networks.samples import samples_for
from twin.scenario.schema import PipelineKind

_HANDOVER_CYCLES = 3
"""Into the fabric's clock, through the image buffer, and off the link."""


@register("pipeline", "cameras")
class Cameras(PipelineKind, FinnSettings):
    """All cameras are triggered together, each has its own link, and the network starts on whole images."""

    analysis = "twin.pipelines.cameras.analysis:CamerasAnalysis"
    criteria = "twin.pipelines.cameras.analysis:CamerasCriteria"

    period_us: float = Field(100.0, ge=0.1, le=1e6)
    """Between triggers. It is also the deadline for the result."""
    cameras: int = Field(2, ge=1, le=8)
    """How many."""
    image_pixels: int = Field(90, ge=1, le=512)
    """Height and width."""
    channels: int = Field(3, ge=1, le=8)
    """One byte each, for every pixel."""
    camera_mb_per_s: float = Field(850.0, ge=1, le=1e6)
    """Of each camera's link."""
    images: Literal["in_turn", "stacked"] = "in_turn"
    """Whether the network sees them one after another, or at once as further channels."""
    network: Literal["cnv", "tfc", "sfc", "lfc"] = "cnv"
    """A bundled topology, stretched to the images."""
    model: FileName | None = None
    """Your own ONNX or QONNX file, in place of `network`."""
    outputs: int = Field(5, ge=1, le=65_536)
    """Of a bundled topology. Each is sent as one byte."""
    result_mbit_per_s: float = Field(1000.0, ge=0.001, le=1e6)
    """Of the link to the control system."""

    @property
    def frames(self) -> int:
        """That pass the network for one result."""
        return self.cameras if self.images == "in_turn" else 1

    @property
    def image(self) -> Shape:
        return self.channels * self.cameras // self.frames, self.image_pixels, self.image_pixels

    @property
    def transfer_ns(self) -> float:
        return self.channels * self.image_pixels**2 * 1000 / self.camera_mb_per_s

    def result_ns(self, design: Dataflow) -> float:
        return design.output_values * 8 * 1000 / self.result_mbit_per_s

    def budget_ns(self, design: Dataflow, fabric: Fabric) -> float:
        """What is left of a period for the accelerator."""
        left_ns = 1000 * self.period_us - self.transfer_ns - self.result_ns(design)
        return left_ns * (1 - fabric.tolerance_ppm / 1e6) - _HANDOVER_CYCLES * 1000 / fabric.clock_mhz

    def accelerator(self, fabric: Fabric) -> Streamed:
        versions = file_versions(Path(self.model)) if self.model else ()
        return _searched(_Design(self.model_dump_json(), versions, fabric, self))

    def loop(self, setup: Setup) -> Loop:
        design, fabric = self.accelerator(setup.fabric).design, setup.fabric_clock
        trigger = Clock("trigger", Fraction(to_fs(1000 * self.period_us)))
        busy_periods = (math.ceil(self.transfer_ns / (1000 * self.period_us)),)
        cameras = [
            Stage(
                f"camera {number + 1}",
                trigger,
                delay_fs=to_fs(self.transfer_ns),
                intervals=busy_periods,
                when_full="drop",
                after=["trigger"],
            )
            for number in range(self.cameras)
        ]
        waiting = fifo("images", fabric, 1, when_full="drop", after=[camera.name for camera in cameras])
        sending_ns = self.result_ns(design)
        sending_cycles = (math.ceil(sending_ns * setup.fabric.clock_mhz / 1000),)
        link = delay("result link", fabric, delay_fs=to_fs(sending_ns), intervals=sending_cycles)
        blocks = [
            Block("cameras", [Source("trigger", trigger), *cameras]),
            Block("controller", [waiting, *design.stages(fabric, self.frames)], _carry_nothing),
            Block("result link", [link]),
        ]
        return Loop(blocks, trigger, setup.steps)

    def dataflow(self) -> Dataflow:
        if self.model is None:
            network = finn_topology(self.network, self.widths_in_bits(1), self.image, self.outputs, None)
            return build_dataflow(network.layers, self.image, self)
        network = read_network(Path(self.model))
        if network.input_shape not in (self.image, (math.prod(self.image),)):
            raise InputError(
                f"pipeline.model = '{self.model}' takes inputs shaped {network.input_shape}, but the cameras give "
                f"{self.image}. Change pipeline.image_pixels, channels or images to match."
            )
        layers, _ = quantised(network, self.widths_in_bits(), samples_for(network, None))
        return build_dataflow(layers, network.input_shape, self)


@dataclass(frozen=True)
class _Design:
    """The key of a search, which the loop, the summary and the report all need."""

    settings: str
    versions: FileVersions
    fabric: Fabric
    cameras: Cameras = field(compare=False)


@lru_cache(maxsize=32)
def _searched(given: _Design) -> Streamed:
    cameras, fabric, design = given.cameras, given.fabric, given.cameras.dataflow()
    return search(design, fabric.clock_mhz, cameras.budget_ns(design, fabric), cameras.frames)


@inlined
def _carry_nothing(state: tuple[()], turn: int, x: Word, y: Word) -> None:
    y[0] = 0.0
