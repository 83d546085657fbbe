"""Shows on standard error how far long work has come.

Work only counts, which costs next to nothing. A thread looks at the counts twice a second, so the clock also runs
while nothing is counted, as during a first compilation. A terminal or a notebook gets one line that is redrawn. A
command's log gets a plain line now and then, and a script's log gets nothing.
"""

import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from twin.models.activity import activities

_TICK_S = 0.5
_QUIET_S = 1.5
"""Shorter work shows nothing."""
_SHORTEST_LOG_GAP_S, _LONGEST_LOG_GAP_S = 5.0, 60.0
"""Between these, the gap from one line to the next is a tenth of the time so far."""


@dataclass
class Progress:
    """Of one piece of work. Without a `unit` it is only a clock."""

    total: int | None = None
    unit: str = ""
    doing: str = ""
    done: int = 0
    note: str = ""
    started_s: float = field(default_factory=time.monotonic)

    def update(self, more: int = 1) -> None:
        self.done += more

    def telling(self, listener: Callable[[int], object] | None) -> Callable[[int], None]:
        """An `update` that also calls the `progress` function that a caller gave."""

        def update(more: int) -> None:
            self.update(more)
            if listener:
                listener(more)

        return update

    def step(self, doing: str) -> None:
        """Count a step that has a name of its own."""
        self.doing, self.done = doing, self.done + 1


@contextmanager
def progress_bar(total: int | None = None, unit: str = "", doing: str = "") -> Iterator[Progress]:
    """Show the work inside, once it has taken long enough. Bars may be nested. It also serves as a decorator."""
    progress = Progress(total, unit, doing)
    # A pool's workers are parts of work that its owner shows.
    if threading.current_thread() is not threading.main_thread() or os.getpid() != _display.process:
        yield progress
        return
    _display.begin(progress)
    try:
        yield progress
    finally:
        _display.end()


def show_in_logs() -> None:
    """From now on, also where standard error is a file or a pipe."""
    _display.next_log_s = time.monotonic() + _SHORTEST_LOG_GAP_S


def tell(news: str) -> None:
    """Print a line on standard error, in place of the bar. Standard output is kept for the result."""
    with _display.lock:
        _display.erase()
        print(news, file=sys.stderr)


class _Display:
    def __init__(self) -> None:
        self.process, self.lock = os.getpid(), threading.Lock()
        self.next_log_s: float | None = None
        self._open: list[Progress] = []
        self._drawn_columns = 0
        self._is_ticking = False

    def begin(self, progress: Progress) -> None:
        with self.lock:
            self._open.append(progress)
            if not self._is_ticking and (self.next_log_s or _can_redraw()):
                self._is_ticking = True
                threading.Thread(target=self._tick, daemon=True).start()

    def end(self) -> None:
        with self.lock:
            self._open.pop()
            if not self._open:
                self.erase()

    def erase(self) -> None:
        if self._drawn_columns:
            _write(f"\r{' ' * self._drawn_columns}\r")
            self._drawn_columns = 0

    def _tick(self) -> None:
        while True:
            time.sleep(_TICK_S)
            with self.lock:
                self._is_ticking = bool(self._open)
                if not self._is_ticking:
                    return
                self._show(time.monotonic())

    def _show(self, now_s: float) -> None:
        lasting = [each for each in self._open if now_s - each.started_s >= _QUIET_S]
        if not _can_redraw():
            if self.next_log_s and now_s >= self.next_log_s:
                _write(f"{_described(lasting or self._open, now_s, columns=None)}\n")
                gap_s = (now_s - self._open[0].started_s) / 10
                self.next_log_s = now_s + min(max(gap_s, _SHORTEST_LOG_GAP_S), _LONGEST_LOG_GAP_S)
        elif lasting:
            line = _described(lasting, now_s, shutil.get_terminal_size().columns - 1)
            _write(f"\r{line.ljust(self._drawn_columns)}")
            self._drawn_columns = len(line)


def _described(nested: list[Progress], now_s: float, columns: int | None) -> str:
    """The outermost work that counts anything, or else the innermost. Without `columns` there is no bar."""
    from tqdm import tqdm

    shown = next((each for each in nested if each.unit), nested[-1])
    doing = shown.doing or next((each.doing for each in nested if each.doing), "Working")
    if not (shown.unit and shown.done):
        layout = "{desc} [{elapsed}{postfix}]"
    elif not shown.total:
        layout = "{desc}: {n_fmt} {unit} [{elapsed}{postfix}]"
    else:
        bar = "|{bar}| " if columns else ""
        layout = "{desc}: " + bar + "{n_fmt} of {total_fmt} {unit} [{elapsed}, {remaining} left{postfix}]"
    line = tqdm.format_meter(
        shown.done,
        shown.total,
        now_s - shown.started_s,
        ncols=columns,
        prefix=doing,
        unit=f"{shown.unit}s",
        unit_scale=shown.unit == "turn",
        bar_format=layout,
        postfix=", ".join(filter(None, [shown.note, *activities[-1:]])),
    )
    return str(line)


def _can_redraw() -> bool:
    return sys.stderr is not None and (
        sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
    )


def _write(text: str) -> None:
    # The work goes on, even if nobody reads about it any more.
    with suppress(OSError, ValueError):
        print(text, end="", file=sys.stderr, flush=True)


_display = _Display()
