"""The twin as a board in the control room: registers, an uploaded policy, and the last recording."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from twin.controllers.policy import PolicyController
from twin.epics.packing import pack, unpack
from twin.learning.recording import recording_of
from twin.learning.source import cycle_s
from twin.models.errors import InputError
from twin.models.network import Floats
from twin.models.part import Policy, Setup, resolved
from twin.results.running import run
from twin.scenario import RingScenario

MOST_STEPS = 2**20


@dataclass(frozen=True)
class ServedBoard:
    """Every change gives a new board, or is refused whole."""

    scenario: RingScenario
    engine: str | None
    policy: Policy | None
    episode: int = 0
    """The next one. It sets the noise and the machine's time."""

    @classmethod
    def of(cls, scenario: RingScenario, engine: str | None) -> "ServedBoard":
        controller = scenario.controller
        # The whole ring has no spy, so its network cannot be trained from here, and stays as the scenario has it.
        policy = None
        if isinstance(controller, PolicyController) and not scenario.beam.wiring:
            policy = controller.policy(Setup(scenario))
        return cls(scenario, engine, policy)._checked()

    def with_setting(self, key: str, value: float) -> "ServedBoard":
        scenario = self.scenario.with_values({key: value}).ring("A server")
        board = replace(self, scenario=scenario)
        if key == "controller.noise_sigma" and self.policy:
            board = board.with_sigma(np.full_like(self.policy.sigma, value))
        return board._checked()

    def with_layers(self, layers: str) -> "ServedBoard":
        """Other layers start with zero weights."""
        network = self._policy.network
        if layers == pack(network)[0]:
            return self
        other = replace(unpack(layers), action_limits=network.action_limits)
        if other.output_shape != self._policy.sigma.shape:
            raise InputError(
                f"'{layers}' must end in {len(self._policy.sigma)} outputs, one for each action."
            )
        return replace(self, policy=replace(self._policy, network=other))._checked()

    def with_weights(self, weights: Floats) -> "ServedBoard":
        if not np.isfinite(weights).all():
            raise InputError(
                f"Weight {np.isfinite(weights).argmin()} is not a finite number. Upload a sound network."
            )
        network = self._policy.network
        layers = unpack(pack(network)[0], weights).layers
        return replace(self, policy=replace(self._policy, network=replace(network, layers=layers)))

    def with_sigma(self, sigma: Floats) -> "ServedBoard":
        if sigma.shape != self._policy.sigma.shape or not (np.isfinite(sigma) & (sigma >= 0)).all():
            raise InputError(f"Sigma is {sigma[:8]}. Give one number for each action, none below zero.")
        return replace(self, policy=replace(self._policy, sigma=sigma))

    def with_limits(self, limits: Floats) -> "ServedBoard":
        """The lowest of each action, then the highest."""
        low, high = np.array_split(limits, 2)
        if (
            len(limits) != 2 * len(self._policy.sigma)
            or not ((low <= high) & (low < np.inf) & (high > -np.inf)).all()
        ):
            raise InputError(
                f"The limits are {limits[:8]}. Give the lowest of each action, then the highest."
            )
        network = replace(self._policy.network, action_limits=(low, high))
        return replace(self, policy=replace(self._policy, network=network))

    def readings(self) -> dict[str, ArrayLike]:
        """By role."""
        readings: dict[str, ArrayLike] = {
            "episode": self.episode,
            "time_s": self._time_s,
            "current_ma": self.current_ma,
        }
        return readings | (policy_values(self.policy) if self.policy else {})

    def record(self) -> dict[str, ArrayLike]:
        """Run the next episode, and return its recording by role."""
        result = run(
            self.scenario, self.engine, episode=self.episode, elapsed_s=self._time_s, policy=self.policy
        )
        lost = result.record.outcome.get("beam_lost_turn") is not None
        if self.policy:
            recording = resolved(self.scenario.controller.recorder, recording_of)
            made = recording(result, math.prod(self.policy.network.input_shape), self.policy.sigma)
            arrays = {
                name: getattr(made, name) for name in ("step", "sample", "observation", "output", "noise")
            }
        else:
            has_spy = result.record.loop.wired_paths[0].recorder
            step = np.flatnonzero(result.record.recorded) if has_spy else np.arange(len(result.sample))
            arrays = {"step": step, "sample": result.sample[step]}
        arrays["action"] = result.action[arrays["step"]]
        waveforms: dict[str, ArrayLike] = {
            f"record.{name}": values.ravel() for name, values in arrays.items()
        }
        return waveforms | {"record.beam_lost": int(lost), "record.episode": self.episode}

    @property
    def _time_s(self) -> float:
        return self.episode * cycle_s(self.scenario)

    @property
    def current_ma(self) -> float:
        beam = self.scenario.beam
        if hasattr(beam, "episode_current_ma"):
            return float(beam.episode_current_ma(Setup(self.scenario, self.episode, self._time_s)))
        if hasattr(beam, "current_at_ma"):
            return float(beam.current_at_ma(self._time_s))
        return float(getattr(beam, "total_current_ma", getattr(beam, "current_ma", math.nan)))

    @property
    def _policy(self) -> Policy:
        assert self.policy is not None, "only a board with a network has these process variables"
        return self.policy

    def _checked(self) -> "ServedBoard":
        if self.scenario.episode.steps > MOST_STEPS:
            raise InputError(
                f"episode.steps = {self.scenario.episode.steps}: a waveform holds at most {MOST_STEPS}. Lower it."
            )
        self.scenario.loop(Setup(self.scenario, policy=self.policy))
        return self


def policy_values(policy: Policy) -> dict[str, ArrayLike]:
    """By role."""
    layers, weights = pack(policy.network)
    unlimited = np.full_like(policy.sigma, np.inf)
    limits = np.concatenate(policy.network.action_limits or (-unlimited, unlimited), dtype=np.float32)
    return {
        "policy.layers": layers,
        "policy.weights": weights,
        "policy.sigma": policy.sigma,
        "policy.limits": limits,
    }
