"""Report sections for the micro-bunching loop."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from scipy.ndimage import gaussian_filter, zoom

from twin.bursting import fair_test, signals
from twin.bursting.comparison import DETECTOR, Judged, detector_series
from twin.bursting.free_beam import free_run
from twin.bursting.waterfall import Waterfall, waterfall, waterfall_cell_steps
from twin.models.beams.microbunching import MicrobunchingBeam, ring_of
from twin.models.errors import InputError, SimulationError
from twin.models.vlasov.bunch import Physics
from twin.results.page import Section, Table, new_figure, thinned
from twin.results.running import Run

_SHOWN_S = 0.04
_SEGMENT_S = 0.05
# In synchrotron frequencies.
_SHOWN_UP_TO = 12
_SLOW_UP_TO = 0.25
# The spectrum against current is left out where it would take over about 20 s.
_MOST_WATERFALL_CELL_STEPS = 2e10
# Over the threshold, where neither this solver nor Inovesa converges on the fluctuations.
_IRREGULAR_FROM = 1.7


def sections(run: Run, remarks: Sequence[str] = ()) -> list[Section]:
    """`remarks` replace those of the run's own summary."""
    return [
        *_fair_test(run, remarks or run.summary["remarks"]),
        _over_time(run),
        *_spectra(run),
        _phase_space(run),
        *_against_current(run),
        _model(run),
    ]


def _detector_unit(run: Run) -> str:
    return run.record.series[detector_series(run)].unit


def _compared(run: Run) -> list[tuple[Run, str, str]]:
    free = free_run(run)
    return [(free, "free beam", "0.6"), *([] if free is run else [(run, "with control", "tab:red")])]


def _fair_test(run: Run, remarks: Sequence[str]) -> list[Section]:
    if free_run(run) is run:
        return []
    summary, test, change = run.summary, run.summary["fair_test"], fair_test.MOST_POWER_CHANGE
    calmer, fixed = f"at most {fair_test.CALMER}", test["fixed_modulation"]
    beaten = f"at least {1 / fair_test.CALMER:.3g} times the feedback's"
    variances = [
        ("Radiated power", summary["variance_ratio"], calmer),
        ("Energy spread", summary["spread_variance_ratio"], calmer),
        ("Detector", summary["detector_variance_ratio"], f"at most {fair_test.NO_WORSE}"),
        (
            f"The highest of these in the band of the {fair_test.AIMS[test['aim']]}",
            summary["aimed_band_ratio"],
            f"{calmer}, and {fair_test.HELD} for a GO",
        ),
        ("Power under the best fixed modulation", fixed["variance_ratio"], beaten),
        ("Energy spread under the best fixed modulation", fixed["spread_variance_ratio"], beaten),
        ("Detector around the bursting line", summary["bursting_band_ratio"], ""),
        ("Detector, low-pass filtered (the thesis's attenuation)", summary["attenuation"], ""),
        ("Radiated power, low-pass filtered", summary["filtered_power_ratio"], ""),
        ("Energy spread, low-pass filtered", summary["spread_attenuation"], ""),
    ]
    conditions = [
        ("Resolution", summary["resolution"], "standard or fine"),
        ("Both grids agree about the free beam", test["grids_agree"], "true"),
        ("Beam time judged (s)", test["judged_s"], f"at least {fair_test.LEAST_JUDGED_S}"),
        (
            "Share of noise in the free beam's band",
            test["noise_share"],
            f"at most {fair_test.MOST_NOISE_SHARE}",
        ),
        ("RF trips in the whole run", summary["rf_trips_in_all"], "none"),
        ("Mean power over the free beam's", test["mean_power_ratio"], f"{1 - change:g} to {1 + change:g}"),
        ("Line near twice the synchrotron frequency over the bursts'", test["resonance_ratio"], "below 1"),
    ]
    tables = [
        Table(["Variance over the free beam's", "Value", "Needed"], rounded(variances)),
        Table(["Condition", "Value", "Needed"], rounded(conditions)),
    ]
    if test["grids_agree"] is None:
        remarks = [
            *remarks,
            "Fixed modulations and the other grid are tried only on a run that passes the rest.",
        ]
    return [Section("The fair test", " ".join(remarks), tables=tables)]


def rounded(rows: Sequence[Sequence[object]]) -> list[list[object]]:
    """To three digits, as another seed moves the second."""
    return [[float(f"{cell:.3g}") if isinstance(cell, float) else cell for cell in row] for row in rows]


def _physics(run: Run) -> Physics:
    return run.setup.table("beam", MicrobunchingBeam).physics(run.setup)


def _model(run: Run) -> Section:
    physics = _physics(run)
    sentences = [
        "One bunch under the Vlasov-Fokker-Planck equation, without other bunches' wakes, RF noise or shot noise.",
        "The free beam was compared with Inovesa and with KARA's thresholds at two of KARA's settings. No response to "
        "feedback was compared with a recording, so this run is no prediction of a machine's attenuation.",
    ]
    if math.isfinite(threshold_a := physics.scaling_law_threshold_a):
        sentences.append(
            f"By the law of Bane, Cai and Stupakov, radiation alone bursts from about {threshold_a * 1e3:#.2g} mA."
        )
    if physics.current_a > _IRREGULAR_FROM * threshold_a:
        sentences.append("So far above it the motion is irregular, and the fluctuations depend on the grid.")
    return Section("How far to trust it", " ".join(sentences))


def _over_time(run: Run) -> Section:
    turn_s, turns = run.setup.machine.turn_s, run.record.loop.turns
    shown = min(turns // 2 + 1, round(_SHOWN_S / turn_s))
    figure, grid = new_figure(4, 2, height_in=7.5, sharex="col", sharey="row")
    for (raw, slow, spread, action), start in zip(grid.T, (0, turns - shown), strict=True):
        part = slice(start, start + shown)
        time_ms = np.arange(part.start, part.stop) * turn_s * 1e3
        for each, label, colour in _compared(run):
            style = {"color": colour, "linewidth": 0.9}
            raw.plot(
                *thinned(time_ms, each.series["csr_power_w"][part] * 1e3),
                color=colour,
                linewidth=0.5,
                alpha=0.7,
            )
            filtered, interval_s = signals.slow_part(each.series[detector_series(run)][part], turn_s)
            slow_ms = time_ms[0] + (np.arange(len(filtered)) * interval_s + signals.HANN_S / 2) * 1e3
            slow.plot(*thinned(slow_ms, filtered), label=label, **style)
            spread.plot(*thinned(time_ms, each.series["energy_spread"][part] * 1e4), **style)
        action.plot(
            *thinned(time_ms, run.series["rf_amplitude_v"][part] / 1e3), color="tab:orange", linewidth=0.6
        )
        action.set(xlabel="time (ms)")
    labels = (
        "broadband power\n(mW)",
        f"detector, filtered\n({_detector_unit(run)})",
        "energy spread\n(1e-4)",
        "cavity offset\n(kV)",
    )
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set(ylabel=label)
    figure.legend(*grid[1, 1].get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False)
    text = "The start of the run, when the loop closes, and its end. The filter is a Hann window of 0.5 ms."
    return Section("Power and action over time", text, [figure])


def _spectra(run: Run) -> list[Section]:
    turn_s, synchrotron_hz = run.setup.machine.turn_s, run.setup.machine.synchrotron_frequency_khz * 1e3
    if len(Judged(run)[DETECTOR]) * turn_s * synchrotron_hz < 20 or not Judged(run)[DETECTOR].std():
        return []
    figure, (slow, fast) = new_figure(1, 2, sharey=True, width_ratios=(1, 2))
    for each, label, colour in _compared(run):
        lines = Judged(each).spectrum_of(Judged(each)[DETECTOR], _SEGMENT_S, padding=2)
        low, wide = (lines.between(1, top * synchrotron_hz) for top in (_SLOW_UP_TO, _SHOWN_UP_TO))
        slow.semilogy(low.frequency_hz, low.amplitude, color=colour, linewidth=0.9)
        fast.semilogy(
            *thinned(wide.frequency_hz / 1e3, wide.amplitude), color=colour, linewidth=0.6, label=label
        )
    fast.axvline(
        2 * synchrotron_hz / 1e3,
        color="k",
        linestyle=":",
        linewidth=0.8,
        label="twice the synchrotron frequency",
    )
    slow.set(xlabel="frequency (Hz)", ylabel=f"amplitude ({_detector_unit(run)})", title="low-bursting")
    fast.set(xlabel="frequency (kHz)", title="fast bursting")
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    return [Section("Spectrum", "The detector's signal in the second half of the run.", [figure])]


def _phase_space(run: Run) -> Section:
    ring, axis = ring_of(run.setup.machine), run.record.outcome["phase_space_axis"]
    density = structure = 100 * run.record.outcome["phase_space"] / run.record.outcome["phase_space"].max()
    # One pass would leave the bunch's own curvature.
    for _ in range(4):
        structure = structure - gaussian_filter(structure, 0.35 / (axis[1] - axis[0]))
    extent = np.outer([ring.bunch_length_s * 1e12, ring.energy_spread * 1e3], axis[[0, -1]]).ravel()
    figure, (left, right) = new_figure(1, 2, height_in=3.9, sharey=True)
    limit = np.abs(structure).max()
    for axes, values, title, style in (
        (left, density, "density", {"cmap": "inferno"}),
        (right, structure, "minus its smooth part", {"cmap": "RdBu_r", "vmin": -limit, "vmax": limit}),
    ):
        picture = axes.imshow(zoom(values.T, 4), origin="lower", extent=extent, aspect="auto", **style)
        figure.colorbar(picture, label="% of the peak")
        axes.set(xlabel="position (ps, head to the right)", title=title)
        axes.grid(False)
    left.set(ylabel="energy offset (1e-3)")
    return Section("Phase space", f"At the end of the run, on {len(axis)} by {len(axis)} cells.", [figure])


def _against_current(run: Run) -> list[Section]:
    if not run.summary["csr_power_w"]:
        return []
    title, physics = "Spectrum against current", _physics(run)
    top = replace(physics, current_a=1.3 * physics.current_a)
    for resolution in ("realtime", "standard"):
        with suppress(InputError, SimulationError):
            if waterfall_cell_steps(top, resolution) > _MOST_WATERFALL_CELL_STEPS:
                return [Section(title, "Left out, as it would take long. twin.bursting.waterfall makes it.")]
            figure = _waterfall_figure(run, waterfall(top, 0.6 * physics.current_a, resolution))
            text = f"The free beam's broadband power as its current falls, at '{resolution}' resolution."
            return [Section(title, f"{text} The dashes mark this run.", [figure])]
    return [Section(title, "Left out, as the grid does not hold the bunch at 1.3 times this current.")]


def _waterfall_figure(run: Run, scan: Waterfall) -> Figure:
    synchrotron_hz = run.setup.machine.synchrotron_frequency_khz * 1e3
    figure, (slow, fast) = new_figure(1, 2, height_in=4, sharey=True, width_ratios=(1, 2))
    strongest = max(scan.amplitude_w.max(), 0.01 * run.summary["csr_power_w"]) * 1e3
    for axes, up_to, unit_hz, pooled in ((slow, _SLOW_UP_TO, 1, 1), (fast, _SHOWN_UP_TO, 1e3, 12)):
        bins = int(np.searchsorted(scan.frequency_hz, up_to * synchrotron_hz)) // pooled * pooled
        shown = scan.amplitude_w[:, :bins].reshape(len(scan.current_a), -1, pooled).max(axis=2) * 1e3
        mesh = axes.pcolormesh(
            scan.frequency_hz[:bins:pooled] / unit_hz,
            scan.current_a * 1e3,
            np.maximum(shown, strongest * 1e-3),
            norm=LogNorm(strongest * 1e-3, strongest),
            cmap="inferno",
        )
        axes.axhline(run.summary["current_ma"], color="c", linestyle="--", linewidth=0.8)
        axes.grid(False)
    figure.colorbar(mesh, label="amplitude (mW)")
    slow.set(xlabel="frequency (Hz)", ylabel="bunch current (mA)", title="low-bursting")
    fast.set(xlabel="frequency (kHz)", title="fast bursting")
    return figure
