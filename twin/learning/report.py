"""The report of a training."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from twin.learning.tasks import judge_of
from twin.results.page import Section, new_figure
from twin.results.report import settings_section, summary_section, timing_sections

if TYPE_CHECKING:
    from twin.learning.training import Training


def training_sections(training: Training) -> list[Section]:
    trained, beam = training.judgement.trained, judge_of(training.scenario).sections(training)
    return [
        training.headline().section(),
        *beam[:1],
        learning_curve(training),
        *beam[1:],
        *timing_sections(trained),
        summary_section(training.summary),
        settings_section(training.scenario),
    ]


def learning_curve(training: Training) -> Section:
    def column(key: str) -> np.ndarray:
        return np.array([row.get(key) for row in training.history], float)

    figure, (above, middle, below) = new_figure(3, height_in=5.4, sharex=True, height_ratios=[5, 2, 2])
    above.plot(column("return"), ".-", linewidth=1, label="with exploration noise")
    if "return_without_feedback" in training.history[-1]:
        above.plot(
            column("return_without_feedback"), ".-", color="0.5", linewidth=1, label="without feedback"
        )
    if training.network is not training.last_network:
        best = training.history[training.summary["best_episode"]]
        above.plot(
            best["episode"], best["return"], "o", fillstyle="none", markersize=10, label="the policy kept"
        )
    above.set(ylabel=f"return ({training.reward_name})")
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    middle.plot(column("sigma"))
    middle.set(ylabel="exploration\n(full scale)")
    below.plot(column("current_ma"))
    below.set(xlabel="episode", ylabel="current (mA)")
    below.locator_params(axis="x", integer=True)
    text = (
        "The sum of rewards in each episode, from the recordings alone. A current that decays weakens the signal, "
        "which also raises this curve. All other figures on this page are taken at one current."
    )
    return Section("Learning curve", text, [figure])
