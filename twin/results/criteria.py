"""What a GO needs. Each kind of beam or pipeline names its own `Criteria`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from twin.controllers.none import NoFeedback
from twin.controllers.policy import PolicyController
from twin.formatting import Summary
from twin.models.part import resolved
from twin.scenario import RingScenario, Scenario

if TYPE_CHECKING:
    from twin.results.running import Run
    from twin.results.trial import Changes, Trial

STABLE, SETTLED, BETTER, MEASURED = "stable", "settled", "better_than_no_feedback", "measured"
NEEDED_FOR_GO = (STABLE, SETTLED, BETTER)
"""A ring is only GO if its criteria give evidence under each of these names, and all evidence holds."""


@dataclass(frozen=True)
class Evidence:
    """One thing that a GO rests on, such as `Evidence(SETTLED, True, "The beam ends at 3 µm rms.")`."""

    name: str
    """`STABLE`, `SETTLED`, `BETTER`, or a name of your own for a further demand."""
    holds: bool | None
    """None if it could not be measured, which fails."""
    text: str
    """A sentence on what was found, with its numbers."""
    figures: Summary = field(default_factory=dict)
    """These join the check's summary under `evidence.NAME`, where expectations can name them."""
    turn: int = 0
    """From which the trouble shows."""
    supplies: Summary = field(default_factory=dict)
    """Values for summary keys that the run itself left null, such as a damping rate without a kick."""
    readings: Sequence[Reading] = ()
    """For the head of the check."""
    caveat: str = ""
    """A sentence that follows a GO, if this holds only just."""


def worst_by_name(evidence: Iterable[Evidence]) -> list[Evidence]:
    """Under each name the first that fails, or else the first. Planes or episodes may share a name."""
    worst: dict[str, Evidence] = {}
    for each in evidence:
        if each.name not in worst or (worst[each.name].holds and not each.holds):
            worst[each.name] = each
    return list(worst.values())


class Reading(NamedTuple):
    """A figure at the head of a page, such as `Reading("Damping time", 0.09, "ms")`. None is left out."""

    label: str
    value: float | None
    unit: str = ""


class Cause(NamedTuple):
    """Why an expectation failed."""

    text: str = ""
    turn: int = 0
    """From which the trouble shows."""


@dataclass(frozen=True)
class Knob:
    """A setting whose margin is searched, from zero change out to `lowest` and `highest`.

    Example:
        Knob("tune", "Tune", trial.shifted("beam.tune"), step=0.005, lowest=-0.2, highest=0.2)
    """

    name: str
    """The key under `margins`, with its unit: "gain_db"."""
    label: str
    """For the page: "Loop gain (dB)"."""
    changes: Callable[[float], Changes]
    """The new values for a change of some size."""
    step: float
    """Small enough not to jump over a gap."""
    lowest: float
    highest: float
    bisections: int = 2
    """How often the last step is halved."""


class Criteria:
    """Subclass it, and name your class as the `criteria` of your beam. Only `evidence` is needed for a GO.

    Example:
        class QuietCriteria(Criteria):
            def evidence(self, run, trial):
                held, free = (each.series["position_mm"][-500:].std() for each in (run, trial.free_run()))
                yield Evidence(BETTER, held < free, f"{held:.3g} mm remain, and {free:.3g} mm without feedback.")
                ...  # and likewise STABLE and SETTLED

    A beam without criteria of its own is never GO: at best it is HARDWARE ONLY. A pipeline has no feedback,
    so it is GO if its expectations and all evidence hold.
    """

    compared: ClassVar[tuple[str, ...]] = ()
    """Summary keys by which the page compares the settings that it tried."""
    swept: ClassVar[tuple[str, ...]] = ()
    """Summary keys that a sweep prints and plots unless it is told others, as far as its table has them."""
    main_keys: ClassVar[tuple[str, ...]] = ()
    """Scenario keys of the beam that the page lists under "What was checked"."""
    machine_keys: ClassVar[tuple[str, ...]] = ()
    """Scenario keys that describe the ring and matter here. On another ring, the verdict names those still KARA's."""

    def scope(self, scenario: Scenario) -> tuple[str, str]:
        """What is judged, and what is not: ("one bunch in one plane", "the other bunches and planes")."""
        if isinstance(scenario, RingScenario):
            return "the hardware", f"the beam, because its kind '{scenario.beam.kind}' names no criteria"
        return "the stream through the hardware", ""

    def outcome(self, run: Run) -> str:
        """One sentence on what happened in a run, from that run alone. It heads `twin run`."""
        summary = run.summary
        return f"{summary['steps']:,} steps ran in {summary['simulated_s'] * 1e3:,.4g} ms of simulated time."

    def readings(self, run: Run) -> list[Reading]:
        """A few figures for the head of pages and the terminal. Put yours before these, which every run has."""
        summary = run.summary
        return [
            Reading("Longest latency", summary["latency_ns"]["max"], "ns"),
            Reading("Slack before the actuator's slot", summary.get("slack_ns"), "ns"),
            Reading("Dropped", summary["dropped"], "words"),
        ]

    def why_no_feedback(self, run: Run) -> str:
        """Why there is no feedback to judge, as a clause, or else "". If there is none, GO is out of reach."""
        controller = getattr(run.scenario, "controller", None)
        if isinstance(controller, NoFeedback):
            return "there is no controller"
        if isinstance(controller, PolicyController) and controller.is_untrained(run.setup):
            return "the network is untrained"
        return ""

    def evidence(self, run: Run, trial: Trial) -> Iterable[Evidence]:
        """What this run and further ones show, cheapest first: a search stops at the first that fails.

        `trial` repeats the same episode: `trial.run(changes)`, and `trial.free_run()` without feedback. With HDL
        or C++ in the loop each `trial.run` takes seconds, so make few. The check itself sees to it that every
        fault fired and that the user's expectations hold.
        """
        return ()

    def is_stable(self, trial: Trial) -> bool | None:
        """`STABLE` alone, as cheaply as may be, for the stable margins. None if this kind has no such margins."""
        return None

    def limits(self, trial: Trial) -> Summary:
        """Figures that take a search, such as the largest kick that is recovered. They appear under `limits`."""
        return {}

    def limit_readings(self, limits: Summary) -> list[Reading]:
        """Those of `limits` that belong at the head of a check."""
        return []

    def training_readings(self, figures: Summary) -> list[Reading]:
        """Those of the judge's figures that belong at the head of a training."""
        return []

    def knobs(self, trial: Trial) -> Iterator[Knob]:
        """The settings whose margins are searched. By default gain, delay and current, where the loop has them."""
        if not isinstance(trial.scenario, RingScenario):
            return
        if "controller.gain" in trial.values:
            yield Knob("gain_db", "Loop gain (dB)", trial.scaled_db("controller.gain"), 3, -40, 80)
        yield delay_knob(trial, step_turns=50)
        if current_ma := trial.values.get("beam.current_ma"):

            def at_current(percent: float) -> Changes:
                return {"beam.current_ma": current_ma * (1 + percent / 100)}

            yield Knob("current_percent", "Current (%)", at_current, 5, -95, 100)

    def cause(self, key: str, run: Run) -> Cause:
        """What this run shows of why the expectation on a summary key failed. Facts only, and no guesses."""
        return Cause()

    def candidates(self, trial: Trial) -> Iterator[tuple[str, Changes]]:
        """Settings worth trying after a no-go, cheapest first, with a label. Only one that passes becomes advice."""
        if gain := trial.values.get("controller.gain"):
            for label, factor in (("The other sign", -1), ("Half the gain", 0.5), ("Twice the gain", 2)):
                yield label, {"controller.gain": factor * gain}

    def score(self, run: Run) -> float:
        """What a search minimises: 1 for the free beam, and less for a better one. NaN if the kind has none.

        It is taken from the beam's true quantity, so that blinding the detector wins nothing, and a run that
        loses or wrecks the beam scores worse than the free beam. It should stay finite, to rank bad runs too.
        """
        return math.nan


def criteria_of(scenario: Scenario) -> Criteria:
    return resolved(scenario.subject.criteria, Criteria)()


def delay_knob(trial: Trial, step_turns: int, bisections: int = 2) -> Knob:
    """The delay before the link. The wait for the actuator's slot is part of its margin."""
    step_ns = step_turns * trial.scenario.ring("A margin").machine.turn_s * 1e9
    latency_ns = trial.values["digitiser.latency_ns"]
    # The rtl engine needs two of the digitiser's clocks.
    lowest, highest = -max(latency_ns - 20, 0), min(16 * step_ns, 1e6 - latency_ns)
    shifted = trial.shifted("digitiser.latency_ns")
    return Knob("delay_ns", "Delay (ns)", shifted, step_ns, lowest, highest, bisections)
