"""`twin show`."""

import sys
from argparse import ArgumentParser, Namespace

from twin.cli.options import add_json, add_scenario, load_scenario, print_table
from twin.formatting import flatten, to_json


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_json(parser)
    parser.add_argument("--toml", action="store_true", help="print a complete scenario file to edit")


def execute(arguments: Namespace) -> int:
    from twin.scenario.unused import unused_keys

    scenario = load_scenario(arguments)
    values, origins = scenario.values(), scenario.origins()
    if arguments.json:
        print(to_json(values | {"origins": origins}))
    elif arguments.toml:
        # TOML is UTF-8, whatever the terminal's encoding.
        sys.stdout.buffer.write(scenario.to_toml().encode())
    else:
        print(": ".join(filter(None, (scenario.name, values.pop("description")))), end="\n\n")
        origins |= {key: f"unused: {reason}" for key, reason in unused_keys(scenario).items()}
        print_table(
            ["key", "value", "origin"], [(key, value, origins[key]) for key, value in flatten(values).items()]
        )
    return 0
