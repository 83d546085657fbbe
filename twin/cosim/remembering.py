"""Keeps what a slow look at a user's HDL has found, so that each of a check's many runs need not repeat it."""

import json
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import TypeVar

from twin.cosim.design import BENCH_FOLDER, digest
from twin.models.cache import cache_folder
from twin.output import write_text

Remembered = TypeVar("Remembered")


def remembered(name: str, work: Callable[[], Remembered], *depends_on: object) -> Remembered:
    """What `work` gives, as JSON would return it. If it raises, nothing is kept."""
    memo = cache_folder("builds") / f"{name}-{digest(depends_on, _own_code())}.json"
    if not memo.exists():
        write_text(memo, json.dumps(work()))
    found: Remembered = json.loads(memo.read_text(encoding="utf-8"))
    return found


@cache
def _own_code() -> str:
    """Another version of the twin may find something else."""
    paths = [*Path(__file__).parent.rglob("*.py"), *BENCH_FOLDER.glob("*.*")]
    return digest([path.read_bytes() for path in sorted(paths)])
