"""The whole ring, on one core and with all timing"""

import math
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
from measuring import Row, best_seconds
from peers_bunches import pyat_with_a_cavity_mode, xsuite_with_a_wall

import twin
from twin.learning.tasks import without_noise
from twin.models.network import Dense, Network
from twin.models.numba_internals import has_cpu_feature
from twin.models.part import Setup

UNIT = "M passages/s"
X_MODE = {"plane": "x", "frequency_mhz": 747.45, "q": 4000, "shunt_ohm_per_m": 1e5}
Z_MODE = {"plane": "z", "frequency_mhz": 945.23, "q": 1e4, "shunt_ohm": 1e4}


def ring_of(buckets, changes=None, scenario="bunches"):
    """The bundled ring with another length, a cavity mode, and a current that the feedback holds."""
    values = {"machine.harmonic_number": buckets, "beam.total_current_ma": 150 * (184 / buckets) ** 1.5}
    return twin.load(scenario, values | {"beam.resonators": [X_MODE]} | (changes or {}))


def seconds_on_one_core(scenario, policy=None):
    with patch("numba.config.NUMBA_NUM_THREADS", 1):
        return best_seconds(lambda: twin.run(scenario, policy=policy), repeats=7)


def millions_a_second(scenario, passages=1.5e8, policy=None):
    """Passages of bunches, or of particles, in the best of seven runs. No bunch may be lost."""
    per_turn = scenario.machine.harmonic_number * scenario.beam.particles
    scenario = scenario.with_values({"episode.steps": round(passages / per_turn)})
    assert twin.run(scenario, policy=policy).record.outcome["beam_lost_turn"] is None
    return passages / seconds_on_one_core(scenario, policy) / 1e6


def rates_with_a_table(*sizes):
    """The cavity mode as a table of its wake, which reaches over more than three turns of each ring."""
    time_s = np.arange(4 * max(sizes)) / ring_of(184).machine.rf_frequency_mhz * 1e-6
    resonance = 2e6 * math.pi * X_MODE["frequency_mhz"]
    envelope = np.exp(-resonance * time_s / (2 * X_MODE["q"]))
    wake = X_MODE["shunt_ohm_per_m"] * resonance / X_MODE["q"] * envelope * np.sin(resonance * time_s)
    with TemporaryDirectory() as folder:
        path = Path(folder, "wake.csv")
        np.savetxt(path, np.c_[time_s, wake], delimiter=",", header="time (s),wake (V/C/m)", comments="")
        table = {"beam.resonators": [], "beam.tables": [{"plane": "x", "file": str(path)}]}
        return {buckets: millions_a_second(ring_of(buckets, table), 3e7) for buckets in sizes}


def filter_as_a_network(scenario):
    """An 8-16-1 network that damps, without a training."""
    filtered = scenario.with_values({"controller.kind": "bunch-fir", "controller.taps": 8})
    delay = twin.run(scenario.with_values({"episode.steps": 20})).summary["delay_turns"]
    filtered = filtered.with_values({"controller.delay_turns": delay})
    taps = filtered.controller.registers("x", Setup(filtered)).taps_across_turns()
    signs = np.float32([[1, -1] * 8])
    hidden = Dense((signs.T * taps).astype("f4"), np.zeros(16, "f4"), "relu")
    return without_noise(Network((hidden, Dense(signs / 8, np.zeros(1, "f4")))))


def measure():
    wide = has_cpu_feature("avx512f")
    share = 1 if wide else 0.6
    rates = {buckets: millions_a_second(ring_of(buckets)) for buckets in (184, 416, 936, 5120)}
    rows = [
        Row(f"One plane with a wall, a cavity mode and 16 taps, {buckets:,} bunches", rate, UNIT, 500 * share)
        for buckets, rate in rates.items()
    ]
    rows += [
        Row(f"The same with the cavity mode as a table, {buckets:,} bunches", rate, UNIT)
        for buckets, rate in rates_with_a_table(184, 5120).items()
    ]
    network = ring_of(936, {"beam.x.start_um": 100}, "bunches-network")
    particles = {
        "beam.particles": 256,
        "beam.x.chromaticity": 2,
        "beam.x.emittance_nm": 10,
        "beam.x.detuning_per_um": 0.01,
    }
    planes = {
        "beam.planes": ["x", "y", "z"],
        "beam.resonators": [X_MODE, Z_MODE],
        "controller.z.damping_rate_per_turn": 1e-3,
    }
    longitudinal = ring_of(936, planes | {"beam.planes": ["z"], "beam.resonators": [Z_MODE]})
    overflowing = ring_of(936, {"link.lane_rate_gbps": 8, "beam.x.damping_rate_per_turn": 0.01})
    single = twin.load(
        "betatron", {"link.lane_rate_gbps": 8, "episode.steps": 10**6, "controller.noise_sigma": 0.3}
    )
    twin.run(single)
    return [
        *rows,
        Row(
            "The dearest bunch over the cheapest, of these",
            max(rates.values()) / min(rates.values()),
            "x",
            None,
            1.5,
        ),
        Row("Three planes, 936 bunches", millions_a_second(ring_of(936, planes), 5e7), UNIT),
        Row(
            "A shared 8-16-1 network, 936 bunches",
            millions_a_second(network, 1e8, filter_as_a_network(network)),
            UNIT,
            300 if wide else 130,
        ),
        Row(
            "256 particles in each of 184 bunches",
            millions_a_second(ring_of(184, particles), 5e8),
            UNIT,
            1000 * share,
        ),
        Row("936 bunches on a link that overflows", millions_a_second(overflowing, 1e8), UNIT, 500 * share),
        Row(
            "The single bunch's loop on a link that overflows, against the accelerator",
            10**6 * single.machine.turn_s / seconds_on_one_core(single),
            "x",
            1,
        ),
        Row(
            "Against Xsuite's fastest set-up with a wall, 936 bunches",
            rates[936] * 1e6 / 936 / xsuite_with_a_wall(936),
            "x",
            math.floor(1000 * share),
        ),
        Row(
            "Against pyAT with one longitudinal cavity mode, 936 bunches",
            millions_a_second(longitudinal) * 1e6 / 936 / pyat_with_a_cavity_mode(936),
            "x",
            math.floor(40 * share),
        ),
    ]
