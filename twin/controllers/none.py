"""No feedback: samples are recorded, and every action is zero."""

from twin.models.block import Block, Word
from twin.models.jit import inlined
from twin.models.part import Controller, Setup, register
from twin.models.timing import fifo


@register("controller", "none")
class NoFeedback(Controller):
    """The free beam."""

    def build(self, setup: Setup) -> list[Block]:
        return [Block("controller", [fifo("controller", setup.fabric_clock, 2)], _rest)]


@inlined
def _rest(state: tuple[()], turn: int, x: Word, y: Word) -> None:
    y[0] = 0.0
