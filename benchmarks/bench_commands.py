"""Commands, from start to exit"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measuring import Row, best_seconds, command_seconds

import twin
from twin.scenarios import bundled_names


def seconds_with_report(*words):
    with tempfile.TemporaryDirectory() as folder:
        folders = (f"{folder}/{number}" for number in range(2))
        return best_seconds(
            lambda: command_seconds(*words, "--out", next(folders), repeats=1), 2, time.perf_counter
        )


def first_runs():
    """Of each bundled scenario that needs no HDL, with an empty cache."""
    seconds = {}
    for name in bundled_names():
        if twin.load(name).engine != "rtl":
            with tempfile.TemporaryDirectory() as folder:
                environment = os.environ | {"XDG_CACHE_HOME": folder}
                seconds[name] = command_seconds("run", name, repeats=1, env=environment)
    slowest = max(seconds, key=seconds.get)
    return [
        Row("The first ever `twin run betatron-fir`", seconds["betatron-fir"], "s", at_most=30),
        Row(
            f"The slowest of {len(seconds)} bundled scenarios, `{slowest}`", seconds[slowest], "s", at_most=30
        ),
    ]


def larger_than_memory(turns=10**8, cap_mib=640):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (cap_mib << 20, cap_mib << 20))

    with tempfile.TemporaryDirectory() as folder:
        words = ("run", "betatron", "--set", f"episode.steps={turns}", "--out", folder)
        seconds = command_seconds(*words, repeats=1, preexec_fn=cap)
        code = f"import twin; [series.max() for series in twin.read({folder!r}).series.values()]"
        reading = best_seconds(
            lambda: subprocess.run([sys.executable, "-c", code], check=True, preexec_fn=cap),
            1,
            time.perf_counter,
        )
        size_gb = Path(folder, "run.h5").stat().st_size / 1e9
    return [
        Row(
            f"`twin run betatron --out DIR`, {turns:,} turns, private memory capped at {cap_mib} MiB",
            seconds,
            "s",
        ),
        Row("Its `run.h5`", size_gb, "GB"),
        Row("`twin.read` and a pass over every series, under the same cap", reading, "s"),
    ]


def measure():
    examples = Path(__file__).parents[1] / "examples" / "extending"
    subprocess.run([sys.executable, "-c", "import matplotlib.font_manager"], check=True)
    reported = [
        ("run", "betatron-fir"),
        ("train", "betatron"),
    ]
    return [
        Row("`twin --help`; wall time in all rows", command_seconds("--help"), "s", at_most=0.5),
        *first_runs(),
        Row("`twin run betatron`", command_seconds("run", "betatron"), "s", at_most=1),
        Row("`twin run` with a block of your own", command_seconds("run", str(examples / "comb.toml")), "s"),
        Row("`twin check betatron-fir`", command_seconds("check", "betatron-fir"), "s"),
        *(Row(f"`twin {' '.join(words)} --out DIR`", seconds_with_report(*words), "s") for words in reported),
        *larger_than_memory(),
    ]
