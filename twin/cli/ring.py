"""`twin ring`: from a lattice to a scenario."""

import textwrap
from argparse import ArgumentParser, Namespace
from pathlib import Path

from twin.cli.options import add_json, add_set, print_table
from twin.formatting import to_json
from twin.models.errors import InputError
from twin.output import write_text


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "lattice",
        type=Path,
        metavar="LATTICE",
        help="a pyAT lattice, an Xsuite line, or a MAD-X or Xsuite Twiss table",
    )
    add("--use", metavar="NAME", help="the ring, in a file that holds several")
    add("--monitor", metavar="NAME", help="the feedback's monitor; NAME[3] is the third of that name")
    add("--kicker", metavar="NAME", help="the feedback's kicker")
    add(
        "--plane",
        action="append",
        default=[],
        choices=["x", "y", "z"],
        help="may be repeated; default: x and y",
    )
    add(
        "--extends",
        default="bunches",
        metavar="SCENARIO",
        help="gives the hardware and the controller; betatron-fir for one bunch; default: %(default)s",
    )
    add_set(parser)
    add("--out", type=Path, metavar="FILE", help="write the scenario to this new TOML file")
    add_json(parser)


def execute(arguments: Namespace) -> int:
    from twin.fitting.lattices import read_lattice
    from twin.fitting.lattices.scenario import LatticeMatch
    from twin.scenario import parse_assignments

    out: Path | None = arguments.out
    if out and (out.exists() or out.suffix.lower() != ".toml"):
        raise InputError(f"--out {out}: name a new file that ends in .toml. Nothing is ever replaced.")
    match = LatticeMatch(arguments.extends, parse_assignments(arguments.set))
    lattice = read_lattice(arguments.lattice, arguments.use)
    match.take_lattice(lattice, arguments.monitor, arguments.kicker, arguments.plane)
    summary, machine = match.summary, match.scenario.machine
    if out:
        out.parent.mkdir(parents=True, exist_ok=True)
        write_text(out, match.to_toml())
    if arguments.json:
        print(to_json(summary))
        return 0
    tunes = " and ".join(f"{each.tune:.4f}" for each in lattice.optics.values())
    print(
        f"{lattice.source}: {machine.harmonic_number} buckets at {machine.energy_gev:.4g} GeV, with tunes {tunes}.\n"
    )
    print_table([], [(f"  {key}", value) for key, value in match.values.items()])
    print("", textwrap.fill(f"Still KARA's, or assumed: {', '.join(summary['inherited'])}.", 110), sep="\n")
    print(*(f"Note: {note}" for note in summary["notes"]), sep="\n")
    print(f"Wrote {out}." if out else "--out ring.toml writes the scenario.")
    return 0
