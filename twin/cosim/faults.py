"""A fault may change a model, but Verilog would silently ignore it. Such a fault is refused by name."""

from collections.abc import Collection
from dataclasses import replace

from twin.cosim.attachments import unsupported
from twin.faults.bit_errors import Impostors
from twin.models.block import Block
from twin.models.loop import Loop, find_block
from twin.models.part import Setup
from twin.models.timing import Stage


def refuse_faults_in_verilog(loop: Loop, setup: Setup, modelled_stages: Collection[str]) -> None:
    if not setup.scenario.faults:
        return
    healthy = _healthy_blocks(setup)
    if not (change := _change(healthy, loop.blocks, modelled_stages)):
        return
    # Strike again, one fault at a time, to see which did it.
    fresh = {block.name: block for block in _healthy_blocks(setup)}
    blocks = [fresh.get(block.name, block) for block in loop.blocks]
    for name, fault in setup.scenario.faults.items():
        fault.apply(blocks, replace(setup))
        if own_change := _change(healthy, blocks, modelled_stages):
            raise unsupported(f"faults.{name}", own_change)
    raise unsupported("A fault", change)


def _healthy_blocks(setup: Setup) -> list[Block]:
    scenario = setup.scenario
    parts = ("link", "select", "scale", "gate", "resampling", "actuator")
    blocks = [block for part in parts for block in getattr(scenario, part).build(setup)]
    return [*blocks, *scenario.spy.build(setup, find_block(blocks, "controller").stages[-1].name)]


def _change(healthy: list[Block], faulty: list[Block], modelled_stages: Collection[str]) -> str:
    """The first change to a stage in Verilog, or to the function of its block. Its clock is the bench's."""
    for block in healthy:
        other = find_block(faulty, block.name)
        if isinstance(other.state, Impostors) and "link" in modelled_stages:  # the bench sends those
            single = [replace(stage, emits=(1,)) for stage in other.stages if isinstance(stage, Stage)]
            other = replace(other, step=block.step, stages=single)
        stages = {stage.name: stage for stage in other.stages}
        for stage in block.stages:
            if stage.name not in modelled_stages:
                if other.step is not block.step:
                    return f"changes the data of '{block.name}', which is Verilog"
                if stage.name not in stages or replace(stages[stage.name], clock=stage.clock) != stage:
                    return f"changes the timing of '{stage.name}', which is Verilog"
    return ""
