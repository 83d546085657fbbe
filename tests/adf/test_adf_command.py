"""`twin aie`: its files, and what it says when a project goes wrong."""

import json
import shutil
from pathlib import Path

import pytest

from twin.aie.adf.firmware import load_firmware
from twin.aie.adf.project import Project
from twin.aie.plio import read_plio

PROJECTS = Path(__file__).parent / "projects"
EXAMPLE = Path(__file__).parents[2] / "examples" / "adf"


@pytest.fixture
def faulty(cli, tmp_path):
    def run(words, *options, status=0):
        (tmp_path / "in.txt").write_text(words)
        (tmp_path / "status.txt").write_text(str(status))
        return cli("aie", PROJECTS / "faults.cpp", "--data", tmp_path, *options)

    return run


def test_outputs_keep_their_names_and_json_stands_alone(faulty, tmp_path, assert_explained):
    status, out, errors = faulty("13\n5\n0\n-7\n", "--out", tmp_path / "out", "--json")
    summary, written = json.loads(out), read_plio(tmp_path / "out" / "data" / "out.txt")
    assert (status, written.values.tolist()) == (0, [5, -7])
    assert "n is 5" in errors
    assert_explained(summary)
    assert summary == json.loads((tmp_path / "out" / "summary.json").read_text())
    assert written.times_ns[0] - summary["graphs"][0]["ports"][0]["first_ns"] == pytest.approx(
        summary["latency_ns"]
    )
    assert [(kernel["name"], kernel["rough"]) for kernel in summary["kernels"]] == [("faults.k", True)]
    report = (tmp_path / "out" / "report.html").read_text()
    assert "faults.k" in report
    assert "scalar kernels have taken 0.3 to 9 times" in report


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (
            "1 16",
            "line 16: the kernel 'faults.k' made an out-of-range access of 4 bytes at byte 64 of an array of 64",
        ),
        ("1 -1", "at byte -4 of an array"),
        ("2 100000000", "line 17: the kernel 'faults.k' made an out-of-range access"),
        ("3 8", "at byte 32 of an array of 32 bytes"),
        ("4 1", "line 19: the kernel 'faults.k' made a misaligned vector access"),
        ("4 16", "out-of-range access of 16 bytes"),
        ("5 0", "a division by zero"),
        ("6 0", "line 21: the kernel 'faults.k' is in an endless loop"),
        ("7 64", "outside all of its memory"),
        ("8 0", "line 23: assert(n > 0) failed"),
        ("9 1", "too deep a stack"),
        ("10 0", "got over 20,000,000 words"),
        ("11 0", "called exit(3)"),
        ("12 36", "out-of-range access of 36 bytes"),
        ("0", "in has sent all of its 1 words"),
    ],
)
def test_a_kernels_fault_fails_the_run_and_spares_python(faulty, words, message):
    status, _, errors = faulty(words)
    assert status == 1
    assert message in errors


def test_input_that_ends_early_is_noted(faulty):
    status, out, _ = faulty("0 1")
    assert status == 0
    assert "did only 1 of its iterations" in out


def test_what_main_does_counts(faulty):
    assert faulty("0 1 0 1", status=4)[::2] == (1, f"twin: main() in {PROJECTS / 'faults.cpp'} returned 4.\n")
    status, _, errors = faulty("0 1 0 1", status=99)
    assert status == 1
    assert "crashed (Segmentation fault)" in errors


@pytest.mark.parametrize(
    ("words", "message"), [("0 0.5", "holds 0.5, but the kernel takes int32"), ("0 x", "line 1")]
)
def test_bad_data_are_refused(faulty, words, message):
    status, _, errors = faulty(words)
    assert status == 2
    assert message in errors


def test_an_edit_is_noticed_and_a_missing_name_has_its_line(cli, tmp_path):
    project = shutil.copytree(EXAMPLE, tmp_path / "my project")
    assert cli("aie", project / "graph.cpp")[0] == 0
    firmware = load_firmware(Project(project / "graph.cpp"), 1250)
    assert firmware.is_current()
    (project / "data" / "samples.txt").write_text("1\n" * 20)
    assert not firmware.is_current()
    source = project / "policy.cc"
    source.write_text(source.read_text().replace("aie::reduce_add", "aie::reduce_median"))
    status, _, errors = cli("aie", project / "graph.cpp")
    assert status == 2
    assert f"{source}, line 23: no member named 'reduce_median'" in errors
