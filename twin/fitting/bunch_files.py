"""Files with every bunch: Dimtel's grow/damp records, Diamond's memory and mode scans, and plain arrays."""

import re
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.bunches.modes.recorded import BunchRecord, Window
from twin.fitting.measurement import FEWEST_TURNS, Channel, Series, check_size
from twin.fitting.readers import ReadOptions
from twin.fitting.readers.arrays import ENDINGS, KINDS, Array, opened, unit_of
from twin.fitting.readers.columns import measurement_of_sheet, read_sheet, role_of
from twin.models.errors import InputError, suggest
from twin.progress import progress_bar

FORMATS = (*KINDS, "csv", "mbf")
_MBF_TYPES = (np.int16, np.float32)
_DIAMOND_STAGES = {"growth": 2500, "drive": 750, "free": 1500, "held": 1500}
"""The turns of Diamond's usual transverse scan, for files that do not list their own."""
_LHC_SLOTS, _LHC_TURN_S = 3564, 1 / 11_245.5


@dataclass(frozen=True)
class BunchOptions:
    """What a user may say of a file. Each outranks what the file says."""

    format: str | None = None
    """One of `FORMATS`. By default the file's ending decides."""
    dataset: str | None = None
    plane: str | None = None
    channel: int | None = None
    """Of the two in Diamond's memory."""
    turn_axis: int | None = None
    buckets: int | None = None
    rf_frequency_mhz: float | None = None
    downsampling: int | None = None
    tune_near: float | None = None
    feedback_off: Window | None = None
    """In turns from the start of the record, or of each mode's part in a scan."""


def holds_every_bunch(path: Path) -> bool:
    """Whether the file is in a format of a bunch-by-bunch system."""
    if not path.is_file() or (kind := ENDINGS.get(path.suffix.lower())) is None:
        return path.suffix.lower() == ".mbf" or (path / "modes.h5").is_file()
    with opened(path, kind) as (arrays, attributes):
        names = {name.rpartition("/")[2] for name in arrays}
        is_scan = attributes.get("format") == "kingfisher-twin mode scan"
        return is_scan or {"bunches", "ring_size"} <= names or {"data", "fill_pattern"} <= names


@progress_bar(doing="Reading the bunches")
def read_bunches(path: str | Path, options: BunchOptions | None = None) -> BunchRecord:
    """One plane of a file, as in `analyse(read_bunches("gd.mat", BunchOptions(tune_near=0.77)))`."""
    path, options = Path(path), options or BunchOptions()
    if not path.is_file():
        raise InputError(
            f"{path}: there is no such file. Name a scenario, or a file with every bunch's positions."
        )
    kind = (
        options.format or (ENDINGS | {".mbf": "mbf", ".bin": "mbf"}).get(path.suffix.lower(), "csv")
    ).lower()
    if kind not in FORMATS:
        raise InputError(f"--format {kind}: there is no such format. {suggest(kind, FORMATS)}")
    if options.channel is not None and kind != "mbf":
        raise InputError(f"--channel is for Diamond's memory, and {path} was read as {kind}. Leave it out.")
    if options.dataset and kind not in KINDS:
        raise InputError(
            f"--dataset is for files of named arrays, and {path} was read as {kind}. Leave it out."
        )
    if kind == "mbf":
        record = _memory(path, options)
    elif kind == "csv":
        record = _text(path, options)
    else:
        with opened(path, kind) as (arrays, attributes):
            record = _Contents(path, arrays, attributes, options).record()
    buckets = record.values.shape[1]
    if options.buckets not in (None, buckets):
        raise InputError(
            f"{path} holds {buckets} buckets, but the ring's harmonic number is {options.buckets}."
        )
    told = options.feedback_off is not None
    return replace(
        record,
        source=path.name,
        plane=options.plane or record.plane,
        downsampling=options.downsampling or record.downsampling,
        turn_s=buckets / (options.rf_frequency_mhz * 1e6) if options.rf_frequency_mhz else record.turn_s,
        tune=record.tune if options.tune_near is None else options.tune_near % 1,
        feedback_off=options.feedback_off or record.feedback_off,
        doubt_turns=0 if told else record.doubt_turns,
    )


def _text(path: Path, options: BunchOptions) -> BunchRecord:
    """A column for each bucket, of one plane or of both."""
    reading = ReadOptions(turn_axis=options.turn_axis)
    sheet = read_sheet(path, reading)
    measurement = measurement_of_sheet(path, sheet, reading)
    planes = sorted({each.plane for each in measurement.channels})
    plane = options.plane if options.plane in planes else planes[0]
    if len(planes) > 1 and options.plane == "z":
        raise InputError(f"--plane z: the columns of {path} are in x and y. Choose one of those.")
    channels = [each for each in measurement.channels if each.plane == plane]
    channels = _by_number(path, channels) if sheet.headings else channels
    matrix = np.array([each.values for each in channels], np.float32).T
    if sheet.empty_columns and options.buckets != matrix.shape[1]:
        raise InputError(
            f"{path} has empty columns ({sheet.empty_columns}), which may be empty buckets or mere spacing. Write 0 "
            "for an empty bucket, or remove them."
        )
    # Headings, or the option, have settled where the turns are.
    settled = options.turn_axis is not None or bool(sheet.headings)
    values = _by_turn(path, matrix, replace(options, turn_axis=0 if settled else None))
    notes = [f"The columns in {plane} were read; --plane picks the others."] if len(planes) > 1 else []
    return BunchRecord(
        values, plane=plane if "y" in planes else None, unit=measurement.unit, notes=measurement.notes + notes
    )


def _by_number(path: Path, channels: list[Channel]) -> list[Channel]:
    """In the order of the numbers in their names, if each has its own. Sorted as text, b10 comes before b2."""
    numbered = {int(found[-1]): each for each in channels if (found := re.findall(r"\d+", each.name))}
    if len(numbered) < len(channels):
        return channels
    numbers = sorted(numbered)
    if len(set(steps := np.diff(numbers).tolist())) > 1:
        before = numbered[numbers[steps.index(max(steps))]].name
        raise InputError(
            f"{path}: the columns' numbers jump after '{before}'. Give every bucket a column, with 0 if it is empty."
        )
    return [numbered[number] for number in numbers]


def _memory(path: Path, options: BunchOptions) -> BunchRecord:
    """As Diamond's MBF sends it, with or without its header."""
    size = path.stat().st_size
    check_size(size / 4, str(path))
    with path.open("rb") as file:
        samples, channels, kind = struct.unpack("<IHH", file.read(8).ljust(8, b"\xff"))
    # The header's kinds are 16-bit integers, floats and complex numbers, of 2, 4 and 8 bytes.
    if framed := channels in (1, 2) and kind <= 2 and size == 8 + samples * channels * (2 << kind):
        if kind == 2 or (kind == 1 and not options.downsampling):
            raise InputError(
                f"{path} was {'shifted by a tune, which loses the modes' if kind == 2 else 'decimated'}. Read the "
                "memory out plainly, or give a decimation with --downsampling."
            )
    elif channels in (1, 2) and kind <= 2 and samples > 65_535:
        raise InputError(
            f"{path}: its header announces {samples:,} samples, but it is cut short. Read it out again."
        )
    else:
        channels, kind = 1 if options.channel is None else 2, 0
    channel = (options.plane == "y") * (channels - 1) if options.channel is None else options.channel
    if channel >= channels:
        raise InputError(f"--channel {channel}: {path} has one channel only.")
    values = np.fromfile(path, _MBF_TYPES[kind], offset=8 * framed)[channel::channels]
    notes = [f"Channel {channel} of 2 was read; --channel picks the other."] if channels == 2 else []
    if not (framed or notes):
        notes.append("Without a header, one channel was assumed. For two, give --channel.")
    return BunchRecord(_by_turn(path, values, options), unit="counts", notes=notes)


def _by_turn(path: Path, array: Array, options: BunchOptions) -> NDArray[np.float32]:
    check_size(np.prod(array.shape, dtype=float), str(path))
    values, buckets = np.asarray(array, np.float32).squeeze(), options.buckets
    if values.ndim == 1 and buckets:
        return values[: len(values) // buckets * buckets].reshape(-1, buckets)
    if values.ndim != 2:
        raise InputError(
            f"{path} holds an array of shape {values.shape}. Save a matrix of turns and buckets, or for one sample "
            "after another give --set machine.harmonic_number=N."
        )
    axis = options.turn_axis
    if axis is None and values.shape.count(buckets or 0) == 1:
        axis = int(values.shape[0] == buckets)
    if axis is None and max(values.shape) < 2 * min(values.shape):
        raise InputError(
            f"{path}: the shape {values.shape} leaves open where the turns are. Give --turn-axis 0 if each row is "
            "a turn, or 1 if each column is."
        )
    return np.ascontiguousarray(values.T if (np.argmax(values.shape) if axis is None else axis) else values)


@dataclass(frozen=True)
class _Contents:
    path: Path
    arrays: Mapping[str, Array]
    attributes: Mapping[str, object]
    options: BunchOptions

    def find(self, *names: str) -> Array | None:
        """The least deeply nested entry with one of these names."""
        found = [
            key for key in self.arrays for name in names if f"/{key.lower()}".endswith(f"/{name.lower()}")
        ]
        if found:
            return np.asarray(self.arrays[min(found, key=lambda key: key.count("/"))])
        return next((np.asarray(each) for key, each in self.attributes.items() if key.lower() in names), None)

    def number(self, *names: str) -> float | None:
        """None also for a zero, which such files write for what they do not know."""
        found = self.find(*names)
        if found is None or found.size != 1 or found.dtype.kind not in "iuf":
            return None
        return value if np.isfinite(value := float(found.item())) and value else None

    def text(self, name: str) -> str:
        found = self.find(name)
        return "" if found is None else "".join(found.ravel().astype(str))

    def record(self) -> BunchRecord:
        if self.find("ring_size") is not None and (bunches := self.find("bunches")) is not None:
            record = self._dimtel(bunches)
        elif (data := self.find("data", "gddata")) is not None and (
            data.dtype.kind == "c" or data.dtype.names
        ):
            record = self._diamond(data)
        else:
            record = self._plain()
        frequency = self.number("rf_freq", "rf", "rf_frequency", "rf_frequency_mhz", "rf_frequency_hz")
        if frequency:  # No ring's RF is between 20 GHz, as a number of MHz, and 20 kHz.
            record = replace(
                record, turn_s=record.values.shape[1] / (frequency * (1e6 if frequency < 2e4 else 1))
            )
        tune = self.number(f"{record.plane}_tune/tune", "excitation_tune", "tune")
        return replace(
            record, tune=tune and tune % 1, current_ma=self.number("beamcurrent", "current", "current_ma")
        )

    def _dimtel(self, bunches: Array) -> BunchRecord:
        """The first row numbers the bunches. Feedback is off for the first `damp_brkpt` 63rds of the rest."""
        buckets = int(self.number("ring_size") or 0)
        numbered = [
            each
            for each in (bunches, bunches.T)
            if each.ndim == 2 and each.shape[1] == buckets and (np.diff(each[0].astype(float)) == 1).all()
        ]
        if not numbered:
            raise InputError(
                f"{self.path}: 'bunches' has the shape {bunches.shape}, and no first row with the numbers of its "
                f"{buckets} buckets, as Dimtel's files have. Save the positions alone, as an array."
            )
        step = self.options.downsampling or int(self.number("downsamp") or 1)
        part, breakpoint = (len(numbered[0]) - 1) * step / 63, self.number("damp_brkpt") or 1
        off = (0.0, part * breakpoint) if breakpoint > 1 else None
        values = np.asarray(numbered[0][1:], np.float32)
        return BunchRecord(values, unit="counts", downsampling=step, feedback_off=off, doubt_turns=part / 2)

    def _diamond(self, data: Array) -> BunchRecord:
        """One complex amplitude after another, through the stages of the first mode, then of the second."""
        fill = self.find("fill_pattern")
        buckets = (
            self.options.buckets
            or int(self.number("harmonic_number") or 0)
            or (0 if fill is None else fill.size)
        )
        values = np.ravel(data.view(np.float64).view(complex) if data.dtype.names else data).astype(complex)
        if not buckets or len(values) < buckets or len(values) % buckets:
            raise InputError(
                f"{self.path}: its {len(values):,} amplitudes do not divide among {buckets or 'an unknown number of'} "
                "modes. Check that the scan is whole, and its fill_pattern or --set machine.harmonic_number=N."
            )
        by_mode = values.reshape(buckets, -1).T
        stages, dwell = self._stages(len(by_mode))
        dwell = self.options.downsampling or dwell
        ends = np.cumsum([0, *(length * dwell for _, length in stages)]).tolist()
        windows = {name: (ends[at], ends[at + 1]) for at, (name, _) in enumerate(stages)}
        plane = {"x": "x", "y": "y", "s": "z"}.get(self.text("ax_label").lower())
        return BunchRecord(
            by_mode,
            plane=plane,
            downsampling=dwell,
            feedback_off=windows.get("free", windows.get("growth")),
            feedback_on=windows.get("held", (0, 0)) if stages else None,
            fill=_charges(fill, buckets),
        )

    def _stages(self, samples: int) -> tuple[list[tuple[str, int]], int]:
        """Each recorded stage's kind and number of samples, in the order of time, and the turns in one sample."""
        # The sequencer counts its states down. Bank 2 has the feedback on. Older files name their stages instead.
        numbers = {
            int(found[1]) for name in self.arrays if (found := re.search(r"states/(\d+)/duration$", name))
        }
        stages, dwells = [], set()
        for state in (f"states/{number}" for number in sorted(numbers, reverse=True)):
            if self.text(f"{state}/capture") != "Discard":
                undriven = "held" if self.number(f"{state}/bank") == 2 else "free"
                kind = "drive" if self.text(f"{state}/excitation") == "On" else undriven
                stages.append((kind, int(self.number(f"{state}/duration") or 0)))
                dwells.add(int(self.number(f"{state}/dwell") or 1))
        for name, kind in () if numbers else (("growth", "drive"), ("nat", "free"), ("act", "held")):
            if length := self.number(f"{name}_turns"):
                stages.append((kind, int(length)))
                dwells.add(int(self.number(f"{name}_dwell") or 1))
        if not stages and samples == sum(_DIAMOND_STAGES.values()):
            return list(_DIAMOND_STAGES.items()), 1
        if stages and (sum(length for _, length in stages) != samples or len(dwells) > 1):
            raise InputError(
                f"{self.path}: the stages {stages}, of {sorted(dwells)} turns a sample, do not make up each mode's "
                f"{samples} evenly spaced samples. Record all stages with one dwell, and one detector."
            )
        return stages, max(dwells, default=1)

    def _plain(self) -> BunchRecord:
        options = self.options
        usable = [
            name
            for name, each in self.arrays.items()
            if each.dtype.kind in "iuf"
            and np.prod(each.shape) > 2 * FEWEST_TURNS
            and role_of(name) != "other"
        ]
        matrices = [name for name in usable if sum(length > 1 for length in self.arrays[name].shape) > 1]
        usable = matrices or [name for name in usable if "fill" not in name]
        if options.dataset and options.dataset.strip("/") not in self.arrays:
            raise InputError(
                f"--dataset {options.dataset}: there is no such array. {suggest(options.dataset, usable)}"
            )
        in_plane = [name for name in usable if options.plane and role_of(name) == options.plane]
        chosen = [options.dataset.strip("/")] if options.dataset else in_plane or usable
        if len(chosen) != 1:
            raise InputError(
                f"{self.path} holds {len(chosen)} arrays of positions. Name one with --dataset: "
                f"{', '.join(chosen[:30])}."
            )
        name, buckets = chosen[0], options.buckets or int(self.number("harmonic_number") or 0) or None
        is_lhc = bool(re.match("B[12]/", name)) and _LHC_SLOTS in self.arrays[name].shape
        values = _by_turn(
            self.path, self.arrays[name], replace(options, buckets=_LHC_SLOTS if is_lhc else buckets)
        )
        return BunchRecord(
            values,
            plane=role if (role := role_of(name)) in ("x", "y") else None,
            unit=unit_of(name, self.arrays[name]),
            turn_s=_LHC_TURN_S if is_lhc else None,
            fill=_charges(self.find("fill_pattern", "fill"), values.shape[1]),
        )


def _charges(fill: Array | None, buckets: int) -> Series | None:
    """A monitor sees a little in empty buckets too."""
    charges = np.zeros(0) if fill is None else np.nan_to_num(np.ravel(fill).astype(float))
    if len(charges) != buckets or not charges.max() > 0:
        return None
    return np.where(charges > 0.03 * charges.max(), charges, 0.0)
