import os
import runpy
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# The tests already run on every core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys):
    """Runs `twin ...` in this process, and returns the exit status, the output and the errors."""
    from twin.cli import main

    def call(*words):
        status = main([str(word) for word in words])
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def assert_explained():
    """Fails unless the reference of summary keys explains every key of the summary that it is given."""
    from twin.formatting import flatten

    references = runpy.run_path(Path(__file__).parents[1] / "docs" / "site" / "references.py")
    patterns = [f"{key}.*" for keys in references["explained_keys"]().values() for key in keys]

    def check(summary):
        unexplained = [
            key for key in flatten(summary) if not any(fnmatchcase(f"{key}.", each) for each in patterns)
        ]
        assert not unexplained, f"Explain these in a summary_keys.toml: {unexplained}"

    return check
