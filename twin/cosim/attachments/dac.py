"""The AD5541A, decoded from its SPI pins."""

from dataclasses import replace

from twin.cosim.description import Bench, Domain, LatchField, Role, TapPoint
from twin.cosim.firmware import TO_ACTUATOR, BundledTop
from twin.cosim.rig import Rig
from twin.models.actuators.dac import BITS, FRAME_CYCLES, Dac


def attach(firmware: BundledTop) -> None:
    rig, bench = firmware.rig, firmware.rig.bench
    dac = rig.setup.table("actuator", Dac)
    firmware.parameters["ACTUATOR_FIFO_DEPTH"] = dac.fifo_depth
    firmware.connect(actuator_frame=1, actuator_pins=3)
    domain = play_frames(rig, "actuator_frame")
    bench.use_falling_edges(domain.clk)
    tap_the_path(firmware, "level", "code", BITS, "kf_dac_path")
    latch = TapPoint(Role.LATCH, "actuator", port="kf_ad5541a_transmitter.cs_n")
    play_spi(bench, latch, "actuator_pins[2]", "actuator_pins[1]", "actuator_pins[0]", BITS, "actuator_pins")
    bench.latch_fields.append(LatchField(0, BITS, signed=False))


def tap_the_path(
    firmware: BundledTop, encoded: str, crossed: str, bits: int, module: str, fate: str = "0"
) -> None:
    """The entries of the encoder, the clock crossing and the transmitter, by the names of their streams."""
    rig, bench, path = firmware.rig, firmware.rig.bench, "dut.actuator."
    point, data = rig.entry("actuator.encoder"), f"^{TO_ACTUATOR.data}"
    bench.tap(point, "aclk", TO_ACTUATOR.moves, data, fate=fate, fill=f"{path}unused_encoder_fill")
    point, moves = (
        rig.entry("actuator.fifo", "kf_float_to_fixed.m_axis"),
        f"{path}{encoded}_valid && {path}{encoded}_ready",
    )
    bench.tap(point, "aclk", moves, path + encoded, bits, fill=f"{path}unused_crossing_fill")
    point, moves = (
        rig.entry("actuator", f"{module}.crossing.m_axis"),
        f"{path}{crossed}_valid && {path}{crossed}_ready",
    )
    bench.tap(point, "actuator_clk", moves, path + crossed, bits)


def play_frames(rig: Rig, marker: str) -> Domain:
    """The DAC's clock, and on the wire `marker` the edge on which each frame starts."""
    dac = rig.setup.table("actuator", Dac)
    domain = rig.bench.clock("actuator_clk", dac.clock(rig.setup))
    table = rig.bench.table([FRAME_CYCLES, dac.frame_phase])
    rig.bench.place("kf_bench_marker", "frames", {"TABLE": table}, clk=domain.clk, marker=marker)
    return domain


def play_spi(bench: Bench, latch: TapPoint, sclk: str, cs_n: str, din: str, bits: int, name: str) -> None:
    miscounted = bench.notice(lambda _, found: f"{name}: chip select rose after {found} bits, not {bits}")
    bench.wires(spi_word=bits)
    parameters = {"BITS": bits, "MISCOUNTED": miscounted}
    bench.place("kf_bench_spi", "dac", parameters, sclk=sclk, cs_n=cs_n, din=din, word="spi_word")
    bench.tap(replace(latch, words=1), cs_n, "1'b1", "spi_word", bits)
