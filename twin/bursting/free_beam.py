"""The episode that a run is compared with: the same start and noise, while the actuator rests."""

from collections import deque
from weakref import WeakKeyDictionary

from twin.bursting.signals import Series
from twin.controllers.none import NoFeedback
from twin.controllers.resampling import Resampling
from twin.models.beams.microbunching import MicrobunchingBeam
from twin.models.hdl import RtlSettings
from twin.results.running import Run
from twin.results.running import run as run_episode
from twin.scenario import RingScenario

MOST_TURNS = 2**23
"""Of a longer second half, only so many last turns are analysed."""
_MOST_KEPT_TURNS = 2**22

_FREE_RUNS: WeakKeyDictionary[Run, Run] = WeakKeyDictionary()
_RECENT_FREE_RUNS: deque[tuple[object, Run]] = deque(maxlen=16)
"""With what each depends on. A search over a controller's settings needs the same few again and again."""


def judged(run: Run, name: str) -> Series:
    """The second half of a series that has one value a turn."""
    series = run.series[name]
    return series[len(series) // 2 :][-MOST_TURNS:]


def resting(scenario: RingScenario) -> RingScenario:
    """The same steps without a controller or faults."""
    controller = NoFeedback(kind="none")
    turns = scenario.resampling.samples_per_step(scenario.controller)
    resampling = scenario.resampling.model_copy(update={"decimation": turns})
    emptied = {"faults": {}, "blocks": {}, "rtl": RtlSettings()}
    return scenario.model_copy(update={"controller": controller, "resampling": resampling, **emptied})


def free_run(run: Run) -> Run:
    """A run that has the beam's and the detector's series of the same episode without feedback."""
    if not (run.action.any() or run.series["rf_amplitude_v"].any() or run.series["rf_phase_rad"].any()):
        return run
    if run not in _FREE_RUNS:
        _FREE_RUNS[run] = _run_freely(run)
    return _FREE_RUNS[run]


def _run_freely(run: Run) -> Run:
    setup, scenario = run.setup, resting(run.scenario.ring("A free beam"))
    # With the gate shut until the last turn, the blocks behind it cost nothing to compile and to run.
    free = scenario.model_copy(
        update={
            "gate": scenario.gate.model_copy(
                update={"trigger_turn": scenario.gate.trigger_turn + setup.samples - 1}
            ),
            "episode": scenario.episode.model_copy(update={"steps": 1}),
            "resampling": Resampling(),
        }
    )
    # The physics stands for what an impedance file holds now.
    physics = setup.table("beam", MicrobunchingBeam).physics(setup)
    inputs = dict(free), setup.episode, setup.elapsed_s, physics
    for earlier_inputs, earlier in list(_RECENT_FREE_RUNS):
        if earlier_inputs == inputs:
            return earlier
    result = run_episode(free, episode=setup.episode, elapsed_s=setup.elapsed_s)
    if setup.turns <= MOST_TURNS:
        kept_turns = sum(each.setup.turns for _, each in list(_RECENT_FREE_RUNS))
        if kept_turns + setup.turns > _MOST_KEPT_TURNS:
            _RECENT_FREE_RUNS.clear()
        _RECENT_FREE_RUNS.append((inputs, result))
    return result
