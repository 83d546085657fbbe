"""Ranges of time or of turns, in the form that a stage takes."""

from collections.abc import Iterable

from twin.models.timing import Windows


def merged_windows(windows: Iterable[tuple[int, int]]) -> Windows:
    """Sorted, with those that touch or overlap joined, and empty ones left out."""
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(windows):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(stop, merged[-1][1]))
        elif stop > start:
            merged.append((start, stop))
    return merged
