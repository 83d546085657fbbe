"""What a scenario promises, for `twin check`."""

from twin.models.settings import Settings


class Expectations(Settings):
    """The [expect] table."""
