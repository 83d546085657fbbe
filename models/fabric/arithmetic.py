"""What a network computes once it is in fabric."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from twin.models.fabric.program import Program, Reals, run_all
from twin.models.forward import forward
from twin.models.network import Layer, Network, Shape


@dataclass(frozen=True)
class Arithmetic:
    program: Program
    output_shape: Shape
    host_layers: tuple[Layer, ...]
    """Last layers, such as a softmax, that are left to the host's floating point."""

    def run(self, samples: NDArray[np.floating]) -> Reals:
        outputs = run_all(self.program, samples).reshape(len(samples), *self.output_shape)
        if not self.host_layers:
            return outputs
        return forward(Network(self.host_layers, sample_shape=self.output_shape), outputs).astype(float)
