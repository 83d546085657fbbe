"""Slow steps that count nothing, such as compiling. Whoever shows progress names the latest."""

from collections.abc import Iterator
from contextlib import contextmanager

activities: list[str] = []


@contextmanager
def busy(doing: str) -> Iterator[None]:
    """It also serves as a decorator."""
    activities.append(doing)
    try:
        yield
    finally:
        activities.remove(doing)
