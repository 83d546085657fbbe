"""One bunch's betatron loop as a plant for `twin design`."""

import math
from dataclasses import replace

import numpy as np

from twin.betatron.linear import open_loop
from twin.betatron.quiet_run import mm_per_code
from twin.controllers.fir import FirFilter
from twin.learning.design.designer import (
    Designer,
    Request,
    Tables,
    is_users_own,
    refuse_a_long_delay,
    sample_noise,
    timing_of,
    tune_range,
)
from twin.learning.design.plant import Plant
from twin.models.actuators.dac import FRAME_CYCLES, Dac
from twin.models.beams.betatron import BetatronBeam
from twin.models.detectors.bpm import PositionMonitor
from twin.models.hardware.kapture import MID_CODE
from twin.models.part import Setup
from twin.results.trial import Trial
from twin.scenario import RingScenario

_LEAST_SLACK_NS = 8.0
_WIRE = FirFilter(kind="fir", coefficients=(1.0,))


class BetatronDesigner(Designer):
    def completed(self, request: Request, scenario: RingScenario) -> Request:
        over = request.over or {"beam.tune": tune_range(Setup(scenario).table("beam", BetatronBeam).tune)}
        return replace(request, over=over)

    def adapted(self, scenario: RingScenario) -> Tables:
        """An action that only just makes the DAC's frame is a turn late now and then. A later frame prevents that."""
        dac = Setup(scenario).table("actuator", Dac)
        if is_users_own(scenario, "actuator.frame_phase"):
            return {}
        for later in range(FRAME_CYCLES // 2):
            moved = dac.model_copy(update={"frame_phase": (dac.frame_phase + later) % FRAME_CYCLES})
            timing = timing_of(scenario.model_copy(update={"actuator": moved}), 0.0)
            jitter_ns = np.ptp(next(timing.run.before_actuator_ns()))
            slack_ns = timing.run.summary["slack_ns"]
            just_late = slack_ns + jitter_ns + _LEAST_SLACK_NS > scenario.machine.turn_s * 1e9
            if len(timing.latencies_ns) == 1 and slack_ns > _LEAST_SLACK_NS and not just_late:
                return {"actuator": moved} if later else {}
        return {}

    def plants(self, scenario: RingScenario, plane: str, elapsed_s: float) -> list[Plant]:
        return [
            self._plant(scenario, each, elapsed_s) for each in timing_of(scenario, elapsed_s).latencies_ns
        ]

    def _plant(self, scenario: RingScenario, latency_ns: float, elapsed_s: float) -> Plant:
        setup = Setup(scenario)
        beam, monitor = setup.table("beam", BetatronBeam), setup.table("detector", PositionMonitor)
        delay_s = (latency_ns + setup.table("actuator", Dac).cable_delay_ns) * 1e-9
        refuse_a_long_delay(delay_s, scenario.machine.turn_s)
        loop = open_loop(scenario.model_copy(update={"controller": _WIRE}), latency_ns, elapsed_s)

        # The observer's canonical form, whose first state is the sample.
        order = max(len(loop.numerator), len(loop.denominator))
        numerator, denominator = (np.pad(each, (0, order - len(each))) for each in loop[:2])
        a, c = np.eye(order - 1, k=1), np.eye(1, order - 1)
        a[:, 0] = -denominator[1:]
        sample_per_mm = (abs(scenario.scale.gain) or 1) / MID_CODE
        sample_per_mm /= mm_per_code(Trial(scenario, elapsed_s=elapsed_s))
        # The state of a free oscillation of 1 mm, which is the pole's eigenvector.
        pole = math.exp(-beam.damping_rate_per_turn) * np.exp(2j * np.pi * beam.tune_at(elapsed_s))
        shape = sample_per_mm * np.array([np.polyval(denominator[: k + 1], pole) for k in range(order - 1)])
        plant = Plant(
            a,
            numerator[1:],
            c,
            noise=sample_noise(scenario, [scenario.select.channel], monitor.noise_mv),
            watched=c / sample_per_mm,
            disturbance=np.column_stack([shape.real, shape.imag]) / math.sqrt(2),
            step_s=scenario.machine.turn_s,
            excitation=beam.excitation_um * 1e-3,
            start=abs(beam.kick_mm),
            delay_s=delay_s,
        )
        return plant.behind_the_filters(scenario)
