"""Files of named arrays: NPY and NPZ, MAT and HDF5, the twin's own runs among them."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import scipy.io

from twin.fitting.measurement import FEWEST_TURNS, PLANES, Measurement, as_series, check_size
from twin.fitting.readers.columns import Column, measurement_from, role_of, split_unit
from twin.fitting.readers.options import ReadOptions
from twin.fitting.readers.recordings import read_recording
from twin.models.errors import InputError, suggest


def read_numpy(path: Path, options: ReadOptions) -> Measurement:
    with _reading(path, "NumPy arrays of numbers (pickled objects are never loaded)"):
        if not zipfile.is_zipfile(path):
            return _choose(path, {"data": np.load(path, mmap_mode="r", allow_pickle=False)}, options)
        with np.load(path, allow_pickle=False) as archive:
            check_size(sum(each.file_size for each in archive.zip.infolist()) / 8, str(path))
            return _choose(path, dict(archive), options)


def read_mat(path: Path, options: ReadOptions) -> Measurement:
    if h5py.is_hdf5(path):  # MATLAB's -v7.3
        return read_hdf5(path, options)
    with _reading(path, "a MAT file"):
        check_size(sum(np.prod(shape, dtype=float) for _, shape, _ in scipy.io.whosmat(path)), str(path))
        return _choose(path, dict(_leaves(scipy.io.loadmat(path, simplify_cells=True))), options)


def read_hdf5(path: Path, options: ReadOptions) -> Measurement:
    with _reading(path, "HDF5"), h5py.File(path, "r") as file:
        if not options.dataset and str(file.attrs.get("format")).startswith("kingfisher-twin"):
            return read_recording(path, str(file.attrs["format"]).split()[-1])
        datasets: dict[str, Any] = {}
        file.visititems(lambda name, item: datasets.update({name: item} if hasattr(item, "shape") else {}))
        if not options.dataset and any(name.endswith("/horOscillationData") for name in datasets):
            raise InputError(f"{path} is a DOROS file. Give --format doros_oscillations or doros_positions.")
        return _choose(path, datasets, options)


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (
        OSError,
        ValueError,
        TypeError,
        LookupError,
        EOFError,
        RuntimeError,
        zipfile.BadZipFile,
        zlib.error,
        scipy.io.matlab.MatReadError,
    ) as error:
        reason = str(error).partition(". ")[0]
        raise InputError(f"{path} cannot be read as {what}: {reason}. Check the file and --format.") from None


def _leaves(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{name}/")
        elif isinstance(value, np.ndarray):
            yield prefix + name, value


def _choose(path: Path, arrays: Mapping[str, Any], options: ReadOptions) -> Measurement:
    usable = {
        name: array
        for name, array in arrays.items()
        if (array.dtype.kind in "iuf" or array.dtype.names) and max(array.shape or [0]) >= FEWEST_TURNS
    }
    if not usable:
        raise InputError(f"{path} holds no array of real numbers with at least {FEWEST_TURNS} turns.")
    if options.dataset:
        wanted = options.dataset.strip("/")
        chosen = [name for name in usable if wanted in (name, name.rpartition("/")[0])]
        if not chosen:
            raise InputError(f"--dataset {wanted}: {path} has no such array. {suggest(wanted, usable)}")
        chosen += [name for name in usable if name == options.action and name not in chosen]
    elif named := [*options.x, *options.y]:
        chosen = [name for name in usable if name in (*named, options.action) or role_of(name) == "axis"]
        chosen = chosen if set(named) <= set(chosen) else list(usable)
    elif any(role_of(name) in PLANES for name in usable):
        chosen = [name for name in usable if role_of(name) or name == options.action]
    elif sum(role_of(name) is None for name in usable) == 1:
        chosen = list(usable)
    else:
        raise InputError(
            f"{path} holds several arrays. Name one with --dataset: {', '.join(list(usable)[:30])}."
        )
    check_size(sum(np.prod(usable[name].shape, dtype=float) for name in chosen), str(path))
    notes: list[str] = []
    columns = [each for name in chosen for each in _columns(path, name, usable[name], options, notes)]
    if len(lengths := {len(each.values) for each in columns}) != 1:
        raise InputError(
            f"{path}: the arrays {chosen[:30]} have {sorted(lengths)} turns. Name one with --dataset."
        )
    return measurement_from(path, columns, options, notes)


def _columns(path: Path, name: str, array: Any, options: ReadOptions, notes: list[str]) -> list[Column]:
    attributes = getattr(array, "attrs", {})
    stated = attributes.get("unit", attributes.get("units", ""))
    bare, unit = split_unit(name) if "/" not in name else (name, split_unit(name.rpartition("/")[2])[1])
    unit = (stated.decode(errors="replace") if isinstance(stated, bytes) else str(stated)) or unit
    if array.dtype.names:
        fields = [field for field in array.dtype.names if array.dtype[field].kind in "iuf"]
        return [each for field in fields for each in _columns(path, field, array[field], options, notes)]
    values = as_series(array).squeeze()
    if values.ndim == 1:
        return [Column(bare, values, unit)]
    square = min(values.shape) >= FEWEST_TURNS and max(values.shape) < 4 * min(values.shape)
    if values.ndim > 2 or (square and options.turn_axis is None):
        raise InputError(
            f"{path}: '{name}' has the shape {values.shape}, which leaves open where the turns are. "
            "Save a matrix, and give --turn-axis 0 if each row is a turn or 1 if each column is."
        )
    axis = int(np.argmax(values.shape)) if options.turn_axis is None else options.turn_axis
    if options.turn_axis is None and min(values.shape) >= FEWEST_TURNS:
        notes.append(f"'{name}' was read as {values.shape[axis]} turns; --turn-axis says otherwise.")
    rows = values.T if axis == 0 else values
    return [Column(f"{bare}:{index}", row, unit) for index, row in enumerate(rows)]
