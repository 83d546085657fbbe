"""The whole ring's loop: one frame a turn, from the hybrid over the link and the controller to the kickers."""

from dataclasses import replace

from twin.bunches.hybrid import Hybrid
from twin.bunches.kicker import BunchDac
from twin.bunches.lost_beats import lost_beats
from twin.controllers.none import NoFeedback
from twin.models.block import Block
from twin.models.bunches.frames import frame_controller, frame_stage
from twin.models.bunches.lanes import LANES, FrameWord, every
from twin.models.errors import InputError
from twin.models.graph import Graph
from twin.models.jit import inlined
from twin.models.loop import Loop, find_block
from twin.models.part import Setup
from twin.models.settings import Settings
from twin.models.simd import store
from twin.models.timing import Source, Stage
from twin.scenario import RingScenario

_SINGLE_BUNCH_KEYS = {
    "select": ("bunch", "channel", "more_channels"),
    "digitiser": ("filling_pattern",),
    "controller": ("location",),
    "scale": (),
    "gate": (),
    "resampling": (),
    "spy": (),
}
"""Keys that the whole ring has no use for. Where none is listed, that is all of the table's."""


def wire(scenario: RingScenario, setup: Setup) -> Loop:
    _refuse_what_serves_one_bunch(scenario)
    dac, hybrid = setup.table("actuator", BunchDac), setup.table("detector", Hybrid)
    beam = scenario.beam.build(setup)
    blocks = [*dac.analogue(setup), *beam, *hybrid.build(setup), *_readout(setup), *_controller(setup)]
    for insert in scenario.with_inserts(blocks, setup, scenario.blocks.values()):
        find_block(blocks, insert.after)
    blocks.append(dac.timed(_stages_of(blocks), setup))
    for fault in scenario.faults.values():
        fault.apply(blocks, setup)
    timed = next(number for number, block in enumerate(blocks) if block.stages)
    blocks[timed:timed] = lost_beats(Graph(_stages_of(blocks)), setup)
    return Loop(blocks, setup.turn_clock, setup.turns)


def delay_turns(setup: Setup) -> int:
    """From a bunch's sample to its kick, when nothing is late."""
    # A fault may have moved the clocks of a run's setup, but the taps and the DAC's edge were set before that.
    setup = replace(setup)
    controller = setup.scenario.controller
    own = [controller.stage(setup)] if hasattr(controller, "stage") else _stages_of(_controller(setup))
    blocks = [*_readout(setup), Block("controller", own)]
    inserted = [block for insert in setup.scenario.blocks.values() for block in insert.build(setup)]
    return setup.table("actuator", BunchDac).delay_turns(_stages_of([*blocks, *inserted]), setup)


def _readout(setup: Setup) -> list[Block]:
    """All beats of a turn cross the link. The first stands for the frame, and is the only one to go on."""
    scenario = setup.scenario
    digitiser = find_block(scenario.digitiser.build(setup), "digitiser")
    return [digitiser, *scenario.link.build(setup), Block("select", _stages_of(scenario.select.build(setup)))]


def _controller(setup: Setup) -> list[Block]:
    controller = setup.scenario.controller
    if isinstance(controller, NoFeedback):
        return [frame_controller(setup, frame_stage(setup, 1, setup.machine.harmonic_number), _rest, ())]
    if not getattr(controller, "frames", False):
        raise InputError(
            f"controller.kind = '{controller.kind}' serves one bunch. For the whole ring use 'bunch-fir', "
            "'bunch-network', 'rtl' or 'none'."
        )
    blocks: list[Block] = controller.build(setup)
    return blocks


@inlined
def _rest(state: tuple[()], turn: int, x: FrameWord, y: FrameWord) -> None:
    for block in range(0, len(y), LANES):
        store(y, block, every(0))


def _stages_of(blocks: list[Block]) -> list[Source | Stage]:
    return [stage for block in blocks for stage in block.stages]


def _refuse_what_serves_one_bunch(scenario: RingScenario) -> None:
    for name, keys in _SINGLE_BUNCH_KEYS.items():
        table: Settings = getattr(scenario, name)
        fields = type(table).model_fields
        for key in keys or fields:
            if getattr(table, key) != fields[key].default:
                raise InputError(
                    f"{name}.{key} = {getattr(table, key)!r} belongs to the loop of a single bunch, and would do "
                    "nothing in the whole ring's. Remove it."
                )
