"""Numba as this project uses it: strict floating point, no GIL, and the project's disk cache."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from twin.models.code_cache import CodeCache

Function = TypeVar("Function", bound=Callable[..., Any])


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
    cacheable = all(isinstance(each._cache, CodeCache) and not each.py_func.__closure__ for each in functions)
    origins = [each._cache.origin for each in functions if cacheable]
    layouts = [getattr(each, "_fields", None) for each in names.values()]
    digest = hashlib.sha256(repr((source, origins, layouts)).encode()).hexdigest()[:24]
    # Cached machine code is linked by name, so each variant needs its own.
    unique = f"{name}_{digest}"
    namespace = {**names, "__name__": __name__}
    exec(compile(source.replace(f"def {name}(", f"def {unique}("), f"<{digest}>", "exec"), namespace)
    dispatcher = decorate(namespace[unique])
    if cacheable and is_compiled(dispatcher):
        dispatcher._cache = CodeCache(namespace[unique])
    return cast(Callable[..., Any], dispatcher)


def is_compiled(function: object) -> bool:
    return isinstance(function, numba.core.dispatcher.Dispatcher)


def _compile(function: Function, **options: bool) -> Function:
    dispatcher = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)(function)
    if is_compiled(dispatcher) and Path(function.__code__.co_filename).is_file():
        dispatcher._cache = CodeCache(function)
    return cast(Function, dispatcher)
