import pytest

from . import control_room


@pytest.fixture(scope="session")
def serving():
    return control_room.serving
