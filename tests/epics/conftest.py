import json
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from twin.epics.addresses import Address


@contextmanager
def _serving(*words):
    """`twin ioc` on a free loopback port, with its beacons going to a socket of ours."""
    with socket.socket(type=socket.SOCK_DGRAM) as beacons:
        beacons.bind(("127.0.0.1", 0))
        command = [Path(sys.executable).with_name("twin"), "ioc", *map(str, words), "--json"]
        command += ["--listen", "127.0.0.1:0", "--beacons", f"127.0.0.1:{beacons.getsockname()[1]}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
            try:
                lines = [server.stdout.readline() for _ in range(5)]
                assert lines[0], server.stderr.read()
                server.address = Address.parse(json.loads("".join(lines))["address"], "")
                server.beacons = beacons
                yield server
            finally:
                server.kill()


@pytest.fixture(scope="session")
def serving():
    return _serving
