"""Error and DSP slices over a grid of formats, as in figures 4.2 and 4.3 of Lilius's thesis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from twin.models.fabric.hls import build_hls
from twin.models.fabric.hls_datapath import FormatError
from twin.models.fabric.hls_settings import HlsSettings
from twin.models.fabric.program import Reals
from twin.models.forward import forward
from twin.models.network import Floats, Network

_MOST_BITS = 32


class ScanPoint(NamedTuple):
    """Ordered by cost."""

    dsp_estimate: int
    bits: int
    mean_error: float
    integer_bits: int
    precision: str


@dataclass(frozen=True)
class Scan:
    integer_bits: Sequence[int]
    fraction_bits: Sequence[int]
    points: list[list[ScanPoint | None]]
    """By integer bits, then fraction bits. None where the format cannot hold the weights, or is too wide."""

    def map_of(self, quantity: str) -> Reals:
        return np.array([[getattr(point, quantity, np.nan) for point in row] for row in self.points], float)

    def cheapest(self, tolerance: float) -> ScanPoint | None:
        """With the fewest DSP slices, then the fewest bits, among those whose mean error is tolerated."""
        points = (point for row in self.points for point in row if point)
        return min((point for point in points if point.mean_error <= tolerance), default=None)


def scan_precision(
    network: Network,
    settings: HlsSettings,
    samples: Floats,
    integer_bits: Sequence[int],
    fraction_bits: Sequence[int],
) -> Scan:
    """The modes, the reuse and the layers that have types of their own stay as in `settings`."""
    exact = forward(network, samples)

    def point(integer: int, fraction: int) -> ScanPoint | None:
        if not 1 <= integer + fraction <= _MOST_BITS:
            return None
        varied = settings.model_copy(update={"bits": integer + fraction, "integer_bits": integer})
        try:
            core = build_hls(network, varied)
        except FormatError:
            return None
        error = float(np.abs(core.arithmetic.run(samples) - exact).mean())
        return ScanPoint(core.dsp, integer + fraction, error, integer, str(varied.default_format))

    return Scan(integer_bits, fraction_bits, [[point(i, f) for f in fraction_bits] for i in integer_bits])
