"""Numba as this project uses it: strict floating point, no GIL, and the project's disk cache."""

import hashlib
import linecache
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from numba.core import event
from numba.extending import is_jitted

from twin.models.activity import activities
from twin.models.code_cache import find_entry
from twin.models.numba_internals import dispatcher

Kernel = Callable[..., Any]
Function = TypeVar("Function", bound=Kernel)

# An option that is left out is inherited from whichever caller happens to be compiled first.
_STRICT = {
    "nopython": True,
    "nogil": True,
    "error_model": "numpy",
    "fastmath": False,
    "no_cfunc_wrapper": True,
}


def kernel(function: Function) -> Function:
    """Compile a function that allocates nothing, which spares it all reference counting.

    Example:
        @kernel
        def step(state, turn, x, y):
            y[0] = state.gain * x[0]

    The machine code is kept on disk, and is compiled again when the function or anything that it uses changes.
    """
    return _compile(function, _nrt=False)


def inlined(function: Function) -> Function:
    """A small `kernel` that is folded into its callers."""
    return _compile(function, _nrt=False, forceinline=True)


def compiled(function: Function) -> Function:
    """Compile a function that may make arrays."""
    return _compile(function, _nrt=True)


def threaded(function: Function) -> Function:
    """Compile a function whose `numba.prange` loops run on all cores."""
    return _compile(function, _nrt=True, parallel=True)


def generated(
    source: str, name: str, names: Mapping[str, object], decorate: Callable[[Kernel], Kernel] = kernel
) -> Kernel:
    """Compile function `name` from generated source that uses `names`. `inspect.getsource` shows it again."""
    file = f"<{name} {hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    namespace = {**names, "__name__": __name__}
    exec(compile(source, file, "exec"), namespace)
    return decorate(cast(Kernel, namespace[name]))


def is_compiled(function: object) -> bool:
    return bool(is_jitted(function))


def _compile(function: Function, **options: bool) -> Function:
    return cast(Function, dispatcher(function, _STRICT | options, find_entry))


class _Compilations(event.Listener):  # type: ignore[misc]
    """Tells those who wait why nothing is counted. Code that comes from the cache raises no event."""

    _DOING = "compiling, which is needed only once"

    def on_start(self, _: object) -> None:
        activities.append(self._DOING)

    def on_end(self, _: object) -> None:
        activities.remove(self._DOING)


event.register("numba:compile", _Compilations())
