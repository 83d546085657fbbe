"""Decides which output gives the next value of each input that is a state."""

import re

import numpy as np
import onnx

from twin.models import network as n
from twin.models.errors import InputError
from twin.networks.onnx_reader.node import Node
from twin.networks.onnx_reader.signals import ROW, GraphReader, Signal, spread_out
from twin.networks.onnx_reader.steps import Step, in_order

STATE_NAME = re.compile(r"state|hidden|memory|^[hc][x_\d.]*(in|prev)?$", re.IGNORECASE)


def feed_states_back(
    reader: GraphReader, graph: onnx.GraphProto, output: Step, observation: str
) -> list[str]:
    """Pairs each further input that the layers read with an output of its size, in their order."""
    names, notes = [value.name for value in graph.output], []
    while unpaired := [
        step
        for step in in_order([output], reader.following)
        if step in reader.state_inputs and step not in reader.following
    ]:
        state, name = unpaired[0], reader.state_inputs[unpaired[0]]
        given = reader.signal(Node("at the input", name, (name,), ()))
        alike = [step for step in reader.state_inputs if step.size == state.size]
        results = {each: tensor for each in names if isinstance(tensor := reader.tensors.get(each), Signal)}
        candidates = [each for each, tensor in results.items() if tensor.view.shape == given.view.shape]
        if len(candidates) == len(alike) + 1 and candidates[0] == names[0]:
            del candidates[0]
        if len(candidates) != len(alike) or (len(names) == 1 and not STATE_NAME.search(name)):
            raise InputError(
                f"The output '{names[0]}' depends on the inputs '{observation}' and '{name}'. Give the model one "
                "observation. A further input must be a state, with an output of the same shape for its next value."
            )
        chosen = candidates[alike.index(state)]
        node = Node("at the output", chosen, (chosen,), ())
        following = reader.signal(node)
        if not np.array_equal(following.view // ROW, given.view // ROW):
            raise node.refuse(
                f"is not laid out as the state '{name}' is", "Export it for one step at a time."
            )
        reader.following[state] = spread_out(node, following).step
        notes.append(
            f"The input '{name}' is taken for a state that starts at zero, and '{chosen}' for its next value."
        )
    for state in reader.state_inputs.keys() - reader.following.keys():
        _check_comes_back_unchanged(reader, reader.state_inputs[state], names)
    return notes


def _check_comes_back_unchanged(reader: GraphReader, name: str, outputs: list[str]) -> None:
    """A recurrent layer carries its state itself, so the model must not work on it between two steps."""

    def is_carried(step: Step) -> bool:
        stacked = isinstance(step.layer, n.Join) and step.layer.kind == "concatenate"
        return step in reader.carried or (stacked and all(map(is_carried, step.inputs)))

    given = reader.tensors[name]
    alike = {
        each: tensor
        for each in outputs
        if isinstance(tensor := reader.tensors.get(each), Signal)
        and isinstance(given, Signal)
        and tensor.view.shape == given.view.shape
    }
    changed = [
        each for each, tensor in alike.items() if tensor.polynomial is not None or not is_carried(tensor.step)
    ]
    if (
        reader.carried
        and changed
        and changed[-1] != outputs[0]
        and len(alike) - len(changed) < len(reader.state_inputs)
    ):
        raise InputError(
            f"The output '{changed[-1]}' has the shape of the state '{name}', but is not the recurrent layer's own. "
            "Give that state back unchanged."
        )
