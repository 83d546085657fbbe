"""A new beam model: many particles with a spread of tunes, whose centroid decoheres after the kick."""

from typing import NamedTuple

import numpy as np
from pydantic import Field

from twin.extending import (
    Analysis,
    Block,
    Part,
    Probe,
    Quantity,
    Run,
    Section,
    Setup,
    Word,
    WordType,
    kernel,
    new_figure,
    register,
)


class Decoherence(Analysis):
    """This beam's own summary key and report section."""

    def summary(self, run: Run) -> dict[str, object]:
        envelope = np.maximum.accumulate(np.abs(run.series["centroid_mm"])[::-1])[::-1]
        below_half = np.flatnonzero(envelope < envelope[0] / 2)
        return {"half_life_turns": int(below_half[0]) if len(below_half) else None}

    def sections(self, run: Run) -> list[Section]:
        figure, axes = new_figure()
        axes.plot(run.series["centroid_mm"], linewidth=0.6)
        axes.set(xlabel="turn", ylabel="centroid (mm)")
        return [
            Section("Decoherence", "The particles drift out of phase, so their centroid fades.", [figure])
        ]


@register("beam", "decohering")
class DecoheringBeam(Part):
    analysis = Decoherence

    tune: float
    tune_spread: float = Field(ge=0)
    particles: int = Field(2000, ge=1)
    current_ma: float = 1.0
    kick_mm: float = 2.0
    beta_m: float = 10.0

    def build(self, setup: Setup) -> list[Block]:
        tunes = setup.generator("beam").normal(self.tune, self.tune_spread, self.particles)
        positions = np.full(self.particles, complex(self.kick_mm))
        bunch = Bunch(positions, np.exp(-2j * np.pi * tunes), self.beta_m * 1e-3, self.current_ma)
        takes = WordType(Quantity("kick", "urad"))
        gives = WordType(Quantity("position", "mm"), Quantity("current", "mA"))
        return [
            Block(
                "beam",
                step=go_round,
                state=bunch,
                probes=[Probe("centroid_mm", "mm")],
                takes=takes,
                gives=gives,
            )
        ]


class Bunch(NamedTuple):
    positions: np.ndarray
    rotations: np.ndarray
    mm_per_urad: float
    current_ma: float


@kernel
def go_round(bunch: Bunch, turn: int, x: Word, y: Word) -> None:
    """Takes the kicker's angle. Gives the position and the current, which is what the `bpm` detector reads."""
    total = 0.0
    for index in range(len(bunch.positions)):
        total += bunch.positions[index].real
        bunch.positions[index] = (bunch.positions[index] + 1j * bunch.mm_per_urad * x[0]) * bunch.rotations[
            index
        ]
    y[0], y[1] = total / len(bunch.positions), bunch.current_ma
