"""What the benchmarks share.

Each `bench_*.py` has its title and method as its docstring, and `measure() -> list[Row]` or a `table()` of its own.
"""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

TWIN = str(Path(sys.executable).with_name("twin"))


@dataclass(frozen=True)
class Row:
    what: str
    """The quantity, with enough of the method to repeat it."""
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None


def rounded(value: float, digits: int = 3) -> str:
    return f"{float(f'{value:.{digits}g}'):,.10g}"


def best_seconds(job: Callable[[], object], repeats: int = 3, clock=time.process_time) -> float:
    """The shortest of a few runs, in processor time unless told otherwise."""
    times = []
    for _ in range(repeats):
        start = clock()
        job()
        times.append(clock() - start)
    return min(times)


def seconds_on_cores(job: Callable[[], object], cores: int, repeats: int = 3) -> float:
    """Wall time of `twin.run`, which works out a long run's schedule on a second core if it may."""
    with patch("numba.config.NUMBA_NUM_THREADS", cores):
        return best_seconds(job, repeats, time.perf_counter)


def command_seconds(*words: str, repeats: int = 2, **options) -> float:
    """Wall time of a `twin` command. `options` go to `subprocess.run`."""
    command = [TWIN, *words]
    return best_seconds(
        lambda: subprocess.run(command, check=True, capture_output=True, **options),
        repeats,
        time.perf_counter,
    )


def released_twin() -> str | None:
    """The `twin` command of an installation of 0.1.0 to compare with, if TWIN_RELEASED_PYTHON names its Python."""
    python = os.environ.get("TWIN_RELEASED_PYTHON")
    return python and str(Path(python).with_name("twin"))
