"""The verdict on one episode: the evidence that its kind names, and the user's expectations."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from twin.faults import DrawnFault
from twin.formatting import Summary, readable
from twin.models.errors import SimulationError
from twin.results.causes import cause
from twin.results.criteria import (
    MEASURED,
    NEEDED_FOR_GO,
    SETTLED,
    Cause,
    Evidence,
    criteria_of,
    worst_by_name,
)
from twin.results.estimates import estimate_evidence
from twin.results.headline import Headline
from twin.results.quantities import headrooms, quantities, run_quantities
from twin.results.running import Run
from twin.results.scattering import ranges, scatter_evidence
from twin.results.trial import Allowance, Trial
from twin.scenario import RingScenario, Scenario
from twin.scenario.expectations import Expectation
from twin.scenario.origins import is_preset
from twin.scenario.unused import given_keys

GO, HARDWARE_ONLY, NO_GO = "GO", "HARDWARE ONLY", "NO-GO"
_RING_KEYS = ("machine.rf_frequency_mhz", "machine.harmonic_number", "machine.energy_gev")


@dataclass(frozen=True)
class Verdict:
    """On one expectation."""

    expectation: Expectation
    value: bool | float | str | None
    episode: int = 0
    cause: Cause = field(default_factory=Cause)

    @property
    def slack(self) -> float:
        return self.expectation.slack(self.value)

    @property
    def passed(self) -> bool:
        return self.slack >= 0

    @property
    def shown(self) -> str:
        """The value as an expectation would write it."""
        return "none" if self.value is None else readable(self.value)

    @property
    def row(self) -> tuple[str, str, str, str]:
        """For a table: the outcome, the quantity, its value and what was expected."""
        return "pass" if self.passed else "FAIL", self.expectation.key, self.shown, str(self.expectation)

    def __str__(self) -> str:
        return (
            f"{self.expectation.key} is {self.shown}, expected {self.expectation}. {self.cause.text}".strip()
        )


@dataclass
class Assessment:
    """All that is known for and against one episode, or the worst of several."""

    run: Run
    evidence: list[Evidence] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    beam_not_judged: str = ""
    """Why not, as a clause."""
    inapplicable: list[str] = field(default_factory=list)
    """Keys that a preset expects, but that the user's kind of beam or top level does not have."""

    @property
    def missed(self) -> list[str]:
        """The names of the evidence and the keys of the expectations that fail."""
        evidence = [each.name for each in self.evidence if not each.holds]
        return evidence + [each.expectation.key for each in self.verdicts if not each.passed]

    @property
    def failures(self) -> list[str]:
        """Likewise as sentences."""
        evidence = [each.text for each in self.evidence if not each.holds]
        return evidence + [str(each) for each in self.verdicts if not each.passed]

    @property
    def verdict(self) -> str:
        return NO_GO if self.missed else HARDWARE_ONLY if self.beam_not_judged else GO

    @property
    def sentence(self) -> str:
        start = f"{self.verdict}: '{self.run.scenario.name}'"
        if self.missed:
            return f"{start}. {self.failures[0]}"
        if self.beam_not_judged:
            return f"{start} meets its expectations, but no feedback was judged: {self.beam_not_judged}."
        is_ring = isinstance(self.run.scenario, RingScenario)
        shown = "is stable, settles, does better than no feedback and meets" if is_ring else "meets"
        return " ".join([f"{start} {shown} every expectation.", *self.caveats])

    @property
    def caveats(self) -> list[str]:
        """Sentences on the evidence that holds only just."""
        return [each.caveat for each in self.evidence if each.caveat]

    @property
    def scope(self) -> list[str]:
        """Sentences on what was judged, what was not, and what is not the user's own."""
        scenario = self.run.scenario
        judged, left_out = criteria_of(scenario).scope(scenario)
        if self.beam_not_judged:
            judged, left_out = "the hardware", "what feedback does to the beam"
        absent = [f"expect.{key}, which this loop does not report" for key in self.inapplicable]
        undrawn = [f"{each.label} between the points tried" for each in ranges(self.run)]
        if self.run.engine != "rtl" and given_keys(scenario, "rtl."):
            absent.append("the Verilog, as the [rtl] keys that you gave need --engine rtl")
        left_out = "; ".join(filter(None, [left_out, *absent, *undrawn]))
        lines = [f"Judged: {judged}" + (f"; not judged: {left_out}." if left_out else ".")]
        lines += self.run.summary.get("rtl", {}).get("never_reached", ())
        lines += self.run.summary.get("firmware", {}).get("notes", ())
        if inherited := still_karas(scenario):
            lines.append(f"The ring is yours, but these values are still KARA's: {', '.join(inherited)}.")
        return lines

    def headline(self) -> Headline:
        readings = [reading for each in self.evidence for reading in each.readings]
        readings += criteria_of(self.run.scenario).readings(self.run)
        return Headline(self.sentence, readings, [*self.failures[1:], *self.scope], self.verdict)

    @property
    def summary(self) -> Summary:
        expectations = {
            each.expectation.key: {
                "passed": each.passed,
                "value": each.value,
                "expected": str(each.expectation),
            }
            | ({} if each.passed else {"episode": each.episode, "cause": each.cause.text})
            for each in self.verdicts
        }
        return {
            "passed": not self.missed,
            "verdict": self.verdict,
            "sentence": self.sentence,
            "scope": " ".join(self.scope),
            "still_karas": still_karas(self.run.scenario),
            "evidence": _evidence_table(self.evidence),
            "expectations": expectations,
        }


def assess(
    run: Run,
    shared: Summary | None = None,
    *,
    allowance: Allowance | None = None,
    beam_left_out: str = "",
    refuse_unknown: bool = True,
    one_of_several: bool = False,
) -> Assessment:
    """Gather the evidence on a run, and hold it against the expectations.

    `shared` has the quantities that belong to no single episode, such as margins. An expectation on an unknown
    key is bad input; without `refuse_unknown` it fails as not measured. If the episode is `one_of_several`, its
    faults may fire in another. `beam_left_out` is a reason to judge the hardware alone.
    """
    found, of_the_run = Assessment(run), run_quantities(run)
    found.beam_not_judged = beam_left_out or why_not_judged(run)
    if not found.beam_not_judged and run.scenario.engine != "compiled" and _unmet_outright(run, of_the_run):
        found.beam_not_judged = "further runs are slow, and could not save it"
    if not found.beam_not_judged:
        found.evidence = list(_evidence(run, allowance))
        found.beam_not_judged = _lacking(run.scenario, found.evidence)
    if findings := run.summary.get("rtl", {}).get("findings"):
        found.evidence.insert(0, Evidence("hdl", False, " ".join(findings)))
    found.evidence += [] if one_of_several else fault_evidence(run.scenario, idle_faults(run))
    _hold_against_expectations(
        found, (shared or {}) | _with_evidence(of_the_run, found.evidence), refuse_unknown
    )
    if not found.missed:
        trial = replace(Trial.repeating(run, allowance), hardware_only=bool(found.beam_not_judged))
        found.evidence += estimate_evidence(run, trial, missed_by)
        # Once is enough: in a check's first episode, or in that which judges a training.
        if not found.missed and run.setup.episode in (0, -1):
            found.evidence += scatter_evidence(run, trial.on(run.scenario), partial(missed_in, thorough=True))
    return found


def _hold_against_expectations(found: Assessment, values: Summary, refuse_unknown: bool) -> None:
    run = found.run
    for expectation in run.scenario.expect.listed():
        key = expectation.key
        if (key not in values and _is_for_another_beam(key, run.scenario)) or _is_for_our_fifos(key, run):
            found.inapplicable.append(key)
        elif key not in values and (not refuse_unknown or _is_about_missing_evidence(key, found)):
            # Whoever expects null has not asked for a key that is missing, so that must fail too.
            failing = expectation if expectation.slack(None) < 0 else Expectation(key, equals=False)
            found.verdicts.append(
                Verdict(failing, None, run.setup.episode, Cause("Nothing here measured it."))
            )
        else:
            value = expectation.value_in(values)
            reason = cause(expectation, run) if expectation.slack(value) < 0 else Cause()
            found.verdicts.append(Verdict(expectation, value, run.setup.episode, reason))


def why_untrained(scenario: Scenario, figures: Summary, kept_the_last: bool) -> str:
    """A training may keep the random weights that it began with, and those damp a little by luck."""
    began_at_random = not getattr(scenario.ring("Training").controller, "weights", None)
    unlearnt = began_at_random and figures["best_episode"] == 0 and not kept_the_last
    return "no update did better than the untrained network" if unlearnt else ""


def missed_by(run: Run, trial: Trial, thorough: bool = False) -> list[str]:
    """For searches: why a run is no-go, as `Assessment.missed`, but only up to the first reason unless `thorough`.

    Expectations that take many runs, such as those on margins, are left out.
    """

    def unmet(values: Summary) -> list[str]:
        return [
            each.key
            for each in trial.expectations
            if each.key in values
            and each.slack(values[each.key]) < 0
            and not _is_for_our_fifos(each.key, run)
        ]

    of_the_run = run_quantities(run)
    early = _unmet_outright(run, of_the_run)
    if run.summary.get("rtl", {}).get("findings"):
        return ["hdl", *early]
    if early and not thorough:
        return early
    evidence: list[Evidence] = []
    for each in () if trial.hardware_only or why_not_judged(run) else _evidence(run, trial.allowance):
        evidence.append(each)
        if not (each.holds or thorough):
            return [each.name]
    missed = [each.name for each in evidence if not each.holds] + unmet(_with_evidence(of_the_run, evidence))
    if thorough and not missed:
        return [each.name for each in estimate_evidence(run, trial, missed_by) if not each.holds]
    return missed


def missed_in(trial: Trial, thorough: bool = False) -> list[str]:
    """Run a trial, and say likewise why it is no-go."""
    try:
        return missed_by(trial.run(), trial, thorough)
    except SimulationError:
        return ["(the loop breaks)"]


def idle_faults(run: Run) -> set[str]:
    """The names of the faults that did nothing in this episode."""
    return {name for name, notes in run.summary.get("faults", {}).items() if not notes.get("fired", True)}


def fault_evidence(scenario: Scenario, idle: set[str]) -> list[Evidence]:
    """A fault that never fired has tested nothing."""
    if not scenario.faults:
        return []
    names = ", ".join(f"faults.{name}" for name in sorted(idle))
    text = (
        f"Nothing was tested by {names}, which never fired. Make it stronger, start it earlier, or run more steps "
        "or --episodes."
    )
    return [Evidence(MEASURED, not idle, text if idle else "Every fault fired.")]


def still_karas(scenario: Scenario) -> list[str]:
    """On a ring of the user's own, the keys that matter and still have a preset's value."""
    origins = scenario.written().origins
    if all(key not in origins or is_preset(origins[key]) for key in _RING_KEYS):
        return []
    keys = dict.fromkeys([*_RING_KEYS, *criteria_of(scenario).machine_keys])
    return [key for key in keys if key in origins and is_preset(origins[key])]


def _unmet_outright(run: Run, values: Summary) -> list[str]:
    """The keys of the expectations that the run alone fails. A null may yet be supplied by the evidence."""
    return [
        each.key
        for each in run.scenario.expect.listed()
        if values.get(each.key) is not None and each.slack(values[each.key]) < 0
    ]


def why_not_judged(run: Run) -> str:
    """Why a ring has no feedback to judge, as a clause, or else ""."""
    return criteria_of(run.scenario).why_no_feedback(run) if isinstance(run.scenario, RingScenario) else ""


def _evidence(run: Run, allowance: Allowance | None) -> Iterator[Evidence]:
    for each in criteria_of(run.scenario).evidence(run, Trial.repeating(run, allowance)):
        yield _unless_still_cut(each, run) if each.name == SETTLED and each.holds else each


def _unless_still_cut(settled: Evidence, run: Run) -> Evidence:
    """A beam whose feedback has just been cut looks settled, whatever its kind, until it has had time to grow."""
    turns, faults = settled.figures.get("turns", run.record.loop.turns), run.summary.get("faults", {})
    for name, fault in run.scenario.faults.items():
        notes = faults.get(name, {})
        cuts = isinstance(fault, DrawnFault) and notes.get("fired") and fault.cuts_feedback(notes)
        if cuts and (notes.get("end_turn") or turns) >= turns:
            text = (
                f"The run ends without feedback, which faults.{name} cuts in turn {notes['start_turn']:,}. To "
                f"judge the recovery, give faults.{name}.turns so that it ends within the episode."
            )
            return Evidence(SETTLED, False, text, settled.figures, notes["start_turn"])
    return settled


def _lacking(scenario: Scenario, evidence: list[Evidence]) -> str:
    lacking = [name for name in NEEDED_FOR_GO if all(each.name != name for each in evidence)]
    if not (lacking and isinstance(scenario, RingScenario) and all(each.holds for each in evidence)):
        return ""
    kind = f"the beam's kind '{scenario.beam.kind}'"
    return f"{kind} gives no evidence of {', '.join(lacking)}" if evidence else f"{kind} names no criteria"


def _evidence_table(evidence: list[Evidence]) -> Summary:
    return {
        each.name: {"holds": _plain(each.holds), "text": each.text} | each.figures
        for each in worst_by_name(evidence)
    }


def _plain(holds: bool | None) -> bool | None:
    """A comparison of arrays' figures gives NumPy's own truth values."""
    return None if holds is None else bool(holds)


def _with_evidence(of_the_run: Summary, evidence: list[Evidence]) -> Summary:
    values = of_the_run | quantities({"evidence": _evidence_table(evidence)})
    for each in evidence:
        values |= {key: value for key, value in each.supplies.items() if values.get(key) is None}
    return values


def _is_about_missing_evidence(key: str, found: Assessment) -> bool:
    return key.startswith("evidence.") and bool(found.beam_not_judged or found.missed)


def _is_for_another_beam(key: str, scenario: Scenario) -> bool:
    """A preset's expectation stays behind when the user replaces the preset's beam."""
    origins = scenario.written().origins
    replaced = "beam.kind" in origins and not is_preset(origins["beam.kind"])
    return replaced and _only_a_preset_expects(key, scenario)


def _is_for_our_fifos(key: str, run: Run) -> bool:
    """A top level that reaches from the ADC to the DAC leaves none of the FIFOs that a preset meant."""
    return key == "fifo_headroom" and not headrooms(run) and _only_a_preset_expects(key, run.scenario)


def _only_a_preset_expects(key: str, scenario: Scenario) -> bool:
    origins = scenario.written().origins
    written = [origin for name, origin in origins.items() if f"{name}.".startswith(f"expect.{key}.")]
    return bool(written) and all(map(is_preset, written))
