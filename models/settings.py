"""The base of every scenario table."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A validated, immutable table. A docstring under a field goes into the scenario reference."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True, defer_build=True
    )


class RelativeToScenario:
    """Marks text that names a file."""


FileName = Annotated[str, RelativeToScenario]
"""A path. The loader makes it absolute, counting from the scenario file that gave it."""
