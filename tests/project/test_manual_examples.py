"""Each page's examples run, in their order and in one folder, with stand-ins for the files that a reader brings."""

import re
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import machine_data
import numpy as np
import pytest
import scipy.io

import twin
from twin.models.part import Setup
from twin.scenarios import BUNDLED_FOLDER

from ..epics.control_room import at_the_console, serving

ROOT = Path(__file__).parents[2]
PAGES = [
    ROOT / "README.md",
    *(page for page in sorted((ROOT / "docs").glob("*.md")) if "-reference" not in page.name),
]
EXAMPLE = re.compile(
    r"^```(\w*)\n(.*?)^```|^((?:    twin [^\n]*\n(?:      [^\n]*\n)*)+)", re.MULTILINE | re.DOTALL
)


def examples(page):
    """The language and the text of each. Indented lines are commands."""
    found = EXAMPLE.findall(page.read_text(encoding="utf-8"))
    return [("sh", indented) if indented else (language, text) for language, text, indented in found]


def write_positions(path, page):
    tune = float(re.search(r"--tune-near ([\d.]+)", page.read_text(encoding="utf-8"))[1])
    run = twin.run(twin.load("betatron", {"beam.tune": tune, "controller.kind": "none"}))
    np.savetxt(path, run.series["position_mm"], header="x (mm)", comments="")


def write_grow_damp(path, page):
    """As Dimtel's scripts save it: every mode moves, and the last grows fastest."""
    modes, turns, generator = np.arange(184), np.arange(600)[:, None], np.random.default_rng(0)
    # A resistive wall, summed over each mode's lines, gives both its growth and its tune shift.
    lines = 184 * np.arange(-2000, 2000)[:, None] + modes + 0.772
    wall = ((np.sign(lines) + 1j) / np.sqrt(abs(lines))).sum(0)
    growth = -4e-4 * (wall - 1j * wall.imag.mean()) - 1e-4
    amplitudes = np.exp((growth + 2j * np.pi * 0.772) * turns + 2j * np.pi * generator.random(184))
    positions = (amplitudes @ np.exp(2j * np.pi * (modes[:, None] + 0.772) * modes / 184)).real
    content = {
        "bunches": np.vstack([modes + 1, np.round(20 * positions)]),
        "ring_size": 184,
        "rf_freq": 499.654,
    }
    scipy.io.savemat(path, content | {"damp_brkpt": 62, "beamCurrent": 150})


def write_agent(path, page):
    from stable_baselines3 import PPO

    PPO("MlpPolicy", "twin.envs:Betatron-v0", device="cpu", seed=0).save(path)


def copy_of(source):
    return lambda path, page: shutil.copy(source, path)


def extending(name):
    return lambda path, page: path.write_text(f'extends = "{name}"')


STAND_INS = {
    "policy.onnx": copy_of(BUNDLED_FOLDER / "policies" / "betatron.onnx"),
    "model.onnx": copy_of(BUNDLED_FOLDER / "policies" / "betatron.onnx"),
    "soleil.m": copy_of(Path(machine_data.__path__[0]) / "soleil.m"),
    "x.npy": lambda path, page: np.save(path, np.random.default_rng(0).uniform(-1, 1, (32, 8))),
    "shift.csv": write_positions,
    "gd.mat": write_grow_damp,
    "agent.zip": write_agent,
    "my-core.toml": extending("betatron-rtl-fir"),
    "ring.toml": extending("bunches"),
    "shift": lambda path, page: twin.train(twin.load("betatron", {"training.episodes": 2}), out=path),
}


def run_commands(text, page, cli):
    """Returns what they printed."""
    printed = ""
    for line in re.findall(r"^ *(?:\$ )?twin (.*)", text.replace("\\\n", " "), re.MULTILINE):
        words = shlex.split(line, comments=True)
        for before, word in pairwise(words):
            name = word.rpartition("=")[2]
            if name in STAND_INS and before != "--out" and not Path(name).exists():
                STAND_INS[name](Path(name), page)
        shortened = "train" in (words[0], *(word.lstrip("-") for word in words))
        status, output, errors = cli(*words, *(["--set", "training.episodes=2"] if shortened else []))
        printed += output
        # A policy that had two episodes to learn in, or none, may well be a no-go.
        unlearnt = shortened or any("trained/" in word or "agent.zip" in word for word in words)
        assert status in ((1,) if "no-go" in line else (0, 1) if unlearnt else (0,)), (
            f"{line}\n{output}{errors}"
        )
    return printed


def run_beside_a_server(text, page, cli):
    """The first line starts the server, here on a free port of loopback. The others are its clients."""
    starting, *lines = text.splitlines()
    with serving(*shlex.split(starting.removeprefix("twin ioc").removesuffix("&"))) as server:
        run_commands("\n".join(lines).replace("127.0.0.1:5064", str(server.address)), page, cli)
        printed = at_the_console([line for line in lines if not line.startswith("twin ")], server)
    if wanted := re.search(r"caget -# (\d+)", text):
        assert len(printed.splitlines()[-1].split()[1:]) == int(wanted[1])


def check_shown_output(text, output):
    for line in text.splitlines():
        assert line.startswith("$") or line in output


def load_scenario(text):
    """One that names its file in a first comment is kept for the commands that follow."""
    named = re.match(r"# (\S+\.toml)", text)
    path = Path(named[1] if named else "example.toml")
    path.write_text(text)
    if re.search(r"^extends = ", text, re.MULTILINE):
        scenario = twin.load(path)
        assert scenario.loop(Setup(scenario)).turns > 0


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, cli, tmp_path, monkeypatch):
    for folder in ("examples", "rtl"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for language, text in examples(page):
        if language == "python":
            exec(compile(text, page.name, "exec", dont_inherit=True), namespace)
        elif language == "toml":
            load_scenario(text)
        elif language == "sh" and re.match(r"twin ioc .*&\n", text):
            run_beside_a_server(text, page, cli)
        elif language == "sh":
            run_commands(text, page, cli)
        elif language == "console":
            check_shown_output(text, run_commands(text, page, cli))
