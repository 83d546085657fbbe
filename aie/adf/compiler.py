"""Calls clang, keeps what it builds in the cache, and turns its errors into one message."""

import hashlib
import json
import os
import platform
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from filelock import FileLock

from twin.models import tools
from twin.models.activity import busy
from twin.models.cache import cache_folder
from twin.models.errors import InputError

PACKAGE = Path(__file__).parent
# Kernels cast arrays to vectors, and their sums must not be fused. Many are meant to loop for ever.
LANGUAGE = (
    "-std=c++20",
    "-ffp-contract=off",
    "-fno-strict-aliasing",
    "-fwrapv",
    "-fno-finite-loops",
    "-fno-math-errno",
    "-fno-delete-null-pointer-checks",
    "-Wno-everything",
    "-U_FORTIFY_SOURCE",
    "-fno-stack-protector",
    "-D__AIESIM__",
    "-D__AIE_ARCH__=10",
    "-D__AIEARCH__=10",
    "-D__KINGFISHER_TWIN__",
)
KERNEL = (
    *LANGUAGE,
    "-O2",
    "-fPIC",
    "-fno-exceptions",
    "-fno-threadsafe-statics",
    "-fno-c++-static-destructors",
)
HOST = (*LANGUAGE, "-O0", "-fno-pic")
# With the C++ library inside, it does not matter which one Python has already loaded.
SHARED_LIBRARY = ("-fPIC", "-shared", "-static-libstdc++", "-Wl,--exclude-libs,ALL", "-Wl,-Bsymbolic")
# AMD's headers that designs include by name. Ours are all included before a file's first line, so these are empty.
_OTHER_HEADERS = (
    "aie_api/aie_adf.hpp",
    "aie_api/utils.hpp",
    "aie_api/operators.hpp",
    "aie_api/vector.hpp",
    "aie_api/accum.hpp",
    "aie_api/aie_types.hpp",
    "aie_api/types.hpp",
    "aie_api/tile.hpp",
    "aie_api/adf/stream.hpp",
    "aie_api/adf/window.hpp",
    "adf/stream/types.h",
    "adf/stream/streams.h",
    "adf/window/types.h",
    "adf/window/window.h",
    "adf/intrinsics.h",
    "adf/new_frontend/types.h",
    "adf/new_frontend/adf.h",
    "adf/io_buffer/io_buffer_types.h",
    "cardano.h",
    "adf/io_buffer/io_buffer.h",
    "adf/io_buffer/io_buffer_extents.h",
    "adf/x86sim/streamApi.h",
    "adf/x86sim/x86simDebug.h",
    "adf/adf_api/AIERuntimeControl.h",
)
_UNKNOWN_NAME = re.compile("undeclared identifier|no (member|template|type) named|unknown type name")
_PLACE = re.compile(r"^(.+?):(\d+):\d+: (?:fatal )?(error|note): (.*)$", re.MULTILINE)


def _digest(parts: Iterable[str | bytes]) -> str:
    digests = (
        hashlib.sha256(part if isinstance(part, bytes) else os.fsencode(part)).digest() for part in parts
    )
    return hashlib.sha256(b"".join(digests)).hexdigest()[:32]


@cache
def digest_of(*patterns: str) -> str:
    """Of the files of this package that a build depends on."""
    return _digest(path.read_bytes() for pattern in patterns for path in sorted(PACKAGE.glob(pattern)))


@cache
def processor() -> str:
    """Code that is built for this computer's processor must not be found by another that shares the cache."""
    flags = re.search(r"^flags.*$", Path("/proc/cpuinfo").read_text(encoding="utf-8"), re.MULTILINE)
    return flags[0] if flags else ""


@cache
def _compiler() -> tools.Tool:
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        raise InputError(f"C++ firmware runs only on Linux on x86-64, and this is {platform.platform()}.")
    return tools.require("clang")


def clang(arguments: Sequence[str | Path], folder: Path, check: bool = True) -> str:
    """Runs the compiler in a folder, and returns its messages."""
    result = _compiler().run(["-fno-color-diagnostics", *arguments], folder)
    if result.returncode and check:
        raise InputError(_explained(result.stderr))
    return result.stderr


def _explained(messages: str) -> str:
    """The first error, at the line of the user's own that led to it."""
    places = _PLACE.findall(messages)
    errors = [number for number, place in enumerate(places) if place[2] == "error"]
    if not errors:
        if missing := re.search(r"undefined (?:reference to [`']|symbol: )([^'\n]+)", messages):
            return (
                f"'{missing[1]}' is used, but no source file defines it. Define it in the file that uses it."
            )
        return f"The C++ compiler failed:\n{messages[-2000:]}"
    own = places[errors[0] : errors[1] if errors[1:] else None]
    file, line, _, _ = next((place for place in own if is_users(place[0])), own[0])
    reason = own[0][3]
    if _UNKNOWN_NAME.search(reason):
        remedy = "If this is a name of AMD's, the twin's headers lack it. A macro can be defined with -D."
    elif reason.endswith("file not found"):
        remedy = "Add its folder with -I."
    else:
        remedy = "Mend it there; if Vitis accepts it, the twin's headers lack this form."
    return f"{file}, line {line}: {reason.rstrip('.')}. {remedy}"


def is_users(file: str) -> bool:
    """Whether a source file is the project's, and neither ours nor the compiler's."""
    foreign = (str(cache_folder("adf")), str(_compiler().path.parent.parent / "lib"), "/usr/include")
    file = os.path.normpath(file)
    return file.startswith("/") and not file.startswith(foreign) and "/sysroot/" not in file


def built(recipe: Sequence[str], make: Callable[[Path], object]) -> Path:
    """The folder that `make` fills, from the cache if neither the recipe nor a file that it read has changed.

    `make` names the files that it read by leaving a Makefile rule in `sources.d`.
    The folder appears whole or not at all.
    """
    root = cache_folder("adf")
    key = _digest([str(_compiler().path), _compiler().version, *recipe])
    listing = root / f"{key}.json"

    def folder_for(sources: list[str]) -> Path:
        return root / _digest([key, *(Path(source).read_bytes() for source in sources)])

    with FileLock(root / f"{key}.lock"):
        try:
            if (folder := folder_for(json.loads(listing.read_bytes()))).is_dir():
                return folder
        except (OSError, ValueError):
            pass
        while True:
            with tempfile.TemporaryDirectory(prefix="partial-", dir=root) as scratch:
                (partial := Path(scratch) / "build").mkdir()
                started_ns = time.time_ns()
                with busy("compiling the C++"):
                    make(partial)
                sources = sources_of(partial)
                folder = folder_for(sources)
                # A file that was saved meanwhile may not be the one that was compiled.
                if not any(
                    started_ns < Path(source).stat().st_mtime_ns <= time.time_ns() for source in sources
                ):
                    if not folder.exists():
                        partial.rename(folder)
                    listing.write_text(json.dumps(sources), encoding="utf-8")
                    return folder


def sources_of(build: Path) -> list[str]:
    """The user's files that went into a folder of `built`."""
    if not (rule := build / "sources.d").exists():
        return []
    words = re.findall(r"(?:\\[ #]|[^\s])+", os.fsdecode(rule.read_bytes()).replace("\\\n", " "))[1:]
    return [name for word in words if is_users(name := re.sub(r"\\([ #])|\$(\$)", r"\1\2", word))]


@cache
def headers() -> Path:
    """A copy of our headers whose path and dates change only with their contents, as precompiled ones need."""

    def make(folder: Path) -> None:
        shutil.copytree(PACKAGE / "include", folder / "include")
        for name in _OTHER_HEADERS:
            (folder / "include" / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / "include" / name).touch()

    return built([digest_of("include/**/*.h*"), *_OTHER_HEADERS], make) / "include"


def prelude(name: str, flags: Sequence[str]) -> list[str | Path]:
    """The arguments that compile a file after the precompiled twin/`name`.hpp."""
    source = headers() / "twin" / f"{name}.hpp"
    arguments = [
        *flags,
        "-fpch-instantiate-templates",
        "-c",
        "-x",
        "c++-header",
        str(source),
        "-o",
        "prelude.pch",
    ]
    folder = built(arguments, lambda folder: clang(arguments, folder))
    # Templates that are never used may then hold names that we lack.
    return [*flags, "-include-pch", folder / "prelude.pch", "-I", headers(), "-fdelayed-template-parsing"]


@cache
def runtime_library() -> Path:
    source = PACKAGE / "runtime" / "runtime.cpp"
    flags = ["-std=c++20", "-O2", "-fvisibility=hidden", "-w", *SHARED_LIBRARY]
    recipe = [digest_of("runtime/*pp"), *flags]
    return built(recipe, lambda folder: clang([*flags, source, "-o", "runtime.so"], folder)) / "runtime.so"
