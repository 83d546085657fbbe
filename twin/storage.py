"""run.h5: every series with its unit and time axis, the resolved scenario, the seed and the summary."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import h5py
import numpy as np
from numpy.typing import NDArray

from twin.engines.edges import edge_times_fs
from twin.models.errors import InputError
from twin.output import replacing, to_json

if TYPE_CHECKING:
    from twin.running import Run

FORMAT_VERSION = 1
_SLICE = 2**20


@dataclass(frozen=True)
class StoredRun:
    summary: dict[str, Any]
    scenario_toml: str
    series: dict[str, NDArray[Any]]
    """By path in the file, such as "steps/sample" or "turns/position_mm"."""
    units: dict[str, str]


@contextmanager
def creating(path: Path, kind: str) -> Iterator[h5py.File]:
    """A versioned HDF5 file, which appears only when it is whole."""
    # Through a Python file, a full disk is an ordinary OSError.
    with replacing(path) as partial, partial.open("w+b") as stream, h5py.File(stream, "w") as file:
        file.attrs.update(format=f"kingfisher-twin {kind}", format_version=FORMAT_VERSION)
        file.attrs["written_by"] = f"kingfisher-twin {version('kingfisher-twin')}"
        yield file


@contextmanager
def opening(path: Path, kind: str) -> Iterator[h5py.File]:
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name a {kind} that the twin wrote.")
    try:
        with h5py.File(path, "r") as file:
            if str(file.attrs.get("format")) != f"kingfisher-twin {kind}":
                raise InputError(f"{path} is not a {kind} of kingfisher-twin. Name one that it wrote.")
            if file.attrs["format_version"] > FORMAT_VERSION:
                raise InputError(
                    f"{path} has format version {file.attrs['format_version']}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade kingfisher-twin."
                )
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(
            f"{path} is damaged, cut short or not HDF5 ({error}). Restore it or make it again."
        ) from None


def write_run(file: h5py.File, run: Run, summary: dict[str, Any]) -> None:
    record, clock = run.record, run.record.loop.turn_clock
    file.attrs.update(seed=run.scenario.seed, engine=run.engine, episode=run.setup.episode)
    file.attrs["elapsed_s"] = run.setup.elapsed_s
    file.attrs.update({key: value for key, value in record.outcome.items() if isinstance(value, str)})
    file["scenario"], file["summary"] = run.scenario.to_toml(), to_json(summary)

    def axis(block: str | None) -> h5py.Group:
        name = {None: "turns", "controller": "steps"}.get(block, f"blocks/{block}")
        if name not in file:
            count = len(record.turns_of[block]) if block else record.loop.turns
            times = file.create_dataset(f"{name}/time_fs", (count,), np.int64)
            for start in range(0, count, _SLICE):
                stop = min(start + _SLICE, count)
                turns = (
                    record.turns_of[block][start:stop] if block else np.arange(start, stop, dtype=np.int32)
                )
                times[start:stop] = edge_times_fs(clock, turns, np.empty(len(turns), np.int64))
            times.attrs["unit"] = "fs"
            times.make_scale("time_fs")
        return file[name]

    for name, series in record.series.items():
        add_series(axis(series.block), name, series.values, series.unit)
    steps = axis("controller")
    add_series(steps, "turn", run.turn, "turn")
    add_series(steps, "applied_fs", run.applied_fs, "fs")
    add_series(steps, "before_actuator_ns", record.before_actuator_ns, "ns")
    add_series(steps, "recorded", record.recorded, "")
    for name, value in record.outcome.items():
        if isinstance(value, np.ndarray):
            file[f"final/{name}"] = value


def add_series(group: h5py.Group, name: str, values: NDArray[Any], unit: str) -> None:
    dataset = group.create_dataset(name, data=values)
    dataset.attrs["unit"] = unit
    dataset.dims[0].attach_scale(next(each for each in group.values() if each.is_scale))


def read(path: str | Path) -> StoredRun:
    """A stored result: its run.h5, or the folder that holds it."""
    path = Path(path)
    series, units = {}, {}

    def take(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and "/" in name:
            series[name], units[name] = item[()], item.attrs.get("unit", "")

    with opening(path / "run.h5" if path.is_dir() else path, "run") as file:
        file.visititems(take)
        return StoredRun(json.loads(file["summary"][()]), file["scenario"][()].decode(), series, units)
