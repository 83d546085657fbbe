"""The files that a network is read from."""

import re
from contextlib import suppress
from pathlib import Path

from twin.models.errors import InputError

MAX_FILE_BYTES = 1 << 28
FileVersions = tuple[tuple[Path, int, int], ...]


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        # Stable-Baselines3 adds the suffix by itself, so its users leave it out.
        remedy = f"Did you mean {path.name}.zip?" if Path(f"{path}.zip").is_file() else "Check the path."
        raise InputError(f"Cannot read {path}: there is no such file. {remedy}") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(content) > MAX_FILE_BYTES:
        raise InputError(
            f"{path} is larger than {MAX_FILE_BYTES >> 20} MiB, which no target can hold. Use a smaller network."
        )
    return content


def own_statistics_files(agent: Path) -> list[Path]:
    """Where those of VecNormalize may lie under a zip's name: as CheckpointCallback and the RL Zoo put them."""
    checkpoint = re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1", agent.stem, count=1)
    return [agent.with_name(f"{checkpoint}.pkl"), agent.with_suffix("") / "vecnormalize.pkl"]


def shared_statistics_files(agent: Path) -> list[Path]:
    """These may belong to any agent in the folder."""
    return [agent.with_name(name) for name in ("vecnormalize.pkl", "vec_normalize.pkl")]


def file_versions(path: Path, statistics: str | None = None) -> FileVersions:
    """A key for caches, which changes when any file that the network may be read from is written or removed."""
    files = [path, Path(statistics)] if statistics else [path]
    if path.suffix.lower() == ".zip":
        files += own_statistics_files(path) + shared_statistics_files(path)
    versions = []
    for file in files:
        with suppress(OSError):
            status = file.stat()
            versions.append((file, status.st_mtime_ns, status.st_size))
    return tuple(versions)
