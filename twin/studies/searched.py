"""The quantities that take many runs, as far as a scenario's expectations name them."""

from twin.formatting import Summary
from twin.models.errors import InputError, suggest
from twin.results.criteria import criteria_of
from twin.results.running import Run
from twin.results.trial import Trial
from twin.studies.margins import margins


def searched_tables(trial: Trial, first: Run) -> Summary:
    """`margins`, `limits` and `risk`. The first two keep scattered values as the trial's `first` run drew them."""
    keys = [each.key.split(".") for each in trial.expectations]
    wanted, found = {key[0] for key in keys}, {}
    drawn = trial.on(Trial.repeating(first).scenario)
    if "margins" in wanted:
        _refuse_unknown_margins(keys, drawn)
        found["margins"] = margins(drawn, only={".".join(key[1:3]) for key in keys})
    if "limits" in wanted:
        found["limits"] = criteria_of(trial.scenario).limits(drawn)
    if "risk" in wanted:
        # It needs SciPy, which takes as long to import as a check takes.
        from twin.studies.risk import risks

        found["risk"] = risks(trial)
    return found


def _refuse_unknown_margins(keys: list[list[str]], trial: Trial) -> None:
    """Only the margins that are named get searched, so the summary cannot tell a misspelt one from the rest."""
    knobs = [knob.name for knob in criteria_of(trial.scenario.ring("A margin")).knobs(trial)]
    for key in keys:
        if key[0] == "margins" and len(key) > 2 and key[2] not in knobs:
            raise InputError(
                f"expect.{'.'.join(key)}: this loop has no such margin. {suggest(key[2], knobs)}"
            )
