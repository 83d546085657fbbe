"""The exact rates of a scenario's coupled-bunch modes, where its loop is linear."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from twin.bunches.beam import Bunches
from twin.bunches.fir import BunchFir
from twin.bunches.fir_arithmetic import GAIN_BITS
from twin.bunches.hybrid import Hybrid
from twin.bunches.kicker import BunchDac
from twin.bunches.network import BunchNetwork
from twin.bunches.oscillator import Oscillator
from twin.bunches.wiring import delay_turns
from twin.controllers.none import NoFeedback
from twin.models.bunches.coupling import LinearFeedback
from twin.models.bunches.eigenmodes import Eigenmodes, eigenmodes
from twin.models.bunches.frames import ADC_FULL_SCALE
from twin.models.bunches.lanes import Reals
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.scenario import Scenario, load

_LEAST_GAP_TO_AN_ALIAS = 20
"""In units of what the loop moves a mode's exponent by. The alias then changes that by about a twentieth."""


def exact_modes(
    scenario: Scenario | str | Path, plane: str | None = None, feedback: bool = True
) -> Eigenmodes:
    """The growth and tune of the modes of rigid bunches, for small motion and with the whole wake.

    Example:
        modes = exact_modes("bunches", feedback=False)
        print(modes.numbers[modes.fastest], modes.growth_per_turn.max())

    Args:
        scenario: One with the `bunches` beam.
        plane: By default the first of `beam.planes`.
        feedback: Include the controller, which must be 'bunch-fir' or 'none'.

    Returns:
        The `numbers`, `growth_per_turn` and `tunes` of every mode of an even fill, in order. Of any other fill
        only the extreme modes, among them the fastest.
    """
    setup = Setup(load(scenario))
    plane = setup.table("beam", Bunches).tracked_plane(plane, "plane")
    if feedback and not is_linear(setup, plane):
        raise InputError(
            "Exact rates need controller.kind = 'bunch-fir' or 'none', and no blocks of your own. Track this "
            "loop instead, or ask for the rates without feedback."
        )
    if feedback and _meets_its_alias(setup, plane):
        raise InputError(
            f"controller.{plane}.downsampling folds this tune onto its own mirror image, where exact rates do not "
            "hold. Track this loop instead, or choose another down-sampling."
        )
    return modes_of(setup, plane, feedback)


def acts_on(setup: Setup, plane: str) -> bool:
    """Whether the controller may kick in a plane."""
    controller = setup.scenario.controller
    if isinstance(controller, BunchNetwork):
        return bool(setup.scenario.beam.planes[controller.row(setup)] == plane)
    return not isinstance(controller, NoFeedback)


def is_linear(setup: Setup, plane: str) -> bool:
    known_blocks = all(isinstance(each, Oscillator) for each in setup.scenario.blocks.values())
    return known_blocks and (type(setup.scenario.controller) is BunchFir or not acts_on(setup, plane))


def _is_as_bundled(setup: Setup) -> bool:
    """A subclass that builds blocks of its own may have any physics."""
    beam, hybrid, dac = (type(getattr(setup.scenario, name)) for name in ("beam", "detector", "actuator"))
    builders = (beam.build, hybrid.build, dac.analogue, dac.timed)
    return builders == (Bunches.build, Hybrid.build, BunchDac.analogue, BunchDac.timed)


def has_parts_of_the_users(setup: Setup) -> bool:
    """Those may count turns or wind up, and so act otherwise late in an episode than at its start."""
    known_blocks = all(isinstance(each, Oscillator) for each in setup.scenario.blocks.values())
    known_controller = type(setup.scenario.controller) in (BunchFir, BunchNetwork, NoFeedback)
    return not (known_blocks and known_controller and _is_as_bundled(setup))


def has_exact_rates(setup: Setup, plane: str) -> bool:
    """Whether the exact rates are those of the tracked beam: its bunches are rigid, and are sampled on their peak."""
    beam, hybrid = setup.table("beam", Bunches), setup.table("detector", Hybrid)
    off_peak = hybrid.pulse_width_ps and "z" in beam.planes and acts_on(setup, plane)
    rigid = plane == "z" or not (beam.particles > 1 or off_peak)
    return rigid and is_linear(setup, plane) and _is_as_bundled(setup) and not _meets_its_alias(setup, plane)


def _meets_its_alias(setup: Setup, plane: str) -> bool:
    """Whether down-sampling folds the tune onto its own mirror image, as every second turn does at 0.75.

    The filter is then blind to one phase of the motion, which the exact rates do not know.
    """
    controller = setup.scenario.controller
    if (
        not isinstance(controller, BunchFir)
        or (turns := controller.registers(plane, setup).downsampling) == 1
    ):
        return False
    motion = setup.table("beam", Bunches).motion(plane, setup.machine)
    aliases_rad = math.tau * np.arange(1, turns) / turns - motion.advance_rad
    gap_rad = min(abs(math.remainder(motion.advance_rad - each, math.tau)) for each in aliases_rad)
    free = complex(-motion.damping_rate_per_turn, motion.advance_rad)
    shifts = modes_of(setup, plane, feedback=True).exponents - free
    return bool(gap_rad < _LEAST_GAP_TO_AN_ALIAS * np.abs(shifts).max())


def modes_of(
    setup: Setup,
    plane: str,
    feedback: bool,
    late_turns: int = 0,
    currents_ma: Reals | None = None,
    gains: Reals | float = 1.0,
) -> Eigenmodes:
    """`late_turns` add to the loop's delay, and `currents_ma` replace the fill for which the filter was set up.

    `gains` multiply the feedback of each bucket.
    """
    beam = setup.table("beam", Bunches)
    currents_ma = beam.currents_ma(setup.machine.harmonic_number) if currents_ma is None else currents_ma
    loop = None
    if feedback and isinstance(setup.scenario.controller, BunchFir):
        loop = _filter_loop(setup, plane, currents_ma)
        delay_buckets = loop.delay_buckets + late_turns * len(currents_ma)
        loop = replace(loop, delay_buckets=delay_buckets, sample_gains=loop.sample_gains * gains)
    return eigenmodes(beam.motion(plane, setup.machine), currents_ma, loop)


def _filter_loop(setup: Setup, plane: str, currents_ma: Reals) -> LinearFeedback:
    hybrid, dac = setup.table("detector", Hybrid), setup.table("actuator", BunchDac)
    registers, pulses = setup.table("controller", BunchFir).registers(plane, setup), dac.pulses(setup)
    return LinearFeedback(
        signal_per_mm=currents_ma * hybrid.codes_per_mm_ma(plane, setup) / ADC_FULL_SCALE,
        crosstalk=np.array([1, hybrid.crosstalk]),
        sample_gains=hybrid.sample_gains(setup) * registers.gains / 2**GAIN_BITS,
        banks=registers.taps_across_turns(),
        bank_of=registers.bank_of,
        pulse_kv=pulses.kv[setup.scenario.beam.planes.index(plane)],
        delay_buckets=delay_turns(setup) * len(currents_ma) + pulses.first_bucket,
        droop_per_bucket=dac.droop_per_bucket(plane, setup),
    )
