"""One episode: running it, and its result."""

from collections.abc import Callable, Iterator
from functools import cached_property
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.engines import ENGINES, Options
from twin.engines.record import Record
from twin.engines.spill import allocate, slices
from twin.formatting import Summary
from twin.models.clock import FS_PER_NS
from twin.models.errors import InputError, suggest
from twin.models.part import Policy, Setup
from twin.models.scheduling.edges import edge_times_fs
from twin.output import claim_folder, claiming
from twin.progress import progress_bar
from twin.results.summary import summarise
from twin.scenario import Scenario, load


class Run:
    """One simulated episode. Its arrays have one entry per controller step, unless their name says otherwise."""

    def __init__(self, setup: Setup, engine: str, record: Record) -> None:
        self.scenario: Scenario = setup.scenario
        self.setup, self.engine, self.record = setup, engine, record
        self.series = {name: series.values for name, series in record.series.items()}
        """All that the blocks recorded. The beam's series have one entry per turn."""
        self.sample: NDArray[np.float32] = self.series["sample"]
        self.action: NDArray[np.float32] = self.series["action"]
        self.turn = record.turns_of["controller"]
        """The turn in which each step's newest sample was taken."""
        self.applied_fs: NDArray[np.int64] = record.applied_fs
        """The latch edge of the first actuator word that each step affected, or -1."""

    @cached_property
    def sampled_fs(self) -> NDArray[np.int64]:
        """The ADC's edge."""
        return edge_times_fs(self.record.loop.turn_clock, self.turn, allocate(len(self.turn), np.int64))

    def latencies_ns(self) -> Iterator[NDArray[np.float64]]:
        """From the ADC's edge to the latch edge, of the steps that were applied, a million or so at a time."""
        for steps in slices(len(self.turn)):
            applied_fs = self.applied_fs[steps]
            sampled_fs = edge_times_fs(
                self.record.loop.turn_clock, self.turn[steps], np.empty_like(applied_fs)
            )
            yield (applied_fs - sampled_fs)[applied_fs >= 0] / FS_PER_NS

    def before_actuator_ns(self) -> Iterator[NDArray[np.float32]]:
        """Likewise until the action enters the actuator, before any wait for its slot."""
        for steps in slices(len(self.turn)):
            times_ns = self.record.before_actuator_ns[steps]
            yield times_ns[np.isfinite(times_ns)]

    @cached_property
    def summary(self) -> Summary:
        return summarise(self)

    @claiming("Run.save")
    def save(self, folder: str | Path) -> None:
        """Write summary.json, run.h5 and report.html into a new folder, as in `run.save("result")`."""
        from twin.results.saving import save_run

        save_run(self, claim_folder(Path(folder)))


def run(
    scenario: Scenario | str | Path,
    engine: str | None = None,
    *,
    episode: int = 0,
    elapsed_s: float = 0.0,
    policy: Policy | None = None,
    trace: bool = False,
    waveform: str | Path | None = None,
    progress: Callable[[int], object] | None = None,
) -> Run:
    """Simulate one episode.

    Example:
        run = twin.run("betatron-fir")
        run.summary["damping_rate_per_turn"], run.series["position_mm"]

    Args:
        scenario: A bundled name, a TOML file or a loaded scenario.
        engine: "compiled", "event" or "rtl". By default the fastest that can run the scenario.
        episode: Each has other noise, clock phases and draws of the faults.
        elapsed_s: Machine time before the episode, in which the current has decayed.
        policy: A network in place of the controller's own.
        trace: Log every item in every stage, in `record.trace`.
        waveform: A VCD file to write, on the event or the rtl engine.
        progress: Is told the turns as they pass.
    """
    scenario = load(scenario)
    engine = engine or scenario.engine
    if engine not in ENGINES:
        raise InputError(f"There is no engine '{engine}'. {suggest(engine, ENGINES)}")
    if scenario.engine == "rtl" and engine != "rtl":
        raise InputError(
            f"'{scenario.name}' has HDL in its loop, so it cannot run on '{engine}'. Use --engine rtl."
        )
    setup = Setup(scenario, episode, elapsed_s, policy)
    with progress_bar(unit="turn", doing=f"Running {scenario.name}") as bar:
        loop = scenario.loop(setup)
        bar.total = loop.turns
        options = Options(trace, Path(waveform) if waveform else None, bar.telling(progress), setup)
        return Run(setup, engine, import_module(ENGINES[engine]).simulate(loop, options))
