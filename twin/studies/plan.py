"""The points of a sweep: a grid, times random draws, times seeds. Each follows from its number alone."""

import math
import re
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from twin.formatting import flatten
from twin.models.errors import InputError
from twin.scenario import Scenario, as_loaded, parse_value

MOST_POINTS = 10**6
LAWS = ("uniform", "loguniform", "normal")
_FORMS = "a,b,c or start:stop:count[:log], or to draw uniform:low:high, loguniform:low:high or normal:mean:deviation"


@dataclass(frozen=True)
class Law:
    name: str
    first: float
    second: float
    whole: bool

    def draw(self, generator: np.random.Generator) -> float:
        if self.name == "uniform" and self.whole:
            return int(generator.integers(round(self.first), round(self.second), endpoint=True))
        if self.name == "loguniform":
            value = math.exp(generator.uniform(math.log(self.first), math.log(self.second)))
        else:
            value = getattr(generator, self.name)(self.first, self.second)
        return round(value) if self.whole else value


@dataclass(frozen=True)
class Plan:
    grid: dict[str, Sequence[object]]
    laws: dict[str, Law]
    draws: int
    seeds: int
    seed: int
    """The first seed, which also fixes the draws."""

    def __len__(self) -> int:
        return math.prod(map(len, self.grid.values())) * self.draws * self.seeds

    @property
    def keys(self) -> list[str]:
        return [*self.grid, *self.laws, *(["seed"] if self.seeds > 1 else [])]

    def point(self, number: int) -> dict[str, object]:
        """The last key moves fastest. Every grid point meets the same draws and seeds."""
        number, repeat = divmod(number, self.seeds)
        number, draw = divmod(number, self.draws)
        values: dict[str, object] = {"seed": self.seed + repeat} if self.seeds > 1 else {}
        for key, choices in reversed(self.grid.items()):
            number, choice = divmod(number, len(choices))
            values[key] = choices[choice]
        if self.laws:
            generator = np.random.default_rng([self.seed, draw])
            return values | {key: law.draw(generator) for key, law in self.laws.items()}
        return values


def make_plan(scenario: Scenario, vary: Mapping[str, object], draws: int | None, seeds: int) -> Plan:
    present = flatten(scenario.values())
    declared = {as_loaded(key): key for key in present}
    axes: dict[str, Sequence[object] | Law] = {}
    points = max(draws or 1, 1) * max(seeds, 1)
    _check_size("The sweep", points)
    for written, values in vary.items():
        key = declared.get(as_loaded(written), as_loaded(written))
        axes[key] = axis = _axis(key, values, type(present.get(key)) is int)
        points *= 1 if isinstance(axis, Law) else len(axis)
        _check_size(f"Up to {key}, the sweep", points)
    laws = {key: axis for key, axis in axes.items() if isinstance(axis, Law)}
    grid = {key: axis for key, axis in axes.items() if not isinstance(axis, Law)}
    if bool(laws) != (draws is not None):
        raise InputError(
            "--draws N and a random key, such as --vary beam.tune=normal:0.228:0.002, need each other."
        )
    if seeds < 1 or (draws is not None and draws < 1):
        raise InputError(f"--seeds {seeds}, --draws {draws}: each must be at least 1.")
    if "seed" in axes and seeds > 1:
        raise InputError("--seeds and --vary seed=... both set the seed. Keep one.")
    if not axes and seeds == 1:
        raise InputError("Nothing varies. Add --vary KEY=a,b,c or --seeds N.")
    return Plan(grid, laws, draws or 1, seeds, scenario.seed)


def parse_vary(words: Iterable[str]) -> dict[str, str]:
    vary: dict[str, str] = {}
    for word in words:
        key, equals, values = (part.strip() for part in word.partition("="))
        if not (equals and key and values):
            raise InputError(f"--vary {word}: write KEY= and then {_FORMS}.")
        if key.lower() in map(str.lower, vary):
            raise InputError(f"--vary {key} is given twice. Put all of its values into one list.")
        vary[key] = values
    return vary


def _check_size(what: str, points: int) -> None:
    if not 1 <= points <= MOST_POINTS:
        raise InputError(
            f"{what} has {points:,} points, and may have 1 to {MOST_POINTS:,}. Change the count."
        )


def _axis(key: str, values: object, whole: bool) -> Sequence[object] | Law:
    if isinstance(values, str):
        values = _parsed(f"--vary {key}={values}", values, whole)
    if isinstance(values, Law):
        return values
    if not isinstance(values, Iterable):
        raise InputError(f"vary['{key}'] = {values!r}: give a list of values, or text such as '0:1:5'.")
    listed = list(islice(values, MOST_POINTS + 1))
    if not 1 <= len(listed) <= MOST_POINTS:
        raise InputError(f"vary['{key}'] may have 1 to {MOST_POINTS:,} values. Change their count.")
    return [value.tolist() if hasattr(value, "tolist") else value for value in listed]


def _parsed(place: str, text: str, whole: bool) -> Sequence[object] | Law:
    if ";" in text and re.fullmatch(r"[-+\d\s.,;eE]+", text):
        raise InputError(f"{place}: put commas between the values, and a point in decimals.")
    head, *rest = map(_value, text.split(":"))
    if rest and "," not in text and (str(head).lower() in LAWS or _is_number(head) or _is_number(rest[-1])):
        return (
            _law(place, head.lower(), rest, whole)
            if isinstance(head, str)
            else _steps(place, [head, *rest], whole)
        )
    if rest and re.fullmatch(r"[-+\d\s.,:]+", text):
        raise InputError(f"{place}: write either a,b,c or start:stop:count, with a point in decimals.")
    try:
        listed: list[object] = tomllib.loads(f"values = [{text}]")["values"]
    except (tomllib.TOMLDecodeError, RecursionError):
        parts = text.removesuffix(",").split(",")
        if not all(part.strip() for part in parts) or any(mark in text for mark in "[]{}"):
            raise InputError(f"{place}: cannot read these values. Write {_FORMS}.") from None
        listed = [_value(part) for part in parts]
    return listed


def _value(text: str) -> Any:
    """TOML knows neither .5 nor 5., but people type them."""
    value = parse_value(text)
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63


def _law(place: str, name: str, numbers: list[Any], whole: bool) -> Law:
    if name not in LAWS or len(numbers) != 2 or not all(map(_is_number, numbers)):
        raise InputError(f"{place}: write {_FORMS}.")
    first, second = numbers
    is_wrong = {"normal": second < 0, "uniform": first > second, "loguniform": not 0 < first <= second}
    if is_wrong[name]:
        raise InputError(
            f"{place}: low must not pass high, and a deviation or a logarithm's bounds must be positive."
        )
    return Law(name, first, second, whole)


def _steps(place: str, parts: list[Any], whole: bool) -> Sequence[float]:
    logarithmic = parts[3:] == ["log"]
    if len(parts) != 3 + logarithmic or not all(map(_is_number, parts[:3])) or not isinstance(parts[2], int):
        raise InputError(
            f"{place}: write start:stop:count, where count is the whole number of points, ends included."
        )
    start, stop, count = parts[:3]
    _check_size(place, count)
    if logarithmic and start * stop <= 0:
        raise InputError(f"{place}: logarithmic steps cannot reach or cross zero. Move the ends.")
    values = (np.geomspace if logarithmic else np.linspace)(float(start), float(stop), count).tolist()
    # Twelve digits make 0.1:0.3:3 give the 0.2 that one would type.
    return list(dict.fromkeys(map(round, values))) if whole else [float(f"{value:.12g}") for value in values]
