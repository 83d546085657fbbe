"""The whole ring as plants for `twin design`: an oscillator for each of its most demanding coupled-bunch modes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from twin.bunches.beam import Bunches
from twin.bunches.fir import BunchFir, PlaneFilter, downsampling_for
from twin.bunches.fir_arithmetic import MOST_TAPS
from twin.bunches.hybrid import Hybrid
from twin.bunches.linear import modes_of
from twin.bunches.wiring import delay_turns
from twin.learning.design.designer import (
    ROUNDING_CODES,
    Designer,
    Request,
    Tables,
    refuse_a_long_delay,
    tune_range,
)
from twin.learning.design.filters import Filter
from twin.learning.design.plant import Complexes, Plant
from twin.models.bunches.frames import ADC_FULL_SCALE
from twin.models.bunches.motion import PLANES, even_spacing
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.scenario import RingScenario

_FAINT_MA = 1e-4
"""A bunch current in mA at which neither the wake nor a tap of 1 moves a pole far."""


class RingDesigner(Designer):
    points = 3
    trial_episodes = 1
    tries_the_ends = False

    def planes(self, scenario: RingScenario) -> Sequence[str]:
        return Setup(scenario).table("beam", Bunches).planes

    def concerns(self, key: str, plane: str) -> bool:
        return not any(key.startswith(f"beam.{other}.") for other in PLANES if other != plane)

    def completed(self, request: Request, scenario: RingScenario) -> Request:
        if request.form == "linear" or (request.limit or 1) < 1 or (request.taps or 0) > MOST_TAPS:
            raise InputError(
                f"The whole ring's filter has at most {MOST_TAPS} taps, no states, and clips at full scale. Ask "
                "for no more, and limit the action's rms if need be."
            )
        beam = Setup(scenario).table("beam", Bunches)
        tunes = {f"beam.{name}.tune": getattr(beam, name).tune for name in beam.planes}
        over = request.over or {key: tune_range(tune) for key, tune in tunes.items() if tune}
        return replace(request, over=over, taps=request.taps or _own_filter(scenario).taps)

    def tables(self, scenario: RingScenario, filters: Mapping[str, Filter], request: Request) -> Tables:
        """The gains and banks that single out some bunches stay."""
        own, beam = _own_filter(scenario), Setup(scenario).table("beam", Bunches)
        table = own.model_dump(include={"kind", "bunches_per_clock"})
        for name, designed in filters.items():
            plane: PlaneFilter = getattr(own, name)
            slowed = downsampling_for(beam.motion(name, scenario.machine).tune, len(designed.numbers))
            table[name] = plane.model_dump(include={"gains", "banks"}, exclude_defaults=True) | {
                "coefficients": [float(f"{tap:.9g}") for tap in designed.numbers[:, 0]],
                "downsampling": plane.downsampling or slowed,
            }
            # Given taps cannot be turned in phase, but half a turn is only a sign.
            for bank in table[name].get("banks", ()):
                if bank.get("phase_deg", 0) % 180 == 0 and (half_turns := bank.pop("phase_deg", 0) // 180):
                    bank["gain"] = bank.get("gain", 1) * (-1) ** int(half_turns)
        return {"controller": BunchFir.model_validate(table | {"taps": request.taps})}

    def plants(self, scenario: RingScenario, plane: str, elapsed_s: float) -> list[Plant]:
        setup = Setup(scenario)
        beam, hybrid = setup.table("beam", Bunches), setup.table("detector", Hybrid)
        currents_ma, delay = beam.currents_ma(setup.machine.harmonic_number), delay_turns(setup)
        turns = getattr(scenario.controller, plane).downsampling
        refuse_a_long_delay(delay, turns)
        free, motion = modes_of(setup, plane, feedback=False), beam.motion(plane, setup.machine)
        per_ma = _residues_per_ma(scenario, plane, delay)
        # A mode of an uneven fill is strongest in the fuller bunches.
        typical_ma = float(currents_ma @ currents_ma / currents_ma.sum()) if currents_ma.any() else 0.0
        residues = per_ma[free.numbers % len(per_ma)] * typical_ma
        turned = np.angle(residues * residues.sum().conj())
        # The modes that grow fastest, and that lie furthest out in tune, in the loop's phase and in its gain.
        demands = (free.growth_per_turn, free.tunes, -free.tunes, turned, -turned, np.abs(residues))
        chosen = dict.fromkeys([int(np.argmax(each)) for each in (*demands, -np.abs(residues))])
        modes = [(np.exp(free.exponents[index]), residues[index], typical_ma) for index in chosen]
        if currents_ma.max() > 1.1 * typical_ma:
            alone = np.exp(complex(-motion.damping_rate_per_turn, motion.advance_rad))
            modes.append((alone, per_ma.mean() * currents_ma.max(), currents_ma.max()))

        noise_codes = hybrid.noise_codes(setup)
        plants = []
        for pole, residue, current_ma in modes:
            sample_per_mm = current_ma * hybrid.codes_per_mm_ma(plane, setup) / ADC_FULL_SCALE or 1.0
            drive = 2 * residue / sample_per_mm
            oscillator = Plant(
                a=np.array([[pole.real, -pole.imag], [pole.imag, pole.real]]),
                b=np.array([drive.real, drive.imag]),
                c=np.array([[sample_per_mm, 0.0]]),
                noise=np.array([math.hypot(noise_codes, ROUNDING_CODES) / ADC_FULL_SCALE]),
                watched=np.eye(1, 2),
                disturbance=np.eye(2) / math.sqrt(2),
                step_s=scenario.machine.turn_s,
                excitation=motion.excitation_mm,
                start=abs(beam.plane(plane).kick_mm) if beam.plane(plane).kick_bunches is None else 0.0,
            )
            plants.append(
                oscillator.resampled(turns, np.ones(turns) / turns, np.pad(np.ones(turns), (delay, 0)))
            )
        return plants

    def exact_poles(self, scenario: RingScenario, plane: str) -> Complexes:
        return np.asarray(modes_of(Setup(scenario), plane, feedback=True).exponents / scenario.machine.turn_s)


def _own_filter(scenario: RingScenario) -> BunchFir:
    return scenario.controller if isinstance(scenario.controller, BunchFir) else BunchFir(kind="bunch-fir")


def _residues_per_ma(scenario: RingScenario, plane: str, delay: int) -> Complexes:
    """Of each wave, from the action to the sample without the whole turns of delay.

    A faint loop moves a pole by its residue, so the exact rates give it, with the crosstalk and the kicker's pulse.
    """
    wire = _own_filter(scenario).model_copy(update={plane: PlaneFilter(coefficients=(1.0,), downsampling=1)})
    setup = Setup(scenario.model_copy(update={"controller": wire}))
    currents_ma = setup.table("beam", Bunches).currents_ma(setup.machine.harmonic_number)
    faint_ma = _FAINT_MA * (currents_ma > 0 if even_spacing(currents_ma) else np.ones(len(currents_ma)))
    free, fed = (
        np.exp(modes_of(setup, plane, each, currents_ma=faint_ma).exponents) for each in (False, True)
    )
    return np.asarray((fed - free) * free**delay / _FAINT_MA)
