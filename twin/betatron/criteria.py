"""What a GO means for one bunch's betatron oscillation."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from twin.betatron.analysis import (
    MOST_TURNS,
    cost_mm2,
    fit_start_turn,
    kick_turn,
    motion_mm,
    saturated_share,
    steps_between,
)
from twin.betatron.quiet_run import SmallSignal
from twin.betatron.running_on import free_twin
from twin.betatron.settling import ends_rattling, largest_kick_mm, settling
from twin.betatron.stability import poles_of, small_signal
from twin.controllers.fir import FirFilter
from twin.formatting import Summary
from twin.models.beams.betatron import BetatronBeam
from twin.models.part import Setup
from twin.results.criteria import (
    BETTER,
    SETTLED,
    STABLE,
    Cause,
    Criteria,
    Evidence,
    Knob,
    Reading,
    delay_knob,
)
from twin.results.headline import rounded
from twin.results.running import Run
from twin.results.trial import Changes, Trial
from twin.scenario import Scenario

_MOST_COST_RATIO = 0.99
"""Feedback that gains less than a hundredth is not credited."""
_SLIGHT_COST_RATIO = 0.7
"""Above this the verdict says how little was gained. Random weights reach it by luck."""
_MOST_LINGERING = 1.02
"""Of `SmallSignal.against_free` in a quiet run, where the ADC's rounding blurs the comparison."""
_STEADY_DAMPING_TIMES = 40
"""For so long a beam without a kick is watched. Noise takes a few of them to build up, and many to average."""
_MOST_STEADY_TURNS = 2**18


class BetatronCriteria(Criteria):
    compared = ("damping_rate_per_turn", "residual_um", "actuator_saturations")
    swept = ("cost_vs_fir", "damping_rate_per_turn")
    main_keys = tuple(f"beam.{key}" for key in ("tune", "current_ma", "kick_mm", "kicker_phase_deg"))
    machine_keys = (
        *(f"beam.{key}" for key in ("tune", "damping_rate_per_turn", "current_ma", "kick_mm", "aperture_mm")),
        *(f"beam.{key}" for key in ("monitor_beta_m", "kicker_beta_m", "kicker_phase_deg")),
        *(f"beam.{key}" for key in ("septum_shift_mm", "excitation_um")),
        "detector.sensitivity_mv_per_mm_ma",
        "detector.noise_mv",
        "actuator.kick_kv",
        "actuator.cable_delay_ns",
        "link.fiber_length_m",
    )

    def scope(self, scenario: Scenario) -> tuple[str, str]:
        left_out = "the other bunches and planes, and their coupling"
        if Setup(scenario).table("beam", BetatronBeam).tune_drift_per_s:
            left_out += "; the tune's drift after the episode"
        return "one bunch in one plane, and the hardware", left_out

    def outcome(self, run: Run) -> str:
        summary, kick_mm = run.summary, run.setup.table("beam", BetatronBeam).kick_mm
        if summary["beam_lost_turn"] is not None:
            return f"The beam is lost in turn {summary['beam_lost_turn']:,}."
        ending = f"the beam ends at {rounded(summary['residual_um'])} µm rms"
        if not kick_mm or kick_turn(run) >= run.record.loop.turns:
            return f"Without a kick in this run, {ending}."
        return f"After a kick of {abs(kick_mm):.3g} mm, {ending}."

    def readings(self, run: Run) -> list[Reading]:
        summary, rate = run.summary, run.summary["damping_rate_per_turn"]
        return [
            Reading("Damping time of the kick", summary["damping_time_ms"], "ms"),
            Reading("Growth rate" if rate and rate < 0 else "Damping rate", rate and abs(rate), "per turn"),
            Reading("Growth rate with feedback off", summary["free_growth_rate_per_turn"], "per turn"),
            Reading("Residual motion", summary["residual_um"], "µm rms"),
            Reading("Action rms", _percent(summary["action_rms"]), "% of full scale"),
            Reading("Action mean", _percent(summary["action_mean"]), "% of full scale"),
            *super().readings(run),
        ]

    def evidence(self, run: Run, trial: Trial) -> Iterator[Evidence]:
        beam = run.setup.table("beam", BetatronBeam)
        if _never_acts(run):
            yield Evidence(BETTER, False, "Feedback does no better than none: every action is zero.")
            return
        small = small_signal(trial, run)
        rate = small.rate_per_turn
        time_ms = 1e3 * run.setup.machine.turn_s / rate if rate and rate > 0 else None
        supplies = {} if beam.kick_mm else {"damping_rate_per_turn": rate, "damping_time_ms": time_ms}
        readings = [Reading("Damping time of a small kick", time_ms, "ms")] if supplies else []
        figures = {"rate_per_turn": rate, "method": "poles" if small.by_poles else "quiet run"}
        yield Evidence(STABLE, small.stable, small.text, figures, small.turn, supplies, readings)
        end = settling(run, trial, small)
        yield Evidence(SETTLED, end.settled, end.text, {"turns": end.run.record.loop.turns}, end.turn)
        if end.settled:
            yield _against_free_beam(end.run, trial, small)

    def is_stable(self, trial: Trial) -> bool:
        return bool(small_signal(trial, compared=False).stable)

    def limits(self, trial: Trial) -> Summary:
        small = small_signal(trial, compared=False)
        return {"largest_kick_mm": largest_kick_mm(trial, small) if small.stable else 0.0}

    def limit_readings(self, limits: Summary) -> list[Reading]:
        return [Reading("Largest kick recovered", limits["largest_kick_mm"], "mm")]

    def training_readings(self, figures: Summary) -> list[Reading]:
        return [
            Reading("Cost against the best FIR", figures.get("cost_vs_best_fir"), "times"),
            Reading("Cost against the best unsaturated FIR", figures.get("cost_vs_fir"), "times"),
        ]

    def knobs(self, trial: Trial) -> Iterator[Knob]:
        values, controller = trial.values, trial.scenario.ring("A margin").controller
        halvings = 8 if trial.scenario.engine == "compiled" else 3

        def at_current(percent: float) -> Changes:
            change_ma = values["beam.current_ma"] * percent / 100
            tune = values["beam.tune"] + values["beam.tune_shift_per_ma"] * change_ma
            return {"beam.current_ma": values["beam.current_ma"] + change_ma, "beam.tune": tune}

        # Any controller has a kicker, whose strength moves the loop's gain and not the level of saturation.
        if key := next((key for key in ("actuator.kick_kv", "controller.gain") if key in values), None):
            yield Knob("gain_db", "Loop gain (dB)", trial.scaled_db(key), 3, -40, 80, halvings)
        has_phase = isinstance(controller, FirFilter) and not controller.coefficients
        phase = "controller.phase_deg" if has_phase else "beam.kicker_phase_deg"
        yield Knob("phase_deg", f"{phase} (degrees)", trial.shifted(phase), 10, -180, 180, halvings)
        yield delay_knob(trial, 1, halvings)
        lowest = -min(0.25, 0.99 * values["beam.tune"])
        yield Knob("tune", "Tune", trial.shifted("beam.tune"), 0.005, lowest, 0.25, halvings)
        yield Knob("current_percent", "Current (%)", at_current, 10, -95, 100, halvings)

    def cause(self, key: str, run: Run) -> Cause:
        if key not in ("damping_rate_per_turn", "damping_time_ms", "beam_lost_turn"):
            return Cause()
        if (lost_turn := run.summary["beam_lost_turn"]) is not None:
            return Cause("", lost_turn)
        if run.summary["damping_rate_per_turn"] is None and run.setup.table("beam", BetatronBeam).kick_mm:
            return Cause(
                f"The kick comes in turn {kick_turn(run):,}, too late to fit its decay. Raise episode.steps."
            )
        return Cause("", fit_start_turn(run))

    def candidates(self, trial: Trial) -> Iterator[tuple[str, Changes]]:
        from twin.betatron.baselines import tuned_filters

        yield from super().candidates(trial)
        yield from tuned_filters(trial)
        if kick_kv := trial.values.get("actuator.kick_kv"):
            for factor in (2, 4, 8):
                yield f"A kicker {factor} times as strong", {"actuator.kick_kv": factor * kick_kv}

    def score(self, run: Run) -> float:
        """The sum of the true x squared over the free beam's, and at least 1 for a loop that is seen to be unsound."""
        end = run.record.loop.turns
        if (lost_turn := run.summary["beam_lost_turn"]) is not None:
            return 3 - float(lost_turn) / end
        held, free = _watched_cost_mm2(run), _free_cost_mm2(Trial.repeating(run))
        ratio = held / free if free else 1 + held
        # Growth is squeezed into the scores below those of a lost beam.
        ratio = ratio if ratio <= 1 else 2 - 1 / ratio
        if (poles := poles_of(run)) and not poles.stable:
            return max(ratio, 1 + min(-(poles.rate_per_turn or 0), 1))
        return max(ratio, 1 + saturated_share(run, end - end // 4, end) / 2) if ends_rattling(run) else ratio


def _never_acts(run: Run) -> bool:
    """Whether the controller has seen the kick, and answered nothing. To a beam at rest it may rightly be deaf."""
    is_kicked = run.setup.table("beam", BetatronBeam).kick_mm
    after_kick = run.sample[steps_between(run, kick_turn(run) + 1, run.record.loop.turns)]
    return bool(is_kicked and after_kick.any() and not run.action.any())


def _percent(share: float | None) -> float | None:
    return None if share is None else round(100 * share, 2) + 0.0


def _against_free_beam(run: Run, trial: Trial, small: SmallSignal) -> Evidence:
    beam = run.setup.table("beam", BetatronBeam)
    if beam.kick_mm:
        turns = min(run.record.loop.turns, kick_turn(run) + MOST_TURNS)
        held, free = cost_mm2(run), _free_cost_mm2(trial.lasting(turns))
        what = "The sum of the true x² after the kick"
    else:
        held, free = _steady_variances_mm2(run, trial, beam)
        what = "The variance of the true position"
    ratio = held / free if free else None
    figures = {"ratio": ratio}
    if small.against_free > (_MOST_COST_RATIO if small.by_poles else _MOST_LINGERING):
        return Evidence(
            BETTER, False, f"Feedback does no better than none. {small.text}", figures, small.turn
        )
    # Decoherence, or a subclass's own physics, may hold a beam whose rate alone would make it grow.
    if beam.damping_rate_per_turn < 0 and beam.particles == 1 and type(beam).build is BetatronBeam.build:
        return Evidence(BETTER, True, "The free beam is unstable, and feedback holds it.", figures)
    if ratio is None:
        return Evidence(
            BETTER, False, "Nothing moves the free beam, so feedback can only add noise.", figures
        )
    text = f"{what} is {ratio:.3g} of the free beam's."
    if not ratio < _MOST_COST_RATIO:
        return Evidence(BETTER, False, f"Feedback does no better than none. {text}", figures)
    caveat = (
        f"It gains little, though: {what[0].lower()}{what[1:]} is only {1 - ratio:.0%} below the free beam's. "
        f"To demand more, set expect.evidence.{BETTER}.ratio.at_most."
    )
    return Evidence(BETTER, True, text, figures, caveat=caveat if ratio > _SLIGHT_COST_RATIO else "")


def _steady_variances_mm2(run: Run, trial: Trial, beam: BetatronBeam) -> tuple[float, float]:
    """With and without feedback, once noise has built the motion up."""
    wanted = min(_STEADY_DAMPING_TIMES / max(beam.damping_rate_per_turn, 1e-9), _MOST_STEADY_TURNS)
    turns = run.record.loop.turns
    if beam.damping_rate_per_turn >= 0 and turns < wanted:
        turns = int(wanted)
    longer = trial.lasting(min(turns, MOST_TURNS))
    if trial.scenario.engine == "compiled" and turns > run.record.loop.turns:
        run = longer.run()
    held, free = (_late_variance_mm2(each) for each in (run, free_twin(longer)))
    return held, free


def _late_variance_mm2(run: Run) -> float:
    lost_turn = run.record.outcome["beam_lost_turn"]
    if lost_turn is not None:
        return run.setup.table("beam", BetatronBeam).aperture_mm ** 2
    end = run.record.loop.turns
    return float(np.var(motion_mm(run, max(end // 4, end - MOST_TURNS), end).real))


def _watched_cost_mm2(run: Run) -> float:
    kicked = run.setup.table("beam", BetatronBeam).kick_mm and kick_turn(run) < run.record.loop.turns
    return cost_mm2(run) if kicked else _late_variance_mm2(run)


def _free_cost_mm2(trial: Trial) -> float:
    """Searches and margins ask for the same free beam hundreds of times."""
    ring = trial.scenario.ring("A free beam")
    # Physics or blocks of the user's own may depend on any setting.
    if ring.blocks or type(ring.beam).build is not BetatronBeam.build:
        return _watched_cost_mm2(free_twin(trial))
    times = (trial.episode, trial.elapsed_s, ring.gate.trigger_turn, Setup(ring).turns)
    return _remembered_cost_mm2(
        _FreeBeam((ring.beam.model_dump_json(), ring.machine, ring.seed, times), trial)
    )


@dataclass(frozen=True)
class _FreeBeam:
    key: Hashable
    """All that decides its motion."""
    trial: Trial = field(compare=False)


@lru_cache(maxsize=64)
def _remembered_cost_mm2(beam: _FreeBeam) -> float:
    return _watched_cost_mm2(free_twin(beam.trial))
