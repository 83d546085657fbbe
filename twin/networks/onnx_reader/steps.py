"""The graph of layers that the reader builds, and its flattening into a network's sequence."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from twin.models import network as n


@dataclass(eq=False, repr=False)
class Step:
    """A layer and the steps that it reads. The network's input and each recurrent state have no layer."""

    layer: n.Layer | None
    inputs: tuple["Step", ...]
    shape: n.Shape
    """Of one sample after it."""
    name: str = ""
    """Of a state."""
    settled: dict[bytes, "Step"] = field(default_factory=dict)
    """What each pending polynomial on it became, so that several readers of one tensor share its layers."""

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def beginnings(self) -> list["Step"]:
        """The steps whose outputs this one's begin with, as it was concatenated: the shortest first, itself last."""
        found = [self]
        while isinstance(layer := found[-1].layer, n.Join) and layer.kind == "concatenate":
            found.append(found[-1].inputs[0])
        return found[::-1]

    def then(self, layer: n.Layer) -> "Step":
        return Step(layer, (self,), layer.output_shape(self.shape))

    def joined(self, kind: n.JoinKind, other: "Step", name: str) -> "Step":
        # The slot is chosen when the graph is flattened.
        layer = n.Join(kind, -1, other.size, name=name)
        return Step(layer, (self, other), layer.output_shape(self.shape))

    def with_layer(self, layer: n.Layer) -> "Step":
        return Step(layer, self.inputs, self.shape)


def in_order(ends: Iterable[Step], following: Mapping[Step, Step]) -> list[Step]:
    """All that the ends depend on, each after its inputs. A state brings in what `following` feeds it from."""
    order: dict[Step, None] = {}
    roots = list(ends)
    for root in roots:
        stack = [root]
        while stack:
            if waiting := [step for step in stack[-1].inputs if step not in order]:
                # The second operand first, so that the first is the running tensor when they meet.
                stack.append(waiting[-1])
            elif (step := stack.pop()) not in order:
                order[step] = None
                roots += [following[step]] if step in following else []
    return list(order)


def flattened(source: Step, output: Step, following: Mapping[Step, Step]) -> list[n.Layer]:
    """`following` gives for each state the step whose result it has in the next inference."""
    order = [step for step in in_order([source, output], following) if step is not source]
    fed_back = [following[step] for step in order if step in following]
    readers = Counter([output, *fed_back, *(each for step in order for each in step.inputs)])
    # An activation becomes part of the layer before it, unless something else reads that layer.
    activated_by = {
        step.inputs[0]: step
        for step in order
        if isinstance(step.layer, n.Activate)
        and isinstance(before := step.inputs[0].layer, n.Dense | n.Conv)
        and before.activation == "linear"
        and readers[step.inputs[0]] == 1
    }
    slots: dict[Step, int] = {}

    def slot(step: Step) -> int:
        return slots.setdefault(step, len(slots))

    def recall(step: Step) -> n.Recall:
        return n.Recall(slot(step), step.shape, name=f"recall {slot(step)}")

    # Each layer, with the step whose result it leaves as the running tensor if that is new.
    sequence: list[tuple[n.Layer | None, Step | None]] = [(None, source)]
    running, absorbed = source, set(activated_by.values())
    for step in (step for step in order if step not in absorbed):
        layer = step.layer or n.Previous(slot(following[step]), step.shape, name=step.name)
        if step.inputs and step.inputs[0] is not running:
            sequence.append((recall(step.inputs[0]), None))
        running = activated_by.get(step, step)
        if isinstance(layer, n.Dense | n.Conv) and isinstance(running.layer, n.Activate):
            layer = replace(layer, activation=running.layer.activation)
        elif isinstance(layer, n.Join):
            layer = replace(layer, slot=slot(step.inputs[1]))
        sequence.append((layer, running))
    if running is not output:
        sequence.append((recall(output), None))
    layers: list[n.Layer] = []
    for each, result in sequence:
        layers += [each] if each else []
        if result in slots:
            layers.append(n.Keep(slots[result], name=f"branch {slots[result]}"))
    return layers
