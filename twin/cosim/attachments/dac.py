"""The AD5541A, decoded from its SPI pins."""

import numpy as np

from twin.cosim.attachments import ActuatorAttachment
from twin.models.actuators.dac import FULL_SCALE, Dac
from twin.models.loop import Loop
from twin.models.part import Setup


def attach(loop: Loop, setup: Setup) -> ActuatorAttachment:
    dac = setup.table("actuator", Dac)
    return ActuatorAttachment(
        parameters={"ACTUATOR_FIFO_DEPTH": dac.fifo_depth},
        files={"actuator": [dac.frame_phase]},
        ports={
            "actuator.encoder": "kf_float_to_fixed.m_axis",
            "actuator.fifo": "kf_dac_path.crossing.m_axis",
            "actuator": "kf_ad5541a_transmitter.cs_n",
        },
        clock=dac.clock(setup),
        decode=lambda code: np.array([code - FULL_SCALE], np.float64),
    )
