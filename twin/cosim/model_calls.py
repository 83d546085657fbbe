"""The source of the loop that runs the models' data functions between `plan` and `answer`.

It depends on the blocks and never on a number. Compiled, it keeps Python out of every turn. The same source also
runs as plain Python, for steps that are plain Python and for episodes too short to repay the compiler.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from twin.cosim import following
from twin.cosim.ledger import NONE, Ledger
from twin.engines.driver import compiling
from twin.engines.driver_source import REDUCERS, NumberedProbes, number_probes, write_probes
from twin.engines.record import Record
from twin.models.block import Block, Probe, Step
from twin.models.emitter import Emitter
from twin.models.jit import generated, is_compiled


class ModelCall(NamedTuple):
    step: Step | None
    probes: tuple[Probe, ...]
    draws: bool
    """It takes its noise from the Verilog generator."""


def runner(
    ledger: Ledger, record: Record, timed: list[Block], uniforms: NDArray[np.float32] | None, compile_it: bool
) -> Callable[[], int]:
    """A function that runs until Python is needed, and returns a status of following.py."""
    loop = record.loop
    blocks = [*loop.analogue, *timed]
    makers = [loop.maker_of_words_leaving(loop.latch), *loop.analogue[:-1]]
    makers += [loop.maker_of_words_entering(block.stages[0].name) for block in timed]
    inputs, outputs = tuple(map(loop.blank_word, makers)), tuple(map(loop.blank_word, blocks))
    calls = tuple(
        ModelCall(block.step, tuple(loop.probes(block)), block is loop.controller and uniforms is not None)
        for block in blocks
    )
    series = tuple(record.series[probe.name].values for call in calls for probe in call.probes)
    states = tuple(block.state for block in blocks)
    noise = np.zeros(0, np.float32) if uniforms is None else uniforms
    arguments = (ledger, states, inputs, outputs, series, noise)
    if compile_it and all(is_compiled(call.step) for call in calls):
        with compiling():
            return partial(entry_for(_compiled(calls, len(loop.analogue)), *arguments), *arguments)
    names = _NAMES | {name: entry_for(getattr(following, name), ledger) for name in ("plan", "answer")}
    names |= {name: reduce.py_func for name, reduce in REDUCERS.items()}  # type: ignore[attr-defined]
    for number, (call, *examples) in enumerate(zip(calls, states, inputs, outputs, strict=True)):
        names[f"step{number}"] = entry_for(call.step, examples[0], 0, *examples[1:])
    return partial(
        generated(_source(calls, len(loop.analogue)), "drive", names, lambda plain: plain), *arguments
    )


def entry_for(function: object, *examples: object) -> Callable[..., int]:
    """A kernel's machine code for such arguments. Working out their types in each call costs more than a step."""
    if is_compiled(function):
        function = function.compile(tuple(map(_type_of, examples)))  # type: ignore[attr-defined]
    assert callable(function)
    return function


def _type_of(example: object) -> numba.types.Type:
    """Every ledger has the same type, which takes numba longer to work out than a hundred turns take to simulate."""
    if not isinstance(example, Ledger):
        return numba.typeof(example)
    if not _ledger_type:
        _ledger_type.append(numba.typeof(example))
    return _ledger_type[0]


_ledger_type: list[numba.types.Type] = []
_NAMES: dict[str, object] = {"plan": following.plan, "answer": following.answer, "np": np, **REDUCERS}


@lru_cache(maxsize=64)
def _compiled(calls: tuple[ModelCall, ...], analogue: int) -> object:
    steps = {f"step{number}": call.step for number, call in enumerate(calls)}
    return generated(_source(calls, analogue), "drive", _NAMES | steps)


def _source(calls: tuple[ModelCall, ...], analogue: int) -> str:
    out = Emitter()
    with out.under("def drive(ledger, states, inputs, outputs, series, uniforms)"):
        out.add("calls, values, draws = ledger.calls, ledger.values, ledger.draws")
        with out.under("while True"):
            out.add("status = plan(ledger)")
            with out.under("for number in range(ledger.cursors[0]['calls'])"):
                _one_call(out, calls, analogue)
            with out.under(f"if status == {following.READY}"):
                out.add("status = answer(ledger)")
            with out.under(f"if status != {following.GO_ON}"):
                out.add("return status")
    return out.source


def _one_call(out: Emitter, calls: tuple[ModelCall, ...], analogue: int) -> None:
    """A turn of all the analogue blocks, or a step of one timed model."""
    probes = number_probes(call.probes for call in calls)
    out.add(
        "call = calls[number]",
        "model, turn, row, x_at, y_at = call['model'], call['turn'], call['row'], call['x_at'], call['y_at']",
    )
    with out.under(f"if model == {NONE}"):
        _copy_in(out, 0)
        for number, call in enumerate(calls[:analogue]):
            _step(out, call, number, f"outputs[{number - 1}]" if number else "inputs[0]", probes[number])
        _copy_out(out, analogue - 1)
    for number, call in enumerate(calls[analogue:], analogue):
        with out.under(f"elif model == {number - analogue}"):
            _copy_in(out, number)
            _step(out, call, number, f"inputs[{number}]", probes[number])
            _copy_out(out, number)
            out.add("values[y_at - 1] = values[x_at]")  # for the record, which has the sample too


def _step(out: Emitter, call: ModelCall, number: int, x: str, probes: NumberedProbes) -> None:
    if call.draws:
        with out.under("for index in range(len(uniforms) if row >= 0 else 0)"):
            out.add("uniforms[index] = draws[(row * len(uniforms) + index) % len(draws)]")
    out.add(f"x, y = {x}, outputs[{number}]", f"step{number}(states[{number}], turn, x, y)")
    if probes:
        with out.under("if row >= 0"):
            write_probes(out, probes, "row")


def _copy_in(out: Emitter, number: int) -> None:
    with out.under(f"for index in range(len(inputs[{number}]))"):
        out.add(f"inputs[{number}][index] = values[x_at + index]")


def _copy_out(out: Emitter, number: int) -> None:
    with out.under(f"for index in range(len(outputs[{number}]))"):
        out.add(f"values[y_at + index] = outputs[{number}][index]")
