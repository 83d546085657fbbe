"""A linear loop as a transfer function, from the textbook formulas and with no use of the engines.

Polynomials are in 1/z, lowest power first. Saturation, quantisation and noise are left out.
"""

import math
from functools import reduce
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from twin.betatron.roots import roots_of
from twin.models.actuators.dac import BITS, Dac
from twin.models.beams.betatron import BetatronBeam
from twin.models.detectors.bpm import PositionMonitor
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.scenario import RingScenario, Scenario

Polynomial = NDArray[np.float64]
_MOST_ORDER = 300
"""Finding the roots of a longer filter's loop takes longer than running it."""


@runtime_checkable
class LinearController(Protocol):
    """A controller with this method is judged by its loop's poles."""

    def transfer_function(self) -> tuple[Polynomial, Polynomial]:
        """Numerator and denominator from sample to action."""


class OpenLoop(NamedTuple):
    """Round the loop from a sample to later samples. The loop is closed without a change of sign."""

    numerator: NDArray[np.float64]
    denominator: NDArray[np.float64]
    amplifier_pole: float = 0.0
    """Of the amplifier's lower band edge, if it has one."""

    def response(self, tunes: NDArray[np.float64]) -> NDArray[np.complex128]:
        delay = np.exp(-2j * np.pi * tunes)
        return np.asarray(np.polyval(self.numerator[::-1], delay) / np.polyval(self.denominator[::-1], delay))

    def closed_poles(self) -> NDArray[np.complex128]:
        return roots_of(np.asarray(np.polynomial.polynomial.polysub(self.denominator, self.numerator), float))

    def damping_rate_per_turn(self) -> float:
        """Of the slowest closed-loop mode that oscillates; negative if it grows."""
        poles = self.closed_poles()
        return -math.log(np.abs(poles[poles.imag != 0]).max())

    def slowest_rate_per_turn(self) -> float:
        """Of all modes, save the amplifier's own recovery as long as feedback has hardly moved it."""
        poles = self.closed_poles()
        nearest = np.argmin(np.abs(poles - self.amplifier_pole))
        if self.amplifier_pole and abs(poles[nearest] - self.amplifier_pole) < (1 - self.amplifier_pole) / 2:
            poles = np.delete(poles, nearest)
        return -math.log(np.abs(poles).max())


def is_linear(scenario: Scenario) -> bool:
    """Whether `open_loop` describes the loop. It does not describe a subclass that builds blocks of its own."""
    if not isinstance(scenario, RingScenario) or not isinstance(scenario.controller, LinearController):
        return False
    controller = scenario.controller
    definer = next(each for each in type(controller).__mro__ if "transfer_function" in vars(each))
    return (
        type(controller).build is getattr(definer, "build", None)
        and type(scenario.beam).build is BetatronBeam.build
        and getattr(scenario.beam, "particles", 1) == 1
        and type(scenario.detector) is PositionMonitor
        and type(scenario.actuator) is Dac
        and not (scenario.blocks or scenario.engine == "rtl" or scenario.select.more_channels)
        and scenario.resampling.samples_per_step(controller) == 1
        and getattr(controller, "has_exact_polynomials", True)
        and max(map(len, controller.transfer_function())) <= _MOST_ORDER
    )


def open_loop(scenario: RingScenario, latency_ns: float, elapsed_s: float = 0.0) -> OpenLoop:
    """`latency_ns` is from the ADC's edge to the DAC's latch."""
    setup = Setup(scenario)
    beam, monitor = setup.table("beam", BetatronBeam), setup.table("detector", PositionMonitor)
    controller, dac = scenario.controller, setup.table("actuator", Dac)
    if not isinstance(controller, LinearController):
        raise InputError(f"controller.kind = '{controller.kind}' has no transfer function. Use a linear one.")
    turn_ns = scenario.machine.turn_s * 1e9

    # A kick of 1 gives r^n sin(w - mu + n w) at the monitor, n turns later.
    w, mu = 2 * math.pi * beam.tune_at(elapsed_s), math.radians(beam.kicker_phase_deg)
    r = math.exp(-beam.damping_rate_per_turn)
    ring = ([math.sin(w - mu), r * math.sin(mu)], [1, -2 * r * math.cos(w), r * r])

    arrival_turns = (latency_ns + dac.cable_delay_ns) / turn_ns
    delay_turns = math.floor(arrival_turns + 1e-6) + 1
    time_constant_turns = max(dac.settling_ns / math.log(2 ** (BITS + 1)) / turn_ns, 1e-12)
    at_passage, per_turn = (
        math.exp(-turns / time_constant_turns) for turns in (delay_turns - arrival_turns, 1)
    )
    settling = ([1 - at_passage, at_passage - per_turn], [1, -per_turn])
    kept = math.exp(-2 * math.pi * dac.amplifier_cutoff_khz * turn_ns * 1e-6)
    coupling = ([1, -1], [1, -kept]) if dac.amplifier_cutoff_khz else ([1], [1])

    mv_per_mm = monitor.sensitivity_mv_per_mm_ma * beam.current_at_ma(elapsed_s)
    sample_per_mv = (
        scenario.digitiser.channel_gains[scenario.select.channel] / scenario.digitiser.full_scale_mv
    )
    kick_mm = (
        math.sqrt(beam.monitor_beta_m * beam.kicker_beta_m) * dac.kick_kv / scenario.machine.energy_gev * 1e-3
    )
    gain = mv_per_mm * sample_per_mv * scenario.scale.gain * dac.amplifier_gain * kick_mm
    zeros, poles = controller.transfer_function()
    filtering = (gain * np.concatenate([np.zeros(delay_turns), zeros]), poles)
    numerator, denominator = (
        reduce(
            np.convolve, (np.asarray(factor[side], float) for factor in (ring, settling, coupling, filtering))
        )
        for side in (0, 1)
    )
    return OpenLoop(numerator, denominator, kept if dac.amplifier_cutoff_khz else 0.0)
