"""The LLRF, as its receiver decodes the serial line."""

from dataclasses import replace

from twin.cosim.attachments.dac import tap_the_path
from twin.cosim.description import NEVER, Kept, LatchField, Role, TapPoint
from twin.cosim.failures import unsupported
from twin.cosim.firmware import BundledTop
from twin.cosim.rig import Rig
from twin.models.actuators.llrf import (
    AMPLITUDE_BITS,
    DATA_BITS,
    PHASE_BITS,
    WORD_BITS,
    Llrf,
    Receiver,
    Transmitter,
)
from twin.models.loop import find_block


def attach(firmware: BundledTop) -> None:
    rig = firmware.rig
    llrf, transmitter = (
        rig.setup.table("actuator", Llrf),
        find_block(rig.loop.blocks, "transmitter").state,
    )
    assert isinstance(transmitter, Transmitter)
    actions = 2 if transmitter.phase_index == 1 else 1
    parameters = {
        "ACTIONS": actions,
        "MOVES_PHASE": transmitter.phase_index == 0,
        "KEEP_EVERY": llrf.keep_every,
    }
    firmware.defines["KF_ACTUATOR"] = "kf_llrf_path"
    firmware.defines["KF_ACTUATOR_PARAMETERS"] = "".join(
        f",.{name}({value:d})" for name, value in parameters.items()
    )
    firmware.parameters |= {"ACTUATOR_FIFO_DEPTH": llrf.fifo_depth, "ACTUATOR_ACTIONS": actions}
    firmware.connect(actuator_frame=1, actuator_pins=3)
    tap_the_path(
        firmware, "codes", "word", DATA_BITS, "kf_llrf_path", "dut.actuator.keep ? `KF_ENTERS : `KF_ABSORBED"
    )
    play(
        rig,
        TapPoint(Role.LATCH, "actuator", port="kf_llrf_transmitter.line"),
        "actuator_pins[0]",
        "actuator_frame",
    )


def play(rig: Rig, latch: TapPoint, line: str, ready_toggle: str) -> None:
    bench, llrf, receiver = rig.bench, rig.setup.table("actuator", Llrf), rig.loop.actuator.state
    assert isinstance(receiver, Receiver)
    if (receiver.flips[:, 1] >> (WORD_BITS - 1)).any():
        raise unsupported("A fault in the LLRF's start bit", "would make timing depend on data")
    errors = 0

    def count_errors(kept: Kept) -> None:
        nonlocal errors
        errors += int((kept.words >> DATA_BITS).sum())
        if latch.listener:
            latch.listener(kept)

    domain = bench.clock("actuator_clk", llrf.bit_clock(rig.setup))
    table = bench.table([llrf.bit_cycles_per_word, *receiver.flips.ravel().tolist(), NEVER])
    bench.wires(llrf_word=DATA_BITS + 1, llrf_complete=1)
    ports = {"line": line, "ready_toggle": ready_toggle, "complete": "llrf_complete", "word": "llrf_word"}
    bench.place("kf_bench_llrf", "llrf", {"TABLE": table}, clk=domain.clk, **ports)
    bench.tap(
        replace(latch, words=1, listener=count_errors),
        domain.clk,
        "llrf_complete",
        "llrf_word",
        DATA_BITS + 1,
    )
    bench.latch_fields += [LatchField(PHASE_BITS, AMPLITUDE_BITS, True), LatchField(0, PHASE_BITS, True)]
    rig.outcomes.append(lambda: {"parity_errors": errors})
