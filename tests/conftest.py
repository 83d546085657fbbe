import os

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
