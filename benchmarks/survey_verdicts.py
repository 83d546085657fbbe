"""The verdict on random linear loops, against poles that are computed without the twin's transfer function.

    python benchmarks/survey_verdicts.py [LOOPS] [SEED]

Each loop is judged twice: as a FIR filter, which the check judges by its poles, and as the same filter in disguise,
which it can only judge by runs, as it does a network or HDL.
"""

import math
import sys
from collections import Counter
from collections.abc import Iterator

import numpy as np

import twin
from twin.controllers.fir import FirFilter
from twin.extending import Block, Setup, register
from twin.results.trial import Trial
from twin.scenario import Scenario
from twin.studies.margins import margins

RINGS = ((499.754, 184), (352.2, 416), (499.65, 400), (352.37, 992), (500.0, 240))


@register("controller", "disguised_fir")
class DisguisedFir(FirFilter):
    def build(self, setup: Setup) -> list[Block]:
        return super().build(setup)


def random_loops(count: int, seed: int) -> Iterator[Scenario]:
    """Rings, tunes, delays and filters at random, with gains and natural rates of either sign."""
    for number in range(count):
        draw = np.random.default_rng([seed, number])
        rf_mhz, buckets = RINGS[draw.integers(len(RINGS))]
        tune, length = draw.uniform(0.06, 0.44) + 0.5 * draw.integers(2), int(draw.integers(3, 17))
        values = {
            "seed": number,
            "machine": {
                "rf_frequency_mhz": rf_mhz,
                "harmonic_number": buckets,
                "energy_gev": draw.uniform(0.5, 3),
            },
            "beam.tune": tune,
            "beam.kicker_phase_deg": draw.uniform(0, 360),
            "beam.damping_rate_per_turn": draw.choice([-1, 1]) * 10 ** draw.uniform(-4.5, -2.3),
            "beam.kick_mm": 10 ** draw.uniform(-1, 0.3),
            "link": {"fiber_length_m": draw.uniform(1, 400), "bunches": 184},
            "controller.length": length,
            "controller.frequency": length * (tune + draw.normal(0, 0.01)),
            "controller.phase_deg": draw.uniform(0, 360),
            "controller.gain": draw.choice([-1, 1]) * 10 ** draw.uniform(-1.5, 1.2),
            "actuator.kick_kv": 10 ** draw.uniform(0, 1),
            "expect": {"damping_rate_per_turn": "any", "latency_ns": {"max": "any"}},
        }
        yield twin.load("betatron-fir", values)


def slowest_rate(scenario: Scenario, latency_ns: float, gain_db: float = 0.0) -> float:
    """Per turn, from the eigenvalues of the one-turn map of position, angle, converter, amplifier and samples."""
    v = Trial(scenario).values
    turn_ns = 1e3 * v["machine.harmonic_number"] / v["machine.rf_frequency_mhz"]
    arrival_ns = latency_ns + v["actuator.cable_delay_ns"]
    delay = math.floor(arrival_ns / turn_ns) + 1
    taps = np.arange(v["controller.length"])
    taps = np.sin(
        2 * np.pi * v["controller.frequency"] * taps / len(taps) + np.radians(v["controller.phase_deg"])
    )
    taps *= v["controller.gain"] * v["detector.sensitivity_mv_per_mm_ma"] / v["digitiser.full_scale_mv"]
    mm = 10 ** (gain_db / 20) * v["actuator.kick_kv"] / v["machine.energy_gev"] * 1e-3
    mm *= math.sqrt(v["beam.monitor_beta_m"] * v["beam.kicker_beta_m"])
    turn, advance = 2 * np.pi * v["beam.tune"], np.radians(v["beam.kicker_phase_deg"])
    kept = math.exp(-v["beam.damping_rate_per_turn"])

    def unsettled(age_ns: float) -> float:
        return float(2 ** (-17 * age_ns / v["actuator.settling_ns"]))

    # Each of these is a row: a quantity as a linear function of the state.
    x, angle, level, baseline, *older = np.eye(4 + delay + len(taps))
    word = taps @ np.array([x, *older])[delay - 1 : delay - 1 + len(taps)]
    drive = word + (level - word) * unsettled(delay * turn_ns - arrival_ns) - baseline
    rows = [
        kept * (x * math.cos(turn) + angle * math.sin(turn)) + mm * drive * math.sin(turn - advance),
        kept * (angle * math.cos(turn) - x * math.sin(turn)) + mm * drive * math.cos(turn - advance),
        word + (level - word) * unsettled(turn_ns),
        baseline + drive * -math.expm1(-2e-6 * np.pi * v["actuator.amplifier_cutoff_khz"] * turn_ns),
        x,
        *older[:-1],
    ]
    return -math.log(np.abs(np.linalg.eigvals(np.array(rows))).max())


def disguised(scenario: Scenario) -> Scenario:
    return scenario.with_values({"controller": scenario.values()["controller"] | {"kind": "disguised_fir"}})


def pole_margin_db(scenario: Scenario, latency_ns: float, sign: int, most_db: float) -> float:
    good, bad = (
        0.0,
        next(
            (
                size
                for size in np.arange(1, most_db + 1)
                if slowest_rate(scenario, latency_ns, sign * size) <= 0
            ),
            None,
        ),
    )
    if bad is None:
        return most_db
    for _ in range(12):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if slowest_rate(scenario, latency_ns, sign * middle) > 0 else (good, middle)
    return float(good)


def latency_range_ns(scenario: Scenario) -> tuple[float, float]:
    """A word that is late once delays all later ones, and that may happen long after the episode."""
    latency_ns = twin.run(scenario.with_values({"episode.steps": 2**17})).summary["latency_ns"]
    return latency_ns["min"], latency_ns["max"]


def is_comfortable(scenario: Scenario, run: twin.Run) -> bool:
    """Stable from half to twice the gain, clearly faster than the free beam, and left with a third of the kick."""
    values, latency_ns = Trial(scenario).values, run.summary["latency_ns"]["max"]
    rates = [slowest_rate(scenario, latency_ns, gain_db) for gain_db in (-6, 0, 6)]
    rates += [slowest_rate(scenario, each) for each in latency_range_ns(scenario)]
    faster = rates[1] > max(2 * values["beam.damping_rate_per_turn"], 5e-4)
    residual_um = run.summary["residual_um"]
    return (
        min(rates) > 0
        and faster
        and residual_um is not None
        and residual_um < 1e3 * values["beam.kick_mm"] / 3
    )


def survey(count: int, seed: int, with_margins: int) -> tuple[Counter[str], dict[str, float]]:
    """Counts of the outcomes, and the largest error of a gain margin in dB among the first stable loops."""
    counts: Counter[str] = Counter()
    errors = {f"{side} by {method}": 0.0 for method in ("poles", "runs") for side in ("below", "above")}
    for scenario in random_loops(count, seed):
        run = twin.run(scenario)
        latency_ns, natural = (
            run.summary["latency_ns"]["max"],
            scenario.values()["beam"]["damping_rate_per_turn"],
        )
        bad = slowest_rate(scenario, latency_ns) <= max(natural, 0)
        comfortable = is_comfortable(scenario, run)
        counts.update({"bad": int(bad), "comfortable": int(comfortable)})
        for method, variant in (("poles", scenario), ("runs", disguised(scenario))):
            result = twin.check(variant, advise=False)
            if result.verdict == "GO" and bad:
                counts[f"false GO by {method}"] += 1
                print(f"False GO by {method}, seed {scenario.seed}", [each.text for each in result.evidence])
            if comfortable and all(each.passed for each in result.verdicts):
                counts[f"{result.verdict} by {method} of the comfortable"] += 1
                if not result:
                    print(f"By {method}, seed {scenario.seed}: {result.headline().sentence}")
            is_sampled = comfortable and counts["comfortable"] <= with_margins and result
            if is_sampled and np.ptp(latency_range_ns(scenario)) < 1:
                found = margins(Trial(variant), only={"stable.gain_db"})["stable"]["gain_db"]
                for side, sign, most_db in (("below", -1, 40), ("above", 1, 80)):
                    error = abs(found[side] - pole_margin_db(scenario, latency_ns, sign, most_db))
                    errors[f"{side} by {method}"] = max(errors[f"{side} by {method}"], error)
    return counts, errors


if __name__ == "__main__":
    loops, first_seed = (int(word) for word in [*sys.argv[1:], *["500", "0"][len(sys.argv) - 1 :]])
    outcomes, margin_errors_db = survey(loops, first_seed, with_margins=40)
    print(dict(outcomes), "\nLargest error of a gain margin in dB:", margin_errors_db)
