"""What a GO needs of a micro-bunching loop: the fair test, on both grids, and bursts that stay away."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

from twin.bursting import fair_test
from twin.bursting.comparison import POWER, SPREAD, Comparison
from twin.bursting.counterchecks import difference, free_beam_of, other_resolution
from twin.bursting.fair_test import AIMS, HELD
from twin.bursting.settling import settled
from twin.models.errors import SimulationError
from twin.results.criteria import BETTER, SETTLED, STABLE, Cause, Criteria, Evidence, Reading
from twin.results.running import Run
from twin.results.trial import Trial
from twin.scenario import Scenario

BOTH_GRIDS = "both_grids"
_CLAIMS = ("attenuation", "_ratio", "fair_test.valid")
"""How the keys end by which an expectation credits the controller with a calmer beam."""
# A result holds if the other grid's ratio is at most this much higher, as a factor plus a margin.
_HOLDING_FACTOR, _HOLDING_MARGIN = 1.5, 0.02
_WRECKED_SCORE = 100.0
_TOLERATED_OFFSET = 0.03
"""A mean offset of this share of the RF voltage costs a search as much as all of the free beam's variance."""

ON_OTHER_GRID: WeakKeyDictionary[Run, Comparison] = WeakKeyDictionary()
"""The same episode at the other resolution, where a training has run that already."""


class BurstingCriteria(Criteria):
    compared = ("variance_ratio", "spread_variance_ratio", "aimed_band_ratio", "modulation_rms_kv")
    swept = ("variance_ratio", "attenuation")
    main_keys = ("beam.current_ma", "machine.synchrotron_frequency_khz", "beam.resolution")
    machine_keys = (
        "machine.rf_frequency_mhz",
        "machine.harmonic_number",
        "machine.energy_gev",
        "machine.rf_voltage_kv",
        "machine.synchrotron_frequency_khz",
        "machine.chamber_gap_mm",
        "machine.bending_radius_m",
        "machine.energy_spread",
        "machine.longitudinal_damping_ms",
        "beam.impedance_scale",
        "actuator.cavity_bandwidth_khz",
        "actuator.trip_kv",
    )

    def scope(self, scenario: Scenario) -> tuple[str, str]:
        return "one bunch's longitudinal motion at one current", "other bunches' wakes and the RF's noise"

    def outcome(self, run: Run) -> str:
        summary, test = run.summary, run.summary["fair_test"]
        if summary["beam_lost_turn"] is not None:
            return f"The bunch left the grid in turn {summary['beam_lost_turn']:,}."
        if not summary["remarks"] or summary["variance_ratio"] is None:
            fluctuation = f"The radiated power fluctuates by {summary['csr_power_relstd']:.2%}"
            return f"{fluctuation}; the free beam is steady." if summary["remarks"] else f"{fluctuation}."
        ratio = f"The radiated power has {summary['variance_ratio']:#.3g} times the free beam's variance"
        if test["valid"]:
            return f"{ratio}, and the feedback passes the fair test on the {AIMS[test['aim']]}."
        return f"{ratio}, but that fails the fair test ({test['failed']})."

    def readings(self, run: Run) -> list[Reading]:
        summary, unit = run.summary, "of the free beam's"
        slow = summary["fair_test"]["aim"] == "low_bursting"
        return [
            Reading("Variance of the power", summary["variance_ratio"], unit),
            Reading("Variance of the energy spread", summary["spread_variance_ratio"], unit),
            Reading("Variance of the detector", summary["detector_variance_ratio"], unit),
            Reading("The same, low-pass filtered", summary["attenuation"] if slow else None, unit),
            Reading("RF modulation", summary["modulation_rms_kv"], "kV rms"),
            *super().readings(run),
        ]

    def why_no_feedback(self, run: Run) -> str:
        # A fixed modulation that is expected to calm the beam is judged, and fails.
        claimed = any(each.key.endswith(_CLAIMS) for each in run.scenario.expect.listed())
        if fair_test.is_open_loop(run.scenario.ring("A verdict")) and not claimed:
            return "the controller never looks at the beam"
        return super().why_no_feedback(run)

    def evidence(self, run: Run, trial: Trial) -> Iterator[Evidence]:
        steps = fair_test.fair_steps(run.scenario.ring("A verdict"))
        # Half a second of beam would take HDL or plain Python hours.
        if Comparison(run).judged_s < fair_test.LEAST_JUDGED_S and run.scenario.engine == "compiled":
            trial = trial.changed({"episode.steps": steps})
            try:
                run = trial.run()
            except SimulationError as error:
                yield Evidence(SETTLED, False, f"The loop breaks when it runs on to {steps:,} steps. {error}")
                return
        comparison, better = Comparison(run), _better(run)
        yield better
        yield (stable := _stable(comparison))
        yield (at_rest := settled(comparison, trial))
        if better.holds and stable.holds and at_rest.holds:
            yield on_other_grid(comparison, trial)

    def cause(self, key: str, run: Run) -> Cause:
        return Cause(" ".join(run.summary["remarks"][1:])) if key == "fair_test.valid" else Cause()

    def score(self, run: Run) -> float:
        """The higher unfiltered ratio of power and energy spread, and charges for a trip and a new working point."""
        comparison, outcome = Comparison(run), run.record.outcome
        if comparison.lost:
            return _WRECKED_SCORE * (2 - float(outcome["beam_lost_turn"]) / run.setup.turns)
        ratio = max(comparison.unfiltered_ratio(name) or 1.0 for name in (POWER, SPREAD))
        offset = comparison.held.mean("rf_amplitude_v") / (run.setup.machine.rf_voltage_kv * 1e3)
        moved = abs((comparison.mean_power_ratio or 1.0) - 1) / fair_test.MOST_POWER_CHANGE
        charges = (offset / _TOLERATED_OFFSET) ** 2 + (moved if moved > 1 else 0)
        return min(ratio + charges + 2 * bool(outcome["rf_trips_in_all"]), _WRECKED_SCORE)


def _better(run: Run) -> Evidence:
    summary, test = run.summary, run.summary["fair_test"]
    figures = {key: summary[key] for key in ("variance_ratio", "spread_variance_ratio")}
    if not test["valid"]:
        return Evidence(BETTER, False, " ".join(summary["remarks"]) or "The actuator never moved.", figures)
    text = (
        f"The power keeps {summary['variance_ratio']:.2g} of the free beam's variance, and the energy spread "
        f"{summary['spread_variance_ratio']:.2g}. The best fixed modulation of the same size leaves "
        f"{test['fixed_modulation']['variance_ratio']:.2g} of the power's."
    )
    return Evidence(BETTER, True, text, figures)


def _stable(comparison: Comparison) -> Evidence:
    """Noise stirs the loop for the whole of the judged time, so a small signal that could grow would have."""
    ratio, aim = comparison.worst_aimed_ratio, AIMS[comparison.aim]
    if ratio is None:
        return Evidence(STABLE, None, f"There was no {aim} on which to try the loop.")
    state = "is held at" if ratio <= HELD else "goes on, with"
    text = f"The {aim} {state} {ratio:.2g} of the free beam's variance in its band; {HELD} is allowed."
    return Evidence(STABLE, ratio <= HELD, text, {"aimed_band_ratio": ratio})


def on_other_grid(comparison: Comparison, trial: Trial) -> Evidence:
    """Whether the same episode gives about the same result at the other resolution."""
    resolution = other_resolution(comparison.run.record.outcome["resolution"])
    try:
        other = ON_OTHER_GRID.get(comparison.run) or Comparison(trial.run({"beam.resolution": resolution}))
    except SimulationError as error:
        return Evidence(BOTH_GRIDS, False, f"At '{resolution}' resolution the loop breaks. {error}")
    return grids_evidence(comparison, other)


def grids_evidence(comparison: Comparison, other: Comparison) -> Evidence:
    resolution = other.run.record.outcome["resolution"]
    first, second = comparison.worst_aimed_ratio, other.worst_aimed_ratio
    figures = {"variance_ratio": other.unfiltered_ratio(POWER), "aimed_band_ratio": second}
    fails = f"The result does not hold at '{resolution}' resolution."
    if objection := fair_test.grid_objection(difference(free_beam_of(comparison), free_beam_of(other))):
        return Evidence(BOTH_GRIDS, False, objection.text, figures)
    if (objections := fair_test.objections_to(other)) or first is None or second is None:
        return Evidence(BOTH_GRIDS, False, " ".join([fails, *(each.text for each in objections)]), figures)
    if second > _HOLDING_FACTOR * first + _HOLDING_MARGIN or first <= HELD < second:
        text = f"{fails} There the band keeps {second:.2g} of its variance, and here {first:.2g}."
        return Evidence(BOTH_GRIDS, False, text, figures)
    text = f"At '{resolution}' resolution the power keeps {figures['variance_ratio']:.2g} of its variance."
    return Evidence(BOTH_GRIDS, True, text, figures)
