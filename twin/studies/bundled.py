"""The studies of `twin study`. Each is a sweep, which an experiment lists in its `studies.py`."""

from dataclasses import dataclass, field

from twin.discovery import experiment_modules
from twin.formatting import Summary
from twin.studies.jobs import Job


@dataclass(frozen=True)
class Study:
    question: str
    scenario: str
    vary: Summary
    metrics: tuple[str, ...]
    overrides: Summary = field(default_factory=dict)
    job: str | Job = "run"
    seeds: int = 1


def bundled_studies() -> dict[str, Study]:
    return {
        name: study
        for module in experiment_modules("studies").values()
        for name, study in module.STUDIES.items()
    }
