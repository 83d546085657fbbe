"""Waveform files. The simulators write VCD, which becomes FST, the compressed format of GTKWave and Surfer."""

import os
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from twin.cosim.build import Simulator
from twin.models.cache import cache_folder
from twin.models.errors import InputError
from twin.output import replacing

KEPT_FILES = 100
_FEMTOSECONDS = -15


def kept(
    name: str, write: Callable[[Simulator, Path], object], simulators: Iterable[Simulator]
) -> Path | None:
    """An FST file in the cache, from the first simulator with which `write` makes a VCD file that shows anything."""
    folder = cache_folder("waveforms")
    with suppress(FileNotFoundError):  # another process is clearing up too
        for old in sorted(folder.iterdir(), key=os.path.getmtime, reverse=True)[KEPT_FILES:]:
            old.unlink()
    for simulator in simulators:
        # Icarus may not know the language.
        with tempfile.TemporaryDirectory() as scratch, suppress(InputError):
            vcd, fst = Path(scratch, "waves.vcd"), folder / f"{name}-{uuid.uuid4().hex[:12]}.fst"
            write(simulator, vcd)
            if vcd.exists() and convert(vcd, fst):
                return fst
            fst.unlink(missing_ok=True)
    return None


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """Yield the name of a VCD file, which becomes `path` once it is whole: as FST if that ends in .fst."""
    with replacing(path) as partial:
        if path.suffix.lower() != ".fst":
            yield partial
            return
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            yield Path(scratch, "waves.vcd")
            convert(Path(scratch, "waves.vcd"), partial)


def convert(vcd: Path, fst: Path) -> bool:
    """Write a bench's VCD file as FST. Returns whether it holds any time at all."""
    from pylibfst import ffi, lib  # type: ignore[import-untyped,unused-ignore]

    writer, has_time = lib.fstWriterCreate(os.fsencode(fst), 1), False
    if writer == ffi.NULL:
        raise InputError(f"Cannot write {fst}. Free space or write elsewhere.")
    lib.fstWriterSetTimescale(writer, _FEMTOSECONDS)
    signals: dict[bytes, tuple[int, int]] = {}  # FST's handle and the width, by VCD's code
    try:
        with vcd.open("rb") as lines:
            for words in map(bytes.split, lines):
                first = words[0] if words else b"$"
                if first == b"$scope":
                    lib.fstWriterSetScope(writer, lib.FST_ST_VCD_MODULE, words[2], ffi.NULL)
                elif first == b"$upscope":
                    lib.fstWriterSetUpscope(writer)
                elif first == b"$var" and words[1] not in (b"real", b"string") and int(words[2]):
                    _, _, width, code, *name, _ = words
                    bits, alias = int(width), signals[code][0] if code in signals else 0
                    handle = lib.fstWriterCreateVar(
                        writer, lib.FST_VT_VCD_WIRE, lib.FST_VD_IMPLICIT, bits, b" ".join(name), alias
                    )
                    signals[code] = handle, bits
                elif first.startswith(b"#") and first[1:].isdigit():
                    lib.fstWriterEmitTimeChange(writer, int(first[1:]))
                    has_time = True
                elif has_time and not first.startswith(b"$"):
                    value, code = (first[1:], words[1]) if len(words) == 2 else (first[:1], first[1:])
                    if code in signals:
                        handle, bits = signals[code]
                        padding = value[:1] if value[:1] in b"xz" else b"0"
                        lib.fstWriterEmitValueChange(writer, handle, value.rjust(bits, padding))
    finally:
        lib.fstWriterClose(writer)
    return has_time
