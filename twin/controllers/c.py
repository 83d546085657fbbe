"""A controller in C, as `twin export --target c` writes one."""

import ctypes
import hashlib
import tempfile
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.models.block import Block, Word
from twin.models.cache import cache_folder
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.native import call_c
from twin.models.network import Floats
from twin.models.part import Controller, Setup, register
from twin.models.settings import FileName
from twin.models.simd import aligned_zeros
from twin.models.timing import server
from twin.models.words import FULL_SCALE, vector

_FLAGS = ("-x", "c", "-std=c11", "-O2", "-ffp-contract=off", "-fPIC", "-shared", "-nostdlib++")
_NAMES = ("controller_reset", "controller_step", "controller_sizes")


@register("controller", "c")
class CController(Controller):
    """One C file, as `twin export --target c` writes it. It runs inside the twin's process, like a plugin."""

    source: FileName
    """It defines `controller_reset`, `controller_step` and `controller_sizes`."""
    latency_cycles: int = Field(ge=1, le=10**9)
    """Of the fabric's clock, from a sample to its action. The twin does not time C, so give what you measure."""
    interval_cycles: int = Field(1, ge=1, le=10**9)
    """The least from one sample to the next."""
    capacity: int = Field(64, ge=1, le=10**6)
    """Samples that it holds before it pushes back."""
    outputs: int = Field(1, ge=1, le=65_536)
    """Values in an action."""
    action_mode: Literal["direct", "amplitude_frequency"] = "direct"
    """As for `mlp`."""
    gain: float = Field(1.0, ge=-1e6, le=1e6)
    """Multiplies the action."""

    @property
    def actions(self) -> int:
        return self.outputs

    def build(self, setup: Setup) -> list[Block]:
        try:
            library = _library(Path(self.source).read_bytes(), self.source)
        except OSError as error:
            raise InputError(
                f"controller.source = '{self.source}': {error.strerror or error}. Check it."
            ) from None
        state_bytes, inputs, outputs = (ctypes.c_uint * 3).in_dll(library, "controller_sizes")
        if outputs != self.outputs:
            raise InputError(
                f"controller.outputs = {self.outputs}, but {self.source} gives {outputs}. Set it to that."
            )
        memory = aligned_zeros(state_bytes, np.uint8)
        library.controller_reset(ctypes.c_void_p(memory.ctypes.data))
        address = ctypes.cast(library.controller_step, ctypes.c_void_p).value or 0
        sample, action = np.zeros(inputs, np.float32), np.zeros(outputs, np.float32)
        state = _Call(address, memory, sample, action, np.float32(self.gain))
        stage = server(
            "controller", setup.fabric_clock, self.latency_cycles, self.interval_cycles, self.capacity
        )
        takes, gives = vector("sample", FULL_SCALE, inputs), vector("action", FULL_SCALE, outputs)
        block = Block("controller", [stage], _step, state, takes=takes, gives=gives)
        note = (
            f"The twin does not time C. It takes controller.latency_cycles = {self.latency_cycles} on trust."
        )
        block.outcome = lambda: {"firmware": {"notes": [note]}}
        return [block]


@cache
def _library(code: bytes, name: str) -> ctypes.CDLL:
    path = cache_folder("builds") / f"c-{hashlib.sha256(repr((code, _FLAGS)).encode()).hexdigest()[:24]}.so"
    if not path.exists():
        # The other controllers start without the installer of tools.
        from twin.models.tools import require

        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            # Compiled apart from its neighbours, so that the cache knows all that it depends on.
            source, built = Path(folder) / "controller.c", Path(folder) / "controller.so"
            source.write_bytes(code)
            done = require("clang").run([*_FLAGS, source.name, "-o", built.name, "-lm"], Path(folder))
            if done.returncode:
                raise InputError(f"controller.source = '{name}' does not compile:\n{done.stderr[:2000]}")
            built.replace(path)
    library = ctypes.CDLL(str(path))
    if lacking := [each for each in _NAMES if not hasattr(library, each)]:
        raise InputError(
            f"controller.source = '{name}' does not define {lacking[0]}. Start from `twin export`'s file."
        )
    return library


class _Call(NamedTuple):
    address: int
    memory: NDArray[np.uint8]
    sample: Floats
    action: Floats
    gain: np.float32


@inlined
def _step(call: _Call, turn: int, x: Word, y: Word) -> None:
    for index in range(len(call.sample)):
        call.sample[index] = x[index]
    call_c(call.address, (call.memory, call.sample, call.action))
    for index in range(len(call.action)):
        y[index] = call.action[index] * call.gain
