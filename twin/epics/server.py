"""The input/output controller: process variables over a `ServedBoard`."""

import asyncio
import ipaddress
import logging
import math
import os
import signal
import socket
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from caproto.asyncio.server import Context
from numpy.typing import NDArray

from twin.epics.addresses import LOOPBACK, Address, server_environment
from twin.epics.board import MOST_STEPS, ServedBoard
from twin.epics.channels import Channel, Floats, Numbers, Real, State, Text, Whole, Writer
from twin.epics.fields import record_type
from twin.epics.names import PvMap
from twin.epics.packing import MOST_WEIGHTS
from twin.epics.parameters import LARGEST_INTEGER, parameters
from twin.models.errors import InputError
from twin.models.part import Setup

STATES = IDLE, ARMED, RUNNING, FAILED = ("idle", "armed", "running", "failed")
_LONGEST_TEXT = 2048
_MOST_ACTIONS = 64
_MOST_VALUES = 2**24
_MEANINGS = {
    "episode": "Number of the next episode",
    "arm": "Write 1 to arm the next episode",
    "trigger": "Write 1 to run the armed episode",
    "status": "State of the episode",
    "message": "Why the last write was refused",
    "current_ma": "Beam current at the next trigger",
    "time_s": "Machine time at the next trigger",
    "record.episode": "Number of the recorded episode",
    "record.beam_lost": "1 if the episode lost the beam",
    "record.step": "Controller step of each record",
    "record.sample": "Newest sample of each step",
    "record.action": "Action of each step",
    "record.observation": "Network inputs, by rows",
    "record.output": "Network outputs before noise",
    "record.noise": "Exploration noise of unit variance",
    "policy.layers": "Layers of the network, as text",
    "policy.weights": "Weights and biases, layer by layer",
    "policy.sigma": "Exploration noise of each action",
    "policy.limits": "Lowest actions, then the highest",
}


class Ioc:
    """The process variables by role, and what writing to each of them does."""

    def __init__(self, board: ServedBoard) -> None:
        self.board = board
        self._writing = asyncio.Lock()
        self.channels: dict[str, Channel] = {}
        self.settings = list(parameters(board.scenario))
        self._posted = board.readings()
        for each in self.settings:
            high = min(each.high, MOST_STEPS) if each.key == "episode.steps" else each.high
            limits = _limits(each.low, high) | {"units": each.unit}
            channel = Whole(value=int(each.value), **limits) if each.whole else _real(each.value, **limits)
            channel.meaning = each.meaning
            self._add(each.key, channel, self._setter(each.key, each.whole) if each.writable else None)
        self._add_control()
        self._add_recording()
        if board.policy:
            self._add_policy()

    def database(self, pv_map: PvMap) -> dict[str, Channel]:
        names = pv_map.all_names([each.key for each in self.settings])
        for role, channel in self.channels.items():
            channel.name = names[role]
        return {channel.name: channel for channel in self.channels.values()}

    def _add(self, role: str, channel: Channel, writer: Writer | None = None) -> None:
        async def in_turn(values: Numbers) -> None:
            assert writer is not None
            # In the order of arrival, so that a setting never slips in between arming and its episode.
            async with self._writing:
                await writer(values)

        channel.writer = in_turn if writer else None
        channel.on_refusal = lambda reason: self._post({"message": reason})
        channel.meaning = channel.meaning or _MEANINGS.get(role, role)
        channel.reported_record_type = record_type(channel)
        self.channels[role] = channel

    def _add_control(self) -> None:
        episode = Whole(value=0, **_limits(0, LARGEST_INTEGER - 1))
        self._add("episode", episode, self._choose_episode)
        self._add("arm", Whole(value=0, **_limits(0, 1)), self._arm)
        self._add("trigger", Whole(value=0, **_limits(0, 1)), self._trigger)
        self._add("status", State(value=IDLE, enum_strings=STATES))
        self._add("message", Text(value="", max_length=_LONGEST_TEXT))
        self._add("current_ma", _real(self.board.current_ma, units="mA"))
        self._add("time_s", _real(0.0, units="s"))

    def _add_recording(self) -> None:
        self._add("record.episode", Whole(value=-1))
        self._add("record.beam_lost", Whole(value=0))
        self._add("record.step", Whole(value=np.zeros(0, np.int32), max_length=MOST_STEPS))
        scenario = self.board.scenario
        most = {
            "sample": MOST_STEPS * Setup(scenario).sample_width,
            "action": MOST_STEPS * scenario.controller.actions,
        }
        if self.board.policy:
            most |= {"observation": _MOST_VALUES, "output": most["action"], "noise": most["action"]}
        for name, length in most.items():
            unit = "sigma" if name == "noise" else "FS"
            self._add(
                f"record.{name}",
                Floats(
                    value=np.zeros(0, np.float32),
                    max_length=min(length, _MOST_VALUES),
                    units=unit,
                    precision=6,
                ),
            )

    def _add_policy(self) -> None:
        def uploader(change: Callable[[ServedBoard, NDArray[np.float32]], ServedBoard]) -> Writer:
            return lambda values: self._become(change(self.board, values.astype(np.float32)))

        async def lay_out(text: Numbers) -> None:
            # Mapping a network onto the tiles takes a while, in which reads must still be answered.
            await self._become(await asyncio.to_thread(self.board.with_layers, _text(text)))

        self._add(
            "policy.layers", Text(value=self._posted["policy.layers"], max_length=_LONGEST_TEXT), lay_out
        )
        for role, change, length in (
            ("policy.weights", ServedBoard.with_weights, MOST_WEIGHTS),
            ("policy.sigma", ServedBoard.with_sigma, _MOST_ACTIONS),
            ("policy.limits", ServedBoard.with_limits, 2 * _MOST_ACTIONS),
        ):
            self._add(
                role, Floats(value=self._posted[role], max_length=length, precision=6), uploader(change)
            )

    def _setter(self, key: str, whole: bool) -> Writer:
        async def write(written: Numbers) -> None:
            value = int(written[0]) if whole else float(written[0])
            await self._become(self.board.with_setting(key, value))
            await self._post({key: value})

        return write

    async def _choose_episode(self, number: Numbers) -> None:
        await self._become(replace(self.board, episode=_within("episode", number, LARGEST_INTEGER - 1)))

    async def _arm(self, value: Numbers) -> None:
        armed = _within("arm", value, 1)
        await self._post({"arm": armed, "status": ARMED if armed else IDLE})

    async def _trigger(self, value: Numbers) -> None:
        """The write completes when the recording can be read."""
        if not _within("trigger", value, 1):
            return
        if self.channels["status"].value != ARMED:
            raise InputError("The trigger came while no episode was armed. Write 1 to ARM first.")
        await self._post({"arm": 0, "status": RUNNING})
        try:
            recording = await asyncio.to_thread(self.board.record)
            for role, values in recording.items():
                if np.size(values) > (most := self.channels[role].max_length):
                    raise InputError(f"{role} comes to more than {most:,} values. Lower episode.steps.")
        except Exception:
            await self._post({"status": FAILED})
            raise
        await self._post(recording)
        await self._become(replace(self.board, episode=self.board.episode + 1))
        await self._post({"status": IDLE, "message": ""})

    async def _become(self, board: ServedBoard) -> None:
        readings = board.readings()
        changed = {
            role: value for role, value in readings.items() if not np.array_equal(value, self._posted[role])
        }
        self.board, self._posted = board, readings
        await self._post(changed)

    async def _post(self, values: Mapping[str, object]) -> None:
        for role, value in values.items():
            await self.channels[role].post(value)


def _real(value: float, **metadata: object) -> Real:
    return Real(value=float(value), precision=6, **metadata)


def _limits(low: float, high: float) -> dict[str, float]:
    """Displays draw no infinite range, and Channel Access reads two zeros as none."""
    limits = {"lower_ctrl_limit": low, "upper_ctrl_limit": high}
    return limits | ({"lower_disp_limit": low, "upper_disp_limit": high} if math.isfinite(high - low) else {})


def _within(role: str, written: Numbers, highest: int) -> int:
    value = int(written[0])
    if not 0 <= value <= highest:
        raise InputError(f"{role} = {value}: it must be from 0 to {highest}.")
    return value


def _text(characters: Numbers) -> str:
    return characters.astype(np.uint8).tobytes().decode().partition("\0")[0].strip()


class _Context(Context):  # type: ignore[misc]
    async def server_accept_loop(self, sock: socket.socket) -> None:
        # Or each short answer waits some 40 ms for the acknowledgement of the one before.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await super().server_accept_loop(sock)


def serve(
    database: dict[str, Channel], listen: Address, beacons: Address, ready: Callable[[Address], None]
) -> None:
    """Until the process is interrupted or terminated. Port 0 picks a free one."""
    listen = _claimed(listen)
    os.environ.update(server_environment(listen, beacons))
    # Refusals reach the client and MESSAGE. caproto would add a traceback for each, and for each unheard beacon.
    logging.getLogger("caproto").setLevel(logging.CRITICAL)

    async def announce(_: object) -> None:
        ready(listen)

    async def main() -> None:
        serving = asyncio.create_task(_Context(database).run(startup_hook=announce))
        for stop in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(stop, serving.cancel)
        await serving

    asyncio.run(main())


def _claimed(listen: Address) -> Address:
    """caproto would share a busy port with the other server, and clients would reach either."""
    try:
        ipaddress.IPv4Address(listen.host)
        with socket.create_server((listen.host, listen.port)) as probe:
            return replace(listen, port=probe.getsockname()[1])
    except ValueError:
        raise InputError(
            f"--listen {listen}: give one of this machine's IPv4 addresses, as {LOOPBACK}."
        ) from None
    except OSError as error:
        raise InputError(
            f"--listen {listen}: {os.strerror(error.errno or 0)}. Give an address of this machine with a free port."
        ) from None
