"""The graphs that sit in the feedback loops, and the three numbers that a loop needs of each."""

import math
from functools import cache, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from twin.aie.dense_stage import dense_stage
from twin.aie.elementwise_stages import elementwise_stage
from twin.aie.graph import End, Graph, Kernel
from twin.aie.gru_graph import add_gru
from twin.aie.hardware import FLOAT_LANES, VC1902, Hardware
from twin.aie.kernels import signal
from twin.aie.kernels.links import padded
from twin.aie.placement import shortfall
from twin.aie.plan import NetworkPlan
from twin.aie.plan_graph import add_plan
from twin.aie.program import Program
from twin.aie.search import GraphTiming, Mapping, search
from twin.aie.settings import AieSettings
from twin.aie.simulation import Simulation
from twin.aie.stages import LayerStage, add_stage, check_size, check_work
from twin.aie.vectors import Link
from twin.models.network import AnyActivation, Dense, Gru, Network, Normalization

_MOST_UNCOMPILED_STEPS = 2000
"""Port accesses in one inference. Beyond it, loading the compiled engine pays."""
_DRAW_MHZ = 125
"""The generator gives a number every second cycle of 250 MHz (thesis 4.3.6)."""


class Outline(NamedTuple):
    """All of a policy's dense layers that its timing depends on."""

    widths: tuple[int, ...]
    activations: tuple[AnyActivation, ...]
    """One for each layer."""
    normalized: bool = False


def plain_outline(widths: tuple[int, ...], activation: AnyActivation) -> Outline:
    """With one activation in all hidden layers, and a linear output."""
    return Outline(widths, (*[activation] * (len(widths) - 2), "linear"))


def outline_of(network: Network) -> Outline:
    layers = network.dense_layers()
    widths = (layers[0].weights.shape[1], *(len(layer.bias) for layer in layers))
    return Outline(widths, tuple(layer.activation for layer in layers), network.normalization is not None)


@cache
def fir_timing(taps: int, settings: AieSettings) -> GraphTiming:
    return decimator_timing(taps, 1, settings)


@cache
def decimator_timing(taps: int, factor: int, settings: AieSettings) -> GraphTiming:
    _check_filter(taps)
    return timing_of(filter_graph(signal.fir(taps, factor), settings, inputs=factor))


@cache
def interpolator_timing(taps: int, factor: int, settings: AieSettings) -> GraphTiming:
    _check_filter(taps)
    return timing_of(filter_graph(signal.interpolator(taps, factor), settings, outputs=factor))


def policy_timing(outline: Outline, settings: AieSettings) -> GraphTiming:
    return policy_mapping(outline, settings).timing


@cache
def policy_mapping(outline: Outline, settings: AieSettings, period_cycles: float = math.inf) -> Mapping:
    """The mapping that takes a sample every `period_cycles`, as far as the settings leave it open.

    The network's own activation counts, as the loop computes it exactly.
    """
    exact = settings.model_copy(update={"activations": "exact"})
    return search(partial(policy_graph, blank_network(outline)), timing_of, exact, period_cycles)


@cache
def gru_mapping(
    inputs: int, reset_after: bool, head: Outline, settings: AieSettings, period_cycles: float = math.inf
) -> Mapping:
    """The head's first width is the GRU's state. A normalisation is that of the GRU's inputs."""
    layers = (blank_gru(inputs, head.widths[0], reset_after), *blank_network(head).layers)
    network = Network(layers, _blank_normalization(inputs) if head.normalized else None)
    return search(partial(recurrent_policy_graph, network), timing_of, settings, period_cycles)


def blank_gru(inputs: int, hidden: int, reset_after: bool = False) -> Gru:
    check_size("The GRU", 3 * hidden * (inputs + hidden), 32, VC1902)
    w, u, b = (np.zeros((3, hidden, *columns), np.float32) for columns in ([inputs], [hidden], []))
    return Gru(w, u, b, b[0] if reset_after else None, name="gru")


def blank_network(outline: Outline) -> Network:
    """Timing does not depend on the weights."""
    widths = outline.widths
    check_size("The network", sum(inputs * outputs for inputs, outputs in pairwise(widths)), 32, VC1902)
    layers = tuple(
        Dense(
            np.zeros((widths[number], widths[number - 1]), np.float32),
            np.zeros(widths[number], np.float32),
            activation,
            name=f"layer {number}",
        )
        for number, activation in enumerate(outline.activations, 1)
    )
    return Network(layers, _blank_normalization(widths[0]) if outline.normalized else None)


def _blank_normalization(inputs: int) -> Normalization:
    return Normalization(np.zeros(inputs, np.float32), np.ones(inputs, np.float32), limit=1)


def _check_filter(taps: int) -> None:
    # The history, and both copies of the coefficients.
    if (needed := 12 * taps + VC1902.stack_bytes) > VC1902.reachable_bytes:
        what = f"A filter of {taps} taps"
        raise shortfall(what, needed, VC1902.reachable_bytes, "bytes of data memory", "Use fewer taps.")


def filter_graph(
    program: Program,
    settings: AieSettings,
    inputs: int = 1,
    outputs: int = 1,
    values: np.ndarray | None = None,
) -> Graph:
    """One kernel between the ports "sample" and "action". Its one parameter is zero unless given."""
    graph = Graph(settings.clock_mhz)
    ((name, parameter),) = program.parameters.items()
    kernel = graph.kernel(
        "filter", program, {name: np.zeros(parameter.region.size) if values is None else values}, "fir"
    )
    graph.connect(graph.input("sample", inputs), kernel["in"])
    graph.output("action", kernel["out"], outputs)
    return graph


def windowed_network(
    graph: Graph, network: Network, settings: AieSettings, last_link: Link, carry: bool
) -> End:
    """A shift register on the port "sample", and a kernel or more for each dense layer."""
    window = network.input_shape[0]
    stages = _normalizing(network, settings, graph.hardware)
    stages += _dense_stages(network, settings, graph.hardware)
    links = [*_links(stages, settings), last_link]
    return _add_stages(graph, stages, _add_shift_register(graph, window, links[0]), links, window * carry)


def policy_graph(
    network: Network, settings: AieSettings, sigma: float = 0, hardware: Hardware = VC1902
) -> Graph:
    """The thesis's figure 5.11. Its ports are "sample" and "draws" in, "action" and "record" out."""
    graph = Graph(settings.clock_mhz, hardware=hardware)
    end = windowed_network(graph, network, settings, settings.link, carry=True)
    _add_explorer(graph, end, network.input_shape[0], network.output_shape[0], sigma, forwarded=True)
    return graph


def recurrent_policy_graph(network: Network, settings: AieSettings) -> Graph:
    """A GRU and its dense head between the same shift register and output kernel, with the same ports."""
    gru, window = network.layers[0], network.input_shape[0]
    assert isinstance(gru, Gru)
    graph = Graph(settings.clock_mhz)
    observation = _add_shift_register(graph, window, "stream")
    inputs = observation
    for stage in _normalizing(network, settings, graph.hardware):
        inputs = _add_stages(graph, [stage], inputs, ["stream", "stream"], 0)
    states = add_gru(graph, gru, inputs, settings)
    head = _dense_stages(Network(network.layers[1:]), settings, graph.hardware)
    end = _add_stages(graph, head, states, ["stream", *_links(head, settings)[1:], "cascade"], 0)
    kernel = _add_explorer(graph, end, window, network.output_shape[0], 0, forwarded=False)
    graph.connect(observation, kernel["observation"])
    return graph


def general_policy_graph(network: Network, settings: AieSettings) -> Graph:
    """Any network between the same shift register and output kernel, with the same ports."""
    graph, window = Graph(settings.clock_mhz), network.widths[0]
    observation = _add_shift_register(graph, window, "stream")
    plan = NetworkPlan(network, settings, graph.hardware, plain_ends=True)
    end = add_plan(graph, plan, observation, settings)
    kernel = _add_explorer(graph, end, window, network.widths[-1], 0, forwarded=False)
    # The observation waits for the record, while the network works on it.
    waiting_words = min(window * len(plan.steps), graph.hardware.dma_fifo_words - 1)
    graph.connect(observation, kernel["observation"], depth=waiting_words)
    return graph


def _dense_stages(network: Network, settings: AieSettings, hardware: Hardware) -> list[LayerStage]:
    layers = enumerate(network.dense_layers())
    return [dense_stage(layer, settings, hardware, number) for number, layer in layers]


def _normalizing(network: Network, settings: AieSettings, hardware: Hardware) -> list[LayerStage]:
    """The kernel that normalises the observation, if the network needs one."""
    layers = Network((), network.normalization).all_layers()
    order = np.arange(network.widths[0])
    return [elementwise_stage(layers, order, (None, None), settings.activations, hardware)] if layers else []


def _links(stages: list[LayerStage], settings: AieSettings) -> list[Link]:
    """Into each stage. The parts of a split one need a broadcast."""
    return [settings.link if len(stage.parts) == 1 else "stream" for stage in stages]


def _add_shift_register(graph: Graph, length: int, link: Link) -> End:
    register = graph.kernel(
        "shift register", signal.shift_register(length, link, graph.hardware), kind="shift"
    )
    graph.connect(graph.input("sample", 1), register["in"])
    return register["out"]


def _add_stages(graph: Graph, stages: list[LayerStage], end: End, links: list[Link], carried: int) -> End:
    check_work(stages)
    for stage, pair in zip(stages, pairwise(links), strict=True):
        end = add_stage(graph, stage, end, pair, "until_stop", carried, first=stage is stages[0])
    return end


def _add_explorer(
    graph: Graph, source: End, observations: int, actions: int, sigma: float, forwarded: bool
) -> Kernel:
    program = signal.explorer(observations, actions, source.link, forwarded, graph.hardware)
    kernel = graph.kernel("output", program, {"sigma": np.full(padded(actions, FLOAT_LANES), sigma)}, "noise")
    graph.connect(source, kernel["in"])
    draws = graph.input("draws", signal.DRAWS * actions, clock_mhz=min(_DRAW_MHZ, graph.fabric_mhz))
    graph.connect(draws, kernel["draws"])
    graph.output("action", kernel["action"], actions)
    graph.output("record", kernel["record"], observations + 2 * actions)
    return kernel


def timing_of(graph: Graph) -> GraphTiming:
    """Of a graph from the port "sample" to the port "action"."""
    steps = sum(cycle is not None for kernel in graph.kernels for cycle, _ in kernel.program.body)
    simulation = Simulation(graph, compiled=steps > _MOST_UNCOMPILED_STEPS)
    interval = simulation.interval_cycles()
    group = next(edge.words for edge in graph.edges if edge.name == "sample")
    # Slowly enough for the kernel to have dealt with each sample before the next.
    offered = {"sample": interval * np.arange(group)}
    others = [edge.name for edge in graph.edges if edge.is_input and edge.name != "sample"]
    cycles = simulation.run(1, offered_cycles=offered, free_running=others).word_cycles
    latency = int(cycles["action"][0, 0] - cycles["sample"][0, -1])
    return GraphTiming(latency, math.ceil(interval / group), round(simulation.capacity("sample") * group))
