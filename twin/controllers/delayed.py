"""Delayed feedback, thesis eq. 6.2 and 6.3, after Evain et al., Nature Physics 15, 635 (2019)."""

from pydantic import Field

from twin.controllers.proportional import LowPassFeedback
from twin.models.block import Block
from twin.models.part import Setup, register


@register("controller", "delayed")
class DelayedFeedback(LowPassFeedback):
    """Modulates in proportion to the change of the low-passed power since some time ago."""

    delay_us: float = Field(gt=0, le=1e6)
    """Rounded to whole actions, and at least one."""

    def build(self, setup: Setup) -> list[Block]:
        action_s = self.turns_per_action * setup.machine.turn_s
        return self.feedback(setup, 0, max(1, round(self.delay_us * 1e-6 / action_s)))
