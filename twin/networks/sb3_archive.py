"""The contents of a Stable-Baselines3 zip. Nothing is unpickled."""

import base64
import io
import json
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from twin.models.errors import InputError
from twin.models.network import Floats
from twin.networks import inert_pickle
from twin.networks.files import MAX_FILE_BYTES, read_bytes
from twin.networks.inert_pickle import PickledCall, Value

Attributes = dict[str, Value]
"""The agent's, as the zip's JSON has them."""
_STORAGES = {"torch.FloatStorage": "<f4", "torch.DoubleStorage": "<f8", "torch.HalfStorage": "<f2"}
AN_AGENT = "a model saved by Stable-Baselines3"
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError),
    *(LookupError, ValueError, TypeError, AttributeError, RuntimeError, ArithmeticError),
)


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except DAMAGE as error:
        raise InputError(f"{path} is not {expected} ({error}). Save it again.") from None


@contextmanager
def opened(path: Path) -> Iterator[zipfile.ZipFile]:
    content = read_bytes(path)
    with reading(path, AN_AGENT), zipfile.ZipFile(io.BytesIO(content)) as archive:
        yield archive


def attributes(archive: zipfile.ZipFile) -> Attributes:
    return dict(json.loads(_member(archive, "data")))


def parsed(entry: Attributes) -> Value:
    """An attribute that JSON could not hold, as `inert_pickle` sees it."""
    return inert_pickle.parse(base64.b64decode(entry[":serialized:"]))


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    if archive.getinfo(name).file_size > MAX_FILE_BYTES:
        raise InputError(f"Its '{name}' is larger than {MAX_FILE_BYTES >> 20} MiB. Use a smaller policy.")
    return archive.read(name)


class TorchFile:
    """A member of the zip that torch.save wrote."""

    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        content = _member(archive, name)
        index, self._storage = (_zipped_state if content.startswith(b"PK") else _streamed_state)(content)
        self.entries: dict[str, Value] = index if isinstance(index, dict) else index.items
        """Of the saved dictionary. A tensor among them is the call that would have rebuilt it."""
        self._bytes_read = 0

    @staticmethod
    def shape(call: PickledCall) -> tuple[int, ...]:
        return tuple(call.arguments[2])

    def tensor(self, name: str, call: PickledCall) -> Floats:
        storage, offset, shape, strides = call.arguments[:4]
        _, kind, key = storage.arguments[:3]
        if kind.name not in _STORAGES:
            raise InputError(f"Its tensor '{name}' is a {kind.name}. Save the policy in float32.")
        values = np.frombuffer(self._storage(key), _STORAGES[kind.name])
        self._bytes_read += values.nbytes
        if self._bytes_read > MAX_FILE_BYTES:
            raise InputError(f"Its weights are larger than {MAX_FILE_BYTES >> 20} MiB. Use a smaller policy.")
        if np.prod(shape, dtype=float) > len(values):
            raise ValueError(f"'{name}' is cut short")
        axes = zip(strides, np.indices(shape, sparse=True), strict=True)
        return finite(name, values[offset + sum(stride * axis for stride, axis in axes)])


def _zipped_state(content: bytes) -> tuple[PickledCall, Callable[[str], bytes]]:
    """As torch.save writes it: a zip of one pickle, and the raw bytes of each tensor."""
    archive = zipfile.ZipFile(io.BytesIO(content))
    folder = archive.namelist()[0].split("/")[0]
    index = inert_pickle.parse(_member(archive, f"{folder}/data.pkl"))
    return index, lambda key: _member(archive, f"{folder}/data/{key}")


def _streamed_state(content: bytes) -> tuple[PickledCall, Callable[[str], bytes]]:
    """As it did before PyTorch 1.6: five pickles, then each tensor after its number of elements."""
    stream = io.BytesIO(content)
    *_, index, keys = [inert_pickle.parse(stream) for _ in range(5)]
    kinds = {
        call.arguments[0].arguments[2]: call.arguments[0].arguments[1].name for call in index.items.values()
    }
    storages = {}
    for key in keys:
        elements = min(int.from_bytes(stream.read(8), "little"), len(content))
        storages[key] = stream.read(elements * np.dtype(_STORAGES[kinds[key]]).itemsize)
    return index, storages.__getitem__


def finite(name: str, values: ArrayLike) -> Floats:
    floats = np.asarray(values, np.float32)
    if not np.isfinite(floats).all():
        raise InputError(
            f"'{name}' holds {floats[~np.isfinite(floats)].flat[0]}. Check the training for divergence."
        )
    return floats
