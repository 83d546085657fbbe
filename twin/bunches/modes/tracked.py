"""A grow/damp scan of the twin, by tracking through its whole loop.

The modes of an even fill do not mix, so all are started together, and two short runs give every rate. Gaps mix
them. Then each mode is started alone, as on a machine, and a long run finds the mixture that grows fastest.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from twin.bunches.analysis import PlaneRun, RingRun
from twin.bunches.beam import Bunches
from twin.bunches.beam_tables import WatchedModes
from twin.bunches.hybrid import Hybrid
from twin.bunches.linear import has_exact_rates, is_linear, modes_of
from twin.bunches.modes.rates import Rates, fit_rates
from twin.bunches.modes.scan import Mixture, ModeScan, PlaneScan, Transient
from twin.bunches.oscillator import Oscillator
from twin.bunches.wiring import delay_turns
from twin.controllers.none import NoFeedback
from twin.faults import Adjustments
from twin.models.bunches.frames import ADC_FULL_SCALE
from twin.models.bunches.lanes import Complexes, Reals
from twin.models.bunches.motion import even_spacing, mode_count
from twin.models.errors import InputError, SimulationError
from twin.models.part import Setup
from twin.progress import progress_bar
from twin.results.headline import rounded
from twin.results.population import run_all
from twin.results.running import Run, run
from twin.scenario import RingScenario, Scenario, load

_SNAPSHOTS = 96
_LONGEST_TURNS = 8192
_SHORTEST_TURNS = 192
_LONGEST_ALONE_TURNS = 1024
_SETTLING_SHARE = 0.25
"""Of a run: the wake and the filter first have to fill their memories."""
_OPEN_APERTURE_MM = 1e6
_USUAL_START_UM = 100.0
_SMALLER_STARTS = 4


def scan_modes(
    scenario: Scenario | str | Path, plane: str | None = None, progress: Callable[[int], object] | None = None
) -> ModeScan:
    """The growth of every coupled-bunch mode without feedback, and its damping with it.

    Example:
        scan = scan_modes("bunches")
        print(scan.summary["planes"]["x"]["fastest_mode"], scan.planes["x"].held.growth_per_turn)

    Args:
        scenario: One with the `bunches` beam. Its faults, oscillators, injection kicks and noise are left out.
        plane: By default all of `beam.planes`.
        progress: Is told the number of turns of each run.
    """
    ring = load(scenario).ring("A mode scan")
    if not isinstance(beam := ring.beam, Bunches):
        raise InputError(
            f"'{ring.name}' has no beam of the kind 'bunches', so no modes to scan. Extend 'bunches'."
        )
    names = [beam.tracked_plane(plane, "plane")] if plane else beam.planes
    blocks = {name: each for name, each in ring.blocks.items() if not isinstance(each, Oscillator)}
    left_out = [*ring.faults, *(name for name in ring.blocks if name not in blocks)]
    notes = [f"The scan leaves out the faults and oscillators: {', '.join(left_out)}."] if left_out else []
    free = ring.with_values(Adjustments({"controller.kind": "none"})).ring("A mode scan")
    # Half a code of noise is kept, as it smooths the digitiser's steps.
    hybrid, code_mv = Setup(ring).table("detector", Hybrid), ring.digitiser.full_scale_mv / ADC_FULL_SCALE
    quiet = hybrid.model_copy(update={"noise_mv": min(hybrid.noise_mv, code_mv / 2)})
    free, held = (
        each.model_copy(update={"faults": {}, "blocks": blocks, "detector": quiet}) for each in (free, ring)
    )
    with progress_bar(None, "turn", "Scanning the modes") as bar:
        planes: dict[str, PlaneScan] = {
            name: _Scanner(free, held, beam, name, bar.telling(progress), notes).scan() for name in names
        }
    currents_ma = beam.currents_ma(ring.machine.harmonic_number)
    if not even_spacing(currents_ma):
        notes.append(
            "The fill is uneven, which mixes the modes. Each one's rate is that with which it starts when it is "
            "excited alone. The fastest growth is that of a mixture, named after its strongest mode."
        )
    return ModeScan(ring.name, planes, currents_ma, ring.machine.turn_s, beam.total_current_ma, notes)


@dataclass
class _Scanner:
    """Of one plane. `free` is the scenario without a controller, and `held` has its own."""

    free: RingScenario
    held: RingScenario
    beam: Bunches
    name: str
    progress: Callable[[int], object]
    notes: list[str]
    start_um: float = field(init=False)

    def __post_init__(self) -> None:
        self.motion = self.beam.motion(self.name, self.held.machine)
        self.currents_ma = self.beam.currents_ma(self.held.machine.harmonic_number)
        self.modes = mode_count(self.currents_ma)
        self.start_um = self.beam.plane(self.name).start_um or _USUAL_START_UM

    def scan(self) -> PlaneScan:
        stages, has_feedback = {"free": self.free}, not isinstance(self.held.controller, NoFeedback)
        # The exact rates only choose how long to track.
        turns = {"free": self._turns_for(modes_of(Setup(self.free), self.name, False).growth_per_turn)}
        if has_feedback:
            stages["held"], turns["held"] = self.held, self._turns_with_feedback(turns["free"])
        rates, mixtures = {}, dict[str, Mixture]()
        for stage, scenario in stages.items():
            if even_spacing(self.currents_ma):
                rates[stage] = self._all_together(scenario, turns[stage])
            else:
                rates[stage] = self._one_by_one(
                    scenario, min(turns[stage], max(_LONGEST_ALONE_TURNS, self._shortest))
                )
                mixtures |= self._mixture(stage, scenario, 6 * turns[stage])
        transient = self._transient(2 * turns["free"], 3 * turns.get("held", 0))
        scan = PlaneScan(
            self.name, self.motion.tune % 1, rates["free"], rates.get("held"), transient, mixtures=mixtures
        )
        for stage, scenario in stages.items():
            self._compare_with_exact(scan.fastest(stage), scenario)
        return scan

    def _compare_with_exact(self, tracked: Mixture | None, scenario: RingScenario) -> None:
        """Saturation, or a tune next to a resonance, can hide a mode from the scan."""
        if not has_exact_rates(setup := Setup(scenario), self.name):
            return
        modes, turn_s = modes_of(setup, self.name, True), scenario.machine.turn_s
        exact, scale = modes.growth_per_turn.max(), np.abs(modes.growth_per_turn).max()
        if tracked is None or abs(tracked.growth_per_turn - exact) > 0.05 * scale:
            self.notes.append(
                f"In {self.name}, {'with' if scenario is self.held else 'without'} feedback, the scan departs from the "
                f"exact rates of small motion. There mode {modes.numbers[modes.fastest]} "
                f"{'grows' if exact > 0 else 'decays'} at {rounded(abs(exact) / turn_s)}/s."
            )

    @property
    def _shortest(self) -> int:
        """Long enough for some periods of a slow oscillation, and for the loop's delay."""
        periods = 8 / abs(math.remainder(self.motion.tune, 1)) * (self.name == "z")
        return max(_SHORTEST_TURNS, int(periods), 8 * delay_turns(Setup(self.held)))

    def _turns_for(self, growth_per_turn: Reals) -> int:
        """Until the modes have drifted apart by about e squared. Then a strong one begins to leak into the rest."""
        fastest = max(float(np.abs(growth_per_turn).max()), 1e-9)
        return max(min(int(2 / fastest), _LONGEST_TURNS), self._shortest)

    def _turns_with_feedback(self, free_turns: int) -> int:
        """Also finds an amplitude at which neither converter saturates."""
        setup, asked_um = Setup(self.held), self.start_um
        linear = is_linear(setup, self.name)
        turns = (
            self._turns_for(modes_of(setup, self.name, True).growth_per_turn) if linear else self._shortest
        )
        for _ in range(_SMALLER_STARTS):
            trial = self._run(self.held, turns)
            if not RingRun(trial).saturated_turns("first"):
                break
            self.start_um /= 3
        else:
            self.start_um = asked_um
            self.notes.append(
                f"In {self.name} the loop saturates even for small motion, so its rates depend on the amplitude."
            )
        if self.start_um < asked_um:
            self.notes.append(
                f"In {self.name} the loop saturates at {asked_um:.3g} µm, so the scan used {self.start_um:.3g} µm."
            )
        if linear:
            return turns
        sizes = np.asarray(trial.series["rms_mm"], float).sum(axis=1)
        change = np.log(sizes[-16:].mean() / sizes[:16].mean()) / turns
        return min(self._turns_for(np.array([change])), 4 * free_turns)

    def _excited(
        self, scenario: RingScenario, turns: int, mode: int | None, every: int | None
    ) -> RingScenario:
        """With only this plane started: in one `mode`, or else in all. A snapshot is kept `every` so many turns."""
        calm = {
            "kick_mm": 0.0,
            "excitation_um": 0.0,
            "start_um": 0.0,
            "start_mode": None,
            "aperture_mm": _OPEN_APERTURE_MM,
        }
        changes: dict[str, object] = {
            name: self.beam.plane(name).model_copy(update=calm) for name in self.beam.planes
        }
        started = calm | {"start_um": self.start_um, "start_mode": mode}
        changes |= {
            self.name: self.beam.plane(self.name).model_copy(update=started),
            "record_bunches": False,
            "snapshot_every_turns": every,
            "watch": None if mode is None else WatchedModes(plane=self.name, modes=(mode,)),
        }
        episode = scenario.episode.model_copy(update={"steps": turns})
        return scenario.model_copy(update={"beam": self.beam.model_copy(update=changes), "episode": episode})

    def _run(self, scenario: RingScenario, turns: int, every: int | None = None) -> Run:
        result = run(self._excited(scenario, turns, None, every))
        self.progress(turns)
        return result

    def _snapshots(self, scenario: RingScenario, turns: int, count: int) -> tuple[Reals, Complexes]:
        """Their turns, and each bucket's x + ip."""
        ring = RingRun(self._run(scenario, turns, every=max(turns // count, 1)))
        return ring.snapshot_turn.astype(float), PlaneRun(ring, self.name).states

    def _amplitudes(self, states: Complexes) -> Complexes:
        share = np.count_nonzero(self.currents_ma) / len(self.currents_ma)
        return self.motion.mode_amplitudes(states)[:, : self.modes] / share

    def _fitted(self, turns: Reals, amplitudes: Complexes) -> Rates:
        """Conjugated, as x + ip turns backwards and `fit_rates` expects the phase to advance."""
        settled = turns >= _SETTLING_SHARE * turns[-1]
        slow = amplitudes.conj() * np.exp(-1j * self.motion.advance_rad * turns)[:, None]
        if not np.isfinite(slow).all() or not slow[-1].any():
            raise SimulationError(
                f"In {self.name} the beam is lost within {turns[-1]:.0f} turns, too fast for a scan. "
                "Lower the current or the gain."
            )
        return fit_rates(turns[settled], slow[settled], self.motion.tune)

    def _all_together(self, scenario: RingScenario, turns: int) -> Rates:
        at, states = self._snapshots(scenario, turns, _SNAPSHOTS)
        return self._fitted(at, self._amplitudes(states))

    def _one_by_one(self, scenario: RingScenario, turns: int) -> Rates:
        at = np.arange(0, turns, max(turns // _SNAPSHOTS, 1))
        watched = []
        for result in run_all(
            Setup(self._excited(scenario, turns, mode, turns)) for mode in range(self.modes)
        ):
            watched.append(result.series["mode_mm"][at])
            self.progress(turns)
        return self._fitted(at.astype(float), (np.array(watched, float) @ [1, 1j]).T)

    def _mixture(self, stage: str, scenario: RingScenario, turns: int) -> dict[str, Mixture]:
        figures = self._run(scenario, turns).summary["planes"][self.name]
        if figures["fastest_mode"] is None:
            return {}
        return {stage: Mixture(figures["fastest_mode"], figures["growth_per_s"] * scenario.machine.turn_s)}

    def _transient(self, off_turns: int, on_turns: int) -> Transient:
        """The experiment as it is done on a machine, for the pictures."""
        pause = Oscillator(kind="oscillator", plane=self.name, amplitude=0, turns=off_turns, feedback=False)
        scenario = self.held.model_copy(update={"blocks": self.held.blocks | {"grow_damp": pause}})
        self.start_um /= 4
        turns, states = self._snapshots(
            scenario if on_turns else self.free, off_turns + on_turns, 2 * _SNAPSHOTS
        )
        return Transient(
            turns, 1e3 * np.abs(self._amplitudes(states)), 1e3 * np.abs(states), "µm", (0, off_turns)
        )
