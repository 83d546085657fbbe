"""The network that a fabric target is asked for: an ONNX or QONNX file, or a bundled topology."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twin.infer import samples_for
from twin.models.errors import InputError
from twin.models.fabric.topologies import BALER_WIDTHS, FINN_INPUTS, baler_encoder, finn_topology
from twin.models.network import Floats, Network
from twin.networks import read_onnx, read_policy

BUNDLED = (*FINN_INPUTS, *(f"baler-{size}" for size in BALER_WIDTHS))
_DRAWN_VALUES = 20_000


def read_network(model: Path, widths_in_bits: tuple[int, int] = (1, 1)) -> Network:
    """A file of that name comes before a topology. The widths are for FINN's topologies."""
    name = str(model).lower()
    if name in BUNDLED and not model.is_file():
        is_finn = name in FINN_INPUTS
        return finn_topology(name, widths_in_bits) if is_finn else baler_encoder(name.removeprefix("baler-"))
    if not model.suffix and not model.exists():
        raise InputError(f"There is no file {model}. Give an ONNX file, or one of: {', '.join(BUNDLED)}.")
    if model.suffix.lower() == ".zip":
        return read_policy(model)
    from twin.fabric.qonnx import OPERATORS

    return read_onnx(model, OPERATORS)


def representative_samples(network: Network, inputs: NDArray[Any] | None) -> Floats:
    """The user's samples, or else enough seeded ones within full scale to judge ranges and errors by."""
    if inputs is not None:
        return samples_for(network, inputs)
    count = min(1000, max(4, _DRAWN_VALUES // int(np.prod(network.input_shape))))
    return np.random.default_rng(0).uniform(-1, 1, (count, *network.input_shape)).astype(np.float32)
