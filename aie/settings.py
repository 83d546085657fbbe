"""How work is mapped onto the AI Engine array."""

from typing import Literal

from pydantic import Field

from twin.models.settings import Settings


class AieSettings(Settings):
    clock_mhz: float = Field(1250, ge=100, le=2000)
    """The array's clock. Its ports to the fabric run at a quarter of it."""
    link: Literal["buffer", "stream", "cascade"] = "cascade"
    """How one layer hands its result to the next."""
    accumulators: int = Field(4, ge=1, le=64)
    """Sums that a dense kernel keeps going at once. Two fill the pipeline; more than four spill to memory."""
    dense: Literal["columns", "rows"] = "columns"
    """Whether a dense kernel works through its matrix by columns, or by rows with a reduction for each."""
    gru: Literal["rows", "columns", "hybrid"] = "rows"
    """A GRU by rows, by blocks of eight rows in columns, or in such blocks with the gates in the fabric."""
    activations: Literal["exact", "table", "polynomial"] = "exact"
    """How tanh and sigmoid are computed: to float32 rounding, from a table, or as the thesis's cubics.
    The `mlp` controller takes its own `activation` instead."""
    tiles_per_layer: int = Field(1, ge=1, le=400)
    """Spreads each dense, convolution and pooling layer over at least so many tiles, where it can be."""
