"""Every command and Python entry point, at its usual size and at ten times that

The jobs are in `benchmarks/jobs.py`, on rings and networks that nothing was tuned on. *First* is a whole process with
an empty cache of compiled code, and *silence* the longest time in which its log got no line, with calls logging as
commands do; a terminal shows progress after 1.5 s. A command's other times
include Python's start; those of a call are of its repetition in one process. All are wall times on both cores, and
memory is the peak of the largest process.
"""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from jobs import CALLS, COMMANDS, PREAMBLE, Job
from measuring import TWIN, rounded
from platformdirs import user_cache_path

_TIMED_CALL = """
import time
from twin.progress import show_in_logs
show_in_logs()
for _ in range({repeats}):
    start = time.perf_counter()
    {text}
    print(time.perf_counter() - start)
"""


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    silence_s: float
    last_line: str


def cost_of(command: list[str], cache: Path) -> Cost:
    """This process imports little, as a child's peak memory starts from its parent's."""
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), "PYTHONUNBUFFERED": "1"}
    with tempfile.TemporaryDirectory() as folder:
        times, lines = [time.perf_counter()], []
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=folder, env=environment, **pipes) as process:
            for line in process.stdout:
                times.append(time.perf_counter())
                lines.append(line)
            _, status, usage = os.wait4(process.pid, 0)
            times.append(time.perf_counter())
    # A no-go is an answer too.
    if os.waitstatus_to_exitcode(status) not in (0, 1) or any("Traceback" in line for line in lines):
        raise RuntimeError(f"{command} failed:\n{''.join(lines)}")
    silence_s = max(later - earlier for earlier, later in pairwise(times))
    return Cost(times[-1] - times[0], usage.ru_maxrss / 1024, silence_s, lines[-1])


def text_of(job: Job, size: int, folder: Path) -> str:
    inputs = folder / f"inputs-{size}"
    if job.needs and not inputs.exists():
        inputs.mkdir()
        script = Path(__file__).with_name("job_inputs.py")
        subprocess.run([sys.executable, script, job.needs, str(size)], cwd=inputs, check=True)
    return job.text.format(n=size, inputs=inputs)


def run(job: Job, size: int, folder: Path, is_first: bool = False) -> Cost:
    text, cache = text_of(job, size, folder), folder / "cache"
    if job in COMMANDS:
        return min(cost_of([TWIN, *shlex.split(text)], cache) for _ in range(1 if is_first else 2))
    code = PREAMBLE + _TIMED_CALL.format(text=text, repeats=1 if is_first else 2)
    cost = cost_of([sys.executable, "-c", code], cache)
    return cost if is_first else cost._replace(seconds=float(cost.last_line))


def cache_with_only_tools(folder: Path) -> None:
    """Simulators and compilers stay installed, and matplotlib keeps its list of fonts."""
    (folder / "kingfisher-twin").mkdir(parents=True)
    for kept in ("matplotlib", "kingfisher-twin/simulators", "kingfisher-twin/clang"):
        (folder / kept).symlink_to(user_cache_path(kept))


def line_for(job: Job) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        cache_with_only_tools(folder / "cache")
        first, usual = run(job, job.size, folder, is_first=True), run(job, job.size, folder)
        cells = [
            f"twin {job.name}" if job in COMMANDS else job.name,
            f"{job.size:,} {job.unit}" if job.size else "",
            *(f"{rounded(seconds, 2)} s" for seconds in (first.seconds, first.silence_s, usual.seconds)),
            f"{rounded(usual.megabytes, 2)} MB",
        ]
        if not job.size:
            return [*cells, "", ""]
        large = run(job, 10 * job.size, folder)
    growths = large.seconds / usual.seconds, large.megabytes / usual.megabytes
    return cells + [f"{rounded(growth, 2)} x" for growth in growths]


def table(jobs=(*COMMANDS, *CALLS)):
    yield [
        "Command or call",
        "Size",
        "First",
        "Silence",
        "Warm",
        "Memory",
        "Tenfold: time",
        "Tenfold: memory",
    ]
    yield from map(line_for, jobs)
