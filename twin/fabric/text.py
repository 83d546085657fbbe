"""Summaries as terminal text."""

from collections.abc import Sequence
from typing import Any

from twin.output import readable


def columns_of(entries: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of a table with an entry in each row."""
    header = list(dict.fromkeys(key for entry in entries for key in entry))
    return header, [[entry.get(key) for key in header] for entry in entries]


def side_by_side(columns: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
    """An entry for each quantity that any of the named columns has."""
    quantities = dict.fromkeys(key for column in columns.values() for key in column)
    return [{"": key} | {name: column.get(key) for name, column in columns.items()} for key in quantities]


def table_text(entries: Sequence[dict[str, Any]]) -> str:
    header, rows = columns_of(entries)
    cells = [list(map(readable, row)) for row in [header, *rows]]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
