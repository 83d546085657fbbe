"""The `twin` command. Each subcommand is a module with `configure(parser)` and `execute(arguments)`."""

import argparse
import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

from twin.models.errors import InputError, SimulationError
from twin.output import claiming, release
from twin.progress import show_in_logs

COMMANDS = {
    "list": "list the bundled scenarios",
    "examples": "copy the example plugins and AI Engine project, to run and edit",
    "show": "print a scenario's values and where each comes from",
    "run": "simulate one episode",
    "train": "train a controller against the twin",
    "check": "test a scenario's expectations: go or no-go",
    "sweep": "run a scenario over many settings",
    "study": "run a bundled what-if study",
    "budget": "size the FIFOs, and find the bottleneck and the causes of jitter",
    "modes": "scan the growth and damping of every coupled-bunch mode",
    "ring": "make a scenario from a lattice",
    "design": "design the best linear controller from the loop's model",
    "aie": "run an AI Engine graph, written in C++, on its PLIO files",
    "export": "write a controller as AI Engine C++, Verilog or C",
    "infer": "time a network on the AI Engine or in FPGA fabric",
    "fit": "fit a scenario to measured turn-by-turn data",
    "ioc": "serve the twin over EPICS Channel Access",
    "simulators": "find or install the HDL simulators",
    "validate": "set the twin's figures beside the published ones",
}
_ONLY_PRINTING = ("list", "show", "validate")


def main(argv: Sequence[str] | None = None) -> int:
    if argv is None:
        _prepare_process()
    words = sys.argv[1:] if argv is None else [*argv]
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A terminal that cannot show a user's text is no reason to fail.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = argparse.ArgumentParser(prog="twin", description="A cycle-level digital twin of KINGFISHER.")
    parser.add_argument("--version", action="version", version=release() if "--version" in words else "")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    try:
        for name, purpose in COMMANDS.items():
            subparser = commands.add_parser(name, help=purpose, description=purpose)
            # Only the chosen command is imported, so that help answers at once.
            if words[:1] == [name]:
                import_module(f"twin.cli.{name}").configure(subparser)
        arguments = parser.parse_args(words)
        with claiming(" ".join(["twin", *(word for word in words if word != "--resume")])):
            status = int(import_module(f"twin.cli.{arguments.command}").execute(arguments))
        sys.stdout.flush()
        return status
    except InputError as error:
        return _fail(str(error), 2)
    except SimulationError as error:
        return _fail(str(error), 1)
    except KeyboardInterrupt as interrupt:
        return _fail(f"Interrupted. {interrupt}".strip(), 130)
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough; keep Python's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # Any other command was cut short, perhaps before it could say no-go.
        return 0 if words[0] in _ONLY_PRINTING else 128 + signal.SIGPIPE
    except MemoryError:
        return _fail("Out of memory. Ask for less, or allow this process more.", 2)
    except OSError as error:
        return _fail(f"{error}. Check the path, its permissions and the free disk space.", 2)


def _prepare_process() -> None:
    # The imports make many lasting objects. Searching them for garbage takes a tenth of a short command.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    # Stopped by a batch system, a command still removes what it has half written.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    show_in_logs()


def _fail(message: str, status: int) -> int:
    print(f"twin: {message}", file=sys.stderr)
    return status
