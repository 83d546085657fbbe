"""The actor of a Stable-Baselines3 zip, as `predict(deterministic=True)` computes it. Nothing is unpickled."""

import base64
import io
import json
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from twin.models.errors import InputError
from twin.models.network import AnyActivation, Dense, Floats, Layer, LeakyRelu, Network, Normalization, Scale
from twin.networks import MAX_FILE_BYTES, inert_pickle, read_bytes

_ACTIVATIONS: dict[str, AnyActivation] = {
    "ReLU": "relu", "Tanh": "tanh", "Sigmoid": "sigmoid", "Identity": "linear", "LeakyReLU": LeakyRelu(),
    "CubicTanh": "cubic_tanh", "CubicSigmoid": "cubic_sigmoid",
}  # fmt: skip
# The hidden layers' prefix and the last layer: PPO and A2C, then SAC, then TD3 and DDPG.
_ACTORS = (("mlp_extractor.policy_net.", "action_net"), ("actor.latent_pi.", "actor.mu"), ("actor.mu.", ""))
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError),
)
_ADVICE = "Export the policy to ONNX instead."


@contextmanager
def _reading(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE as error:
        raise InputError(f"{path} is not {expected} ({error}). Save it again.") from None


def read_zip(path: Path, statistics: Path | None) -> Network:
    content = read_bytes(path)
    with (
        _reading(path, "a model saved by Stable-Baselines3"),
        zipfile.ZipFile(io.BytesIO(content)) as archive,
    ):
        data = json.loads(_member(archive, "data"))
        network = _actor(data, _tensors(_member(archive, "policy.pth")))
    if data.get("_last_original_obs") is not None and not statistics:
        statistics = _statistics_beside(path)
    return normalized(network, statistics) if statistics else network


def normalized(network: Network, statistics: Path) -> Network:
    """With the observation statistics that `VecNormalize.save` wrote."""
    content = read_bytes(statistics)
    with _reading(statistics, "a file saved by VecNormalize"):
        state = inert_pickle.parse(content).state
        if not state["norm_obs"]:
            return network
        mean, variance = (inert_pickle.array(state["obs_rms"].state[key]).ravel() for key in ("mean", "var"))
        if network.normalization or len(mean) != np.prod(network.input_shape):
            raise InputError(
                f"These are statistics of {len(mean)} observations, but the policy takes {network.input_shape} or "
                "normalises by itself. Give the file that was saved with it."
            )
        inverse = 1 / np.sqrt(np.abs(variance + state["epsilon"]))
        arrays = (_finite(name, values) for name, values in (("mean", mean), ("1 / deviation", inverse)))
        return replace(
            network, normalization=Normalization(next(arrays), next(arrays), float(state["clip_obs"]))
        )


def _statistics_beside(path: Path) -> Path:
    checkpoint = re.sub(r"(_\d+_steps)?$", r"_vecnormalize\1", path.stem, count=1)
    names = [f"{checkpoint}.pkl", f"{path.stem}/vecnormalize.pkl", "vecnormalize.pkl", "vec_normalize.pkl"]
    for name in names:
        if (path.parent / name).is_file():
            return path.parent / name
    raise InputError(
        f"{path} was trained under VecNormalize, whose statistics are not in the zip. "
        f"Save them beside it, with env.save('{path.parent / names[0]}')."
    )


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_FILE_BYTES:
        raise InputError(f"Its '{name}' is larger than {MAX_FILE_BYTES >> 20} MiB. Use a smaller policy.")
    return archive.read(name)


def _tensors(content: bytes) -> dict[str, Floats]:
    """A state dict as torch.save wrote it: a zip of one pickle, and the raw bytes of each tensor."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        folder = archive.namelist()[0].split("/")[0]
        index = inert_pickle.parse(_member(archive, f"{folder}/data.pkl"))
        tensors, bytes_read = {}, 0
        for name, call in (index if isinstance(index, dict) else index.items).items():
            storage, offset, shape, strides = call.arguments[:4]
            _, kind, key = storage.arguments[:3]
            dtype = {"torch.FloatStorage": "<f4", "torch.DoubleStorage": "<f8"}.get(kind.name)
            if not dtype or name.startswith(
                ("critic", "mlp_extractor.value_net", "value_net", "actor_target")
            ):
                continue
            values = np.frombuffer(_member(archive, f"{folder}/data/{key}"), dtype)
            if (bytes_read := bytes_read + values.nbytes) > MAX_FILE_BYTES:
                raise InputError(
                    f"Its weights are larger than {MAX_FILE_BYTES >> 20} MiB. Use a smaller policy."
                )
            if np.prod(shape, dtype=float) > len(values):
                raise ValueError(f"'{name}' is cut short")
            places = offset + sum(
                stride * axis for stride, axis in zip(strides, np.indices(shape, sparse=True), strict=True)
            )
            tensors[name] = _finite(name, values[places])
        return tensors


def _finite(name: str, values: Any) -> Floats:
    floats = np.asarray(values, np.float32)
    if not np.isfinite(floats).all():
        raise InputError(
            f"'{name}' holds {floats[~np.isfinite(floats)].flat[0]}. Check the training for divergence."
        )
    return floats


def _actor(data: dict[str, Any], tensors: dict[str, Floats]) -> Network:
    for key in ("observation_space", "action_space"):
        if not data[key][":type:"].endswith(".Box'>"):
            raise InputError(
                f"Its {key} is {data[key][':type:']}, where a Box is needed. Train with continuous values."
            )
    options = data.get("policy_kwargs") or {}
    if extra := next((name for name in tensors if "lstm" in name or "features_extractor" in name), None):
        raise InputError(
            f"The policy has the layer '{extra}', where only an MlpPolicy can be read. {_ADVICE}"
        )
    if "FlattenExtractor" not in str(options.get("features_extractor_class", "FlattenExtractor")):
        raise InputError(
            f"The policy has the feature extractor {options['features_extractor_class']}. {_ADVICE}"
        )
    on_policy = "action_net.weight" in tensors
    prefix, last = next(
        ((p, last) for p, last in _ACTORS if f"{last or p + '0'}.weight" in tensors), ("", "")
    )
    if not prefix or (data.get("use_sde") and not on_policy):
        raise InputError(f"Its actor is none of PPO's, A2C's, TD3's, DDPG's or SAC's without gSDE. {_ADVICE}")
    names = [
        name.removesuffix(".weight")
        for name in tensors
        if name.startswith(prefix) and name.endswith(".weight")
    ]
    names += [last] * bool(last)
    hidden = _activation(options, "tanh" if on_policy else "relu")
    squashed = not on_policy or bool(options.get("squash_output"))
    activations: list[AnyActivation] = [*[hidden] * (len(names) - 1), "tanh" if squashed else "linear"]
    dense = [
        Dense(tensors[f"{name}.weight"], tensors[f"{name}.bias"], activation, name=name)
        for name, activation in zip(names, activations, strict=True)
    ]
    box = inert_pickle.parse(base64.b64decode(data["action_space"][":serialized:"])).state
    low, high = (inert_pickle.array(box[key]).ravel().astype(np.float32) for key in ("low", "high"))
    _check_chain(dense, low, high)
    layers: list[Layer] = [*dense]
    if squashed and ((low != -1) | (high != 1)).any():
        layers.append(Scale((high - low) / 2, (high + low) / 2, name="unscale action"))
    return Network(tuple(layers), action_limits=(low, high))


def _check_chain(layers: list[Dense], low: Floats, high: Floats) -> None:
    taken = [*(layer.weights.shape[1:] for layer in layers[1:]), low.shape]
    for layer, following in zip(layers, taken, strict=True):
        if (
            layer.weights.ndim != 2
            or not layer.weights.size
            or not layer.weights.shape[:1] == layer.bias.shape == following
        ):
            raise ValueError(f"the layer '{layer.name}' does not fit the next")
    if low.shape != high.shape or not (low <= high).all():
        raise ValueError("its action limits are out of order")


def _activation(options: dict[str, Any], default: AnyActivation) -> AnyActivation:
    if "activation_fn" not in options:
        return default
    name = str(options["activation_fn"]).rstrip("'>").rpartition(".")[2]
    if name not in _ACTIVATIONS:
        raise InputError(f"Its activation is {name}. Train with one of {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[name]
