"""Writing results. An interruption or a full disk never harms an earlier file."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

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
