"""`twin.design`: the best linear controller for a scenario, with its poles, margins and verdict."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from twin.formatting import Summary, flatten, readable, to_json
from twin.learning.design.designer import Request
from twin.learning.design.own_hdl import has_own_latency
from twin.learning.design.plant import Complexes
from twin.learning.design.synthesis import Progress, Synthesis, synthesise, too_late_s
from twin.learning.ranges import Point, at_point, checked, described, points_of, scattered
from twin.models.errors import InputError, suggest
from twin.output import claim_folder, claiming, write_text
from twin.progress import progress_bar
from twin.results.criteria import Reading, criteria_of
from twin.results.headline import Headline, rounded
from twin.results.quantities import quantities
from twin.results.running import run
from twin.results.trial import Trial
from twin.results.verdict import GO, NO_GO, Assessment, assess
from twin.scenario import RingScenario, Scenario, load
from twin.studies.searched import searched_tables
from twin.studies.shortfalls import Shortfall, weakest

if TYPE_CHECKING:
    from control import StateSpace

_POLES_LISTED = 6
_RUNNERS_UP = 2
"""So many other filters are judged if the best is no-go."""
_HELD_SCORE = 0.5
"""Below this score the beam is held, so a no-go is not the actuator's fault."""


@dataclass
class Design:
    """A finished design."""

    synthesis: Synthesis
    assessments: list[tuple[Point, Assessment]]
    """At the working point, and then at the ends of the ranges that were asked for."""
    asked: RingScenario
    """As it was given."""

    @property
    def also_changed(self) -> dict[str, str]:
        """The settings outside the controller that the design has changed and relies on."""
        before, after = (flatten(each.values()) for each in (self.asked, self.synthesis.blank))
        return {
            key: f"from {readable(before.get(key))} to {readable(value)}"
            for key, value in after.items()
            if value != before.get(key) and not key.startswith("controller.")
        }

    @property
    def _replaced(self) -> list[str]:
        """A note if the verdict could be taken for one on the user's own controller or firmware."""
        given, designed = (
            flatten(each.values())["controller.kind"] for each in (self.asked, self.synthesis.blank)
        )
        if given == designed and self.asked.engine != "rtl":
            return []
        yours = "HDL" if given == designed else f"'{given}' controller"
        then = (
            "It is given the latency that your HDL has. Load its controller.coefficients into yours, and run "
            "`twin check`."
            if has_own_latency(self.asked)
            else "The coefficients suit only a loop with the same latency."
        )
        return [f"Your {yours} was not judged: the bundled '{designed}' takes its place. {then}"]

    @property
    def scenario(self) -> RingScenario:
        """With the designed controller in its loop."""
        if not self.synthesis.holds:
            raise InputError(f"There is no controller. {self.sentence}")
        return self.synthesis.scenario

    def plant(self, plane: str | None = None) -> StateSpace:
        """The loop at its working point, from the action to the samples, as a python-control system.

        Close it with `sign=1`. For the whole ring it is the fastest mode of a plane, by default the first.
        """
        return self.synthesis.plants[self._plane(plane)][0][1].system()

    def controller(self, plane: str | None = None) -> StateSpace:
        """From the samples to the action, as a python-control system, without the limit."""
        name = self._plane(plane)
        if name not in self.synthesis.chosen:
            raise InputError(f"There is no controller. {self.sentence}")
        return self.synthesis.chosen[name].filter.system(self.synthesis.plants[name][0][1].step_s)

    def poles(self, plane: str | None = None) -> Complexes:
        """Of the closed loop at its working point, in 1/s and the least stable first. Without a filter, the beam's."""
        name, found = self._plane(plane), self.synthesis
        point, plant = found.plants[name][0]
        exact = found.designer.exact_poles(at_point(found.scenario, point), name) if found.holds else None
        if exact is not None:
            return exact[np.argsort(-exact.real)]
        poles = found.chosen[name].filter.closed_poles(plant) if name in found.chosen else plant.poles
        return plant.per_second(poles)

    def _plane(self, plane: str | None) -> str:
        planes = list(self.synthesis.plants)
        if plane is not None and plane not in planes:
            remedy = suggest(plane, planes) if any(planes) else "Leave it out."
            raise InputError(f"This design has no plane '{plane}'. {remedy}")
        return planes[0] if plane is None else plane

    @property
    def verdict(self) -> str:
        if not self.synthesis.holds or self._over_the_limit:
            return NO_GO
        return self._worst[1].verdict

    @property
    def _worst(self) -> tuple[Point, Assessment]:
        return max(self.assessments, key=lambda each: (each[1].verdict == NO_GO, each[1].verdict != GO))

    @property
    def _over_the_limit(self) -> bool:
        most = self.synthesis.request.most_action_rms or 1
        return any(each.action_rms > most for each in self.synthesis.chosen.values())

    @cached_property
    def shortfall(self) -> Shortfall | None:
        """The largest, if the beam is not held. A design that is no-go for another reason has none."""
        found = self.synthesis
        if self.verdict != NO_GO:
            return None
        scores = [criteria_of(found.blank).score(each.run) for _, each in self.assessments]
        if scores and max(scores) < _HELD_SCORE and not self._over_the_limit:
            return None
        if too_weak := weakest(found):
            return too_weak
        if not found.holds and (late_s := too_late_s(found)):
            late = f"The actuator is about {rounded(late_s * 1e9)} ns too late"
            return Shortfall(
                None, late_s * 1e9, f"{late}: so much sooner, a {self.what} is stable{self._over}."
            )
        return None

    @property
    def _over(self) -> str:
        ranges = (self.synthesis.request.over or {}).items()
        over = " and ".join(f"{key} from {low:g} to {high:g}" for key, (low, high) in ranges)
        return f" for {over}" if over else ""

    @property
    def what(self) -> str:
        request = self.synthesis.request
        return (
            f"controller of {request.states} states" if request.states else f"filter of {request.taps} taps"
        )

    @property
    def sentence(self) -> str:
        found = self.synthesis
        start = f"{self.verdict}: '{found.blank.name}'"
        over = self._over
        if self.shortfall:
            return f"{start}. {self.shortfall.text}"
        if not found.holds:
            delay_s = max(plant.delay_s for plants in found.plants.values() for _, plant in plants)
            return (
                f"{start}. No {self.what} was found that is stable{over}, with the loop's delay of "
                f"{rounded(delay_s * 1e9)} ns. Try a narrower range, a larger filter or a stronger actuator."
            )
        if self._over_the_limit:
            rms, most = (
                max(each.action_rms for each in found.chosen.values()),
                found.request.most_action_rms or 1,
            )
            return (
                f"{start}. The actuator is {rounded(rms / most)} times too weak for a {self.what}{over}: noise "
                f"drives the gentlest one to {rms:.3g} of full scale rms, and {most:.3g} is allowed."
            )
        if self.verdict == GO:
            go = f"{start} has a {self.what} that is stable{over}, settles and does better than no feedback."
            return " ".join([go, *self.assessments[0][1].caveats])
        point, worst = self._worst
        reason = worst.failures[0] if worst.failures else f"No feedback was judged: {worst.beam_not_judged}."
        at = f" at {described(point)}" if point else ""
        return f"{start}. The best {self.what} is stable by the model, but fails{at}. {reason}"

    def headline(self) -> Headline:
        name, unit, _ = self.synthesis.designer.watched
        changes = "; ".join(f"{key} {change}" for key, change in self.also_changed.items())
        readings, notes = [], []
        if changes and has_own_latency(self.asked):
            notes.append(
                f"Only to give the bundled filter your latency, the design changes {changes}. Keep yours."
            )
        elif changes:
            notes.append(f"The design also changes {changes}.")
        for plane in self.synthesis.plants:
            figures, of = self.figures(plane), f" in {plane}" if plane else ""
            margins = figures["margins"] or {}
            free = figures["free_growth_per_s"]
            readings += [
                Reading(f"Free beam's {'growth' if free > 0 else 'damping'}{of}", abs(free), "per s"),
                Reading(f"Slowest damping{of}, by the poles", figures["slowest_damping_per_s"], "per s"),
                Reading(f"Gain margin up{of}", margins.get("gain_up_db"), "dB"),
                Reading(f"Gain margin down{of}", margins.get("gain_down_db"), "dB"),
                Reading(f"Phase margin{of}", margins.get("phase_deg"), "degrees"),
                Reading(f"Predicted noise in the {name}{of}", figures["predicted_rms"], f"{unit} rms"),
            ]
        if self.assessments:
            first, (_, worst) = self.assessments[0][1], self._worst
            readings += criteria_of(first.run.scenario).readings(first.run)
            notes += [each for each in worst.failures if each not in self.sentence]
            notes += [*self._replaced, *first.scope]
            ends = "" if len(self.assessments) == 1 else " and the ends of the ranges"
            notes.append(
                f"Margins and noise are the model's worst over all its cases. Runs judged the working point{ends}."
            )
        return Headline(self.sentence, readings, notes, self.verdict)

    def figures(self, plane: str) -> Summary:
        found = self.synthesis
        plant, chosen, poles = found.plants[plane][0][1], found.chosen.get(plane), self.poles(plane)
        listed = [each for each in poles if each.imag >= 0][:_POLES_LISTED]
        return {
            "delay_ns": plant.delay_s * 1e9,
            "free_growth_per_s": math.log(abs(plant.mode.pole)) / plant.step_s,
            "slowest_damping_per_s": -float(poles[0].real) if chosen else None,
            "margins": chosen.margins._asdict() if chosen else None,
            "predicted_action_rms": chosen.action_rms if chosen else None,
            "predicted_rms": chosen.watched_rms * found.designer.watched[2] if chosen else None,
            "poles": [
                {"growth_per_s": float(each.real), "frequency_khz": float(each.imag) / (2e3 * math.pi)}
                for each in listed
            ],
        }

    @cached_property
    def summary(self) -> Summary:
        """The verdict, the model's figures, and the summary of a run with the designed controller."""
        found, short = self.synthesis, self.shortfall
        planes = {plane: self.figures(plane) for plane in found.plants}
        design = {
            "form": found.request.form,
            "size": found.request.states or found.request.taps,
            "limit": found.request.limit,
            "over": [
                {"key": key, "low": low, "high": high}
                for key, (low, high) in (found.request.over or {}).items()
            ],
            "times_too_weak": short.times_too_weak if short and short.times_too_weak != math.inf else None,
            "also_changed": [f"{key} {change}" for key, change in self.also_changed.items()],
            "too_late_ns": short and short.too_late_ns,
            "judged": [{"at": described(point), "verdict": each.verdict} for point, each in self.assessments],
        }
        head = {"passed": self.verdict != NO_GO, "verdict": self.verdict, "sentence": self.sentence}
        head["design"] = design | planes.get("", {"planes": planes})
        if not self.assessments:
            return head
        first = self.assessments[0][1]
        return head | {key: first.summary[key] for key in ("scope", "evidence")} | first.run.summary

    @claiming("Design.save")
    def save(self, folder: str | Path) -> None:
        """Write scenario.toml, summary.json and report.html into a new folder, as in `found.save("designed")`."""
        self.write_into(claim_folder(Path(folder)))

    @progress_bar(doing="Writing the report")
    def write_into(self, folder: Path) -> None:
        from twin.results.page import render
        from twin.studies.design_report import design_sections

        name = self.synthesis.blank.name
        if self.synthesis.holds:
            # A file is loaded long after its summary was read, so it carries the verdict itself.
            description = f"A {self.what}, designed for '{name}' ({self.verdict})"
            write_text(
                folder / "scenario.toml", self.scenario.with_values({"description": description}).to_toml()
            )
        write_text(folder / "summary.json", to_json(self.summary))
        write_text(folder / "report.html", render(f"Design: {name}", design_sections(self)))


def design(
    scenario: Scenario | str | Path,
    over: Mapping[str, tuple[float, float]] | None = None,
    *,
    taps: int | None = None,
    states: int | None = None,
    limit: float | None = None,
    most_action_rms: float | None = None,
    progress: Progress = lambda news: None,
) -> Design:
    """Design the linear controller with the least H2 cost from the loop's model, and judge it by runs.

    Example:
        found = twin.design("betatron", over={"beam.tune": (0.21, 0.25)})
        print(found.sentence)
        twin.run(found.scenario)

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario. Its own controller is replaced.
        over: The lowest and highest value of each key that the controller must be robust against. The ranges of
            `scatter` faults count too. Without any, a narrow range of the tune or the current is taken.
        taps: The length of a FIR filter, which is the default form.
        states: Asks for a `linear` controller of so many states instead.
        limit: The largest action, as a share of full scale.
        most_action_rms: The most that noise may drive the action to. By default a third of the limit.
        progress: Is told each piece of work as it starts.
    """
    ring = load(scenario).ring("A design")
    asked, values = checked(ring, over or {}), flatten(ring.values())
    for key, (low, high) in asked.items():
        if not low <= values[key] <= high:
            raise InputError(
                f"{key} = {values[key]:g} lies outside its range from {low:g} to {high:g}. Widen the range, or set "
                "a value within it."
            )
    with progress_bar(unit="step", doing=f"Designing for {ring.name}") as bar:

        def begin(work: str) -> None:
            bar.step(work)
            progress(work)

        found = synthesise(ring, Request(asked, None, taps, states, limit, most_action_rms), progress=begin)
        points = points_of(ring, {**scattered(ring), **asked}, 2) if found.holds else []

        def judged(choice: Synthesis) -> Design:
            begin("judging")
            return Design(
                choice, [(each, _assessed(at_point(choice.scenario, each))) for each in points], ring
            )

        if (first := judged(found)).verdict != NO_GO:
            return first
        # The score knows nothing of the scenario's expectations, which another filter may meet.
        others = (judged(replace(found, chosen=each)) for each in found.runners_up[:_RUNNERS_UP])
        return next((each for each in others if each.verdict == GO), first)


def _assessed(scenario: RingScenario) -> Assessment:
    episode = run(scenario)
    return assess(episode, quantities(searched_tables(Trial(scenario), episode)), refuse_unknown=False)
