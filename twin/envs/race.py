"""Finds out whether threads pay. They give the same results, but not always sooner.

Waking them costs more than a small step, and a busy machine can make each step wait for a whole time slice.
"""

import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

_CALLS = 16
_LEAST_FOR_THREADS_S = 1e-5
_FIRST_PROCESS = os.getpid()


class Race:
    """Times some calls of the serial function, then as many of the threaded one, or until that has lost."""

    def __init__(self, serial: Callable[..., Any], threaded: Callable[..., Any]) -> None:
        self._serial, self._threaded = serial, threaded
        self._times_s: list[float] = []
        # OpenMP kills a forked process that starts threads after its parent has.
        self.winner: Callable[..., Any] | None = None if os.getpid() == _FIRST_PROCESS else serial

    def call(self, *arguments: Any) -> Any:
        if self.winner:
            return self.winner(*arguments)
        start_s = perf_counter()
        result = (self._serial if len(self._times_s) < _CALLS else self._threaded)(*arguments)
        self._times_s.append(perf_counter() - start_s)
        if len(self._times_s) >= _CALLS:
            serial_s = sorted(self._times_s[:_CALLS])[_CALLS // 2]
            # The first threaded call may have to compile.
            threaded_s = self._times_s[_CALLS + 1 :]
            if serial_s < _LEAST_FOR_THREADS_S or sum(threaded_s) > _CALLS * serial_s:
                self.winner = self._serial
            elif len(threaded_s) == _CALLS:
                self.winner = self._threaded
        return result
