"""The scenario reference, made from the schema. `python -m twin.scenario.reference` prints it."""

import ast
import json
import types
from collections.abc import Iterator
from inspect import getdoc, getmodule, getsource
from itertools import pairwise
from typing import Annotated, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from twin.models.part import Kind
from twin.scenario.kinds import all_kinds
from twin.scenario.schema import PipelineScenario, RingScenario
from twin.scenario.tables import inner_tables

_PREFACE = """# Scenario reference

`make references` writes this page from the schema. [Scenarios](scenarios.md) explains the
files. A key without a default must be given, or inherited. Every number lies between ±2⁶³.
"""
_TYPES: dict[object, str] = {float: "number", int: "whole number", str: "text", bool: "true or false"}
_BOUNDS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def reference() -> str:
    sections = [
        *_sections("", RingScenario),
        *_inner("pipeline", *inner_tables(PipelineScenario)["pipeline"]),
    ]
    return "\n".join([_PREFACE, *sections])


def _sections(path: str, settings: type[BaseModel], kind: str = "") -> Iterator[str]:
    title = f"`[{path}]`" + (f' with `kind = "{kind}"`' if kind else "") if path else "Top level"
    fields = {key: field for key, field in settings.model_fields.items() if key not in inner_tables(settings)}
    meanings = key_meanings(settings)
    rows = [
        _row(field.alias or key, field, meanings.get(key, ""))
        for key, field in fields.items()
        if key != "kind"
    ]
    table = ["", "| Key | Takes | Default | Meaning |", "|---|---|---|---|", *rows] if rows else []
    yield "\n".join(
        [f"## {title}", "", _one_line(settings.__doc__ or getdoc(getmodule(settings))), *table, ""]
    )
    for key, (inner, named) in inner_tables(settings).items():
        yield from _inner(f"{path}.{key}".lstrip("."), inner, named)


def _inner(path: str, settings: type[BaseModel], named: bool) -> Iterator[str]:
    shown = f"{path}.NAME" if named else path
    if not issubclass(settings, Kind):
        yield from _sections(shown, settings)
        return
    for kind, part in all_kinds(path).items():
        if part.__module__.startswith("twin."):
            yield from _sections(shown, part, kind)


def key_meanings(settings: type[BaseModel]) -> dict[str, str]:
    """The docstring under each key. Pydantic can collect these, but then does so at the start of every command."""
    meanings = {}
    for base in reversed(settings.__mro__[: settings.__mro__.index(BaseModel)]):
        (definition,) = ast.parse(getsource(base)).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                    meanings[key] = text
    return meanings


def _row(key: str, field: FieldInfo, meaning: str) -> str:
    value = None if field.is_required() else to_jsonable_python(field.get_default(call_default_factory=True))
    default = "" if field.is_required() else "none" if value is None else f"`{json.dumps(value)}`"
    bounds = [
        f"{sign} {_bound(getattr(rule, name))}"
        for rule in field.metadata
        for name, sign in _BOUNDS.items()
        if getattr(rule, name, None) is not None
    ]
    cells = [f"`{key}`", ", ".join([_type(field.rebuild_annotation()), *bounds]), default, _one_line(meaning)]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _bound(value: float) -> str:
    return f"{value:,}" if isinstance(value, int) else f"{value:,.12g}"


def _type(annotation: object) -> str:
    origin, inner = get_origin(annotation), [each for each in get_args(annotation) if each is not type(None)]
    if origin is Annotated:
        # A fault's range, which may be given as one number.
        if get_origin(inner[0]) is tuple and any(isinstance(each, BeforeValidator) for each in inner):
            return f"{_type(get_args(inner[0])[0])}, or [low, high]"
        return _type(inner[0])
    if origin is Literal:
        return " or ".join(f"`{json.dumps(choice)}`" for choice in inner)
    if origin in (Union, types.UnionType):
        return " or ".join(dict.fromkeys(map(_type, inner)))
    if origin in (list, tuple):
        length = "" if origin is list or ... in inner else f"{len(inner)} "
        item, of, rest = _type(inner[0]).partition(" of ")
        return f"list of {length}{item}s{of}{rest}"
    return _TYPES.get(annotation, "table")


def _one_line(text: str | None) -> str:
    return " ".join((text or "").split())


if __name__ == "__main__":
    print(reference(), end="")
