"""The kernels around a controller: shift register, filters, and exploration noise (thesis 4.3.4, 4.3.6)."""

from functools import partial

from twin.aie.hardware import FLOAT_LANES, VC1902, Hardware
from twin.aie.kernels.dense import reduce_lanes
from twin.aie.kernels.links import Sender, padded, receive, spans
from twin.aie.program import Program
from twin.aie.vectors import Link, Region, Vector

DRAWS = 16


class _History:
    """The latest samples of a stream, newest first."""

    def __init__(self, k: Program, length: int) -> None:
        self._k = k
        self._memory = k.memory("history", padded(length, FLOAT_LANES))
        self._port = k.stream_in("in")
        k.stop_on("in")

    def shift(self) -> list[Vector]:
        """Takes a sample. Each vector gets the oldest lane of the one before it (thesis, figure 4.9)."""
        k, vectors = self._k, []
        entering = k.read(self._port)
        for start, _ in spans(self._memory.size, FLOAT_LANES):
            old = k.load(self._memory, start)
            vectors.append(k.shift_in(old, entering))
            k.store(self._memory, start, vectors[-1])
            if start + FLOAT_LANES < self._memory.size:
                entering = k.extract(old, FLOAT_LANES - 1)
        return vectors


def shift_register(length: int, link: Link, hardware: Hardware = VC1902) -> Program:
    """A sample in, the latest `length` out."""
    k = Program("until_stop", hardware)
    history = _History(k, length)
    sender = Sender(k, "out", link, length)
    for vector, (_, size) in zip(history.shift(), spans(length, FLOAT_LANES), strict=True):
        sender.put(vector[:size])
    return k


def _filtered(k: Program, history: list[Vector], coefficients: Region, start: int) -> Vector:
    total = k.constant(0)
    for index, vector in enumerate(history):
        total = k.fpmac(total, k.load(coefficients, start + index * FLOAT_LANES), vector)
    return k.extract(reduce_lanes([total], k.fpadd)[0])


def fir(taps: int, decimation: int = 1, hardware: Hardware = VC1902) -> Program:
    """Filters once for every `decimation` samples. Its parameter `coefficients` is padded to eights."""
    k = Program("until_stop", hardware)
    history = _History(k, taps)
    coefficients = k.parameter("coefficients", padded(taps, FLOAT_LANES))
    for _ in k.loop(decimation, pipelined=False):
        vectors = history.shift()
    k.write(k.stream_out("out"), _filtered(k, vectors, coefficients, 0), stop=True)
    return k


def interpolator(taps: int, factor: int, hardware: Hardware = VC1902) -> Program:
    """A polyphase filter. `coefficients` has a row for each phase p: taps p, p + factor, ..., padded to eights."""
    k = Program("until_stop", hardware)
    length = padded(-(-taps // factor), FLOAT_LANES)
    history = _History(k, length)
    coefficients = k.parameter("coefficients", factor * length)
    vectors, port = history.shift(), k.stream_out("out")
    for phase in k.loop(factor):
        k.write(port, _filtered(k, vectors, coefficients, phase * length), stop=phase == factor - 1)
    return k


def explorer(
    observations: int, actions: int, link: Link, forwarded: bool, hardware: Hardware = VC1902
) -> Program:
    """The policy's last kernel. It takes the observation, padded to eights, and the network's output.
    An observation that is not `forwarded` comes in a buffer of its own.

    For each action it sums 16 uniform draws into a noise of unit variance. It sends output + sigma x
    noise on `action`, then the observation, the output and the noise on `record`.
    """
    k = Program("until_stop", hardware)
    carried = padded(observations, FLOAT_LANES) * forwarded
    own = None if forwarded else partial(k.load, k.buffer_in("observation", observations))
    message = receive(k, "in", link, carried + actions)
    draws, sigma = k.stream_in("draws"), k.parameter("sigma", padded(actions, FLOAT_LANES))
    action = Sender(k, "action", "stream", actions)
    record = Sender(k, "record", "stream", observations + 2 * actions)
    noises = []
    for index in range(actions):
        total = k.constant(0)
        for _ in k.loop(DRAWS):
            total = k.fpadd(total, k.join(k.read(draws)))
        centred = k.fpsub(total, k.constant(DRAWS / 2))
        noises.append(k.fpmul(centred, k.constant((12 / DRAWS) ** 0.5)))
        action.put(k.fpmac(message(carried + index, 1), k.load(sigma, index, 1), noises[-1]))
    for start, size in spans(observations, FLOAT_LANES):
        record.put((own or message)(start, size))
    for start, size in spans(actions, FLOAT_LANES):
        record.put(message(carried + start, size))
    for noise in noises:
        record.put(noise)
    return k


def dot_product(length: int, hardware: Hardware = VC1902) -> Program:
    """For the thesis's figures 4.10 and 4.11. Its code is not published; this is the plain loop over words."""
    k = Program("until_stop", hardware)
    port, weights, total = k.stream_in("in"), k.parameter("weights", length), k.constant(0)
    k.stop_on("in")
    for index in k.loop(length, pipelined=False):
        total = k.fpmac(total, k.join(k.read(port)), k.load(weights, index, 1))
    k.write(k.stream_out("out"), k.extract(total), stop=True)
    return k
