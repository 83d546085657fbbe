"""`twin modes`: the growth and damping of every coupled-bunch mode, in the twin or in a measured record."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from twin.cli.options import add_output, add_set, load_scenario, print_table
from twin.formatting import to_json
from twin.models.errors import InputError
from twin.output import claim_folder

if TYPE_CHECKING:
    from twin.bunches.modes.scan import ModeScan

FILE_OPTIONS = ("format", "dataset", "channel", "turn_axis", "downsampling", "tune_near", "feedback_off")
MACHINE_KEYS = ("machine.harmonic_number", "machine.rf_frequency_mhz")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scenario",
        metavar="SOURCE",
        help="a scenario with the bunches beam, or a file with every bunch's positions",
    )
    parser.add_argument(
        "--plane", choices=["x", "y", "z"], help="default: all of a scenario, or the file's own"
    )
    add = parser.add_argument_group("reading a measured file").add_argument
    add(
        "--format",
        metavar="NAME",
        help="mat, hdf5, npy, csv, or mbf for Diamond's memory; default: by the ending",
    )
    add("--dataset", metavar="NAME", help="the array in an HDF5, MAT or NPZ file")
    add("--channel", type=int, choices=[0, 1], help="of Diamond's memory")
    add("--turn-axis", type=int, choices=[0, 1], help="of a matrix; default: the longer")
    add("--tune-near", metavar="Q", help="the expected tune, on which the modes' numbers depend")
    add_record_options(add)
    add_set(parser)
    add_output(parser)


def add_record_options(add: Callable[..., object]) -> None:
    add("--feedback-off", metavar="START:STOP", help="the turns without feedback; either end may be left out")
    add("--downsampling", type=int, metavar="N", help="turns from one recorded turn to the next")


def refuse_options(arguments: Namespace, names: Iterable[str], purpose: str) -> None:
    """Those that were given, although they serve another `purpose`."""
    for name in names:
        if (value := getattr(arguments, name)) is not None and value is not False and value != []:
            raise InputError(f"--{name.replace('_', '-')} is for {purpose}.")


def execute(arguments: Namespace) -> int:
    from twin.bunches.modes.files import write_scan
    from twin.bunches.modes.table import fastest_modes
    from twin.scenario import parse_assignments
    from twin.scenarios import bundled_names

    path = Path(arguments.scenario)
    measured = path.suffix.lower() not in ("", ".toml") or (path.is_file() and arguments.format)
    if measured and arguments.scenario not in bundled_names():
        given = parse_assignments(arguments.set)
        if others := [key for key in given if key.lower() not in MACHINE_KEYS]:
            raise InputError(f"--set {others[0]}: a measured file takes only {' and '.join(MACHINE_KEYS)}.")
        folder = claim_folder(arguments.out) if arguments.out else None
        scan = scan_of_file(path, arguments, given, arguments.channel)
    else:
        scan, folder = _scan_of_scenario(arguments)
    if folder:
        write_scan(scan, folder)
    if arguments.json:
        print(to_json(scan.summary))
        return 0
    print(*map(scan.sentence, scan.planes.values()), sep="\n")
    for header, rows in (fastest_modes(scan, plane) for plane in scan.planes.values()):
        if rows:
            print()
            print_table(header, rows)
    print("", *(f"Note: {note}" for note in scan.notes), sep="\n")
    print(
        f"Wrote {folder / 'report.html'} and modes.csv."
        if folder
        else "--out DIR writes every rate, and the pictures."
    )
    return 0


def _scan_of_scenario(arguments: Namespace) -> tuple[ModeScan, Path | None]:
    from twin.bunches.modes.tracked import scan_modes

    refuse_options(arguments, FILE_OPTIONS, "a measured file. Change a scenario with --set")
    scenario = load_scenario(arguments)
    folder = claim_folder(arguments.out) if arguments.out else None
    return scan_modes(scenario, arguments.plane), folder


def scan_of_file(
    path: Path,
    arguments: Namespace,
    given: Mapping[str, object],
    channel: int | None = None,
    tunes: Mapping[str, float] | None = None,
    usual_plane: str = "x",
) -> ModeScan:
    """With the options that `twin fit` has too. A scenario's tunes and plane stand in where nothing else tells."""
    from twin.bunches.modes.recorded import analyse
    from twin.fitting.bunch_files import BunchOptions, read_bunches

    given = {key.lower(): value for key, value in given.items()}
    buckets, rf_mhz = (_positive(given.get(key), f"--set {key}") for key in MACHINE_KEYS)
    if buckets and buckets % 1:
        raise InputError(f"--set machine.harmonic_number={buckets:g}: give a whole number.")
    window = re.fullmatch(r"(\d*):(\d*)", (arguments.feedback_off or ":").replace(" ", ""))
    if not window:
        raise InputError(
            f"--feedback-off {arguments.feedback_off}: give turns as START:STOP, such as 0:2000."
        )
    _positive(arguments.downsampling, "--downsampling")
    options = BunchOptions(
        format=arguments.format,
        dataset=arguments.dataset,
        plane=arguments.plane,
        channel=channel,
        turn_axis=arguments.turn_axis,
        buckets=int(buckets) if buckets else None,
        rf_frequency_mhz=rf_mhz,
        downsampling=arguments.downsampling,
        tune_near=_positive(arguments.tune_near, "--tune-near"),
        feedback_off=(float(window[1] or 0), float(window[2] or math.inf))
        if arguments.feedback_off
        else None,
    )
    record = read_bunches(path, options)
    if record.plane is None:
        note = f"The file does not name its plane, so {usual_plane} was assumed. --plane names another."
        record = replace(record, plane=usual_plane, notes=[*record.notes, note])
    tune = (tunes or {}).get(str(record.plane))
    return analyse(replace(record, tune=tune % 1) if tune and record.tune is None else record)


def _positive(value: object, option: str) -> float | None:
    if value is None:
        return None
    with suppress(ValueError):
        if 0 < (number := float(str(value))) < math.inf:
            return number
    raise InputError(f"{option} {value}: give one positive number.")
