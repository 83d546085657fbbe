"""`twin.train`, and a finished training with its verdict."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from twin.controllers.policy import PolicyController
from twin.formatting import Summary
from twin.learning.checkpoint import CHECKPOINT, as_it_was_trained, claim_for_training, merit
from twin.learning.design.baseline import against_the_design
from twin.learning.recording import Recording
from twin.learning.rewards import Reward
from twin.learning.saving import save_policies, save_training
from twin.learning.source import EpisodeSource, TwinSource, cycle_s
from twin.learning.tasks import Judgement, judge, judge_of, without_noise
from twin.models.errors import InputError
from twin.models.network import Network
from twin.models.part import Policy, Setup
from twin.output import claim_folder, claiming, is_unfinished
from twin.progress import progress_bar
from twin.results.criteria import Reading, criteria_of
from twin.results.headline import Headline
from twin.results.page import Section
from twin.results.quantities import quantities
from twin.results.verdict import Assessment, assess, why_untrained
from twin.scenario import RingScenario, Scenario, load


@dataclass
class Training:
    """A finished training."""

    scenario: RingScenario
    engine: str
    network: Network
    """The policy that recorded the best episode; the last one, if the episodes were not the learner's own."""
    last_network: Network
    """The policy after the last update."""
    history: list[Summary]
    """A row for each episode."""
    reward_name: str

    @cached_property
    @progress_bar(doing="Judging the policy")
    def judgement(self) -> Judgement:
        """The policies without exploration noise, at the current that the training ended on."""
        elapsed_s = len(self.history) * cycle_s(self.scenario)
        return judge(self.scenario, self.network, self.last_network, elapsed_s)

    @cached_property
    @progress_bar(doing="Reaching the verdict")
    def assessment(self) -> Assessment:
        """The verdict on the policy that was kept, as `twin check` gives it."""
        shared = quantities(self.figures)
        return assess(self.judgement.trained, shared, beam_left_out=self.why_untrained, refuse_unknown=False)

    @property
    def policy(self) -> Policy | None:
        """The network that was kept, for `twin.run`. None if a search tuned a controller that has none."""
        return without_noise(self.network) if self.network.layers else None

    @property
    def why_untrained(self) -> str:
        """A clause, if the policy that was kept is no better than random."""
        if self.scenario.training.start == "designed":
            return ""
        # All episodes before the first update have the first weights.
        update = {"best_episode": self.figures["best_episode"] // self.scenario.training.parallel_episodes}
        return why_untrained(self.scenario, update, self.network is self.last_network)

    def headline(self) -> Headline:
        headline = self.assessment.headline()
        own = criteria_of(self.scenario).training_readings(self.figures)
        own.append(Reading("Score against the designed filter", self.figures["score_vs_designed"], "times"))
        return replace(headline, readings=[*own, *headline.readings], notes=[*headline.notes, self._note])

    @property
    def _note(self) -> str:
        note = f"The verdict is on the policy that was kept from {len(self.history):,} episodes of training."
        first_ma, judged_ma = self.history[0].get("current_ma"), self.figures.get("current_ma")
        if first_ma and judged_ma and f"{first_ma:.3g}" != f"{judged_ma:.3g}":
            note += f" It was judged only at the last current, {judged_ma:.3g} mA; the first was {first_ma:.3g} mA."
        return note

    @cached_property
    def summary(self) -> Summary:
        """The verdict, then the figures."""
        found = self.assessment.summary
        return {key: found[key] for key in ("verdict", "sentence", "scope", "evidence")} | self.figures

    @cached_property
    def figures(self) -> Summary:
        """The summary of the trained policy's run, with the training's own figures."""
        summary = dict(self.judgement.trained.summary)
        blocks, own = summary.pop("blocks"), {"engine": self.engine, "episodes": len(self.history)}
        baseline = against_the_design(self.judgement.trained)
        own |= self._learning_figures() | self.judgement.summary | baseline
        return summary | own | {"blocks": blocks}

    def _learning_figures(self) -> Summary:
        best = max(self.history, key=merit)["episode"]
        return {
            "best_episode": best,
            "first_return": self.history[0]["return"],
            "best_return": self.history[best]["return"],
            "last_return": self.history[-1]["return"],
        }

    def sections(self) -> list[Section]:
        """Of the report."""
        from twin.learning.report import training_sections

        return training_sections(self)

    @claiming("Training.save")
    def save(self, folder: str | Path) -> None:
        """Write the policies, summary.json, run.h5 and report.html into a new folder."""
        save_training(self, claim_folder(Path(folder)))


@claiming("twin.train")
@progress_bar(doing="Training")
def train(
    scenario: Scenario | str | Path,
    engine: str | None = None,
    *,
    out: str | Path | None = None,
    resume: bool = False,
    report: bool = True,
    reward: Reward | None = None,
    source: EpisodeSource | None = None,
    on_episode: Callable[[Summary, Recording | None], object] | None = None,
) -> Training:
    """Train the scenario's controller.

    Example:
        training = twin.train("betatron", out="trained")
        training.summary["cost_vs_fir"]

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario.
        engine: Where the episodes run; by default the scenario's.
        out: A new folder for the checkpoint and the policies. An interrupted training there is taken up.
        resume: Go on from the checkpoint in `out`, also of a finished training.
        report: Whether `out` also gets the episodes and the report.
        reward: A function `reward(sample, action)` in place of the scenario's.
        source: What records the episodes, in place of the twin in this process.
        on_episode: Called with each episode's row of the history, and its recording. A generation of
            `cma` has none.
    """
    ring = load(scenario).ring("Training")
    if resume and out is None:
        raise InputError("--resume needs --out, naming the folder of the training to go on with.")
    if not (source is None or hasattr(source, "record")):
        raise InputError(
            f"source = {source!r:.60}: give an object with a method record(policy, episode). For recorded episodes "
            "that is twin.learning.folder.FolderSource(folder)."
        )
    _refuse_what_cannot_train(ring, engine, reward, source)
    # Building the loop once refuses what is wrong with it before any folder or network is made.
    ring.loop(Setup(ring))
    folder = None if out is None else Path(out)
    training: Training
    # Only the chosen way is imported, as torch alone takes seconds.
    if ring.training.algorithm == "cma":
        from twin.learning.searching import search

        training = search(ring, folder, resume, on_episode)
    else:
        from twin.learning.trainer import Trainer, isolated

        if folder and (resume or is_unfinished(folder)) and (folder / CHECKPOINT).is_file():
            ring = as_it_was_trained(folder / CHECKPOINT, ring).ring("Training")
        with isolated():
            trainer = Trainer(ring, source or TwinSource(judge_of(ring).for_episodes(ring), engine), reward)
            if folder:
                has_checkpoint = claim_for_training(folder, resume, ring.training.parallel_episodes)
                trainer.note_inputs(reward)
                if has_checkpoint:
                    trainer.resume(folder / CHECKPOINT)
            trainer.run(folder, folder / "episodes" if folder and report else None, on_episode)
        training = Training(
            ring, engine or ring.engine, *trainer.networks(), trainer.history, trainer.reward_name
        )
    if folder:
        (save_training if report else save_policies)(training, folder)
    return training


def _refuse_what_cannot_train(
    scenario: RingScenario, engine: str | None, reward: Reward | None, source: EpisodeSource | None
) -> None:
    training, controller = scenario.training, scenario.controller
    if training.algorithm == "cma":
        if reward or source or engine not in (None, scenario.engine):
            raise InputError(
                "training.algorithm = 'cma' scores the twin's true beam on its fastest engine, so it takes no reward, "
                "other engine or source of episodes. Leave that out, or use 'ppo'."
            )
        return
    if not isinstance(controller, PolicyController):
        raise InputError(
            f"controller.kind = '{controller.kind}' has no weights to train. Use 'mlp' or 'gru', or tune its "
            "numbers with training.algorithm = 'cma'."
        )
    if controller.learner and (training.start == "designed" or training.parallel_episodes > 1):
        raise InputError(
            f"controller.kind = '{controller.kind}' has a learner of its own, which knows neither training.start = "
            "'designed' nor training.parallel_episodes. Leave them out, or use 'mlp'."
        )
