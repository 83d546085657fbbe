"""What a network computes once it is in fabric."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from twin.models.fabric.program import Program, Reals, run_all
from twin.models.fabric.reference import apply_all
from twin.models.network import Layer, Shape


@dataclass(frozen=True)
class Arithmetic:
    program: Program
    output_shape: Shape
    host_layers: tuple[Layer, ...]
    """Last layers, such as a softmax, that are left to the host's floating point."""

    def run(self, samples: NDArray[np.floating]) -> Reals:
        outputs = run_all(self.program, samples).reshape(len(samples), *self.output_shape)
        return (
            apply_all(self.host_layers, outputs.astype(np.float32)).astype(float)
            if self.host_layers
            else outputs
        )
