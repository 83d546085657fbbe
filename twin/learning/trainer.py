"""The cycle of thesis figure 4.13: upload, record an episode, update."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from twin.formatting import Summary
from twin.learning.checkpoint import Checkpoint, checkpointing, merit, resume_from
from twin.learning.learners import BatchLearner, Learner, State, make_learner
from twin.learning.recording import Recording, load_recording
from twin.learning.rewards import Reward, find_reward, score
from twin.learning.source import EpisodeSource, TwinSource, record_all
from twin.learning.tasks import judge_of
from twin.models.errors import InputError, SimulationError
from twin.models.network import Network
from twin.models.part import Policy, Setup
from twin.networks.torch_threads import on_one_thread
from twin.output import note_written
from twin.progress import progress_bar
from twin.results.inputs import Digests, changed, function_digest, scenario_digests
from twin.scenario import RingScenario


class Trainer:
    """Records episodes with the learner's policy, lets it learn from them, and remembers the best policy."""

    def __init__(self, scenario: RingScenario, source: EpisodeSource, reward: Reward | None) -> None:
        """A `reward` replaces the scenario's."""
        self.scenario, self.source = scenario, source
        self.reward = find_reward(reward or scenario.training.reward, scenario.training.reward_target)
        own = getattr(reward, "__name__", "own")
        self.reward_name: str = own if reward else scenario.training.reward.rpartition(":")[2]
        self.replays = getattr(source, "replays", False)
        self.paired = judge_of(scenario).paired and not self.replays
        self._seed(-1)
        self.learner: Learner = make_learner(scenario)
        self.checkpoint = Checkpoint(
            self.learner.state(), self.learner.policy().network, self.reward_name, None
        )
        self._fixed_inputs: Digests = {}
        self.history: list[Summary] = []
        self._best_merit = -np.inf

    def note_inputs(self, reward: Reward | None) -> None:
        """Take the digests by which a later resumption sees whether a file or the reward has changed."""
        self._fixed_inputs = scenario_digests(self.scenario)
        if reward:
            self._fixed_inputs["the reward function"] = function_digest(reward)

    def _inputs(self, episodes: int) -> Digests:
        """A source other than the twin may say with `identity(episodes)` where its first episodes came from."""
        name = "the twin" if isinstance(self.source, TwinSource) else type(self.source).__name__
        identity = getattr(self.source, "identity", lambda episodes: name)
        return self._fixed_inputs | {"the source of the episodes": identity(episodes)}

    def _save(self, path: Path) -> None:
        checkpoint = replace(self.checkpoint, inputs=self._inputs(self.checkpoint.episodes))
        checkpoint.save(path, self.scenario, self.history)

    def _changed_by_the_recordings(self, first: Path) -> str | None:
        """For a checkpoint without digests, its first episode shows the reward and the source."""
        if not first.is_file():
            return None
        recording = load_recording(first)
        came_over_epics = "before" in recording.machine
        if not self.replays and came_over_epics == isinstance(self.source, TwinSource):
            return "the source of the episodes"
        again = self._return(recording, score(recording, self.reward))
        return None if math.isclose(again, self.history[0]["return"], rel_tol=1e-6) else "the reward"

    def resume(self, path: Path) -> None:
        self.checkpoint, self.history = resume_from(path, self.scenario, self.learner)
        if self.checkpoint.reward_name != self.reward_name:
            raise InputError(
                f"{path} was trained with the reward '{self.checkpoint.reward_name}', not '{self.reward_name}'. "
                "Resume with the same reward=, or start a new training from its policy with controller.weights."
            )
        if self.checkpoint.inputs is None:
            difference = self._changed_by_the_recordings(path.parent / "episodes" / "000000.h5")
        else:
            difference = changed(self.checkpoint.inputs, self._inputs(len(self.history)))
        if difference:
            raise InputError(
                f"{path} cannot be resumed, because {difference} has changed since it was written. Put that back, "
                "or start a new training from its policy with controller.weights."
            )
        self._best_merit = max(map(merit, self.history), default=-np.inf)

    def run(
        self,
        folder: Path | None,
        episodes_folder: Path | None,
        on_episode: Callable[[Summary, Recording], object] | None,
    ) -> None:
        """Train up to `training.episodes`. `folder` gets the checkpoint, and `episodes_folder` the recordings."""
        training, resumed_at = self.scenario.training, len(self.history)
        with (
            progress_bar(training.episodes - resumed_at, "episode", "Training") as bar,
            checkpointing(folder, self._save, lambda: self.checkpoint.episodes, "episode") as save_if_due,
        ):
            for first in range(resumed_at, training.episodes, training.parallel_episodes):
                episodes = range(first, min(first + training.parallel_episodes, training.episodes))
                for episode, recording in zip(episodes, self._update(episodes, episodes_folder), strict=True):
                    if on_episode:
                        on_episode(self.history[episode], recording)
                bar.update(len(episodes))
                bar.note = f"return {self.history[-1]['return']:.3g}"
                save_if_due()

    def networks(self) -> tuple[Network, Network]:
        """The one to keep, and the last."""
        last = self.learner.policy().network
        return last if self.replays else self.checkpoint.best, last

    def _update(self, episodes: range, folder: Path | None) -> list[Recording]:
        """Record some episodes with one policy, and learn from them."""
        policy = self.learner.policy()
        policies = [policy, _silenced(policy)] if self.paired else [policy]
        found = record_all(self.source, [(each, episode) for episode in episodes for each in policies])
        recordings = found[:: len(policies)]
        for recording in recordings:
            recording.check_fits(policy.network)
        rewards = [score(recording, self.reward) for recording in recordings]
        rows = list(map(self._row, episodes, recordings, rewards))
        if self.paired:
            for row, free in zip(rows, found[1::2], strict=True):
                row["return_without_feedback"] = self._return(free, score(free, self.reward))
        state = self._learn(episodes[0], recordings, rewards)
        if folder:
            note_written(folder)
            folder.mkdir(exist_ok=True)
            for episode, recording in zip(episodes, recordings, strict=True):
                recording.save(folder / f"{episode:06}.h5")
        self.history += rows
        # One assignment, so that an interruption leaves the checkpoint of this update or of the one before.
        highest = max(map(merit, rows))
        best = policy.network if highest > self._best_merit else self.checkpoint.best
        self.checkpoint = Checkpoint(state, best, self.reward_name, None, episodes.stop)
        self._best_merit = max(self._best_merit, highest)
        return recordings

    def _row(self, episode: int, recording: Recording, rewards: NDArray[np.float64]) -> Summary:
        """Of the history."""
        return {
            "episode": episode,
            "return": self._return(recording, rewards),
            "sigma": float(recording.sigma.mean()),
            "current_ma": recording.current_ma,
            "recorded_steps": len(recording.step),
            "beam_lost": recording.beam_lost,
        }

    def _learn(self, episode: int, recordings: list[Recording], rewards: list[NDArray[np.float64]]) -> State:
        training = self.scenario.training
        self._seed(episode)
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = [each * training.reward_scale for each in rewards]
            if len(recordings) > 1 and isinstance(self.learner, BatchLearner):
                self.learner.learn_together(recordings, scaled)
            else:
                for recording, own in zip(recordings, scaled, strict=True):
                    self.learner.learn(recording, own)
        state = self.learner.state()
        if not all(
            np.isfinite(values).all() for name, values in state.items() if name.startswith("weights/")
        ):
            raise SimulationError(
                f"The training diverged in episode {episode}: a weight is no longer finite. Lower "
                f"training.reward_scale = {training.reward_scale:g} or training.learning_rate = "
                f"{training.learning_rate:g}."
            )
        return state

    def _return(self, recording: Recording, rewards: NDArray[np.float64]) -> float:
        """Scaled up to a whole episode, so that lost records do not pass for a better one.

        After a lost beam, each missing step counts as the episode's worst.
        """
        steps, transitions = self.scenario.episode.steps - 1, len(recording.transitions)
        if recording.beam_lost:
            return float(rewards.sum() + (steps - transitions) * rewards.min(initial=0))
        return float(rewards.sum() * steps / max(transitions, 1))

    def _seed(self, episode: int) -> None:
        """Stable-Baselines3 draws from the global generators. Seeding each update lets a resumed run match."""
        seed = Setup(self.scenario, episode).seed("update") % 2**32
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)


def _silenced(policy: Policy) -> Policy:
    """The same network, held at zero output."""
    zero = np.zeros_like(policy.sigma)
    return Policy(replace(policy.network, action_limits=(zero, zero)), zero)


@contextmanager
def isolated() -> Iterator[None]:
    """One torch thread, which is fastest for such small networks; and the caller's global state put back."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    validating = torch.distributions.Distribution._validate_args
    torch.distributions.Distribution.set_default_validate_args(False)
    try:
        with on_one_thread(), torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.distributions.Distribution.set_default_validate_args(validating)
        random.setstate(python_state)
        np.random.set_state(numpy_state)
