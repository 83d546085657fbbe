"""A folded FINN accelerator: its units, the FIFOs between them, and its size."""

import heapq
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
from twin.models.fabric.units import Fold, Folding, MatrixVector, StreamingUnit, units_of
from twin.models.network import Layer, Shape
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
    units: list[StreamingUnit]
    settings: FinnSettings
    folding: Folding

    @property
    def output_values(self) -> int:
        return self.units[-1].results

    def cycles(self, unit: StreamingUnit) -> int:
        return unit.cycles(self.folding[unit.layer])

    @property
    def expected_cycles(self) -> int:
        """The sum over all units. They overlap in time, so a frame of many pixels takes far less."""
        return sum(map(self.cycles, self.units))

    @property
    def bottleneck(self) -> StreamingUnit:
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
        least = {unit.layer: Fold(simd=_least_simd(unit)) for unit in self.units}
        return replace(self, folding=least | {layer: self.folding[layer] for layer in self.settings.folding})

    def faster(self, unit: StreamingUnit, fold: Fold | None = None) -> Fold | None:
        """A unit's fold with PE or SIMD doubled, or raised to the next legal value; None if neither can grow."""
        fold = fold or self.folding[unit.layer]
        for parameter in sorted(unit.parameters, reverse=self.settings.search != "pe_first"):
            now, extent = getattr(fold, parameter), unit.extent(parameter)
            if now < extent and unit.layer not in self.settings.folding:
                raised = next(each for each in divisors(extent) if each >= min(2 * now, extent))
                return fold.model_copy(update={parameter: raised})
        return None

    def explore(self) -> "FoldingSequence":
        """This folding and ever faster ones: each speeds up the slowest unit that still can."""
        folding, changes = dict(self.folding), []
        slowest_first = [(-self.cycles(unit), number) for number, unit in enumerate(self.units)]
        heapq.heapify(slowest_first)
        while slowest_first:
            negative_cycles, number = heapq.heappop(slowest_first)
            unit = self.units[number]
            # Another unit of its layer may have changed their fold meanwhile.
            if -negative_cycles == unit.cycles(folding[unit.layer]):
                if not (fold := self.faster(unit, folding[unit.layer])):
                    continue
                folding[unit.layer] = fold
                changes.append((unit.layer, fold))
            heapq.heappush(slowest_first, (-unit.cycles(folding[unit.layer]), number))
        return FoldingSequence(self, changes)

    def longest_path(self) -> list[StreamingUnit]:
        """From the input to the last unit. At each join it takes the branch with more cycles."""
        totals: list[int] = []
        for unit in self.units:
            totals.append(self.cycles(unit) + max((totals[each] for each in unit.after), default=0))
        path = [self.units[-1]]
        while path[-1].after:
            path.append(self.units[max(path[-1].after, key=totals.__getitem__)])
        return path[::-1]

    def stages(self, clock: Clock, frames: int = 1) -> list[Stage]:
        """Takes one item for so many frames, and gives one when the last value of their results is out."""
        path = self.longest_path()
        widths = [unit.widths(self.folding[unit.layer]) for unit in path]
        # A branch that is not on the path may still limit the rate.
        beside = set(self.units).difference(path)
        interval = frames * max(map(self.cycles, beside), default=0) or 1
        beats = math.prod(path[0].shape) // widths[0][0]
        stages = [fifo("frames in", clock, 2, emits=(frames * beats,), intervals=(interval,))]
        for number, unit in enumerate(path):
            if number and path[number - 1].layer != unit.layer:
                given = path[number - 1].results // widths[number - 1][1]
                taken = math.prod(unit.shape) // widths[number][0]
                if given != taken:
                    stages.append(fifo(f"{unit.layer}/converter", clock, 2, emits=_regrouping(given, taken)))
                depth = self.settings.fifo_depths.get(unit.layer, self.settings.fifo_depth)
                stages.append(fifo(f"{unit.layer}/fifo", clock, depth))
            stages += unit.stages(clock, self.folding[unit.layer])
        results = decimation(frames * path[-1].results // widths[-1][1])
        return [*stages, fifo("results out", clock, 2, emits=results)]


@dataclass(frozen=True)
class FoldingSequence:
    """A sequence of designs. It holds only their changes, as a deep network has many thousands."""

    start: Dataflow
    changes: list[tuple[str, Fold]]

    def __len__(self) -> int:
        return len(self.changes) + 1

    def __getitem__(self, number: int) -> Dataflow:
        made = dict(self.changes[: range(len(self))[number]])
        return replace(self.start, folding={**self.start.folding, **made})

    def __iter__(self) -> Iterator[Dataflow]:
        return map(self.__getitem__, range(len(self)))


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
    folding = {}
    for layer, unit in last_units.items():
        if given := settings.folding.get(layer):
            folding[layer] = Fold(**{"simd": _least_simd(unit)} | given.model_dump(exclude_unset=True))
            _check_fold(unit, folding[layer])
        elif settings.search == "parallel":
            folding[layer] = Fold(**{each: unit.extent(each) for each in unit.parameters})
        else:
            folding[layer] = Fold(simd=_least_simd(unit))
    return Dataflow(units, settings, folding)


def _least_simd(unit: StreamingUnit) -> int:
    if legal := [each for each in divisors(unit.extent("simd")) if each >= unit.least_simd]:
        return legal[0]
    raise InputError(
        f"Layer '{unit.layer}': FINN needs a simd of {unit.least_simd} for so wide a matrix, but the layer has only "
        f"{unit.extent('simd')} input channels. Use a smaller window."
    )


def _check_fold(unit: StreamingUnit, fold: Fold) -> None:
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
    if fold.simd < unit.least_simd:
        raise InputError(
            f"Layer '{unit.layer}': simd = {fold.simd} is under its matrix width / 1024, which FINN rejects. "
            f"Give it {_least_simd(unit)} or more."
        )


def _regrouping(given: int, taken: int) -> list[int]:
    """The `emits` of a converter that makes `taken` beats of a frame's `given` ones."""
    beats = given // math.gcd(given, taken)
    return list(np.diff(np.arange(beats + 1) * taken // given).tolist())
