"""Packs a kernel's operations into instruction bundles, as the compiler does for an exposed pipeline.

Each unit issues its operations in program order, as early as its slots and their operands allow.
Different units overlap freely between barriers, which is what software pipelining achieves.
"""

from bisect import bisect_left
from typing import Literal

Unit = Literal["load", "store", "round", "vector", "scalar", "move", "port"]
SLOTS: dict[Unit, int] = {"load": 2, "store": 1, "round": 1, "vector": 1, "scalar": 1, "move": 2, "port": 2}


class Schedule:
    def __init__(self, unlimited_slots: bool = False) -> None:
        self._unlimited_slots = unlimited_slots
        self._next = dict.fromkeys(SLOTS, (0, 0))
        self._floor = 0
        self.end = 0
        """The first cycle after everything issued so far."""
        self.busy: set[int] = set()
        self.loads: set[tuple[int, int]] = set()
        self.stores: set[tuple[int, int]] = set()

    def issue(self, unit: Unit, earliest: int, cycles: int = 1) -> int:
        """Takes a slot of the unit for so many cycles, and returns the last of them."""
        cycle = max(earliest, self._floor)
        if self._unlimited_slots and unit != "port":
            cycles = 1
        else:
            free, used = self._next[unit]
            if cycle <= free:
                cycle = free
            else:
                used = 0
            if not self._unlimited_slots and (cycles > 1 or used + 1 == SLOTS[unit]):
                self._next[unit] = (cycle + cycles, 0)
            else:
                self._next[unit] = (cycle, used + 1)
        self.busy.update(range(cycle, cycle + cycles))
        self.end = max(self.end, cycle + cycles)
        return cycle + cycles - 1

    def barrier(self, idle_cycles: int = 0, earliest: int = 0) -> int:
        """Nothing moves across this point. Returns the cycle at which it is reached."""
        reached = max(self.end, earliest)
        self._floor = self.end = reached + idle_cycles
        return reached

    def bank_conflicts(self) -> list[int]:
        """The cycles at which a load and a store meet in one bank, each stalling the core once."""
        return sorted(cycle for cycle, _ in self.loads & self.stores)


def with_stalls(cycle: int, conflicts: list[int]) -> int:
    return cycle + bisect_left(conflicts, cycle)
