"""How far the estimated cycles of a kernel have been from those of AMD's simulator, for each class of kernel."""

from collections.abc import Collection
from typing import Literal, NamedTuple

KernelClass = Literal["float vector", "integer vector", "scalar"]
Estimate = Literal["central", "slowest", "fastest"]


class ErrorRange(NamedTuple):
    """Published cycles over estimated ones."""

    fastest: float
    slowest: float


ERROR_RANGES: dict[KernelClass, ErrorRange] = {
    "float vector": ErrorRange(0.5, 2.5),
    "integer vector": ErrorRange(0.2, 3.6),
    "scalar": ErrorRange(0.3, 9.0),
}
"""The extremes of all counts in docs/adf-designs.md, rounded outwards."""


def stretch(kernel_class: KernelClass, estimate: Estimate) -> float:
    """The factor on a kernel's estimated cycles."""
    fastest, slowest = ERROR_RANGES[kernel_class]
    return {"central": 1.0, "fastest": fastest, "slowest": slowest}[estimate]


def caveat(classes: Collection[KernelClass]) -> str:
    """A sentence on the cycles of a graph with kernels of these classes."""
    ranges = [
        f"{name} kernels have taken {each.fastest:g} to {each.slowest:g} times theirs"
        for name, each in ERROR_RANGES.items()
        if name in classes
    ]
    return f"The graph's cycles are estimates: {', and '.join(ranges)}."
