"""The bunch near its equilibrium as a plant for `twin design`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import signal

from twin.bursting.fair_test import fair_steps
from twin.bursting.linear import linear_model
from twin.learning.design.designer import (
    Designer,
    Request,
    Tables,
    controller_table,
    is_users_own,
    refuse_a_long_delay,
    sample_noise,
    timing_of,
)
from twin.learning.design.filters import Filter
from twin.learning.design.h2 import Weighting
from twin.learning.design.plant import Plant, Reals
from twin.models.actuators.llrf import Llrf
from twin.models.beams.microbunching import MicrobunchingBeam
from twin.models.detectors.schottky import Schottky
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.scenario import RingScenario


class _Case(NamedTuple):
    """Factors on the current, the loop's gain and the bunch's frequencies."""

    current: float = 1
    gain: float = 1
    frequency: float = 1


_CASES = (
    _Case(),
    _Case(current=0.85, gain=0.2),
    _Case(current=0.85),
    _Case(current=0.94),
    _Case(current=0.977),
    _Case(current=1.006, frequency=0.999),
    _Case(current=1.006, frequency=1.003),
)
"""One filter has to hold them all.

A bunch that has just been caught is hot, and behaves like one of less current until it has cooled. While the action
is clipped the loop has less gain, and must not lock onto the quadrupole mode. The last two cover the solver's grids.
"""
_SAFE_SHARE_OF_TRIP = 0.475
"""An action may jump from one limit to the other, and that must not trip the RF."""
_MEAN_SHARE_OF_THE_ADC = 0.25
_SPREAD_WEIGHT = 17.0
"""The energy spread moves so many times less than the power. Watching it keeps the quadrupole mode calm."""
_SPREAD_WEIGHT_AT_THE_LINE = 90.0
"""The fair test watches the spread in the bursting band by itself."""
_BAND_QUALITY = 4.0
_POWER_PER_KV = 5e-3
"""The relative change of the power that costs as much as 1 kV, in the middle one of the weightings."""
_STIRRING_KV = 0.3
"""Noise that is assumed on the set point, so that the filter damps the bunch's other modes."""
_TRIAL_S = 0.12


class BurstingDesigner(Designer):
    watched = ("radiated power", "%", 100.0)
    taps = 192
    states = 48
    points = 2
    most_sensitivity = math.inf
    """A zero next to the unstable pole makes a high peak unavoidable."""
    trial_episodes = 1

    def completed(self, request: Request, scenario: RingScenario) -> Request:
        setup = Setup(scenario)
        beam, llrf = setup.table("beam", MicrobunchingBeam), setup.table("actuator", Llrf)
        if beam.aim == "low_bursting":
            raise InputError(
                "beam.aim = 'low_bursting': that is a cycle of a bunch that bursts already, and has no linear "
                "model. Use `twin train`, with training.algorithm = 'cma' or 'ppo'."
            )
        several = self.values_seen(scenario) > 1
        if several and request.form == "fir" and not request.carrier:
            raise InputError(
                "A FIR filter reads one value, but select.more_channels gives more. Ask for states."
            )
        safe = min(round(_SAFE_SHARE_OF_TRIP * llrf.trip_kv / llrf.full_scale_kv, 3), 0.99)
        return replace(
            request,
            taps=request.taps or (max(self.taps // 2, (request.states or 0) + 1) if several else None),
            form="linear" if several and not request.carrier else request.form,
            limit=request.limit or safe,
        )

    def is_a_baseline(self, scenario: RingScenario) -> bool:
        return Setup(scenario).table("beam", MicrobunchingBeam).aim == "bursting"

    def values_seen(self, scenario: RingScenario) -> int:
        return 1 + len(scenario.select.more_channels)

    def tables(self, scenario: RingScenario, filters: Mapping[str, Filter], request: Request) -> Tables:
        """An action for each word of the LLRF and the shortest decimator, unless the user has chosen otherwise."""
        llrf = Setup(scenario).table("actuator", Llrf)
        fastest = {"decimation": llrf.turns_per_word, "decimator_steps": 1, "cutoff": 0.01}
        if any(is_users_own(scenario, f"resampling.{key}") for key in fastest):
            fastest = {"decimation": max(scenario.resampling.decimation, llrf.turns_per_word)}
        resampling = scenario.resampling.model_copy(update=fastest)
        tables: Tables = {
            "controller": controller_table(filters[""], scenario, request.limit or 1),
            "resampling": resampling,
            "actuator": llrf.model_copy(update={"keep_every": 1}),
            "beam": scenario.beam.model_copy(update={"aim": "bursting"}),
        }
        if not is_users_own(scenario, "episode.steps"):
            steps = fair_steps(scenario.model_copy(update=tables))
            tables["episode"] = scenario.episode.model_copy(update={"steps": steps})
        return tables

    def adapted(self, scenario: RingScenario) -> Tables:
        """A preset's attenuator may leave room for the low-bursting's peaks. The fast bursting needs the signal."""
        detector = Setup(scenario).table("detector", Schottky)
        mean_mv = _MEAN_SHARE_OF_THE_ADC * scenario.digitiser.full_scale_mv
        is_fixed = is_users_own(scenario, "detector.mean_mv") or detector.responsivity_mv_per_w
        if is_fixed or detector.mean_mv >= mean_mv:
            return {}
        return {"detector": detector.model_copy(update={"mean_mv": mean_mv})}

    def plants(self, scenario: RingScenario, plane: str, elapsed_s: float) -> list[Plant]:
        """They have no `start`: clipped feedback heats a bursting bunch, and catches far more than the model says."""
        setup, turn_s = Setup(scenario, elapsed_s=elapsed_s), scenario.machine.turn_s
        llrf, detector = setup.table("actuator", Llrf), setup.table("detector", Schottky)
        free, latencies_ns = timing_of(scenario, elapsed_s)
        delays_s = [(each + llrf.latency_ns) * 1e-9 for each in latencies_ns]
        refuse_a_long_delay(max(delays_s), turn_s * scenario.resampling.decimation)
        channels = np.array([scenario.select.channel, *scenario.select.more_channels])
        per_mv = np.array(scenario.digitiser.channel_gains)[channels] / scenario.digitiser.full_scale_mv
        plants: list[Plant] = []
        for delay_s, case in product(delays_s, _CASES):
            model = linear_model(scenario, current_ma=case.current * free.record.outcome["current_ma"])
            # The last signal also feeds the digitiser's remaining channels.
            signals_mv = model.detector_mv[np.minimum(channels, len(model.detector_mv) - 1)]
            plant = Plant(
                _detuned(model.a, case.frequency),
                model.b[:, 0] * llrf.full_scale_kv,
                case.gain * signals_mv * per_mv[:, None] * scenario.scale.gain,
                noise=sample_noise(scenario, channels.tolist(), detector.noise_mv),
                watched=np.vstack([model.power, model.spread]),
                disturbance=model.b,
                step_s=turn_s,
            ).behind_the_filters(scenario, math.ceil(delay_s / turn_s) - 1)
            line_rad = abs(np.angle((plants[0] if plants else plant).mode.pole))
            stirred = replace(plant, disturbance=plant.b[:, None] / llrf.full_scale_kv)
            plants.append(_with_weighted_spread(stirred, line_rad))
        return plants

    def weightings(self, plants: Sequence[Plant]) -> list[Weighting]:
        full_scale_kv = float(np.linalg.norm(plants[0].b) / np.linalg.norm(plants[0].disturbance))
        return [Weighting(factor * _POWER_PER_KV * full_scale_kv, _STIRRING_KV) for factor in (3, 1, 0.3)]

    def trial_steps(self, scenario: RingScenario) -> int:
        return math.ceil(_TRIAL_S / scenario.machine.turn_s / scenario.resampling.decimation)


def _detuned(a: Reals, factor: float) -> Reals:
    poles, vectors = np.linalg.eig(a)
    moved = np.abs(poles) * np.exp(1j * factor * np.angle(poles))
    return np.asarray((vectors * moved @ np.linalg.inv(vectors)).real)


def _with_weighted_spread(plant: Plant, line_rad: float) -> Plant:
    """Two more states filter the energy spread around the bursting line."""
    a, b, c, d = signal.tf2ss(*signal.iirpeak(np.clip(line_rad / math.pi, 0.01, 0.99), _BAND_QUALITY))
    power, spread = np.pad(plant.watched, ((0, 0), (0, 2)))
    in_band = d[0] * spread + np.pad(c[0], (len(plant.a), 0))
    return replace(
        plant,
        a=np.block([[plant.a, np.zeros((len(plant.a), 2))], [b * plant.watched[1], a]]),
        b=np.pad(plant.b, (0, 2)),
        c=np.pad(plant.c, ((0, 0), (0, 2))),
        watched=np.array([power, _SPREAD_WEIGHT * spread, _SPREAD_WEIGHT_AT_THE_LINE * in_band]),
        disturbance=np.pad(plant.disturbance, ((0, 2), (0, 0))),
    )
