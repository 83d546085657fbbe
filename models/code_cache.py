"""Numba's disk cache, keyed by content so that it is never stale, and safe to share between processes."""

import hashlib
import importlib
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba import types
from numba.core import caching
from numba.core.runtime import rtsys

from twin.models.cache import cache_folder

_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


@cache
def source_digest(path: Path) -> str:
    """A hash of a file and of all that it imports from this package or from its own folder.

    Numba watches a function's own file only, so it would run stale code after a callee changed.
    """
    files, waiting = set(), [path]
    while waiting:
        file = waiting.pop()
        if file not in files:
            files.add(file)
            waiting += _imported_files(file)
    return hashlib.sha256(b"".join(sorted(_read(file)[0] for file in files))).hexdigest()[:24]


@cache
def _read(path: Path) -> tuple[bytes, str]:
    source = path.read_bytes()
    return hashlib.sha256(source).digest(), source.decode(errors="replace")


@cache
def _imported_files(path: Path) -> list[Path]:
    found = []
    for package, names, module in _IMPORT.findall(_read(path)[1]):
        place = _place_of(module or package, path.parent)
        found.append(Path(f"{place}.py"))
        if place.is_dir():
            found += [place / f"{name}.py" for name in re.findall(r"\w+", names)]
    return [file for file in found if file.is_file()]


@cache
def _place_of(module: str, neighbourhood: Path) -> Path:
    """A package's folder, or a module's file without its suffix."""
    parts = module.split(".")
    if parts[0] != "twin":
        own_package = parts[0] in ("", neighbourhood.name)
        return neighbourhood.joinpath(*parts[own_package:])
    # In a checkout the mapped folders lie beside `twin`; once installed, inside it.
    root = Path(__file__).parents[1]
    mapped = root.joinpath(*parts[1:2]).is_dir() or root.name == "twin"
    return root.joinpath(*parts[mapped:])


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file = file
        self._digest = file.strip("<>") if file.startswith("<") else source_digest(Path(file))
        self._line = function.__code__.co_firstlineno

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> "_Locator":
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(cache_folder("kernels") / self._digest)

    def get_source_stamp(self) -> str:
        return self._digest

    def get_disambiguator(self) -> str:
        return str(self._line)


class _CacheImplementation(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Files(caching.IndexDataCacheFile):  # type: ignore[misc]
    """A file for each signature, named by its key.

    Numba's own index holds the types of all signatures. It cannot be read once the module of one of them is
    gone, and two processes that add to it at once can swap their code.
    """

    def save(self, key: str, data: Any) -> None:
        self._save_data(self._name(key), data)

    def load(self, key: str) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return self._load_data(self._name(key))

    def _name(self, key: str) -> str:
        return f"{Path(self._index_name).stem}.{key}.nbc"


class CodeCache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImplementation

    def __init__(self, function: Callable[..., Any], options: dict[str, Any]) -> None:
        super().__init__(function)
        self._options = sorted(options.items())
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = _Files(self._cache_path, self._impl.filename_base, stamp)
        self.origin = (function.__module__, function.__qualname__, stamp)
        """Cached code imports its module by name, so the same file under another name is another function."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        # Numba would first load its whole compiler, and SciPy with it. Finished code needs only these symbols.
        rtsys.initialize(target_context)
        importlib.import_module("numba.cpython.hashing")
        return self._load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        # A full disk costs the next run its head start, and this run nothing.
        with suppress(OSError):
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> str:
        _, *target_and_code = super()._index_key(sig, codegen)
        kinds = [_described(kind) for kind in sig]
        key = (numba.__version__, self.origin, self._options, kinds, target_and_code)
        return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _described(kind: types.Type) -> object:
    """A type's name, with the module and fields that it leaves out for a named tuple."""
    if isinstance(kind, types.BaseNamedTuple):
        return kind.name, kind.instance_class.__module__, kind.fields, *map(_described, kind)
    return list(map(_described, kind)) if isinstance(kind, types.BaseTuple) else kind.name
