"""What a GO means for the whole ring: it is judged over all modes of all planes that are on."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from twin.bunches.analysis import PlaneRun, RingRun
from twin.bunches.beam import Bunches
from twin.bunches.fir import BunchFir
from twin.bunches.linear import modes_of
from twin.bunches.lost_beats import may_overflow
from twin.bunches.settling import settling
from twin.bunches.slips import delay_keeps_growing, past_the_stalls
from twin.bunches.stability import Stability, stability
from twin.faults import left_as_set
from twin.formatting import Summary
from twin.models.errors import InputError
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

KEEPS_UP = "keeps_up"
_SLIGHT_RATIO, _BETTER_RATIO, _WORSE_RATIO = 0.7, 0.99, 1.05
"""Of the mean square with feedback over that without."""
_AT_REST_MM2 = 1e-18
_CURRENT_OCTAVES = 8
"""The current limit is sought this far above and below the scenario's current."""
_REMEDIES = {
    "link": "Raise link.lane_rate_gbps or link.lanes, or stream fewer link.bunches",
    "fabric": "Give the controller more bunches in each clock, or raise fabric.clock_mhz",
    "tiles": "Raise controller.tiles, or use a smaller network",
}


class BunchesCriteria(Criteria):
    compared = ("bunches_lost", "actuator_saturations", "delay_turns")
    swept = tuple(f"planes.{plane}.growth_per_s" for plane in "xyz")
    main_keys = ("beam.planes", "beam.total_current_ma", "beam.particles")
    machine_keys = (
        "beam.total_current_ma",
        "beam.wall.radius_mm",
        "beam.wall.resistivity_ohm_m",
        "detector.sensitivity_mv_per_mm_ma",
        "detector.noise_mv",
        "actuator.stripline.power_w",
        "actuator.stripline.shunt_kohm",
        "actuator.stripline.bandwidth_mhz",
        "actuator.cable_delay_ns",
    )

    def scope(self, scenario: Scenario) -> tuple[str, str]:
        beam = Setup(scenario).table("beam", Bunches)
        off = [name for name in "xyz" if name not in beam.planes]
        left_out = [f"the motion in {' and '.join(off)}"] * bool(off) + ["head-tail modes and ions"]
        left_out += ["decoherence"] * (beam.particles == 1)
        return f"every bunch and mode in {' and '.join(beam.planes)}, and the hardware", ", ".join(left_out)

    def outcome(self, run: Run) -> str:
        summary = run.summary
        measured = {
            name: each for name, each in summary["planes"].items() if each["growth_per_s"] is not None
        }
        clauses = [_overload(summary)] if summary["cannot_keep_up"] else []
        if measured:
            name, plane = max(measured.items(), key=lambda item: item[1]["growth_per_s"])
            mode, rate = f"{plane['fastest_mode']} in {name}", f"{rounded(abs(plane['growth_per_s']))} per s"
            clauses.append(
                f"In this run mode {mode} grows at {rate}."
                if plane["growth_per_s"] > 0
                else f"In this run the slowest mode, {mode}, decays at {rate}."
            )
        if "bunches_cleaned" in summary:
            wanted = summary["bunches_cleaned"] + summary["bunches_not_cleaned"]
            clauses.append(f"Cleaning empties {summary['bunches_cleaned']:,} of {wanted:,} buckets.")
        if lost := summary["bunches_lost"]:
            clauses.append(
                f"{lost:,} of {summary['bunches']:,} bunches are lost, from turn {summary['beam_lost_turn']:,} on."
            )
        else:
            clauses.append("The other bunches stay." if "bunches_cleaned" in summary else "No bunch is lost.")
        return " ".join(clauses)

    def readings(self, run: Run) -> list[Reading]:
        readings = []
        for name, plane in run.summary["planes"].items():
            readings += [
                Reading(f"Growth in {name}, fitted to the run", plane["growth_per_s"], "per s"),
                Reading(f"Growth in {name}, by eigenvalues", plane["exact_growth_per_s"], "per s"),
                Reading(f"Growth in {name} without feedback", plane["free_growth_per_s"], "per s"),
                Reading(f"Residual motion in {name}", plane["residual_um"], "µm rms"),
            ]
        delay_turns = run.summary["delay_turns"]
        return [
            *readings,
            Reading("Delay from sample to kick", delay_turns, "turn" if delay_turns == 1 else "turns"),
            *super().readings(run),
        ]

    def evidence(self, run: Run, trial: Trial) -> Iterator[Evidence]:
        slow = run.summary["cannot_keep_up"]
        yield Evidence(
            KEEPS_UP, not slow, _overload(run.summary) if slow else "The hardware keeps up with all bunches."
        )
        ring = past_the_stalls(RingRun(run), trial)
        if not slow and ring.run is not run and delay_keeps_growing(ring):
            text = f"Each stall lengthens the delay for good: by {ring.late_turns:,} turns within {ring.turns:,}."
            yield Evidence(KEEPS_UP, False, text)
        planes = stability(trial, ring)
        failing = [each for each in planes if not each.stable]
        figures = {
            each.plane: {
                "mode": each.mode,
                "growth_per_s": each.growth_per_s,
                "method": "poles" if each.exact else "quiet run",
            }
            for each in planes
        }
        holds = failing[0].stable if failing else True
        yield Evidence(STABLE, holds, " ".join(each.text for each in failing or planes), figures)
        end = settling(ring, trial, planes)
        yield Evidence(SETTLED, end.settled, end.text, {"turns": end.ring.turns}, end.turn)
        if end.settled and not failing:
            yield _against_free_beam(end.ring, trial, planes)

    def is_stable(self, trial: Trial) -> bool:
        # Only a run shows the delay that a fault leaves behind, and whether the link overflows.
        setup = Setup(trial.scenario, trial.episode, trial.elapsed_s, trial.policy)
        needs_run = trial.scenario.faults or may_overflow(trial.scenario.loop(setup))
        seen = past_the_stalls(RingRun(trial.run()), trial) if needs_run else None
        return all(each.stable for each in stability(trial, seen))

    def limits(self, trial: Trial) -> Summary:
        current_ma = trial.values["beam.total_current_ma"]

        def is_free_stable(at: Trial) -> bool:
            setup = Setup(at.scenario)
            return all(
                modes_of(setup, name, False).growth_per_turn.max() < 0 for name in setup.scenario.beam.planes
            )

        def limit_of(test: Callable[[Trial], bool], octaves: int) -> float | None:
            return _highest_ma(
                lambda ma: test(trial.changed({"beam.total_current_ma": ma})), current_ma, octaves
            )

        return {
            "current_ma": limit_of(self.is_stable, _CURRENT_OCTAVES),
            "free_current_ma": limit_of(is_free_stable, 2 * _CURRENT_OCTAVES),
        }

    def limit_readings(self, limits: Summary) -> list[Reading]:
        return [
            Reading("Current limit", limits["current_ma"], "mA"),
            Reading("Current limit without feedback", limits["free_current_ma"], "mA"),
        ]

    def knobs(self, trial: Trial) -> Iterator[Knob]:
        """A designed filter is held as it is, and does not follow the delay or the tune that is moved."""
        setup = Setup(trial.scenario, policy=trial.policy)
        beam, controller = setup.table("beam", Bunches), setup.scenario.controller
        halvings = 4 if trial.scenario.engine == "compiled" else 2
        designed = [
            name for name in beam.planes if isinstance(controller, BunchFir) and controller.designs(name)
        ]
        timing = trial.shifted("actuator.delay_buckets")
        yield Knob("kicker_timing_buckets", "Kicker timing (buckets)", timing, 0.125, -2, 2, halvings)
        gain = "controller.gain" if "controller.gain" in trial.values else "detector.sensitivity_mv_per_mm_ma"
        yield Knob("gain_db", "Loop gain (dB)", trial.scaled_db(gain), 3, -40, 60, halvings)
        if designed:
            phase = trial.shifted("controller.phase_deg")
            yield Knob("phase_deg", "Filter phase (degrees)", phase, 15, -180, 180, halvings)
        delay = delay_knob(trial, 1, halvings)
        yield replace(delay, changes=_moved_alone(trial, "digitiser.latency_ns"))
        for name in (name for name in beam.planes if name != "z"):
            moved = _moved_alone(trial, f"beam.{name}.tune")
            yield Knob(f"tune_{name}", f"Tune in {name}", moved, 0.005, -0.2, 0.2, halvings)

    def cause(self, key: str, run: Run) -> Cause:
        summary = run.summary
        if key in ("dropped", "cannot_keep_up") and summary["cannot_keep_up"]:
            return Cause(_overload(summary))
        if key in ("beam_lost_turn", "bunches_lost") and summary["bunches_lost"]:
            return Cause(self.outcome(run), summary["beam_lost_turn"])
        return Cause()

    def candidates(self, trial: Trial) -> Iterator[tuple[str, Changes]]:
        if trial.values["actuator.delay_buckets"]:
            yield "Each kick on its own bunch", {"actuator.delay_buckets": 0}
        yield from super().candidates(trial)
        if gain := trial.values.get("controller.gain"):
            yield "Four times the gain", {"controller.gain": 4 * gain}
        kickers = {"cavity" if name == "z" else "stripline" for name in trial.values["beam.planes"]}
        keys = [f"actuator.{kicker}.power_w" for kicker in sorted(kickers)]
        yield "Four times the amplifier's power", {key: 4 * trial.values[key] for key in keys}

    def score(self, run: Run) -> float:
        """The mean square of the true positions over the free beam's, and at least 1 while a mode grows."""
        summary = run.summary
        if summary["beam_lost_turn"] is not None:
            return 3 - float(summary["beam_lost_turn"]) / run.record.loop.turns
        held, free = (RingRun(each) for each in (run, Trial.repeating(run).free_run()))
        ratios = [_cost_ratio(held, free, name) for name in held.beam.planes]
        ratio = sum(ratios) / len(ratios)
        growth = max(each["growth_per_s"] or 0 for each in summary["planes"].values()) * held.machine.turn_s
        return max(ratio if ratio <= 1 else 2 - 1 / ratio, 1 + min(growth, 1) if growth > 0 else 0)


def _moved_alone(trial: Trial, key: str) -> Callable[[float], Changes]:
    """For a knob that adds to a value, which nothing is retuned for."""
    held = left_as_set(Setup(trial.scenario), key, trial.values[key])
    return lambda amount: {key: trial.values[key] + amount, **held}


def _overload(summary: Summary) -> str:
    return " ".join(
        f"The {name} cannot keep up: all bunches take {load:.3g} turns of its time in each turn. {_REMEDIES[name]}."
        for name, load in summary["load"].items()
        if load > 1
    )


def _cost_ratio(held: RingRun, free: RingRun, plane: str) -> float:
    """Of the mean squares up to the free beam's first loss, without the bunches that are being cleaned."""
    end = int(min([held.turns, *free.lost_turn[free.lost].tolist()])) + 1
    held_mm2, free_mm2 = (PlaneRun(each, plane).mean_square_mm2(end, ~held.to_clean) for each in (held, free))
    if free_mm2 > _AT_REST_MM2:
        return held_mm2 / free_mm2
    return math.inf if held_mm2 > _AT_REST_MM2 else 1.0


def _against_free_beam(ring: RingRun, trial: Trial, planes: list[Stability]) -> Evidence:
    free = cache(lambda: RingRun(trial.lasting(ring.turns).free_run()))
    ratios: dict[str, float | None] = {}
    sentences, unstable = [], False
    for held in planes:
        name, held_growth = held.plane, held.growth_per_s or 0
        modes = PlaneRun(ring, name).free_modes
        growth = float(modes.growth_per_turn.max()) / ring.machine.turn_s
        # One bunch or one plane with the wrong sign hardly shows in the mean square.
        if held.exact and held_growth > _BETTER_RATIO * growth and growth < 0:
            text = (
                f"Feedback does worse than none: the slowest mode in {name} decays at {rounded(-held_growth)} per s, "
                f"and without feedback at {rounded(-growth)}."
            )
            return Evidence(BETTER, False, text, {"ratio": ratios})
        # A spread of tunes may hold what rigid bunches would lose.
        if growth > 0 and (name == "z" or ring.beam.particles == 1 or free().lost.any()):
            mode, unstable = modes.numbers[modes.fastest], True
            sentences.append(f"Without feedback, mode {mode} in {name} grows at {rounded(growth)} per s.")
            continue
        ratio = _cost_ratio(ring, free(), name)
        ratios[name] = ratio if math.isfinite(ratio) else None
        if ratio > _WORSE_RATIO:
            size = f"{ratio:.3g} times that of the free beam" if ratios[name] else "all its own making"
            text = f"Feedback does worse than none: the mean square of {name} is {size}."
            return Evidence(BETTER, False, text, {"ratio": ratios})
        sentences.append(f"The mean square of {name} is {ratio:.3g} of the free beam's.")
    best = 0.0 if unstable else min((each for each in ratios.values() if each is not None), default=math.inf)
    if not best < _BETTER_RATIO:
        text = " ".join(["Feedback does no better than none.", *sentences])
        return Evidence(BETTER, False, text, {"ratio": ratios})
    caveat = f"It gains little, though: the mean square is only {1 - best:.0%} below the free beam's."
    caveat = caveat if best > _SLIGHT_RATIO else ""
    return Evidence(BETTER, True, " ".join(sentences), {"ratio": ratios}, caveat=caveat)


def _highest_ma(is_stable: Callable[[float], bool], current_ma: float, octaves: int) -> float | None:
    """The edge of stability next to `current_ma`, to half a percent: 0 if all is unstable, None if nothing is."""

    def holds(at_ma: float) -> bool:
        try:
            return is_stable(at_ma)
        except InputError:
            return False

    # Step up from a stable current or down from an unstable one, and bisect the step that crosses the edge.
    rising = holds(current_ma)
    near, step = current_ma, math.sqrt(2) if rising else 0.5
    for _ in range(octaves * (1 + rising)):
        if holds(near * step) != rising:
            stable, unstable = sorted((near, near * step))
            while unstable > 1.005 * stable:
                middle = math.sqrt(stable * unstable)
                stable, unstable = (middle, unstable) if holds(middle) else (stable, middle)
            return stable
        near *= step
    return None if rising else 0.0
