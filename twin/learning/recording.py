"""What the hardware records of one episode. It is all that the trainer sees."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.network import Floats
from twin.output import to_json

if TYPE_CHECKING:
    from twin.running import Run

_ROWS = ("step", "sample", "observation", "output", "noise")


@dataclass(frozen=True)
class Recording:
    """A row for each step whose record arrived."""

    step: NDArray[np.int64]
    """Counts controller steps, so a lost record leaves a gap."""
    sample: Floats
    """The newest sample, from which rewards are computed."""
    observation: Floats
    """Shaped (rows, inputs)."""
    output: Floats
    """Shaped (rows, actions): the network's, before noise."""
    noise: Floats
    """Shaped as `output`, of unit variance."""
    sigma: Floats
    """The uploaded size of the noise, per action."""
    beam_lost: bool = False
    """Whether the episode ends because the beam was lost or the RF tripped."""
    machine: dict[str, Any] = field(default_factory=dict)
    """The machine's state around the episode, such as its current. It is stored, and not learnt from."""

    @property
    def action(self) -> Floats:
        """As sampled, before any clipping, which is what keeps PPO's probabilities right."""
        return self.output + self.sigma * self.noise

    def stretches(self) -> Iterator[slice]:
        """The runs of consecutive steps that hold at least one transition."""
        edges = [0, *(np.flatnonzero(np.diff(self.step) != 1) + 1), len(self.step)]
        return (slice(start, stop) for start, stop in pairwise(edges) if stop - start > 1)

    def save(self, path: Path) -> None:
        from twin.storage import creating

        with creating(path, "recording") as file:
            for name in (*_ROWS, "sigma"):
                file[name] = getattr(self, name)
            file.attrs["beam_lost"] = self.beam_lost
            file["machine"] = to_json(self.machine)


def load_recording(path: Path) -> Recording:
    from twin.storage import opening

    with opening(path, "recording") as file:
        arrays = {name: file[name][()] for name in (*_ROWS, "sigma")}
        machine = json.loads(file["machine"][()]) if "machine" in file else {}
        beam_lost = bool(file.attrs.get("beam_lost", False))
    rows, actions = np.size(arrays["step"]), np.size(arrays["sigma"])
    expected = {"step": (rows,), "sample": (rows,), "output": (rows, actions), "noise": (rows, actions)}
    expected |= {"observation": (rows, *np.shape(arrays["observation"])[-1:]), "sigma": (actions,)}
    for name, values in arrays.items():
        if (
            np.shape(values) != expected[name]
            or values.dtype.kind not in "fiu"
            or not np.isfinite(values).all()
        ):
            raise InputError(
                f"{path}: '{name}' has shape {np.shape(values)}, and should hold finite numbers of shape "
                f"{expected[name]}. Write the recording as docs/training.md describes."
            )
    typed = {
        name: values.astype(np.int64 if name == "step" else np.float32) for name, values in arrays.items()
    }
    return Recording(**typed, beam_lost=beam_lost, machine=machine)


def recording_of(run: Run, inputs: int, sigma: Floats) -> Recording:
    """The records of a run that got through the spy and the DMA, up to any loss of the beam."""
    lost_turn = run.record.outcome.get("beam_lost_turn")
    steps = len(run.turn) if lost_turn is None else int(np.searchsorted(run.turn, lost_turn, side="right"))
    step = run.record.recorded[:steps].nonzero()[0]
    observation = run.series.get("observation")
    if observation is None:
        history = np.concatenate([np.zeros(inputs, np.float32), run.sample])
        # Row t looks backwards from sample t.
        observation = np.ndarray((len(run.sample), inputs), np.float32, history, 4 * inputs, (4, -4))
    rows = slice(steps) if len(step) == steps else step
    return Recording(
        step,
        run.sample[rows],
        np.ascontiguousarray(observation[rows]).reshape(len(step), inputs),
        run.series["output"][rows].reshape(len(step), len(sigma)),
        run.series["noise"][rows].reshape(len(step), len(sigma)),
        sigma=sigma,
        beam_lost=lost_turn is not None,
        machine={"elapsed_s": run.setup.elapsed_s, "current_ma": run.record.outcome.get("current_ma")},
    )
