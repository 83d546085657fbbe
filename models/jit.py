"""Numba as this project uses it: strict floating point, no GIL, and the project's disk cache."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import types
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher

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
    layouts = [(each.__module__, each._fields) for each in names.values() if hasattr(each, "_fields")]
    digest = hashlib.sha256(repr((source, origins, layouts)).encode()).hexdigest()[:24]
    # Cached machine code is linked by name, so each variant needs its own.
    unique = f"{name}_{digest}"
    namespace = {**names, "__name__": __name__}
    exec(compile(source.replace(f"def {name}(", f"def {unique}("), f"<{digest}>", "exec"), namespace)
    dispatcher = decorate(namespace[unique])
    if cacheable:
        dispatcher.enable_caching()
    return cast(Callable[..., Any], dispatcher)


def is_compiled(function: object) -> bool:
    return isinstance(function, Dispatcher)


class _Compiled(CPUDispatcher):  # type: ignore[misc]
    def enable_caching(self) -> None:
        # Where no cache folder can be made, each process compiles for itself.
        with suppress(OSError):
            self._cache = CodeCache(self.py_func, self.targetoptions)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self._callee)

    @cached_property
    def _callee(self) -> Any:
        """What other compiled code calls. An entry from Python takes as long to compile as most functions."""
        callee = _Compiled(self.py_func, targetoptions=self.targetoptions | {"no_cpython_wrapper": True})
        if isinstance(self._cache, CodeCache):
            callee.enable_caching()
        return callee


def _compile(function: Function, **options: bool) -> Function:
    strict = {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = _Compiled(function, targetoptions=strict | options)
    if Path(function.__code__.co_filename).is_file():
        dispatcher.enable_caching()
    return cast(Function, dispatcher)
