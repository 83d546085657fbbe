"""A fault or a subclass may change a model, but Verilog would silently ignore it. That must never happen."""

from collections.abc import Callable, Collection
from dataclasses import replace

import numpy as np

from twin.cosim.failures import unsupported
from twin.faults.bit_errors import Impostors
from twin.models.actuators.llrf import Receiver
from twin.models.block import Block
from twin.models.loop import Loop, find_block
from twin.models.part import Part, Setup, resolved
from twin.models.timing import Stage


def attachment_of(setup: Setup, table: str) -> Callable[..., None] | None:
    """The part's attachment, unless it inherits one whose Verilog no longer does what its blocks do."""
    part: Part = getattr(setup.scenario, table)
    origin = next(
        each
        for each in type(part).__mro__
        if "attachment" in vars(each) or each.__module__.startswith("twin.")
    )
    if part.attachment and origin is not type(part):
        plain = origin.model_construct(**{name: getattr(part, name) for name in origin.model_fields})  # type: ignore[attr-defined]
        if origin.build is Part.build or not _are_alike(part.build(setup), plain.build(setup)):  # type: ignore[attr-defined]
            return None
    return resolved(part.attachment, None)


def _are_alike(one: object, other: object) -> bool:
    """Of blocks: the same timing, the same step and the same state."""
    if isinstance(one, Block) and isinstance(other, Block):
        return _are_alike((one.stages, one.step, one.state), (other.stages, other.step, other.state))
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_are_alike, one, other))
    return (
        np.array_equal(one, other)
        if isinstance(one, np.ndarray) and isinstance(other, np.ndarray)
        else one == other
    )


def refuse_faults_in_verilog(loop: Loop, setup: Setup, modelled_stages: Collection[str]) -> None:
    if fault := first_lost_fault(loop, setup, modelled_stages, sends_impostors="link" in modelled_stages):
        raise unsupported(f"{fault},", "which is Verilog")


def first_lost_fault(
    loop: Loop, setup: Setup, modelled_stages: Collection[str], sends_impostors: bool
) -> str:
    """The start of a sentence on a fault that changes a stage which is not modelled, or "" if there is none.

    A bench that `sends_impostors` plays the quanta of other bunches whose number a bit error has changed.
    """
    if not setup.scenario.faults:
        return ""
    healthy = _healthy_blocks(setup)
    if not (change := _change(healthy, loop.blocks, modelled_stages, sends_impostors)):
        return ""
    # Strike again, one fault at a time, to see which did it.
    fresh = {block.name: block for block in _healthy_blocks(setup)}
    blocks = [fresh.get(block.name, block) for block in loop.blocks]
    for name, fault in setup.scenario.faults.items():
        fault.apply(blocks, replace(setup))
        if own_change := _change(healthy, blocks, modelled_stages, sends_impostors):
            return f"faults.{name} {own_change}"
    return f"A fault {change}"


def refuse_faults_in_the_controller(loop: Loop, setup: Setup) -> None:
    """In the whole ring, where a core takes the place of that block's function and state."""
    if setup.scenario.faults:
        healthy, faulty = find_block(setup.scenario.controller.build(setup), "controller"), loop.controller
        if not _are_alike((healthy.step, healthy.state), (faulty.step, faulty.state)):
            raise unsupported("A fault", "changes the data of 'controller', which is Verilog")


def _healthy_blocks(setup: Setup) -> list[Block]:
    scenario = setup.scenario
    parts = ("link", "select", "scale", "gate", "resampling", "actuator")
    blocks = [block for part in parts for block in getattr(scenario, part).build(setup)]
    return [*blocks, *scenario.spy.build(setup, find_block(blocks, "controller").stages[-1].name)]


def _change(
    healthy: list[Block], faulty: list[Block], modelled_stages: Collection[str], sends_impostors: bool
) -> str:
    """The first change to a stage in Verilog, or to the function of its block. Its clock is the bench's."""
    for block in healthy:
        if block.name not in (each.name for each in faulty):
            continue
        other = find_block(faulty, block.name)
        if isinstance(other.state, Impostors) and sends_impostors:
            single = [replace(stage, emits=(1,)) for stage in other.stages if isinstance(stage, Stage)]
            other = replace(other, step=block.step, state=block.state, stages=single)
        stages = {stage.name: stage for stage in other.stages}
        for stage in block.stages:
            if stage.name not in modelled_stages:
                if other.step is not block.step or not _keeps_its_state(block, other):
                    return f"changes the data of '{block.name}'"
                if stage.name not in stages or replace(stages[stage.name], clock=stage.clock) != stage:
                    return f"changes the timing of '{stage.name}'"
    return ""


def _keeps_its_state(healthy: Block, faulty: Block) -> bool:
    """The bench takes its settings for the controller and for the LLRF's line from their states, faults and all."""
    is_read = faulty.name == "controller" or isinstance(faulty.state, Receiver)
    return is_read or _are_alike(healthy.state, faulty.state)
