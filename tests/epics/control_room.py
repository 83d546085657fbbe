"""A server of the test's own, and clients that can reach nothing else."""

import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from twin.epics.addresses import Address


@contextmanager
def serving(*words):
    """`twin ioc` on a free loopback port, with its beacons going to a socket of ours."""
    with socket.socket(type=socket.SOCK_DGRAM) as beacons:
        beacons.bind(("127.0.0.1", 0))
        command = [Path(sys.executable).with_name("twin"), "ioc", *map(str, words), "--json"]
        command += ["--listen", "127.0.0.1:0", "--beacons", f"127.0.0.1:{beacons.getsockname()[1]}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
            try:
                lines = [server.stdout.readline() for _ in range(5)]
                assert lines[0], server.stderr.read()
                server.summary = json.loads("".join(lines))
                server.address = Address.parse(server.summary["address"], "")
                server.beacons = beacons
                yield server
            finally:
                server.kill()


@contextmanager
def libca_environment(server):
    """In which EPICS's own client library searches only at this server's port on loopback."""
    with socket.socket(type=socket.SOCK_DGRAM) as held:
        # libca starts a repeater, which binds every interface, unless that port is taken.
        held.bind(("127.0.0.1", 0))
        yield {name: value for name, value in os.environ.items() if not name.startswith("EPICS")} | {
            "EPICS_CA_ADDR_LIST": "127.0.0.1",
            "EPICS_CA_SERVER_PORT": str(server.address.port),
            "EPICS_CA_AUTO_ADDR_LIST": "NO",
            "EPICS_CA_REPEATER_PORT": str(held.getsockname()[1]),
            "PATH": "",
        }


def at_the_console(lines, server):
    """Run shell lines that use `caput` and `caget`, and return what they printed."""
    tools = shlex.join([sys.executable, str(Path(__file__).with_name("ca_tools.py"))])
    script = [*(f'{name}() {{ {tools} {name} "$@"; }}' for name in ("caput", "caget")), *lines]
    with libca_environment(server) as environment:
        command = [shutil.which("bash"), "-ec", "\n".join(script)]
        shell = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)
    assert shell.returncode == 0, shell.stderr
    return shell.stdout
