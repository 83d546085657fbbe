"""A scenario's numbers as a control system sees them: with a type, a unit and limits."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from twin.models.part import Kind
from twin.scenario import RingScenario
from twin.scenario.reference import key_meanings

LARGEST_INTEGER = 2**31 - 1
_WRITABLE = ("episode", "machine", "beam", "detector", "select", "scale", "gate", "controller", "actuator")
_FIRMWARE = ("digitiser", "link", "fabric", "aie", "spy", "resampling")
_BUILT_IN = ("depth", "taps", "observed_samples")
"""Endings of keys that only another firmware could change."""
_UNITS = {
    "mv_per_mm_ma": "mV/mm/mA",
    "ns_per_m": "ns/m",
    "per_turn": "1/turn",
    "per_ma": "1/mA",
    "per_s": "1/s",
    **{unit.lower(): unit for unit in ["MHz", "kHz", "Hz", "GHz", "GeV", "kV", "mV", "mA", "Gbps", "W"]},
    **{
        unit: unit
        for unit in ["mm", "um", "m", "ms", "us", "ns", "ps", "s", "deg", "ppm", "turn", "turns", "cycles"]
    },
}


@dataclass(frozen=True)
class ServedNumber:
    key: str
    value: float
    whole: bool
    unit: str
    low: float
    high: float
    writable: bool
    meaning: str


def parameters(scenario: RingScenario) -> Iterator[ServedNumber]:
    for name in (*_WRITABLE, *_FIRMWARE):
        table: BaseModel | Kind = getattr(scenario, name)
        meanings = _meanings(type(table))
        for key, field in type(table).model_fields.items():
            value = getattr(table, key)
            # By the declared type: a gain that starts at 0 must still take 0.5.
            whole = isinstance(value, int) and "float" not in str(field.annotation)
            if not isinstance(value, int | float) or (whole and abs(value) > LARGEST_INTEGER):
                continue
            low, high = _limits(field, value, whole)
            yield ServedNumber(
                key=f"{name}.{key}",
                value=value,
                whole=whole,
                unit=next((unit for ending, unit in _UNITS.items() if key.endswith(f"_{ending}")), ""),
                low=low,
                high=high,
                writable=name in _WRITABLE and not key.endswith(_BUILT_IN),
                meaning=_plain(f"{name}.{key}. {meanings.get(key, '')}"),
            )


def _limits(field: FieldInfo, value: float, whole: bool) -> tuple[float, float]:
    """The lowest and the highest that the key allows. Channel Access cannot exclude an end of a real range."""
    if isinstance(value, bool):
        return 0, 1
    bounds = {
        kind: getattr(rule, kind)
        for rule in field.metadata
        for kind in ("ge", "gt", "le", "lt")
        if hasattr(rule, kind)
    }
    widest, step = (LARGEST_INTEGER, 1) if whole else (math.inf, 0)
    low = bounds.get("ge", bounds.get("gt", -math.inf) + step)
    high = bounds.get("le", bounds.get("lt", math.inf) - step)
    return max(low, -widest), min(high, widest)


def _plain(text: str) -> str:
    return " ".join(text.replace("`", "").split()).encode("ascii", "replace").decode()


@cache
def _meanings(table: type[BaseModel]) -> dict[str, str]:
    try:
        return key_meanings(table)
    except (OSError, TypeError, SyntaxError):  # The source of a user's class is not always to be had.
        return {}
