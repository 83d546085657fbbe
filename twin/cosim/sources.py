"""Finds every file that a user's HDL reads: sources from folders, patterns and lists, includes and memory files."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from twin.cosim.design import (
    BENCH_FOLDER,
    Design,
    code_of,
    digest,
    fingerprint,
    included_files,
    is_file,
    read,
)
from twin.models.errors import InputError, suggest
from twin.models.hdl import HdlModule
from twin.scenario import RingScenario, Scenario

VERILOG_SUFFIXES, VHDL_SUFFIXES = (".v", ".sv"), (".vhd", ".vhdl")
MEMORY_SUFFIXES = (".hex", ".mem", ".vmem", ".mif", ".coe", ".dat", ".data", ".bin")
MOST_FILES = 50_000
_VERILOG_UNIT = re.compile(r"\b(?:module|macromodule|package|interface|primitive)\s+(?:automatic\s+)?(\w+)")
_VHDL_UNIT = re.compile(r"\b(?:entity|package|context|configuration)\s+(\w+)\s+(?:is|of)\b")
_VHDL_BODY = re.compile(r"\b(?:architecture\s+\w+\s+of|package\s+body)\s+(\w+)\s+is\b")
_VHDL_COMMENT = re.compile(r"""('"'|"[^"\n]*")|--[^\n]*|/\*.*?\*/""", re.DOTALL)
_OPENS_FILES = re.compile(r"\$readmem|\$fopen|file_open|\bopen\s+read_mode|\btext\s+is\b", re.IGNORECASE)


class SourceFile(NamedTuple):
    path: Path
    library: str
    entry: str
    """The text of the scenario that led to it."""
    is_optional: bool
    """It was not named itself, so it is taken only if the design needs it."""

    @property
    def is_vhdl(self) -> bool:
        return self.path.suffix.lower() in VHDL_SUFFIXES


@dataclass
class Sources:
    """What a module of the scenario stands on."""

    files: list[SourceFile] = field(default_factory=list)
    includes: list[Path] = field(default_factory=list)
    defines: dict[str, int | str] = field(default_factory=dict)
    data: list[Path] = field(default_factory=list)
    folder: Path = Path()
    """Where the simulator runs, and so where $readmemh looks."""

    @property
    def vhdl(self) -> list[SourceFile]:
        return [each for each in self.files if each.is_vhdl]

    def design(self, top: str) -> Design:
        """The Verilog alone. The VHDL counts for its hash."""
        verilog = tuple(dict.fromkeys(each.path for each in self.files if not each.is_vhdl))
        data = (*(each.path for each in self.vhdl), *self.data)
        return Design(top, verilog, {}, self.defines, tuple(self.includes), data, self.folder)


def hdl_digest(scenario: Scenario) -> str:
    """Changes with anything that the scenario's own HDL reads, and with a core's model. "" if it has no such HDL."""
    modules = modules_of(scenario)
    designs = [fingerprint(gathered(module, key).design(module.top)) for key, module in modules.items()]
    models = [Path(model) for module in modules.values() if (model := getattr(module, "model", None))]
    return digest(designs, [path.read_bytes() for path in models if is_file(path)]) if modules else ""


def modules_of(scenario: Scenario) -> dict[str, HdlModule]:
    """The scenario's own modules, by the keys of their tables."""
    if not isinstance(scenario, RingScenario):
        return {}
    tables: dict[str, object] = {"controller": scenario.controller, "rtl.top": scenario.rtl.top}
    tables |= {f"rtl.replace.{name}": module for name, module in scenario.rtl.replace.items()}
    return {key: table for key, table in tables.items() if isinstance(table, HdlModule)}


def gathered(module: HdlModule, key: str) -> Sources:
    """`key` is the module's table, for messages."""
    found = Sources(defines=dict(module.defines))
    for folder in map(Path, module.includes):
        if not folder.is_dir():
            raise InputError(
                f"{key}.includes: '{folder}' does not exist. Paths count from the scenario's folder."
            )
        found.includes.append(folder)
    for entry in module.sources:
        _expand(found, entry, f"{key}.sources", module.library, is_optional=False)
    for library, entries in module.libraries.items():
        for entry in entries:
            _expand(found, entry, f"{key}.libraries.{library}", library, is_optional=True)
    found.files = _needed(found, module.top, key)
    libraries = {each.library.lower() for each in found.files}
    if "unisim" not in libraries and any("unisim" in names_in(each).mentioned for each in found.vhdl):
        found.files.insert(0, SourceFile(BENCH_FOLDER / "vcomponents.vhd", "unisim", "", False))
    first = Path(module.sources[0])
    holder = next((each for each in found.files if module.top.lower() in names_in(each).defined), None)
    found.folder = first.parent if is_file(first) or not holder else holder.path.parent
    found.data += _data_files(
        found, [str(value) for value in (*module.parameters.values(), *found.defines.values())]
    )
    return found


class Names(NamedTuple):
    """Of one file, in lower case."""

    defined: frozenset[str]
    completed: frozenset[str]
    """The entities and packages whose bodies it holds."""
    mentioned: frozenset[str]
    strings: tuple[str, ...]
    opens_files: bool


def names_in(file: SourceFile) -> Names:
    return _names(read(file.path), file.is_vhdl)


def vhdl_code_of(text: bytes) -> str:
    """Without its comments, but with every line in its place."""
    return _VHDL_COMMENT.sub(
        lambda found: found[1] or re.sub(r"[^\n]", " ", found[0]), text.decode("latin-1")
    )


@lru_cache(maxsize=MOST_FILES)
def _names(text: bytes, is_vhdl: bool) -> Names:
    code = vhdl_code_of(text) if is_vhdl else code_of(text)
    strings = tuple(dict.fromkeys(re.findall(r'"([^"\n]{1,1000})"', code)))
    words = re.sub(r'"[^"\n]*"', " ", code).lower()
    return Names(
        frozenset((_VHDL_UNIT if is_vhdl else _VERILOG_UNIT).findall(words)),
        frozenset(_VHDL_BODY.findall(words) if is_vhdl else ()),
        frozenset(re.findall(r"\w+", words)),
        tuple(each.encode("latin-1").decode(errors="surrogateescape") for each in strings),
        bool(_OPENS_FILES.search(code)),
    )


def _expand(found: Sources, entry: str, key: str, library: str, is_optional: bool) -> None:
    path = Path(entry)
    if is_file(path):
        _add(found, SourceFile(path, library, entry, is_optional), key, ())
        return
    if path.is_dir():
        matches = _limited(path.rglob("*"), key, entry)
        paths = [each for each in matches if each.suffix.lower() in VERILOG_SUFFIXES + VHDL_SUFFIXES]
        found.includes += dict.fromkeys(
            each.parent for each in matches if each.suffix.lower() in (".vh", ".svh")
        )
    else:
        root = next(parent for parent in path.absolute().parents if parent.is_dir())
        pattern = str(path.absolute().relative_to(root))
        if not re.search(r"[*?\[]", pattern):
            raise InputError(f"{key}: '{entry}' does not exist. Paths count from the scenario's folder.")
        paths = _limited(root.glob(re.sub(r"\*\*(?=[^/])", "**/*", pattern)), key, entry)
    if not paths:
        raise InputError(f"{key}: '{entry}' holds no HDL file. Paths count from the scenario's folder.")
    for each in paths:
        _add(found, SourceFile(each, library, entry, True), key, ())


def _limited(paths: Iterable[Path], key: str, entry: str) -> list[Path]:
    found = []
    for count, path in enumerate(paths):
        if count == MOST_FILES:
            raise InputError(
                f"{key}: '{entry}' holds more than {MOST_FILES:,} files. Name a smaller part of it."
            )
        if is_file(path):
            found.append(path)
    return sorted(found)


def _add(found: Sources, file: SourceFile, key: str, lists: tuple[Path, ...]) -> None:
    """`lists` are those that led here."""
    path = file.path
    if not is_file(path):
        raise InputError(
            f"{key}: '{path}', which {lists[-1]} names, does not exist. Paths count from that file."
        )
    if path.suffix.lower() not in (".f", ".core"):
        found.files.append(file)
        return
    if path.resolve() in lists:
        raise InputError(f"{key}: {path} includes itself. Remove that line.")
    members = _file_list(found, path, key) if path.suffix.lower() == ".f" else _fusesoc_core(found, path, key)
    for member, library in members:
        listed = SourceFile(member, library or file.library, file.entry, True)
        # A listed file of macros defines nothing by which it could be asked for.
        if is_file(member) and not listed.is_vhdl and not names_in(listed).defined:
            listed = listed._replace(is_optional=False)
        _add(found, listed, key, (*lists, path.resolve()))


def _file_list(found: Sources, path: Path, key: str) -> Iterator[tuple[Path, str]]:
    """As simulators read them, with paths that count from the list."""
    text = re.sub(r"(^|\s)(//|#)[^\r\n]*", "", read(path).decode(errors="surrogateescape"))
    text = os.path.expandvars(re.sub(r"\$\((\w+)\)", r"${\1}", text)).replace("\\", "/")
    try:
        words = iter(shlex.split(text))
    except ValueError as error:
        raise InputError(f"{key}: {path} cannot be read as a file list: {error}.") from None
    for word in words:
        if word.startswith(("+incdir+", "-I")):
            folders = word.removeprefix("+incdir+").removeprefix("-I") or next(words, "")
            found.includes += [path.parent / folder for folder in folders.split("+") if folder]
        elif word.startswith(("+define+", "-D")):
            for macro in filter(None, word.removeprefix("+define+").removeprefix("-D").split("+")):
                found.defines.setdefault(macro.partition("=")[0], macro.partition("=")[2] or 1)
        elif word == "-y":
            folder = path.parent / next(words, "")
            yield from (
                (each, "") for each in sorted(folder.glob("*")) if each.suffix.lower() in VERILOG_SUFFIXES
            )
        elif word in ("-f", "-F", "-v"):
            yield path.parent / next(words, ""), ""
        elif not word.startswith(("-", "+")):
            yield path.parent / word, ""


def _fusesoc_core(found: Sources, path: Path, key: str) -> Iterator[tuple[Path, str]]:
    """The files of its default target. The cores that it depends on are listed beside it in the scenario."""
    import yaml

    try:
        core = yaml.safe_load(read(path).partition(b"\n")[2])
        filesets = core["filesets"]
        chosen = core.get("targets", {}).get("default", {}).get("filesets", filesets)
        for fileset in (filesets[name] for name in filter(None, map(_unflagged, chosen))):
            for item in fileset.get("files", ()):
                ((name, own),) = (item if isinstance(item, Mapping) else {item: {}}).items()
                attributes, member = {**fileset, **own}, path.parent / _unflagged(name)
                if attributes.get("is_include_file"):
                    found.includes.append(path.parent / attributes.get("include_path", member.parent))
                elif member.suffix.lower() in VERILOG_SUFFIXES + VHDL_SUFFIXES:
                    yield member, attributes.get("logical_name", "")
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{key}: {path} is no FuseSoC core of format CAPI2 ({error}).") from None


def _unflagged(text: str) -> str:
    """Of "flag ? (name)", with no flag set."""
    condition = re.fullmatch(r"\s*(!?)\s*\w+\s*\?\s*\((.*)\)\s*", text)
    return text if not condition else condition[2].strip() if condition[1] else ""


def _needed(found: Sources, top: str, key: str) -> list[SourceFile]:
    """The named files, and those of the others that define what is mentioned. Each follows what it needs."""
    unique: dict[tuple[Path, str], SourceFile] = {}
    for file in found.files:
        unique.setdefault((file.path, file.library), file)
    files = list(unique.values())
    if files and not any(each.is_optional for each in files):
        return files
    holders: dict[str, list[SourceFile]] = {}
    for file in files:
        names = names_in(file)
        for name in names.defined | names.completed:
            holders.setdefault(name, []).append(file)
    needed: dict[SourceFile, None] = {}
    seen: set[SourceFile] = set()

    def take(file: SourceFile) -> None:
        if file not in seen:
            seen.add(file)
            words = set(names_in(file).mentioned)
            for header in [] if file.is_vhdl else included_files([file.path], found.includes):
                words |= _names(read(header), False).mentioned
            for name in sorted(words & holders.keys()):
                for other in _chosen(name, holders[name], key):
                    if other.is_optional:
                        take(other)
            needed[file] = None

    named = [each for each in files if not each.is_optional]
    for file in [*named, *_chosen(top.lower(), holders.get(top.lower(), []), key)]:
        take(file)
    if not needed:
        raise missing_top(top, holders, key)
    return list(needed)


def missing_top(top: str, modules: Collection[str], key: str) -> InputError:
    remedy = suggest(top, modules) if modules else "They define none at all. Check `sources`."
    return InputError(f"{key}.top: the sources have no module '{top}'. {remedy}")


def _chosen(name: str, holders: list[SourceFile], key: str) -> Iterator[SourceFile]:
    """In each library, the first entry of the scenario that has the unit decides."""
    first: dict[str, SourceFile] = {}
    for file in holders:
        holds_only_a_body = name not in names_in(file).defined
        earlier = file if holds_only_a_body else first.setdefault(file.library if file.is_vhdl else "", file)
        if earlier is file:
            yield file
        elif earlier.entry == file.entry and read(earlier.path) != read(file.path):
            raise InputError(
                f"{key}: '{name}' is defined both in {earlier.path} and in {file.path}. List the right one first."
            )


def _data_files(found: Sources, values: list[str]) -> list[Path]:
    """Every file that a string names. Where names may be computed, also the memory files near such places."""
    verilog = [each.path for each in found.files if not each.is_vhdl]
    headers = included_files(verilog, [*found.includes, *(path.parent for path in verilog)])
    names = [*map(names_in, found.files), *(_names(read(path), False) for path in headers)]
    if not any(each.opens_files for each in names):
        return []
    strings = [*(text for each in names for text in each.strings), *(value.strip('"') for value in values)]
    named = [found.folder / text for text in strings if text.strip("./ ") and "\0" not in text]
    suffixes = {*MEMORY_SUFFIXES, *(Path(text).suffix.lower() for text in strings if "%" in text)} - {""}
    folders = {found.folder, *(path for each in named for path in (each, each.parent) if os.path.isdir(path))}  # noqa: PTH112
    near = [path for folder in folders for path in folder.iterdir() if path.suffix.lower() in suffixes]
    return sorted(filter(is_file, {*named, *near}))
