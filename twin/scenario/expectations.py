"""What a scenario promises, for `twin check`."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from pydantic import ConfigDict, model_validator

from twin.formatting import Summary, flatten, readable
from twin.models.errors import InputError, suggest
from twin.models.settings import Settings

_BOUNDS = ("at_least", "at_most")
_NULL, _WAIVED = "none", "any"

Value = bool | float | str | None


@dataclass(frozen=True)
class Expectation:
    """One key of the summary must lie within bounds, or else equal a value."""

    key: str
    at_least: float | None = None
    at_most: float | None = None
    equals: Value = None

    @property
    def is_range(self) -> bool:
        return self.at_least is not None or self.at_most is not None

    def __str__(self) -> str:
        if not self.is_range:
            return _NULL if self.equals is None else readable(self.equals)
        bounds = {"at least": self.at_least, "at most": self.at_most}
        return " and ".join(
            f"{word} {readable(bound)}" for word, bound in bounds.items() if bound is not None
        )

    def value_in(self, quantities: Mapping[str, Value]) -> Value:
        """The value that this is about. Raises if there is none that it could ever match."""
        if self.key not in quantities:
            parent = self.key.rpartition(".")[0]
            remedy = (
                f"For a bound, write {parent}.at_least or {parent}.at_most."
                if parent in quantities
                else suggest(self.key, quantities)
            )
            raise InputError(f"expect.{self.key}: the summary has no such quantity. {remedy}")
        value = quantities[self.key]
        wanted = 0.0 if self.is_range else self.equals
        if value is not None and wanted is not None and _sort_of(value) != _sort_of(wanted):
            raise InputError(
                f"expect.{self.key} ({self}): this quantity is {_sort_of(value)}, such as {readable(value)}. "
                "Expect a value of that sort; bounds are written KEY.at_least = 1 and KEY.at_most = 2."
            )
        return value

    def slack(self, value: Value) -> float:
        """How far inside the bounds a value lies. Negative if it fails, as a missing number always does."""
        if not self.is_range:
            return 0.0 if value == self.equals else -math.inf
        if value is None or isinstance(value, str) or math.isnan(value):
            return -math.inf
        above = math.inf if self.at_least is None else value - self.at_least
        return float(min(above, math.inf if self.at_most is None else self.at_most - value))


class Expectations(Settings):
    """For any key of the summary: `KEY = value`, `KEY.at_least = x` or `KEY.at_most = x`.

    The value "none" stands for null, and "any" waives an inherited expectation.
    """

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _is_well_formed(self) -> Self:
        self.listed()
        return self

    def listed(self) -> list[Expectation]:
        """A later line on a key adds a bound to an earlier one, or else replaces it."""
        demands: dict[str, Summary] = {}
        for written, value in flatten(self.model_extra or {}).items():
            key, _, bound = written.rpartition(".")
            if not key or bound.lower() not in _BOUNDS:
                key, bound = written, "equals"
            word = value.strip().lower() if isinstance(value, str) else None
            demand = demands.setdefault(key, {})
            if bound == "equals":
                demand.clear()
            demand.pop("equals", None)
            if word == _WAIVED:
                demand.pop(bound.lower(), None)
            else:
                _check_value(written, value, is_bound=bound != "equals")
                demand[bound.lower()] = None if word == _NULL else value
        for key, demand in demands.items():
            if demand.get("at_least", -math.inf) > demand.get("at_most", math.inf):
                raise ValueError(f"{key} can never be {Expectation(key, **demand)}. Swap or widen the bounds")
        return [Expectation(key, **demand) for key, demand in demands.items() if demand]


def _check_value(written: str, value: object, is_bound: bool) -> None:
    sort = _sort_of(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{written} = {value}: give a finite number")
    if is_bound and sort != "a number":
        raise ValueError(
            f"{written} = {value!r}: a bound is a plain number in the key's unit, without quotes"
        )
    if sort == "a list":
        raise ValueError(
            f"{written} = {value!r}: give one value, or {written}.at_least and {written}.at_most"
        )


def _sort_of(value: object) -> str:
    if isinstance(value, bool):
        return "true or false"
    return "a number" if isinstance(value, int | float) else "text" if isinstance(value, str) else "a list"
