"""Mode scans, and fits of a wall and resonators to twins whose impedance is hidden."""

import numpy as np
from measuring import Row, best_seconds, command_seconds

import twin
from twin.bunches.linear import exact_modes
from twin.bunches.modes.recorded import BunchRecord, analyse
from twin.bunches.modes.tracked import scan_modes
from twin.fitting.bunches import BunchesMatch

DIAMOND = {
    "machine.harmonic_number": 936,
    "machine.rf_frequency_mhz": 499.682,
    "machine.energy_gev": 3,
    "beam.total_current_ma": 300,
    "beam.x.tune": 13.277,
    "beam.x.damping_rate_per_turn": 1.7e-4,
    "beam.wall.radius_mm": 13.5,
    "controller.damping_rate_per_turn": 0.01,
}
HIDDEN_TWINS = 20


def hidden_ring(seed: int, gap: bool) -> tuple[dict, dict]:
    """What a fit is told of a random ring, and its impedance. The resonator is within its width of a line."""
    uniform = np.random.default_rng(seed).uniform
    buckets, tune, quality = (
        int(uniform(100, 400)),
        uniform(0.1, 0.4) + 0.5 * (seed % 2),
        10 ** uniform(2, 3.7),
    )
    known = {"machine.harmonic_number": buckets, "machine.energy_gev": buckets / 200, "beam.x.tune": tune}
    known |= {"controller.kind": "none"} | ({"beam.fill": f"0:{int(0.9 * buckets)}"} if gap else {})
    line_mhz = (int(uniform(1.1, 1.9) * buckets) - tune) * 499.754 / buckets
    resonator = {"plane": "x", "frequency_mhz": line_mhz * (1 + uniform(-0.5, 0.5) / quality), "q": quality}
    resonator["shunt_ohm_per_m"] = uniform(0.5e6, 2e6)
    hidden = {"beam.wall.radius_mm": uniform(12, 22), "beam.resonators": [resonator]}
    return known, hidden | {"beam.x.damping_rate_per_turn": uniform(0, 4e-4)}


def digitised(scenario) -> BunchRecord:
    """All bunches for 1,500 turns, through noise of a tenth of their first amplitude."""
    positions = twin.run(scenario.with_values({"beam.record_bunches": True, "episode.steps": 1500})).series[
        "x_mm"
    ]
    noisy = positions + np.random.default_rng(0).normal(0, 0.01, positions.shape)
    fill = scenario.beam.currents_ma(positions.shape[1])
    return BunchRecord(
        noisy.astype(np.float32), plane="x", tune=scenario.beam.x.tune, feedback_off=(50, 1500), fill=fill
    )


def errors(seed: int, gap: bool, recorded: bool) -> list[float]:
    """Relative, of the wall's strength, the shunt impedance and Q."""
    known, hidden = hidden_ring(seed, gap)
    truth, match = twin.load("bunches", known | hidden), BunchesMatch("bunches", known)
    match.take_scan(analyse(digitised(truth)) if recorded else scan_modes(truth))
    found, (wanted,) = match.scenario.beam, truth.beam.resonators
    if found.wall == "none" or not found.resonators:
        return [1.0] * 3
    ours = found.resonators[0]
    wall = (truth.beam.wall.radius_mm / found.wall.radius_mm) ** 3
    return [
        abs(ratio - 1) for ratio in (wall, ours.shunt_ohm_per_m / wanted.shunt_ohm_per_m, ours.q / wanted.q)
    ]


def measure() -> list[Row]:
    words = [word for key, value in DIAMOND.items() for word in ("--set", f"{key}={value}")]
    ring = twin.load("bunches", DIAMOND)
    tracked, exact = scan_modes(ring).planes["x"].free, exact_modes(ring, feedback=False)
    record = digitised(ring)
    rows = [
        Row(
            "`twin modes`, 936 modes with and without feedback, wall time",
            command_seconds("modes", "bunches", *words),
            "s",
            at_most=30,
        ),
        Row(
            "The same with a gap in the fill, mode by mode",
            command_seconds("modes", "bunches", *words, "--set", "beam.fill=0:900", repeats=1),
            "s",
            at_most=30,
        ),
        Row(
            "Its largest departure from the exact rates, over the fastest rate",
            100 * abs(tracked.growth_per_turn - exact.growth_per_turn).max() / exact.growth_per_turn.max(),
            "%",
            at_most=1,
        ),
        Row(
            "All modes of a record of 936 bunches and 1,500 turns",
            best_seconds(lambda: analyse(record), 2),
            "s",
        ),
    ]
    for label, gap, recorded in (
        ("scans", False, False),
        ("noisy records", False, True),
        ("scans with a gap", True, False),
    ):
        worst = np.array([errors(seed, gap, recorded) for seed in range(HIDDEN_TWINS)])
        for name, values in zip(("wall", "shunt impedance", "Q"), worst.T, strict=True):
            rows.append(
                Row(
                    f"Hidden twins, from {label}: {name} within 5 %",
                    (values < 0.05).sum(),
                    f"of {HIDDEN_TWINS}",
                )
            )
    return rows
