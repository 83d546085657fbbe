"""Report sections for the benchmarking platform, after the thesis's figures 4.10 and 4.11."""

import numpy as np

from twin.pipelines.benchmark import Benchmark
from twin.results.page import Section, new_figure, thinned
from twin.results.running import Run

_SHOWN_VECTORS, _SWEPT_VECTORS = 4, 512


def sections(run: Run) -> list[Section]:
    setup = run.setup
    benchmark = setup.table("pipeline", Benchmark)
    measured, subject = benchmark.measure(setup), benchmark.subject_of(setup)
    timestamps, (left, right) = new_figure(1, 2)
    accepted = measured.accepted_ns[:_SHOWN_VECTORS]
    left.plot(
        *thinned(accepted.ravel(), np.arange(1, accepted.size + 1) / subject.words),
        ".",
        markersize=2,
        label="word accepted",
    )
    left.plot(
        measured.produced_ns[:_SHOWN_VECTORS, -1],
        np.arange(1, len(accepted) + 1),
        "x",
        label="result produced",
    )
    left.set(xlabel="time (ns)", ylabel="vectors")
    left.legend()
    right.plot(*thinned(np.arange(setup.steps), measured.latency_ns), ".-", linewidth=0.7, markersize=3)
    right.set(xlabel="vector", ylabel="latency (ns)")

    highest_mhz = run.summary["highest_rate_mhz"]
    periods = np.unique(
        np.rint(setup.fabric.clock_mhz / highest_mhz / np.linspace(0.3, 2, 30)).clip(subject.words)
    )
    vectors = np.resize(
        measured.vectors, (min(_SWEPT_VECTORS, 32 + 2**15 // subject.words), subject.values[0])
    )
    settled = [subject.measure(vectors, int(period)).latency_ns[-1] for period in periods]
    sweep, axes = new_figure()
    axes.plot(setup.fabric.clock_mhz / periods, settled, ".-")
    axes.axvline(highest_mhz, color="gray", linestyle="--", label="the graph's highest rate")
    axes.axvline(run.summary["offered_rate_mhz"], color="C1", linestyle=":", label="this run")
    axes.set(xlabel="offered rate (MHz)", ylabel=f"latency of vector {len(vectors)} (ns)")
    axes.legend()
    return [
        Section(
            "Timestamps",
            "Latency runs from a vector's first word being accepted to the end of its result.",
            [timestamps],
        ),
        Section("Latency and rate", "Above the graph's rate, vectors wait in its FIFOs.", [sweep]),
    ]
