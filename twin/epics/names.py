"""The names of the process variables, which a site may change with a TOML file."""

import re
import tomllib
from pathlib import Path
from typing import Annotated

from pydantic import Field, ValidationError

from twin.formatting import flatten
from twin.models.errors import InputError, suggest
from twin.models.settings import Settings

SIMULATION_PREFIX = "SIM:KINGFISHER:"
POLICY = ("policy.layers", "policy.weights", "policy.sigma", "policy.limits")
RECORD = tuple(
    f"record.{name}" for name in ("episode", "beam_lost", "step", "sample", "observation", "output", "noise")
)
ROLES = (
    *POLICY,
    *RECORD,
    "record.action",
    "episode",
    "arm",
    "trigger",
    "status",
    "message",
    "current_ma",
    "time_s",
)
"""A scenario's numbers are roles too, under their dotted keys."""

_MOST_BYTES = 2**22
_NAME = r"[A-Za-z0-9_:;<>\[\]{}+.-]"
Name = Annotated[str, Field(pattern=f"^{_NAME}{{1,128}}$")]


class PvMap(Settings):
    format: int = Field(1, ge=1, le=1)
    prefix: str = SIMULATION_PREFIX
    names: dict[str, Name] = Field(default_factory=dict)
    """By role: a whole name, in place of the prefix and the role in capitals."""
    saved: tuple[Name, ...] = ("current_ma", "time_s")
    """Roles, or whole names on any server: read before and after each episode."""

    def name(self, role: str) -> str:
        return self.names.get(role) or self.prefix + role.upper().replace(".", ":")

    def all_names(self, settings: list[str]) -> dict[str, str]:
        """By role, for a scenario with these keys."""
        roles = [*ROLES, *settings]
        for role in self.names.keys() - set(roles):
            raise InputError(f"The PV map renames '{role}', which is no role. {suggest(role, roles)}")
        if not re.fullmatch(f"{_NAME}{{0,64}}", self.prefix):
            raise InputError(
                f"The prefix {self.prefix!r} cannot begin a PV's name. Use letters, digits and colons."
            )
        owners: dict[str, str] = {}
        for role in roles:
            if (other := owners.setdefault(self.name(role), role)) != role:
                raise InputError(
                    f"The PV map names both '{other}' and '{role}' {self.name(role)}. Rename one."
                )
        return {role: name for name, role in owners.items()}


def load_map(path: Path | None, prefix: str | None = None) -> PvMap:
    values = {}
    try:
        if path and path.stat().st_size > _MOST_BYTES:
            raise InputError(
                f"{path} is larger than a PV map may be ({_MOST_BYTES >> 20} MiB). Is it the right file?"
            )
        values = tomllib.loads(path.read_text(encoding="utf-8-sig")) if path else {}
        if isinstance(values.get("names"), dict):
            values["names"] = flatten(values["names"])
        return PvMap.model_validate(values | ({} if prefix is None else {"prefix": prefix}))
    except (UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. Write it as docs/epics.md shows.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        remedy = {
            "extra_forbidden": f"there is no such key. {suggest(key, PvMap.model_fields)}",
            "string_pattern_mismatch": "this cannot be a PV's name. Use letters, digits and colons.",
        }.get(problem["type"], f"{problem['msg']}.")
        raise InputError(f"{path}: {key} = {problem['input']!r}: {remedy}") from None
