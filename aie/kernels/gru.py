"""The kernels of a GRU, after Sapkas's design. All run for ever, and talk by streams.

For each gate, one tile multiplies the input, one multiplies the state, and a third adds the two.
Each does so for a group of rows. Barriers keep reads apart from writes, as that design's do.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from twin.aie.hardware import FLOAT_LANES, Hardware
from twin.aie.kernels.activations import Method, activate
from twin.aie.kernels.dense import by_columns, by_rows, column_order, pad_to
from twin.aie.kernels.links import Sender, Source, padded, read_pieces, receive, spans
from twin.aie.program import Program
from twin.aie.vectors import Port, Vector
from twin.models.network import Activation, Floats

Reset = Literal["none", "before", "after"]
_ROW_LANES = 4
"""The published row design multiplies four lanes at a time, the width of a stream access."""
_BARRIER_CYCLES = 4
"""Its scheduling pragmas have the argument 2, and each unit costs two empty bundles."""


@dataclass(frozen=True)
class GruKernels:
    inputs: int
    hidden: int
    in_rows: bool
    method: Method
    keeps_state: bool
    hardware: Hardware

    def arrange(self, weights: Floats) -> Floats:
        """A group's rows, in the order in which its product kernel reads them."""
        return pad_to(weights, 1, _ROW_LANES).ravel() if self.in_rows else column_order(weights, 1)

    def input_product(self, rows: int) -> Program:
        k = Program("forever", self.hardware)
        x = receive(k, "x", "stream", self.inputs)
        k.barrier(_BARRIER_CYCLES)
        self._send(k, self._products(k, x, rows, self.inputs))
        k.barrier(_BARRIER_CYCLES)
        return k

    def state_product(self, rows: int, reset: Reset) -> Program:
        """Works on the previous state, and then waits for the new one."""
        k = Program("forever", self.hardware)
        state = k.memory("state", self.hidden)
        x: Source = partial(k.load, state)
        if reset == "before":
            gate = receive(k, "r", "stream", self.hidden)
            k.barrier(_BARRIER_CYCLES)
            gated = k.memory("gated state", self.hidden)
            for start, size in spans(self.hidden, self._lanes):
                k.store(gated, start, k.fpmul(gate(start, size), x(start, size)))
            x = partial(k.load, gated)
        products = self._products(k, x, rows, self.hidden)
        self._send(k, self._reset_after(k, list(products), rows) if reset == "after" else products)
        k.barrier(_BARRIER_CYCLES)
        for start, piece in read_pieces(k, k.stream_in("h"), self.hidden):
            k.store(state, start, piece)
        k.barrier(_BARRIER_CYCLES)
        return k

    def _reset_after(self, k: Program, products: list[Vector], rows: int) -> Iterator[Vector]:
        bias, numbers = k.parameter("bias", rows), k.parameter("rows", rows, "int32")
        sums = [
            k.fpadd(product, k.load(bias, *span))
            for product, span in zip(products, self._pieces(rows), strict=True)
        ]
        k.barrier(_BARRIER_CYCLES)
        gate = k.memory("reset", self.hidden)
        for start, piece in read_pieces(k, k.stream_in("r"), self.hidden):
            k.store(gate, start, piece)
        for total, span in zip(sums, self._pieces(rows), strict=True):
            yield k.fpmul(total, k.look_up(gate, k.load(numbers, *span)))

    def adder(self, rows: int, activation: Activation | None) -> Program:
        """With an activation it sends packets of a row number and values. Without, it streams the sums."""
        k = Program("forever", self.hardware)
        bias, ports, out = (
            k.parameter("bias", rows),
            (k.stream_in("wx"), k.stream_in("uh")),
            k.stream_out("out"),
        )
        numbers = k.parameter("rows", rows, "int32") if activation else None
        for start, size in self._pieces(rows):
            total, number = k.load(bias, start, size), numbers and k.load(numbers, start, 1)
            for port in ports:
                total = k.fpadd(total, k.join(k.read(port, size)))
            k.barrier(_BARRIER_CYCLES)
            if activation and number:
                (total,) = activate(k, [total], activation, self.method)
                k.barrier()
                k.write_header(out)
                k.write(out, number)
            k.write(out, k.join(total), last=bool(activation))
        return k

    def aggregator(self, count: int, size: int) -> Program:
        """Takes `count` packets of `size` values in any order, then sends the whole vector."""
        k = Program("forever", self.hardware)
        packets, vector = k.stream_in("packets"), k.memory("vector", count * size)
        for _ in k.loop(count, pipelined=False):
            k.read(packets)
            number = k.read(packets)
            k.store_at(vector, number, k.read(packets, size))
        out, pieces = k.stream_out("out"), spans(self.hidden, 1 if self.in_rows else _ROW_LANES)
        for index in k.loop(len(pieces)):
            k.write(out, k.load(vector, *pieces[index]))
        k.barrier(_BARRIER_CYCLES)
        return k

    def update(self) -> Program:
        k = Program("forever", self.hardware)
        ports, pieces = (k.stream_in("z"), k.stream_in("c")), spans(self.hidden, _ROW_LANES)
        k.barrier(_BARRIER_CYCLES)
        pairs = [[k.read(port, pieces[index][1]) for port in ports] for index in k.loop(len(pieces))]
        states = self._blend(k, [z for z, _ in pairs], [c for _, c in pairs])
        k.barrier(_BARRIER_CYCLES)
        out = k.stream_out("h")
        for index in k.loop(len(pieces)):
            k.write(out, states[index])
        return k

    def fabric(self, groups: int) -> Program:
        """The hybrid's logic: it gathers each gate's sums, applies the activations and keeps the state."""
        k = Program("forever", self.hardware, in_fabric=True)

        def gate(name: str, activation: Activation) -> list[Vector]:
            ports: list[Port] = [k.stream_in(f"{name}{group}") for group in range(groups)]
            return activate(k, [k.read(port, FLOAT_LANES) for port in ports], activation, self.method)

        def send(name: str, vectors: list[Vector]) -> None:
            sender = Sender(k, name, "stream", self.hidden)
            for vector, (_, size) in zip(vectors, spans(self.hidden, FLOAT_LANES), strict=True):
                sender.put(vector[:size])

        reset, update = gate("r", "sigmoid"), gate("z", "sigmoid")
        send("r", reset)
        send("h", self._blend(k, update, gate("c", "tanh")))
        return k

    def _blend(self, k: Program, updates: list[Vector], candidates: list[Vector]) -> list[Vector]:
        lanes = len(updates[0])
        state = k.memory("state", padded(self.hidden, lanes))
        old = [k.load(state, index * lanes, len(z)) for index, z in enumerate(updates)]
        faded, taken = (candidates, old) if self.keeps_state else (old, candidates)
        complements = [k.fpsub(k.constant(1), z) for z in updates]
        states = list(map(k.fpmac, list(map(k.fpmul, complements, faded)), updates, taken))
        for index, vector in enumerate(states):
            k.store(state, index * lanes, vector)
        return states

    @property
    def _lanes(self) -> int:
        return _ROW_LANES if self.in_rows else FLOAT_LANES

    def _pieces(self, rows: int) -> list[tuple[int, int]]:
        """What is computed, and sent, at once."""
        return spans(rows, 1 if self.in_rows else FLOAT_LANES)

    def _products(self, k: Program, x: Source, rows: int, columns: int) -> Iterator[Vector]:
        if self.in_rows:
            weights = k.parameter("weights", rows * padded(columns, _ROW_LANES))
            passes = by_rows(k, x, weights, (rows, columns), 1, _ROW_LANES)
        else:
            weights = k.parameter("weights", rows * columns)
            passes = by_columns(k, x, weights, lambda _, lanes: k.constant([0] * lanes), (rows, columns), 1)
        return (product for each in passes for product in each)

    def _send(self, k: Program, vectors: Iterator[Vector]) -> None:
        out = k.stream_out("out")
        for vector in vectors:
            k.write(out, k.join(vector))
