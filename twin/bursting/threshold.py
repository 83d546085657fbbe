"""Find the current at which a bunch starts to burst."""

from dataclasses import replace

from twin.models.errors import InputError
from twin.models.vlasov.bunch import Physics, coast
from twin.models.vlasov.grid import Resolution
from twin.models.vlasov.warm_up import warm_up
from twin.progress import progress_bar

# Relative fluctuations of the power: that of bursting which has stopped growing, and that of the solver's rounding.
_SATURATED = 1e-3
_ROUNDING = 3e-5
# A small mismatch, from which the least damped mode grows or decays.
_START_SPREAD = 1.01
_MOST_DOUBLINGS = 8
_LEAST_TOLERANCE = 1e-6


def bursts(physics: Physics, resolution: Resolution = "standard") -> bool:
    """Whether a small disturbance of the equilibrium grows, once the other modes have died away."""
    ring = physics.ring
    bunch = warm_up(physics, resolution, 2.5 * ring.damping_time_s, _START_SPREAD).bunch.copy()
    turns = round(0.75 * ring.damping_time_s * ring.revolution_hz)
    # Looking once per damping hides its ripple.
    every = int(bunch.state.turns_per_step * bunch.state.steps_per_damping)
    records = [coast(bunch, turns, every=every).power_w for _ in range(2)]
    # Differences leave out what remains of the slow settling.
    earlier, later = ((each[1:] - each[:-1]).std() / each.mean() for each in records)
    return bool(later > _SATURATED or later > max(0.95 * earlier, _ROUNDING))


@progress_bar(doing="Searching for the threshold")
def threshold_a(physics: Physics, resolution: Resolution = "standard", tolerance: float = 2e-3) -> float:
    """The current in amperes at which a bunch starts to burst, by bisection.

    Example:
        scenario = twin.load("microbunching")
        threshold_a(scenario.beam.physics(Setup(scenario)), tolerance=0.01)

    Args:
        physics: The ring and its impedance. The search starts at its current, and finds the nearest threshold.
        resolution: The solver's grid, as for `beam.resolution`.
        tolerance: The relative width at which the bisection stops.
    """
    if not tolerance >= _LEAST_TOLERANCE:
        raise InputError(f"tolerance = {tolerance}: give a relative width of at least {_LEAST_TOLERANCE:g}.")

    def bursts_at(current_a: float) -> bool:
        return bursts(replace(physics, current_a=current_a), resolution)

    near_a = physics.current_a
    above = bursts_at(near_a)
    for doubling in range(_MOST_DOUBLINGS):
        # The steps grow from 5 % to 50 %, away from the side that is known.
        far_a = near_a * min(1.05**2**doubling, 1.5) ** (-1 if above else 1)
        if bursts_at(far_a) != above:
            break
        near_a = far_a
    else:
        raise InputError(
            f"No threshold between {physics.current_a * 1e3:.3g} and {near_a * 1e3:.3g} mA. Start from another current."
        )
    while abs(far_a / near_a - 1) > tolerance:
        middle_a = (near_a + far_a) / 2
        near_a, far_a = (middle_a, far_a) if bursts_at(middle_a) == above else (near_a, middle_a)
    return (near_a + far_a) / 2
