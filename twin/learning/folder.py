"""Episodes that were recorded earlier, on a twin or on a board."""

import hashlib
import re
from pathlib import Path

from twin.learning.checkpoint import CHECKPOINT
from twin.learning.recording import Recording, load_recording
from twin.models.errors import InputError
from twin.models.part import Policy
from twin.results.inputs import file_digest


class FolderSource:
    """The folder's .h5 files in the order of the numbers in their names. Nothing is uploaded."""

    replays = True

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        # A training's own folder keeps them one level down.
        episodes = folder / "episodes" if (folder / "episodes").is_dir() else folder
        found = [path for path in episodes.glob("*.[hH]5") if not path.name.startswith(".")]
        if episodes == folder and (folder / CHECKPOINT).is_file():
            found = [path for path in found if path.name not in (CHECKPOINT, "run.h5")]
            if not found:
                raise InputError(
                    f"{folder} holds a training that kept no episodes. PPO, SAC and TD3 keep them with --out, or with "
                    "out= unless report=False."
                )
        self.files = sorted(
            found, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.name)
        )
        if not self.files:
            raise InputError(f"{folder} holds no recorded episodes. Name a folder with an .h5 file for each.")
        self._digests: list[str] = []

    def identity(self, episodes: int) -> str:
        """A digest of the files that so many episodes used. Later ones may still be added."""
        self._digests += map(file_digest, self.files[len(self._digests) : episodes])
        used = "".join(self._digests[episode % len(self.files)] for episode in range(episodes))
        return hashlib.sha256(used.encode()).hexdigest()

    def record(self, policy: Policy, episode: int) -> Recording:
        """After the last file it starts again, which only SAC and TD3 can use."""
        return load_recording(self.files[episode % len(self.files)])
