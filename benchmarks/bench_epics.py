"""Episodes over EPICS."""

import re
import socket
import subprocess
import time
from contextlib import closing
from statistics import median

from measuring import TWIN, Row, best_seconds

import twin
from twin.epics.addresses import Address
from twin.epics.client import Client
from twin.epics.source import EpicsSource
from twin.learning.source import TwinSource
from twin.models.part import Setup

EPISODES = 100


def measure() -> list[Row]:
    scenario = twin.load("betatron", {"controller.noise_sigma": 0.5})
    policies = [
        scenario.controller.policy(Setup(scenario.with_values({"seed": seed}))) for seed in range(EPISODES)
    ]
    command = [TWIN, "ioc", "betatron", "--listen", "127.0.0.1:0"]
    # Beacons go to a socket of ours, so that no client on this computer hears of the server.
    beacons = socket.socket(type=socket.SOCK_DGRAM)
    beacons.bind(("127.0.0.1", 0))
    command += ["--beacons", f"127.0.0.1:{beacons.getsockname()[1]}"]
    with beacons, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = Address.parse(re.search(r"127[\d.:]+\d", server.stdout.readline())[0], "")
            with closing(Client([address])) as client:
                sources = TwinSource(scenario), EpicsSource(scenario, client)
                times = [
                    [
                        best_seconds(lambda s=each, p=policy, n=number: s.record(p, n), 1, time.perf_counter)
                        for each in sources
                    ]
                    for number, policy in enumerate(policies)
                ]
        finally:
            server.terminate()
    local_ms, remote_ms = (1e3 * median(column) for column in zip(*times, strict=True))
    return [
        Row(f"An episode of 2048 steps in process, median wall time of {EPISODES}", local_ms, "ms"),
        Row(
            "What `twin ioc` on loopback adds: new weights, saved PVs, arm, trigger and the recording",
            remote_ms - local_ms,
            "ms",
            at_most=20,
        ),
    ]
