"""Scenarios: TOML files that describe a loop."""

from twin.scenario.files import as_loaded, parse_assignments, parse_value
from twin.scenario.loading import load
from twin.scenario.schema import PipelineKind, PipelineScenario, RingScenario, Scenario

__all__ = [
    "PipelineKind",
    "PipelineScenario",
    "RingScenario",
    "Scenario",
    "as_loaded",
    "load",
    "parse_assignments",
    "parse_value",
]
