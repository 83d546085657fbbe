"""An ADF project. It has the kernels and links of the graph that the twin times, and so nearly its timing."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import tomli_w

from twin.aie.graph import TRUNK, Edge, End, Graph, Kernel, PacketSwitch
from twin.aie.kernels.signal import DRAWS
from twin.export.aie_kernels import Recipe, deployed_layers, modelled_graph, recipes
from twin.export.design import ExportDesign
from twin.export.rendering import LARGEST, Files, lines_of, render
from twin.models.errors import InputError


@dataclass(frozen=True)
class _Function:
    name: str
    signature: str
    source: str


@dataclass(frozen=True)
class _Parameter:
    kernel: str
    name: str
    number: int
    """Among the kernel's inputs."""
    type: str
    values: np.ndarray

    @property
    def port(self) -> str:
        return f"{self.kernel}_{self.name}"


@dataclass(frozen=True)
class _Link:
    kind: str
    source: str
    target: str
    depth: int


def files_of(design: ExportDesign) -> Files:
    if design.outputs == 2 and design.action_keys["action_mode"] == "direct":
        raise InputError(
            "Two direct actions would be taken for an amplitude and a frequency. Export it as c."
        )
    layers = deployed_layers(design) if not design.states else ()
    graph = modelled_graph(design, layers)
    made = dict(recipes(design, layers, graph))
    parameters = [each for kernel, recipe in made.items() for each in _parameters(kernel, recipe)]
    kernels = _functions(graph, made)
    functions = {function.name: function for function in kernels.values()}.values()
    formulas = {recipe.formula.name: recipe.formula for recipe in made.values() if recipe.formula}.values()
    # The gain is the fabric's, as in the twin's own timing, unless the kernel goes on to use it.
    fabric_gain = 1.0 if design.final_limit or design.delta_limit else design.gain
    samples, actions = design.test_vectors(with_gain=fabric_gain == 1)
    orders = _orders(design)
    shared = {
        "design": design,
        "edges": graph.edges,
        "kernels": kernels,
        "parameters": parameters,
        "merges": {
            _name(node.name): node.branches for node in graph.nodes.values() if isinstance(node, PacketSwitch)
        },
        "links": list(_links(graph)),
        "fabric_gain": fabric_gain,
        "ordered": bool(orders),
        "end_cycles": 20_000 + 10 * len(samples) * max(design.stage.intervals),
    }
    texts = {
        name: render(f"aie/{name}", **shared)
        for name in ("README.md", "Makefile", "graph.cpp", "graph.h", "weights.h")
    }
    texts["kernels/kernels.h"] = render("aie/kernels.h", functions=functions)
    texts["kernels/common.h"] = render("aie/common.h")
    texts["kernels/activations.h"] = render("aie/activations.h", functions=formulas)
    texts |= {f"kernels/{function.name}.cc": function.source for function in functions}
    texts["data/sample.txt"] = lines_of(samples.ravel()[:-1]) + "TLAST\n" + lines_of(samples.ravel()[-1])
    texts["data/expected_action.txt"] = lines_of(actions)
    if "draws" in graph.nodes:
        texts["data/draws.txt"] = lines_of(
            np.random.default_rng(0).integers(0, 256, DRAWS * actions.size) / 256
        )
    texts |= {f"order/{port}.txt": lines_of(order) for port, order in orders.items()}
    controller = {
        "kind": "adf",
        "graph": "graph.cpp",
        "input": "sample",
        "output": "action",
        "gain": fabric_gain,
    }
    ratio = design.aie.clock_mhz / design.scenario.fabric.clock_mhz
    controller |= {"outputs": design.outputs, "hold_until_cycles": int(design.stage.latency_cycles * ratio)}
    texts |= _training_scenario(design, orders)
    note = "It keeps to constructs that public designs use, but no export has been built with Vitis."
    return Files(texts, controller, {"tiles": len(kernels)}, [note], design.too_slow_on_the_array())


def _training_scenario(design: ExportDesign, orders: dict[str, np.ndarray]) -> dict[str, str]:
    """For a network that `twin train` can make: it is then trained against the exported kernels."""
    hidden = design.layers[:-1]
    activations = {layer.activation for layer in hidden} or {"relu"}
    is_plain = (
        not (design.normalization or design.delta_limit)
        and orders
        and design.layers[-1].activation == "linear"
    )
    if not is_plain or len(activations) > 1 or not isinstance(activation := activations.pop(), str):
        return {}
    controller: dict[str, object] = {
        "observed_samples": design.window // design.sample_width,
        "hidden": [len(layer.bias) for layer in hidden],
        "activation": activation,
        "upload": {port: [f"order/{port}.txt"] for port in orders},
    }
    if design.limits:
        # The twin clips after it has added the exploration noise, as the output kernel does with noise of its own.
        controller["parameters"] = {"output_limits": np.repeat([-LARGEST, LARGEST], design.outputs).tolist()}
    return {"training.toml": tomli_w.dumps({"extends": "scenario.toml", "controller": controller})}


def _name(text: str) -> str:
    return re.sub(r"\W+", "_", text).strip("_").lower()


def _stream_ports(kernel: Kernel, inputs: bool) -> list[str]:
    return [port.name for port in kernel.program.ports.values() if port.is_input == inputs]


def _parameters(kernel: Kernel, recipe: Recipe) -> Iterator[_Parameter]:
    first = len(_stream_ports(kernel, inputs=True))
    for number, (name, values) in enumerate((kernel.values | recipe.parameters).items(), first):
        is_float = name in recipe.parameters or kernel.program.parameters[name].region.dtype == "float32"
        yield _Parameter(_name(kernel.name), name, number, "float" if is_float else "int32", values)


def _functions(graph: Graph, made: dict[Kernel, Recipe]) -> dict[str, _Function]:
    """By kernel. Those with the same code share a function."""
    known: dict[str, _Function] = {}
    counts, result = Counter[str](), {}
    for kernel, recipe in made.items():
        arguments = [
            f"{_port_type(graph, kernel[port])}* {port}"
            for inputs in (True, False)
            for port in _stream_ports(kernel, inputs)
        ]
        arguments += [
            f"const {each.type} (&{each.name})[{each.values.size}]" for each in _parameters(kernel, recipe)
        ]
        signature = "void NAME(" + ",\n    ".join(arguments) + ")"
        activation = recipe.formula and recipe.formula.name
        template, ports = f"aie/kernels/{recipe.template}.cc", kernel.program.ports
        body = render(template, signature=signature, ports=ports, activation=activation, **recipe.values)
        if body not in known:
            counts[recipe.template] += 1
            name = f"{recipe.template}_{counts[recipe.template]}"
            header = f'#include "{"activations" if activation else "common"}.h"\n\n'
            known[body] = _Function(
                name, signature.replace("NAME", name), header + body.replace("NAME", name)
            )
        result[_name(kernel.name)] = known[body]
    return result


def _link_kind(graph: Graph, end: End) -> str:
    net = graph.feeding.get(end) or graph.nets[end]
    if any(isinstance(each.node, PacketSwitch) for each in (net.source, *net.targets)):
        return "pktstream"
    return "cascade" if end.link == "cascade" else "stream"


def _port_type(graph: Graph, end: End) -> str:
    element = {"pktstream": "", "cascade": "<accfloat>", "stream": "<float>"}[kind := _link_kind(graph, end)]
    return f"{'input' if end in graph.feeding else 'output'}_{kind}{element}"


def _links(graph: Graph) -> Iterator[_Link]:
    def port(end: End, is_input: bool) -> str:
        if isinstance(end.node, Kernel):
            number = _stream_ports(end.node, is_input).index(end.name)
        else:
            number = 0 if isinstance(end.node, Edge) or end.name == TRUNK else int(end.name)
        return f"{_name(end.node.name)}.{'in' if is_input else 'out'}[{number}]"

    for net in graph.nets.values():
        for target, depth in net.targets.items():
            if target.port and target.port.region:
                # A FIFO holds as many messages as the two halves of the twin's buffer do.
                depth = 2 * target.port.region.size
            yield _Link(_link_kind(graph, target), port(net.source, False), port(target, True), depth)


def _orders(design: ExportDesign) -> dict[str, np.ndarray]:
    """Found by mapping a network whose every weight is its own number."""
    if design.gru or design.states or not design.layers:
        return {}
    numbered, first = [], 1
    for layer in design.layers:
        numbers = np.arange(first, first := first + layer.weights.size + layer.bias.size, dtype=np.float32)
        weights, bias = np.split(numbers, [layer.weights.size])
        numbered.append(replace(layer, weights=weights.reshape(layer.weights.shape), bias=bias))
    marked = replace(design, layers=tuple(numbered))
    return {
        f"{_name(kernel.name)}_{name}": values.astype(np.int64) - 1
        for kernel in modelled_graph(marked, deployed_layers(marked)).kernels
        for name, values in kernel.values.items()
        if kernel.kind == "dense"
    }
