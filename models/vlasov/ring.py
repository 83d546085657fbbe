"""A storage ring's longitudinal parameters, and the natural units that follow from them."""

import math
from dataclasses import dataclass

LIGHT_SPEED_M_S = 299_792_458.0
_ELECTRON_MASS_EV = 510_998.95
_CHARGE_OVER_PERMITTIVITY_V_M = 1.809_512_8e-8
_ALFVEN_CURRENT_A = 17_045.09


@dataclass(frozen=True)
class LongitudinalRing:
    energy_ev: float
    energy_spread: float
    rf_voltage_v: float
    rf_frequency_hz: float
    revolution_hz: float
    synchrotron_hz: float
    damping_time_s: float
    bending_radius_m: float
    gap_m: float
    compaction_sign: int = 1
    """At -1 the solver's energies are negated, which gives the same equation with the wake reversed."""

    @property
    def loss_per_turn_v(self) -> float:
        return (
            _CHARGE_OVER_PERMITTIVITY_V_M
            * (self.energy_ev / _ELECTRON_MASS_EV) ** 4
            / (3 * self.bending_radius_m)
        )

    @property
    def focusing_voltage_v(self) -> float:
        """The RF voltage times the cosine of the synchronous phase."""
        return math.sqrt(self.rf_voltage_v**2 - self.loss_per_turn_v**2)

    @property
    def angle_per_turn(self) -> float:
        return 2 * math.pi * self.synchrotron_hz / self.revolution_hz

    @property
    def momentum_compaction(self) -> float:
        """What gives this synchrotron frequency."""
        harmonic = self.rf_frequency_hz / self.revolution_hz
        size = self.angle_per_turn**2 * self.energy_ev / (2 * math.pi * harmonic * self.focusing_voltage_v)
        return self.compaction_sign * size

    @property
    def rf_phase_per_sigma(self) -> float:
        return self.angle_per_turn * self.energy_spread * self.energy_ev / self.focusing_voltage_v

    @property
    def bunch_length_s(self) -> float:
        """The rms length at zero current."""
        return self.rf_phase_per_sigma / (2 * math.pi * self.rf_frequency_hz)

    @property
    def force_per_ampere_ohm(self) -> float:
        """Turns current times impedance into the natural force."""
        return 1 / (
            2 * math.pi * self.synchrotron_hz * self.bunch_length_s * self.energy_spread * self.energy_ev
        )

    @property
    def shielding(self) -> float:
        """The bunch length over the longest wavelength that the chamber lets the bunch radiate."""
        return (
            LIGHT_SPEED_M_S * self.bunch_length_s * math.sqrt(self.bending_radius_m / (self.gap_m / 2) ** 3)
        )

    def scaling_law_threshold_a(self, shielding: float) -> float:
        """The bursting threshold after Bane, Cai and Stupakov, PRST-AB 13, 104402 (2010)."""
        length_m = LIGHT_SPEED_M_S * self.bunch_length_s
        gamma = self.energy_ev / _ELECTRON_MASS_EV
        circumference_m = LIGHT_SPEED_M_S / self.revolution_hz
        normalised_m = (0.5 + 0.12 * shielding) * length_m * math.cbrt(length_m / self.bending_radius_m)
        return (
            normalised_m
            * _ALFVEN_CURRENT_A
            * gamma
            * self.angle_per_turn
            * self.energy_spread
            / circumference_m
        )
