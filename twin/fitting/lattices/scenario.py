"""The scenario of a lattice: of its whole ring, or of one bunch in it."""

import math
import textwrap
from collections.abc import Sequence

from twin.betatron.baselines import centred_filter, tune_fir, with_controller
from twin.bunches.beam import Bunches
from twin.controllers.fir import FirFilter
from twin.fitting.draft import Draft
from twin.fitting.lattices.lattice import Lattice, Optics, Radiation
from twin.formatting import Summary
from twin.models.beams.betatron import BetatronBeam
from twin.models.bunches.wakes import LIGHT_M_PER_S
from twin.models.errors import InputError
from twin.progress import progress_bar

_RF_TOLERANCE = 0.05
"""In buckets, by which the RF may miss the circumference."""
_FILTER_KEYS = ("length", "frequency", "phase_deg", "gain")


class LatticeMatch(Draft):
    """The base gives the hardware and the controller, and the lattice all that it can tell of the ring.

    Example:
        match = LatticeMatch("bunches", {"beam.total_current_ma": 300})
        match.take_lattice(read_lattice("soleil.m"), monitor="BPM[3]", kicker="KEMH")
        twin.run(match.scenario)
    """

    @property
    def description(self) -> str:
        return f"The ring of {self.source}"

    def take_lattice(
        self,
        lattice: Lattice,
        monitor: str | None = None,
        kicker: str | None = None,
        planes: Sequence[str] = (),
    ) -> None:
        """`planes` are by default x and y for the whole ring, and x for one bunch."""
        self.lattice, self.source = lattice, lattice.source
        self._origin = f"derived: from {lattice.source}"
        beam = self.base.beam
        if not isinstance(beam, Bunches | BetatronBeam):
            raise InputError(
                f"--extends {self.base.name}: a lattice serves the beams 'bunches' and 'betatron'."
            )
        if missing := [name for name in planes or "x" if name != "z" and name not in lattice.optics]:
            raise InputError(
                f"{lattice.source} has no column MU{missing[0].upper()}. Add it, or change --plane."
            )
        self._take_machine(lattice)
        if isinstance(beam, Bunches):
            self._take_whole_ring(beam, monitor, kicker, planes)
        elif len(planes) > 1 or "z" in planes:
            raise InputError("--plane: the beam 'betatron' is one bunch in either x or y. Name one of them.")
        else:
            self._take_plane("beam", (planes or "x")[0], monitor, kicker, "monitor_beta_m")
            self._retune_filter()

    def _input(self, key: str, found: float | None) -> float | None:
        """What the user has set outranks the lattice in all that follows from it too."""
        if found:
            self.set(key, found, self._origin)
        return self.number(key) if found or key in self.given or self.is_users(key) else None

    def _take_machine(self, lattice: Lattice) -> None:
        energy_gev = self._input("machine.energy_gev", lattice.energy_gev)
        if not energy_gev or not lattice.circumference_m:
            raise InputError(
                f"{lattice.source} does not give the {'circumference (LENGTH)' if energy_gev else 'energy'}. Write "
                "the whole table" + ("." if energy_gev else ", or --set machine.energy_gev.")
            )
        if min(energy_gev, lattice.circumference_m, lattice.mass_gev) < 0:
            raise InputError(
                f"{lattice.source}: the energy ({energy_gev:g} GeV), the circumference ({lattice.circumference_m:g} m) "
                f"and the mass ({lattice.mass_gev:g} GeV) must be positive. Correct the table."
            )
        inverse_gamma = min(lattice.mass_gev / energy_gev, 0.999)
        speed = math.sqrt(1 - inverse_gamma**2)
        self.turn_s = lattice.circumference_m / (speed * LIGHT_M_PER_S)
        buckets = self._take_rf(lattice, self.turn_s)
        self._take_radiation(lattice, energy_gev)
        compaction = self._input("machine.momentum_compaction", lattice.momentum_compaction)
        slip = abs(compaction - inverse_gamma**2) if compaction else 0.0
        self._take_focusing(lattice, buckets * slip / (math.tau * speed**2 * energy_gev * 1e6))

    def _take_radiation(self, lattice: Lattice, energy_gev: float) -> None:
        integrals = lattice.radiation_integrals
        self.radiation = Radiation.of(integrals, energy_gev, lattice.mass_gev) if integrals else None
        if (radiation := self.radiation) is None:
            self.note(f"{lattice.source} has no radiation integrals, so the beam gets no natural damping.")
            return
        self.set("machine.bending_radius_m", radiation.bending_radius_m, self._origin)
        if (rate := radiation.damping_rates_per_turn["z"]) > 0 and radiation.energy_spread >= 1e-7:
            self.set("machine.energy_spread", radiation.energy_spread, self._origin)
            self.set("machine.longitudinal_damping_ms", 1e3 * self.turn_s / rate, self._origin)

    def _take_focusing(self, lattice: Lattice, per_kv: float) -> None:
        """The synchrotron tune's square is `per_kv` times the part of the voltage that radiation leaves over."""
        loss_kv, voltage_kv = self.radiation.loss_kv if self.radiation else 0, lattice.rf_voltage_kv
        if not voltage_kv and lattice.synchrotron_tune and per_kv:
            voltage_kv = math.hypot(lattice.synchrotron_tune**2 / per_kv, loss_kv)
        voltage_kv = self._input("machine.rf_voltage_kv", voltage_kv)
        if voltage_kv and voltage_kv <= loss_kv:
            raise InputError(
                f"{lattice.source}: the RF's {voltage_kv:.4g} kV cannot make up for the {loss_kv:.4g} keV that a turn "
                "radiates. Check the cavities, or --set machine.rf_voltage_kv."
            )
        if voltage_kv and per_kv:
            tune = math.sqrt(per_kv * math.sqrt(voltage_kv**2 - loss_kv**2))
            self.set("machine.synchrotron_frequency_khz", tune / self.turn_s * 1e-3, self._origin)

    def _take_rf(self, lattice: Lattice, turn_s: float) -> int:
        """The harmonic number."""
        keys = "machine.rf_frequency_mhz", "machine.harmonic_number"
        frequency_mhz, harmonic = (self.number(key) if key in self.given else None for key in keys)
        if not (frequency_mhz or harmonic):
            frequency_mhz = lattice.rf_frequency_mhz or self._input(keys[0], None)
        if not (frequency_mhz or harmonic):
            raise InputError(
                f"{lattice.source} has no RF cavity with a frequency, so no buckets. Add one (in MAD-X, select the "
                "columns VOLT and FREQ), or give --set machine.harmonic_number=N and --set machine.rf_voltage_kv=V."
            )
        exact = frequency_mhz * 1e6 * turn_s if frequency_mhz else float(harmonic or 0)
        buckets = round(harmonic or exact)
        if abs(exact - buckets) > _RF_TOLERANCE + 2e-4 * buckets or not buckets:
            raise InputError(
                f"{lattice.source}: an RF of {frequency_mhz:.6g} MHz fits {exact:.3f} times into its "
                f"{lattice.circumference_m:.6g} m, "
                f"not {buckets}. Check that the file holds the whole ring, and machine.rf_frequency_mhz."
            )
        for key, value in zip(keys, (frequency_mhz or buckets / turn_s * 1e-6, buckets), strict=True):
            if key not in self.given:
                self.set(key, value, self._origin)
        return buckets

    def _take_whole_ring(
        self, beam: Bunches, monitor: str | None, kicker: str | None, planes: Sequence[str]
    ) -> None:
        transverse = [name for name in self.lattice.optics if name in "xy"]
        self.set(
            "beam.planes",
            sorted(set(planes)) or (["z"] if beam.planes == ("z",) else transverse),
            self._origin,
        )
        self.set("beam.particles", beam.particles, "assumed: the chromaticity acts only above 1")
        for name in transverse:
            self._take_plane(f"beam.{name}", name, monitor, kicker, "beta_m")
            self.set(f"beam.{name}.chromaticity", self.lattice.chromaticity.get(name, 0.0), self._origin)
        has_z = "z" in self.values.get("beam.planes", beam.planes)
        if has_z and self.inherited("machine.synchrotron_frequency_khz"):
            lacking = self.inherited("machine.rf_voltage_kv", "machine.momentum_compaction")
            raise InputError(
                f"{self.source} does not give {' and '.join(lacking)}, which the plane z needs. Use --set."
            )
        if beam.z.tune is not None:
            tune = self.number("machine.synchrotron_frequency_khz") * 1e3 * self.turn_s
            self.set("beam.z.tune", tune, self._origin)
        if beam.z.damping_rate_per_turn is not None or not self.radiation:
            self._take_damping("beam.z", "z")
        unknown = "assumed: a lattice does not tell the impedance"
        own = [key for key in ("beam.wall", "beam.resonators", "beam.tables") if self.is_users(key)]
        for key, nothing in (("beam.wall", "none"), ("beam.resonators", []), ("beam.tables", [])):
            if key not in own and getattr(beam, key.removeprefix("beam.")) not in ("none", ()):
                self.set(key, nothing, unknown)
        if not own:
            self.note(
                "A lattice does not tell the impedance, so nothing makes this ring unstable yet. Give beam.wall, "
                "beam.resonators or beam.tables, or fit them to a grow/damp record with `twin fit`."
            )

    def _take_damping(self, table: str, plane: str) -> None:
        rate = self.radiation.damping_rates_per_turn[plane] if self.radiation else 0.0
        origin = self._origin if self.radiation else f"assumed: {self.source} has no radiation integrals"
        self.set(f"{table}.damping_rate_per_turn", rate, origin)

    def _take_plane(
        self, table: str, plane: str, monitor: str | None, kicker: str | None, beta_key: str
    ) -> None:
        optics = self.lattice.optics[plane]
        self.set(f"{table}.tune", optics.tune, self._origin)
        self._take_damping(table, plane)
        mean_beta_m = (self.lattice.circumference_m or 0) / (math.tau * optics.tune)
        places = optics.monitor_and_kicker(monitor, kicker)
        self._note_namesakes(optics, monitor, "--monitor")
        self._note_namesakes(optics, kicker, "--kicker")
        for key, place in zip((beta_key, "kicker_beta_m"), places, strict=True):
            if place in optics.betas_m:
                self.set(f"{table}.{key}", optics.betas_m[str(place)], f"{self._origin}, at {place}")
            else:
                self.set(f"{table}.{key}", mean_beta_m, f"assumed: the mean of {self.source}")
        if places[0] and places[1]:
            self.set(f"{table}.kicker_phase_deg", optics.advance_deg(places[0], places[1]), self._origin)
        else:
            self.set(f"{table}.kicker_phase_deg", 0.0, "assumed: no kicker was named")
            self.note(
                "Where --monitor or --kicker is missing, it has the ring's mean beta, and no phase advance."
            )

    def _note_namesakes(self, optics: Optics, name: str | None, option: str) -> None:
        if name and "[" not in name and (count := optics.count(place := optics.element(name, option))) > 1:
            self.note(
                f"{count} elements are called {place}, and the first was taken. {option} '{place}[2]' is the second."
            )

    @progress_bar(doing="Tuning the filter")
    def _retune_filter(self) -> None:
        """A preset's filter is made for the preset's tune and delay."""
        controller = self.base.controller
        if isinstance(controller, FirFilter) and not any(
            self.is_users(f"controller.{key}") for key in (*_FILTER_KEYS, "coefficients")
        ):
            tuned = tune_fir(
                with_controller(self.scenario, centred_filter(self.number("beam.tune")))
            ).unsaturated
            for key in _FILTER_KEYS:
                self.set(
                    f"controller.{key}",
                    getattr(tuned, key),
                    "fitted: the twin's least cost without saturation",
                )

    @property
    def still_the_presets(self) -> list[str]:
        """Of the keys that describe the ring and its hardware."""
        tables = ("machine", "beam", "detector", "actuator", "expect")
        keys = [key for key in self.base.written().origins if key.partition(".")[0] in tables]
        return self.inherited(*(key for key in keys if not key.endswith(".kind")))

    @property
    def summary(self) -> Summary:
        return {"scenario": self.values, "inherited": self.still_the_presets, "notes": self.notes}

    def to_toml(self) -> str:
        text = f"Not from the lattice, but still KARA's or assumed: {', '.join(self.still_the_presets)}."
        comment = textwrap.fill(
            text, 110, initial_indent="# ", subsequent_indent="# ", break_long_words=False
        )
        return f"{comment}\n{super().to_toml()}"
