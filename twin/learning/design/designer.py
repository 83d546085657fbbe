"""What a kind of beam tells `twin design`. It names its own `Designer`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from twin.controllers.fir import FirFilter
from twin.controllers.linear import Linear
from twin.learning.design.filters import Filter
from twin.learning.design.h2 import Weighting
from twin.learning.design.plant import Complexes, Plant, Reals
from twin.learning.ranges import Ranges
from twin.models.errors import InputError
from twin.models.hardware.kapture import MID_CODE
from twin.models.part import Policy, Setup, resolved
from twin.models.settings import Settings
from twin.results.population import run_all
from twin.results.running import Run
from twin.scenario import RingScenario
from twin.scenario.origins import is_preset

Form = Literal["fir", "linear"]
Tables = dict[str, Settings | Mapping[str, Settings]]
"""Whole tables of a scenario, by name."""
ROUNDING_CODES = 1 / math.sqrt(12)
MOST_DELAY_STEPS = 256
_TIMED_STEPS, _TIMED_EPISODES, _STARTING_STEPS = 2048, 3, 64
_TUNE_RANGE = 0.01


class TooSlow(InputError):
    """A filter of this size cannot keep up with the loop."""


@dataclass(frozen=True)
class Request:
    """What the user asks of a design. None leaves the choice to the beam's designer."""

    over: Ranges | None = None
    form: Form | None = None
    taps: int | None = None
    states: int | None = None
    limit: float | None = None
    """The largest action, as a share of full scale."""
    most_action_rms: float | None = None
    """That noise may drive. By default a third of the limit."""
    adapts: bool = True
    """Whether the designer may add a range where none is given, and adapt settings that the user left alone."""
    carrier: Callable[[Filter], Policy] | None = None
    """Given, the loop stays as it is, and its own network computes the filter as this policy."""


class Designer:
    """Subclass it, give it `plants`, and name your class as the `designer` of your beam.

    The defaults suit a beam with one oscillation, whose loop takes `controller.kind = "fir"` or `"linear"`.
    """

    watched: ClassVar[tuple[str, str, float]] = ("position", "µm", 1e3)
    """The first watched quantity: its name, the unit in which to show it, and the factor to that unit."""
    taps: ClassVar[int] = 32
    states: ClassVar[int] = 8
    points: ClassVar[int] = 9
    """Of each range, for which the filter is designed. It is checked between them too."""
    most_sensitivity: ClassVar[float] = 2.5
    """At 2.5, gain may rise by at least 4.4 dB, and phase may turn by 23 degrees."""
    trial_episodes: ClassVar[int] = 2
    tries_the_ends: ClassVar[bool] = True
    """Whether the runs that choose a filter include the ends of the ranges."""

    def plants(self, scenario: RingScenario, plane: str, elapsed_s: float) -> list[Plant]:
        """The models that one filter has to hold at one working point, the most telling first.

        The scenario has a filter of the right size already, with zeros in it, so `timing_of` gives the true delay.
        """
        raise NotImplementedError

    def planes(self, scenario: RingScenario) -> Sequence[str]:
        """The names of loops that are independent, and get a filter each."""
        return [""]

    def concerns(self, key: str, plane: str) -> bool:
        """Whether the range of a key matters to a plane."""
        return True

    def completed(self, request: Request, scenario: RingScenario) -> Request:
        """With this beam's choices for what is still open, such as a range. It refuses what cannot be built."""
        return request

    def is_a_baseline(self, scenario: RingScenario) -> bool:
        """Whether a training of this scenario aims at what the model describes."""
        return True

    def values_seen(self, scenario: RingScenario) -> int:
        """How many of a sample's values the plants have."""
        return 1

    def weightings(self, plants: Sequence[Plant]) -> list[Weighting]:
        """From the gentlest to the boldest. Runs of the whole loop choose among their filters."""
        plant = plants[0]
        drive, seen = abs(plant.mode.to_watched), float(np.linalg.norm(plant.mode.to_samples / plant.noise))
        stirred = np.linalg.norm(plant.watched[0] @ plant.disturbance)
        # At these prices the control and the estimate each have about this rate, in a step.
        rates = np.geomspace(1e-3, 1, 16)
        return [Weighting(drive / r, max(r * drive / seen / float(stirred), plant.excitation)) for r in rates]

    def tables(self, scenario: RingScenario, filters: Mapping[str, Filter], request: Request) -> Tables:
        """Those that put the filters into the loop."""
        return {"controller": controller_table(filters[""], scenario, request.limit or 1.0)}

    def adapted(self, scenario: RingScenario) -> Tables:
        """Tables with settings outside the controller that an operator would adjust for this filter."""
        return {}

    def trial_steps(self, scenario: RingScenario) -> int:
        """Of the runs that choose among filters."""
        return min(scenario.episode.steps, 2**15)

    def exact_poles(self, scenario: RingScenario, plane: str) -> Complexes | None:
        """In 1/s, with the filter in the loop, if the beam has a better way to them than its plants."""
        return None


def designer_of(scenario: RingScenario) -> Designer:
    if scenario.beam.designer is None:
        raise InputError(
            f"beam.kind = '{scenario.beam.kind}' has no linear model to design from. Name a `designer` in its class, "
            "or tune a controller with training.algorithm = 'cma'."
        )
    return resolved(scenario.beam.designer, Designer)()


def controller_table(designed: Filter, scenario: RingScenario, limit: float = 1.0) -> FirFilter | Linear:
    """Values of the sample that the filter was not designed for are ignored."""
    values, location = 1 + len(scenario.select.more_channels), scenario.controller.location
    numbers = _rounded(np.pad(designed.numbers, ((0, 0), (0, values - designed.numbers.shape[1]))))
    if designed.is_fir:
        taps = {"taps": len(numbers), "coefficients": [row[0] for row in numbers]}
        first_value = {"sample_value": 0} if values > 1 else {}
        clip = {"limit": limit} if limit < 1 else {}
        return FirFilter.model_validate({"kind": "fir", "location": location, **taps, **first_value, **clip})
    matrices = {"a": _rounded(designed.a), "b": numbers[1:], "c": _rounded(designed.c[None]), "d": numbers[0]}
    return Linear.model_validate({"kind": "linear", "location": location, "limit": limit, **matrices})


def _rounded(matrix: Reals) -> list[list[float]]:
    """To the fewest digits that give the same float32."""
    return [[float(str(number)) for number in row] for row in matrix.astype(np.float32)]


def is_users_own(scenario: RingScenario, key: str) -> bool:
    """Whether the value is neither a default nor a preset's, so that a design leaves it alone."""
    origin = scenario.written().origins.get(key)
    return origin is not None and not is_preset(origin)


def with_steps(scenario: RingScenario, steps: int) -> RingScenario:
    return scenario.model_copy(update={"episode": scenario.episode.model_copy(update={"steps": steps})})


class LoopTiming(NamedTuple):
    run: Run
    """A short one, without faults."""
    latencies_ns: list[float]
    """From the ADC's edge to the latch edge. If the action only just makes the actuator's slot there are two."""


def timing_of(scenario: RingScenario, elapsed_s: float) -> LoopTiming:
    """Each episode has other clock phases."""
    short = with_steps(scenario.model_copy(update={"faults": {}}), _TIMED_STEPS)
    runs = list(run_all(Setup(short, episode, elapsed_s) for episode in range(_TIMED_EPISODES)))
    latencies_ns = [np.concatenate([[], *each.latencies_ns()]) for each in runs]
    answered = min(map(len, latencies_ns))
    if answered < _TIMED_STEPS // 2 or any(len(each.turn) < _TIMED_STEPS for each in runs):
        raise TooSlow(
            f"With this filter only {answered:,} of {_TIMED_STEPS:,} samples get their action in time. Ask for "
            "fewer taps or states, or see `twin budget` for the stage that cannot keep up."
        )
    # The first steps may wait for the kernels to start.
    steady_ns = np.concatenate([each[_STARTING_STEPS:] for each in latencies_ns])
    shortest, longest = float(steady_ns.min()), float(steady_ns.max())
    slips = longest - shortest > 0.1 * scenario.machine.turn_s * 1e9
    return LoopTiming(runs[0], [longest, shortest] if slips else [longest])


def sample_noise(scenario: RingScenario, channels: Sequence[int], noise_mv: float) -> Reals:
    """The detector's noise and the ADC's rounding, in each of the sample's values."""
    gains = np.array(scenario.digitiser.channel_gains)[list(channels)]
    at_the_adc = np.hypot(noise_mv * gains / scenario.digitiser.full_scale_mv, ROUNDING_CODES / MID_CODE)
    return np.asarray(at_the_adc * (abs(scenario.scale.gain) or 1))


def tune_range(tune: float) -> tuple[float, float]:
    """What a filter serves unless another range is asked for. It keeps clear of the integer and the half."""
    reach = min(_TUNE_RANGE, abs(math.remainder(tune, 0.5)) / 10)
    return round(tune - reach, 9), round(tune + reach, 9)


def refuse_a_long_delay(delay_s: float, step_s: float) -> None:
    if delay_s > MOST_DELAY_STEPS * step_s:
        raise InputError(
            f"The loop answers after {delay_s / step_s:,.0f} steps, and a design allows {MOST_DELAY_STEPS}. "
            "Shorten its delay; `twin budget` shows where the time goes."
        )
