"""The second half of a run beside the same episode without feedback. Each ratio is with over without."""

import math
from functools import cached_property

import numpy as np

from twin.bursting import signals
from twin.bursting.free_beam import free_run, judged
from twin.bursting.signals import Series, Spectrum
from twin.models.beams.microbunching import Aim, BunchDetector, MicrobunchingBeam
from twin.results.running import Run

POWER, SPREAD, DETECTOR = "csr_power_w", "energy_spread", "detector_mv"
"""Names of series. The last also stands for what a detector of another kind is judged by."""
_BURSTING_BAND = (0.8, 1.2)
"""Around the bursting line, as shares of its frequency."""
_QUADRUPOLE_BELOW = 2.2
"""In synchrotron frequencies."""
_QUIET = 3e-4
"""A power that fluctuates less than this shows only the solver's rounding."""


def detector_series(run: Run) -> str:
    return getattr(run.setup.scenario.detector, "watched_series", DETECTOR)


class Judged:
    """What one run shows in its second half."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.turn_s = run.setup.machine.turn_s
        self.synchrotron_hz = run.setup.machine.synchrotron_frequency_khz * 1e3
        self._spectra: dict[str, Spectrum] = {}

    def __getitem__(self, name: str) -> Series:
        return judged(self.run, detector_series(self.run) if name == DETECTOR else name)

    def mean(self, name: str) -> float:
        return float(self[name].mean(dtype=np.float64))

    def variance(self, name: str) -> float:
        return float(self[name].var(dtype=np.float64))

    def spectrum(self, name: str) -> Spectrum:
        if name not in self._spectra:
            self._spectra[name] = self.spectrum_of(self[name])
        return self._spectra[name]

    def spectrum_of(self, series: Series, segment_s: float = math.inf, padding: int = 1) -> Spectrum:
        coarse = signals.coarsened(series, self.turn_s, self.synchrotron_hz)
        return signals.spectrum(*coarse, segment_s, padding)

    @cached_property
    def bursting_hz(self) -> float | None:
        return signals.bursting_hz(self[POWER], self.turn_s, self.synchrotron_hz)

    @cached_property
    def low_bursting_hz(self) -> float | None:
        return signals.low_bursting_hz(self[POWER], self[SPREAD], self.turn_s, self.synchrotron_hz)


class Comparison:
    """A ratio is None if the bunch was lost, or if the free beam has nothing to compare with."""

    def __init__(self, run: Run) -> None:
        self.run, self.held = run, Judged(run)
        self.free = self.held if free_run(run) is run else Judged(free_run(run))
        self.lost = run.record.outcome["beam_lost_turn"] is not None
        detector = run.setup.scenario.detector
        known = isinstance(detector, BunchDetector)
        self.noise_rms: float = (
            detector.watched_noise(run.setup) if known else getattr(detector, "noise_mv", 0.0)
        )

    @property
    def judged_s(self) -> float:
        return len(self.held[POWER]) * self.held.turn_s

    @property
    def aim(self) -> Aim:
        stated = self.run.setup.table("beam", MicrobunchingBeam).aim
        only_fast = self.free.bursting_hz and not self.free.low_bursting_hz
        return stated or ("bursting" if only_fast else "low_bursting")

    @property
    def aimed_hz(self) -> float | None:
        """The free beam's line in the band that is aimed at."""
        return self.free.bursting_hz if self.aim == "bursting" else self.free.low_bursting_hz

    @property
    def aimed_band_hz(self) -> tuple[float, float]:
        """For the low-bursting it reaches past the bunch's quadrupole mode, so that no ringing hides above it."""
        if self.aim == "bursting":
            return self._bursting_band_hz
        return 0.0, min(_QUADRUPOLE_BELOW * self.free.synchrotron_hz, self._bursting_band_hz[0] or math.inf)

    @property
    def _bursting_band_hz(self) -> tuple[float, float]:
        line_hz = self.free.bursting_hz or 0.0
        return _BURSTING_BAND[0] * line_hz, _BURSTING_BAND[1] * line_hz

    @cached_property
    def fluctuates(self) -> bool:
        return math.sqrt(self.free.variance(POWER)) > _QUIET * self.free.mean(POWER) > 0

    @property
    def mean_power_ratio(self) -> float | None:
        return self.held.mean(POWER) / free_w if (free_w := self.free.mean(POWER)) else None

    def unfiltered_ratio(self, name: str) -> float | None:
        """Of the variance of a series as it is."""
        return self._ratio(self.held.variance(name), self.free.variance(name)) if self.fluctuates else None

    def filtered_ratio(self, name: str) -> float | None:
        """Of the variance after the Hann filter of thesis eq. 6.10."""
        return (
            None if self.lost else signals.filtered_ratio(self.held[name], self.free[name], self.held.turn_s)
        )

    @property
    def bursting_band_ratio(self) -> float | None:
        """Of the detector's power around the free beam's bursting line."""
        return self._band_ratio(DETECTOR, self._bursting_band_hz)

    def aimed_ratio(self, name: str) -> float | None:
        """Of the variance in the band that is aimed at. The detector's own noise is left out."""
        noise_variance = self._noise_variance(self.aimed_band_hz) if name == DETECTOR else 0.0
        return self._band_ratio(name, self.aimed_band_hz, noise_variance) if self.aimed_hz else None

    @property
    def worst_aimed_ratio(self) -> float | None:
        """The highest of the power's, the energy spread's and the detector's."""
        ratios = [
            ratio for name in (POWER, SPREAD, DETECTOR) if (ratio := self.aimed_ratio(name)) is not None
        ]
        return max(ratios) if len(ratios) == 3 else None

    def aimed_ratios_over_time(self, parts: int) -> list[float]:
        """`aimed_ratio` of the power or the energy spread, whichever is higher, in equal parts of the time."""
        ratios = [
            [
                self.held.spectrum_of(part).between(*self.aimed_band_hz).variance
                / self.free.spectrum(name).between(*self.aimed_band_hz).variance
                for part in np.array_split(self.held[name].astype(np.float64), parts)
            ]
            for name in (POWER, SPREAD)
        ]
        return list(map(max, *ratios))

    def unfiltered_ratios_over_time(self, name: str, parts: int) -> list[float]:
        """Of the mean square about the series' mean, in equal parts of the time."""
        deviation = self.held[name] - self.held.mean(name)
        free = self.free.variance(name)
        return [
            float(np.square(part, dtype=np.float64).mean()) / free
            for part in np.array_split(deviation, parts)
        ]

    @property
    def noise_share(self) -> float | None:
        """Of the free beam's detector signal, in the band that is aimed at."""
        if self.aim == "low_bursting":
            return signals.noise_share(self.free[DETECTOR], self.noise_rms, self.free.turn_s)
        variance = self.free.spectrum(DETECTOR).between(*self.aimed_band_hz).variance
        return self._noise_variance(self.aimed_band_hz) / variance if variance else None

    @property
    def resonance_ratio(self) -> float | None:
        """The detector's line near twice the synchrotron frequency, over the free beam's line that is aimed at."""
        held, free = self.held.spectrum(DETECTOR), self.free.spectrum(DETECTOR)
        aimed = free.between(*self.aimed_band_hz) if self.aim == "bursting" else None
        return signals.resonance_ratio(held, free, self.free.synchrotron_hz, aimed)

    def _noise_variance(self, band_hz: tuple[float, float]) -> float:
        return self.noise_rms**2 * (band_hz[1] - band_hz[0]) * 2 * self.free.turn_s

    def _band_ratio(
        self, name: str, band_hz: tuple[float, float], noise_variance: float = 0.0
    ) -> float | None:
        held, free = (each.spectrum(name).between(*band_hz).variance for each in (self.held, self.free))
        return self._ratio(max(held - noise_variance, 0.0), free - noise_variance)

    def _ratio(self, held: float, free: float) -> float | None:
        return held / free if free > 0 and not self.lost else None
