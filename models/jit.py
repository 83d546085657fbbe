"""Numba as this project uses it: strict floating point, and a disk cache that is never stale."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching

from twin.models.cache import cache_folder

Function = TypeVar("Function", bound=Callable[..., Any])

_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, which spares it all reference counting."""
    return _compile(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A small `kernel` that is folded into its callers."""
    return _compile(function, _nrt=False, forceinline=True)


def compiled(function: Function) -> Function:
    """Compile a function that may make arrays."""
    return _compile(function)


def threaded(function: Function) -> Function:
    """Compile a function whose `numba.prange` loops run on all cores."""
    return _compile(function, parallel=True)


def generated(source: str, name: str, names: dict[str, Any], decorate: Any = kernel) -> Callable[..., Any]:
    """Compile function `name` from generated source that uses `names`. It is cached if all of those are."""
    functions = [each for each in names.values() if is_compiled(each)]
    cacheable = all(isinstance(each._cache, _Cache) and not each.py_func.__closure__ for each in functions)
    origins = [
        (each.__qualname__, each._cache._impl.locator.get_source_stamp()) for each in functions if cacheable
    ]
    layouts = [getattr(each, "_fields", None) for each in names.values()]
    digest = hashlib.sha256(repr((source, origins, layouts)).encode()).hexdigest()[:24]
    # Cached machine code is linked by name, so each variant needs its own.
    unique = f"{name}_{digest}"
    namespace = {**names, "__name__": __name__}
    exec(compile(source.replace(f"def {name}(", f"def {unique}("), f"<{digest}>", "exec"), namespace)
    dispatcher = decorate(namespace[unique])
    if cacheable and is_compiled(dispatcher):
        dispatcher._cache = _Cache(namespace[unique])
    return cast(Callable[..., Any], dispatcher)


def is_compiled(function: object) -> bool:
    return isinstance(function, numba.core.dispatcher.Dispatcher)


def _compile(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if is_compiled(dispatcher) and Path(function.__code__.co_filename).is_file():
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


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
    modules = []
    for package, names, module in _IMPORT.findall(_read(path)[1]):
        modules += [module or package, *(f"{package}.{name}" for name in re.findall(r"\w+", names))]
    found = (_module_file(module, path.parent) for module in modules)
    return [file for file in found if file.is_file()]


def _module_file(module: str, neighbourhood: Path) -> Path:
    parts = module.split(".")
    if parts[0] != "twin":
        own_package = parts[0] in ("", neighbourhood.name)
        return Path(f"{neighbourhood.joinpath(*parts[own_package:])}.py")
    # In a checkout the mapped folders lie beside `twin`; once installed, inside it.
    root = Path(__file__).parents[1]
    mapped = root.joinpath(*parts[1:2]).is_dir() or root.name == "twin"
    return Path(f"{root.joinpath(*parts[mapped:])}.py")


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


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _CacheImplementation
