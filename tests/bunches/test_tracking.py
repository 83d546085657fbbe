"""The beam's physics, against plain sums and formulas."""

import numpy as np
import pytest

import twin
from twin.bunches import reference
from twin.bunches.linear import exact_modes

C, Z0, RF_HZ = 299_792_458.0, 376.730313, 499.754e6
FREE = {"controller.kind": "none"}
CAVITY = {"plane": "x", "frequency_mhz": 747.45, "q": 300, "shunt_ohm_per_m": 2e6}
LONGITUDINAL_CAVITY = {"plane": "z", "frequency_mhz": 945.23, "q": 300, "shunt_ohm": 1e4}


def ring(values):
    return twin.load("bunches", FREE | values)


def wake(cavity, time_s):
    """The transverse wake, or the longitudinal one."""
    resonance = 2e6 * np.pi * cavity["frequency_mhz"]
    decay = resonance / (2 * cavity["q"])
    ringing = np.sqrt(resonance**2 - decay**2)
    phase, envelope = ringing * time_s, np.exp(-decay * time_s)
    if cavity["plane"] == "z":
        return 2 * decay * cavity["shunt_ohm"] * envelope * (np.cos(phase) - decay / ringing * np.sin(phase))
    return cavity["shunt_ohm_per_m"] * resonance**2 / (cavity["q"] * ringing) * envelope * np.sin(phase)


def impedance(cavity, frequency_hz):
    ratio = frequency_hz / (cavity["frequency_mhz"] * 1e6)
    shunt = cavity["shunt_ohm"] if cavity["plane"] == "z" else cavity["shunt_ohm_per_m"] / ratio
    return shunt / (1 + 1j * cavity["q"] * (ratio - 1 / ratio))


@pytest.mark.parametrize("buckets", [5, 16, 37])
def test_every_position_equals_a_sum_over_all_earlier_passages(buckets):
    """With twenty more states than one vector holds, an uneven fill, and a kick to a part of it."""
    cavities = [CAVITY | {"frequency_mhz": 600 + 31.7 * number} for number in range(10)]
    charges, turns = np.random.default_rng(0).random(buckets - 1), 60
    values = {"machine.harmonic_number": buckets, "beam.fill": charges.tolist(), "beam.resonators": cavities}
    kick = {"beam.x.start_um": 0, "beam.x.kick_mm": 1, "beam.x.kick_turn": 3, "beam.x.kick_bunches": "1:3"}
    tracked = twin.run(ring(values | kick | {"episode.steps": turns, "beam.record_bunches": True})).series[
        "x_mm"
    ]

    age_s = np.arange(1, turns * buckets) / RF_HZ
    wall = buckets * C / RF_HZ / (np.pi * 0.016**3) * np.sqrt(Z0 * C * 7.3e-7 / (np.pi * age_s))
    whole = 10 / 0.5e9 * (wall + sum(wake(each, age_s) for each in cavities))
    coulombs = np.append(charges, 0) / charges.sum() * 0.15 * buckets / RF_HZ
    state, sources, expected = np.zeros(buckets, complex), [], []
    for turn in range(turns):
        state[1:3] += turn == 3
        expected.append(state.real.copy())
        for bucket in range(buckets):
            state[bucket] += 1j * np.dot(whole[: len(sources)], sources[::-1]) * (coulombs[bucket] > 0)
            sources.append(coulombs[bucket] * state[bucket].real)
        state *= np.exp(-2j * np.pi * 6.772 - 1e-6)
    assert np.abs(np.array(expected)[-1, 3]) > 5e-5
    np.testing.assert_allclose(tracked, expected, atol=2e-5)


def test_planes_together_move_as_each_does_alone():
    values = {"episode.steps": 500, "beam.snapshot_every_turns": 1}
    cavities = {"x": [CAVITY], "y": [], "z": [LONGITUDINAL_CAVITY]}
    everything = {"beam.planes": ["z", "X", "y"], "beam.resonators": [CAVITY, LONGITUDINAL_CAVITY]}
    together = twin.run(ring(values | everything))
    for row, (plane, own) in enumerate(cavities.items()):
        alone = twin.run(ring(values | {"beam.planes": [plane], "beam.resonators": own}))
        np.testing.assert_array_equal(
            together.record.outcome["snapshot_mm"][:, row], alone.record.outcome["snapshot_mm"][:, 0]
        )


def test_a_negative_momentum_compaction_swaps_the_grown_and_the_damped_mode():
    scenario = reference.coupled_bunch_scenario(reference.reference_cases()["longitudinal-hom"])
    scenario = scenario.with_values({"beam.z.damping_rate_per_turn": 0})
    positive = exact_modes(scenario)
    plane = twin.run(scenario.with_values({"machine.momentum_compaction": -0.008})).summary["planes"]["z"]
    assert plane["fastest_mode"] == positive.growth_per_turn.argmin() == 184 - 164
    assert plane["growth_per_s"] == pytest.approx(plane["exact_growth_per_s"], rel=0.01)
    assert plane["growth_per_s"] > 100


def test_the_filter_damps_with_either_sign_of_momentum_compaction():
    plane = twin.run(
        twin.load(
            "bunches-longitudinal", {"machine.momentum_compaction": -0.008, "beam.z.damping_rate_per_turn": 0}
        )
    ).summary["planes"]["z"]
    assert plane["free_growth_per_s"] > 0 > plane["growth_per_s"]
    assert plane["growth_per_s"] == pytest.approx(plane["exact_growth_per_s"], rel=0.1)


@pytest.mark.parametrize(
    "cavity", [CAVITY, CAVITY | {"q": 2000}, LONGITUDINAL_CAVITY], ids=["x", "x for long", "z"]
)
@pytest.mark.parametrize("form", ["wake", "impedance"])
def test_a_table_acts_as_the_cavity_that_it_came_from(cavity, form, tmp_path):
    path, per_m = tmp_path / "table.csv", "/m" * (cavity["plane"] == "x")
    if form == "wake":
        # Samples close beside each bucket give the slope in z.
        buckets = np.arange(round(4 * cavity["q"]))
        time_s = (buckets[:, None] + [0, 0.002, 0.998]).ravel() / RF_HZ
        columns, header = [time_s, wake(cavity, time_s)], f"time (s),wake (V/C{per_m})"
    else:
        near = cavity["frequency_mhz"] * 1e6 * (1 + np.sinh(np.linspace(-1, 1, 4001) * 8) / 1500)
        frequency_hz = np.concatenate([near, np.geomspace(near[-1] * 1.01, 2e10, 200)])
        ohms = impedance(cavity, frequency_hz)
        columns, header = (
            [frequency_hz, ohms.real, ohms.imag],
            f"frequency (Hz),real (ohm{per_m}),imaginary (ohm{per_m})",
        )
    np.savetxt(path, np.transpose(columns), delimiter=",", header=header, comments="")
    plane = cavity["plane"]
    values = {"beam.planes": [plane], "beam.wall": "none", "beam.fill": "0:150", "beam.total_current_ma": 20}
    direct = twin.run(ring(values | {"beam.resonators": [cavity]})).summary["planes"][plane]
    tabulated = twin.run(ring(values | {"beam.tables": [{"plane": plane, "file": str(path)}]})).summary[
        "planes"
    ][plane]
    assert tabulated["fastest_mode"] == direct["fastest_mode"]
    assert tabulated["growth_per_s"] == pytest.approx(direct["growth_per_s"], rel=0.01)
    assert tabulated["growth_per_s"] == pytest.approx(tabulated["exact_growth_per_s"], rel=0.002)


def test_a_long_uneven_fill_grows_as_its_exact_rate_says():
    values = {"machine.harmonic_number": 936, "machine.energy_gev": 3, "beam.fill": "0:700@1>0.6 800@3"}
    plane = twin.run(ring(values)).summary["planes"]["x"]
    assert plane["fastest_mode"] == 935
    assert plane["growth_per_s"] == pytest.approx(plane["exact_growth_per_s"], rel=0.002)


def test_only_the_bunches_that_reach_the_aperture_are_lost():
    kick = {"beam.x.kick_mm": 16, "beam.x.kick_turn": 20, "beam.x.kick_bunches": "10:14 99"}
    run = twin.run(ring(kick | {"episode.steps": 100, "beam.record_bunches": True}))
    assert [run.summary[key] for key in ("bunches_lost", "lost_buckets", "beam_lost_turn")] == [
        5,
        "10:14 99",
        20,
    ]
    assert not run.series["x_mm"][21:, 10:14].any()
    assert run.series["x_mm"][21:, 14].all()


def test_a_lost_bunch_leaves_the_others_as_if_it_had_never_been():
    """In z its steady wake had shifted their tunes."""
    values = {
        "beam.planes": ["z"],
        "beam.resonators": [LONGITUDINAL_CAVITY | {"q": 30, "shunt_ohm": 1e3}],
        "episode.steps": 3000,
    }
    values |= {"beam.z.start_mode": 3}
    lost = ring(values | {"beam.z.kick_mm": 500, "beam.z.kick_bunches": "0:92"})
    absent = ring(values | {"beam.fill": "92:184", "beam.total_current_ma": 75})
    one, other = (twin.run(each).record.outcome["snapshot_mm"][1:] for each in (lost, absent))
    np.testing.assert_allclose(one, other, atol=2e-3)


def test_random_kicks_build_up_to_what_the_damping_allows():
    values = {"beam.wall": "none", "beam.x.excitation_um": 2, "beam.x.damping_rate_per_turn": 0.01}
    assert twin.run(ring(values)).summary["planes"]["x"]["residual_um"] == pytest.approx(
        2 / 0.04**0.5, rel=0.02
    )


def test_bunches_of_particles_without_a_spread_couple_as_rigid_ones_do():
    values = {"beam.fill": "0:184:8", "episode.steps": 1500}
    rigid, spread = (
        twin.run(ring(values | more)).summary["planes"]["x"] for more in ({}, {"beam.particles": 32})
    )
    assert spread["growth_per_s"] == pytest.approx(rigid["growth_per_s"], rel=1e-3)


def test_a_spread_of_tunes_holds_a_weakly_unstable_ring():
    values = {"beam.fill": "0:184:46", "beam.total_current_ma": 5, "episode.steps": 8000}
    spread = {"beam.particles": 1024, "beam.x.emittance_nm": 1, "beam.x.detuning_per_um": 0.5}
    rigid, held = (twin.run(ring(values | more)).summary["planes"]["x"] for more in ({}, spread))
    assert rigid["residual_um"] > 70 > 10 > held["residual_um"]


def test_the_watched_mode_has_the_amplitude_and_tune_that_it_was_given():
    watch = {"plane": "x", "modes": [7, 8], "turns_each": 50}
    values = {"beam.wall": "none", "beam.x.start_mode": 7, "beam.watch": watch, "episode.steps": 100}
    mode = twin.run(ring(values)).series["mode_mm"] @ [1, 1j]
    np.testing.assert_allclose(mode[:50], 0.1 * np.exp(-2j * np.pi * 0.772 * np.arange(50)), atol=1e-5)
    assert np.abs(mode[50:]).max() < 1e-6


def test_modes_that_start_close_above_the_noise_get_no_rate():
    """Among hundreds of them, some fall several times too fast by chance."""
    values = {"machine.harmonic_number": 1248, "beam.x.tune": 9.63, "beam.total_current_ma": 6.8}
    plane = twin.run(twin.load("bunches", values)).summary["planes"]["x"]
    assert plane["residual_um"] > 30 and plane["exact_growth_per_s"] < 0 and plane["growth_per_s"] is None
