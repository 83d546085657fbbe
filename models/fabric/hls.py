"""A network as hls4ml builds it: the arithmetic bit for bit, and estimates of its time and size."""

from dataclasses import dataclass

import numpy as np

from twin.models import network as n
from twin.models.clock import Clock
from twin.models.fabric import program
from twin.models.fabric.arithmetic import Arithmetic
from twin.models.fabric.chain import plain_layers, unbuildable
from twin.models.fabric.fixed import WRAP, Cast
from twin.models.fabric.hls_activations import add_activation, add_clip, add_quantiser, add_thresholds
from twin.models.fabric.hls_cost import LayerCost
from twin.models.fabric.hls_datapath import Datapath
from twin.models.fabric.hls_layers import add_join, add_layer_norm, add_matrix, add_pool, add_scale
from twin.models.fabric.hls_settings import HlsSettings, check_layer_names
from twin.models.timing import Stage, server

_OVERFLOW_KINDS = ("saturated", "wrapped")


@dataclass(frozen=True)
class HlsCore:
    settings: HlsSettings
    arithmetic: Arithmetic
    owners: list[str]
    """The layer of each step of the program."""
    kernels: list[LayerCost]

    def latency_cycles(self, clock_mhz: float) -> int:
        done: dict[str, int] = {}
        for kernel in self.kernels:
            start = max((done[name] for name in kernel.after), default=0)
            done[kernel.name] = start + kernel.cycles(clock_mhz, self.settings)
        estimate = max(done.values(), default=0)
        return (self.settings.latency_cycles or max(1, estimate)) + self.settings.overhead_cycles

    def interval_cycles(self, clock_mhz: float) -> int:
        if not self.settings.pipelined:
            return self.latency_cycles(clock_mhz)
        return max((kernel.interval_cycles for kernel in self.kernels), default=1)

    def stage(self, name: str, clock: Clock, clock_mhz: float, more_cycles: int = 0) -> Stage:
        latency, interval = self.latency_cycles(clock_mhz) + more_cycles, self.interval_cycles(clock_mhz)
        return server(name, clock, latency, interval, latency // interval + 1)

    @property
    def dsp(self) -> int:
        return sum(kernel.dsp for kernel in self.kernels)

    @property
    def multiplications(self) -> int:
        return sum(kernel.multiplications for kernel in self.kernels)

    def overflow_counts(self) -> dict[str, int]:
        """Products, partial sums and results that have left their range so far."""
        by_layer = self.overflow_counts_by_layer().values()
        return {kind: sum(counts[kind] for counts in by_layer) for kind in _OVERFLOW_KINDS}

    def overflow_counts_by_layer(self) -> dict[str, dict[str, int]]:
        code = self.arithmetic.program
        casts = code.steps[:, program.FIRST_CAST :].reshape(-1, 2, len(Cast._fields))
        wraps = casts[..., Cast._fields.index("overflow")] == WRAP
        saturated, wrapped = ((code.overflows * chosen).sum(axis=1).tolist() for chosen in (~wraps, wraps))
        counts = {owner: dict.fromkeys(_OVERFLOW_KINDS, 0) for owner in self.owners}
        for step, owner in enumerate(self.owners):
            counts[owner]["saturated"] += saturated[step]
            counts[owner]["wrapped"] += wrapped[step]
        return counts


def build_hls(network: n.Network, settings: HlsSettings) -> HlsCore:
    layers = plain_layers(network)
    check_layer_names("layers", settings.layers, ["input", *(layer.name for layer in layers)])
    on_fabric = len(layers) - isinstance(layers[-1], n.Softmax)
    path = Datapath(network, settings)
    for layer in layers[:on_fabric]:
        _add(path, layer)
    output_map = np.array([[path.format.step], [0], [-np.inf], [np.inf]])
    arithmetic = Arithmetic(path.code.finish(path.tensor, output_map), path.tensor.shape, layers[on_fabric:])
    return HlsCore(settings, arithmetic, path.code.owners, list(path.kernels.values()))


def _add(path: Datapath, layer: n.Layer) -> None:
    """Moving values is only wiring. Whatever is computed takes the layer's result format."""
    path.begin(layer)
    match layer:
        case n.Reorder():
            path.tensor = path.tensor.ravel()[layer.indices]
        case n.Keep():
            path.kept[layer.slot] = path.tensor, path.format, path.after
        case n.Recall() if not isinstance(layer, n.Previous):
            path.tensor, path.format, path.after = path.kept[layer.slot]
        case n.Append():
            stored = path.format.integers(layer.values)[0].tolist()
            path.tensor = np.append(path.tensor, list(map(path.code.preset, stored)))
        case _:
            _compute(path, layer)
            path.format, path.after = path.formats.result, (layer.name,)


def _compute(path: Datapath, layer: n.Layer) -> None:
    match layer:
        case n.Dense() | n.Conv():
            add_matrix(path, layer)
        case n.Activate(activation=n.Curve(kind="sqrt" | "reciprocal")):
            raise unbuildable(layer, "hls")
        case n.Activate():
            add_activation(path, layer.activation)
        case n.Scale():
            add_scale(path, layer)
        case n.Clip():
            add_clip(path, layer.low, layer.high)
        case n.Pool():
            add_pool(path, layer)
        case n.Quantize():
            add_quantiser(path, layer)
        case n.MultiThreshold():
            add_thresholds(path, layer)
        case n.Join():
            add_join(path, layer)
        case n.LayerNorm():
            add_layer_norm(path, layer)
        case _:
            raise unbuildable(layer, "hls")
