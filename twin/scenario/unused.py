"""Keys that have no effect. One that the user gave is refused, and one of a preset's gives way."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from twin.controllers.policy import PolicyController
from twin.faults import DrawnFault, Incident
from twin.faults.scatter import Scatter
from twin.formatting import Summary, flatten, readable
from twin.models.errors import InputError
from twin.models.network import Dense, Gru
from twin.models.part import Setup
from twin.models.settings import Settings
from twin.scenario.origins import is_override, is_preset, layer_given
from twin.scenario.schema import RingScenario, Scenario


def unused_keys(scenario: Scenario) -> dict[str, str]:
    """Each dotted key that has no effect, with the reason."""
    return dict(_unused_by_tables(scenario)) | {
        fault.key: _drawn_by(name) for name, fault in _scatters(scenario)
    }


def given_keys(scenario: Scenario, start: str) -> list[str]:
    """The keys that the user wrote, of those that start so."""
    origins = scenario.written().origins
    return [key for key, origin in origins.items() if key.startswith(start) and layer_given(origin) >= 0]


def refuse_ignored(scenario: Scenario, origins: Mapping[str, str]) -> None:
    """Raise if a value of the user's has no effect, unless the user has overruled it later."""
    given = {key: layer for key, origin in origins.items() if (layer := layer_given(origin)) >= 0}
    for key, reason in _unused_by_tables(scenario):
        if key in given and not any(layer > given[key] and other in reason for other, layer in given.items()):
            raise _refusal(scenario, key, reason)
    _refuse_switched_off(scenario, given)
    _refuse_drawn(scenario, given, origins)
    for key, start, unit, length in _late_starts(scenario):
        if key in given or "episode.steps" in given:
            raise InputError(
                f"{key} = {start:,} would have no effect: the episode ends after {length:,} {unit}. Start the fault "
                "earlier, or raise episode.steps."
            )


def refuse_other_algorithms_keys(scenario: Scenario) -> None:
    """For a command that trains. A file may serve several algorithms, and so may a command that names its own."""
    origins, training = scenario.written().origins, scenario.ring("Training").training
    for key in () if is_override(origins.get("training.algorithm")) else training.keys_of_other_algorithms():
        if is_override(origins.get(f"training.{key}")):
            raise _idle(scenario, f"training.{key}", "training.algorithm")


def refuse_rtl_keys(scenario: Scenario, engine: str | None) -> None:
    """For a command's own options. A file may serve several engines, and so may a command that names its engine."""
    if engine or scenario.engine == "rtl":
        return
    origins = scenario.written().origins
    if keys := [key for key in given_keys(scenario, "rtl.") if is_override(origins[key])]:
        raise InputError(
            f"{keys[0]} would have no effect on the {scenario.engine} engine. Add --engine rtl, or take it out."
        )


def _refuse_drawn(scenario: Scenario, given: Mapping[str, int], origins: Mapping[str, str]) -> None:
    """A scatter must draw a key that matters, and nothing else may set that key."""
    drawn: dict[str, str] = {}
    for name, fault in _scatters(scenario):
        scatter_layer, value_layer = given.get(f"faults.{name}.key", -1), given.get(fault.key, -1)
        if scatter_layer >= 0 and (why := _why_idle(scenario, fault.key)):
            raise _refusal(scenario, f"faults.{name}.key", why)
        if (earlier := drawn.setdefault(fault.key, name)) != name and scatter_layer >= 0:
            raise _refusal(scenario, f"faults.{earlier}.value", f"faults.{name} draws {fault.key} too")
        # A file may need the key for its nominal value, but an override is there to change the result.
        if value_layer > scatter_layer or (
            value_layer == scatter_layer and is_override(origins.get(fault.key))
        ):
            raise _refusal(scenario, fault.key, _drawn_by(name))


def _switched_off(scenario: Scenario) -> dict[str, str]:
    """As `Settings.switched_off`, for the whole scenario."""
    off = {}
    if isinstance(scenario, RingScenario) and scenario.controller.location != "cpu":
        off["cpu."] = "controller.location"
    if isinstance(scenario, RingScenario) and scenario.resampling.decimation == 1:
        off["resampling."] = "resampling.decimation"
    for _, table in _tables(scenario):
        off |= table.switched_off()
    return off


def _refuse_switched_off(scenario: Scenario, given: Mapping[str, int]) -> None:
    """Whoever describes a part and forgets to turn it on would get a verdict on another loop."""
    for start, switch in _switched_off(scenario).items():
        for key, layer in given.items():
            if key.startswith(start) and layer > given.get(switch, -1):
                raise _idle(scenario, key, switch)


def _why_idle(scenario: Scenario, key: str) -> str:
    """Why it is of no use to vary a key, or else ""."""
    for start, switch in _switched_off(scenario).items():
        if key.startswith(start) and key != switch:
            return f"{switch} turns off what it describes"
    return dict(_unused_by_tables(scenario)).get(key, "")


def superseded(
    settings: type[object], prefix: str, table: Summary, origins: Mapping[str, str]
) -> Iterator[str]:
    """A preset's keys that were chosen for a value which the user has replaced, as a filter's gain for its taps."""
    for key, dependants in settings.supersedes.items() if issubclass(settings, Settings) else ():
        if table.get(key) and layer_given(origins.get(prefix + key)) >= 0:
            yield from (each for each in dependants if is_preset(origins.get(prefix + each, "")))


def _tables(scenario: Scenario) -> Iterator[tuple[str, Settings]]:
    for name, value in vars(scenario).items():
        if isinstance(value, Settings):
            yield name, value
        elif isinstance(value, dict):
            yield from ((f"{name}.{key}", each) for key, each in value.items() if isinstance(each, Settings))


def _unused_by_tables(scenario: Scenario) -> Iterator[tuple[str, str]]:
    for name, table in _tables(scenario):
        for key, reason in (table.unused_keys() | table.unused_keys_in(scenario)).items():
            # A table may name a key of another table, or one of a table within its own.
            is_whole = "." in key and key.partition(".")[0] in type(scenario).model_fields
            yield key if is_whole else f"{name}.{key}", reason
    if isinstance(scenario, RingScenario):
        if isinstance(scenario.controller, PolicyController) and scenario.controller.weights:
            yield from _unlike_the_weights(scenario, scenario.controller)
        turns = scenario.resampling.samples_per_step(scenario.controller)
        if scenario.resampling.decimation not in (1, turns):
            yield "resampling.decimation", f"this controller.kind takes {turns} turns for a step by itself"


def _unlike_the_weights(scenario: Scenario, controller: PolicyController) -> Iterator[tuple[str, str]]:
    """The keys of a network's shape, where its file has another."""
    written = scenario.written().origins
    keys = [
        key
        for key in ("hidden", "activation", "observed_samples", "states")
        if layer_given(written.get(f"controller.{key}")) >= 0
    ]
    network = controller.stored_network() if keys else None
    if network is None:
        return
    inner = [layer for layer in network.layers if isinstance(layer, Dense)][:-1]
    inputs = network.widths[0]
    if "observed_samples" in keys and inputs != controller.observed_samples:
        # Only the wired loop knows how many values a sample has.
        setup = Setup(scenario)
        scenario.loop(setup)
        inputs //= setup.sample_width
    found = {
        "hidden": tuple(len(layer.weights) for layer in inner),
        "activation": inner[0].activation if inner else controller.activation,
        "observed_samples": inputs,
        "states": next((layer.hidden for layer in network.layers if isinstance(layer, Gru)), None),
    }
    for key in keys:
        if found[key] != getattr(controller, key):
            yield f"controller.{key}", f"the network in controller.weights has {readable(found[key])}"


def _late_starts(scenario: Scenario) -> Iterator[tuple[str, int, str, int]]:
    """Of each fault that cannot start within the episode: the key, its value, and the episode's unit and length."""
    for name, fault in scenario.faults.items():
        if isinstance(fault, DrawnFault):
            setup = Setup(scenario)
            ends = {"start_turn": ("turns", Incident(name, setup).turns), "step": ("steps", setup.steps)}
            for key, (unit, length) in ends.items():
                if (start := getattr(fault, key, (0, 0))[0]) >= length:
                    yield f"faults.{name}.{key}", start, unit, length


def _scatters(scenario: Scenario) -> Iterator[tuple[str, Scatter]]:
    return ((name, fault) for name, fault in scenario.faults.items() if isinstance(fault, Scatter))


def _drawn_by(fault: str) -> str:
    return f"faults.{fault} draws it anew in each episode, from faults.{fault}.value"


def _idle(scenario: Scenario, key: str, switch: str) -> InputError:
    values = flatten(scenario.values())
    return InputError(
        f"{key} = {readable(values.get(key))} would have no effect while {switch} is {readable(values[switch])}. "
        f"Give {switch} beside it, or take it out."
    )


def _refusal(scenario: Scenario, key: str, reason: str) -> InputError:
    value = readable(flatten(scenario.values()).get(key))
    return InputError(f"{key} = {value} would have no effect: {reason.rstrip('.')}. Take one of the two out.")
