"""What a kind of beam or pipeline adds to a run's summary and report."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from twin.formatting import Summary
from twin.models.part import resolved
from twin.results.page import Section, new_figure, thinned
from twin.scenario import Scenario

if TYPE_CHECKING:
    from twin.results.running import Run


class Analysis:
    """Subclass it, and name your class as the `analysis` of your beam or pipeline.

    Example:
        class RmsAnalysis(Analysis):
            def summary(self, run):
                return {"rms_mm": float(run.series["position_mm"].std())}
    """

    def summary(self, run: Run) -> Summary:
        """Keys that join those of every run."""
        return {}

    def sections(self, run: Run) -> list[Section]:
        """The report's sections on the beam. By default a plot of the controller's input and output."""
        return [signal_section(run)]

    def expected_s(self, scenario: Scenario) -> float:
        """About how long a run with its summary takes, if that is known. A quick sweep then starts no workers."""
        return math.inf


def analysis_of(scenario: Scenario) -> Analysis:
    return resolved(scenario.subject.analysis, Analysis)()


def signal_section(run: Run) -> Section:
    figure, (above, below) = new_figure(2, height_in=4.4, sharex=True)
    above.plot(*thinned(run.turn, run.sample), linewidth=0.6)
    for action in run.action.reshape(len(run.turn), run.record.loop.actions).T[:4]:
        below.plot(*thinned(run.turn, action), linewidth=0.6)
    above.set(ylabel="sample (full scale)")
    below.set(xlabel="turn", ylabel="action (full scale)")
    return Section("The controller's input and output", figures=[figure])
