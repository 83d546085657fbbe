"""Sweeps and the go/no-go page, as whole commands with the cluster's start."""

import subprocess
import tempfile
import time

import psutil
from measuring import TWIN, Row, command_seconds


def _timed(*words: str) -> tuple[float, float, float]:
    """Seconds, and the peak megabytes of the command itself and of its largest worker."""
    own = worker = 0
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        process = psutil.Popen(
            [TWIN, *words, "--out", folder], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        while process.poll() is None:
            try:
                own = max(own, process.memory_info().rss)
                worker = max([worker, *(child.memory_info().rss for child in process.children())])
                process.wait(0.2)
            except psutil.Error:
                continue
        if process.returncode:
            raise RuntimeError(f"twin {' '.join(words)} failed")
        return time.perf_counter() - start, own / 1e6, worker / 1e6


def _episodes(tunes: int) -> tuple[float, float, float]:
    grid = ["--vary", f"beam.tune=0.2:0.26:{tunes}", "--vary", "link.fiber_length_m=1:200:100"]
    return _timed("sweep", "betatron", *grid, "--workers", "2")


def measure() -> list[Row]:
    for scenario in ("betatron", "betatron-fir"):
        command_seconds("run", scenario, repeats=1)
    (few_s, few_mb, few_worker_mb), (many_s, many_mb, many_worker_mb) = _episodes(10), _episodes(100)
    long_points = ["sweep", "betatron", "--set", "episode.steps=2_000_000", "--seeds", "80", "--workers"]
    one_s, two_s = (_timed(*long_points, workers)[0] for workers in "12")
    scan = ["sweep", "betatron-fir", "--vary", "controller.phase_deg=0:350:36"]
    return [
        Row("`twin sweep` of 36 phases, with its report", _timed(*scan)[0], "s"),
        Row(
            "`twin sweep`: 10,000 betatron episodes, 100 tunes by 100 fibres, two workers",
            many_s,
            "s",
            at_most=20,
        ),
        Row("That time over the time for 1,000 episodes", many_s / few_s, "x", at_most=10),
        Row("Peak memory for each further point (a row has about 140 columns)", (many_mb - few_mb) / 9, "kB"),
        Row(
            "A worker's peak memory, 10,000 points over 1,000",
            many_worker_mb / few_worker_mb,
            "x",
            at_most=1.2,
        ),
        Row("80 episodes of 2,000,000 turns: two workers against one", one_s / two_s, "x", at_least=1.7),
        *(
            Row(f"`twin check {name} --out`: the go/no-go page", _timed("check", name)[0], "s", at_most=30)
            for name in ("betatron", "betatron-fir")
        ),
    ]
