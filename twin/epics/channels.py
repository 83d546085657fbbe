"""caproto's channels, made to refuse a write whole and to tell clients which of them are read-only."""

from collections.abc import Awaitable, Callable
from typing import Any

import caproto
import numpy as np

from twin.models.errors import InputError

Writer = Callable[[Any], Awaitable[None]]
"""Acts on a client's value and posts what follows from it, or raises."""


class _Served(caproto.ChannelData):  # type: ignore[misc]
    writer: Writer | None = None

    def check_access(self, hostname: str, username: str) -> Any:
        return caproto.AccessRights.READ | (caproto.AccessRights.WRITE if self.writer else 0)

    async def write(self, value: Any, **_: Any) -> None:
        """A client's write."""
        assert self.writer is not None
        await self.writer(self.preprocess_value(value))

    async def post(self, value: Any) -> None:
        """The server's own update, which monitors see."""
        await super().write(value, verify_value=False)


class Real(_Served, caproto.ChannelDouble):  # type: ignore[misc]
    pass


class Floats(_Served, caproto.ChannelFloat):  # type: ignore[misc]
    pass


class Whole(_Served, caproto.ChannelInteger):  # type: ignore[misc]
    async def write_from_dbr(self, data: Any, data_type: Any, metadata: Any, *, flags: int = 0) -> None:
        if caproto.native_type(data_type) in (caproto.ChannelType.DOUBLE, caproto.ChannelType.FLOAT):
            # The conversion would round or wrap it in silence.
            values = np.asarray(data, np.float64)
            if not ((values == np.rint(values)) & (abs(values) < 2**31)).all():
                raise InputError(f"{values[:4]} is not a whole number of 32 bits.")
        await super().write_from_dbr(data, data_type, metadata, flags=flags)


class State(_Served, caproto.ChannelEnum):  # type: ignore[misc]
    pass


class Text(_Served, caproto.ChannelChar):  # type: ignore[misc]
    pass


Channel = Real | Floats | Whole | State | Text


def description(channel: Channel) -> dict[str, Any]:
    """What a client can learn of it. Channel Access reads two equal limits as none."""
    low, high = (getattr(channel, f"{side}_ctrl_limit", 0) for side in ("lower", "upper"))
    return {
        "type": channel.data_type.name.lower() + "[]" * (channel.max_length > 1),
        "access": "read, write" if channel.writer else "read",
        "unit": getattr(channel, "units", ""),
        "low": low if low != high else None,
        "high": high if low != high else None,
    }
