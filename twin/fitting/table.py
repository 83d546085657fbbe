"""The fitted values as a table, for the terminal and the report."""

import numpy as np

from twin.formatting import Summary

HEADER = ("", "fitted", "value", "95 % interval")
_QUANTITIES = (
    "tune",
    "damping_rate_per_turn",
    "growth_rate_per_turn",
    "kick",
    "amplitude",
    "offset",
    "noise",
)
_LOOP_QUANTITIES = ("delay_turns", "gain", "phase_deg")


def figure_rows(summary: Summary) -> list[list[str]]:
    """Each fitted value beside its interval."""
    groups: list[tuple[str, Summary, tuple[str, ...]]]
    groups = [(name, plane, _QUANTITIES) for name, plane in summary["planes"].items()]
    groups += [("loop", summary["loop"], _LOOP_QUANTITIES)] if summary["loop"] else []
    return [
        figure_row(name, key, group[key], group[f"{key}_interval"])
        for name, group, keys in groups
        for key in keys
        if group[key] is not None
    ]


def figure_row(group: str, key: str, value: float, interval: tuple[float, float]) -> list[str]:
    stated, low, high = (_rounded(each, *interval) for each in (value, *interval))
    return [group, key, stated, f"{low} to {high}"]


def _rounded(value: float, low: float, high: float) -> str:
    """To the second digit of the interval's width."""
    if isinstance(value, int) or not (value and high > low and np.isfinite(high - low)):
        return f"{value:g}"
    digits = int(np.floor(np.log10(abs(value))) - np.floor(np.log10(high - low))) + 2
    text = f"{value:.{min(max(digits, 1), 10)}g}"
    return f"{float(text):,.0f}" if "e+" in text and abs(value) < 1e12 else text
