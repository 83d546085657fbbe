"""Sweeps: their points, their table on any cluster, and what survives a kill."""

import csv
import json
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager

import numpy as np
import pandas as pd
import psutil
import pytest

import twin
from twin.results.page import render
from twin.studies.bundled import bundled_studies
from twin.studies.jobs import JOBS
from twin.studies.journal import open_journal
from twin.studies.plan import make_plan
from twin.studies.reports.sweep import sweep_sections
from twin.studies.sweep_table import Sweep
from twin.studies.sweeping import _is_quick, sweep

GRID = {"controller.phase_deg": "0:300:6", "controller.gain": [0.1, 0.3]}


def values_of(text, key="beam.tune", draws=None):
    plan = make_plan(twin.load("betatron-fir"), {key: text}, draws, 1)
    return [plan.point(number)[key] for number in range(len(plan))]


@pytest.fixture(scope="module")
def scheduler(tmp_path_factory):
    """A scheduler and a worker, each a process of its own."""
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    dask = [sys.executable, "-m", "dask"]
    shared = [
        "--host",
        "127.0.0.1",
        "--no-dashboard",
        "--dashboard-address",
        "127.0.0.1:0",
        "--scheduler-file",
        file,
    ]
    commands = (["scheduler", "--port", "0"], ["worker", "--nthreads", "1", "--no-nanny"])
    processes = [subprocess.Popen([*dask, *words, *shared], stderr=subprocess.DEVNULL) for words in commands]
    try:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.parametrize(
    ("text", "key", "values"),
    [
        ("0.1:0.3:3", "beam.tune", [0.1, 0.2, 0.3]),
        (" .1, 2e-1 ,", "beam.tune", [0.1, 0.2]),
        ("-1:1:3", "controller.gain", [-1, 0, 1]),
        ("2:16:4:log", "link.fifo_depth", [2, 4, 8, 16]),
        ("aurora,ethernet", "link.kind", ["aurora", "ethernet"]),
        ("[8],[16, 16]", "controller.hidden", [[8], [16, 16]]),
        ("a.py:f,b.py:g", "training.reward", ["a.py:f", "b.py:g"]),
    ],
)
def test_the_forms_of_an_axis(text, key, values):
    assert values_of(text, key) == values


def test_draws_follow_their_laws_and_repeat():
    normal = values_of("normal:0.228:0.002", draws=2000)
    assert (np.mean(normal), np.std(normal)) == pytest.approx((0.228, 0.002), abs=1.5e-4)
    assert normal[:5] == values_of("normal:0.228:0.002", draws=5)
    assert np.median(values_of("loguniform:1:100", draws=2000)) == pytest.approx(10, rel=0.15)
    assert set(values_of("uniform:2:4", "gate.fifo_depth", 60)) == {2, 3, 4}


@pytest.mark.parametrize(
    ("words", "named"),
    [
        ("", "Nothing varies"),
        ("--vary beam.tune", "write KEY="),
        ("--vary beam.tun=1,2", "Did you mean 'beam.tune'"),
        ("--vary beam.tune=0:1", "start:stop:count"),
        ("--vary beam.tune=0:1:0.1", "whole number of points"),
        ("--vary beam.tune=0,1:0,3:3", "point in decimals"),
        ("--vary beam.tune=0:1:3:log", "zero"),
        ("--vary beam.tune=1,,2", "cannot read"),
        ("--vary beam.tune=0:1:1000000000000", "may have 1 to 1,000,000"),
        ("--vary beam.tune=0:1:2000 --seeds 2000", "4,000,000 points"),
        ("--vary beam.tune=1 --vary beam.tune=2", "twice"),
        ("--vary beam.tune=uniform:0:1", "--draws"),
        ("--vary beam.tune=gauss:0:1 --draws 3", "normal:mean:deviation"),
        ("--seeds 2 --workers 0", "--workers 0"),
        ("--seeds 2 --scheduler nonsense://127.0.0.1:1", "dask scheduler"),
    ],
)
def test_bad_input_is_refused_before_any_work(cli, tmp_path, words, named):
    status, _, errors = cli("sweep", "betatron-fir", *words.split(), "--out", tmp_path)
    assert status == 2 and named in errors
    with open_journal(tmp_path) as journal:
        assert not journal.finished()


def test_the_table_is_the_same_on_any_cluster_and_local_ones_stay_on_loopback(scheduler):
    addresses, environment = set(), dict(os.environ)

    def note_addresses(done, total):
        for process in (
            [psutil.Process(), *psutil.Process().children(recursive=True)] if done == total else ()
        ):
            addresses.update(each.laddr.ip for each in process.net_connections() if each.status == "LISTEN")

    places = ({}, {"workers": 1}, {"workers": 2, "progress": note_addresses}, {"scheduler": scheduler})
    tables = [sweep("betatron-fir", GRID, seeds=2, **place).table for place in places]
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], check_exact=True)
    assert addresses == {"127.0.0.1"} and os.environ == environment
    alone = twin.run(
        twin.load("betatron-fir", {"controller.phase_deg": 300, "controller.gain": 0.3, "seed": 1})
    )
    assert len(table) == 24 and table["cost_mm2"].iloc[-1] == alone.summary["cost_mm2"]


def test_a_failing_point_is_a_row_and_fails_the_command(cli, tmp_path, scheduler):
    words = ["sweep", "betatron-fir", "--vary", "link.fifo_depth=16,12", "--vary", "description==1+1"]
    status, output, _ = cli(*words, "--scheduler", scheduler, "--out", tmp_path, "--json")
    with (tmp_path / "table.csv").open(newline="") as file:
        good, bad = csv.DictReader(file)
    assert status == 1 and json.loads(output)["failed"] == 1
    assert good["error"] == "" and "power of two" in bad["error"] and good["description"] == "'=1+1"
    assert cli(*words, "--out", tmp_path)[0] == 1
    status, _, errors = cli(*words, "--set", "seed=1", "--out", tmp_path)
    assert status == 2 and "another sweep" in errors


def test_formulas_and_markup_stay_text(tmp_path):
    texts = ["=1+1", "+1", "-1", "@A1", " =1", "a;=1", "<b>$\\nonsense$"]
    vary = {"description": texts, "controller.gain": [-0.1, 0.1]}
    sweep("betatron-fir", vary, metrics=["cost_mm2"], out=tmp_path)
    with (tmp_path / "table.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))[::2]
    assert [row["description"] for row in rows] == [*(f"'{text}" for text in texts[:5]), "a;'=1", texts[-1]]
    assert rows[0]["controller.gain"] == "-0.1"
    page = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;$" in page and "<b>" not in page


def test_checks_can_be_swept(cli, scheduler):
    words = ["--vary", "controller.gain=0.27,-0.27", "--job", "check", "--scheduler", scheduler, "--json"]
    status, output, _ = cli("sweep", "betatron-fir", *words)
    assert status == 1 and [row["passed"] for row in json.loads(output)["rows"]] == [True, False]
    assert "Did you mean 'dropped'" in cli("sweep", "betatron-fir", *words, "--metric", "droped")[2]


def test_an_edited_file_makes_another_sweep(tmp_path, scheduler):
    (plugin := tmp_path / "mine.py").write_text("")
    scenario = twin.load("betatron-fir", {"plugins": [str(plugin)]})
    sweep(scenario, seeds=2, scheduler=scheduler, out=tmp_path / "out")
    plugin.write_text("changed = True")
    with pytest.raises(twin.InputError, match="another sweep"):
        sweep(scenario, seeds=2, out=tmp_path / "out")


def test_a_journal_is_not_trusted_when_damaged(tmp_path):
    (tmp_path / "sweep.sqlite").write_bytes(b"nonsense" * 100)
    with pytest.raises(twin.InputError, match="damaged"), open_journal(tmp_path):
        pass


@pytest.fixture
def finished(tmp_path, monkeypatch):
    """Repeats a finished sweep, which must be refused and leave its folder as it is."""
    monkeypatch.setattr("twin.results.page.render", lambda *parts: "the page")
    sweep("betatron-fir", seeds=20, metrics=["dropped"], out=tmp_path)

    def refused(reason, seeds=20):
        before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
        with pytest.raises(twin.InputError, match=reason):
            sweep("betatron-fir", seeds=seeds, metrics=["dropped"], out=tmp_path)
        assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before

    return refused


def test_a_truncated_or_foreign_journal_is_refused_and_harms_nothing(tmp_path, finished):
    journal = tmp_path / "sweep.sqlite"
    whole = journal.read_bytes()
    for size in (0, 100, 4096, len(whole) - 4096, len(whole) - 10):
        journal.write_bytes(whole[:size])
        finished("damaged")
        finished("damaged", seeds=3)
    journal.unlink()
    finished("already holds something")
    with closing(sqlite3.connect(journal)) as database:
        database.execute("CREATE TABLE logbook (entry)")
    finished("not a sweep's")


@contextmanager
def disk_full_beyond(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_keeps_the_earlier_table_and_every_finished_point(tmp_path, finished):
    with disk_full_beyond(1000):
        finished("Cannot write .*table.csv")
    done = []
    with disk_full_beyond(100_000), pytest.raises(twin.InputError, match="If the disk is full"):
        sweep("betatron-fir", seeds=30, out=tmp_path / "new", progress=lambda count, _: done.append(count))
    resumed = sweep("betatron-fir", seeds=30, metrics=["dropped"], out=tmp_path / "new")
    assert resumed.resumed == done[-1] and resumed.table["seed"].tolist() == list(range(30))


TOO_MANY = """
import itertools, resource, psutil, pytest, twin
from twin.studies.sweeping import sweep

scenario = twin.load("betatron-fir")
room = psutil.Process().memory_info().vms + 2**28
resource.setrlimit(resource.RLIMIT_AS, (room, room))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
for vary, options in [
    ({"beam.tune": "0:1:1000000000000"}, {}),
    ({"seed": range(10**30)}, {}),
    ({"seed": itertools.count()}, {}),
    ({f"faults.f{number}.start_turn": range(10**6) for number in range(100)}, {}),
    ({"beam.tune": "uniform:0:1"}, {"draws": 10**12}),
    ({}, {"seeds": 10**6 + 1}),
]:
    with pytest.raises(twin.InputError, match="may have 1 to 1,000,000"):
        sweep(scenario, vary, **options)
"""


def test_too_many_points_are_refused_under_a_cap_on_memory():
    done = subprocess.run([sys.executable, "-c", TOO_MANY], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


SCRIPT = """
import os, signal, sys, time
from twin.studies.sweeping import sweep

def job(scenario, engine):
    with open("started", "a") as file:
        print(scenario.seed, file=file)
    time.sleep(0.3)
    if scenario.seed == 2 and not os.path.exists("killed"):
        open("killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return {"square": scenario.seed**2}

def progress(done, total):
    if done == int(sys.argv[1]):
        os.killpg(0, signal.SIGKILL)

print(sweep("betatron-fir", seeds=10, job=job, workers=1, out="out", progress=progress).resumed)
"""


def test_killing_a_worker_and_then_the_sweep_loses_no_finished_point_and_repeats_none(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def attempt(kill_at):
        command = [sys.executable, "script.py", str(kill_at)]
        return subprocess.run(command, cwd=tmp_path, start_new_session=True, capture_output=True, text=True)

    assert attempt(6).returncode == -signal.SIGKILL
    before = Counter(map(int, (tmp_path / "started").read_text().split()))
    (tmp_path / "started").unlink()
    assert attempt(-1).stdout == "6\n"
    after = Counter(map(int, (tmp_path / "started").read_text().split()))
    assert {seed: count for seed, count in before.items() if count > 1} == {2: 2}
    assert len(after) == after.total() == 4 and set(before | after) == set(range(10))
    assert pd.read_csv(tmp_path / "out" / "table.csv")["square"].tolist() == [seed**2 for seed in range(10)]


def test_a_point_that_always_kills_its_worker_is_a_row():
    import dask

    def job(scenario, engine):
        return os._exit(1) if scenario.seed == 1 else {"fine": True}

    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        table = sweep("betatron-fir", seeds=4, job=job, workers=1).table
    assert table["error"].notna().tolist() == [False, True, False, False]


@pytest.mark.parametrize(
    ("vary", "options", "drawn"),
    [
        (GRID, {"seeds": 2}, "lines"),
        ({"controller.phase_deg": "0:300:5", "controller.gain": "0.1:0.5:5"}, {}, "images"),
        ({"link.kind": ["aurora", "ethernet"]}, {"seeds": 2}, "containers"),
        ({"beam.tune": "normal:0.228:0.002"}, {"draws": 9}, "lines"),
        ({}, {"seeds": 9}, "patches"),
    ],
)
def test_the_plot_fits_what_was_varied(vary, options, drawn):
    metrics = ["cost_mm2", "latency_ns.min, latency_ns.max"]
    sections = sweep_sections(sweep("betatron-fir", vary, metrics=metrics, **options))
    assert len(sections[1].figures[0].legends[0].texts) == 2
    assert getattr(sections[0].figures[0].axes[0], drawn) and "data:image/png" in render("", sections)


def test_an_attenuation_comes_with_its_fair_test():
    scenario = twin.load("betatron-fir")
    table = pd.DataFrame(
        {"seed": [0, 1], "error": None, "attenuation": 0.1, "fair_test.failed": ["", "too short"]}
    )
    result = Sweep(scenario, make_plan(scenario, {}, None, 2), table, [["attenuation"]], 0)
    assert result.brief_rows()[1]["fair_test.failed"] == "too short"
    assert "1 of 2 points fail the fair test" in sweep_sections(result)[0].text


@pytest.mark.parametrize("name", bundled_studies())
def test_a_bundled_study_has_its_metrics(name):
    study = bundled_studies()[name]
    quick = {"episode.steps": 300, "training.episodes": 1}
    if name == "gain-current":
        quick |= {"beam.settling_ms": 1, "beam.resolution": "realtime"}
    scenario = twin.load(study.scenario, study.overrides).with_values(quick)
    plan = make_plan(scenario, study.vary, None, study.seeds)
    scenarios = [scenario.with_values(plan.point(number)) for number in range(len(plan))]
    assert set(",".join(study.metrics).split(",")) <= set(JOBS.get(study.job, study.job)(scenarios[-1], None))


def test_the_dma_study_loses_recordings_when_the_stall_outlasts_the_fifo(cli, assert_explained):
    status, output, _ = cli("study", "dma-stalls", "--set", "Spy.FIFO_depth=128", "--json")
    assert_explained(json.loads(output))
    rows = json.loads(output)["rows"]
    assert status == 0 and len(rows) == 21
    assert all((row["recordings_lost"] > 0) == (row["faults.dma.duration_us"] > 128 * 0.368) for row in rows)


@pytest.mark.parametrize(
    ("values", "named"), [("0,1;0,2", "a point in decimals"), ("uniform:-1e308:1e308", "uniform:low:high")]
)
def test_values_that_would_be_misread_are_refused(values, named):
    with pytest.raises(twin.InputError, match=named):
        twin.sweep("betatron-fir", {"controller.gain": values})


def test_only_points_that_are_known_to_be_quick_stay_in_this_process():
    def is_quick(name, values):
        scenario = twin.load(name, values)
        return _is_quick(scenario, make_plan(scenario, {}, None, 36), "run", None, 36)

    assert is_quick("betatron", {}) and not is_quick("baler", {})
    assert not is_quick("betatron", {"beam.particles": 60_000})
    assert not is_quick("betatron-fir", {"gate.trigger_turn": 10**7})
