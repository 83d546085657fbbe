"""A ring as every lattice reader hands it over."""

import math
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

import numpy as np
from numpy.typing import ArrayLike

from twin.models.errors import InputError

ELECTRON_GEV = 0.51099895e-3
_C_GAMMA_M_PER_GEV3, _C_Q_M = 8.846273e-5, 3.831938e-13
"""Sands's constants of radiation and of quantum excitation, for electrons."""
_TUNE_TOLERANCE = 0.01


@dataclass(frozen=True)
class Optics:
    """Of one plane."""

    source: str
    tune: float
    """With its whole part."""
    phases: dict[str, float]
    """From the start of the ring to each element, in turns of 2 pi.

    Names are in upper case. Of elements that share one, the second is NAME[2], and so on.
    """
    betas_m: dict[str, float]

    @classmethod
    def along(
        cls, source: str, tune: float, names: Iterable[str], phases: ArrayLike, betas_m: ArrayLike
    ) -> "Optics":
        """`betas_m` may be empty."""
        phases, betas_m = np.asarray(phases, float), np.asarray(betas_m, float)
        if not np.isfinite([tune, *phases, *betas_m]).all():
            raise InputError(
                f"{source}: the optics are not finite, so the ring is unstable. Check the lattice."
            )
        advance = float(np.ptp(phases)) if len(phases) else 0.0
        if 0 < tune < 1:
            # Some codes state only the fraction, and the phases tell the whole part.
            tune += max(math.ceil(advance - tune - _TUNE_TOLERANCE), 0)
        if not tune > 0 or advance > tune + 1:
            raise InputError(
                f"{source}: a tune of {tune:g} does not go with phases that advance by {advance:g}. Give the "
                "tunes of the whole ring, and the phases in units of 2 pi."
            )
        seen, unique = Counter[str](), []
        for name in map(str.upper, names):
            seen[name] += 1
            unique.append(name if seen[name] == 1 else f"{name}[{seen[name]}]")
        by_name = [dict(zip(unique, each.tolist(), strict=False)) for each in (phases, betas_m)]
        return cls(source, tune, *by_name)

    def element(self, name: str, option: str) -> str:
        key = name.strip().upper().removesuffix("[1]")
        if key not in self.phases:
            family = re.sub(r"\[\d+\]$", "", key)
            nearest = get_close_matches(key, [each for each in self.phases if "[" not in each], 3, 0.3)
            remedy = f"It has {self.count(family)} of that name." if family in self.phases else ""
            remedy = remedy or (
                f"The nearest names are {', '.join(nearest)}." if nearest else "Check the name."
            )
            raise InputError(f"{option} {name}: {self.source} has no such element. {remedy}")
        return key

    def monitor_and_kicker(self, monitor: str | None, kicker: str | None) -> tuple[str | None, str | None]:
        """Their keys in `phases`, from the names that a user gave."""
        if kicker and not monitor:
            raise InputError(
                f"--kicker {kicker}: the phase advance to it starts at a monitor. Give --monitor."
            )
        return (
            self.element(monitor, "--monitor") if monitor else None,
            self.element(kicker, "--kicker") if kicker else None,
        )

    def count(self, name: str) -> int:
        return sum(each == name or each.startswith(f"{name}[") for each in self.phases)

    def advance_deg(self, start: str, end: str) -> float:
        """Downstream from one element to another, across the end of the table if need be."""
        advance = self.phases[end] - self.phases[start]
        return 360 * ((advance if advance >= 0 else advance + self.tune) % 1)


@dataclass(frozen=True)
class Lattice:
    """What a file does not tell is None."""

    source: str
    optics: dict[str, Optics]
    energy_gev: float | None = None
    circumference_m: float | None = None
    momentum_compaction: float | None = None
    chromaticity: dict[str, float] = field(default_factory=dict)
    rf_frequency_mhz: float | None = None
    rf_voltage_kv: float | None = None
    synchrotron_tune: float | None = None
    radiation_integrals: tuple[float, float, float] | None = None
    """The second, third and fourth."""
    mass_gev: float = ELECTRON_GEV


def main_rf(voltages_kv: ArrayLike, frequencies_mhz: ArrayLike) -> tuple[float | None, float | None]:
    """The frequency at which the cavities have the most voltage, and that voltage. Harmonic cavities have less."""
    voltages, frequencies = np.broadcast_arrays(np.abs(voltages_kv), frequencies_mhz)
    tried = np.unique(frequencies[(voltages > 0) & (frequencies > 0)])
    totals = [float(voltages[np.isclose(frequencies, each, rtol=0.01)].sum()) for each in tried]
    if not totals:
        return None, float(np.nansum(voltages)) or None
    return float(tried[np.argmax(totals)]), max(totals)


@dataclass(frozen=True)
class Radiation:
    """What the radiation integrals give at one energy (Sands, SLAC-121)."""

    loss_kv: float
    damping_rates_per_turn: dict[str, float]
    energy_spread: float
    bending_radius_m: float
    """That of a ring with equal dipoles which loses as much."""

    @classmethod
    def of(cls, integrals: tuple[float, float, float], energy_gev: float, mass_gev: float) -> "Radiation":
        (second, third, fourth), lighter = integrals, ELECTRON_GEV / mass_gev
        loss_gev = _C_GAMMA_M_PER_GEV3 / math.tau * (energy_gev * lighter) ** 4 * second
        partitions = {"x": 1 - fourth / second, "y": 1.0, "z": 2 + fourth / second}
        rates = {plane: share * loss_gev / (2 * energy_gev) for plane, share in partitions.items()}
        excitation = _C_Q_M * lighter * (energy_gev / mass_gev) ** 2 * third
        variance = excitation / (partitions["z"] * second) if partitions["z"] else math.inf
        return cls(loss_gev * 1e6, rates, math.sqrt(abs(variance)), math.tau / second)
