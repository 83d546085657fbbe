"""A folded FINN accelerator: its units, the FIFOs between them, and its size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from pydantic import Field

from twin.models.clock import Clock
from twin.models.errors import InputError
from twin.models.fabric.hls_cost import divisors
from twin.models.fabric.hls_settings import check_layer_names
from twin.models.fabric.units import Fold, Folding, MatrixVector, Unit, units_of
from twin.models.network import Layer, Network, Shape
from twin.models.settings import Depth, Settings
from twin.models.timing import Stage, decimation, fifo

Search = Literal["simd_first", "pe_first", "serial", "parallel"]


class FinnSettings(Settings):
    """A streaming accelerator in the style of FINN."""

    weight_bits: int | None = Field(None, ge=1, le=16)
    """For weights that are not yet quantised. By default `bits`."""
    activation_bits: int | None = Field(None, ge=1, le=14)
    """For activations that are not yet quantised. By default `bits`."""
    bits: int | None = Field(None, ge=1, le=14)
    """For both. By default 8, or 1 in a bundled topology."""
    search: Search = "simd_first"
    """What the search raises first; or no search, with nothing or everything in parallel."""
    folding: dict[str, Fold] = Field(default_factory=dict)
    """`pe` and `simd` by layer. The search leaves these layers alone."""
    fifo_depth: Depth = 32
    """Beats in the FIFO before each layer."""
    fifo_depths: dict[str, Depth] = Field(default_factory=dict)
    """The same, by layer."""

    def widths_in_bits(self, default: int = 8) -> tuple[int, int]:
        """Bits of the weights and of the activations."""
        return self.weight_bits or self.bits or default, self.activation_bits or self.bits or default


@dataclass(frozen=True)
class Dataflow:
    units: list[Unit]
    output_values: int
    settings: FinnSettings
    folding: Folding

    def cycles(self, unit: Unit) -> int:
        return unit.cycles(self.folding[unit.layer])

    @property
    def expected_cycles(self) -> int:
        """The sum over all units. They overlap in time, so a frame of many pixels takes far less."""
        return sum(map(self.cycles, self.units))

    @property
    def bottleneck(self) -> Unit:
        return max(self.units, key=self.cycles)

    @property
    def matrices(self) -> list[MatrixVector]:
        return [unit for unit in self.units if isinstance(unit, MatrixVector)]

    @property
    def luts(self) -> int:
        return sum(unit.luts(self.folding[unit.layer]) for unit in self.matrices)

    @property
    def weight_bits(self) -> int:
        return sum(unit.inputs * unit.outputs * unit.weight_bits for unit in self.matrices)

    def serial(self) -> "Dataflow":
        """Where a search starts."""
        return replace(self, folding=dict.fromkeys(self.folding, Fold()) | self.settings.folding)

    def faster(self, unit: Unit) -> "Dataflow | None":
        """With a unit's PE or SIMD doubled, or raised to the next legal value; None if neither can grow."""
        fold = self.folding[unit.layer]
        for parameter in sorted(unit.parameters, reverse=self.settings.search != "pe_first"):
            now, extent = getattr(fold, parameter), unit.extent(parameter)
            if now < extent and unit.layer not in self.settings.folding:
                raised = next(each for each in divisors(extent) if each >= min(2 * now, extent))
                return replace(
                    self, folding={**self.folding, unit.layer: fold.model_copy(update={parameter: raised})}
                )
        return None

    def explore(self) -> Iterator["Dataflow"]:
        """This folding and ever faster ones: each speeds up the slowest unit that still can."""
        design: Dataflow | None = self
        while design is not None:
            yield design
            slowest_first = sorted(design.units, key=design.cycles, reverse=True)
            design = next(filter(None, map(design.faster, slowest_first)), None)

    def stages(self, clock: Clock, frames: int = 1) -> list[Stage]:
        """Takes one item for so many frames, and gives one when the last value of their results is out."""
        widths = [unit.widths(self.folding[unit.layer]) for unit in self.units]
        beats = math.prod(self.units[0].shape) // widths[0][0]
        stages = [fifo("frames in", clock, 2, emits=(frames * beats,))]
        for number, unit in enumerate(self.units):
            if number and self.units[number - 1].layer != unit.layer:
                given, taken = widths[number - 1][1], widths[number][0]
                if given != taken:
                    stages.append(fifo(f"{unit.layer}/converter", clock, 2, emits=_regrouping(given, taken)))
                depth = self.settings.fifo_depths.get(unit.layer, self.settings.fifo_depth)
                stages.append(fifo(f"{unit.layer}/fifo", clock, depth))
            stages += unit.stages(clock, self.folding[unit.layer])
        results = decimation(frames * self.output_values // widths[-1][1])
        return [*stages, fifo("results out", clock, 2, emits=results)]


def build_dataflow(layers: tuple[Layer, ...], input_shape: Shape, settings: FinnSettings) -> Dataflow:
    """Folded as the settings say, and otherwise not at all in parallel, or fully so."""
    units = units_of(layers, input_shape)
    if not units:
        raise InputError("The network has no layer for the finn target to build. Give it one with weights.")
    names = [unit.layer for unit in units]
    check_layer_names("folding", settings.folding, names)
    check_layer_names("fifo_depths", settings.fifo_depths, names)
    # Of a convolution's units the matrix comes last, and has both parameters.
    last_units = {unit.layer: unit for unit in units}
    for layer, fold in settings.folding.items():
        _check_fold(last_units[layer], fold)
    folding = {
        layer: Fold(**{each: unit.extent(each) for each in unit.parameters if settings.search == "parallel"})
        for layer, unit in last_units.items()
    }
    output_values = math.prod(Network(layers, sample_shape=input_shape).output_shape)
    return Dataflow(units, output_values, settings, folding | settings.folding)


def _check_fold(unit: Unit, fold: Fold) -> None:
    for parameter, counted in (("pe", "outputs"), ("simd", "inputs")):
        value, extent = getattr(fold, parameter), unit.extent(parameter)
        if value > 1 and parameter not in unit.parameters:
            raise InputError(
                f"Layer '{unit.layer}': its {unit.kind} unit has no {parameter} to set. Leave it out."
            )
        if extent % value:
            raise InputError(
                f"Layer '{unit.layer}': {parameter} = {value} does not divide the {extent} channels of its "
                f"{counted}. Choose from: {', '.join(map(str, divisors(extent)))}."
            )


def _regrouping(given: int, taken: int) -> list[int]:
    """The `emits` of a converter between beats of two widths."""
    beats = taken // math.gcd(given, taken)
    return list(np.diff(np.arange(beats + 1) * given // taken).tolist())
