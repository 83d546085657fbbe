"""`twin check` passes only what it has shown to hold."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import twin
from twin.studies.checking import check


def write(folder, expect, base="betatron-fir", more=""):
    """A scenario with these expectations alone."""
    waived = dict.fromkeys(each.key for each in twin.load(base).expect.listed())
    (folder / "bare.toml").write_text(
        f'extends = "{base}"\n[expect]\n' + "".join(f'{key} = "any"\n' for key in waived)
    )
    (folder / "mine.toml").write_text(f'extends = "bare.toml"\n{more}\n[expect]\n{expect}\n')
    return folder / "mine.toml"


def problems(path):
    root = ElementTree.parse(path).getroot()
    found = root.findall("*/*/failure") + root.findall("*/*/error")
    assert int(root.get("failures")) + int(root.get("errors")) == len(found)
    return [each.text for each in found]


@pytest.mark.parametrize(("name", "verdict"), [("betatron", "HARDWARE ONLY"), ("betatron-fir", "GO")])
def test_the_bundled_scenarios_meet_their_expectations(cli, tmp_path, name, verdict, assert_explained):
    status, output, _ = cli(
        "check", name, "--json", "--episodes", 20, "--junit", tmp_path / "new" / "junit.xml"
    )
    assert status == 0 and json.loads(output)["passed"] and problems(tmp_path / "new" / "junit.xml") == []
    assert json.loads(output)["verdict"] == verdict
    assert_explained(json.loads(output))


def test_a_loop_is_not_called_go_unless_its_feedback_was_shown_to_work():
    untrained = check("betatron").explain()
    dead = check(twin.load("betatron-fir", {"controller.gain": 0, "expect.damping_rate_per_turn": "any"}))
    assert "GO" not in untrained and "untrained" in untrained
    assert dead.verdict == "NO-GO" and "every action is zero" in dead.explain()
    assert not check(twin.load("betatron", {"expect.damping_rate_per_turn.at_least": 1e-3}))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("controller.gain=-0.27", "The other sign was tried, and passes: --set controller.gain=0.27"),
        ("link.fiber_length_m=76", "steps were late, the first in turn 0"),
        ("machine.harmonic_number=416", "for another ring or cabling, set expect.latency_ns.max.at_most"),
        ("machine.energy_gev=3", "times as strong was tried, and passes"),
        ("link.fifo_depth=4", "'link.fifo' first lost an item in turn"),
        ("beam.kick_turn=2045", "too late to fit its decay"),
    ],
)
def test_a_broken_loop_is_no_go_and_the_cause_is_named(cli, tmp_path, change, named):
    status, output, _ = cli(
        "check", "betatron-fir", "--set", change, "--set", "seed=7", "--junit", tmp_path / "j.xml"
    )
    assert status == 1
    for text in (output, "\n".join(problems(tmp_path / "j.xml"))):
        assert named in text and "Seed 7" in text


@pytest.mark.parametrize(
    ("expect", "passes"),
    [
        ('"latency_ns.max" = { at_least = 2000, at_most = 3000 }', True),
        ("latency_ns.max.at_least = 3000", False),
        ("blocks.link.fifo.depth = 16\nengine = 'compiled'", True),
        ("beam_lost_turn = 'none'", True),
        ("dropped = 'none'", False),
        ("beam_lost_turn.at_most = 5", False),
        ("fifo_headroom.at_least = 5", False),
    ],
)
def test_the_forms_of_an_expectation(tmp_path, expect, passes):
    assert bool(check(write(tmp_path, expect))) == passes


@pytest.mark.parametrize(
    ("expect", "named"),
    [
        ("", "has no expectations"),
        ("dropped = {}", "has no expectations"),
        ("droped = 0", "Did you mean 'dropped'"),
        ("dropped.max = 0", "dropped.at_most"),
        ("dropped = '<= 5'", "is a number"),
        ("dropped = false", "is a number"),
        ("dropped.at_most = '5'", "plain number"),
        ("dropped.at_most = nan", "finite"),
        ("dropped = [0, 5]", "give one value"),
        ("dropped = { at_least = 2, at_most = 1 }", "can never be"),
    ],
)
def test_a_check_that_could_prove_nothing_is_bad_input_and_leaves_no_green_report(
    cli, tmp_path, expect, named
):
    junit = tmp_path / "junit.xml"
    assert cli("check", "betatron-fir", "--junit", junit)[0] == 0
    status, _, errors = cli("check", write(tmp_path, expect), "--junit", junit)
    assert status == 2 and named in errors and named in problems(junit)[0]


def test_junit_replaces_no_other_file(cli, tmp_path):
    scenario = write(tmp_path, "dropped = 0")
    assert cli("check", scenario, "--junit", scenario)[0] == 2 and "extends" in scenario.read_text()


def test_a_system_that_breaks_is_no_go(cli, tmp_path, monkeypatch):
    def deadlock(*arguments, **options):
        raise twin.SimulationError("\x1b[31mDeadlock in <fifo>")

    monkeypatch.setattr("twin.studies.checking.run", deadlock)
    assert cli("check", "betatron-fir", "--junit", tmp_path / "j.xml", "--out", tmp_path / "out")[0] == 1
    assert "Deadlock in <fifo>" in problems(tmp_path / "j.xml")[0]
    assert "Deadlock in &lt;fifo&gt;" in (tmp_path / "out" / "report.html").read_text()


def test_the_worst_episode_decides_and_can_be_run_again(tmp_path):
    stall = "[faults.dma]\nkind = 'stall'\nduration_us = [0, 30]"
    scenario = write(tmp_path, "recordings_lost = 0", more=stall)
    lost = [twin.run(scenario, episode=number).summary["recordings_lost"] for number in range(30)]
    result = check(scenario, episodes=30)
    assert 0 in lost and not result.passed
    assert result.episode == next(number for number, count in enumerate(lost) if count)


@pytest.mark.parametrize("engine", ["compiled", "rtl"])
def test_a_no_go_names_its_waveform(tmp_path, engine):
    values = {"episode.steps": 40, "beam.kick_turn": 2, "controller.gain": -0.27, "rtl.simulator": "icarus"}
    result = check(
        twin.load("betatron-fir", values), engine, waveform=tmp_path / "a.vcd" if engine != "rtl" else None
    )
    assert (
        not result.passed
        and str(result.waveform) in result.explain()
        and result.waveform.stat().st_size > 1000
    )


def test_a_training_can_be_checked():
    values = {"training.episodes": 2, "episode.steps": 300, "expect.cost_vs_fir.at_most": 0.1}
    result = check(twin.load("betatron", values), train=True)
    assert [each.expectation.key for each in result.verdicts if not each.passed] == ["cost_vs_fir"]


def test_the_fixture_passes_and_fails_in_a_users_suite(tmp_path):
    write(tmp_path, "damping_rate_per_turn.at_least = 1e-3")
    (tmp_path / "test_mine.py").write_text(
        "import sys\n"
        "def test_light(): assert 'numba' not in sys.modules\n"
        "def test_good(twin_check): assert len(twin_check('mine.toml').run.sample) == 2048\n"
        "def test_bad(twin_check): twin_check('mine.toml', {'controller.gain': 0})\n"
    )
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", str(tmp_path)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path.parent)
    assert done.returncode == 1 and "1 failed, 2 passed" in done.stdout and "NO-GO" in done.stdout
