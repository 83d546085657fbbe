"""Whether the bursts stay away until the end, well after the last fault, with the actuator inside its range."""

import math
from statistics import median

import numpy as np

from twin.bursting.comparison import POWER, SPREAD, Comparison
from twin.bursting.fair_test import HELD
from twin.models.actuators.llrf import AMPLITUDE_BITS, PHASE_BITS, Llrf
from twin.models.errors import SimulationError
from twin.results.criteria import SETTLED, Evidence
from twin.results.running import Run
from twin.results.trial import Trial, ends_too_late, last_fault_turn, range_left

_PARTS = 5
"""Of the judged time. The last is set beside the others."""
_SHORT_PARTS = 50
"""In a fair test each of these lasts 5 ms, which holds a whole cycle of the low-bursting."""
_GROWTH_FACTOR, _NEGLIGIBLE_RATIO = 2.0, 0.01
_MOST_SATURATED_SHARE = 0.01
_AFTER_A_FAULT = 0.4
"""The run must go on for this share of the judged time after its last fault, so that the last part is clear of it."""


def settled(comparison: Comparison, trial: Trial) -> Evidence:
    """`trial` repeats the comparison's run. It is run on if a fault ends too late to tell."""
    run = comparison.run
    if comparison.worst_aimed_ratio is None:
        return Evidence(SETTLED, None, "There was nothing to settle from, or the bunch was lost.")
    last_turn = last_fault_turn(run.record.outcome.get("faults", {}), trial.passing_faults)
    needed_turns = last_turn + math.ceil(_AFTER_A_FAULT * len(comparison.held[POWER]))
    if needed_turns <= run.record.loop.turns:
        return _at_the_end(comparison)
    if last_turn > 2 * run.record.loop.turns:
        return Evidence(SETTLED, None, ends_too_late(last_turn))
    went_on = f"The run went on to turn {needed_turns:,}, past the last fault."
    try:
        longer = Comparison(trial.lasting(needed_turns).run())
    except SimulationError as error:
        return Evidence(SETTLED, False, f"{went_on} {error}", turn=last_turn)
    if longer.worst_aimed_ratio is None or longer.run.record.outcome["rf_trips_in_all"]:
        return Evidence(SETTLED, False, f"{went_on} The bunch was lost, or the RF tripped.", turn=last_turn)
    found = _at_the_end(longer)
    return Evidence(SETTLED, found.holds, f"{went_on} {found.text}", found.figures, last_turn)


def _at_the_end(comparison: Comparison) -> Evidence:
    run, part_ms = comparison.run, comparison.judged_s / _PARTS * 1e3
    *earlier, last = comparison.aimed_ratios_over_time(_PARTS)
    saturated = _saturated_share(run, len(comparison.held[POWER]) // _PARTS)
    figures = {"last_ratio": last, "saturated_share": saturated, "turns": run.record.loop.turns}
    if last > HELD or last > max(_GROWTH_FACTOR * median(earlier), _NEGLIGIBLE_RATIO):
        trouble = (
            f"In the last {part_ms:.0f} ms the band has {last:.2g} of the free beam's variance, after "
            f"{earlier[0]:.2g} at first."
        )
    elif saturated > _MOST_SATURATED_SHARE:
        trouble = f"In the last {part_ms:.0f} ms {saturated:.0%} of the actions saturate."
    else:
        trouble = _late_bursts(comparison)
    fine = f"In the last {part_ms:.0f} ms nothing grows, and the actuator is within its range."
    return Evidence(SETTLED, not trouble, trouble or fine, figures)


def _late_bursts(comparison: Comparison) -> str:
    """A spectrum's window hides the last milliseconds, so those are looked at unfiltered."""
    for name, what in ((POWER, "power"), (SPREAD, "energy spread")):
        *earlier, last = comparison.unfiltered_ratios_over_time(name, _SHORT_PARTS)
        if last > max(_GROWTH_FACTOR * median(earlier), HELD):
            return (
                f"The bursts come back: in the last {comparison.judged_s / _SHORT_PARTS * 1e3:.2g} ms the {what} "
                f"has {last:.2g} of the free beam's variance, after {median(earlier):.2g} before."
            )
    return ""


def _saturated_share(run: Run, turns: int) -> float:
    """In the last so many turns: of the actions at the controller's limit, or of the LLRF's set points at theirs.

    The set points count because a gain or a fault may come after the controller. They follow from the cavity's field.
    """
    setup, end = run.setup, run.record.loop.turns
    llrf, limit = setup.table("actuator", Llrf), getattr(setup.scenario.controller, "limit", None) or 1
    actions = run.action[np.searchsorted(run.turn, end - turns) :]
    shares = [np.mean(np.abs(actions) >= 0.999 * limit) if len(actions) else 0.0]
    for name, swing, bits in (
        ("rf_amplitude_v", llrf.amplitude_swing_kv * 1e3, AMPLITUDE_BITS),
        ("rf_phase_rad", math.radians(llrf.phase_swing_deg), PHASE_BITS),
    ):
        field = run.series[name][-turns - 1 :].astype(np.float64)
        codes = np.abs(field[:-1] + np.diff(field) / llrf.filling_per_turn(setup)) / swing * 2**bits
        highest_code = min(range_left(run, "actuator", end) * 2 ** (bits - 1), 2 ** (bits - 1) - 1)
        shares.append(np.mean(codes > 0.999 * highest_code))
    return float(max(shares))
