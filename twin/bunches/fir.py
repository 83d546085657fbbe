"""A FIR filter across turns for each bunch, in the fabric: its keys, and the design of its taps."""

import cmath
import math
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from twin.bunches.beam import Bunches
from twin.bunches.buckets import Chosen, Weights, chosen_of, weights_of
from twin.bunches.fir_arithmetic import (
    ACTION_FULL_SCALE,
    GAIN_BITS,
    MOST_BANKS,
    MOST_TAPS,
    Registers,
    filter_frame,
    new_filters,
)
from twin.bunches.hybrid import Hybrid
from twin.bunches.kicker import BunchDac
from twin.bunches.wiring import delay_turns
from twin.faults import Adjustments
from twin.models.block import Block
from twin.models.bunches.frames import ADC_FULL_SCALE, frame_controller, frame_of, frame_stage
from twin.models.bunches.lanes import Reals
from twin.models.errors import InputError
from twin.models.part import Controller, Setup, register
from twin.models.settings import Settings
from twin.models.timing import Stage
from twin.scenario import RingScenario

MOST_DOWNSAMPLING = 256
LATENCY_CYCLES = 4
_MOST_DAMPING_PER_SYNCHROTRON_TUNE = 0.1
"""Taps that span a synchrotron period lag so much that several times this is unstable."""

Taps = Annotated[tuple[float, ...], Field(min_length=1, max_length=MOST_TAPS)]


class Bank(Settings):
    """Other taps for some bunches."""

    bunches: Chosen
    """A list of buckets, or ranges such as "0:30"."""
    gain: float = Field(1.0, ge=-1e6, le=1e6)
    """Multiplies the plane's taps."""
    phase_deg: float = 0.0
    """Turns the phase of designed taps. At 180 they drive these bunches."""
    coefficients: Taps | None = None
    """Given, these replace the plane's taps."""


class PlaneFilter(Settings):
    """What differs in one plane."""

    damping_rate_per_turn: float | None = Field(None, ge=0, le=1)
    """By default the controller's."""
    tune: float | None = Field(None, gt=0)
    """That the taps are designed for. By default the beam's."""
    coefficients: Taps | None = None
    """Your own taps from sample to action, both of full scale 1. The first multiplies the newest sample."""
    downsampling: int | None = Field(None, ge=1, le=MOST_DOWNSAMPLING)
    """The filter takes the mean of so many turns, and its output is held as long. By default 1, but designed
    taps in z get as many as make them span a synchrotron period."""
    gains: Weights = ()
    """For each bunch, between -2 and 2: a list from bucket 0 on, or ranges such as "0:30@0.5". The rest have 1."""
    banks: tuple[Bank, ...] = Field((), max_length=MOST_BANKS - 1)
    """Each has `bunches`, and a `gain`, `phase_deg` or `coefficients`."""


class Assumption(Settings):
    """A number of the scenario, as the design of the taps takes it."""

    key: str
    """Dotted, as for --set."""
    value: int | float
    """In place of the scenario's own."""


@register("controller", "bunch-fir")
class BunchFir(Controller):
    """Unless you give taps, they are designed for the tune, the loop's delay and the fullest bunch's signal."""

    attachment = "twin.bunches.firmware:core"
    frames: ClassVar[bool] = True

    taps: int = Field(16, ge=3, le=MOST_TAPS)
    """How many are designed. They are the smallest that ignore the orbit and damp as asked."""
    damping_rate_per_turn: float = Field(0.004, ge=0, le=1)
    """What designed taps add to the damping of small motion. In z it is at most a tenth of the tune, unless
    `controller.z` gives its own."""
    gain: float = Field(1.0, ge=-1e6, le=1e6)
    """Multiplies all taps."""
    phase_deg: float = 0.0
    """Turns the kick of designed taps away from pure damping."""
    delay_turns: int | None = Field(None, ge=0, le=10**6)
    """From sample to kick, as designed taps assume it. By default the loop's own."""
    designed_for: tuple[Assumption, ...] = ()
    """Each has a `key` and the `value` that designed taps assume for it, so that they do not follow that key."""
    bunches_per_clock: int = Field(4, ge=1, le=64)
    """Copies of the filter that share the bunches of each plane."""
    x: PlaneFilter = PlaneFilter()
    y: PlaneFilter = PlaneFilter()
    z: PlaneFilter = PlaneFilter()

    def stage(self, setup: Setup) -> Stage:
        return frame_stage(setup, LATENCY_CYCLES, self.bunches_per_clock)

    def designs(self, name: str) -> bool:
        return getattr(self, name).coefficients is None

    def unused_keys(self) -> dict[str, str]:
        return {
            f"controller.{name}.{key}": f"controller.{name}.coefficients replace the designed taps"
            for name in "xyz"
            for key in ("tune", "damping_rate_per_turn")
            if not self.designs(name)
        }

    def unused_keys_in(self, scenario: RingScenario) -> dict[str, str]:
        planes = getattr(scenario.beam, "planes", ())
        if not planes or any(map(self.designs, planes)):
            return {}
        given = " and ".join(f"controller.{name}.coefficients" for name in planes)
        keys = ("damping_rate_per_turn", "phase_deg", "delay_turns", "designed_for")
        return dict.fromkeys(keys, f"{given} replace the designed taps")

    def left_as_set(self, key: str, value: float, setup: Setup) -> dict[str, object]:
        is_settled = key.startswith("controller.") or any(each.key == key for each in self.designed_for)
        if is_settled or not any(map(self.designs, setup.table("beam", Bunches).planes)):
            return {}
        earlier = [each.model_dump() for each in self.designed_for]
        return {"designed_for": [*earlier, {"key": key, "value": value}]}

    def _as_assumed(self, setup: Setup) -> Setup:
        """The loop for which taps are designed."""
        if not self.designed_for:
            return setup
        try:
            values = Adjustments({each.key: each.value for each in self.designed_for})
            return replace(setup, scenario=setup.scenario.with_values(values))
        except InputError as error:
            raise InputError(f"controller.designed_for: {error}") from None

    def registers(self, name: str, setup: Setup) -> Registers:
        plane: PlaneFilter = getattr(self, name)
        key, buckets = f"controller.{name}", setup.machine.harmonic_number
        assumed = self._as_assumed(setup)
        tune = plane.tune or assumed.table("beam", Bunches).motion(name, assumed.machine).tune
        slow = name == "z" and not plane.coefficients
        downsampling = plane.downsampling or (downsampling_for(tune, self.taps) if slow else 1)
        rows, bank_of = [], np.zeros(buckets, np.intp)
        # Bank 0 has the plane's own taps, and every bunch that no other bank names.
        for number, bank in enumerate((Bank(bunches=0), *plane.banks)):
            bank_of[chosen_of(bank.bunches, buckets, f"{key}.banks[{number - 1}].bunches")] = number
            given = bank.coefficients or plane.coefficients
            if given and bank.phase_deg:
                raise InputError(
                    f"{key}.banks[{number - 1}].phase_deg cannot turn given coefficients. Remove one."
                )
            taps = given or self._designed(name, tune, downsampling, bank.phase_deg, assumed)
            rows.append(np.array(taps) * bank.gain * self.gain)
        gains = weights_of(plane.gains, buckets, f"{key}.gains", otherwise=1.0)
        if np.abs(gains).max() > 2:
            raise InputError(f"{key}.gains must lie between -2 and 2. Put the rest into controller.gain.")
        gain_words = np.minimum(np.round(gains * 2**GAIN_BITS), 2**15 - 1).astype(np.int64)
        return Registers(*_quantised(rows, key), bank_of, gain_words, downsampling)

    def _designed(self, name: str, tune: float, downsampling: int, phase_deg: float, setup: Setup) -> Reals:
        beam, hybrid = setup.table("beam", Bunches), setup.table("detector", Hybrid)
        motion, advance = beam.motion(name, setup.machine), 2 * math.pi * tune
        signal = hybrid.codes_per_mm_ma(name, setup) * beam.currents_ma(setup.machine.harmonic_number).max()
        kick_kv = setup.table("actuator", BunchDac).own_kick_kv(name, setup)
        # What a tap of 1 kicks the fullest bunch by, as a share of its position.
        strength = signal / ADC_FULL_SCALE * kick_kv * motion.mm_per_kv
        delay = delay_turns(setup) if self.delay_turns is None else self.delay_turns
        lag = advance * delay + motion.kicker_phase_rad + math.radians(self.phase_deg + phase_deg)
        rate = getattr(self, name).damping_rate_per_turn
        if rate is None:
            rate = min(
                self.damping_rate_per_turn, _MOST_DAMPING_PER_SYNCHROTRON_TUNE * tune if name == "z" else 1
            )
        # Down-sampling takes a mean before the filter, and holding its output acts as another.
        mean = np.exp(-1j * advance * np.arange(downsampling)).mean()
        # A kick of -2i times the rate, for motion as exp(i advance turn), is pure damping.
        wanted = -2j * rate * cmath.rect(1, lag) / mean**2
        if not strength:
            raise InputError(
                "The actuator's pulse gives a bunch none of its own kick, so no taps can be designed. Correct it."
            )
        wanted /= strength
        return np.asarray(_smallest_taps(advance * downsampling, self.taps) @ [wanted.real, wanted.imag, 0])

    def build(self, setup: Setup) -> list[Block]:
        frame = frame_of(setup)
        planes = [self.registers(name, setup) for name in frame.planes]
        return [frame_controller(setup, self.stage(setup), filter_frame, new_filters(planes, frame))]


def downsampling_for(tune: float, taps: int) -> int:
    """The turns in each sample with which the taps span one period, however slow the motion is."""
    periods = abs(math.remainder(tune, 1)) * taps
    return min(max(int(1 / max(periods, 1e-9)), 1), MOST_DOWNSAMPLING)


@lru_cache(maxsize=64)
def _smallest_taps(advance_rad: float, taps: int) -> Reals:
    """Three columns: for a real response to a line with this advance, for an imaginary one, and for the orbit."""
    line = np.exp(-1j * advance_rad * np.arange(taps))
    return np.linalg.pinv(np.array([line.real, line.imag, np.ones(taps)]))


def _quantised(rows: list[Reals], key: str) -> tuple[NDArray[np.int64], int]:
    """Rounding the running sum keeps a sum of zero, so that the orbit is still ignored."""
    length = max(map(len, rows))
    taps = np.array([np.pad(row, (0, length - len(row))) for row in rows]) * (
        ACTION_FULL_SCALE / ADC_FULL_SCALE
    )
    room = (2**15 - 2) / max(np.abs(taps).max(), 1e-30)
    if not room >= 2:
        raise InputError(
            f"{key}: the filter's largest tap would be {np.abs(np.concatenate(rows)).max():.3g}, and "
            "may be 1000. Lower controller.gain or the damping rate, or strengthen the signal or the kicker."
        )
    shift = min(int(math.log2(room)), 30)
    return np.diff(np.round(np.cumsum(taps * 2**shift, axis=1)), prepend=0).astype(np.int64), shift
