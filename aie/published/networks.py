"""The networks of the thesis's section 4.4.1 and of Sapkas's slides, by the twin's ordinary mappings."""

from twin.aie.graph import Graph
from twin.aie.hardware import Hardware
from twin.aie.loop import blank_gru, blank_network, plain_outline, windowed_network
from twin.aie.mapping import Deployment
from twin.aie.settings import AieSettings
from twin.aie.simulation import Simulation
from twin.aie.vectors import Link
from twin.models.network import Network

_THESIS = AieSettings(clock_mhz=1000, accumulators=8)
"""The one clock that the thesis names, and its kernel, which sums all of a layer's 64 rows at once."""


def _latency_ns(graph: Graph) -> float:
    return Simulation(graph).latency_cycles() * 1000 / graph.clock_mhz


def thesis_latency_ns(link: Link, hardware: Hardware, accumulators: int = _THESIS.accumulators) -> float:
    settings = _THESIS.model_copy(update={"link": link, "accumulators": accumulators})
    graph = Graph(settings.clock_mhz, hardware=hardware)
    end = windowed_network(
        graph, blank_network(plain_outline((64, 64, 64, 2), "relu")), settings, "stream", carry=False
    )
    graph.output("action", end, 2)
    return _latency_ns(graph)


def deep_latency_ns(hardware: Hardware) -> float:
    """The thesis gives no input width. The controller that this network comes from observes eight values."""
    settings = _THESIS.model_copy(update={"link": "buffer"})
    return _latency_ns(
        Deployment(
            blank_network(plain_outline((8, 64, 64, 64, 64, 2), "relu")), settings, hardware=hardware
        ).graph
    )


def gru_graph(inputs: int, hidden: int, settings: AieSettings, hardware: Hardware) -> Graph:
    return Deployment(Network((blank_gru(inputs, hidden),)), settings, hardware=hardware).graph


def gru_latency_ns(size: int, hardware: Hardware) -> float:
    return _latency_ns(gru_graph(size, size, AieSettings(activations="table"), hardware))


def gru_step_cycles(hardware: Hardware) -> float:
    return Simulation(gru_graph(8, 20, AieSettings(activations="polynomial"), hardware)).interval_cycles()
