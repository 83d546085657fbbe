"""A design in Verilog: what to compile, everything that it reads, and a copy that any tool can take."""

import hashlib
import re
import tempfile
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

from twin.models.cache import cache_folder
from twin.models.errors import InputError

RTL_FOLDER = Path(str(files("twin.rtl")))
BENCH_FOLDER = RTL_FOLDER / "bench"
OURS = "ours"
"""In a staged copy, the paths of bundled and generated files start with this."""
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class NativeVhdl(NamedTuple):
    """An entity that GHDL simulates beside the Verilog, which has a proxy in its place."""

    proxy: str
    command: tuple[str, ...]
    folder: Path


@dataclass(frozen=True)
class Design:
    """What to compile. The bundled modules that it uses, and does not define itself, are added.

    Example:
        Design("my_top", (Path("my_top.v"), Path("fir.v")), parameters={"TAPS": 9})

    Values of parameters and defines are Verilog text or numbers.
    """

    top: str
    sources: tuple[Path, ...] = ()
    parameters: Mapping[str, int | str] = field(default_factory=dict)
    defines: Mapping[str, int | str] = field(default_factory=dict)
    includes: tuple[Path, ...] = ()
    data: tuple[Path, ...] = ()
    """Other files that its behaviour depends on, such as those of memories."""
    folder: Path | None = None
    """Where $readmemh looks. Only a user's HDL has one."""
    needs_glbl: bool = False
    native: tuple[NativeVhdl, ...] = ()

    def include_folders(self) -> list[Path]:
        own = [source.parent for source in self.sources if not is_ours(source)]
        return list(dict.fromkeys([*self.includes, *own, RTL_FOLDER, BENCH_FOLDER]))


def merged(top: Design, parts: Iterable[Design]) -> Design:
    """One design of all these sources. Those of the top come last, and see the others' macros."""
    for part in reversed(list(parts)):
        top = replace(
            top,
            sources=tuple(dict.fromkeys([*part.sources, *top.sources])),
            defines={**part.defines, **top.defines},
            includes=part.includes + top.includes,
            data=part.data + top.data,
            folder=part.folder or top.folder,
            needs_glbl=part.needs_glbl or top.needs_glbl,
            native=part.native + top.native,
        )
    return top


def bundled_sources() -> tuple[Path, ...]:
    """Every synthesizable module that comes with the twin."""
    return tuple(sorted(RTL_FOLDER.glob("*.v")))


def completed(design: Design) -> Design:
    """The design with every bundled module that it may need in front of its own sources."""
    available = dict(_bundled_modules())
    wanted = re.findall(r"\bkf_\w+", " ".join(map(str, [design.top, *design.defines.values()])))
    for source in design.sources:
        defined, used = _kf_names(read(source))
        wanted += used
        for name in defined:
            available.pop(name, None)
    needed = []
    while wanted:
        if path := available.pop(wanted.pop(), None):
            needed.append(path)
            wanted += _kf_names(read(path))[1]
    return replace(design, sources=(*sorted(needed), *design.sources))


def fingerprint(design: Design) -> str:
    """Of everything that a completed design reads. It is the same in any folder."""
    read_files = (*design.sources, *included_files(design.sources, design.include_folders()), *design.data)
    contents = [_content_digest(read(path)) for path in read_files]
    return digest(contents, design.top, sorted(design.parameters.items()), sorted(design.defines.items()))


def included_files(sources: Iterable[Path], folders: list[Path]) -> list[Path]:
    """Also those in branches that the macros switch off, and those that a macro names."""
    found: dict[Path, None] = {}
    waiting = list(sources)
    while waiting:
        source = waiting.pop()
        for name in _include_names(read(source)):
            for path in (folder / name for folder in (source.parent, *folders)):
                if path not in found and is_file(path):
                    found[path] = None
                    waiting.append(path)
    return list(found)


class Staged(NamedTuple):
    """A design under plain relative names, since the tools stumble over quotes, spaces and accents."""

    sources: dict[str, Path]
    folders: dict[str, Path]

    def flags(self, design: Design) -> list[str]:
        defines = [f"-D{name}={value}" for name, value in design.defines.items()]
        return [*(f"-I{name}" for name in self.folders), *defines]

    def translated(self, text: str) -> str:
        """A tool's words, with the paths that the user knows."""

        def original(found: re.Match[str]) -> str:
            if found[1] in self.folders:
                return f"{self.folders[found[1]]}/{found[2]}"
            return str(self.sources.get(f"{found[1]}/{found[2]}", found[0]))

        return re.sub(rf"(?:\./)?\b((?:{OURS}_)?(?:source|folder)\d+)/([\w.-]*\w)", original, text)


def staged_names(design: Design) -> Staged:
    def prefix(path: Path) -> str:
        return f"{OURS}_" if is_ours(path) else ""

    plain = re.compile(r"[^A-Za-z0-9_.-]")
    return Staged(
        {
            f"{prefix(path)}source{n}/{plain.sub('_', path.name)}": path
            for n, path in enumerate(design.sources)
        },
        {f"{prefix(path)}folder{n}": path for n, path in enumerate(design.include_folders())},
    )


def stage(design: Design, scratch: Path, zero_memories: bool = False) -> Staged:
    """Copy a completed design into `scratch`. The copy keeps every line's number."""
    staged = staged_names(design)
    for name, folder in staged.folders.items():
        (scratch / name).symlink_to(folder.absolute(), target_is_directory=True)
    for path in included_files(design.sources, design.include_folders()):
        if path.read_bytes().startswith(BOM_UTF8):
            raise InputError(
                f"{path}: an included file starts with a byte order mark, which the simulators cannot read. "
                "Save it as UTF-8 without one."
            )
    for name, path in staged.sources.items():
        (scratch / name).parent.mkdir()
        if is_ours(path) and (path.suffix == ".sv" or not _is_generated(path)):
            (scratch / name).write_bytes(read(path))
        else:
            from twin.cosim.verilog import adapted  # a loop of bundled cores needs no parser

            (scratch / name).write_bytes(adapted(path, name, design, zero_memories))
    return staged


def read(path: Path) -> bytes:
    return _read_bundled(path) if path.parent in (RTL_FOLDER, BENCH_FOLDER) else _read(path)


def code_of(text: bytes) -> str:
    """Verilog without its comments. Only ASCII names are looked for in it, so any encoding will do."""
    return _COMMENT.sub(lambda found: found[1] or " ", text.decode("latin-1"))


def is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except (OSError, ValueError):  # a string of the HDL that no file could be named
        return False


@lru_cache(maxsize=4096)
def is_ours(path: Path) -> bool:
    """Whether a file or a folder is bundled or generated."""
    bundled = (RTL_FOLDER, BENCH_FOLDER)
    return path in bundled or (path.parent in bundled and path.suffix != "") or _is_generated(path)


def _is_generated(path: Path) -> bool:
    return path.parent.parent == cache_folder("generated")


def keep_generated(name: str, text: str) -> Path:
    """Store generated HDL in the cache, under a path that depends on its content alone."""
    folder = cache_folder("generated") / digest(text)
    if not (folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(text.encode())
        Path(draft.name).replace(folder / name)
    return folder / name


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def _read(path: Path) -> bytes:
    try:
        text = path.read_bytes()
    except OSError as error:
        raise InputError(f"The HDL source {path} cannot be read: {error.strerror}.") from None
    if text.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) and path.suffix.lower().startswith((".v", ".sv")):
        raise InputError(f"{path} is saved as UTF-16, which the simulators cannot read. Save it as UTF-8.")
    return text.removeprefix(BOM_UTF8)


_read_bundled = cache(_read)


@cache
def _bundled_modules() -> dict[str, Path]:
    return {path.stem: path for folder in (RTL_FOLDER, BENCH_FOLDER) for path in folder.glob("kf_*v")}


@lru_cache(maxsize=256)
def _kf_names(text: bytes) -> tuple[list[str], list[str]]:
    """Those that a file defines, and those that it mentions."""
    code = code_of(text)
    return re.findall(r"\bmodule\s+(kf_\w+)", code), list(set(re.findall(r"\bkf_\w+", code)))


@lru_cache(maxsize=256)
def _include_names(text: bytes) -> list[str]:
    names = re.findall(r'`(?:include\s*|define\s+\w+\s+)["<]([^">\n]+)', code_of(text))
    return [name.encode("latin-1").decode(errors="surrogateescape") for name in names]


@lru_cache(maxsize=256)
def _content_digest(text: bytes) -> bytes:
    return hashlib.sha256(text).digest()
