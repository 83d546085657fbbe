"""What the two fabric controllers share: a shift register, a fixed-point network and the exploration noise."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from twin.aie.arithmetic import ShiftRegister
from twin.controllers.observation import on_the_register
from twin.controllers.policy import Explorer, PolicyController, explore, observe
from twin.controllers.timing import remarks
from twin.models.block import Block, Outcome, Word
from twin.models.errors import InputError
from twin.models.fabric.arithmetic import Arithmetic
from twin.models.fabric.chain import check_size
from twin.models.fabric.program import Program, Reals, run
from twin.models.jit import inlined
from twin.models.network import Floats, Network
from twin.models.part import Setup
from twin.models.timing import Stage

REGISTER_CYCLES = 1


class FabricCore(NamedTuple):
    stages: list[Stage]
    arithmetic: Arithmetic
    outcome: Callable[[], Outcome]


class FabricController(PolicyController):
    def core(self, network: Network, setup: Setup) -> FabricCore:
        """For the `deployed_network`."""
        raise NotImplementedError

    def deployed_network(self, setup: Setup) -> Network:
        """As it reads the shift register. It lacks the action's limits, which apply after the noise."""
        if not self.given_network(setup):
            weights = sum(inputs * outputs for inputs, outputs in pairwise(self.widths(setup)))
            check_size(f"controller.hidden = {list(self.hidden)}: the network", weights)
        network = replace(self.policy(setup).network, action_limits=None)
        try:
            return on_the_register(network, setup.sample_width)
        except InputError as error:
            raise InputError(f"controller.weights = '{self.weights}': {error}") from None

    def build(self, setup: Setup) -> list[Block]:
        network, policy = self.deployed_network(setup), self.policy(setup)
        core = self.core(network, setup)
        if on_host := core.arithmetic.host_layers:
            raise InputError(
                f"controller.weights: layer '{on_host[0].name}' would run on the host, which a loop "
                "does not have. Remove it."
            )
        state = _State(
            register=self.register_for(network, setup),
            program=core.arithmetic.program,
            explorer=self.explorer(setup, policy),
            inputs=np.zeros(network.widths[0]),
            outputs=np.zeros(self.actions),
            recorded_outputs=np.zeros(self.actions, np.float32),
        )
        block = self.block(core.stages, _infer, state, setup.sample_width)
        block.outcome = lambda: {**core.outcome(), **remarks(policy.network.notes)}
        return [block]


class _State(NamedTuple):
    register: ShiftRegister
    program: Program
    explorer: Explorer
    inputs: Reals
    outputs: Reals
    recorded_outputs: Floats


@inlined
def _infer(core: _State, turn: int, x: Word, y: Word) -> None:
    newest = observe(core.register, x)
    for index in range(len(core.inputs)):
        core.inputs[index] = core.register.samples[newest + index]
    run(core.program, core.inputs, core.outputs)
    for index in range(len(core.outputs)):
        core.recorded_outputs[index] = core.outputs[index]
    explore(core.explorer, core.recorded_outputs, y)
