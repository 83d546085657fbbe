"""A scenario's timing budget: latency, jitter, the bottleneck and the FIFOs' depths."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from twin.models.clock import FS_PER_S
from twin.models.errors import InputError
from twin.models.part import Policy, Setup
from twin.models.timing import Stage
from twin.scenario import Scenario, load
from twin.studies.jitter import latency_budget
from twin.studies.sizing import size_fifos
from twin.studies.throughput import loads

MOST_EPISODES = 10_000
_USUAL_EPISODES, _USUAL_TURNS = 16, 500_000


def budget(
    scenario: Scenario | str | Path, episodes: int | None = None, policy: Policy | None = None
) -> dict[str, Any]:
    """Depths are safe in each of `episodes`: by default 16, or fewer long ones. No beam is simulated."""
    scenario = load(scenario)
    if scenario.engine == "rtl":
        raise InputError(
            f"'{scenario.name}' has HDL in its loop, whose timing only the simulator knows. Read the fill of each "
            "FIFO from `twin run`, or size them with a model in the core's place."
        )
    if episodes is not None and not 1 <= episodes <= MOST_EPISODES:
        raise InputError(f"--episodes {episodes}: give a number from 1 to {MOST_EPISODES:,}.")
    loop = scenario.loop(Setup(scenario, policy=policy))
    sized = any(isinstance(node, Stage) and node.depth_key for node in loop.graph.nodes)
    episodes = (episodes or max(1, min(_USUAL_EPISODES, _USUAL_TURNS // loop.turns))) if sized else 1
    others = [
        scenario.loop(Setup(scenario, episode, policy=policy)).graph.nodes for episode in range(1, episodes)
    ]
    fifos = size_fifos([loop.graph.nodes, *others], loop.turns) if sized else {}
    load_of = loads(loop.graph, fifos)
    # An actuator that is locked to the RF takes exactly what it is offered, at any RF.
    free = {name: share for name, share in load_of.items() if share != 1} or load_of
    bottleneck = max(free, key=free.__getitem__)
    rate_hz = FS_PER_S / loop.turn_clock.period_fs
    stages = latency_budget(loop)
    return {
        "scenario": scenario.name,
        "episodes": episodes,
        "rate_khz": float(rate_hz) / 1e3,
        "highest_rate_khz": float(rate_hz / free[bottleneck]) / 1e3,
        "bottleneck": bottleneck,
        "fifos": {name: asdict(advice) for name, advice in fifos.items()},
        "stages": {
            name: {"load": float(load_of.get(name, 0))} | stages.get(name, {}) for name in (*stages, *load_of)
        },
    }


def fifo_sentences(summary: dict[str, Any]) -> list[str]:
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
