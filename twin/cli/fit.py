"""`twin fit`: from measured turn-by-turn data to a scenario."""

from __future__ import annotations

import math
import re
from argparse import ArgumentParser, Namespace
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING

from twin.cli.modes import FILE_OPTIONS, MACHINE_KEYS, add_record_options, refuse_options, scan_of_file
from twin.cli.options import add_output, add_set, print_table
from twin.formatting import Summary, to_json
from twin.models.errors import InputError
from twin.output import claim_folder

if TYPE_CHECKING:
    from twin.bunches.modes.scan import ModeScan
    from twin.fitting import Fit, Measurement
    from twin.fitting.bunches import BunchesMatch
    from twin.fitting.lattices import Optics

_MOST_FLAGS = 20
_WHOLE_RING_OPTIONS = ("feedback_off", "downsampling", "resonator_near")
_COLUMN_OPTIONS = ("x", "y", "action", "action_full_scale", "bunch", "decimal", "resample", "mm_per_unit")
_ONE_BUNCH_OPTIONS = (*_COLUMN_OPTIONS, "turns", "band", "twiss", "monitor", "kicker")


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "data",
        type=Path,
        nargs="?",
        metavar="DATA",
        help="a file of positions, or the folder of a run or a mode scan",
    )
    add = parser.add_argument_group("reading").add_argument
    add("--format", metavar="NAME", help="csv, npy, mat, hdf5, or a turn_by_turn type such as lhc or doros")
    add("--dataset", metavar="NAME", help="the array or group in an HDF5, MAT or NPZ file")
    add("--x", action="append", default=[], metavar="NAME", help="a horizontal column; may be repeated")
    add("--y", action="append", default=[], metavar="NAME", help="a vertical column; may be repeated")
    add("--action", metavar="NAME", help="the column with the controller's output")
    add("--action-full-scale", type=float, metavar="VALUE", help="of that column, if it is not 1")
    add("--channel", action="append", default=[], metavar="NAME", help="fit only these; wildcards work")
    add("--bunch", type=int, help="in an accelerator format; default: the first")
    add("--turn-axis", type=int, choices=[0, 1], help="of a matrix; default: the longer")
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, where a file leaves it open")
    add("--encoding", default="utf-8-sig", metavar="NAME", help="of a text file; default: UTF-8")
    add("--resample", action="store_true", help="take one value a turn from a faster trace")
    add = parser.add_argument_group("fitting").add_argument
    add("--turns", metavar="START:STOP", help="fit only these turns; either end may be left out")
    add(
        "--band",
        metavar="LOW:HIGH",
        help="where to look for the tune; default: 0.02:0.5",
    )
    add("--tune-near", metavar="QX[:QY]", help="the expected tunes, to tell Q from 1 - Q")
    add(
        "--feedback",
        choices=["on", "off"],
        help="during the measurement; a decay without actions is taken as the natural one only if it was off",
    )
    add("--twiss", type=Path, metavar="FILE", help="a TFS table with the lattice's tunes and phases")
    add("--plane", choices=["x", "y", "z"], help="the one that the scenario describes; default: x")
    add("--monitor", metavar="NAME", help="the feedback's monitor; default: the first sound one")
    add("--kicker", metavar="NAME", help="the feedback's kicker in the twiss table")
    add = parser.add_argument_group("fitting a wall and resonators to every bunch").add_argument
    add_record_options(add)
    add(
        "--resonator-near",
        action="append",
        default=[],
        type=float,
        metavar="MHZ",
        help="picks among the aliases",
    )
    add = parser.add_argument_group("the scenario that --out writes").add_argument
    add("--extends", metavar="SCENARIO", help="gives all that is not fitted; default: betatron or bunches")
    add(
        "--mm-per-unit",
        type=float,
        metavar="MM",
        help="the positions' scale, if the file has no unit of length",
    )
    add_set(parser)
    add_output(parser)


def execute(arguments: Namespace) -> int:
    from twin.fitting import ReadOptions, read, read_twiss
    from twin.fitting.matching import Match
    from twin.scenario import parse_assignments

    _check(arguments)
    if _is_of_every_bunch(arguments):
        return _fit_every_bunch(arguments)
    refuse_options(arguments, _WHOLE_RING_OPTIONS, "a record of every bunch, with --extends bunches")
    if arguments.plane == "z":
        raise InputError(
            "--plane z is for a record of every bunch. Give --extends bunches, or choose x or y."
        )
    optics = read_twiss(arguments.twiss) if arguments.twiss else {}
    options = ReadOptions(**{each.name: getattr(arguments, each.name) for each in fields(ReadOptions)})
    measurement = read(arguments.data, options) if arguments.data else None
    extends = arguments.extends or (measurement.preset if measurement else "betatron")
    match = Match(extends, parse_assignments(arguments.set), arguments.mm_per_unit)
    folder = claim_folder(arguments.out) if arguments.out else None
    result = _fit(arguments, measurement, optics, match.base.machine.turn_s) if measurement else None
    if optics:
        plane = result.plane if result else arguments.plane or "x"
        match.take_optics(optics, plane, arguments.monitor, arguments.kicker)
    if result:
        match.take_fit(result)
    if folder:
        match.write(folder)
    summary = match.summary
    if arguments.json:
        print(to_json(summary))
    else:
        _print(summary, folder)
    return 0


def _is_of_every_bunch(arguments: Namespace) -> bool:
    from twin.bunches.beam import Bunches
    from twin.fitting.bunch_files import holds_every_bunch
    from twin.scenario import load

    if arguments.extends and isinstance(getattr(load(arguments.extends), "beam", None), Bunches):
        return True
    return bool(arguments.data) and (arguments.format == "mbf" or holds_every_bunch(arguments.data))


def _fit_every_bunch(arguments: Namespace) -> int:
    from twin.bunches.modes.files import is_stored_scan, read_scan
    from twin.fitting.bunches import BunchesMatch
    from twin.fitting.table import HEADER
    from twin.scenario import parse_assignments

    refuse_options(arguments, _ONE_BUNCH_OPTIONS, "one bunch's positions. For a lattice, use `twin ring`")
    if arguments.channel not in ([], ["0"], ["1"]):
        raise InputError(f"--channel {arguments.channel[-1]}: in Diamond's memory it is either 0 or 1.")
    if not all(0 < each < 1e6 for each in arguments.resonator_near):
        raise InputError(f"--resonator-near {arguments.resonator_near}: give positive frequencies in MHz.")
    match = BunchesMatch(arguments.extends or "bunches", parse_assignments(arguments.set))
    folder = claim_folder(arguments.out) if arguments.out else None
    if is_stored_scan(arguments.data):
        refuse_options(arguments, (*FILE_OPTIONS, "feedback"), "a measured file. Give it to `twin modes`")
        scan = read_scan(arguments.data).only(arguments.plane)
    else:
        scan = _measured_scan(arguments, match)
    match.take_scan(scan, arguments.resonator_near)
    summary = match.summary
    if folder:
        match.write(folder)
    if arguments.json:
        print(to_json(summary))
        return 0
    print(summary["answer"], end="\n\n")
    print_table(HEADER, match.rows())
    _print_notes(summary, folder)
    return 0


def _measured_scan(arguments: Namespace, match: BunchesMatch) -> ModeScan:
    """What the user's own scenario says of the ring stands in where the file does not tell."""
    if arguments.feedback == "on":
        raise InputError(
            "--feedback on: the impedance shows only without it. Give --feedback-off START:STOP."
        )
    if arguments.feedback == "off" and not arguments.feedback_off:
        arguments.feedback_off = ":"
    machine = {key: match.number(key) for key in MACHINE_KEYS if match.is_users(key)}
    tunes = {name: match.number(key) for name in "xyz" if match.is_users(key := f"beam.{name}.tune")}
    channel = int(arguments.channel[0]) if arguments.channel else None
    return scan_of_file(arguments.data, arguments, machine, channel, tunes, match.beam.planes[0])


def _check(arguments: Namespace) -> None:
    if not (arguments.data or arguments.twiss):
        raise InputError(
            "There is nothing to fit. Name a file of positions, or give --twiss for the optics alone."
        )
    if arguments.kicker and not arguments.twiss:
        raise InputError(f"--kicker {arguments.kicker} names an element of a twiss table. Give --twiss too.")
    if arguments.action_full_scale is not None and not 0 < arguments.action_full_scale < math.inf:
        raise InputError(f"--action-full-scale {arguments.action_full_scale}: give a positive number.")
    if arguments.mm_per_unit is not None and not 0 < arguments.mm_per_unit < math.inf:
        raise InputError(
            f"--mm-per-unit {arguments.mm_per_unit}: give a positive number, as 0.001 for microns."
        )


def _fit(arguments: Namespace, measurement: Measurement, optics: dict[str, Optics], turn_s: float) -> Fit:
    from twin.fitting import fit

    start, stop = _pair(arguments.turns or ":", "--turns", r"(-?\d+)?:(-?\d+)?", "12000:20000")
    number = r"(\d+\.?\d*|\.\d+)"
    low, high = _pair(arguments.band or "0.02:0.5", "--band", f"{number}:{number}", "0.2:0.3")
    if not 0 < float(low) < float(high) <= 0.5:
        raise InputError(
            f"--band {arguments.band}: give two rising tunes above 0 and up to 0.5; 0.7 shows at 0.3."
        )
    near = _pair(arguments.tune_near or "", "--tune-near", f"{number}?(?::{number})?", "0.78 or 0.78:0.69")
    measurement = measurement.only(arguments.channel)
    if not near[1] and all(each.plane == "y" for each in measurement.channels):
        near = ("", near[0])
    measurement = measurement.resampled(turn_s) if arguments.resample else measurement
    return fit(
        measurement.window(int(start) if start else None, int(stop) if stop else None),
        plane=arguments.plane,
        monitor=arguments.monitor,
        band=(float(low), float(high)),
        tune_near={plane: float(tune) for plane, tune in zip("xy", near, strict=True) if tune},
        optics=optics,
        feedback_off=arguments.feedback == "off",
    )


def _pair(text: str, option: str, pattern: str, example: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, text.replace(" ", ""))
    if not found:
        raise InputError(f"{option} {text}: write it as in {option} {example}.")
    return found.groups("")


def _print(summary: Summary, folder: Path | None) -> None:
    from twin.fitting.table import HEADER, figure_rows

    if "planes" not in summary:
        print_table(["key", "from the twiss table"], list(summary["scenario"].items()))
    else:
        print_table(HEADER, figure_rows(summary))
        print()
        for name, plane in summary["planes"].items():
            kick = "" if plane["kick_turn"] is None else f", kicked on turn {plane['kick_turn']}"
            print(
                f"{name}: {plane['motion']} in turns {':'.join(map(str, plane['fitted_turns']))}{kick}. Channels: "
                f"{plane['channels']}. Sizes are in {summary['unit'] or 'file units'} at {plane['monitor']!r}."
            )
        for flag in summary["flags"][:_MOST_FLAGS]:
            print(f"Left out of {flag['plane']}: {flag['channel']!r} ({flag['fault']})")
        if len(summary["flags"]) > _MOST_FLAGS:
            print(f"... and {len(summary['flags']) - _MOST_FLAGS} more, which --json lists.")
    _print_notes(summary, folder)


def _print_notes(summary: Summary, folder: Path | None) -> None:
    for note in summary["notes"]:
        print(f"Note: {note}")
    print(f"Wrote {folder / 'scenario.toml'} and its report." if folder else "--out DIR writes the scenario.")
