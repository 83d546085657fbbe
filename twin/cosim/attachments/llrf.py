"""The LLRF, as its receiver decodes the serial line."""

from dataclasses import dataclass

import numpy as np

from twin.cosim.attachments import MOST_WINDOWS, NEVER, ActuatorAttachment, unsupported
from twin.models.actuators.llrf import (
    AMPLITUDE_BITS,
    DATA_BITS,
    PHASE_BITS,
    WORD_BITS,
    Llrf,
    Receiver,
    Transmitter,
    signed,
)
from twin.models.block import Word
from twin.models.loop import Loop, find_block
from twin.models.part import Setup


def attach(loop: Loop, setup: Setup) -> ActuatorAttachment:
    llrf = setup.table("actuator", Llrf)
    transmitter, receiver = find_block(loop.blocks, "transmitter").state, loop.actuator.state
    assert isinstance(transmitter, Transmitter) and isinstance(receiver, Receiver)
    if len(receiver.flips) > MOST_WINDOWS:
        raise unsupported(
            f"A fault in {len(receiver.flips)} of the LLRF's words",
            f"is more than the bench's {MOST_WINDOWS}",
        )
    if (receiver.flips[:, 1] >> (WORD_BITS - 1)).any():
        raise unsupported("A fault in the LLRF's start bit", "would make timing depend on data")
    actions = 2 if transmitter.phase_index == 1 else 1
    parameters = {
        "ACTIONS": actions,
        "MOVES_PHASE": transmitter.phase_index == 0,
        "KEEP_EVERY": llrf.keep_every,
    }
    line = _Line()
    return ActuatorAttachment(
        defines={
            "KF_ACTUATOR": "kf_llrf_path",
            "KF_ACTUATOR_PARAMETERS": "".join(f",.{name}({value:d})" for name, value in parameters.items()),
            "KF_BENCH_ACTUATOR": "kf_bench_llrf",
        },
        parameters={"ACTUATOR_FIFO_DEPTH": llrf.fifo_depth, "ACTUATOR_ACTIONS": actions},
        files={"actuator": [llrf.bit_cycles_per_word, *receiver.flips.ravel().tolist(), NEVER]},
        ports={
            "actuator.encoder": "kf_float_to_fixed.m_axis",
            "actuator.fifo": "kf_llrf_path.crossing.m_axis",
            "actuator": "kf_llrf_transmitter.line",
        },
        clock=llrf.bit_clock(setup),
        decode=line.decode,
        outcome=lambda: {"parity_errors": line.errors},
    )


@dataclass
class _Line:
    errors: int = 0

    def decode(self, flagged_offsets: int) -> Word:
        self.errors += flagged_offsets >> DATA_BITS
        amplitude = signed(flagged_offsets >> PHASE_BITS, AMPLITUDE_BITS)
        return np.array([amplitude, signed(flagged_offsets, PHASE_BITS)], np.float64)
