"""`twin ioc`: the twin as an EPICS server."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from twin.cli.options import add_engine, add_json, add_scenario, load_scenario, print_table
from twin.epics.addresses import BEACON_PORT, LOOPBACK, Address
from twin.formatting import to_json
from twin.progress import progress_bar


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_engine(parser)
    add_names(parser)
    parser.add_argument(
        "--listen",
        default=str(Address()),
        metavar="HOST:PORT",
        help="default: %(default)s; port 0 picks a free one",
    )
    parser.add_argument(
        "--beacons", default=f"{LOOPBACK}:{BEACON_PORT}", metavar="HOST:PORT", help="default: %(default)s"
    )
    parser.add_argument(
        "--list", action="store_true", help="print the process variables instead of serving them"
    )
    add_json(parser)


def add_names(parser: ArgumentParser) -> None:
    parser.add_argument("--prefix", help="of the process variables; default: SIM:KINGFISHER:")
    parser.add_argument("--pv-map", type=Path, metavar="FILE", help="a site's own names for them")


def execute(arguments: Namespace) -> int:
    from twin.epics.board import ServedBoard
    from twin.epics.channels import description
    from twin.epics.names import load_map
    from twin.epics.server import Ioc, serve

    scenario = load_scenario(arguments).ring("A server")
    pv_map = load_map(arguments.pv_map, arguments.prefix)
    listen = Address.parse(arguments.listen, "--listen")
    beacons = Address.parse(arguments.beacons, "--beacons", BEACON_PORT)
    board = ServedBoard.of(scenario, arguments.engine)
    database = Ioc(board).database(pv_map)
    if arguments.list:
        rows = [{"name": name} | description(channel) for name, channel in database.items()]
        if arguments.json:
            print(to_json({"process_variables": rows}))
        else:
            print_table(list(rows[0]), [list(row.values()) for row in rows])
        return 0

    def ready(address: Address) -> None:
        facts = {"address": str(address), "prefix": pv_map.prefix, "process_variables": len(database)}
        text = "Serving {process_variables} process variables as {prefix}* on {address}. Ctrl-C stops."
        print(to_json(facts) if arguments.json else text.format(**facts), flush=True)

    # The first episode compiles, which no client should have to wait for.
    with progress_bar(doing="Starting the server"):
        board.record()
    serve(database, listen, beacons, ready)
    return 0
