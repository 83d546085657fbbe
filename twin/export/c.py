"""One portable C file, with the float32 arithmetic of the twin's own controller."""

from twin.export.design import ExportDesign
from twin.export.formulas import formula_of
from twin.export.rendering import Files, lines_of, render

_EXPRESSIONS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "multiply_add": "{} + {} * {}",
    "larger": "larger({}, {})",
    "smaller": "smaller({}, {})",
    "inverse": "1.0f / {}",
    "inverse_root": "1.0f / sqrtf({})",
}


def files_of(design: ExportDesign) -> Files:
    formulas = [formula_of(layer.activation, "exact") for layer in design.layers]
    gates = [formula_of(name, design.aie.activations) for name in ("sigmoid", "tanh")] if design.gru else []
    source = render(
        "c/controller.c",
        design=design,
        formulas=formulas,
        gates=gates,
        functions={each.name: each for each in (*gates, *formulas) if each.title != "linear"}.values(),
        expressions=_EXPRESSIONS,
    )
    (samples, actions), stage = design.test_vectors(), design.stage
    timing = {
        "latency_cycles": stage.latency_cycles,
        "interval_cycles": max(stage.intervals),
        "capacity": stage.capacity,
    }
    return Files(
        {"controller.c": source, "samples.txt": lines_of(samples), "actions.txt": lines_of(actions)},
        {"kind": "c", "source": "controller.c", **design.action_keys, **timing},
        notes=[
            "Its scenario assumes the AI Engine's timing. Put in controller.latency_cycles as you measure it."
        ],
        too_slow=design.too_slow_on_the_array(),
    )
