"""Where Channel Access goes. Nothing is broadcast, and nothing leaves this machine unless an address says so."""

import re
from dataclasses import dataclass

from twin.models.errors import InputError

LOOPBACK = "127.0.0.1"
SERVER_PORT = 5064
BEACON_PORT = 5065


@dataclass(frozen=True)
class Address:
    host: str = LOOPBACK
    port: int = SERVER_PORT

    @classmethod
    def parse(cls, text: str, option: str, default_port: int = SERVER_PORT) -> "Address":
        found = re.fullmatch(r"([A-Za-z0-9._-]*)(?::(\d{1,5}))?", text.strip())
        if not found or int(found[2] or 0) > 65_535:
            raise InputError(
                f"{option} {text}: write it as HOST or HOST:PORT, such as {LOOPBACK}:{default_port}."
            )
        host = LOOPBACK if found[1] in ("", "localhost") else found[1]
        return cls(host, int(found[2] or default_port))

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def server_environment(listen: Address, beacons: Address) -> dict[str, str]:
    """All of these must be set: with any left out or empty, caproto binds every interface or broadcasts."""
    return {
        "EPICS_CAS_INTF_ADDR_LIST": listen.host,
        "EPICS_CA_SERVER_PORT": str(listen.port),
        "EPICS_CAS_SERVER_PORT": str(listen.port),
        "EPICS_CAS_BEACON_ADDR_LIST": beacons.host,
        "EPICS_CAS_BEACON_PORT": str(beacons.port),
        "EPICS_CAS_AUTO_BEACON_ADDR_LIST": "NO",
        "EPICS_CA_ADDR_LIST": LOOPBACK,
        "EPICS_CA_AUTO_ADDR_LIST": "NO",
    }
