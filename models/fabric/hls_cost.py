"""Estimates of an hls4ml layer's time and DSP slices. No synthesis has confirmed them."""

import math
from dataclasses import dataclass

from twin.models.errors import InputError
from twin.models.fabric.hls_settings import HlsSettings

ESTIMATE_NOTE = (
    "DSP counts and cycles are estimates that no synthesis has confirmed, except a given latency_cycles."
)
_DSP_PORT_BITS = (27, 19)
"""A DSP48E2 multiplies 27 by 18 bits. The 19 is fitted: Lilius's count doubles only at 20 bits (figure 4.2)."""


@dataclass(frozen=True)
class LayerCost:
    name: str
    kind: str
    result: str
    multiplications: int = 0
    reuse_factor: int = 1
    interval_cycles: int = 1
    dsp: int = 0
    multiplier_levels: int = 0
    logic_levels: int = 0
    after: tuple[str, ...] = ()
    """The kernels whose results it waits for."""

    def cycles(self, clock_mhz: float, settings: HlsSettings) -> int:
        """The longest path cut into clock periods, after the last product has had its turn."""
        path_ns = self.multiplier_levels * settings.multiply_ns + self.logic_levels * settings.logic_ns
        return math.ceil(path_ns * clock_mhz / 1000) + self.interval_cycles - 1


def tree_levels(leaves: int) -> int:
    return (leaves - 1).bit_length()


def dsp_per_multiplier(*operand_bits: int) -> int:
    """Slices that tile the product, with the operands on the better ports."""
    return min(
        math.prod(math.ceil(bits / port) for bits, port in zip(operand_bits, ports, strict=True))
        for ports in (_DSP_PORT_BITS, _DSP_PORT_BITS[::-1])
    )


def legal_reuse_factors(inputs: int, outputs: int) -> list[int]:
    """Those of the resource strategy: a multiplier serves a share of one output, or several whole ones."""
    return sorted({*divisors(inputs), *(inputs * each for each in divisors(outputs))})


def reuse_factor(layer: str, inputs: int, outputs: int, settings: HlsSettings) -> int:
    own = settings.of(layer).reuse_factor
    wanted = own or settings.reuse_factor
    if settings.strategy == "latency":
        return wanted
    legal = legal_reuse_factors(inputs, outputs)
    if own and own not in legal:
        raise InputError(
            f"Layer '{layer}': reuse_factor = {own} does not divide its {inputs} x {outputs} products evenly. "
            f"Choose from: {', '.join(map(str, legal))}."
        )
    return min(legal, key=lambda factor: abs(factor - wanted))


def divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
