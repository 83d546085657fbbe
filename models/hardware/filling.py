"""The filling-pattern monitor, and the virtual top-up that it makes possible (thesis 6.1.4)."""

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.hardware.kapture import BITS, CHANNELS, MID_CODE, Kapture, bunch_codes
from twin.models.part import Setup

SUM_BITS = 32
MOST_TURNS = 1 << (SUM_BITS - BITS)
"""So many 12-bit codes always fit into a sum."""
_TURNS_PER_READING = 256
# The optical monitor's photons from the fullest bunch in one reading.
_PHOTONS = 1e6


class FillingMonitor:
    """Sums one channel's raw codes per bunch over a number of turns, then publishes the sums and starts again."""

    def __init__(self, buckets: int, channel: int, turns: int) -> None:
        if not (1 <= turns <= MOST_TURNS and 0 <= channel < CHANNELS):
            raise InputError(
                f"The filling monitor got channel {channel} and {turns} turns. "
                f"Use a channel below {CHANNELS}, and 1 to {MOST_TURNS} turns."
            )
        self._channel, self._turns, self._seen = channel, turns, 0
        self._running = np.zeros(buckets, np.int64)
        self.sums = np.zeros(buckets, np.int64)
        """The last complete reading."""
        self.readings = 0

    def add_turn(self, codes: NDArray[np.int64]) -> None:
        """Take one turn's codes, by bunch and channel."""
        self._running[: len(codes)] += codes[:, self._channel]
        self._seen += 1
        if self._seen == self._turns:
            self.sums, self._running = self._running, np.zeros_like(self._running)
            self._seen = 0
            self.readings += 1

    @property
    def heights(self) -> NDArray[np.float64]:
        """Each bunch's mean pulse height, in codes."""
        return self.sums / self._turns - MID_CODE


def bunch_offset(heights: NDArray[np.float64], currents: NDArray[np.float64]) -> int:
    """The roll that takes the digitiser's bunch numbers to the optical monitor's. A notch in the train fixes it."""
    # The cross-correlation of the steps from bunch to bunch, which the two monitors' responses leave in place.
    optical, digitised = (np.fft.rfft(each - np.roll(each, 1)) for each in (currents, heights))
    return int(np.fft.irfft(optical * digitised.conj(), len(heights)).argmax())


def nearest_bunch(setup: Setup, currents_ma: NDArray[np.float64], target_ma: float) -> int:
    """The streamed bunch that the two monitors together find nearest to a current."""
    generator = setup.generator("filling")
    digitiser = setup.table("digitiser", Kapture)
    photons_per_ma = _PHOTONS / currents_ma.max()
    optical_ma = (
        np.roll(generator.poisson(currents_ma * photons_per_ma), generator.integers(len(currents_ma)))
        / photons_per_ma
    )
    monitor = FillingMonitor(len(currents_ma), setup.scenario.select.channel, _TURNS_PER_READING)
    # Coherent radiation grows with the square of the charge, and bursts.
    steady = (currents_ma / currents_ma.max()) ** 2
    fullest_codes = MID_CODE + MID_CODE / 4 * np.array(digitiser.channel_gains)
    for _ in range(_TURNS_PER_READING):
        monitor.add_turn(bunch_codes(fullest_codes, steady * generator.exponential(size=len(steady))))
    aligned_ma = np.roll(optical_ma, -bunch_offset(monitor.heights, optical_ma))
    streamed_ma = aligned_ma[: setup.scenario.link.streamed_bunches(setup.machine)]
    return int(np.where(streamed_ma > 0, np.abs(streamed_ma - target_ma), np.inf).argmin())
