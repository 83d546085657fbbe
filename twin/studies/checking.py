"""Go or no-go: the evidence on a scenario, and its expectations, over some episodes."""

import math
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from twin.controllers.policy import PolicyController
from twin.formatting import Summary
from twin.models.errors import InputError, SimulationError
from twin.models.part import Policy
from twin.output import claim_folder, claiming
from twin.progress import Progress, progress_bar
from twin.results.criteria import BETTER, STABLE, Evidence, criteria_of, worst_by_name
from twin.results.estimates import OVER_THE_ERROR_RANGE
from twin.results.headline import Headline
from twin.results.quantities import quantities
from twin.results.running import Run, run
from twin.results.scattering import ACROSS_SCATTER
from twin.results.trial import Allowance, OutOfTime, Trial
from twin.results.verdict import (
    GO,
    NO_GO,
    Assessment,
    Verdict,
    assess,
    fault_evidence,
    idle_faults,
)
from twin.scenario import Scenario, load
from twin.scenario.expectations import Expectation
from twin.studies import PAGE_BUDGET_S
from twin.studies.searched import searched_tables
from twin.studies.suggestions import as_options

MOST_EPISODES = 10**6
_ADVICE_BUDGET_S = 10.0
_RUNS_PER_EPISODE = 4
"""About so many runs go into the evidence on one episode."""
_OF_THE_HARDWARE = (
    *("latency_ns", "before_actuator_ns", "slack_ns", "blocks", "fifo_headroom"),
    *("dropped", "recordings_lost", "measured"),
)
"""What no setting of the controller's gain or phase can mend."""
_OF_THE_PHASE = (STABLE, BETTER, "beam_lost_turn", "damping_rate_per_turn")
"""What fails where a filter's taps assume another delay."""


@dataclass
class Check:
    """The result of `twin.check`. It is true unless the verdict is NO-GO."""

    scenario: Scenario
    engine: str
    beam_left_out: str = ""
    """Why only the hardware is judged, if that is known beforehand."""
    assessment: Assessment | None = None
    """The worst of all episodes, in each piece of evidence and each expectation."""
    episode: int = 0
    """The number of the first episode that failed, or else of the first."""
    broke: str = ""
    """Why the simulated system stopped, if it did."""
    remedy: str = ""
    """A change with which the same check was seen to pass."""
    waveform: Path | None = None
    policy: Policy | None = None
    """The network that was trained for this check."""
    studied: Summary = field(default_factory=dict)
    """Tables that take many runs, such as `margins` and `risk`, if an expectation or the page asked for them."""
    allowance: Allowance = field(default_factory=Allowance)

    @property
    def hardware_only(self) -> bool:
        return bool(self.beam_left_out)

    @property
    def run(self) -> Run | None:
        """The run of `episode`."""
        return self.assessment.run if self.assessment else None

    @property
    def evidence(self) -> list[Evidence]:
        return self.assessment.evidence if self.assessment else []

    @property
    def verdicts(self) -> list[Verdict]:
        """One for each expectation."""
        return self.assessment.verdicts if self.assessment else []

    @property
    def missed(self) -> list[str]:
        return self.assessment.missed if self.assessment else []

    @property
    def verdict(self) -> str:
        """One of GO, HARDWARE ONLY and NO-GO."""
        return self.assessment.verdict if self.assessment and not self.broke else NO_GO

    @property
    def passed(self) -> bool:
        return self.verdict != NO_GO

    def __bool__(self) -> bool:
        return self.passed

    @property
    def advice(self) -> list[str]:
        if self.verdict == GO or not self.run:
            return []
        lines = [] if self.passed else list(self.run.summary.get("advice", ()))
        controller = getattr(self.scenario, "controller", None)
        if isinstance(controller, PolicyController) and controller.is_untrained(self.run.setup):
            lines.append("The network is untrained. Add --train, or name its file as controller.weights.")
        if self.scenario.engine == "rtl" and any(key.startswith(_OF_THE_PHASE) for key in self.missed):
            from twin.learning.design.own_hdl import has_own_latency

            if has_own_latency(self.scenario.ring("A design")):
                lines.append("`twin design` gives a filter's taps for the latency of your HDL.")
        return [*lines, self.remedy] if self.remedy else lines

    @property
    def whereabouts(self) -> str:
        """All that it takes to see the failure again."""
        place = f"Seed {self.scenario.seed}, episode {self.episode}, engine {self.engine}."
        return f"{place} Waveform: {shlex.quote(str(self.waveform))}" if self.waveform else place

    def trial(self) -> Trial:
        """For further runs of the first episode."""
        return Trial(self.scenario, self.policy, allowance=self.allowance, hardware_only=self.hardware_only)

    @claiming("Check.save")
    def save(self, folder: str | Path, budget_s: float = PAGE_BUDGET_S) -> None:
        """Write the go/no-go page, summary.json and run.h5, as in `twin.check("betatron-fir").save("shift")`.

        Args:
            folder: A new or empty one.
            budget_s: What the page may spend on further runs, for margins, risks and settings to try.
        """
        from twin.studies.go_no_go import save_page

        save_page(self, claim_folder(Path(folder)), budget_s)

    def headline(self) -> Headline:
        if self.broke or not self.assessment:
            sentence = f"{NO_GO}: '{self.scenario.name}'. {self.broke}"
            return Headline(sentence, notes=[self.whereabouts], verdict=NO_GO)
        found, limits = self.assessment, self.studied.get("limits")
        headline = found.headline()
        readings = [
            *headline.readings,
            *(criteria_of(self.scenario).limit_readings(limits) if limits else ()),
        ]
        met = ", ".join(each.expectation.key for each in self.verdicts)
        closing = f"Expectations met: {met or 'none applies'}." if self.passed else self.whereabouts
        notes = [*found.failures[1:], *self.advice, *found.scope, closing]
        return replace(headline, readings=readings, notes=notes)

    def explain(self) -> str:
        """The verdict in words, with its reasons and its main figures."""
        return str(self.headline())

    @property
    def summary(self) -> Summary:
        summary: Summary = {"passed": False, "verdict": NO_GO, "evidence": {}, "expectations": {}}
        summary |= self.assessment.summary if self.assessment else {}
        summary |= {"passed": self.passed, "verdict": self.verdict, "sentence": self.headline().sentence}
        extras = {"broke": self.broke, "remedy": self.remedy, "waveform": str(self.waveform or "")}
        summary |= {key: text for key, text in extras.items() if text}
        identity = {"scenario": self.scenario.name, "engine": self.engine, "seed": self.scenario.seed}
        return summary | identity | self.studied | (self.run.summary if self.run else {})


def check(
    scenario: Scenario | str | Path,
    engine: str | None = None,
    *,
    episodes: int = 1,
    train: bool = False,
    waveform: str | Path | None = None,
    hardware_only: bool = False,
    advise: bool = True,
    progress: Callable[[int], object] | None = None,
) -> Check:
    """Say whether a loop is fit for the beam: stable, settled, better than no feedback, and as expected.

    Example:
        result = twin.check("betatron-fir", episodes=10)
        print(result.verdict, result.explain())

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario.
        engine: That of the episodes. Further runs use the fastest, since all engines agree.
        episodes: How many must pass, each with its own noise and draws of the faults.
        train: First train the controller, then judge its best policy.
        waveform: A file for a failing episode's waveforms. Without one, the rtl engine writes them up to the trouble.
        hardware_only: Judge the expectations alone. The verdict is then at best HARDWARE ONLY.
        advise: Where runs are quick, search the limits of a GO and a remedy for a NO-GO.
        progress: Is told the turns of every run as they pass.
    """
    scenario = load(scenario)
    expectations_of(scenario)
    if not 1 <= episodes <= MOST_EPISODES:
        raise InputError(f"--episodes {episodes}: give a number from 1 to {MOST_EPISODES:,}.")
    left_out = "the check was told to leave it out" if hardware_only else ""
    result = Check(scenario, engine or scenario.engine, left_out, allowance=Allowance(progress=progress))
    try:
        of_the_training = _trained(result) if train else {}
        with progress_bar(episodes, "episode" if episodes > 1 else "", f"Checking {scenario.name}") as bar:
            _judge_episodes(result, episodes, of_the_training, bar)
    except SimulationError as error:
        result.broke = str(error)
        if shown := getattr(error, "waveform", None):
            result.broke, result.waveform = result.broke.removesuffix(f" Waveform: {shown}"), shown
    if advise and not (result.broke or train) and scenario.engine == "compiled":
        with suppress(OutOfTime), progress_bar(doing="Trying other settings"):
            _advise(result, episodes)
    # A broken HDL run has named its waveform already.
    if not result.passed and (waveform or (result.engine == "rtl" and not result.broke)):
        _write_waveform(result, waveform)
    return result


def expectations_of(scenario: Scenario) -> list[Expectation]:
    expectations = scenario.expect.listed()
    if not expectations:
        raise InputError(
            f"'{scenario.name}' has no expectations, so a check would prove nothing. Add an [expect] table with "
            "lines such as `dropped = 0` and `latency_ns.max.at_most = 3000`."
        )
    return expectations


def _trained(result: Check) -> Summary:
    from twin.learning.training import train

    training = train(result.scenario, result.engine)
    # A search tunes the scenario's own numbers.
    result.scenario, result.policy = training.scenario, training.policy
    result.beam_left_out = result.beam_left_out or training.why_untrained
    return quantities(training.figures)


def _judge_episodes(result: Check, episodes: int, shared: Summary, bar: Progress) -> None:
    shown, idle = 0, set(result.scenario.faults)
    for number in range(episodes):
        # Should the system break, the result names this episode.
        result.episode = number
        episode = _timed_run(result)
        if number == 0:
            result.studied = searched_tables(result.trial(), episode)
            shared = shared | quantities(result.studied)
        found = assess(
            episode,
            shared,
            allowance=result.allowance,
            beam_left_out=result.beam_left_out,
            one_of_several=episodes > 1,
        )
        idle &= idle_faults(episode)
        result.assessment = _worse(result.assessment, found) if result.assessment else found
        shown = number if result.assessment.run is episode else shown
        bar.update()
    result.episode = shown
    assert result.assessment
    if episodes > 1:
        result.assessment.evidence += fault_evidence(result.scenario, idle)


def _timed_run(result: Check) -> Run:
    """The clock starts with the first turns that pass, so that the compiler's time is not taken for the run's."""
    allowance, times = result.allowance, [time.monotonic()]

    def progress(turns: int) -> None:
        if len(times) == 1 and result.scenario.engine == "compiled":
            times.append(time.monotonic())
        if allowance.progress:
            allowance.progress(turns)

    episode = run(
        result.scenario, result.engine, episode=result.episode, policy=result.policy, progress=progress
    )
    allowance.run_s = min(allowance.run_s or math.inf, max(time.monotonic() - times[-1], 1e-3))
    return episode


def _worse(earlier: Assessment, later: Assessment) -> Assessment:
    """The run is that of the first episode to fail as it was drawn, which can be run again."""
    earlier_fails, later_fails = (set(each.missed) - {ACROSS_SCATTER} for each in (earlier, later))
    pairs = zip(earlier.verdicts, later.verdicts, strict=True)
    return replace(
        later if later_fails and not earlier_fails else earlier,
        evidence=worst_by_name([*earlier.evidence, *later.evidence]),
        verdicts=[min(pair, key=lambda each: each.slack) for pair in pairs],
        beam_not_judged=earlier.beam_not_judged or later.beam_not_judged,
    )


def _advise(result: Check, episodes: int) -> None:
    assert result.run
    allowance = replace(result.allowance, deadline=time.monotonic() + _ADVICE_BUDGET_S)
    if result.verdict == GO and "limits" not in result.studied:
        limits = criteria_of(result.scenario).limits(Trial.repeating(result.run, allowance))
        result.studied |= {"limits": limits} if limits else {}
    blames_hardware = result.hardware_only or any(key.startswith(_OF_THE_HARDWARE) for key in result.missed)
    if not (result.passed or blames_hardware):
        result.remedy = _remedy(Trial(result.scenario, allowance=allowance), episodes)


def _remedy(trial: Trial, episodes: int) -> str:
    """The first of the kind's candidates with which the same check passes, as a sentence."""
    for label, changes in criteria_of(trial.scenario).candidates(trial):
        trial.reserve(_RUNS_PER_EPISODE * episodes)
        with suppress(InputError):
            changed = trial.scenario.with_values(changes)
            tried = check(changed, episodes=episodes, advise=False, progress=trial.allowance.progress)
            if tried.verdict == GO:
                return f"{label} was tried, and passes: {as_options(changes)}"
            if tried.missed == [OVER_THE_ERROR_RANGE]:
                return (
                    f"{label} was tried, and holds at the estimated times, but is undecided over their error "
                    f"range: {as_options(changes)}"
                )
    return ""


def _write_waveform(result: Check, wanted: str | Path | None) -> None:
    if not wanted:
        from twin.cosim.engine import waveform_around

        troubles = [each.cause.turn for each in result.verdicts] + [each.turn for each in result.evidence]
        if result.run:
            # Evidence may come from runs that went on for longer than this one.
            turn = max((each for each in troubles if each < result.run.record.loop.turns), default=0)
            result.waveform = waveform_around(result.run.setup, turn)
        return
    scenario, path = result.scenario, Path(wanted)
    engine = "event" if result.engine == "compiled" else result.engine
    try:
        run(scenario, engine, episode=result.episode, policy=result.policy, waveform=path)
    except SimulationError:
        if not result.broke:
            raise
    result.waveform = path if path.exists() else None
