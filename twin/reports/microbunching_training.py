"""What a micro-bunching training adds to its report."""

from twin.learning.training import Training
from twin.reports.page import Section, Table, new_figure


def sections(training: Training) -> list[Section]:
    return [_against_free_beam(training), _policies(training)]


def _against_free_beam(training: Training) -> Section:
    figure, (above, below) = new_figure(2, height_in=4.4, sharex=True)
    rows = [row for row in training.history if row["return_without_feedback"]]
    episodes = [row["episode"] for row in rows]
    above.plot(
        episodes, [row["return"] / row["return_without_feedback"] for row in rows], ".-", color="tab:red"
    )
    above.axhline(1, color="0.6")
    above.set(ylabel="cost over the free beam's", ylim=(0, None))
    below.plot(episodes, [row["current_ma"] for row in rows], ".-")
    below.set(xlabel="episode", ylabel="bunch current (mA)")
    text = (
        "Each episode is paired with one without feedback from the same start. A falling current lowers both "
        "costs, so only their ratio shows learning. The policy's episodes include its exploration noise."
    )
    return Section("Learning against the free beam", text, [figure])


def _policies(training: Training) -> Section:
    summary, second = training.summary, training.summary["second_resolution"]
    rows = [
        ("trained: that of the best episode", summary["attenuation"], summary["fair_test"]["valid"]),
        (f"the same at '{second['resolution']}' resolution", second["attenuation"], second["valid"]),
        ("after the last update", summary["last_policy_attenuation"], ""),
        ("untrained", summary["untrained_attenuation"], ""),
    ]
    text = "Without exploration noise, at the current on which the training ended."
    return Section(
        "The policies under the fair test", text, tables=[Table(["Policy", "Attenuation", "Counts"], rows)]
    )
