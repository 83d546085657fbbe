"""The base of every scenario table."""

from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

MOST_DEPTH = 2**20


class Settings(BaseModel):
    """A validated, immutable table. A docstring under a field goes into the scenario reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    supersedes: ClassVar[dict[str, tuple[str, ...]]] = {}
    """For a key, the others that a preset chose to suit it. They give way when the user gives that key."""

    def unused_keys(self) -> dict[str, str]:
        """The keys that have no effect as things stand, each with the reason. One that the user gave is refused.

        A reason that names the overruling key lets the user override an earlier file's value by giving that key.
        """
        return {}

    def unused_keys_in(self, scenario: Any) -> dict[str, str]:
        """Likewise, where it takes the scenario's other tables to tell."""
        return {}

    def switched_off(self) -> dict[str, str]:
        """The starts of the dotted keys that describe something which is off, each with the key that turns it on."""
        return {}


class RelativeToScenario:
    """Marks text that names a file."""


FileName = Annotated[str, RelativeToScenario]
"""A path. The loader makes it absolute, counting from the scenario file that gave it."""


def _power_of_two(depth: int) -> int:
    if depth & (depth - 1):
        raise ValueError(f"Gray-code pointers need a power of two, such as {1 << depth.bit_length()}")
    return depth


Depth = Annotated[int, Field(ge=2, le=MOST_DEPTH)]
"""Words in a FIFO. A single place with registered flags could take a word only on every other edge."""
GrayDepth = Annotated[Depth, AfterValidator(_power_of_two)]
"""Words in a clock-crossing FIFO."""
