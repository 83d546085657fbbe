"""What is noted of a source file as it is compiled, to make sense later of its kernels' counts and faults."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self


@dataclass
class Jump:
    """From one basic block to the next. It is charged the cycles of the block that it leaves."""

    function: str
    cycles: int
    is_vector: bool
    has_floats: bool
    has_integers: bool
    """Whether its block does vector arithmetic on them."""


@dataclass
class LoopProfile:
    """Jumps are known by their numbers."""

    function: str
    place: str
    inside: list[int]
    """The jumps that leave one of its blocks."""
    to_header: list[int]
    interval: int | None
    """If it is pipelined."""


@dataclass
class Profile:
    sites: list[str] = field(default_factory=list)
    """The file and line of each access and loop that can fail."""
    jumps: list[Jump] = field(default_factory=list)
    loops: list[LoopProfile] = field(default_factory=list)
    endless: list[str] = field(default_factory=list)
    """The functions that never return."""

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)), encoding="utf-8")

    @classmethod
    def load(cls, path: Path) -> Self:
        stored = json.loads(path.read_bytes())
        jumps = [Jump(**each) for each in stored["jumps"]]
        loops = [LoopProfile(**each) for each in stored["loops"]]
        return cls(stored["sites"], jumps, loops, stored["endless"])
