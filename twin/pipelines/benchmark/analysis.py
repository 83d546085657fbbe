"""What the benchmarking platform's timestamps show."""

from twin.formatting import Summary
from twin.pipelines.benchmark import Benchmark
from twin.results.analysis import Analysis
from twin.results.criteria import Criteria, Reading
from twin.results.page import Section
from twin.results.running import Run


class BenchmarkAnalysis(Analysis):
    def summary(self, run: Run) -> Summary:
        setup = run.setup
        benchmark = setup.table("pipeline", Benchmark)
        latency_ns = benchmark.measure(setup).latency_ns
        offered_mhz = setup.fabric.clock_mhz / benchmark.period_cycles(setup)
        highest_mhz = setup.scenario.aie.clock_mhz / benchmark.subject_of(setup).simulation.interval_cycles()
        summary: Summary = {
            "offered_rate_mhz": offered_mhz,
            "highest_rate_mhz": highest_mhz,
            "keeps_up": offered_mhz <= highest_mhz * (1 + 1e-9),
            "timestamped_latency_ns": {
                "first": latency_ns[0],
                "last": latency_ns[-1],
                "max": latency_ns.max(),
            },
        }
        if not summary["keeps_up"]:
            summary["advice"] = [
                f"The graph takes {highest_mhz:.3g} MHz but is offered {offered_mhz:.3g}, so its FIFOs fill and the "
                "source waits. latency_ns includes that wait. Measure a policy at the rate of its environment."
            ]
        return summary

    def sections(self, run: Run) -> list[Section]:
        from twin.pipelines.benchmark import report

        return report.sections(run)


class BenchmarkCriteria(Criteria):
    def outcome(self, run: Run) -> str:
        summary = run.summary
        return (
            f"The graph {'keeps' if summary['keeps_up'] else 'does not keep'} up with "
            f"{summary['offered_rate_mhz']:.3g} MHz, and a vector takes up to "
            f"{summary['timestamped_latency_ns']['max']:,.0f} ns in it."
        )

    def readings(self, run: Run) -> list[Reading]:
        return [Reading("Highest rate", run.summary["highest_rate_mhz"], "MHz"), *super().readings(run)]
