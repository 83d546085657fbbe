"""Reading scenario files, following `extends`, and applying overrides."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

from twin.formatting import flatten
from twin.models.errors import InputError, suggest
from twin.scenario.origins import Author, Origin, is_preset, next_layer, scaled_machine
from twin.scenarios import BUNDLED_FOLDER, bundled_names

MOST_BYTES = 2**22
MOST_KEYS = 4096
MOST_FILES = 64
"""In all that one scenario extends. A file counts each time that it is named."""
MOST_NESTING = 16
ORIGINS = ("published", "derived", "fitted", "assumed", "given")
_NAMED_TABLES = ("faults", "blocks")
_PRESETS = BUNDLED_FOLDER.resolve()

Tree = dict[str, Any]


class Located(str):
    """Text from a file. If it turns out to name another file, that is looked for beside this one."""

    folder: Path

    def absolute(self) -> str:
        return str(self.folder / _expanded(self))


def locate(name: str | Path, folder: Path, avoid: Path | None = None) -> Path:
    """A file beside `folder` or a bundled name; a bare name means the bundled one where there is one."""
    bundled, own = BUNDLED_FOLDER / f"{str(name).lower()}.toml", folder / _expanded(name)
    try:
        bare = isinstance(name, str) and not name.startswith(".") and not Path(name).is_absolute()
        candidates = [bundled] if bare else []
        for path in (*candidates, own, Path(f"{own}.toml")):
            if path.is_file() and path.resolve() != avoid:
                return path.resolve()
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot look for the scenario '{str(name)[:200]}': {error}. Check the path."
        ) from None
    place = f"{avoid}: extends = " if avoid else ""
    raise InputError(
        f"{place}'{name}' is neither a file nor a bundled scenario. {suggest(str(name), bundled_names())}"
    )


def read(path: Path) -> tuple[Tree, dict[str, str]]:
    """A file's values on top of all that it extends, and the origin of each."""
    return _read(path, (), count())


def _read(
    path: Path, descendants: tuple[Path, ...], files_read: Iterator[int]
) -> tuple[Tree, dict[str, str]]:
    if path in descendants or next(files_read) > MOST_FILES:
        names = [each.name for each in (*descendants, path)]
        chain = " -> ".join(names if len(names) <= 6 else [*names[:3], "...", *names[-2:]])
        raise InputError(
            f"extends: {chain} is a circle, or leads through more than {MOST_FILES} files. Cut it short."
        )
    parsed = _parse(path)
    _check_size(parsed, str(path), count())
    listed: object = next((parsed.pop(key) for key in list(parsed) if key.lower() == "origins"), {})
    own = _tidied(parsed, path)
    parents = own.pop("extends", [])
    parents = [parents] if isinstance(parents, str) else parents
    if not (isinstance(parents, list) and all(isinstance(parent, str) for parent in parents)):
        raise InputError(
            f"{path}: extends = {parents!r}: give a scenario's name in quotes, or a list of them."
        )
    values: Tree = {}
    origins: dict[str, str] = {}
    for parent in parents:
        inherited = _read(locate(str(parent), path.parent, path), (*descendants, path), files_read)
        values, origins = merged(values, origins, *inherited)
    # What a parent says of itself need not be true of this file.
    values.pop("description", None)
    origins.pop("description", None)
    stated = _checked_origins(listed, path)
    complete = not parents and "format" in stated
    author: Author = "preset" if path.is_relative_to(_PRESETS) else "listing" if complete else "user"
    layer, texts = next_layer(origins), dict.fromkeys(flatten(own), f"given: {path.name}") | stated
    own_origins: dict[str, str] = {key: Origin.of(text, author, layer) for key, text in texts.items()}
    return merged(values, origins, own, own_origins)


def merged(
    values: Tree, origins: dict[str, str], newer: Tree, newer_origins: dict[str, str], prefix: str = ""
) -> tuple[Tree, dict[str, str]]:
    """A table that names another `kind` replaces the inherited one; any other adds to it."""
    result = dict(values)
    older, machine = values.get("machine"), newer.get("machine")
    by_user = not all(is_preset(text) for key, text in newer_origins.items() if key.startswith("machine."))
    if by_user and isinstance(older, dict) and isinstance(machine, dict):
        for key, scaled, origin in scaled_machine(older, machine):
            result["machine"] = result["machine"] | {key: scaled}
            origins = origins | {f"machine.{key}": origin}
    for key, value in newer.items():
        old = result.get(key)
        if isinstance(old, dict):
            if isinstance(value, dict) and value.get("kind", old.get("kind")) == old.get("kind"):
                value, origins = merged(old, origins, value, {}, f"{prefix}{key}.")
            else:
                origins = {
                    name: origin for name, origin in origins.items() if not name.startswith(f"{prefix}{key}.")
                }
        result[key] = value
    return result, (origins | newer_origins if newer_origins else origins)


def nested(overrides: Mapping[str, object]) -> Tree:
    """Dotted keys as tables. Under `expect`, the rest is one key of the summary."""
    tree: Tree = {}
    for dotted, value in overrides.items():
        *tables, key = (part.strip() for part in dotted.split("."))
        branch: Tree = {key: value}
        for table in reversed(tables):
            branch = {table: branch}
        _check_size(branch, f"--set {dotted[:80]}", count())
        _add(tree, _tidied(branch, Path.cwd() / "--set"))
    return tree


def as_loaded(dotted: str) -> str:
    """A dotted key as the loader spells it."""
    parts = [part.strip() for part in dotted.split(".")]
    return ".".join(_folded(part, parts[:depth]) for depth, part in enumerate(parts))


def parse_assignments(assignments: Iterable[str]) -> Tree:
    """The `KEY=VALUE` words of a command line."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (equals and key.strip() and value.strip()):
            raise InputError(f"--set {assignment}: write it as KEY=VALUE, such as beam.tune=0.23.")
        overrides[as_loaded(key)] = parse_value(value)
    return overrides


def parse_value(text: str) -> object:
    """A TOML value. Text needs no quotes."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()


def _expanded(name: str | Path) -> str:
    # Unlike Path's method, this leaves a name such as ~draft.toml alone.
    return os.path.expanduser(name)  # noqa: PTH111


def _add(tree: Tree, branch: Tree) -> None:
    for key, value in branch.items():
        if isinstance(value, dict) and isinstance(tree.get(key), dict):
            _add(tree[key], value)
        else:
            tree[key] = value


def _parse(path: Path) -> Tree:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(
            f"{path} is larger than a scenario may be ({MOST_BYTES >> 20} MiB). Is it the right file?"
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8 text. Save the file as UTF-8.") from None
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        place = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(place[1]) - 1] if place else ""
        raise InputError(
            f"{path} is not valid TOML: {error}{f' in {line[:120]!r}' if line else ''}. Write `key = value`, with "
            "plain spaces, straight quotes around text, a point in decimals and # before comments."
        ) from None


def _check_size(value: object, place: str, keys: Iterator[int], depth: int = 0) -> None:
    if depth > MOST_NESTING:
        raise InputError(f"{place}: tables or lists are nested more than {MOST_NESTING} deep. Flatten them.")
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        if isinstance(value, dict) and next(keys) >= MOST_KEYS:
            raise InputError(f"{place} has more than {MOST_KEYS} keys. Is it the right file?")
        _check_size(item, place, keys, depth + 1)


def _folded(key: str, tables: Sequence[str]) -> str:
    """Keys below those of a table keep their case, as they may be a user's own, such as a module's parameters."""
    is_in_named_table = len(tables) == 2 and tables[0].lower() in _NAMED_TABLES
    return key.lower() if len(tables) < 2 or is_in_named_table else key


def _tidied(value: Any, path: Path, tables: tuple[str, ...] = ()) -> Any:
    """Names of tables, keys and kinds in lower case, and text that remembers where it stood."""
    if isinstance(value, Mapping):
        table = {_folded(key, tables): _tidied(item, path, (*tables, key)) for key, item in value.items()}
        if len(table) < len(value):
            raise InputError(
                f"{path}: two of the keys {', '.join(value)} differ only in letter case. Keep one."
            )
        if isinstance(table.get("kind"), str):
            table["kind"] = table["kind"].strip().lower()
        return table
    if isinstance(value, list | tuple):
        return [_tidied(item, path, (*tables, "")) for item in value]
    if isinstance(value, str | Path):
        text = Located(value)
        if "\0" in text:
            raise InputError(f"{path}: {text[:80]!r} holds a zero byte. Take it out.")
        text.folder = path.parent
        return text
    return _tidied(value.tolist(), path, tables) if hasattr(value, "tolist") else value


def _checked_origins(stated: object, path: Path) -> dict[str, str]:
    origins = flatten(stated) if isinstance(stated, dict) else {"": stated}
    for key, origin in origins.items():
        if not isinstance(origin, str) or origin.partition(":")[0].strip().lower() not in ORIGINS:
            raise InputError(
                f"{path}: origins.{key} = {origin!r}: start it with one of {', '.join(ORIGINS)}."
            )
    return {key: str(origin) for key, origin in flatten(nested(origins)).items()}
