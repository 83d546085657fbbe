"""What every controller that runs a trainable network shares, wherever that network runs.

Its word holds the actions, then the network's outputs, then the noise: with the observation, all that the
trainer is given.
"""

import math
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from twin.aie.arithmetic import ShiftRegister, shift, shift_register
from twin.controllers.observation import read_for_a_loop
from twin.models.block import Block, Probe, Step, Word
from twin.models.errors import InputError
from twin.models.hardware import pcg
from twin.models.jit import inlined
from twin.models.network import Activation, Dense, Floats, Network
from twin.models.part import Controller, Policy, Setup
from twin.models.settings import FileName
from twin.models.timing import Stage
from twin.models.words import FULL_SCALE, Quantity, WordType, vector
from twin.networks.files import FileVersions, file_versions

Width = Annotated[int, Field(ge=1, le=65_536)]
_UNTRAINED_OUTPUT_SCALE = 0.01


class PolicyController(Controller):
    """A network that sees the latest samples."""

    observed_samples: Width = 8
    """The shift register's length. A weights file brings its own."""
    hidden: tuple[Width, ...] = Field((16,), max_length=64)
    """Neurons in each hidden layer. A weights file brings its own."""
    activation: Activation = "relu"
    """Of the hidden layers. `linear` switches the ReLU off."""
    weights: FileName | None = None
    """An ONNX file or a Stable-Baselines3 zip. Without one the network is untrained."""
    statistics: FileName | None = None
    """A file saved by VecNormalize, or "none". By default a zip's are looked for beside it."""
    noise_sigma: float = Field(0.0, ge=0, le=1e6)
    """Exploration noise in a plain run. Training sets its own."""
    gain: float = Field(1.0, ge=-1e6, le=1e6)
    """Multiplies the action."""

    def inputs(self, setup: Setup) -> int:
        """Of an untrained network: the values of the newest sample, then those of each older one."""
        return self.observed_samples * setup.sample_width

    def widths(self, setup: Setup) -> tuple[int, ...]:
        return (self.inputs(setup), *self.hidden, self.actions)

    def register_for(self, network: Network, setup: Setup) -> ShiftRegister:
        inputs = network.widths[0]
        if inputs % setup.sample_width:
            raise InputError(
                f"controller.weights = '{self.weights}': the network has {inputs} inputs, which is no whole number "
                f"of samples with {setup.sample_width} values each. Use a policy that was trained for this loop."
            )
        return shift_register(inputs)

    def policy(self, setup: Setup) -> Policy:
        """The trainer's upload if there is one, else the file's network, else a seeded untrained one."""
        if setup.policy:
            return setup.policy
        network = self.stored_network() or self.untrained_network(setup)
        return Policy(network, np.full(self.actions, self.noise_sigma, np.float32))

    def is_untrained(self, setup: Setup) -> bool:
        return not (self.weights or setup.policy)

    def given_network(self, setup: Setup) -> Network | None:
        """That of `policy`, unless it would have to be made."""
        return setup.policy.network if setup.policy else self.stored_network()

    def too_large(self, widths: tuple[int, ...], error: InputError, sizes: str = "") -> InputError:
        """A target's refusal, with the keys that led to it. `sizes` are those besides `hidden`."""
        culprit = f"weights = '{self.weights}'" if self.weights else f"{sizes}hidden = {list(self.hidden)}"
        return InputError(f"controller.{culprit}, as the network {'-'.join(map(str, widths))}: {error}")

    def stored_network(self) -> Network | None:
        if self.weights is None:
            return None
        try:
            path = Path(self.weights)
            network = _read(path, file_versions(path, self.statistics), self.statistics)
        except InputError as error:
            raise InputError(f"controller.weights = '{self.weights}': {error}") from None
        if (outputs := network.widths[-1]) != self.actions:
            raise InputError(
                f"controller.weights = '{self.weights}': the network has {outputs} outputs, but this loop takes "
                f"{self.actions}. Use a policy that was trained for it."
            )
        return network

    def untrained_network(self, setup: Setup) -> Network:
        generator = Setup(setup.scenario).generator("weights")
        layers = []
        for number, (inputs, outputs) in enumerate(pairwise(self.widths(setup)), start=1):
            last = number > len(self.hidden)
            scale = (_UNTRAINED_OUTPUT_SCALE if last else math.sqrt(2)) / math.sqrt(inputs)
            weights = generator.standard_normal((outputs, inputs), np.float32) * np.float32(scale)
            activation = "linear" if last else self.activation
            layers.append(Dense(weights, np.zeros(outputs, np.float32), activation, name=f"layer{number}"))
        return Network(tuple(layers))

    def explorer(self, setup: Setup, policy: Policy) -> "Explorer":
        limits = np.empty((2, self.actions), np.float32)
        limits[0], limits[1] = policy.network.action_limits or (-math.inf, math.inf)
        return Explorer(pcg.exploration(setup, self.actions), policy.sigma, limits, np.float32(self.gain))

    def block(
        self, stages: list[Stage], step: Step, state: tuple[object, ...], sample_width: int = 1
    ) -> Block:
        """The controller block, whose `step` ends by calling `explore`. Its state names that `explorer`."""
        probes, gives = _recorded(self.actions)
        takes = vector("sample", FULL_SCALE, sample_width)
        return Block("controller", stages, step, state, probes=probes, takes=takes, gives=gives)


@lru_cache(maxsize=16)
def _recorded(actions: int) -> tuple[tuple[Probe, ...], WordType]:
    probes = Probe("output", FULL_SCALE, actions, actions), Probe("noise", "sigma", 2 * actions, actions)
    parts = (("action", FULL_SCALE), ("output", FULL_SCALE), ("noise", "sigma"))
    return probes, WordType(*(Quantity(name, unit, (actions,)) for name, unit in parts))


class Explorer(NamedTuple):
    """The output kernel."""

    noise: pcg.Exploration
    sigma: Floats
    limits: Floats
    """Rows of the lowest and the highest actions."""
    gain: np.float32


@inlined
def observe(register: ShiftRegister, x: Word) -> np.uint32:
    """Take in a sample of one value or several. Returns where in `samples` the observation starts."""
    for index in range(len(x) - 1, 0, -1):
        shift(register, x[index])
    return shift(register, x[0])


@inlined
def explore(explorer: Explorer, outputs: Floats, y: Word) -> None:
    actions = len(explorer.sigma)
    for index in range(actions):
        noise = pcg.gaussian(explorer.noise, index)
        action = outputs[index] + explorer.sigma[index] * noise
        y[index] = min(max(action, explorer.limits[0, index]), explorer.limits[1, index]) * explorer.gain
        y[actions + index], y[2 * actions + index] = outputs[index], noise


@lru_cache(maxsize=8)
def _read(path: Path, versions: FileVersions, statistics: str | None) -> Network:
    # The loader has made every file name absolute, the word "none" too.
    return read_for_a_loop(path, "none" if statistics and Path(statistics).name == "none" else statistics)
