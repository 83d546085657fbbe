"""Networks from files and to files. Each format's library is imported only when it is used."""

from pathlib import Path

from twin.models.network import Network


def read_policy(path: str | Path, statistics: str | Path | None = None, unroll: bool = False) -> Network:
    """Read an ONNX file, or the actor in a Stable-Baselines3 zip.

        network = read_policy("agent.zip")

    Args:
        path: The file. A name that ends in .zip is taken for Stable-Baselines3's.
        statistics: A file saved by VecNormalize, or "none". By default a zip's are looked for beside it.
        unroll: Whether a recurrent model with a fixed window becomes a network that takes the whole window.
            Otherwise one inference is one time step.
    """
    from twin.networks import sb3, vec_normalize

    if Path(path).suffix.lower() == ".zip":
        return sb3.read_zip(Path(path), statistics)
    network = read_onnx(path, unroll)
    if not statistics or statistics == vec_normalize.NONE:
        return network
    return vec_normalize.normalized(network, vec_normalize.read_statistics(Path(statistics)))


def read_onnx(path: str | Path, unroll: bool = False) -> Network:
    """Read an ONNX or QONNX file, as `read_policy` does."""
    from twin.networks.onnx_reader.model import read

    return read(Path(path), unroll)


def write_onnx(network: Network, path: str | Path) -> None:
    """Write a network with its normalisation and action limits as operators, so that any runtime acts alike.

        write_onnx(read_policy("agent.zip"), "agent.onnx")

    Args:
        network: As `read_policy` gives it. Of recurrent layers, only a GRU can be written.
        path: The file. An earlier one is replaced only once the new one is whole.
    """
    from twin.networks.onnx_writer import write

    write(network, Path(path))
