"""How well a run damped the betatron oscillation."""

from bisect import bisect_left

import numpy as np
from numpy.typing import NDArray

from twin.faults import DrawnFault
from twin.formatting import Summary
from twin.models.beams.betatron import BetatronBeam
from twin.models.detectors.bpm import PositionMonitor
from twin.models.part import Setup
from twin.results.analysis import Analysis
from twin.results.page import Section
from twin.results.running import Run
from twin.results.trial import range_left
from twin.scenario import Scenario

Signal = NDArray[np.float64]

MOST_TURNS = 2**20
"""Only so many turns after the kick are analysed."""
_FIT_DOWN_TO = 0.1
_LEAST_FIT_TURNS = 8
_STEPS_AT_A_TIME = 2**15
_CLEAR_OF_NOISE = 5
"""A rate is only fitted to motion that is so many times what random excitation would give."""
_SET_UP_S, _TURN_S, _PARTICLE_TURN_S = 1e-3, 1e-7, 1e-9
"""The orders of magnitude of what a run costs on one core."""


class BetatronAnalysis(Analysis):
    def summary(self, run: Run) -> Summary:
        beam, rate = run.setup.table("beam", BetatronBeam), rate_after_kick(run)
        end, lost = run.record.loop.turns, run.record.outcome["beam_lost_turn"] is not None
        last_tenth = motion_mm(run, end - min(max(end // 10, 1), MOST_TURNS), end)
        return {
            "tune": beam.tune_at(run.setup.elapsed_s),
            "damping_rate_per_turn": rate,
            "damping_time_ms": 1e3 * run.setup.machine.turn_s / rate if rate and rate > 0 else None,
            "free_growth_rate_per_turn": _free_growth_rate_per_turn(run),
            "residual_um": None if lost else 1e3 * float(last_tenth.real.std()),
            "cost_mm2": cost_mm2(run) if len(oscillation_mm(run)) else None,
            **_action_figures(run),
        }

    def sections(self, run: Run) -> list[Section]:
        from twin.betatron import report

        return report.sections(run)

    def expected_s(self, scenario: Scenario) -> float:
        setup = Setup(scenario)
        turn_s = _TURN_S + _PARTICLE_TURN_S * setup.table("beam", BetatronBeam).particles
        return _SET_UP_S + setup.turns * turn_s


def kick_turn(run: Run) -> int:
    return run.scenario.ring("A kick").gate.trigger_turn + run.setup.table("beam", BetatronBeam).kick_turn


def reaction_turns(run: Run) -> int:
    """Turns that pass before any feedback can answer the kick."""
    applied = run.applied_fs[:1]
    return (
        run.record.loop.turn_clock.edge_after(int(applied[0])) - int(run.turn[0])
        if (applied > 0).any()
        else 0
    )


def motion_mm(run: Run, start: int, stop: int) -> NDArray[np.complex128]:
    """The true x + iq about the shifted orbit in some turns, as far as the run and the beam last."""
    start, lost_turn = max(start, 0), run.record.outcome["beam_lost_turn"]
    stop = max(stop if lost_turn is None else min(stop, lost_turn + 1), 0)
    position, quadrature = run.series["position_mm"][start:stop], run.series["quadrature_mm"][start:stop]
    orbit = run.setup.table("beam", BetatronBeam).orbit_mm(len(position), start - kick_turn(run))
    motion: NDArray[np.complex128] = position - orbit + 1j * quadrature
    return motion


def oscillation_mm(run: Run) -> NDArray[np.complex128]:
    """The motion from the kick on."""
    return motion_mm(run, kick_turn(run), kick_turn(run) + MOST_TURNS)


def amplitude_mm(run: Run, start: int, stop: int) -> float:
    """The rms of the envelope in some turns. A steady offset does not count."""
    motion = motion_mm(run, start, stop)
    return float(motion.std()) if len(motion) else 0.0


def steps_between(run: Run, start: int, stop: int) -> slice:
    return slice(bisect_left(run.turn, start), bisect_left(run.turn, stop))


def saturated_share(run: Run, start: int, stop: int) -> float:
    """Of the steps in some turns, those that drive the converter or its amplifier to the limit."""
    action = run.action[steps_between(run, start, stop)]
    limit = min(
        1 / max(abs(getattr(run.setup.scenario.actuator, "amplifier_gain", 1)), 1),
        getattr(run.setup.scenario.controller, "limit", None) or 1,
        range_left(run, "actuator", stop),
    )
    return 1 - float((np.abs(action) < 0.999 * limit).mean()) if action.size else 0.0


def feedback_off_turns(run: Run) -> range:
    """The first window in which a fault leaves the beam free, as in a grow/damp measurement. It may be empty."""
    faults, end = run.record.outcome.get("faults", {}), run.record.loop.turns
    windows = [
        range(faults[name]["start_turn"], min(faults[name]["end_turn"] or end, end))
        for name, fault in run.scenario.faults.items()
        if isinstance(fault, DrawnFault) and faults.get(name, {}).get("fired")
        if fault.cuts_feedback(faults[name])
    ]
    return min(filter(None, windows), key=lambda window: window.start, default=range(0))


def fit_start_turn(run: Run) -> int:
    """Where the damping rate's fit starts: when feedback answers the kick, or returns to a beam that still swings."""
    beam, off = run.setup.table("beam", BetatronBeam), feedback_off_turns(run)
    answered = kick_turn(run) + reaction_turns(run)
    if (
        not off
        or off.stop + _LEAST_FIT_TURNS > run.record.loop.turns
        or (beam.kick_mm and off.stop <= answered)
    ):
        return answered
    returned = off.stop + reaction_turns(run)
    swing_mm = float(np.abs(motion_mm(run, returned, returned + 1)).sum())
    return returned if swing_mm > max(_FIT_DOWN_TO * abs(beam.kick_mm), _noise_mm(beam, off)) else answered


def _noise_mm(beam: BetatronBeam, turns: range) -> float:
    return float(_CLEAR_OF_NOISE * 1e-3 * beam.excitation_um * len(turns) ** 0.5)


def rate_after_kick(run: Run) -> float | None:
    """The summary's `damping_rate_per_turn`."""
    return damping_rate_per_turn(envelope_to_fit_mm(run))


def envelope_to_fit_mm(run: Run) -> Signal:
    """From `fit_start_turn` for as long as feedback is on. It is empty if nothing has set the beam swinging."""
    start, off = fit_start_turn(run), feedback_off_turns(run)
    if start == kick_turn(run) + reaction_turns(run) and not run.setup.table("beam", BetatronBeam).kick_mm:
        return np.empty(0)
    stop = off.start if off.start > start + _LEAST_FIT_TURNS else max(kick_turn(run), off.stop) + MOST_TURNS
    return np.abs(motion_mm(run, start, min(stop, start + MOST_TURNS)))


def _free_growth_rate_per_turn(run: Run) -> float | None:
    """Negative if the free beam decays."""
    beam, off = run.setup.table("beam", BetatronBeam), feedback_off_turns(run)
    start = kick_turn(run) if beam.kick_mm and kick_turn(run) in off else off.start + reaction_turns(run)
    envelope = np.abs(motion_mm(run, start, min(off.stop, start + MOST_TURNS)))
    if len(envelope) < _LEAST_FIT_TURNS or not envelope.max() > _noise_mm(beam, off):
        return None
    return -_fitted_rate(envelope)


def _action_figures(run: Run) -> Summary:
    """Of the action as the converter gives it, which is clipped to full scale."""
    total = squares = 0.0
    for first in range(0, len(run.action), _STEPS_AT_A_TIME):
        action = np.clip(run.action[first : first + _STEPS_AT_A_TIME], -1, 1).astype(float).ravel()
        total, squares = total + action.sum(), squares + action @ action
    count = run.action.size
    return {
        "action_rms": float(np.sqrt(squares / count)) if count else None,
        "action_mean": float(total / count) if count else None,
    }


def cost_mm2(run: Run) -> float:
    """The sum of the true x squared after the kick. A lost beam counts as staying at the aperture."""
    x = oscillation_mm(run).real
    missing = min(MOST_TURNS, max(run.record.loop.turns - kick_turn(run), 0)) - len(x)
    return float(x @ x + missing * run.setup.table("beam", BetatronBeam).aperture_mm ** 2)


def damping_rate_per_turn(envelope: Signal) -> float | None:
    """Lambda of eq. 5.8, fitted until the envelope first falls to a tenth. Negative for growth."""
    if len(envelope) < _LEAST_FIT_TURNS or not envelope[0] > 0:
        return None
    return _fitted_rate(fitted_part(envelope))


def fitted_part(envelope: Signal) -> Signal:
    fallen = np.flatnonzero(envelope < _FIT_DOWN_TO * envelope[0])
    # An unstable loop can cancel the kick before it grows. A dip like that is no damping.
    regrown = envelope[-_LEAST_FIT_TURNS:].mean() > envelope[0]
    return envelope[: max(fallen[0], 2)] if len(fallen) and not regrown else envelope


def _fitted_rate(fitted: Signal) -> float:
    # Weighted so, a straight line through the logarithm is close to least squares on the envelope itself.
    weights, turns = fitted**2, np.arange(len(fitted), dtype=float)
    turns -= weights @ turns / weights.sum()
    return -float((weights * turns) @ np.log(np.maximum(fitted, 1e-300)) / ((weights * turns) @ turns))


def second_monitor_mm(run: Run) -> Signal:
    """The oscillation as another monitor like the first sees it, elsewhere in the ring and with its own noise."""
    beam, motion = run.setup.table("beam", BetatronBeam), oscillation_mm(run)
    position: Signal = (motion * np.exp(-1j * np.radians(beam.second_monitor_phase_deg))).real
    monitor = run.scenario.ring("A monitor").detector
    if isinstance(monitor, PositionMonitor):
        mv_per_mm = abs(monitor.sensitivity_mv_per_mm_ma) * beam.current_at_ma(run.setup.elapsed_s)
        noise_mm = monitor.noise_mv / mv_per_mm if mv_per_mm else 0.0
        position = position + noise_mm * run.setup.generator("second monitor").standard_normal(len(position))
    return position


def measured_envelope(position: Signal) -> Signal:
    """The magnitude of the analytic signal, as in thesis 5.6, smoothed over a few turns."""
    from scipy.ndimage import uniform_filter1d

    # SciPy's `hilbert` takes most of a second to import. Padding keeps the kick from leaking round into the quiet end.
    spectrum = np.fft.rfft(position, 2 * len(position))
    spectrum[1:-1] *= 2
    envelope: Signal = uniform_filter1d(np.abs(np.fft.ifft(spectrum, 2 * len(position))[: len(position)]), 9)
    return envelope
