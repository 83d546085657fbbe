"""The files that jobs.py needs: `python job_inputs.py FUNCTION SIZE` writes them into the current folder."""

import shutil
import sys
from pathlib import Path

import numpy as np

import twin

EXAMPLES = Path(__file__).parents[1] / "examples"


def faults(count):
    tables = (
        f'[faults.loss{number}]\nkind = "link_loss"\nstart_turn = {100 + 4 * number}\nturns = 1'
        for number in range(count)
    )
    Path("faults.toml").write_text("\n".join(['extends = "betatron-fir"', *tables]))


def lattice(cells):
    """A ring of FODO cells, which grows by getting more of them."""
    import at

    bend = at.Dipole("B", 0.15, np.pi / cells)
    cell = [at.Monitor("BPM"), at.Quadrupole("QF", 0.05, 60), bend, at.Quadrupole("QD", 0.05, -55), bend]
    cavity = at.RFCavity("RF", 0, 2e6, 2 * at.constants.clight / 0.4 / 3, 2 * cells // 3, 1e9)
    ring = at.Lattice([*cell * cells, cavity], energy=1e9, periodicity=1)
    ring.set_rf_frequency()
    ring.save("ring.m")


def adf_project(samples):
    shutil.copytree(EXAMPLES / "adf", ".", dirs_exist_ok=True)
    Path("graph.cpp").write_text(Path("graph.cpp").read_text().replace("run(16)", f"run({samples})"))
    np.savetxt("data/samples.txt", np.random.default_rng(0).uniform(-1, 1, samples), "%.5f")


def deep_network(layers):
    from twin.models.network import Dense, Network
    from twin.networks import write_onnx

    weights = np.random.default_rng(0).normal(0, 0.3, (layers, 20, 20)).astype(np.float32)
    dense = [Dense(each, each[0] / 10, "relu", name=f"layer{number}") for number, each in enumerate(weights)]
    write_onnx(Network(tuple(dense)), Path("deep.onnx"))


def positions(turns):
    turn = np.arange(turns)
    motion = np.exp(-3 * turn / turns) * np.cos(2 * np.pi * 0.31 * turn)
    measured = motion + np.random.default_rng(0).normal(0, 0.02, turns)
    np.savetxt("positions.csv", np.c_[turn, measured], "%d,%.5f", header="turn,x (mm)", comments="")


def stored_run(turns):
    twin.run(twin.load("betatron-fir", {"episode.steps": turns})).save("run")


def training(episodes):
    twin.train(twin.load("betatron", {"training.episodes": episodes}), out="training")


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
