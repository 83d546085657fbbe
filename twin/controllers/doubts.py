"""How a controller tells a check that its times are only estimates."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from twin.formatting import Summary
from twin.models.part import Setup


@dataclass(frozen=True)
class Doubt:
    """One end of the error range of an estimated time. A GO must hold there too."""

    changes: dict[str, object]
    """The dotted keys that put the scenario there."""
    condition: str
    """As a clause: "if the kernels take twice as long"."""
    remedy: str
    """What would settle it, as a clause."""


@runtime_checkable
class HasDoubts(Protocol):
    def doubts(self, setup: Setup, summary: Summary) -> list[Doubt]:
        """The cases that a check must try besides the run that gave this summary."""
