"""`twin design` on seeded rings, against the tuned FIR filter of eq. 5.3 and against the poles that a run shows.

    python benchmarks/survey_designs.py [RINGS] [SEED]

Each ring has an orbit offset, and both filters must serve a tune range of 0.02 to each side. The filter of eq. 5.3
is tuned at the working point, and then CMA-ES refines its gain, phase and frequency over the range.
"""

import sys
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import twin
from twin.betatron.baselines import tune_fir, with_controller
from twin.betatron.quiet_run import mm_per_code
from twin.results.trial import Trial
from twin.studies.designing import design

RINGS = ((499.754, 184), (352.2, 416), (499.65, 400), (352.37, 992), (500.0, 240))
TUNE_RANGE = 0.02
EQUAL_COST = 1.01


class Result(NamedTuple):
    verdict: str
    cost_ratio: float
    residual_ratio: float
    rate_error: float
    frequency_error: float

    @property
    def wins(self):
        return self.cost_ratio <= 0.8 or (self.cost_ratio <= EQUAL_COST and self.residual_ratio < 1)


def random_ring(number, seed):
    """Every third beam is unstable, and grows by at most a third of what the kicker takes from its kick."""
    draw = np.random.default_rng([seed, number])
    rf_mhz, buckets = RINGS[number % len(RINGS)]
    energy_gev, kick_kv, kick_mm = draw.uniform(1, 3), 10 ** draw.uniform(0, 0.7), 10 ** draw.uniform(-1, 0.2)
    taken = 2 / np.pi * 0.01 * kick_kv / energy_gev / kick_mm
    rate = 10 ** draw.uniform(-4.5, -3.3)
    values = {
        "seed": number,
        "machine": {"rf_frequency_mhz": rf_mhz, "harmonic_number": buckets, "energy_gev": energy_gev},
        "beam.tune": round(draw.uniform(0.1, 0.4) + 0.5 * draw.integers(2), 4),
        "beam.kicker_phase_deg": draw.uniform(0, 360),
        "beam.damping_rate_per_turn": -min(4 * rate, taken / 3) if number % 3 == 2 else rate,
        "beam.kick_mm": kick_mm,
        "detector.offset_mm": draw.choice([-1, 1]) * draw.uniform(0.2, 0.6),
        "detector.noise_mv": 10 ** draw.uniform(-0.3, 0.9),
        "link": {"fiber_length_m": draw.uniform(1, 300), "bunches": 184},
        "actuator.kick_kv": kick_kv,
        "expect": {"damping_rate_per_turn": "any", "latency_ns": {"max": "any"}},
    }
    return twin.load("betatron-fir", values)


def tuned_over(scenario, tunes):
    ranged = with_controller(scenario, tune_fir(scenario).best).with_values(
        {
            "faults.tune": {"kind": "scatter", "key": "beam.tune", "value": list(tunes)},
            "training": {"algorithm": "cma", "episodes": 40},
        }
    )
    return twin.train(ranged).scenario.model_copy(update={"faults": {}})


def cost_and_residual(scenario, tunes):
    """Means over five tunes, on four episodes that neither filter was chosen on."""
    at_tunes = [scenario.with_values({"beam.tune": float(tune)}) for tune in np.linspace(*tunes, 5)]
    summaries = [twin.run(each, episode=500 + number).summary for each in at_tunes for number in range(4)]
    return [fmean(summary[key] or np.inf for summary in summaries) for key in ("cost_mm2", "residual_um")]


def poles_of_a_run(scenario):
    """In 1/s, from a least-squares fit of the true position to its past, the monitor's noise and the DAC's rounding.

    Nothing else stirs the beam, and the noise is small enough never to saturate the kicker.
    """
    calm = {"kick_mm": 0, "excitation_um": 0, "septum_shift_mm": 0, "lifetime_s": 1e9}
    gain = np.linalg.norm(scenario.controller.transfer_function()[0])
    monitor = {"offset_mm": 0, "noise_mv": 0.1 * scenario.digitiser.full_scale_mv / max(gain, 1)}
    run = twin.run(scenario.with_values({"beam": calm, "detector": monitor, "episode.steps": 20_000}))
    assert run.summary["actuator_saturations"] == run.summary["adc_saturations"] == 0
    position = run.series["position_mm"][run.turn].astype(float)
    noise = run.sample.ravel() * 2048 * mm_per_code(Trial(scenario)) - position
    codes = run.action.ravel().astype(float) * 2**15
    rounding = np.floor(codes + 0.5) - codes
    order = scenario.controller.taps + 24
    past = [sliding_window_view(each[:-1], order)[:, ::-1] for each in (position, noise, rounding)]
    recursion = np.linalg.lstsq(np.hstack(past), position[order:])[0][:order]
    return np.log(np.roots([1, *-recursion]) + 0j) / scenario.machine.turn_s


def pole_errors(found):
    """The largest relative errors of rate and of frequency, among the three slowest oscillations."""
    seen, predicted = poles_of_a_run(found.scenario), found.poles()
    predicted = predicted[predicted.imag > 0][:3]
    nearest = seen[np.abs(predicted[:, None] - seen).argmin(axis=1)]
    return np.abs(predicted.real / nearest.real - 1).max(), np.abs(predicted.imag / nearest.imag - 1).max()


def surveyed(scenario):
    tunes = (scenario.beam.tune - TUNE_RANGE, scenario.beam.tune + TUNE_RANGE)
    found = design(scenario, {"beam.tune": tunes})
    # The design may have moved the DAC's frame, and its rival gets the same steady delay.
    rival = tuned_over(scenario.model_copy(update={"actuator": found.scenario.actuator}), tunes)
    ratios = np.divide(*(cost_and_residual(each, tunes) for each in (found.scenario, rival)))
    return Result(found.verdict, *ratios, *pole_errors(found))


def main(rings=10, seed=0):
    print("ring verdict  cost  residual  error of the pole's rate and frequency")
    results = []
    for number in range(rings):
        results.append(each := surveyed(random_ring(number, seed)))
        ratios = f"{each.cost_ratio:6.3f} {each.residual_ratio:6.3f}"
        print(
            f"{number:4} {each.verdict:6} {ratios} {each.rate_error:10.2%} {each.frequency_error:10.4%}",
            flush=True,
        )
    good = [
        each.verdict == "GO" and each.wins and max(each.rate_error, each.frequency_error) <= 0.02
        for each in results
    ]
    print(f"{sum(good)} of {rings} are GO, beat the tuned filter, and ring as predicted within 2 %.")
    return all(good)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
