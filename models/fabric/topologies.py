"""The networks of Lilius 2024 and de Rooij 2021, with seeded weights. They are for timing; none is trained."""

import math
from itertools import pairwise

import numpy as np

from twin.models.errors import InputError
from twin.models.fabric.grids import symmetric_grid
from twin.models.network import Conv, Dense, Floats, Grid, Layer, Network, Pool, Quantize, Reorder, Shape

BALER_WIDTHS = {"large": (20, 200, 100, 50, 5), "reduced": (20, 100, 50, 5), "tiny": (20, 32, 16, 8, 5)}
"""Of the encoders; each decoder is the mirror image."""
FINN_INPUTS = {"tfc": (1, 28, 28), "sfc": (1, 28, 28), "lfc": (1, 28, 28), "cnv": (3, 32, 32)}
_NEURONS = {"tfc": 64, "sfc": 256, "lfc": 1024}
_CNV_CHANNELS = (64, 64, 128, 128, 256, 256)
_PIXEL_BITS = 8
SMALLEST_CNV_PIXELS = 32


def baler_encoder(size: str) -> Network:
    generator = np.random.default_rng(0)
    shapes = list(pairwise(BALER_WIDTHS[size]))
    return Network(
        tuple(
            Dense(
                generator.normal(0, math.sqrt(2 / inputs), (outputs, inputs)).astype(np.float32),
                np.zeros(outputs, np.float32),
                "relu" if number < len(shapes) else "linear",
                name=f"encoder{number}",
            )
            for number, (inputs, outputs) in enumerate(shapes, 1)
        )
    )


def finn_topology(
    name: str, widths: tuple[int, int], image: Shape | None = None, outputs: int = 10, seed: int | None = 0
) -> Network:
    """`widths` are the bits of weights and activations. Without a seed the weights take no memory."""
    image = image or FINN_INPUTS[name]
    chain = _Chain(image, widths, seed)
    if name == "cnv":
        chain.quantise("pixels", _PIXEL_BITS)
        for number, channels in enumerate(_CNV_CHANNELS):
            chain.weighted(f"conv{number}", (channels, chain.shape[0], 3, 3))
            if number in (1, 3):
                chain.add(Pool("max", (2, 2), (2, 2), name=f"pool{number // 2}"))
        neurons = [512, 512]
    else:
        chain.add(Reorder(np.arange(math.prod(image)), name="flatten"))
        chain.quantise("pixels", widths[1])
        neurons = [_NEURONS[name]] * 3
    for number, count in enumerate([*neurons, outputs]):
        chain.weighted(f"dense{number}", (count, math.prod(chain.shape)))
    return Network(tuple(chain.layers[:-1]), sample_shape=image)


class _Chain:
    def __init__(self, image: Shape, widths: tuple[int, int], seed: int | None) -> None:
        self.layers: list[Layer] = []
        self.image = self.shape = image
        self._weight_bits, self._activation_bits = widths
        self._generator = None if seed is None else np.random.default_rng(seed)

    def add(self, layer: Layer) -> None:
        self.layers.append(layer)
        self.shape = layer.output_shape(self.shape)
        if min(self.shape) < 1:
            raise InputError(
                f"Layer '{layer.name}' has no pixel left of an image of {self.image[1]} x {self.image[2]}. "
                f"CNV needs at least {SMALLEST_CNV_PIXELS} pixels each way."
            )

    def quantise(self, name: str, bits: int) -> None:
        self.add(Quantize(_binary_grid(bits, 1), name=name))

    def weighted(self, name: str, shape: Shape) -> None:
        grid = _binary_grid(self._weight_bits, 1 / math.sqrt(math.prod(shape[1:])))
        kind = Conv if len(shape) == 4 else Dense
        self.add(
            kind(self._weights(grid, shape), np.zeros(shape[0], np.float32), weight_grid=grid, name=name)
        )
        self.quantise(f"{name}_activation", self._activation_bits)

    def _weights(self, grid: Grid, shape: Shape) -> Floats:
        if self._generator is None:
            return np.broadcast_to(grid.scale, shape)
        drawn = self._generator.uniform(-1, 1, shape).astype(np.float32) * grid.scale * grid.high
        return grid.integers(drawn).astype(np.float32) * grid.scale


def _binary_grid(bits: int, reach: float) -> Grid:
    """With a power of two for its scale, so that floats hold all sums exactly."""
    grid = symmetric_grid(bits, np.array([reach], np.float32))
    return symmetric_grid(bits, 2 ** np.rint(np.log2(grid.scale)) * grid.high)
