"""Any number of the scenario, drawn anew in each episode."""

from pydantic import field_validator

from twin.faults import Adjustments, DrawnFault, Incident, Range, left_as_set
from twin.formatting import flatten
from twin.models.errors import InputError, suggest
from twin.models.part import Setup, register


@register("faults", "scatter")
class Scatter(DrawnFault):
    """Trains a policy for a range of tunes, currents or delays, or checks one over that range."""

    is_steady = True

    key: str
    """Dotted, as for --set."""
    value: Range[float]
    """Replaces the scenario's own. A key that takes whole numbers gets whole ones."""

    @field_validator("key")
    @classmethod
    def _leaves_the_episode_alone(cls, key: str) -> str:
        # As in a scenario's tables, the case of a name below a table's keys is the user's own.
        parts = key.strip().split(".")
        key = ".".join([*map(str.lower, parts[:2]), *parts[2:]])
        if key.partition(".")[0] in ("seed", "episode", "faults", "training", "expect", "format"):
            raise ValueError("this key must be the same in every episode. Vary it with `twin sweep`")
        return key

    def steer(self, setup: Setup) -> None:
        incident = self.incident(setup)
        value = self._draw(incident)
        try:
            changes = Adjustments({self.key: value}, **self.not_followed(setup))
            setup.scenario = setup.scenario.with_values(changes)
        except InputError as error:
            raise incident.refuse(f"episode {setup.episode} drew {error} Narrow the range.") from None

    def not_followed(self, setup: Setup) -> Adjustments:
        """Nobody knows the draw, so nothing is retuned for it: all stays set for the working point.

        That is the scenario's own value, or the middle of a range that does not hold it.
        """
        own, (low, high) = flatten(setup.scenario.values()).get(self.key), self.value
        if not isinstance(own, int | float):
            return Adjustments()
        middle = round((low + high) / 2) if isinstance(own, int) else (low + high) / 2
        return left_as_set(setup, self.key, own if low <= own <= high else middle)

    def strike(self, incident: Incident) -> None:
        self._draw(incident)

    def _draw(self, incident: Incident) -> float:
        values = flatten(incident.setup.scenario.values())
        numbers = {key: value for key, value in values.items() if type(value) in (int, float)}
        if self.key not in numbers:
            raise incident.refuse(
                f"key = '{self.key}' is no number that this scenario sets. {suggest(self.key, numbers)}"
            )
        low, high = self.value
        return incident.draw(
            "value", (round(low), round(high)) if isinstance(numbers[self.key], int) else self.value
        )
