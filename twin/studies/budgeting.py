"""A scenario's timing budget: latency, jitter, the bottleneck and the FIFOs' depths."""

from bisect import bisect_left
from dataclasses import asdict
from pathlib import Path

from twin.controllers.rtl import CORE_STAGE, RtlController
from twin.controllers.rtl import INPUT_STAGE as CORE_INPUT
from twin.formatting import Summary
from twin.models.block import CHUNK_TURNS
from twin.models.clock import FS_PER_S
from twin.models.errors import InputError
from twin.models.graph import TIME
from twin.models.loop import Loop
from twin.models.part import Policy, Setup
from twin.models.scheduling.schedule import Schedule
from twin.models.timing import Stage
from twin.progress import progress_bar
from twin.scenario import RingScenario, Scenario, load
from twin.studies.jitter import latency_budget
from twin.studies.sizing import size_fifos
from twin.studies.throughput import loads

MOST_EPISODES = 10_000
_MOST_SLACK_CYCLES = 1 << 20
_USUAL_EPISODES, _USUAL_TURNS = 16, 500_000


@progress_bar(doing="Working out the timing budget")
def budget(
    scenario: Scenario | str | Path, episodes: int | None = None, policy: Policy | None = None
) -> Summary:
    """The latency, jitter and load of every stage, and the depth that each FIFO needs. No beam is simulated.

    Example:
        twin.budget("betatron-fir")["fifos"]["link.fifo"]["advised_depth"]

    Args:
        scenario: A bundled scenario's name, a file, or a loaded scenario. A user's core is simulated on its own
            first, to measure its timing.
        episodes: In how many the depths must be safe. By default 16, or fewer long ones.
        policy: A network in place of the controller's own.
    """
    scenario = load(scenario)
    if isinstance(scenario, RingScenario) and (scenario.rtl.has_own_hdl or scenario.controller.kind == "top"):
        raise InputError(
            f"'{scenario.name}' has its own top level or replaced cores, whose timing only the simulator knows. "
            "Read each stage's latency and fill from `twin run --verbose`."
        )
    if episodes is not None and not 1 <= episodes <= MOST_EPISODES:
        raise InputError(f"--episodes {episodes}: give a number from 1 to {MOST_EPISODES:,}.")
    core = _core_timing(scenario)

    def loop_of(episode: int) -> Loop:
        loop = scenario.loop(Setup(scenario, episode, policy=policy))
        return _with_timing(loop, core) if core and CORE_INPUT in loop.graph.index else loop

    loop = loop_of(0)
    sized = any(isinstance(node, Stage) and node.depth_key for node in loop.graph.nodes)
    episodes = (episodes or max(1, min(_USUAL_EPISODES, _USUAL_TURNS // loop.turns))) if sized else 1
    loops = [loop, *map(loop_of, range(1, episodes))]
    fifos = size_fifos([each.graph.nodes for each in loops], loop.turns) if sized else {}
    load_of = loads(loop.graph, fifos)
    # An actuator that is locked to the RF takes exactly what it is offered, at any RF.
    free = {name: share for name, share in load_of.items() if share != 1} or load_of
    bottleneck = max(free, key=free.__getitem__)
    rate_hz = FS_PER_S / loop.turn_clock.period_fs
    stages = latency_budget(loop)
    if core:
        # The timing model has no stage of less than one clock.
        core["slack_cycles"] = min(map(_slack_cycles, loops)) + (core["latency_cycles"] == 0)
    return {
        "scenario": scenario.name,
        **({"core": core} if core else {}),
        "episodes": episodes,
        "rate_khz": float(rate_hz) / 1e3,
        "highest_rate_khz": float(rate_hz / free[bottleneck]) / 1e3,
        "bottleneck": bottleneck,
        "fifos": {name: asdict(advice) for name, advice in fifos.items()},
        "stages": {
            name: {"load": float(load_of.get(name, 0))} | stages.get(name, {}) for name in (*stages, *load_of)
        },
    }


def _core_timing(scenario: Scenario) -> dict[str, int]:
    """Of a user's core: its longest latency, and the clocks from one step to the next. Empty for a model."""
    if not (isinstance(scenario, RingScenario) and isinstance(scenario.controller, RtlController)):
        return {}
    from twin.cosim.core_check import checked_core

    bunches = scenario.machine.harmonic_number if scenario.beam.wiring else 0
    checked = checked_core(scenario.controller, Setup(scenario), bunches)
    # A core without a ready takes whatever comes.
    interval = checked.timing.interval_cycles if bunches or "s_axis_tready" in checked.core.pins else 1
    return {"latency_cycles": checked.timing.longest_cycles, "interval_cycles": interval}


def _with_timing(loop: Loop, core: dict[str, int]) -> Loop:
    stage = loop.graph.stage(loop.graph.index[CORE_STAGE])
    stage.latency_cycles, stage.intervals = max(core["latency_cycles"], 1), (core["interval_cycles"],)
    return loop


def _slack_cycles(loop: Loop) -> int:
    """How many clocks longer the core could take before any of its words misses its slot at the actuator."""
    stage = loop.graph.stage(loop.graph.index[CORE_STAGE])
    own_cycles = stage.latency_cycles

    def latches(more_cycles: int) -> bytes:
        stage.latency_cycles = own_cycles + more_cycles
        logs = Schedule(loop.graph, exits=[loop.latch]).advance(min(loop.turns, CHUNK_TURNS))
        stage.latency_cycles = own_cycles
        return logs.left[loop.latch][:, TIME].tobytes()

    usual, limit = latches(0), 1
    while limit < _MOST_SLACK_CYCLES and latches(limit) == usual:
        limit *= 2
    return bisect_left(range(limit), True, limit // 2, key=lambda cycles: latches(cycles) != usual) - 1


def core_sentences(summary: Summary) -> list[str]:
    """One if the controller is a user's core."""
    if not (core := summary.get("core")):
        return []
    return [
        f"The core answers in {core['latency_cycles']} clocks, and could take {core['slack_cycles']} more before a "
        "word misses its slot at the actuator."
    ]


def fifo_sentences(summary: Summary) -> list[str]:
    """One for each FIFO that is too shallow."""
    sentences = []
    for name, fifo in summary["fifos"].items():
        turn, slow = fifo["first_overflow_turn"], fifo["limited_by"]
        overflow = "" if turn is None else f" At depth {fifo['depth']} it first overflows in turn {turn:,}."
        if fifo["advised_depth"] is None:
            why = (
                f"'{slow}' is offered {summary['stages'][slow]['load']:.4g} times what it can take"
                if slow
                else ""
            )
            sentences.append(
                f"No depth suffices for '{name}': {why or 'its backlog keeps growing'}.{overflow}"
            )
        elif fifo["advised_depth"] > fifo["depth"]:
            sentences.append(
                f"'{name}' is too shallow: set {fifo['key']} = {fifo['advised_depth']}.{overflow}"
            )
    return sentences
