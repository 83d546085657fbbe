import sys
from pathlib import Path

import pytest

from .own_core import CORE

# A simulator imports a cocotb test's file on its own, so that file can import stream_bench only by its plain name.
sys.path.append(str(Path(__file__).parent))

SCENARIO = """
extends = "betatron"
seed = 7
episode.steps = 90
beam.kick_turn = 5
link.bunches = 4
rtl.simulator = "icarus"
rtl.silence_turns = 10
[controller]
kind = "rtl"
sources = ["{source}"]
top = "mine"
"""


@pytest.fixture
def project(tmp_path):
    """Writes a core as an old Windows editor does, and its scenario, into a folder with a space in its name."""
    folder = tmp_path / "my project"
    folder.mkdir()
    (folder / "model.py").write_text("def answers(samples, controller):\n    return samples >> 1\n")

    def write(core=CORE, more="", source="mine.v"):
        (folder / source).write_text(core, encoding="cp1252", newline="\r\n")
        (folder / "mine.toml").write_text(SCENARIO.format(source=source) + more)
        return folder / "mine.toml"

    return write
