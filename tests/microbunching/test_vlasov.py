"""The solver against analytic results, which share no code with it."""

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy.integrate import quad

from twin.bursting.signals import spectrum
from twin.bursting.threshold import threshold_a
from twin.models.errors import InputError, SimulationError
from twin.models.vlasov.bunch import Physics, Station, coast, make_bunch, wake_and_spectra
from twin.models.vlasov.grid import PhaseSpaceGrid
from twin.models.vlasov.impedance import FreeSpace, ParallelPlates, TabulatedImpedance
from twin.models.vlasov.ring import LongitudinalRing
from twin.models.vlasov.warm_up import grid_for, warm_up

TURNS_PER_S = 2.716e6
RING = LongitudinalRing(1.3e9, 4.7e-4, 766e3, 184 * TURNS_PER_S, TURNS_PER_S, 6300, 10.4e-3, 5.559, 0.032)
PLATES = ParallelPlates(5.559, 0.032)
STABLE = Physics(RING, 0.1e-3, PLATES)


def turns(milliseconds):
    return round(milliseconds * 1e-3 * TURNS_PER_S)


def bunch_of(physics, settling_ms=0.0, spread=None, resolution="standard"):
    return warm_up(physics, resolution, settling_ms * 1e-3, spread).bunch.copy()


def test_natural_units_are_the_textbook_ones():
    assert RING.loss_per_turn_v == pytest.approx(88.46e3 * 1.3**4 / 5.559, rel=1e-3)
    compaction = 3.12e-4
    assert RING.bunch_length_s == pytest.approx(compaction * 4.7e-4 / (2 * math.pi * 6300), rel=5e-3, abs=0)


@pytest.mark.parametrize("linear_rf", [True, False])
@pytest.mark.parametrize("spread", [0.5, 2.0])
def test_at_zero_current_the_bunch_settles_to_its_natural_size(spread, linear_rf):
    history = coast(
        bunch_of(Physics(RING, 0, PLATES, linear_rf=linear_rf), spread=spread), turns(45), every=100
    )
    # The variance relaxes at twice the amplitude's rate.
    time_s = np.arange(1, len(history.spread) + 1) * 100 / TURNS_PER_S
    expected = np.sqrt(1 + (spread**2 - 1) * np.exp(-2 * time_s / RING.damping_time_s))
    assert history.spread == pytest.approx(expected, rel=8e-3)
    assert history.length[-1] == pytest.approx(1, abs=2e-3)
    assert history.spread[-1] == pytest.approx(1, abs=2e-3)
    assert abs(history.position[-1]) < 2e-3


def test_the_start_is_an_equilibrium():
    history = coast(bunch_of(STABLE), turns(20), every=50)
    assert history.length[0] > 1.1
    assert np.ptp(history.length) < 2e-3


def test_charge_is_conserved_while_the_bunch_bursts():
    bunch = bunch_of(replace(STABLE, current_a=0.2e-3), 10)
    assert coast(bunch, turns(100), every=100).power_w.std() > 0.005
    assert bunch.phase_space.sum(dtype=float) == pytest.approx(1, abs=2e-5)


def test_a_gaussian_radiates_what_the_integral_over_frequency_says():
    def integrand(hertz):
        form = math.exp(-((2 * math.pi * hertz * RING.bunch_length_s) ** 2))
        return (
            306.3
            * (hertz * 2 * math.pi * 5.559 / 299792458) ** (1 / 3)
            * form
            * -math.expm1(-((hertz / 23e9) ** 2))
        )

    weak = Physics(RING, 1e-9, FreeSpace(5.559), band_hz=(50e9, 75e9))
    history = coast(bunch_of(weak), 100, every=100)
    for power_w, band in ((history.power_w, (0, 5e11)), (history.band_power_w, weak.band_hz)):
        assert power_w[0] / 1e-18 == pytest.approx(2 / TURNS_PER_S * quad(integrand, *band)[0], rel=6e-3)


def test_plates_shield_long_waves_and_not_short_ones():
    frequency_hz = np.array([0, 10e9, 1.5e12, 1e14])
    plates, free = PLATES(frequency_hz), FreeSpace(5.559)(frequency_hz)
    assert plates[0] == 0 and abs(plates[1].real) < 1e-6
    assert plates[2:] == pytest.approx(free[2:], rel=2e-3)


@pytest.mark.parametrize(("quality", "centre_hz"), [(1, 40e9), (3000, 10.1e9)])
def test_a_tabulated_resonator_takes_the_energy_that_its_wake_does(quality, centre_hz):
    """The wake counts half at zero distance, and a sharp resonance lies between the solver's own frequencies."""
    resistance, centre = 2e3 * quality, 2 * math.pi * centre_hz
    frequency_hz = np.geomspace(1e7, 5e12, 400_000)
    ratio = 2 * math.pi * frequency_hz / centre
    table = TabulatedImpedance(frequency_hz, resistance / (1 + 1j * quality * (ratio - 1 / ratio)))
    decay = centre / (2 * quality)
    ringing = math.sqrt(centre**2 - decay**2)

    def wake_times_overlap(picoseconds):
        t, sigma = picoseconds * 1e-12, RING.bunch_length_s
        shape = math.exp(-decay * t) * (math.cos(ringing * t) - decay / ringing * math.sin(ringing * t))
        return (
            2
            * decay
            * resistance
            * shape
            * math.exp(-(t**2) / (4 * sigma**2))
            / (2 * math.sqrt(math.pi) * sigma)
        )

    current_a = 2e-6
    loss_v = current_a / TURNS_PER_S * quad(wake_times_overlap, 0, 60)[0] * 1e-12
    position = coast(bunch_of(Physics(RING, current_a, None, table), 5), turns(5), every=20).position.mean()
    assert position * RING.rf_phase_per_sigma * RING.focusing_voltage_v == pytest.approx(loss_v, rel=5e-3)


def test_a_tabulated_wake_acts_only_behind_its_source():
    frequency_hz = np.linspace(1e8, 5e12, 50_000)
    table = TabulatedImpedance(frequency_hz, 1e3 / (1 + 1j * (frequency_hz / 4e10 - 4e10 / frequency_hz)))
    physics = Physics(RING, 1e-5, None, table)
    grid = grid_for(physics, "standard")
    wake, cells = wake_and_spectra(physics, grid)[0], grid.widest_cells
    behind, ahead = wake[: cells - 3], wake[cells + 4 :]
    assert np.abs(ahead).max() < 0.1 * np.abs(behind).max()


def test_the_grid_makes_room_for_what_a_table_does_to_the_bunch():
    frequency_hz = np.linspace(1e9, 3e11, 300)
    resonator = TabulatedImpedance(frequency_hz, 2e4 / (1 + 1j * (frequency_hz / 6e10 - 6e10 / frequency_hz)))
    physics = Physics(RING, 0.12e-3, None, resonator)
    with pytest.raises(SimulationError, match="outgrew"):
        coast(make_bunch(physics, grid_for(physics, "realtime")), turns(15), every=100)
    assert coast(bunch_of(physics, 15, None, "realtime"), turns(10), every=100).spread.mean() > 1.3


def test_free_space_threshold_is_that_of_bane_cai_and_stupakov():
    expected_a = RING.scaling_law_threshold_a(0)
    assert threshold_a(Physics(RING, expected_a, FreeSpace(5.559)), tolerance=0.01) == pytest.approx(
        expected_a, rel=0.1
    )


def modulated(bunch, frequency_hz, amplitude_v, milliseconds):
    drive = amplitude_v * np.sin(2 * np.pi * frequency_hz * np.arange(turns(milliseconds)) / TURNS_PER_S)
    history = coast(bunch, len(drive), drive, every=8)
    return type(history)(*(each[len(each) // 2 :] for each in history))


def amplitude(series, frequency_hz):
    return spectrum(series, 8 / TURNS_PER_S, padding=8).between(0.9 * frequency_hz, 1.1 * frequency_hz).peak


def test_slow_modulation_follows_the_equilibriums_change_with_voltage():
    def equilibrium_w(factor):
        # At a fixed momentum compaction the synchrotron frequency goes with the root of the voltage.
        voltage_v = math.hypot(RING.focusing_voltage_v * factor, RING.loss_per_turn_v)
        ring = replace(RING, rf_voltage_v=voltage_v, synchrotron_hz=6300 * factor**0.5)
        return warm_up(replace(STABLE, ring=ring), "standard", 0.0).power_w

    expected = math.log(equilibrium_w(1.01) / equilibrium_w(0.99)) / math.log(1.01 / 0.99)
    power_w = modulated(bunch_of(STABLE), 5, 0.01 * RING.focusing_voltage_v, 400).power_w
    assert np.ptp(power_w) / power_w.mean() / 0.02 == pytest.approx(expected, rel=0.04)


def test_the_resonance_lies_near_twice_the_synchrotron_frequency():
    drive = np.random.default_rng(0).normal(0, 2e3, turns(100))
    power_w = coast(bunch_of(STABLE), len(drive), drive, every=8).power_w
    lines = spectrum(power_w, 8 / TURNS_PER_S, 0.01)
    assert lines.between(100, 40e3).peak_hz == pytest.approx(2 * 6300, rel=0.1)
    assert lines.peak > 30 * lines.between(200, 1000).peak


@pytest.mark.parametrize("degrees", [0, 3, -10])
def test_amplitude_modulation_moves_the_bunch_only_off_the_zero_crossing(degrees):
    physics = Physics(RING, 0, None, station=Station(383e3, math.radians(degrees)))
    position = modulated(bunch_of(physics), 1500, 5e3, 20).position
    push = 5e3 * abs(math.sin(math.radians(degrees))) / (RING.focusing_voltage_v * RING.rf_phase_per_sigma)
    assert amplitude(position, 1500) == pytest.approx(push / (1 - (1500 / 6300) ** 2), rel=0.02, abs=1e-5)


def test_the_window_widens_with_the_bunch_and_narrows_again():
    bunch = bunch_of(Physics(RING, 0, None))
    narrow = bunch.state.margin
    # A small step of the voltage in every quarter period pumps the quadrupole mode.
    drive = 15e3 * np.sin(4 * np.pi * 6300 * np.arange(turns(3.2)) / TURNS_PER_S)
    assert coast(bunch, len(drive), drive, every=8).length.max() > 1.5
    assert bunch.state.margin < narrow
    assert coast(bunch, turns(70), every=100).length[-1] == pytest.approx(1, abs=2e-3)
    assert bunch.state.margin == narrow


def test_a_bunch_that_outgrows_every_window_is_an_error():
    with pytest.raises(SimulationError, match=r"outgrew|as fine as"):
        modulated(bunch_of(STABLE), 12.4e3, 100e3, 20)


def test_structures_as_fine_as_the_cells_are_an_error():
    bunch = make_bunch(replace(STABLE, current_a=1e-3), PhaseSpaceGrid(32, 10.0, 4, 1, 0), 1.8)
    with pytest.raises(SimulationError, match="as fine as the grid"):
        coast(bunch, turns(30), every=100)


def test_an_absurd_current_is_refused_at_once():
    with pytest.raises(InputError, match=r"beam.current_ma = 900.*threshold is near 0.115 mA"):
        bunch_of(replace(STABLE, current_a=0.9))


def test_rounding_over_a_long_damping_time_does_not_pass_for_a_leak():
    bunch = bunch_of(Physics(replace(RING, synchrotron_hz=35.7e3, damping_time_s=0.18), 0, None))
    assert coast(bunch, turns(100), every=1000).length[-1] == pytest.approx(1, abs=5e-3)
    assert bunch.state.margin == bunch.state.widest_margin


def test_a_fast_synchrotron_oscillation_takes_several_steps_a_turn():
    ring = replace(RING, synchrotron_hz=100e3, damping_time_s=0.3e-3)
    bunch = bunch_of(Physics(ring, 0, None), spread=1.4)
    assert bunch.state.steps_per_turn > 1
    assert coast(bunch, turns(1.5), every=10).length[-1] == pytest.approx(1, abs=3e-3)


@pytest.mark.parametrize(
    "change",
    [
        {"rf_voltage_v": 1400e3, "synchrotron_hz": 9000},
        {"gap_m": 0.022},
        {"gap_m": 0.045},
        {"synchrotron_hz": 7.7e3},
    ],
)
def test_standard_agrees_with_fine_on_other_rings(change):
    ring = replace(RING, **change)
    start = Physics(
        ring, 1.13 * ring.scaling_law_threshold_a(ring.shielding), ParallelPlates(5.559, ring.gap_m)
    )
    above = replace(start, current_a=1.05 * threshold_a(start, tolerance=0.01))
    standard, fine = (
        coast(bunch_of(above, 30, None, each), turns(15), every=10) for each in ("standard", "fine")
    )
    assert fine.power_w.std() > 1e-3 * fine.power_w.mean()
    assert standard.length.mean() == pytest.approx(fine.length.mean(), rel=5e-3)
    assert standard.spread.mean() == pytest.approx(fine.spread.mean(), rel=5e-3)
    assert standard.power_w.mean() == pytest.approx(fine.power_w.mean(), rel=0.02)
    assert standard.power_w.std() == pytest.approx(fine.power_w.std(), rel=0.12)
