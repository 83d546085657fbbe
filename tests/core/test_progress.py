"""Long work shows how far it has come; short work, and a script's log, get nothing."""

import io
import threading
import time

import pytest

import twin
from twin import progress
from twin.models.activity import activities, busy
from twin.models.jit import generated
from twin.progress import progress_bar, tell


class Stream(io.StringIO):
    is_terminal = False

    def isatty(self):
        return self.is_terminal

    def wait_for(self, text):
        deadline = time.monotonic() + 20
        while text not in self.getvalue():
            assert time.monotonic() < deadline, self.getvalue()
            time.sleep(0.005)


@pytest.fixture
def standard_error(monkeypatch):
    """pytest puts its own stream back between a fixture and its test, so the test makes the call."""

    def replaced(is_terminal, quiet_s=0.0):
        stream = Stream()
        stream.is_terminal = is_terminal
        monkeypatch.setattr("sys.stderr", stream)
        for name, value in {"_TICK_S": 0.005, "_QUIET_S": quiet_s, "_SHORTEST_LOG_GAP_S": 0.01}.items():
            monkeypatch.setattr(progress, name, value)
        monkeypatch.setattr(progress, "_display", progress._Display())
        return stream

    return replaced


def test_the_clock_runs_while_nothing_is_counted_and_is_erased(standard_error):
    terminal = standard_error(is_terminal=True)
    with progress_bar(doing="Reading"), busy("unpacking"):
        terminal.wait_for("\rReading [00:00, unpacking]")
    assert terminal.getvalue().endswith(" \r")


def test_the_outermost_count_is_shown(standard_error):
    terminal = standard_error(is_terminal=True)
    with (
        progress_bar(doing="Checking"),
        progress_bar(8, "episode") as outer,
        progress_bar(99, "turn") as inner,
    ):
        outer.update(2)
        inner.update(50)
        terminal.wait_for("| 2 of 8 episodes [00:00")
        tell("News")
    assert "of 99" not in terminal.getvalue() and " \rNews\n" in terminal.getvalue()


def test_a_commands_log_gets_plain_lines(standard_error):
    log = standard_error(is_terminal=False)
    progress.show_in_logs()
    with progress_bar(4, "point", "Sweeping") as bar:
        bar.update()
        log.wait_for("Sweeping: 1 of 4 points [00:00")
    assert "\r" not in log.getvalue() and log.getvalue().endswith("\n")


@pytest.mark.parametrize(("is_terminal", "quiet_s"), [(False, 0.0), (True, 60.0)])
def test_a_scripts_log_and_short_work_stay_silent(standard_error, is_terminal, quiet_s):
    stream = standard_error(is_terminal, quiet_s)
    with progress_bar(doing="Reading"):
        time.sleep(0.05)
    assert stream.getvalue() == ""


def test_a_worker_thread_shows_nothing(standard_error):
    terminal = standard_error(is_terminal=True)
    worker = threading.Thread(target=progress_bar(doing="Reading")(time.sleep), args=[0.05])
    worker.start()
    worker.join()
    assert terminal.getvalue() == ""


def test_a_run_from_python_shows_its_turns_and_still_tells_its_caller(standard_error):
    terminal, told = standard_error(is_terminal=True), []

    def listen(turns):
        told.append(turns)
        terminal.wait_for("| 2.05k of 2.05k turns")

    run = twin.run("betatron-fir", progress=listen)
    assert sum(told) == run.summary["turns"]


def test_a_compilation_is_named_while_it_lasts():
    from numba.extending import overload

    seen = []

    def look():
        raise NotImplementedError

    @overload(look)
    def _():
        seen.extend(activities)
        return lambda: 1

    assert generated("def step(): return look()", "step", {"look": look})() == 1
    assert "compiling" in seen[0] and activities == []
