"""The whole ring's scenario that matches a mode scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from twin.bunches.beam import Bunches
from twin.bunches.beam_tables import Wall
from twin.bunches.modes.scan import ModeScan, PlaneScan
from twin.fitting.draft import Draft
from twin.fitting.estimate import Estimate
from twin.fitting.impedance import FittedImpedance, ImpedanceProblem
from twin.fitting.table import HEADER, figure_row
from twin.formatting import Summary, to_json
from twin.models.bunches.motion import mode_count
from twin.models.errors import InputError
from twin.output import write_text
from twin.progress import progress_bar

_STAINLESS_STEEL_OHM_M = 7.3e-7
_VAGUE = 0.1
"""A relative error above which a resonator's strength counts as open."""


class BunchesMatch(Draft):
    """A wall, resonators, the tune and the common damping, from the modes' growth without feedback.

    Example:
        match = BunchesMatch("ring.toml")
        match.take_scan(analyse(read_bunches("gd.mat", BunchOptions(tune_near=0.77))))
        twin.check(match.scenario)
    """

    def __init__(self, extends: str | Path = "bunches", given: Mapping[str, object] | None = None) -> None:
        super().__init__(extends, given)
        if not isinstance(self.base.beam, Bunches):
            raise InputError(
                f"--extends {self.base.name}: a fit to every bunch needs the beam 'bunches'. Extend the scenario of "
                "that name, or one that `twin ring` wrote."
            )
        self.beam: Bunches = self.base.beam
        self.scan: ModeScan | None = None
        self.fits: dict[str, FittedImpedance] = {}

    @progress_bar(doing="Fitting the wall and resonators")
    def take_scan(self, scan: ModeScan, resonators_near_mhz: Sequence[float] = ()) -> None:
        """`resonators_near_mhz`, and the resonators that the base has, choose among a frequency's aliases."""
        self.scan, self.source = scan, scan.source
        self._take_ring(scan)
        known = [*resonators_near_mhz] or [
            each.frequency_mhz for each in self.beam.resonators if self.is_users("beam.resonators")
        ]
        self.fits = {name: self._fit(scan, plane, known) for name, plane in scan.planes.items()}
        for name, fit in self.fits.items():
            self._take_plane(scan, scan.planes[name], fit)
        self._take_wall(scan)
        self._take_resonators(scan, bool(known))
        if inherited := self.inherited(
            "machine.energy_gev", "beam.total_current_ma", *(f"beam.{name}.beta_m" for name in self.fits)
        ):
            self.note(
                f"The impedances scale with {', '.join(inherited)}, and those values are still the preset's. Give "
                "yours with --set, or extend a scenario from `twin ring`."
            )

    def _take_ring(self, scan: ModeScan) -> None:
        origin, buckets = f"derived: from {scan.source}", len(scan.fill)
        if buckets != self.base.machine.harmonic_number:
            if self.is_users("machine.harmonic_number") or not scan.turn_s:
                raise InputError(
                    f"{scan.source} has {buckets} buckets, but "
                    f"'{self.base.name}' has {self.base.machine.harmonic_number}. "
                    "Extend the ring's own scenario, or --set machine.harmonic_number and machine.rf_frequency_mhz."
                )
            self.set("machine.harmonic_number", buckets, origin)
        if scan.turn_s and abs(buckets / scan.turn_s * 1e-6 / self.base.machine.rf_frequency_mhz - 1) > 1e-9:
            self.set("machine.rf_frequency_mhz", buckets / scan.turn_s * 1e-6, origin)
        if scan.current_ma:
            self.set("beam.total_current_ma", scan.current_ma, origin)
        if np.ptp(scan.fill) > 1e-9 * scan.fill.max() or self.beam.fill is not None:
            self.set("beam.fill", np.round(scan.fill / scan.fill.max(), 4).tolist(), origin)
        if not set(scan.planes) <= set(self.beam.planes):
            self.set("beam.planes", sorted({*scan.planes, *self.beam.planes}), origin)

    def _fit(self, scan: ModeScan, plane: PlaneScan, expected_mhz: Sequence[float]) -> FittedImpedance:
        if not plane.feedback_is_known:
            raise InputError(
                f"{scan.source} does not say when feedback was off, and only then are the rates the beam's own. "
                "Give --feedback-off START:STOP, or --feedback off if it never was on."
            )
        if not plane.tune_is_known and (
            plane.tune is not None or not self.is_users(f"beam.{plane.name}.tune")
        ):
            raise InputError(
                "The modes' numbers, and the wall's strength, depend on the tune. Give --tune-near."
            )
        if not plane.free.measured.any():
            raise InputError(
                f"{scan.source}: no mode stands out of the noise. Excite the beam, or let it grow for longer."
            )
        ring = self.scenario
        beam, machine = ring.beam, ring.machine
        assert isinstance(beam, Bunches)
        motion, currents_ma = beam.motion(plane.name, machine), beam.currents_ma(machine.harmonic_number)
        if mode_count(currents_ma) > len(plane.free.tunes):
            raise InputError(
                f"beam.fill has bunches in buckets that are empty in {scan.source}. Leave it to the fit."
            )
        return ImpedanceProblem(
            rates=plane.free,
            currents_ma=currents_ma,
            bucket_s=1e-6 / machine.rf_frequency_mhz,
            wake_scale=beam.wake_scale(plane.name, machine),
            tune=plane.tune or motion.tune % 1,
            damping_rate_per_turn=motion.damping_rate_per_turn,
            longitudinal=plane.name == "z",
            resistivity_ohm_m=self._resistivity_ohm_m,
            expected_mhz=expected_mhz,
        ).solve()

    @property
    def _resistivity_ohm_m(self) -> float:
        return (
            isinstance(self.beam.wall, Wall) and self.beam.wall.resistivity_ohm_m
        ) or _STAINLESS_STEEL_OHM_M

    def _take_plane(self, scan: ModeScan, plane: PlaneScan, fit: FittedImpedance) -> None:
        key, seen = f"beam.{plane.name}", int(plane.free.measured.sum())
        if plane.tune is not None:
            whole = 0 if plane.name == "z" else self.number(f"{key}.tune") // 1
            self.set(f"{key}.tune", whole + fit.tune, f"fitted: to {scan.source}")
        if fit.damping_rate_per_turn:
            self.set_fitted(
                f"{key}.damping_rate_per_turn", fit.damping_rate_per_turn, "; all that the modes share"
            )
        if fit.ignores_tunes:
            self.note(
                f"No wall or resonator explains the modes' tunes in {plane.name}, so only their growth was fitted."
            )
        if seen < len(plane.free.measured):
            self.note(
                f"Only {seen} of {len(plane.free.measured)} modes show in {plane.name}. "
                "What acts on the others is unknown."
            )
        if fit.misfit_per_turn > 0.05 * np.nanmax(np.abs(plane.free.growth_per_turn)):
            ring = self.scenario
            assert isinstance(ring.beam, Bunches)
            lower = ring.beam.motion(plane.name, ring.machine).damping_rate_per_turn - fit.misfit_per_turn
            self.set(
                f"{key}.damping_rate_per_turn",
                lower,
                f"assumed: so that no mode of {scan.source} grows faster",
            )
            self.note(
                f"In {plane.name} a mode grows by {fit.misfit_per_turn:.2g} a turn more than a wall and resonators "
                "explain, as with ions. To be safe, that was taken off the damping of all modes."
            )

    def _take_wall(self, scan: ModeScan) -> None:
        """One pipe serves both planes, so the narrower one is taken. A wall shows in the last mode."""
        telling = [name for name in self.fits if name != "z" and scan.planes[name].free.measured[-1]]
        radii = [each for name in telling if (each := self.fits[name].wall_radius_mm)]
        if radii:
            self.set_fitted(
                "beam.wall.radius_mm", min(radii, key=lambda each: each.value), "; for this resistivity"
            )
            if not isinstance(self.beam.wall, Wall) or not self.beam.wall.resistivity_ohm_m:
                self.set("beam.wall.resistivity_ohm_m", _STAINLESS_STEEL_OHM_M, "assumed: stainless steel")
        elif telling:
            self.set("beam.wall", "none", f"fitted: to {scan.source}, in which none shows")
        elif set(self.fits) != {"z"} and isinstance(self.beam.wall, Wall):
            self.note(f"The wall's mode does not show, so the wall is still that of '{self.base.name}'.")

    def _take_resonators(self, scan: ModeScan, expected: bool) -> None:
        kept = [
            each.model_dump(exclude_none=True) for each in self.beam.resonators if each.plane not in self.fits
        ]
        found = [(name, each) for name, fit in self.fits.items() for each in fit.resonators]
        rows = [
            {"plane": name, "frequency_mhz": each.frequency_mhz.value, "q": each.quality.value}
            | {"shunt_ohm" if name == "z" else "shunt_ohm_per_m": each.shunt.value}
            for name, each in found
        ]
        self.set("beam.resonators", kept + rows, f"fitted: to {scan.source}")
        if any(each.plane in self.fits for each in self.beam.tables):
            tables = [
                each.model_dump(mode="json") for each in self.beam.tables if each.plane not in self.fits
            ]
            self.set(
                "beam.tables", tables, f"fitted: to {scan.source}, whose wall and resonators stand for them"
            )
        if found and not expected:
            self.note(
                "The bunches cannot tell a resonator from one that is higher by their own rate, so each was put "
                "just above the RF. The modes grow alike either way. For the true frequency and Q, give "
                "--resonator-near."
            )
        for _, each in found:
            if each.shunt.sigma > _VAGUE * each.shunt.value:
                self.note(
                    f"The resonator at {each.frequency_mhz.value:.2f} MHz acts on too few measured modes to tell "
                    "its strength from its detuning. It gives the right growth only at this tune and RF frequency."
                )

    def figures(self) -> dict[str, dict[str, Estimate]]:
        """By plane and name."""
        planes: dict[str, dict[str, Estimate]] = {}
        for name, fit in self.fits.items():
            figures = {
                "damping_rate_per_turn": fit.damping_rate_per_turn,
                "wall_radius_mm": fit.wall_radius_mm,
            }
            for number, each in enumerate(fit.resonators):
                shunt = "shunt_ohm" if name == "z" else "shunt_ohm_per_m"
                own = {"frequency_mhz": each.frequency_mhz, "q": each.quality, shunt: each.shunt}
                figures |= {f"resonator_{number}_{key}": estimate for key, estimate in own.items()}
            planes[name] = {key: estimate for key, estimate in figures.items() if estimate}
        return planes

    def rows(self) -> list[list[str]]:
        return [
            figure_row(name, key, each.value, each.interval)
            for name, figures in self.figures().items()
            for key, each in figures.items()
        ]

    @property
    def summary(self) -> Summary:
        assert self.scan is not None
        summary = self.scan.summary
        for name, figures in self.figures().items():
            intervals = {
                key: {"value": each.value, "interval": each.interval} for key, each in figures.items()
            }
            summary["planes"][name]["fitted"] = intervals
        return summary | {"notes": [*self.scan.notes, *self.notes], "scenario": self.values}

    @progress_bar(doing="Writing the report")
    def write(self, folder: Path) -> None:
        """scenario.toml, summary.json and report.html."""
        from twin.bunches.modes.report import rates_figure
        from twin.results.page import Section, Table, render

        assert self.scan is not None
        summary = self.summary
        figures = [
            rates_figure(self.scan, self.scan.planes[name], fit.growth_per_turn)
            for name, fit in self.fits.items()
        ]
        sections = [
            Section("", "\n".join(summary["notes"]), banner=summary["answer"]),
            Section("Fitted values", figures=figures, tables=[Table(HEADER, self.rows())]),
        ]
        write_text(folder / "scenario.toml", self.to_toml())
        write_text(folder / "summary.json", to_json(summary))
        write_text(folder / "report.html", render(f"Fit to {self.source}", sections))
