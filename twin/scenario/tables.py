"""Walks a scenario's written tables together with the classes that will validate them."""

from collections.abc import Iterator
from functools import cache
from typing import get_args, get_origin

from pydantic import BaseModel

from twin.models.part import Kind
from twin.scenario.files import Tree
from twin.scenario.kinds import find_kind


def tables_in(
    settings: type[BaseModel], table: Tree, prefix: str = ""
) -> Iterator[tuple[str, type[BaseModel], Tree]]:
    """Each table's dotted prefix, class and values. One of an unknown kind is passed over."""
    yield prefix, settings, table
    for key, (inner, named) in inner_tables(settings).items():
        value = table.get(key, {})
        if not isinstance(value, dict):
            continue
        by_name = {f"{key}.{name}": each for name, each in value.items()} if named else {key: value}
        for name, each in by_name.items():
            if isinstance(each, dict):
                try:
                    found = find_kind(key, each.get("kind")) if issubclass(inner, Kind) else inner
                except ValueError:
                    continue
                yield from tables_in(found, each, f"{prefix}{name}.")


@cache
def inner_tables(settings: type[BaseModel]) -> dict[str, tuple[type[BaseModel], bool]]:
    """For each key that holds tables: their class, and whether it holds several by name."""
    found = {}
    for key, field in settings.model_fields.items():
        if inner := _settings_in(field.annotation):
            found[key] = (inner, get_origin(field.annotation) is dict)
    return found


def _settings_in(annotation: object) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_settings_in, get_args(annotation))), None)
