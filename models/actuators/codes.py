"""The rounding of an action to a converter's code, which the actuators share."""

import numpy as np

from twin.models.jit import inlined


@inlined
def nearest_code(value: float, bits: int) -> tuple[float, bool]:
    """A value of full scale 1 as a signed whole number, rounded half up, and whether it reached that scale.

    What is not a number gives 0, and counts as having reached it.
    """
    full_scale = float(1 << (bits - 1))
    code = np.floor(value * full_scale + 0.5)
    held = min(max(code, -full_scale), full_scale - 1) if code == code else 0.0
    return held, not abs(code) < full_scale
