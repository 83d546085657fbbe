"""The graph that the twin times for a design, and for each of its kernels the template that mirrors it in C++."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from twin.aie import loop
from twin.aie.dense_stage import dense_stage
from twin.aie.graph import Graph, Kernel
from twin.aie.hardware import FLOAT_LANES
from twin.aie.kernels import signal
from twin.aie.kernels.dense import pad_to
from twin.aie.kernels.links import padded
from twin.controllers.fir import FirFilter
from twin.controllers.linear import Linear
from twin.controllers.mlp import Mlp
from twin.export.design import ExportDesign
from twin.export.formulas import Formula, formula_of
from twin.models import network as n
from twin.models.errors import InputError


@dataclass(frozen=True)
class Recipe:
    template: str
    values: Mapping[str, object]
    formula: Formula | None = None
    parameters: dict[str, np.ndarray] = field(default_factory=dict)
    """Floats that the twin's kernel lacks, or lays out otherwise."""


def deployed_layers(design: ExportDesign) -> tuple[n.Dense, ...]:
    """Padded with zeros to `deployed_widths`, so that a larger network can be uploaded later."""
    controller = design.scenario.controller
    widths = [
        design.gru.hidden if design.gru else design.window,
        *(len(layer.bias) for layer in design.layers),
    ]
    if isinstance(controller, Mlp):
        for number, width in enumerate(controller.deployed_widths[: len(widths) - 1]):
            widths[number] = max(widths[number], width)
    return tuple(
        replace(
            layer,
            weights=np.pad(
                layer.weights, [(0, rows - len(layer.bias)), (0, columns - layer.weights.shape[1])]
            ),
            bias=np.pad(layer.bias, (0, rows - len(layer.bias))),
            name=f"layer{number}",
        )
        for number, (layer, columns, rows) in enumerate(
            zip(design.layers, widths, widths[1:], strict=False), 1
        )
    )


def modelled_graph(design: ExportDesign, layers: tuple[n.Dense, ...]) -> Graph:
    controller, settings = design.scenario.controller, design.aie
    if isinstance(controller, Linear):
        return controller.graph(settings)
    if isinstance(controller, FirFilter) and design.coefficients is not None:
        values = np.pad(design.coefficients, (0, padded(controller.taps, FLOAT_LANES) - design.window))
        return loop.filter_graph(signal.fir(controller.taps), settings, values=values)
    for key, refused, instead in (
        ("link", "buffer", "cascade"),
        ("dense", "rows", "columns"),
        ("gru", "hybrid", "columns"),
    ):
        if getattr(settings, key) == refused and (design.gru or key != "gru"):
            raise InputError(
                f"aie.{key} = '{refused}' is timed for comparison, but not exported. Set it to '{instead}'."
            )
    if design.gru:
        network = n.Network((replace(design.gru, name="gru"), *layers), design.normalization)
        return loop.recurrent_policy_graph(network, settings)
    normalization = design.normalization
    if normalization:
        room = (0, layers[0].weights.shape[1] - design.window)
        mean, factor = np.pad(normalization.mean, room), np.pad(normalization.inverse_deviation, room)
        normalization = n.Normalization(mean, factor, normalization.limit)
    return loop.policy_graph(n.Network(layers, normalization), settings)


def recipes(
    design: ExportDesign, layers: tuple[n.Dense, ...], graph: Graph
) -> Iterator[tuple[Kernel, Recipe]]:
    window = layers[0].weights.shape[1] if layers and not (design.gru or design.states) else design.window
    parts = _dense_recipes(design, layers, graph, 0 if design.gru else padded(window, FLOAT_LANES))
    shared = {"window": window, "sample_width": design.sample_width}
    for kernel in graph.kernels:
        if design.states:
            yield kernel, Recipe("state_space", {**shared, "states": design.states})
        elif kernel.kind == "fir":
            taps = len(kernel.values["coefficients"])
            yield kernel, Recipe("filter", {**shared, "taps": taps, "design": design})
        elif kernel.kind == "shift":
            yield kernel, Recipe("shift_register", shared)
        elif kernel.kind == "elementwise":
            yield kernel, _normalizing(design, kernel, window)
        elif kernel.kind == "dense":
            yield kernel, next(parts)
        elif kernel.kind == "noise":
            yield kernel, _output(design, shared)
        else:
            yield kernel, _gru_recipe(design, kernel)


def _output(design: ExportDesign, shared: Mapping[str, object]) -> Recipe:
    """The limits are a run-time parameter, since a trainer needs the network's outputs unclipped."""
    values = {
        **shared,
        "outputs": design.outputs,
        "noise_scale": (12 / signal.DRAWS) ** 0.5,
        "clips": bool(design.limits),
        "delta_limit": design.delta_limit,
        "gain": design.gain,
    }
    return Recipe(
        "output", values, parameters={"limits": np.concatenate(design.limits)} if design.limits else {}
    )


def _normalizing(design: ExportDesign, kernel: Kernel, window: int) -> Recipe:
    normal = design.normalization
    assert normal
    if "chain" in kernel.program.ports:
        raise InputError(f"A normalisation of {window} values needs several tiles. Export it as c.")
    rows = np.array(np.broadcast_arrays(normal.mean, normal.inverse_deviation, normal.limit), np.float32)
    constants = pad_to(np.pad(rows, ((0, 0), (0, window - design.window))), 1, FLOAT_LANES).ravel()
    return Recipe(
        "normalize", {"window": window, "carries": not design.gru}, parameters={"constants": constants}
    )


def _dense_recipes(
    design: ExportDesign, layers: tuple[n.Dense, ...], graph: Graph, carried: int
) -> Iterator[Recipe]:
    """The messages are those that `twin.aie.stages.add_stage` lays out."""
    for number, layer in enumerate(layers):
        stage = dense_stage(layer, design.aie, graph.hardware, number)
        offset, earlier = carried if number or design.normalization else 0, carried
        for part, following in zip(stage.parts, [*stage.parts[1:], None], strict=True):
            unfinished = bool(following and following.resumes)
            formula = (
                None if unfinished or layer.activation == "linear" else formula_of(layer.activation, "exact")
            )
            values = {
                "rows": part.outputs,
                "columns": part.needs,
                "count": offset + stage.inputs,
                "offset": offset,
                "earlier": earlier,
                "resumes": part.resumes,
                "unfinished": unfinished,
                "final": not following,
                "accumulators": design.aie.accumulators,
            }
            yield Recipe("dense", values, formula)
            earlier += 0 if unfinished else part.outputs


def _gru_recipe(design: ExportDesign, kernel: Kernel) -> Recipe:
    gru, by_rows, ports = design.gru, design.aie.gru_by_rows, kernel.program.ports
    assert gru
    shared = {"by_rows": by_rows, "hidden": gru.hidden, "keeps_state": gru.update_keeps_state}
    if kernel.kind == "gate":
        formula = formula_of("tanh" if kernel.name.startswith("gru c") else "sigmoid", design.aie.activations)
        return Recipe("gru_gate", {**shared, "rows_here": len(kernel.values["bias"])}, formula)
    if kernel.kind == "product":
        columns = gru.hidden if "h" in ports else design.window
        rows = len(kernel.values["weights"]) // padded(columns, 4 if by_rows else 1)
        reset = "none" if "r" not in ports else "before" if gru.candidate_hidden_bias is None else "after"
        return Recipe("gru_product", {**shared, "columns": columns, "rows_here": rows, "reset": reset})
    return Recipe(f"gru_{kernel.kind}", shared)
