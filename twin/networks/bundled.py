"""A network by the name of a file or of a bundled topology."""

from pathlib import Path

from twin.models.errors import InputError
from twin.models.fabric.topologies import BALER_WIDTHS, FINN_INPUTS, baler_encoder, finn_topology
from twin.models.network import Network
from twin.networks import read_policy

BUNDLED = (*FINN_INPUTS, *(f"baler-{size}" for size in BALER_WIDTHS))


def read_network(
    model: Path, widths_in_bits: tuple[int, int] = (1, 1), statistics: str | None = None, unroll: bool = False
) -> Network:
    """A file of that name comes before a topology. The widths are for FINN's topologies."""
    name = str(model).lower()
    if name in BUNDLED and not model.is_file():
        if statistics not in (None, "none"):
            raise InputError(f"statistics = '{statistics}': the shape '{name}' is untrained. Leave them out.")
        is_finn = name in FINN_INPUTS
        return finn_topology(name, widths_in_bits) if is_finn else baler_encoder(name.removeprefix("baler-"))
    if not model.suffix and not (model.exists() or model.with_suffix(".zip").exists()):
        raise InputError(
            f"There is no file {model}. Give an ONNX file, a Stable-Baselines3 zip, or one of: {', '.join(BUNDLED)}."
        )
    return read_policy(model, statistics, unroll)
