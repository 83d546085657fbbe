"""Sends and receives a vector of any length over any kind of link, with the stop signal (thesis 4.3.5).

A stream marks its last word with TLAST. A cascade or a buffer carries one more vector for the signal.
"""

from collections.abc import Callable, Iterator
from functools import partial

from twin.aie.hardware import BITS, VECTOR_BITS, WIDE_WORD_BITS, WORD_BITS, DataType
from twin.aie.program import Program
from twin.aie.vectors import Link, Port, Vector

Source = Callable[[int, int], Vector]
"""Gives `count` elements from `start` on."""
_REGISTER_BITS = 1024


def padded(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def spans(count: int, size: int) -> list[tuple[int, int]]:
    """The start and the length of each piece."""
    return [(start, min(size, count - start)) for start in range(0, count, size)]


def vector_lanes(dtype: DataType) -> int:
    return VECTOR_BITS // BITS[dtype]


def zero_filled(k: Program, x: Vector, lanes: int) -> Vector:
    if len(x) == lanes:
        return x
    zeros = k.constant([0] * (lanes - len(x)), x.dtype)
    return Vector(x.cells + zeros.cells, x.dtype, x.ready, x.ready_as_accumulator, x.ready_as_factor)


def held(register: Vector) -> Source:
    return lambda start, count: register[start : start + count]


def read_pieces(k: Program, port: Port, count: int) -> Iterator[tuple[int, Vector]]:
    """The start and the values of each 128-bit stream access or cascade entry."""
    pieces = spans(
        count, WIDE_WORD_BITS // BITS[port.dtype] if port.link == "stream" else port.token_elements
    )
    in_registers = count * BITS[port.dtype] <= _REGISTER_BITS
    for index in range(len(pieces)) if in_registers else k.loop(len(pieces)):
        start, size = pieces[index]
        yield start, k.read(port, padded(size, port.token_elements))[:size]


def receive(
    k: Program, name: str, link: Link, count: int, dtype: DataType = "float32", keep: range | None = None
) -> Source:
    """Declares an input and takes one message from it. Of a stream, only the elements in `keep` are stored."""
    signalled = k.repeat == "until_stop"
    keep = range(count) if keep is None else keep
    lanes = vector_lanes(dtype)
    if link == "buffer":
        source: Source = partial(k.load, k.buffer_in(name, padded(count, lanes) + signalled * lanes, dtype))
    else:
        port = k.stream_in(name, dtype) if link == "stream" else k.cascade_in(name, dtype, lanes)
        if count * BITS[dtype] <= _REGISTER_BITS:
            source = held(k.join(*(piece for _, piece in read_pieces(k, port, count))))
        else:
            first = keep.start // lanes * lanes
            memory = k.memory(name, padded(keep.stop - first, lanes), dtype)
            for start, piece in read_pieces(k, port, count):
                if first <= start < keep.stop:
                    k.store(memory, start - first, piece)

            def source(start: int, size: int) -> Vector:
                return k.load(memory, start - first, size)

        if signalled and link == "cascade":
            k.read(port)
    if signalled:
        k.stop_on(name)
    return source


class Sender:
    """Declares an output, and sends one message of `count` elements as they are `put`."""

    def __init__(
        self,
        k: Program,
        name: str,
        link: Link,
        count: int,
        dtype: DataType = "float32",
        signalled: bool = True,
    ) -> None:
        self._k, self._count, self._sent = k, count, 0
        self._signalled = signalled and k.repeat == "until_stop"
        self._waiting: list[Vector] = []
        self._unit = self._multiple = lanes = vector_lanes(dtype)
        if link == "buffer":
            k.buffer_out(name, padded(count, lanes) + self._signalled * lanes, dtype)
        elif link == "cascade":
            k.cascade_out(name, dtype, lanes)
        else:
            k.stream_out(name, dtype)
            self._unit, self._multiple = WIDE_WORD_BITS // BITS[dtype], WORD_BITS // BITS[dtype]
        self._port = k.ports[name]

    def put(self, x: Vector) -> None:
        self._waiting.append(x)
        waiting = sum(map(len, self._waiting))
        complete = self._sent + waiting == self._count
        if waiting < self._unit and not complete:
            return
        whole = self._k.join(*self._waiting)
        usable = waiting if complete else waiting - waiting % self._unit
        self._waiting = [whole[usable:]] if usable < waiting else []
        for start, size in spans(usable, self._unit):
            self._send(whole[start : start + size], complete and start + size == usable)

    def _send(self, x: Vector, final: bool) -> None:
        k, port, size = self._k, self._port, len(x)
        x = zero_filled(k, x, padded(size, self._multiple))
        signal = k.constant([0] * self._unit, port.dtype) if final and self._signalled else None
        if port.region:
            k.store(port.region, self._sent, x)
            if signal:
                k.store(port.region, self._sent + len(x), signal)
        else:
            k.write(port, x, stop=bool(signal) and port.link == "stream")
            if signal and port.link == "cascade":
                k.write(port, signal, stop=True)
        self._sent += size
