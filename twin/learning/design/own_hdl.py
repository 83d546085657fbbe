"""A filter for a user's HDL is designed on the bundled firmware, made to take exactly as long as that HDL does."""

import math
from collections.abc import Collection

import numpy as np

from twin.learning.design.designer import Tables, timing_of
from twin.models.actuators.dac import FRAME_CYCLES, Dac
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.scenario import RingScenario

_ROUNDING_NS = 1e-3
"""Edges are whole femtoseconds, so a whole number of the DAC's clocks may come out a little short."""


def has_own_latency(scenario: RingScenario) -> bool:
    """Whether `with_latency_of` serves it: the user's HDL, between one bunch and a DAC."""
    return scenario.engine == "rtl" and isinstance(scenario.actuator, Dac) and not scenario.beam.wiring


def with_latency_of(own: RingScenario, bundled: RingScenario, ranged: Collection[str]) -> Tables:
    """The tables with which an action of `bundled` reaches the beam when one of `own` does, as measured by runs.

    The digitiser's latency and the DAC's frame move together by whole clocks of the DAC, so that an action waits as
    long for its frame as before. The cable takes what is left of a clock.
    """
    for key in ("digitiser.latency_ns", "actuator.frame_phase"):
        if key in ranged:
            raise InputError(
                f"{key} has a range, but a design for your HDL sets it to give the bundled filter your latency. "
                "Give the range to actuator.cable_delay_ns instead."
            )
    own_ns, bundled_ns = _usual_latency_ns(own), _usual_latency_ns(bundled)
    dac, turn_ns = Setup(bundled).table("actuator", Dac), bundled.machine.turn_s * 1e9
    clock_ns = turn_ns / FRAME_CYCLES
    later_clocks = math.floor((own_ns - bundled_ns + _ROUNDING_NS) / clock_ns)
    rest_ns = own_ns - bundled_ns - later_clocks * clock_ns
    digitiser_ns = bundled.digitiser.latency_ns + later_clocks * clock_ns
    if digitiser_ns < 0:
        turns = math.ceil(-digitiser_ns / turn_ns)
        raise InputError(
            f"Your HDL answers after {own_ns:,.0f} ns, which is {-digitiser_ns:,.0f} ns sooner than the bundled "
            f"filter can be made to. Design with --set digitiser.latency_ns="
            f"{own.digitiser.latency_ns + turns * turn_ns:.0f}, and put {turns} zero{'s' * (turns > 1)} in front of "
            "the coefficients."
        )
    moved = {
        "frame_phase": (dac.frame_phase + later_clocks) % FRAME_CYCLES,
        "cable_delay_ns": round(dac.cable_delay_ns + max(rest_ns, 0.0), 2),
    }
    return {
        "digitiser": bundled.digitiser.model_copy(update={"latency_ns": round(digitiser_ns, 2)}),
        "actuator": dac.model_copy(update=moved),
    }


def _usual_latency_ns(scenario: RingScenario) -> float:
    """Not the longest: where no frame evens them out, the link's rare pauses would then set the phase."""
    return float(np.median(np.concatenate(list(timing_of(scenario, 0.0).run.latencies_ns()))))
