"""The two ways in which a job ends badly. The command line prints either without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input (exit status 2). The message gives the place, the value and the remedy."""


class SimulationError(RuntimeError):
    """The simulated system broke, as by deadlock or a silent core (exit status 1)."""


def suggest(name: str, valid: Iterable[str]) -> str:
    """The remedy for an unknown name: the nearest valid one, or else all of them."""
    names = sorted(valid)
    nearest = get_close_matches(name.lower(), names, n=1)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(names)}."
