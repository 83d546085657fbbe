"""Whether the cameras' result is in time, why not, and what would be."""

from bisect import bisect_left

from twin.formatting import Summary
from twin.models.activity import busy
from twin.models.fabric.streaming import (
    NEARLY_FASTEST,
    Streamed,
    boards_holding,
    bottleneck_ns,
    describe,
    limit_of,
)
from twin.models.fabric.topologies import FINN_INPUTS, SMALLEST_CNV_PIXELS
from twin.models.part import Fabric
from twin.pipelines.cameras import Cameras
from twin.results.analysis import Analysis
from twin.results.criteria import Criteria, Reading
from twin.results.page import Section
from twin.results.running import Run
from twin.scenario import Scenario


class CamerasAnalysis(Analysis):
    def summary(self, run: Run) -> Summary:
        cameras, fabric = run.setup.table("pipeline", Cameras), run.setup.fabric
        streamed = cameras.accelerator(fabric)
        slowest_ns = max((float(part.max(initial=0)) for part in run.latencies_ns()), default=0.0)
        spare_us = cameras.period_us - slowest_ns / 1000
        in_time = spare_us >= 0 and len(run.turn) == run.setup.steps and bool(run.applied_fs.min() >= 0)
        summary: Summary = {
            "in_time": in_time,
            "spare_us": spare_us,
            "transfer_us": cameras.transfer_ns / 1000,
            "left_after_transfer_us": cameras.period_us - cameras.transfer_ns / 1000,
            "network_us": streamed.latency_ns / 1000,
            "fits_a_board": bool(boards_holding(streamed.design)),
        }
        if not (in_time and summary["fits_a_board"]):
            remedies = _remedies(cameras, fabric)
            summary["passing"] = [changes for changes, _ in remedies]
            summary["advice"] = [_cause(cameras, streamed, in_time)] + [
                f"It passes with {' '.join(f'--set {key}={value}' for key, value in changes.items())}: the "
                f"network then takes {passing.latency_ns / 1000:.1f} us, and needs at least a "
                f"{boards_holding(passing.design)[0]}."
                for changes, passing in remedies
            ]
        return summary | describe(streamed.design)

    def sections(self, run: Run) -> list[Section]:
        from twin.pipelines.cameras import report

        return report.sections(run)


class CamerasCriteria(Criteria):
    def scope(self, scenario: Scenario) -> tuple[str, str]:
        return (
            "the timing of the stream, with the accelerator's estimated cycles and the least LUTs it can have",
            "what a synthesis makes of them, and the network's results",
        )

    def outcome(self, run: Run) -> str:
        if run.summary["in_time"]:
            return f"Every result is in time, with {run.summary['spare_us']:.3g} µs to spare."
        period_us = run.setup.table("pipeline", Cameras).period_us
        return f"Not every result arrives within the period of {period_us:g} µs."

    def readings(self, run: Run) -> list[Reading]:
        return [
            Reading("An image's transfer", run.summary["transfer_us"], "µs"),
            Reading("The network", run.summary["network_us"], "µs"),
            Reading("LUTs, at least", run.summary["lut_estimate"]),
            *super().readings(run),
        ]


def _cause(cameras: Cameras, streamed: Streamed, in_time: bool) -> str:
    if in_time:
        return f"The folding that is in time needs an estimated {streamed.design.luts:,} LUTs, which no board has."
    left_us = cameras.period_us - cameras.transfer_ns / 1000
    if left_us <= 0:
        return f"An image takes {cameras.transfer_ns / 1000:.1f} us to arrive, more than the whole period."
    searched = (
        ""
        if cameras.search in ("serial", "parallel")
        else f", within {NEARLY_FASTEST - 1:.0%} of its fastest"
    )
    return (
        f"The network takes {streamed.latency_ns / 1000:.1f} us for {cameras.frames} x {cameras.image_pixels} x "
        f"{cameras.image_pixels} pixels{searched}, but the transfer leaves "
        f"{left_us:.1f} us of {cameras.period_us:g}. Bottleneck: {limit_of(streamed.design)}."
    )


@busy("trying smaller designs")
def _remedies(cameras: Cameras, fabric: Fabric) -> list[tuple[Summary, Streamed]]:
    """The largest images, the other way to feed them, and the other topologies; each one simulated."""

    def passing(changes: Summary) -> Streamed | None:
        changed = cameras.model_copy(update=changes)
        fastest = changed.model_copy(update={"search": "parallel"}).dataflow()
        if changed.frames * bottleneck_ns(fastest, fabric.clock_mhz) > changed.budget_ns(fastest, fabric):
            return None
        streamed = changed.accelerator(fabric)
        in_time = streamed.latency_ns <= changed.budget_ns(streamed.design, fabric)
        return streamed if in_time and boards_holding(streamed.design) else None

    if cameras.search == "serial":
        tries: list[Summary] = [{"search": "simd_first"}]
    elif cameras.model or cameras.folding or cameras.fifo_depths:
        tries = []
    else:
        sizes = range(SMALLEST_CNV_PIXELS if cameras.network == "cnv" else 1, cameras.image_pixels)
        tries = []
        for feeding in [{}] if cameras.frames == 1 else [{}, {"images": "stacked"}]:
            fitting = bisect_left(sizes, True, key=lambda size: not passing({"image_pixels": size} | feeding))
            tries += [{"image_pixels": sizes[fitting - 1]} | feeding] if fitting else []
        tries += [{"network": name} for name in FINN_INPUTS if name not in ("cnv", cameras.network)]
    found = ((changes, passing(changes)) for changes in tries)
    return [
        ({f"pipeline.{key}": value for key, value in changes.items()}, each)
        for changes, each in found
        if each
    ]
