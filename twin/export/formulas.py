"""An activation as a list of operations, taken from the kernel that computes it, so that exports round alike."""

import re
from dataclasses import dataclass

from twin.aie import operations as op
from twin.aie.kernels.activations import TABLE_ENTRIES, TABLE_RANGES, Method, activate, table_values
from twin.aie.program import Program
from twin.aie.vectors import Vector
from twin.export.rendering import literal
from twin.models.network import AnyActivation, Floats

_NAMES = {
    op.FLOAT_MUL: ("multiply", 2), op.FLOAT_MAC: ("multiply_add", 3), op.MAXIMUM: ("larger", 2),
    op.MINIMUM: ("smaller", 2), op.INVERSE: ("inverse", 1), op.INVERSE_ROOT: ("inverse_root", 1),
}  # fmt: skip


@dataclass(frozen=True)
class FormulaLine:
    result: str
    name: str
    """`multiply_add` takes the sum first."""
    operands: tuple[str, ...]
    """`x`, earlier results, or literals."""


@dataclass(frozen=True)
class Formula:
    name: str
    """Fit for a function."""
    title: str
    operations: tuple[FormulaLine, ...] = ()
    table: Floats | None = None
    """In place of operations: evenly spaced values from `-reach` to `reach`."""
    reach: float = 0.0

    @property
    def entries_per_unit(self) -> float:
        return (TABLE_ENTRIES - 1) / (2 * self.reach)


def formula_of(activation: AnyActivation, method: Method) -> Formula:
    name = re.sub(r"\W+", "_", str(activation)).strip("_")
    if isinstance(activation, str) and activation in TABLE_RANGES and method != "exact":
        if method == "polynomial":
            return formula_of("cubic_tanh" if activation == "tanh" else "cubic_sigmoid", method)
        return Formula(
            f"{name}_by_table", f"{name}, from a table", (), table_values(name), TABLE_RANGES[name]
        )
    k = Program()
    x = k.memory("x", 1).start
    activate(k, [Vector((x,), "float32")], activation, "exact")
    names = {cell: literal(value) for value, cell in k.constants.items()} | {x: "x"}
    operations = []
    for number, (_, (kind, result, _, first, *options)) in enumerate(k.body):
        operation, count = _NAMES[kind]
        operands = [names[cell] for cell in k.pool[first : first + count]]
        if kind == op.FLOAT_MAC:
            factor, other, total = operands
            operation, operands = "multiply_add", [total, factor, other]
            if other == literal(1):
                operation, operands = "subtract" if options[0] else "add", [total, factor]
        elif count == 2 and kind != op.FLOAT_MUL:
            operands.reverse()
        names[result] = f"t{number}"
        operations.append(FormulaLine(names[result], operation, tuple(operands)))
    return Formula(f"{name}_of", str(activation), tuple(operations))
