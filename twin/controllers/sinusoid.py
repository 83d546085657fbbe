"""Open-loop modulation from direct digital synthesisers (thesis table 6.1 and figure 6.7)."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from twin.controllers.proportional import stage
from twin.models.actuators.llrf import Llrf, Modulator
from twin.models.block import Block
from twin.models.errors import InputError
from twin.models.hardware.slow_feedback import (
    FULL_SCALE,
    PHASE_BITS,
    SINE_TABLE,
    Synthesiser,
    registers,
    synthesise,
)
from twin.models.part import Setup, register


@register("controller", "sinusoid")
class Sinusoid(Modulator):
    """Modulates the RF amplitude, the phase or both, whatever the beam does."""

    attachment = "twin.cosim.attachments.proportional:attach"

    drives_both: ClassVar[bool] = True
    open_loop: ClassVar[bool] = True
    amplitude_kv: float = Field(0.0, ge=0)
    """Peak of the amplitude modulation."""
    phase_deg: float = Field(0.0, ge=0)
    """Peak of the phase modulation."""
    frequency_khz: float = Field(gt=0)
    """Of both."""

    @property
    def actions(self) -> int:
        return 2

    def build(self, setup: Setup) -> list[Block]:
        llrf = setup.table("actuator", Llrf)
        action_khz = 1e-3 / (self.turns_per_action * setup.machine.turn_s)
        limits = {
            "amplitude_kv": llrf.full_scale_kv,
            "phase_deg": llrf.phase_swing_deg / 2,
            "frequency_khz": action_khz / 2,
        }
        for key, limit in limits.items():
            if getattr(self, key) > limit:
                raise InputError(
                    f"controller.{key} = {getattr(self, key):g}: the LLRF allows {limit:g}. Lower it."
                )
        shares = self.amplitude_kv / limits["amplitude_kv"], self.phase_deg / limits["phase_deg"]
        core = Synthesiser(
            phases=np.zeros(2, np.int64),
            increments=np.full(2, round(self.frequency_khz / action_khz * 2**PHASE_BITS)),
            amplitudes=np.array([round(share * FULL_SCALE) for share in shares]),
            table=SINE_TABLE,
            registers=registers(),
            samples_per_action=self.turns_per_action,
        )
        return [Block("controller", [stage(self, setup)], synthesise, core, width=2)]
