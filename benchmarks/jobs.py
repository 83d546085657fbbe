"""A job for every command and Python entry point, with settings that nothing was tuned on.

`{n}` stands for the size, and `{inputs}` for a folder that job_inputs.py has filled for that size.
"""

from typing import NamedTuple

OTHER_RING = "--set machine.harmonic_number=416 --set machine.rf_frequency_mhz=352.2 --set beam.tune=0.31"
FIR = f"betatron-fir {OTHER_RING} --set link.fiber_length_m=37"
NETWORK = f"betatron {OTHER_RING} --set controller.hidden=[24,12]"
FULL = "bunches --set machine.harmonic_number={n} --set beam.total_current_ma=120"

PREAMBLE = """
import gymnasium, numpy as np, tempfile, twin
other = {"machine.harmonic_number": 416, "machine.rf_frequency_mhz": 352.2, "beam.tune": 0.31}
def fir(values={}): return twin.load("betatron-fir", other | {"link.fiber_length_m": 37} | values)
def network(values={}): return twin.load("betatron", other | {"controller.hidden": [24, 12]} | values)
def full(n): return twin.load("bunches", {"machine.harmonic_number": n, "beam.total_current_ma": 120})
def new_folder(): return tempfile.mkdtemp(dir=".")
def play(environment, steps):
    environment.reset(seed=0)
    action = np.zeros(environment.action_space.shape, np.float32)
    for _ in range(steps):
        environment.step(action)
"""


class Job(NamedTuple):
    name: str
    size: int
    unit: str
    text: str
    """The words after `twin`, or Python that follows `PREAMBLE`."""
    needs: str = ""
    """The function of job_inputs.py that writes its files."""


COMMANDS = [
    Job("list", 0, "", "list"),
    Job("examples", 0, "", "examples"),
    Job("simulators", 0, "", "simulators --no-install"),
    Job("validate", 0, "", "validate"),
    Job("study", 0, "", "study fibre-length --out out"),
    Job("ioc --list", 0, "", f"ioc {NETWORK} --list"),
    Job("show", 30, "faults", "show {inputs}/faults.toml", "faults"),
    Job("run", 500_000, "turns", f"run {NETWORK} --set episode.steps={{n}} --out out"),
    Job("run, whole ring", 300, "bunches", f"run {FULL} --out out"),
    Job(
        "run, micro-bunching",
        2000,
        "steps",
        "run microbunching-proportional --set beam.current_ma=0.33 --set episode.steps={n}",
    ),
    Job("run, `event`", 200, "turns", f"run {FIR} --engine event --set episode.steps={{n}}"),
    Job(
        "run, `rtl`",
        20_000,
        "turns",
        f"run {FIR} --set link.bunches=200 --engine rtl --set episode.steps={{n}}",
    ),
    Job("train", 100, "episodes", f"train {NETWORK} --set training.episodes={{n}} --out out"),
    Job("check", 20_000, "turns", f"check {FIR} --set episode.steps={{n}} --out out --budget-s 600"),
    Job("check, whole ring", 300, "bunches", f"check {FULL}"),
    Job("sweep", 300, "points", f"sweep {FIR} --vary controller.phase_deg=0:359:{{n}} --out out"),
    Job("budget", 20_000, "turns", f"budget {FIR} --set episode.steps={{n}} --out out"),
    Job("modes", 300, "bunches", f"modes {FULL} --out out"),
    Job("ring", 200, "cells", "ring {inputs}/ring.m --out ring.toml", "lattice"),
    Job("design", 6, "taps", f"design {FIR} --taps {{n}} --out out"),
    Job("aie", 20_000, "samples", "aie {inputs}/graph.cpp --out out", "adf_project"),
    Job("export", 24, "neurons", "export betatron --set controller.hidden=[{n},12] --target aie --out out"),
    Job("infer", 12, "layers", "infer {inputs}/deep.onnx --target all --out out", "deep_network"),
    Job("fit", 200_000, "turns", "fit {inputs}/positions.csv --feedback off --out out", "positions"),
]

CALLS = [
    Job("load", 30, "faults", "twin.load('{inputs}/faults.toml')", "faults"),
    Job("run", 500_000, "turns", "twin.run(network({{'episode.steps': {n}}})).summary"),
    Job("Run.save", 500_000, "turns", "twin.run(fir({{'episode.steps': {n}}})).save(new_folder())"),
    Job(
        "read",
        500_000,
        "turns",
        "[each.max() for each in twin.read('{inputs}/run').series.values()]",
        "stored_run",
    ),
    Job("train", 50, "episodes", "twin.train(network({{'training.episodes': {n}}})).summary"),
    Job(
        "rescore",
        50,
        "episodes",
        "from twin.learning.rewards import rescore; rescore('{inputs}/training', 'l1')",
        "training",
    ),
    Job("check", 20, "episodes", "twin.check(fir(), episodes={n}).summary"),
    Job("sweep", 100, "points", "twin.sweep(fir(), {{'controller.phase_deg': '0:359:{n}'}}, workers=1)"),
    Job("budget", 16, "episodes", "twin.budget(fir(), {n})"),
    Job("design", 6, "taps", "twin.design(fir(), taps={n})"),
    Job(
        "evaluate",
        200,
        "policies",
        "twin.evaluate(fir(), [{{'controller.gain': each / {n}}} for each in range({n})])",
    ),
    Job(
        "Betatron-v0",
        2000,
        "steps",
        "play(gymnasium.make('twin.envs:Betatron-v0', overrides=other | {{'episode.steps': {n}}}), {n})",
    ),
    Job(
        "A batch of it",
        300,
        "twins",
        "play(gymnasium.make_vec('twin.envs:Betatron-v0', {n}, overrides=other), 2000)",
    ),
    Job(
        "Microbunching-v0",
        500,
        "steps",
        "play(gymnasium.make('twin.envs:Microbunching-v0', overrides={{'episode.steps': {n}}}), {n})",
    ),
    Job(
        "scan_modes",
        300,
        "bunches",
        "from twin.bunches.modes.tracked import scan_modes; scan_modes(full({n}))",
    ),
    Job("exact_modes", 300, "bunches", "from twin.bunches.linear import exact_modes; exact_modes(full({n}))"),
    Job(
        "fit",
        200_000,
        "turns",
        "from twin.fitting import fit, read; fit(read('{inputs}/positions.csv'))",
        "positions",
    ),
    Job(
        "run_project",
        20_000,
        "samples",
        "from twin.aie.adf import run_project; run_project('{inputs}/graph.cpp').summary",
        "adf_project",
    ),
    Job(
        "export",
        24,
        "neurons",
        "from twin.export import export; export(network({{'controller.hidden': [{n}, 12]}}), 'verilog', new_folder())",
    ),
    Job(
        "read_policy",
        100,
        "layers",
        "from twin.networks import read_policy, write_onnx; write_onnx(read_policy('{inputs}/deep.onnx'), 'copy.onnx')",
        "deep_network",
    ),
    Job(
        "infer, `aie`",
        12,
        "layers",
        "from twin.infer import infer; infer('{inputs}/deep.onnx', 'aie')",
        "deep_network",
    ),
    Job(
        "infer, `hls`",
        100,
        "layers",
        "from twin.infer import infer; infer('{inputs}/deep.onnx', 'hls')",
        "deep_network",
    ),
    Job(
        "infer, `finn`",
        100,
        "layers",
        "from twin.infer import infer; infer('{inputs}/deep.onnx', 'finn')",
        "deep_network",
    ),
]
