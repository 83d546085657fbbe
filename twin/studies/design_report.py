"""The page of a design."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from twin.learning.design.h2 import Frequencies
from twin.learning.design.own_hdl import has_own_latency
from twin.learning.ranges import described
from twin.results.analysis import analysis_of
from twin.results.page import Section, Table, new_figure
from twin.results.report import settings_section, summary_section, timing_sections

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from twin.studies.designing import Design

_POLES_SHOWN = 10


def design_sections(design: Design) -> list[Section]:
    found = design.synthesis
    sections = [design.headline().section()]
    for plane in found.plants:
        sections += [
            _poles(design, plane),
            *([_filter(design, plane)] if plane in found.chosen else []),
        ]
    if design.assessments:
        run = design.assessments[0][1].run
        sections += [*analysis_of(run.scenario).sections(run), _evidence(design)]
        # The stages of the filter that stands in for a user's HDL say nothing about that HDL.
        sections += [] if has_own_latency(design.asked) else timing_sections(run)
    return [
        *sections,
        summary_section(design.summary),
        settings_section(found.scenario if found.holds else found.blank),
    ]


def _titled(title: str, plane: str) -> str:
    return f"{title} in {plane}" if plane else title


def _poles(design: Design, plane: str) -> Section:
    figures, ranged = design.figures(plane), bool(design.synthesis.plants[plane][0][0])
    rows = [(each["growth_per_s"], each["frequency_khz"]) for each in figures["poles"]]
    text = (
        f"Below zero, small motion decays. The model has the loop's true delay of {figures['delay_ns']:,.0f} ns, "
        "and leaves out saturation and blocks of your own. The slowest pole may be a filter's own, such as an "
        "amplifier's band edge. The table has the slowest poles at the working point."
    )
    table = Table(["Growth (per s)", "Frequency (kHz)"], rows, folded=True)
    return Section(
        _titled("Poles", plane), text, [(_over_the_ranges if ranged else _map)(design, plane)], [table]
    )


def _over_the_ranges(design: Design, plane: str) -> Figure:
    plants, chosen = design.synthesis.plants[plane], design.synthesis.chosen.get(plane)
    centre = plants[0][0]
    curves = {"without feedback": [np.abs(plant.poles).max() for _, plant in plants]}
    if chosen:
        curves["with feedback"] = [np.abs(chosen.filter.closed_poles(plant)).max() for _, plant in plants]
    figure, panels = new_figure(1, len(centre), height_in=3.0, sharey=True, squeeze=False)
    for axes, key in zip(panels[0], centre, strict=True):
        for label, sizes in curves.items():
            worst: dict[float, float] = {}
            for (point, plant), size in zip(plants, sizes, strict=True):
                if point == centre | {key: point[key]}:
                    worst[point[key]] = max(worst.get(point[key], -math.inf), math.log(size) / plant.step_s)
            axes.plot(*zip(*sorted(worst.items()), strict=True), ".-", label=label)
        axes.axhline(0, color="0.3", linewidth=0.8)
        axes.set(xlabel=key)
    panels[0, 0].set(ylabel="growth of the slowest pole (per s)")
    figure.legend(
        handles=panels[0, 0].lines[: len(curves)], loc="outside upper center", ncols=2, frameon=False
    )
    return figure


def _map(design: Design, plane: str) -> Figure:
    plant = design.synthesis.plants[plane][0][1]
    found = {"without feedback": plant.per_second(plant.poles)}
    if plane in design.synthesis.chosen:
        found["with feedback"] = design.poles(plane)
    figure, axes = new_figure(height_in=3.0)
    for (label, poles), marker in zip(found.items(), "x.", strict=False):
        slowest = poles[poles.imag >= 0][:_POLES_SHOWN]
        axes.plot(slowest.imag / (2e3 * math.pi), slowest.real, marker, label=label)
    axes.axhline(0, color="0.3", linewidth=0.8)
    axes.set(xlabel="frequency (kHz)", ylabel="growth (per s)")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def _filter(design: Design, plane: str) -> Section:
    plant, designed = design.synthesis.plants[plane][0][1], design.synthesis.chosen[plane].filter
    on = Frequencies.around([plant], designed)
    khz = on.angles / (2e3 * math.pi * plant.step_s)
    figure, (response, sensitivity) = new_figure(1, 2, height_in=3.0)
    gains = np.abs(designed.free @ on.basis).T
    response.semilogy(khz, gains, linewidth=1)
    response.set(
        xlabel="frequency (kHz)", ylabel="action per sample", ylim=(gains.max() / 1e3, 2 * gains.max())
    )
    sensitivity.plot(khz, -20 * np.log10(np.abs(1 - on.loop_gain(designed.free)[0])), linewidth=1)
    sensitivity.set(xlabel="frequency (kHz)", ylabel="motion with over without (dB)")
    for axes in (response, sensitivity):
        axes.axvline(
            abs(np.angle(plant.mode.pole)) / (2e3 * math.pi * plant.step_s), color="0.6", linestyle=":"
        )
    text = (
        "The filter's gain, which is zero for a constant sample such as the orbit, and what the loop does to a "
        "disturbance. The dotted line is the beam's."
    )
    return Section(_titled("The filter", plane), text, [figure])


def _evidence(design: Design) -> Section:
    rows = [
        (
            described(point) or "the working point",
            each.verdict,
            " ".join(each.failures or [e.text for e in each.evidence]),
        )
        for point, each in design.assessments
    ]
    text = "By the whole timed loop, on an episode that had no part in the design."
    return Section("The verdict", text, tables=[Table(["At", "Verdict", "Why"], rows)])
