"""The twin's own files. Only what a real board records is read, never the settings that made the beam."""

import tomllib
from dataclasses import replace
from pathlib import Path

from twin.fitting.measurement import FULL_SCALE, Measurement, as_series
from twin.fitting.readers.columns import Column, measurement_from
from twin.fitting.readers.options import ReadOptions
from twin.models.errors import InputError


def read_recording(path: Path, kind: str) -> Measurement:
    from twin.storage import opening

    with opening(path, kind) as file:
        if "steps/sample" not in file or file["steps/action"].ndim > 1:
            raise InputError(f"{path} is no run of a betatron loop. Name an array with --dataset.")
        columns = [
            Column("turn", as_series(file["steps/turn"])),
            Column("x", as_series(file["steps/sample"]), FULL_SCALE),
            Column("action", as_series(file["steps/action"])),
        ]
        controller = tomllib.loads(file["scenario"][()].decode()).get("controller", {}).get("kind")
    measurement = measurement_from(path, columns, ReadOptions())
    # The controller's own latency is part of the delay.
    return replace(measurement, preset="betatron-fir") if controller == "fir" else measurement
