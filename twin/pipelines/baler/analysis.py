"""What an encoder saves of a link, and what that costs in accuracy."""

import numpy as np

from twin.formatting import Summary
from twin.models.clock import FS_PER_S
from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_cost import ESTIMATE_NOTE
from twin.models.forward import forward
from twin.models.hardware.kapture import BITS, MID_CODE
from twin.models.network import Floats
from twin.pipelines.baler import CODES, SAMPLES, Baler
from twin.results.analysis import Analysis
from twin.results.criteria import Criteria, Reading
from twin.results.page import Section
from twin.results.running import Run
from twin.scenario import Scenario

_MOST_VECTORS = 2**16
"""Only so many are decoded."""


class BalerAnalysis(Analysis):
    def summary(self, run: Run) -> Summary:
        baler, clock_mhz = run.setup.table("pipeline", Baler), run.setup.fabric.clock_mhz
        autoencoder = baler.autoencoder(run.setup)
        core = build_hls(autoencoder.encoder, baler)
        sent, decoded = sent_and_decoded(run)
        in_floats = forward(autoencoder.decoder, forward(autoencoder.encoder, sent))
        offered_per_s = float(FS_PER_S / run.record.loop.turn_clock.period_fs)
        capacity_per_s = 1e6 * clock_mhz / core.interval_cycles(clock_mhz)
        raw_bits, code_bits = SAMPLES * BITS, CODES * baler.formats("code").result.bits
        summary = {
            "multiplications": core.multiplications,
            "dsp_estimate": core.dsp,
            "compression_ratio": raw_bits / code_bits,
            "compression_ratio_in_values": SAMPLES / CODES,
            "signal_rms_lsb": _rms_lsb(sent),
            "reconstruction_rms_lsb": _rms_lsb(decoded - sent),
            "float_reconstruction_rms_lsb": _rms_lsb(in_floats - sent),
            "principal_components_rms_lsb": _rms_lsb(_projected(sent, baler.data(run.setup).training) - sent),
            "offered_per_s": offered_per_s,
            "throughput_per_s": capacity_per_s,
            "raw_mbit_per_s": offered_per_s * raw_bits / 1e6,
            "freed_mbit_per_s": min(offered_per_s, capacity_per_s) * (raw_bits - code_bits) / 1e6,
            "most_bunches": int(baler.bunches * capacity_per_s / offered_per_s),
            "note": ESTIMATE_NOTE,
        }
        if offered_per_s > capacity_per_s:
            summary["advice"] = [
                f"The encoder takes {capacity_per_s:,.0f} vectors a second, but {baler.bunches} bunches give "
                f"{offered_per_s:,.0f}. It keeps up with {summary['most_bunches']} bunches."
            ]
        return summary

    def sections(self, run: Run) -> list[Section]:
        from twin.pipelines.baler import report

        return report.sections(run)


class BalerCriteria(Criteria):
    def scope(self, scenario: Scenario) -> tuple[str, str]:
        return (
            "the stream through the encoder, and its codes",
            "what a synthesis makes of its cycles and size",
        )

    def outcome(self, run: Run) -> str:
        summary = run.summary
        return (
            f"The codes are {summary['compression_ratio']:.3g} times smaller than the samples, and decode to within "
            f"{summary['reconstruction_rms_lsb']:.0f} LSB rms of a signal of {summary['signal_rms_lsb']:,.0f}."
        )

    def readings(self, run: Run) -> list[Reading]:
        return [
            Reading("Freed on the link", run.summary["freed_mbit_per_s"], "Mbit/s"),
            Reading("Estimated DSP slices", run.summary["dsp_estimate"]),
            *super().readings(run),
        ]


def sent_and_decoded(run: Run) -> tuple[Floats, Floats]:
    """The vectors that reached the encoder, and what the receiver's floating-point decoder makes of the codes."""
    baler = run.setup.table("pipeline", Baler)
    vectors = baler.data(run.setup).streamed
    decoded = forward(baler.autoencoder(run.setup).decoder, run.action[:_MOST_VECTORS])
    return vectors[run.turn[:_MOST_VECTORS] % len(vectors)], decoded


def _projected(vectors: Floats, training: Floats) -> Floats:
    """The best that a linear code of the same length can do."""
    mean = training.mean(axis=0)
    axes = np.linalg.eigh(np.cov(training.T))[1][:, -CODES:]
    projected: Floats = (vectors - mean) @ axes @ axes.T + mean
    return projected


def _rms_lsb(values: Floats) -> float:
    return float(MID_CODE * np.sqrt(np.mean(np.square(values, dtype=float))))
