"""What the bunch did in the second half of a run, and how that compares with the free beam."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from twin.bursting import signals
from twin.bursting.signals import Series
from twin.controllers.none import NoFeedback
from twin.models.clock import FS_PER_NS

if TYPE_CHECKING:
    from twin.running import Run
    from twin.scenario import RingScenario

FAIR_S = 0.25
FAIR_POWER_CHANGE = 0.15
MOST_TURNS = 2**23
"""Of a longer second half, only so many last turns are analysed."""
_BURSTING_BAND = (0.8, 1.2)

_FREE_RUNS: WeakKeyDictionary[Run, Run] = WeakKeyDictionary()


def judged(run: Run, name: str) -> Series:
    """The second half of a series that has one value a turn."""
    series = run.series[name]
    return series[len(series) // 2 :][-MOST_TURNS:]


def resting(scenario: RingScenario) -> RingScenario:
    """The same steps without a controller or faults."""
    controller = NoFeedback(kind="none")
    turns = scenario.resampling.samples_per_step(scenario.controller)
    resampling = scenario.resampling.model_copy(update={"decimation": turns})
    return scenario.model_copy(
        update={"controller": controller, "resampling": resampling, "faults": {}, "blocks": {}}
    )


def free_run(run: Run) -> Run:
    """The same episode, with the same start and noise, while the actuator rests."""
    from twin.running import run as run_episode

    if not run.action.any():
        return run
    if run not in _FREE_RUNS:
        free = resting(run.scenario.ring("A free beam"))
        _FREE_RUNS[run] = run_episode(free, episode=run.setup.episode, elapsed_s=run.setup.elapsed_s)
    return _FREE_RUNS[run]


def summarise(run: Run) -> dict[str, Any]:
    machine = run.setup.machine
    turn_s, synchrotron_hz = machine.turn_s, machine.synchrotron_frequency_khz * 1e3
    power, spread, trips = (judged(run, name) for name in ("csr_power_w", "energy_spread", "rf_trips"))
    mean_w, position = _mean(power), judged(run, "position_ps")
    bursting_hz = signals.bursting_hz(power, turn_s, synchrotron_hz)
    summary = {
        "bunch_length_ps": _mean(judged(run, "bunch_length_ps")),
        "energy_spread": _mean(spread),
        "position_rms_ps": float(position.std(dtype=np.float64)),
        "csr_power_w": mean_w,
        "csr_power_relstd": float(power.std(dtype=np.float64)) / mean_w if mean_w else 0.0,
        "bursting_khz": bursting_hz and bursting_hz / 1e3,
        "low_bursting_hz": signals.low_bursting_hz(power, spread, turn_s, synchrotron_hz),
        "rf_trips": int(
            trips[-1] - run.series["rf_trips"][max(-len(trips) - 1, -len(run.series["rf_trips"]))]
        ),
        "modulation_mean_kv": _mean(judged(run, "rf_amplitude_v")) / 1e3,
        "modulation_rms_kv": float(judged(run, "rf_amplitude_v").std(dtype=np.float64)) / 1e3,
        "group_delay_ns": run.setup.scenario.resampling.group_delay_turns(run.setup)
        * float(run.setup.turn_clock.period_fs / FS_PER_NS),
    }
    return summary | _against_free_beam(run)


def _against_free_beam(run: Run) -> dict[str, Any]:
    machine, free = run.setup.machine, free_run(run)
    turn_s, synchrotron_hz = machine.turn_s, machine.synchrotron_frequency_khz * 1e3

    def attenuation(name: str) -> float | None:
        if run.record.outcome["beam_lost_turn"] is not None:
            return None
        return signals.variance_ratio(judged(run, name), judged(free, name), turn_s)

    off = signals.spectrum(judged(free, "detector_mv"), turn_s, padding=1)
    on = off if free is run else signals.spectrum(judged(run, "detector_mv"), turn_s, padding=1)
    free_w, band_ratio = _mean(judged(free, "csr_power_w")), None
    if line_hz := signals.bursting_hz(judged(free, "csr_power_w"), turn_s, synchrotron_hz):
        band_on, band_off = (
            each.between(*(line_hz * edge for edge in _BURSTING_BAND)).power for each in (on, off)
        )
        band_ratio = band_on / band_off if band_off else None
    test: dict[str, Any] = {
        "judged_s": len(judged(run, "csr_power_w")) * turn_s,
        "mean_power_ratio": _mean(judged(run, "csr_power_w")) / free_w if free_w else None,
        "resonance_ratio": signals.resonance_ratio(on, off, synchrotron_hz),
    }
    test["valid"] = not failures(test, run.record.outcome)
    return {
        "attenuation": attenuation("detector_mv"),
        "fair_test": test,
        "broadband_attenuation": attenuation("csr_power_w"),
        "spread_attenuation": attenuation("energy_spread"),
        "bursting_band_ratio": band_ratio,
    }


def failures(test: dict[str, Any], outcome: dict[str, Any]) -> list[str]:
    """Why a run's attenuation does not count. Whether it holds at another resolution takes another run."""
    power, resonance = test["mean_power_ratio"], test["resonance_ratio"]
    reasons = {
        f"less than {FAIR_S} s were judged": test["judged_s"] < FAIR_S,
        "the RF tripped": outcome["rf_trips_in_all"] > 0,
        "the bunch left the grid": outcome["beam_lost_turn"] is not None,
        f"the mean power moved by over {FAIR_POWER_CHANGE:.0%}": power is None
        or abs(power - 1) > FAIR_POWER_CHANGE,
        "the line near twice the synchrotron frequency is stronger than the free beam's low-bursting": (
            resonance is None or resonance >= 1
        ),
    }
    return [reason for reason, holds in reasons.items() if holds]


def _mean(series: Series) -> float:
    return float(series.mean(dtype=np.float64))
