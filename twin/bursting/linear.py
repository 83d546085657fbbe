"""The bunch near its equilibrium as a loop sees it: from the LLRF's set point to the detector's signal."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm

from twin.bursting.signals import Floats
from twin.models.actuators.llrf import Llrf
from twin.models.beams.microbunching import MicrobunchingBeam
from twin.models.detectors.schottky import Schottky
from twin.models.errors import InputError
from twin.models.part import Setup
from twin.models.vlasov.linearised import OUTPUTS, linearise
from twin.scenario import RingScenario

_LEAST_STATES = 2


@dataclass(frozen=True)
class LinearModel:
    """x[k+1] = a x[k] + b u[k], where u is the offset of the RF amplitude's set point in kV, held for a step.

    The last state is the cavity's field in kV. Each output is a row that multiplies x[k].
    """

    a: Floats
    b: Floats
    detector_mv: Floats
    """The change of the pulse height, with a row for each of the detector's signals in the order of its channels."""
    power: Floats
    """The relative change of the broadband power."""
    spread: Floats
    """The relative change of the energy spread."""
    step_s: float
    mean_mv: float
    """The first band's pulse height in the equilibrium."""
    noise_mv: float
    """Rms, in a single turn."""

    @property
    def poles(self) -> NDArray[np.complex128]:
        """Per second, the least stable first. The real part is the growth rate of the amplitude."""
        poles = (np.log(np.linalg.eigvals(self.a) + 0j) / self.step_s).astype(np.complex128)
        return poles[np.lexsort((-poles.imag, -poles.real))]


def linear_model(
    scenario: RingScenario, turns_per_step: int = 1, states: int = 48, current_ma: float | None = None
) -> LinearModel:
    """The cavity, the bunch and the detector, without the delays and filters of the electronics.

        model = linear_model(twin.load("microbunching-bursting", {"beam.current_ma": 0.123}), turns_per_step=6)
        print(model.poles[0])  # grows by 4,200 a second, at 21.6 kHz

    Above the threshold the equilibrium is unstable, and the model describes a bunch that feedback holds near it.
    It says nothing of the low-bursting, which is a cycle of a bunch that bursts already.

    Args:
        scenario: A micro-bunching loop with a Schottky diode, whose LLRF modulates the amplitude.
        turns_per_step: The model's sample interval.
        states: At most so many describe the bunch. The cavity adds one.
        current_ma: Another current than the scenario's, with the detector's attenuator left as it is.
    """
    if turns_per_step < 1 or states < _LEAST_STATES:
        raise InputError(
            f"turns_per_step = {turns_per_step}, states = {states}: give at least 1 turn and {_LEAST_STATES} states."
        )
    setup = Setup(scenario)
    llrf, detector = setup.table("actuator", Llrf), setup.table("detector", Schottky)
    if llrf.modulates != "amplitude":
        raise InputError(
            f"actuator.modulates = '{llrf.modulates}': the linear model is that of the RF amplitude. Use 'amplitude'."
        )
    physics = setup.table("beam", MicrobunchingBeam).physics(setup)
    bunch = linearise(
        physics if current_ma is None else replace(physics, current_a=current_ma * 1e-3), states
    )
    order, step_s = len(bunch.a), turns_per_step * scenario.machine.turn_s
    filling_per_s = 2 * math.pi * llrf.cavity_bandwidth_khz * 1e3
    # The exponential of the bunch, the cavity and a constant set point together is the zero-order hold.
    rates = np.zeros((order + 2, order + 2))
    rates[:order, :order], rates[:order, order] = bunch.a, bunch.b[:, 0] * 1e3
    rates[order, order:] = -filling_per_s, filling_per_s
    held = expm(rates * step_s)
    outputs = np.pad(bunch.c, ((0, 0), (0, 1)))
    rows = dict(zip(OUTPUTS, outputs[:, None], strict=False))
    means_mv = detector.mv_per_w(setup) * np.array(bunch.band_powers_w)
    signals_mv = means_mv[:, None] * outputs[OUTPUTS.index("band_power") :]
    if detector.pickup_mv_per_kv:
        signals_mv = np.vstack([signals_mv, detector.pickup_mv_per_kv * np.eye(1, order + 1, order)])
    return LinearModel(
        a=held[:-1, :-1],
        b=held[:-1, -1:],
        detector_mv=signals_mv,
        power=rows["power"],
        spread=rows["spread"],
        step_s=step_s,
        mean_mv=float(means_mv[0]),
        noise_mv=detector.noise_mv,
    )
