"""Gain switching (thesis 6.2): lift the RF voltage, and with it the bunch over its threshold, at regular times."""

from typing import ClassVar

from pydantic import Field

from twin.controllers.proportional import SlewLimited, stage
from twin.models.actuators.llrf import Llrf
from twin.models.block import Block
from twin.models.errors import InputError
from twin.models.hardware.slow_feedback import FULL_SCALE, GainSwitch, registers, switch
from twin.models.part import Setup, register


@register("controller", "gain_switching")
class GainSwitching(SlewLimited):
    """Each period starts with the voltage raised. The slew limit sets the ramps."""

    open_loop: ClassVar[bool] = True
    amplitude_kv: float
    """How far the voltage is raised."""
    high_ms: float = Field(gt=0, le=1e6)
    """For how long."""
    period_ms: float = Field(gt=0, le=1e6)
    """From one rise to the next."""

    def build(self, setup: Setup) -> list[Block]:
        full_scale_kv = setup.table("actuator", Llrf).full_scale_kv
        if abs(self.amplitude_kv) > full_scale_kv:
            raise InputError(
                f"controller.amplitude_kv = {self.amplitude_kv:g}: the LLRF allows {full_scale_kv:g}. Lower it."
            )
        action_ms = self.turns_per_action * setup.machine.turn_s * 1e3
        high_actions, period_actions = round(self.high_ms / action_ms), round(self.period_ms / action_ms)
        if not 0 < high_actions < period_actions:
            raise InputError(
                f"controller.high_ms = {self.high_ms:g}: in whole actions of {action_ms:.3g} ms, the voltage would "
                f"never {'come down' if high_actions else 'go up'}. Give it from one action to one less than "
                f"controller.period_ms = {self.period_ms:g}."
            )
        core = GainSwitch(
            registers=registers(),
            level=min(round(self.amplitude_kv / full_scale_kv * FULL_SCALE), FULL_SCALE - 1),
            high_actions=high_actions,
            period_actions=period_actions,
            slew=self.slew_word(setup),
            samples_per_action=self.turns_per_action,
        )
        return [Block("controller", [stage(self, setup)], switch, core)]
