"""What the benchmarking platform's timestamps show."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from twin.pipelines.benchmark import Benchmark

if TYPE_CHECKING:
    from twin.running import Run


def summarise(run: Run) -> dict[str, Any]:
    setup = run.setup
    benchmark = setup.table("pipeline", Benchmark)
    latency_ns = benchmark.measure(setup).latency_ns
    offered_mhz = setup.fabric.clock_mhz / benchmark.period_cycles(setup)
    highest_mhz = setup.scenario.aie.clock_mhz / benchmark.subject_of(setup).simulation.interval_cycles()
    summary: dict[str, Any] = {
        "offered_rate_mhz": offered_mhz,
        "highest_rate_mhz": highest_mhz,
        "keeps_up": offered_mhz <= highest_mhz * (1 + 1e-9),
        "timestamped_latency_ns": {"first": latency_ns[0], "last": latency_ns[-1], "max": latency_ns.max()},
    }
    if not summary["keeps_up"]:
        summary["advice"] = [
            f"The graph takes {highest_mhz:.3g} MHz but is offered {offered_mhz:.3g}, so its FIFOs fill and the source "
            "waits. latency_ns includes that wait. Measure a policy at the rate of its environment."
        ]
    return summary
