"""Results as files and as text. An interruption or a full disk never harms an earlier file."""

import json
import math
import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

from twin.models.errors import InputError


@cache
def release() -> str:
    from importlib.metadata import version

    return f"kingfisher-twin {version('kingfisher-twin')}"


def claim_folder(folder: Path) -> Path:
    """Make the folder for a new result. Call it before the work, so that a refusal costs nothing."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = next(folder.iterdir(), None)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(
            f"--out {folder}: {error.strerror}. Name a new or empty folder that you can write to."
        ) from None
    if held:
        raise InputError(
            f"--out {folder}: this already holds something ('{held.name}'), and nothing is ever replaced. "
            "Name a new or empty folder, or remove this one first."
        )
    return folder


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` only once it is whole and on the disk."""
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise InputError(
            f"Cannot write {path}: {reason}. Earlier results are unharmed. Free space or write elsewhere."
        ) from None
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def to_json(summary: Any) -> str:
    """Strict JSON: NumPy values become plain ones, and what is not finite becomes null."""
    return json.dumps(_plain(summary), indent=2, allow_nan=False)


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested tables as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def readable(value: Any) -> str:
    """A value as people read it in a table."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6g}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(readable, value)) + "]"
    return str(value)


def columns_of(entries: Sequence[dict[str, Any]]) -> tuple[list[str], list[list[Any]]]:
    """The header and rows of a table with an entry in each row."""
    header = list(dict.fromkeys(key for entry in entries for key in entry))
    return header, [[entry.get(key) for key in header] for entry in entries]


def table_text(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Aligned columns for a terminal. The header may be empty. One long cell does not widen its column."""
    cells = [[readable(cell) for cell in row] for row in ([header, *rows] if header else rows)]
    widths = [min(max(map(len, column)), 48) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
