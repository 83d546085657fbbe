"""A running kf_bench, as Python sees it: give it a message, and get the events until it asks for the next."""

import ctypes
import os
import re
import select
import shutil
import subprocess
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from twin.cosim.build import Build
from twin.cosim.events import EVENT_WORDS, MOST_EVENTS, POINT_SHIFT, WAKE, WHAT, Events
from twin.cosim.launch import finish
from twin.models.errors import InputError, SimulationError
from twin.models.tools import require

START_UP_S = 60.0
CLOSING_S = 5.0
SHOWN_LOG_LINES = 12
_EVENT_BYTES = 8 * EVENT_WORDS
_COMPLAINT = re.compile(
    r"^(?:ERROR|FATAL): |%(?:Error|Fatal)|:\((?:assertion|report) (?:error|failure)\)|:error:", re.MULTILINE
)
_UNREAD_MEMORY = re.compile(r".*\$readmem.*(?:Unable to open|not found|not a valid string).*")


class GhdlCrash(InputError):
    """GHDL has met a fault of its own, which says nothing about the VHDL."""


class Hang(SimulationError):
    """Simulated time stands still. Repeating that for a waveform would take as long again."""


class Window(NamedTuple):
    """The part of an episode whose waveforms go into a VCD file. The simulator ends with it."""

    path: Path
    first_fs: int = 0
    last_fs: int = 2**62


class Session(ABC):
    """Use it in a `with` statement, which ends the simulator."""

    def __init__(self, compiled: Build) -> None:
        self.compiled = compiled
        self.coverage = ""
        """Verilator's counts, once the session is closed."""
        self.address = self.handle = 0
        """Of `kf_exchange` and of its bench, for a kernel that calls it. Zero if the bench is another process."""

    @abstractmethod
    def exchange(self, message: NDArray[np.int64]) -> Events:
        """Rewrite the start of the inbox, and run until the bench asks again."""

    @abstractmethod
    def close(self) -> None:
        """End the simulator. It may be called more than once."""

    @abstractmethod
    def check_log(self) -> None:
        """Raise what the HDL has complained of."""

    def conclude(self) -> None:
        """After a run that went well. The HDL may still complain as it ends, in a `final` block."""
        self.close()
        self.check_log()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def start(compiled: Build, timeout_s: float, window: Window | None = None) -> Session:
    return (
        _InThisProcess(compiled)
        if compiled.harness == "library"
        else _InItsOwnProcess(compiled, timeout_s, window)
    )


class _InThisProcess(Session):
    """A bench in this process, which is fastest. It suits only HDL that can neither hang nor crash: our own."""

    def __init__(self, compiled: Build) -> None:
        super().__init__(compiled)
        self._library = _loaded(compiled.program)
        self._events = np.empty((MOST_EVENTS, EVENT_WORDS), np.int64)
        self.handle = self._library.kf_open()
        self.address = ctypes.cast(self._library.kf_exchange, ctypes.c_void_p).value or 0

    def exchange(self, message: NDArray[np.int64]) -> Events:
        addresses = (self.handle, message.ctypes.data, len(message), self._events.ctypes.data, MOST_EVENTS)
        return self._events[: self._library.kf_exchange(*addresses)].copy()

    def close(self) -> None:
        if self.handle:
            self._library.kf_close(self.handle)
            self.handle = 0

    def check_log(self) -> None:
        """Our own HDL keeps no log."""


@cache
def _loaded(path: Path) -> ctypes.CDLL:
    library, address, count = ctypes.CDLL(str(path)), ctypes.c_void_p, ctypes.c_int64
    library.kf_open.restype, library.kf_close.argtypes, library.kf_close.restype = address, [address], None
    library.kf_exchange.argtypes, library.kf_exchange.restype = (
        [address, address, count, address, count],
        count,
    )
    return library


class _InItsOwnProcess(Session):
    """A bench in a process of its own, with a pipe each way. GHDL runs beside it for VHDL that has no netlist."""

    def __init__(self, compiled: Build, timeout_s: float, window: Window | None) -> None:
        super().__init__(compiled)
        self._timeout_s, self._allowance_s = timeout_s, START_UP_S
        self._scratch = Path(tempfile.mkdtemp(prefix="twin-rtl-"))
        self._last_log = ""
        self._byte_order = ">i8" if compiled.simulator == "icarus" else "=i8"  # that of $fread
        self._events, events_end = os.pipe()
        messages_end, self._messages = os.pipe()
        self._processes: list[subprocess.Popen[bytes]] = []
        self._end = weakref.finalize(self, _end, os.getpid(), self._processes, self._messages, self._events)
        self._tidy = weakref.finalize(self, _tidy, os.getpid(), self._scratch)
        # Files go by their descriptors, as Icarus opens no path with an accent in it.
        files = {
            "events": events_end,
            "messages": messages_end,
            "coverage": _created(self._scratch / "coverage"),
        }
        arguments = []
        if window:
            files["waves"] = _created(window.path)
            arguments += [f"+first_fs={window.first_fs}", f"+last_fs={window.last_fs}"]
        try:
            for native in compiled.design.native:
                from_bench, files[f"to_{native.proxy}"] = os.pipe()
                files[f"from_{native.proxy}"], to_bench = os.pipe()
                ends = [f"-gkf_inputs=/dev/fd/{from_bench}", f"-gkf_outputs=/dev/fd/{to_bench}"]
                self._launch(
                    [*native.command, *ends, "--assert-level=error"], native.folder, [from_bench, to_bench]
                )
        finally:
            # Icarus appends ".vcd" to a name without a dot.
            arguments += [f"+{name}=/dev/./fd/{descriptor}" for name, descriptor in files.items()]
            runner = [require("icarus").path.with_name("vvp"), "-n"] if compiled.simulator == "icarus" else []
            command = [*map(str, runner), str(compiled.program), *arguments]
            self._launch(command, compiled.design.folder or self._scratch, list(files.values()))
        self._poller = select.poll()
        self._poller.register(self._events, select.POLLIN)

    def exchange(self, message: NDArray[np.int64]) -> Events:
        unsent = np.concatenate(([len(message)], message)).astype(self._byte_order).tobytes()
        with suppress(BrokenPipeError):  # the next read reports why the simulator is gone
            while unsent:
                unsent = unsent[os.write(self._messages, unsent) :]
        received = bytearray()
        while len(received) % _EVENT_BYTES or not _ends_in_a_wake(received):
            if not self._poller.poll(1000 * (self._timeout_s + self._allowance_s)):
                self._processes[-1].kill()
                raise Hang(
                    f"simulated time stood still for {self._timeout_s:g} s (rtl.timeout_s), as it does in a "
                    "combinational loop"
                )
            if not (more := os.read(self._events, 1 << 16)):
                self._end()
                self.check_log()
                raise SimulationError(
                    f"the simulator stopped early:\n{self._log()[-SHOWN_LOG_LINES * 100 :]}"
                )
            received += more
        self._allowance_s = 0.0
        return np.frombuffer(received, np.int64).reshape(-1, EVENT_WORDS)

    def check_log(self) -> None:
        """Verilator stops at an $error or a failed assertion, but Icarus only prints it."""
        log = self._log()
        if "GHDL Bug occurred" in log:
            raise GhdlCrash(
                "GHDL has crashed on this VHDL, which is a fault of its own. Use a newer GHDL, or give a Verilog "
                "netlist from your synthesis tool."
            )
        if unread := _UNREAD_MEMORY.search(log):
            raise InputError(
                f"{unread[0].strip()}\nMemory files count from {self.compiled.design.folder}. Put it there."
            )
        if found := _COMPLAINT.search(log):
            complaint = log[log.rfind("\n", 0, found.start()) + 1 :].splitlines()[0].strip()
            # A VHDL assertion names its own line, after that of its netlist.
            raise SimulationError(f"the HDL has reported {complaint.rpartition('[vhdl] ')[2]}")

    def close(self) -> None:
        self._end()
        if self._tidy.alive:
            self._last_log = self._log()
            self.coverage = (self._scratch / "coverage").read_text(encoding="latin-1")
            self._tidy()

    def _launch(self, command: Sequence[str | Path], folder: Path, descriptors: list[int]) -> None:
        try:
            with (self._scratch / "log").open("ab") as log:
                self._processes.append(
                    subprocess.Popen(
                        command,
                        cwd=folder,
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=log,
                        pass_fds=descriptors,
                    )
                )
        finally:
            for descriptor in descriptors:
                os.close(descriptor)

    def _log(self) -> str:
        if not self._tidy.alive:
            return self._last_log
        return self.compiled.translated((self._scratch / "log").read_text(encoding="utf-8", errors="replace"))


def _ends_in_a_wake(received: bytearray) -> bool:
    word = received[len(received) - _EVENT_BYTES + 8 * WHAT :][:8]
    return int.from_bytes(word, "little") >> POINT_SHIFT == WAKE


def _created(path: Path) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666)


def _end(owner: int, processes: list[subprocess.Popen[bytes]], messages: int, events: int) -> None:
    if owner == os.getpid():
        os.close(messages)  # the simulator then ends by itself, which completes its files
        for process in reversed(processes):
            finish(process, CLOSING_S)
        os.close(events)


def _tidy(owner: int, scratch: Path) -> None:
    if owner == os.getpid():
        shutil.rmtree(scratch, ignore_errors=True)
