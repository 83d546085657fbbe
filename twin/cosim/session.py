"""A simulator process that runs kf_bench, as its parent sees it."""

import json
import os
import select
import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import Popen
from typing import Any

from twin.cosim.build import Build
from twin.cosim.launch import finish, launch, log_tail
from twin.models.errors import SimulationError

WAKE = b"wake\n"
START_UP_S = 60.0
CLOSING_S = 5.0


class Session:
    """Three pipes carry the bench's log out, orders in to the relay, and answers in to the bench.

    `folder` is that of the user's HDL, if there is any.
    """

    def __init__(self, compiled: Build, waveform: Path | None = None, folder: Path | None = None) -> None:
        self.compiled = compiled
        self._scratch = Path(tempfile.mkdtemp(prefix="twin-rtl-"))
        self._log, to_parent = os.pipe()
        from_parent, self._orders = os.pipe()
        inbox, self._answers = os.pipe()
        arguments = [f"+folder={self._scratch}", f"+log=/dev/fd/{to_parent}", f"+answers=/dev/fd/{inbox}"]
        arguments += [f"+to_parent={to_parent}", f"+from_parent={from_parent}"]
        if not (waveform or folder):  # a reader of waveforms, or a user's HDL, may need falling edges
            arguments.append("+pulsed")
        try:
            self._process = launch(
                compiled,
                "twin.cosim.relay",
                self._scratch,
                arguments=arguments,
                waveform=waveform,
                folder=folder,
                pass_fds=(to_parent, from_parent, inbox),
            )
        finally:
            for end in (to_parent, from_parent, inbox):
                os.close(end)
        self.close = weakref.finalize(
            self, _end, os.getpid(), self._process, (self._orders, self._answers), self._log, self._scratch
        )
        self._poller = select.poll()
        self._poller.register(self._log, select.POLLIN)
        self._allowance_s = START_UP_S
        self._unread = b""

    def begin(self, order: Mapping[str, Any], files: Mapping[str, Sequence[int]]) -> None:
        """Start an episode. Each part of the bench reads its numbers from the file of its name."""
        for name, numbers in files.items():
            text = "@0\n" + "".join(f"{number:x}\n" for number in numbers)
            (self._scratch / name).write_text(text, encoding="ascii")
        with suppress(BrokenPipeError), open(self._orders, "wb", closefd=False) as orders:
            orders.write(json.dumps(order).encode() + b"\n")

    def answer(self, inbox: bytes) -> None:
        with suppress(BrokenPipeError):  # the next read reports why the simulator is gone
            os.write(self._answers, inbox)

    def lines_until_wake(self, timeout_s: float) -> list[bytes]:
        while WAKE not in self._unread:
            if not self._poller.poll(1000 * (timeout_s + self._allowance_s)):
                self._process.kill()
                raise SimulationError(
                    f"simulated time stood still for {timeout_s:g} s (rtl.timeout_s), as it does in a "
                    "combinational loop"
                )
            if not (more := os.read(self._log, 1 << 16)):
                finish(self._process, CLOSING_S)
                raise SimulationError(f"the simulator stopped early:\n{log_tail(self._scratch)}\n")
            self._unread += more
        self._allowance_s = 0.0
        text, _, self._unread = self._unread.partition(WAKE)
        return text.splitlines()

    def check_log(self) -> None:
        """Verilator stops at an $error or a failed assertion, but Icarus only prints it."""
        with (self._scratch / "log").open(encoding="utf-8", errors="replace") as log:
            if complaint := next((line for line in log if line.startswith("ERROR: ")), None):
                raise SimulationError(f"the HDL has reported {complaint.strip()}")


def _end(owner: int, process: Popen[bytes], inputs: Sequence[int], log: int, scratch: Path) -> None:
    if owner == os.getpid():
        for end in inputs:  # the simulator then ends by itself, which completes the waveform
            os.close(end)
        finish(process, CLOSING_S)
        os.close(log)
        shutil.rmtree(scratch, ignore_errors=True)
