"""What a micro-bunching training adds to its report."""

from twin.bursting import report as microbunching
from twin.learning.training import Training
from twin.results.page import Section, Table


def sections(training: Training) -> list[Section]:
    trained = training.judgement.trained
    return [_policies(training), *microbunching.sections(trained, training.summary["remarks"])]


def _policies(training: Training) -> Section:
    summary, second = training.summary, training.summary["second_resolution"]
    rows = [
        ("trained: that of the best episode", summary["variance_ratio"], summary["attenuation"]),
        (f"the same at '{second['resolution']}' resolution", second["variance_ratio"], second["attenuation"]),
        ("after the last update", summary["last_policy_variance_ratio"], summary["last_policy_attenuation"]),
        ("untrained", summary["untrained_variance_ratio"], summary["untrained_attenuation"]),
    ]
    text = "Variances over the free beam's, without exploration noise, at the current on which the training ended."
    header = ["Policy", "Radiated power", "Detector, low-pass filtered"]
    return Section(
        "The policies under the fair test", text, tables=[Table(header, microbunching.rounded(rows))]
    )
