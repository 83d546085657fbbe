"""The FIR filters that a policy has to beat, tuned over gain and phase on the twin."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from twin.betatron.analysis import cost_mm2
from twin.betatron.settling import ends_rattling
from twin.betatron.stability import poles_of, small_signal
from twin.controllers.fir import FirFilter
from twin.models.beams.betatron import BetatronBeam
from twin.models.errors import InputError, SimulationError
from twin.models.hdl import RtlSettings
from twin.models.part import Controller, Setup
from twin.results.running import Run, run
from twin.results.trial import Changes, Trial
from twin.scenario import RingScenario

_SCAN_PHASES_DEG = range(0, 360, 60)
_FAINT_LOG_GAIN = -30.0
_MOST_TRIALS = 28
_TUNING_RUNS = 100
_OFF_BAND = 0.1
"""Of the distance from a pass band's centre to its first zero."""
_UNSTABLE_PENALTY = 50.0
"""Added to the logarithm of the cost. A limit cycle can cost less than any stable filter."""
_GAIN_MARGIN = 2**0.5
"""At the very edge of stability a filter rings on the noise."""
_BUNDLED_CORES = RtlSettings()
EPISODES = 4
"""At high gain a filter rattles on the noise, and one episode's least cost would be luck."""


class TunedFilters(NamedTuple):
    unsaturated: FirFilter
    """The best whose action never passes full scale."""
    best: FirFilter
    """The best that leaves saturation, and is stable with 3 dB to spare."""


def with_controller(scenario: RingScenario, controller: Controller) -> RingScenario:
    """A baseline, on the bundled cores. For running only: the copy's origins are still the original's."""
    return scenario.model_copy(update={"controller": controller, "rtl": _BUNDLED_CORES})


def centred_filter(tune: float) -> FirFilter:
    """Eq. 5.3 on the tune, over the length nearest to whole periods, which rejects the orbit."""
    fraction = tune % 1
    shortest = int(min(max(6, 1 / max(min(fraction, 1 - fraction), 1e-3)), 26))
    length = min(range(shortest, shortest + 7), key=lambda taps: abs(math.remainder(taps * fraction, 1)))
    return FirFilter(kind="fir", length=length, frequency=length * fraction)


def tune_fir(scenario: RingScenario, elapsed_s: float = 0.0, episode: int = 0) -> TunedFilters:
    """Tune on the episodes from `episode` down. A scenario's own eq. 5.3 filter keeps its length and frequency."""
    search = _Search(scenario, _shape_for(scenario, elapsed_s), elapsed_s, episode)
    # So faint a filter leaves the beam alone, which gives the gain at which the kick just saturates.
    faint = search.attempt(_FAINT_LOG_GAIN, 0)
    saturating_log_gain = _FAINT_LOG_GAIN - math.log(max(faint.peak_action, 1e-20) / 0.97)
    for log_gain in (saturating_log_gain, saturating_log_gain - 2.5):
        for phase_deg in _SCAN_PHASES_DEG:
            search.attempt(min(log_gain, 15), phase_deg)
    search.descend(search.best(most_action=1.5), log_step=-0.2, saturation_penalty=3)
    unsaturated = search.best(most_action=1)

    # The costs so far are of one episode, and cannot be compared with means over several.
    search = _Search(scenario, search.shape, elapsed_s, episode, EPISODES)
    for step in range(7):
        search.attempt(math.log(unsaturated.gain) + 0.8 * step, unsaturated.phase_deg)
    search.descend(search.best(), log_step=0.4, saturation_penalty=0)
    return TunedFilters(unsaturated, search.best())


def _shape_for(scenario: RingScenario, elapsed_s: float) -> FirFilter:
    shape = scenario.controller
    if not isinstance(shape, FirFilter) or shape.coefficients:
        shape = centred_filter(Setup(scenario).table("beam", BetatronBeam).tune_at(elapsed_s))
    wired = Setup(scenario)
    scenario.loop(wired)
    needs_a_value = wired.sample_width > 1 and shape.sample_value is None
    return shape.model_copy(update={"sample_value": 0}) if needs_a_value else shape


class _Attempt(NamedTuple):
    fir: FirFilter
    log_cost: float
    peak_action: float


@dataclass
class _Search:
    """Over the logarithm of a filter's gain, and its phase."""

    scenario: RingScenario
    shape: FirFilter
    elapsed_s: float
    first_episode: int
    episodes: int = 1
    attempts: list[_Attempt] = field(default_factory=list)

    def attempt(self, log_gain: float, phase_deg: float) -> _Attempt:
        fir = self.shape.model_copy(update={"gain": math.exp(log_gain), "phase_deg": float(phase_deg) % 360})
        runs = [
            run(with_controller(self.scenario, fir), episode=self.first_episode - n, elapsed_s=self.elapsed_s)
            for n in range(self.episodes)
        ]
        log_cost = math.log(fmean(map(cost_mm2, runs)) + 1e-300)
        log_cost += 0 if _is_stable(runs[0], fir.gain) else _UNSTABLE_PENALTY
        self.attempts.append(_Attempt(fir, log_cost, float(np.abs(runs[0].action).max(initial=0))))
        return self.attempts[-1]

    def descend(self, start: FirFilter, log_step: float, saturation_penalty: float) -> None:
        def objective(point: list[float]) -> float:
            found = self.attempt(*point)
            return found.log_cost + saturation_penalty * math.log(max(found.peak_action, 1))

        log_gain, phase_deg = math.log(start.gain), start.phase_deg
        simplex = [[log_gain, phase_deg], [log_gain + log_step, phase_deg], [log_gain, phase_deg + 12]]
        options = {"initial_simplex": simplex, "maxfev": _MOST_TRIALS, "xatol": 0.5, "fatol": 3e-4}
        minimize(
            objective, simplex[0], method="Nelder-Mead", bounds=[(-40, 20), (None, None)], options=options
        )

    def best(self, most_action: float = math.inf) -> FirFilter:
        allowed = (each for each in self.attempts if each.peak_action <= most_action)
        return min(allowed, key=lambda each: each.log_cost).fir


def _is_stable(first: Run, gain: float) -> bool:
    def holds(changes: Changes) -> bool:
        found = poles_of(first, changes) or small_signal(
            Trial.repeating(first).without_faults().changed(changes), compared=False
        )
        return bool(found.stable)

    return not ends_rattling(first) and holds({}) and holds({"controller.gain": gain * _GAIN_MARGIN})


def tuned_filters(trial: Trial) -> Iterator[tuple[str, Changes]]:
    """The settings that put each tuned filter in the place of the trial's controller."""
    scenario = trial.scenario.ring("A filter")
    if not trial.values["beam.kick_mm"]:
        return
    trial.reserve(_TUNING_RUNS)
    try:
        filters = tune_fir(_on_the_tune(scenario, trial.values["beam.tune"]))
    except (InputError, SimulationError):
        return
    for label, fir in zip(("Best FIR that does not saturate", "Best FIR"), filters, strict=True):
        values = fir.model_dump(
            include={"kind", "length", "frequency", "phase_deg", "gain", "sample_value"}, exclude_none=True
        )
        changes = {
            f"controller.{key}": float(f"{value:.4g}") if isinstance(value, float) else value
            for key, value in values.items()
        }
        if isinstance(scenario.controller, FirFilter):
            changes = {key: value for key, value in changes.items() if value != trial.values.get(key)}
            changes |= {"controller.coefficients": []} if scenario.controller.coefficients else {}
        yield label, changes


def _on_the_tune(scenario: RingScenario, tune: float) -> RingScenario:
    """A filter that was made for another tune gets its pass band moved."""
    own, centred = scenario.controller, centred_filter(tune)
    if not isinstance(own, FirFilter) or own.coefficients or centred.length > own.taps:
        return scenario
    off = min(abs(math.remainder(own.frequency / own.length - each, 1)) for each in (tune, -tune))
    moved = {"controller.length": centred.length, "controller.frequency": centred.frequency}
    return scenario.with_values(moved).ring("A filter") if off * own.length > _OFF_BAND else scenario
