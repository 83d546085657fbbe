"""From a name or a file to a validated scenario."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import get_args

from pydantic import BaseModel, ValidationError

from twin.faults import Adjustments
from twin.formatting import flatten, readable
from twin.models.errors import InputError
from twin.models.settings import RelativeToScenario, Settings
from twin.scenario import files
from twin.scenario.files import Located, Tree
from twin.scenario.kinds import import_user_module
from twin.scenario.messages import explain
from twin.scenario.origins import OVERRIDE, Origin, next_layer
from twin.scenario.schema import FORMAT, PipelineScenario, RingScenario, Scenario, Written
from twin.scenario.tables import tables_in
from twin.scenario.unused import refuse_ignored, superseded


def load(source: str | Path | Scenario, overrides: Mapping[str, object] | None = None) -> Scenario:
    """Read and validate a scenario.

    Example:
        scenario = twin.load("betatron-fir", {"link.fiber_length_m": 85})

    Args:
        source: A bundled name, a TOML file, or a scenario that is loaded already.
        overrides: New values by dotted key, as for `--set`.

    Raises:
        InputError: If a value is wrong, or one that you gave would have no effect.
    """
    if isinstance(source, Scenario):
        if not overrides:
            return source
        written = source.written()
    else:
        path = files.locate(source, Path.cwd())
        # `twin fit` writes FOLDER/scenario.toml, which its folder names better.
        written = Written(path.parent.name if path.stem == "scenario" else path.stem, *files.read(path))
    changes, are_the_users = files.nested(overrides or {}), not isinstance(overrides, Adjustments)
    if changes:
        origin = Origin.of(OVERRIDE, "user", next_layer(written.origins)) if are_the_users else OVERRIDE
        origins = dict.fromkeys(flatten(changes), origin)
        written = Written(written.name, *files.merged(written.values, written.origins, changes, origins))
    scenario = validated(written, source.tables_besides(changes) if isinstance(source, Scenario) else {})
    if are_the_users:
        refuse_ignored(scenario, written.origins)
    return scenario


def validated(written: Written, ready: Mapping[str, Settings] | None = None) -> Scenario:
    """`ready` has tables that were validated before, which saves studies half of the time."""
    version = written.values.get("format", FORMAT)
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"format = {version}: '{written.name}' is for a newer release. Upgrade kingfisher-twin."
        )
    values = _with_code_located({**written.values, **(ready or {})})
    for plugin in values.get("plugins", ()):
        import_user_module(str(plugin), "plugins")
    schema = PipelineScenario if "pipeline" in values else RingScenario
    if "pipeline" in values and "beam" in values:
        raise InputError(
            f"'{written.name}' has both a [beam] and a [pipeline]. Keep one; a pipeline may extend 'baler'."
        )
    for prefix, settings, table in tables_in(schema, values):
        for folded in _capitalised_keys(settings).keys() & table.keys():
            declared = _capitalised_keys(settings)[folded]
            table[declared] = table.pop(folded)
            written = _renamed(written, prefix, folded, declared)
        for key in _keys_taking(settings, RelativeToScenario) & table.keys():
            table[key] = _absolute(table[key])
        _check_numbers(prefix, settings, table)
        for key in list(superseded(settings, prefix, table, written.origins)):
            table.pop(key, None)
            written = _renamed(written, prefix, key, None)
    try:
        scenario: Scenario = schema.model_validate(values)
    except ValidationError as error:
        raise InputError(explain(error, schema, written.values, written)) from None
    scenario._written = written
    return scenario


def _renamed(written: Written, prefix: str, key: str, new_key: str | None) -> Written:
    """Without a new name, the key is left out."""
    values = table = _copied(written.values)
    for name in prefix.split(".")[:-1]:
        table = table[name]
    origins = dict(written.origins)
    value, origin = table.pop(key, None), origins.pop(prefix + key, None)
    if new_key:
        table[new_key] = value
        origins |= {prefix + new_key: origin} if origin else {}
    return Written(written.name, values, origins)


@cache
def _capitalised_keys(settings: type[BaseModel]) -> dict[str, str]:
    """Keys are read in lower case, but a plugin may declare one such as `Q`."""
    return {key.lower(): key for key in settings.model_fields if key != key.lower()}


def _check_numbers(prefix: str, settings: type[BaseModel], table: Tree) -> None:
    """Pydantic would take true for 1, and a number that overflows the models' arithmetic."""
    for key in sorted((_keys_taking(settings, int) | _keys_taking(settings, float)) & table.keys()):
        for value in table[key] if isinstance(table[key], list) else [table[key]]:
            if isinstance(value, bool) and key not in _keys_taking(settings, bool):
                raise InputError(f"{prefix}{key} = {readable(value)}: it should be a number.")
            if isinstance(value, int | float) and abs(value) >= 2**63:
                raise InputError(
                    f"{prefix}{key} = {readable(value)[:40]}: it should be a finite number between -2^63 and 2^63."
                )


def _with_code_located(written: Tree) -> Tree:
    """A copy of the tables, in which Python files are named by their full paths."""

    def located(name: object) -> object:
        return (
            name.absolute()
            if isinstance(name, Located) and (name.endswith(".py") or ".py:" in name)
            else name
        )

    values = _copied(written)
    if "plugins" in values:
        plugins = values["plugins"]
        values["plugins"] = [located(name) for name in (plugins if isinstance(plugins, list) else [plugins])]
    if isinstance(training := values.get("training"), dict) and "reward" in training:
        training["reward"] = located(training["reward"])
    return values


def _copied(tree: Tree) -> Tree:
    return {key: _copied(value) if isinstance(value, dict) else value for key, value in tree.items()}


def _absolute(value: object) -> object:
    if isinstance(value, dict):
        return {key: _absolute(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_absolute(item) for item in value]
    return value.absolute() if isinstance(value, Located) else value


@cache
def _keys_taking(settings: type[BaseModel], wanted: type) -> frozenset[str]:
    """The keys whose annotations mention a type or a marker."""

    def mentions(annotation: object) -> bool:
        return annotation is wanted or any(map(mentions, get_args(annotation)))

    return frozenset(
        key
        for key, field in settings.model_fields.items()
        if any(map(mentions, [field.annotation, *field.metadata]))
    )
