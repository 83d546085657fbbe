"""The blocks of one episode, wired up: what an engine is given to run."""

from dataclasses import dataclass, field

from twin.models.block import Block, Probe
from twin.models.clock import Clock
from twin.models.errors import InputError, suggest
from twin.models.graph import Graph
from twin.models.timing import Source


@dataclass
class Loop:
    """Analogue blocks, then timed ones. The first branch to end is the loop's; others only record.

    The block named "controller" defines the steps. A pipeline without a beam is a loop with no feedback.
    """

    blocks: list[Block]
    turn_clock: Clock
    """Edge n is the instant at which turn n is sampled."""
    turns: int
    actions: int = 1
    graph: Graph = field(init=False)

    def __post_init__(self) -> None:
        self.graph = Graph([stage for block in self.blocks for stage in block.stages])
        self.analogue = [block for block in self.blocks if not block.stages]
        self.processing = {
            block.stages[0].name: block
            for block in self.blocks
            if block.stages and block.step and not isinstance(block.stages[0], Source)
        }
        """Timed blocks that have a data function, by the name of their first stage."""
        self.stepped = [*self.analogue, *self.processing.values()]
        self.controller = find_block(self.blocks, "controller")
        if self.controller.step is None or not self.controller.stages:
            raise InputError("The block 'controller' needs both stages and a step function.")
        self.latch = self.graph.nodes[self.graph.ends[0]].name
        """The stage that words leave on their latch edge."""
        self.actuator = {stage.name: block for block in self.blocks for stage in block.stages}[self.latch]
        self.recorder = self.graph.nodes[self.graph.ends[1]].name if self.graph.ends[1:] else None
        """The stage that the trainer's records leave."""

    def probes(self, block: Block) -> list[Probe]:
        if block is not self.controller:
            return list(block.probes)
        sample = Probe("sample", "full scale", of_input=True)
        return [sample, Probe("action", "full scale", columns=self.actions), *block.probes]

    def maker_of_words_leaving(self, stage: str) -> Block | None:
        """The block whose words these are, or None for the source's, which the analogue blocks make."""
        number = self.graph.index[stage]
        while (name := self.graph.nodes[number].name) not in self.processing:
            if not self.graph.feeders[number]:
                return None
            number = self.graph.feeders[number][0]
        return self.processing[name]

    def maker_of_words_entering(self, stage: str) -> Block | None:
        feeder = self.graph.feeders[self.graph.index[stage]][0]
        return self.maker_of_words_leaving(self.graph.nodes[feeder].name)

    @property
    def latched_width(self) -> int:
        return self.width_of(self.maker_of_words_leaving(self.latch))

    def width_of(self, maker: Block | None) -> int:
        return maker.width if maker else self.analogue[-1].width if self.analogue else 1

    def most_words(self, block: Block) -> int:
        """An upper bound on how many words a block makes in the episode."""
        if not block.stages:
            return self.turns
        source, *stages = self.graph.path_to(block.stages[0].name)
        items, other_bunches = self.turns, source.beats > 1
        for stage in stages:
            items, other_bunches = (
                min(items, stage.most_items or items),
                other_bunches and not stage.watched_only,
            )
            if len(stage.emits) == 1 or other_bunches:
                items *= max(stage.emits)
            else:
                cycles, rest = divmod(items, len(stage.emits))
                items = cycles * sum(stage.emits) + sum(stage.emits[:rest])
        return items

    def prepare(self, first_turn: int, turns: int) -> None:
        for block in self.blocks:
            if block.prepare:
                block.prepare(first_turn, turns)


def find_block(blocks: list[Block], name: str) -> Block:
    for block in blocks:
        if block.name == name:
            return block
    raise InputError(f"The loop has no block named '{name}'. {suggest(name, (each.name for each in blocks))}")
