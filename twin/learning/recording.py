"""What the hardware records of one episode. It is all that the trainer sees."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from twin.formatting import Summary, to_json
from twin.models.errors import InputError
from twin.models.network import Floats, Network

if TYPE_CHECKING:
    import h5py

    from twin.results.running import Run

_ROWS = ("step", "sample", "observation", "output", "noise")
_REMEDY = "Write the recording as docs/training.md describes."
_MOST_VALUES = 2**28
_MOST_MACHINE_BYTES = 2**24


@dataclass(frozen=True)
class Recording:
    """A row for each step whose record arrived."""

    step: NDArray[np.int64]
    """Counts controller steps, so a lost record leaves a gap."""
    sample: Floats
    """The newest sample, from which rewards are computed. A vector sample has a column for each value."""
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
    machine: Summary = field(default_factory=dict)
    """The machine's state around the episode, such as its current. It is stored, and not learnt from."""
    name: str = "The recording"
    """For messages."""

    @property
    def action(self) -> Floats:
        """As sampled, before any clipping, which is what keeps PPO's probabilities right."""
        return self.output + self.sigma * self.noise

    @property
    def transitions(self) -> NDArray[np.int64]:
        """The rows whose next step was recorded too."""
        return np.flatnonzero(np.diff(self.step) == 1)

    @property
    def current_ma(self) -> float | None:
        """From `machine`, which may hold anything, if it has a number there."""
        current_ma = self.machine.get("current_ma")
        return current_ma if isinstance(current_ma, int | float) and abs(current_ma) < 1e12 else None

    def check_fits(self, network: Network) -> None:
        recorded, widths = (self.observation.shape[1], len(self.sigma)), network.widths
        if recorded != (widths[0], widths[-1]):
            raise InputError(
                f"{self.name} has {recorded[0]} inputs and {recorded[1]} actions, but the network has {widths[0]} "
                f"and {widths[-1]}. Use the scenario that it was recorded with, or set controller.observed_samples."
            )

    def save(self, path: Path) -> None:
        from twin.results.storage import creating

        with creating(path, "recording") as file:
            for name in (*_ROWS, "sigma"):
                file[name] = getattr(self, name)
            file.attrs["beam_lost"] = self.beam_lost
            file["machine"] = to_json(self.machine)


def load_recording(path: Path) -> Recording:
    from twin.results.storage import opening

    with opening(path, "recording") as file:
        _check_layout(path, file)
        arrays = {name: file[name][()] for name in (*_ROWS, "sigma")}
        try:
            machine = dict(json.loads(file["machine"][()])) if "machine" in file else {}
            beam_lost = bool(file.attrs.get("beam_lost", False))
        except (ValueError, TypeError):
            raise InputError(
                f"{path}: 'machine' should be a JSON object, and 'beam_lost' true or false. {_REMEDY}"
            ) from None
    with np.errstate(over="ignore"):
        floats = {name: values.astype(np.float32) for name, values in arrays.items()}
    for name, values in floats.items():
        if len(wrong := np.argwhere(~np.isfinite(values))):
            raise InputError(
                f"{path}: '{name}' holds {arrays[name][tuple(wrong[0])]} in row {wrong[0, 0]}. Leave out such rows."
            )
    step = arrays["step"].astype(np.int64)
    if (step != arrays["step"]).any():
        raise InputError(f"{path}: 'step' should count the controller's steps in whole numbers. {_REMEDY}")
    del floats["step"]
    return Recording(step, **floats, beam_lost=beam_lost, machine=machine, name=str(path))


def _check_layout(path: Path, file: h5py.File) -> None:
    """Before anything is read, as a small file can declare huge datasets."""
    shapes: dict[str, tuple[int, ...]] = {
        name: getattr(file.get(name), "shape", None) or () for name in (*_ROWS, "sigma")
    }
    rows, inputs, actions = (
        shapes[name][-1] if shapes[name] else 1 for name in ("step", "observation", "sigma")
    )
    expected = {
        "step": (rows,),
        "sample": (rows, *shapes["sample"][1:2]),
        "observation": (rows, inputs),
        "sigma": (actions,),
        "output": (rows, actions),
        "noise": (rows, actions),
    }
    for name, shape in expected.items():
        if shapes[name] != shape or file[name].dtype.kind not in "fiu":
            found = f"has the shape {shapes[name]}" if name in file else "is missing"
            raise InputError(f"{path}: '{name}' {found}, and should hold numbers of shape {shape}. {_REMEDY}")
    if (values := sum(map(math.prod, shapes.values()))) > _MOST_VALUES:
        raise InputError(
            f"{path} holds {values:,} values, over the limit of {_MOST_VALUES:,}. Split the episode."
        )
    if "machine" in file and getattr(file["machine"], "nbytes", math.inf) > _MOST_MACHINE_BYTES:
        raise InputError(f"{path}: 'machine' should be one text of at most 16 MiB. {_REMEDY}")


def recording_of(run: Run, inputs: int, sigma: Floats) -> Recording:
    """The records of a run that got through the spy and the DMA, up to any loss of the beam."""
    lost_turn = run.record.outcome.get("beam_lost_turn")
    steps = len(run.turn) if lost_turn is None else int(np.searchsorted(run.turn, lost_turn, side="right"))
    step = run.record.recorded[:steps].nonzero()[0]
    observation = run.series.get("observation")
    if observation is None:
        observation = _latest_values(run.sample, inputs)
    # A slice copies nothing, and serves unless a record was lost.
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


def _latest_values(sample: Floats, count: int) -> Floats:
    """A view of so many values in each step, from the newest sample back. Before the first sample they are zero."""
    newest_first = np.concatenate([sample[::-1].ravel(), np.zeros(count, np.float32)])
    windows = np.lib.stride_tricks.sliding_window_view(newest_first, count)
    return windows[:: math.prod(sample.shape[1:])][: len(sample)][::-1]
