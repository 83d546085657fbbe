"""A fixed-point Verilog core, its register map, and its arithmetic in Python."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np

from twin.export.design import ExportDesign
from twin.export.fixed_point import BITS, PORT_BITS, FixedLayer, fixed_layers
from twin.export.rendering import Files, lines_of, render
from twin.models.errors import InputError
from twin.models.network import Floats

_PIPELINE_CYCLES = 5
"""Of a layer, beyond one for each group of inputs."""
_CONVERSION_CYCLES = 2
"""Of the samples and actions, between floating point and the core."""
_HANDOVER_CYCLES = 2
"""From a layer's result until it surely takes its next input."""
_MOST_REGISTERS = 100_000
_MOST_INPUTS = 1024


@dataclass(frozen=True)
class LayerUnit:
    """A layer in hardware."""

    layer: FixedLayer
    first_register: int
    lanes: int = 1
    """Inputs that each output takes in one cycle."""

    @property
    def cycles(self) -> int:
        return math.ceil(len(self.layer.weights.T) / self.lanes) + _PIPELINE_CYCLES

    @property
    def multipliers(self) -> int:
        return self.lanes * len(self.layer.bias)


def files_of(design: ExportDesign) -> Files:
    _check(design)
    samples, actions = design.test_vectors()
    # The actuator clips at full scale anyway, but an interpolator before it sees larger actions too.
    is_resampled = design.scenario.resampling.decimation > 1
    sample_point, action_point = _point(samples), _point(actions if is_resampled else [])
    latency_cycles = design.stage.latency_cycles - _CONVERSION_CYCLES
    step_cycles = int(design.step_ns * design.scenario.fabric.clock_mhz / 1000) - _HANDOVER_CYCLES
    units = _units(fixed_layers(design, sample_point, action_point), latency_cycles, step_cycles)
    own_cycles = sum(unit.cycles for unit in units)
    hold_cycles = max(0, latency_cycles - own_cycles)
    rows = list(_registers(units))
    shared = {"design": design, "units": units, "sample_point": sample_point, "action_point": action_point}
    texts = {
        "controller.v": render(
            "verilog/controller.v", hold_cycles=hold_cycles, own_cycles=own_cycles, **shared
        ),
        "controller_layer.v": render("verilog/controller_layer.v"),
        "model.py": render("verilog/model.py", **shared),
        "registers.csv": "address,name,value,fraction_bits\n"
        + "".join("{:#07x},{},{},{}\n".format(*row) for row in rows),
    }
    for number, unit in enumerate(units, 1):
        if unit.layer.table is not None:
            texts[f"activation{number}.mem"] = "".join(
                f"{entry % 2**BITS:06x}\n" for entry in unit.layer.table
            )
    registers = [[address, value] for address, _, value, _ in rows]
    words = np.clip(np.floor(samples[:, 0] * 2.0**sample_point + 0.5), -(2**15), 2**15 - 1).astype(np.int64)
    answers = _answers(texts["model.py"], words, registers)
    within_range = np.clip(
        actions[:, 0], -(2.0 ** (PORT_BITS - 1 - action_point)), 2.0 ** (PORT_BITS - 1 - action_point)
    )
    controller = {
        "kind": "rtl",
        "sources": ["controller.v", "controller_layer.v"],
        "top": "controller",
        "model": "model.py",
        "sample_fraction_bits": sample_point,
        "action_fraction_bits": action_point,
        "registers": registers,
    }
    figures = {
        "latency_cycles": own_cycles + hold_cycles,
        "hold_cycles": hold_cycles,
        "multipliers": sum(unit.multipliers for unit in units),
        "largest_error": float(np.abs(answers * 2.0**-action_point - within_range).max()),
    }
    notes = ["No synthesis has confirmed that it meets the fabric's clock."]
    if own_cycles > latency_cycles:
        notes.append(
            f"It answers {own_cycles - latency_cycles} cycles later than the controller that it replaces."
        )
    texts |= {"samples.txt": lines_of(words), "actions.txt": lines_of(answers)}
    interval_cycles = max(unit.cycles for unit in units) + _HANDOVER_CYCLES
    too_slow = design.too_slow("the core", interval_cycles, "Raise fabric.clock_mhz")
    return Files(texts, controller, figures, notes, too_slow)


def _check(design: ExportDesign) -> None:
    weights = sum(layer.weights.size + layer.bias.size for layer in design.layers)
    obstacles = {
        "is a GRU": design.gru,
        "takes or gives several values at each step": design.sample_width > 1 or design.outputs > 1,
        "sums its outputs": design.delta_limit is not None,
        f"has over {_MOST_REGISTERS:,} weights": weights + design.window**2 * bool(design.normalization)
        > _MOST_REGISTERS,
        f"has over {_MOST_INPUTS:,} inputs to a layer": any(
            each.weights.shape[1] > _MOST_INPUTS for each in design.layers
        ),
    }
    if found := [reason for reason, holds in obstacles.items() if holds]:
        raise InputError(f"This controller {found[0]}, which the Verilog core cannot. Use --target aie or c.")


def _point(values: Floats | list[float]) -> int:
    """The fraction bits of a port that holds full scale, and these values."""
    return max(0, PORT_BITS - 1 - math.ceil(math.log2(np.abs(values).max(initial=1))))


def _units(layers: list[FixedLayer], latency_cycles: int, step_cycles: int) -> list[LayerUnit]:
    """With multipliers added where they save the most cycles, until the core keeps the rate and the latency."""
    sizes = [layer.weights.size + layer.bias.size for layer in layers]
    units = [LayerUnit(layer, sum(sizes[:number])) for number, layer in enumerate(layers)]
    while True:
        slowest = max(range(len(units)), key=lambda number: units[number].cycles)
        in_time = (
            units[slowest].cycles <= step_cycles and sum(unit.cycles for unit in units) <= latency_cycles
        )
        if in_time or units[slowest].cycles == _PIPELINE_CYCLES + 1:
            return units
        units[slowest] = replace(units[slowest], lanes=units[slowest].lanes + 1)


def _registers(units: list[LayerUnit]) -> Iterator[tuple[int, str, int, int]]:
    for unit in units:
        layer, address = unit.layer, 4 * unit.first_register
        for (row, column), value in np.ndenumerate(layer.weights):
            yield address, f"{layer.title} weight {row} {column}", int(value), layer.weight_fraction_bits
            address += 4
        for row, value in enumerate(layer.bias):
            yield address + 4 * row, f"{layer.title} bias {row}", int(value), layer.fraction_bits


def _answers(model: str, words: np.ndarray, registers: list[list[int]]) -> np.ndarray:
    """By the model that was just written, so that the arithmetic is stated only once."""
    names: dict[str, object] = {}
    exec(compile(model, "model.py", "exec"), names)
    answers = names["answers"]
    assert callable(answers)
    return np.asarray(answers(words, SimpleNamespace(registers=registers)))
