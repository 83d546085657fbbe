"""What fir_controller.v should answer: the example of a core's model."""

import numpy as np
from numpy.typing import NDArray

from twin.controllers.rtl import RtlController


def answers(samples: NDArray[np.int64], controller: RtlController) -> NDArray[np.int64]:
    """The core's output words for its input words. `controller` is the scenario's table."""
    coefficients = np.zeros(int(controller.parameters.get("TAPS", 32)), np.int64)
    for address, value in controller.registers:
        coefficients[address // 4] = value
    shift = int(controller.parameters.get("COEFFICIENT_FRACTION_BITS", 12))
    sums = np.convolve(samples, coefficients)[: len(samples)]
    words: NDArray[np.int64] = np.clip((sums + (1 << shift - 1)) >> shift, -32768, 32767)
    return words
