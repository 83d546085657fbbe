"""A recurrent policy on the AI Engine: a GRU and a dense head (Sapkas's design)."""

import math
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from twin.aie.arithmetic import Perceptron, ShiftRegister, evaluate, perceptron, shift, shift_register
from twin.aie.gru_arithmetic import Cell, advance, cell_of
from twin.aie.loop import GraphTiming, gru_timing
from twin.controllers.policy import Explorer, PolicyController, Width, explore
from twin.controllers.timing import graph_stage
from twin.models.block import Block, Word
from twin.models.errors import InputError
from twin.models.jit import inlined
from twin.models.network import Activation, Dense, Floats, Gru, Network, Scale
from twin.models.part import Setup, register


@register("controller", "gru")
class GruController(PolicyController):
    """The latest samples feed a GRU, whose state feeds dense layers. [aie] chooses its mapping and activations.

    The kernels restart with each episode, which clears the state.
    """

    states: Width = 8
    """The size of the GRU's hidden state. A weights file brings its own."""
    convention: Literal["slides", "pytorch"] = "slides"
    """`slides` resets the state before it is multiplied, and `pytorch` after. A weights file brings its own."""
    hidden: tuple[Width, ...] = Field((), max_length=64)
    """Neurons in each hidden layer of the head."""

    @property
    def widths(self) -> tuple[int, ...]:
        """Those of the head."""
        return (self.states, *self.hidden, self.actions)

    def untrained_network(self, setup: Setup) -> Network:
        generator = Setup(setup.scenario).generator("gru weights")
        w, u = (
            generator.standard_normal((3, self.states, columns), np.float32) / np.float32(math.sqrt(columns))
            for columns in (self.observed_samples, self.states)
        )
        bias, pytorch = np.zeros((3, self.states), np.float32), self.convention == "pytorch"
        gru = Gru(w, u / 2, bias, bias[0].copy() if pytorch else None, pytorch, name="gru")
        return Network((gru, *super().untrained_network(setup).layers))

    def split(self, network: Network) -> tuple[Gru, tuple[Dense, ...]]:
        gru, *head = network.layers
        if not (isinstance(gru, Gru) and head and all(isinstance(layer, Dense | Scale) for layer in head)):
            raise InputError(
                f"controller.weights = '{self.weights}' has the layers "
                f"{', '.join(type(layer).__name__ for layer in network.layers)}, but kind = 'gru' needs one GRU and "
                "then dense layers. For a network without a GRU, use kind = 'mlp'."
            )
        return gru, Network(tuple(head)).dense_layers()

    def build(self, setup: Setup) -> list[Block]:
        if not (self.weights or setup.policy):
            # Refuse a network that is too large before making its weights.
            activation = self.activation if self.hidden else "linear"
            self._timing(
                setup, (self.observed_samples, *self.widths), activation, self.convention == "pytorch"
            )
        policy = self.policy(setup)
        gru, head = self.split(policy.network)
        widths = tuple(math.prod(shape) for shape in policy.network.shapes)
        timing = self._timing(setup, widths, head[0].activation, gru.candidate_hidden_bias is not None)
        kernels = _Kernels(
            shift_register(widths[0]),
            _normalization(policy.network),
            np.zeros(widths[0], np.float32),
            cell_of(gru, setup.scenario.aie.activations),
            perceptron(replace(policy.network, layers=head, normalization=None)),
            self.explorer(setup, policy),
        )
        return [self.block([graph_stage("controller", timing, setup)], _infer, kernels)]

    def _timing(
        self, setup: Setup, widths: tuple[int, ...], activation: Activation, after: bool
    ) -> GraphTiming:
        try:
            return gru_timing(widths, activation, after, setup.scenario.aie)
        except InputError as error:
            sizes = f"states = {self.states}" + f", hidden = {list(self.hidden)}" * bool(self.hidden)
            culprit = f"weights = '{self.weights}'" if self.weights else sizes
            raise InputError(
                f"controller.{culprit}, as the network {'-'.join(map(str, widths))}: {error}"
            ) from None


def _normalization(network: Network) -> Floats:
    rows = np.empty((3, math.prod(network.input_shape)), np.float32)
    given = network.normalization
    rows[0], rows[1], rows[2] = (
        (given.mean, given.inverse_deviation, given.limit) if given else (0, 1, math.inf)
    )
    return rows


class _Kernels(NamedTuple):
    register: ShiftRegister
    normalization: Floats
    """Rows of means, inverse deviations and limits."""
    observation: Floats
    cell: Cell
    head: Perceptron
    explorer: Explorer


@inlined
def _infer(kernels: _Kernels, turn: int, x: Word, y: Word) -> None:
    window, rows = kernels.register.samples[shift(kernels.register, x[0]) :], kernels.normalization
    for index in range(len(kernels.observation)):
        scaled = (window[index] - rows[0, index]) * rows[1, index]
        kernels.observation[index] = min(max(scaled, -rows[2, index]), rows[2, index])
    advance(kernels.cell, kernels.observation)
    explore(kernels.explorer, kernels.head.values[evaluate(kernels.head, kernels.cell.state) :], y)
