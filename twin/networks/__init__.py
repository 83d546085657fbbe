"""Networks from files and to files. Each format's library is imported only when it is used."""

from pathlib import Path

from twin.models.errors import InputError
from twin.models.network import Network

MAX_FILE_BYTES = 1 << 28


def read_policy(path: str | Path, statistics: str | Path | None = None) -> Network:
    """An ONNX file, or the actor in a Stable-Baselines3 zip.

    `statistics` names a file saved by VecNormalize. For a zip that needs one, it is looked for beside it.
    """
    from twin.networks import sb3

    if Path(path).suffix.lower() == ".zip":
        return sb3.read_zip(Path(path), Path(statistics) if statistics else None)
    network = read_onnx(path)
    return sb3.normalized(network, Path(statistics)) if statistics else network


def read_onnx(path: str | Path) -> Network:
    """An ONNX or QONNX file."""
    from twin.networks.onnx_file import read

    return read(Path(path))


def write_onnx(network: Network, path: str | Path) -> None:
    """With the normalisation and the action limits as operators, so that any runtime gives the same actions."""
    from twin.networks.onnx_writer import write

    write(network, Path(path))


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
