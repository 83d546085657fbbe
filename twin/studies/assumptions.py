"""Which of the values that nobody measured can turn the verdict."""

from collections.abc import Iterator
from contextlib import suppress

from twin.formatting import Summary
from twin.models.errors import InputError
from twin.results.trial import OutOfTime, Trial
from twin.results.verdict import missed_in
from twin.scenario.unused import unused_keys

FACTORS = (2.0, 1.25, 1.1)
ANGLES_DEG = (90.0, 30.0, 10.0)
_CHOSEN = (
    "seed",
    "format",
    "episode",
    "scale",
    "resampling",
    "controller",
    "training",
    "rtl",
    "expect",
    "faults",
)
"""Tables that the user sets on shift, or that say nothing about the machine."""
_OF_THE_MODEL = ("beam.particles",)
"""These choose a model, and nobody could measure them."""


def decisive_assumptions(trial: Trial) -> Summary:
    """Each assumed or fitted number is doubled and halved, alone. If that turns the verdict, so may less."""
    origins, unused = trial.scenario.origins(), unused_keys(trial.scenario)
    keys = [
        key
        for key, value in trial.values.items()
        if type(value) in (int, float)
        and (value or key.endswith("_deg"))
        and key.partition(".")[0] not in _CHOSEN
        and key not in (*unused, *_OF_THE_MODEL)
        and origins[key].lower().startswith(("assumed", "fitted"))
    ]
    keys.sort(key=lambda key: origins[key].endswith("the default"))
    decisive, tried = [], 0
    with suppress(OutOfTime):
        missed = missed_in(trial)
        for key in keys:
            if turning := _turning_change(trial, key, missed):
                decisive.append({"key": key, "value": trial.values[key], **turning, "origin": origins[key]})
            tried += 1
    decisive.sort(key=lambda each: each.pop("rank"), reverse=True)
    return {"assumed": len(keys), "tried": tried, "decisive": decisive}


def _turning_change(trial: Trial, key: str, missed_now: list[str]) -> Summary:
    """The smallest of the changes that turns the verdict, as long as each larger one did."""
    found: Summary = {}
    for rank in range(len(FACTORS)):
        for value in _changed(key, trial.values[key], rank):
            with suppress(InputError):
                if bool(missed := missed_in(trial.changed({key: value}))) != bool(missed_now):
                    found = {"turns_at": value, "through": ", ".join(missed or missed_now), "rank": rank}
                    break
        if found.get("rank") != rank:
            break
    return found


def _changed(key: str, value: float, rank: int) -> Iterator[float]:
    for sign in (-1, 1):
        changed = value + sign * ANGLES_DEG[rank] if key.endswith("_deg") else value * FACTORS[rank] ** sign
        yield round(changed) if isinstance(value, int) else changed
