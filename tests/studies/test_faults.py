"""Each fault does what it says, and the engines agree under it."""

import numpy as np
import pytest

import twin
from twin.faults.bit_errors import damage
from twin.models.network import Dense, Network
from twin.networks import write_onnx

TURN_NS = 184 / 0.499754
SHORT = {"episode.steps": 160, "beam.kick_turn": 5, "link.bunches": 8}
BURSTING = "microbunching-proportional"
QUICK = {"episode.steps": 60, "beam.settling_ms": 1, "beam.resolution": "realtime", "link.bunches": 8}
FAULTS = {
    "bit_errors": {"rate": 2e-3},
    "link_loss": {"start_turn": [20, 40], "turns": [5, 9]},
    "stall": {"start_turn": 10, "duration_us": [30, 40]},
    "clock_offset": {"clock": "fabric", "offset_ppm": [-200_000, -100_000]},
    "tune_drift": {"start_turn": 30, "turns": 50, "shift": [0.01, 0.02]},
    "saturation": {"start_turn": 30, "level": 0.1},
    "arrival_noise": {"amplitude_ps": [5, 10]},
    "weight_reload": {"step": [40, 60], "restart_us": 4},
    "scatter": {"key": "link.fiber_length_m", "value": [100, 200]},
    "parity_errors": {"rate": 0.02},
    "no_latency": {},
}


def faulty(kind, base="betatron-fir", overrides=None, **values):
    return twin.load(base, (overrides or {}) | {"faults.it": {"kind": kind, **values}})


def everything(run):
    series = {name: values.tobytes() for name, values in run.series.items()}
    return series, run.applied_fs.tolist(), run.record.recorded.tolist(), run.record.counts


@pytest.mark.parametrize("kind", FAULTS)
def test_a_fault_shows_and_the_python_engines_agree_under_it(kind):
    base, overrides = "betatron", SHORT | {"controller.noise_sigma": 0.3}
    if kind == "parity_errors":
        base, overrides = BURSTING, QUICK
    scenario = faulty(kind, base, overrides, **FAULTS[kind])
    fast, slow = twin.run(scenario, "compiled"), twin.run(scenario, "event")
    assert everything(fast) == everything(slow)
    assert fast.summary["faults"] == slow.summary["faults"]
    assert everything(fast) != everything(twin.run(twin.load(base, overrides)))


def test_every_kind_is_tested():
    from twin.scenario.kinds import all_kinds

    assert {kind for kind, part in all_kinds("faults").items() if part.__module__.startswith("twin.")} == set(
        FAULTS
    )


def test_the_firmware_agrees_under_the_faults_that_it_can_express():
    kinds = (
        "link_loss",
        "stall",
        "clock_offset",
        "tune_drift",
        "saturation",
        "arrival_noise",
        "weight_reload",
        "scatter",
    )
    faults = {f"faults.{kind}": {"kind": kind, **FAULTS[kind]} for kind in kinds}
    faults["faults.line"] = {"kind": "bit_errors", "rate": 1e-3}
    faults["faults.crystal"] = {"kind": "clock_offset", "clock": "link", "offset_ppm": 3000}
    values = SHORT | {"link.bunches": 1, "controller.noise_sigma": 0.3, "rtl.simulator": "icarus"}
    scenario = twin.load("betatron", values | faults)
    fast, firmware = twin.run(scenario), twin.run(scenario, "rtl")
    assert everything(fast)[:3] == everything(firmware)[:3]
    assert fast.summary["dropped"] == firmware.summary["dropped"] > 0
    assert fast.summary["faults"]["line"]["corrupted"] and fast.summary["recordings_lost"]


def test_line_errors_spread_as_in_a_real_descrambler():
    def descrambled(line):
        return [line[n] ^ line[n - 39] ^ line[n - 58] for n in range(64, 128)]

    line = np.random.default_rng(0).integers(0, 2, 128).tolist()
    for position, mask in enumerate(damage(scrambled=True)[:-2].tolist(), start=64 - 58):
        hit = [bit ^ (n == position) for n, bit in enumerate(line)]
        flipped = [one ^ other for one, other in zip(descrambled(line), descrambled(hit), strict=True)]
        assert mask == sum(bit << n for n, bit in enumerate(flipped))
    assert int(damage(scrambled=True)[58]).bit_count() == 3


def test_bit_errors_corrupt_lose_and_forge_samples_at_their_rates():
    turns, rate = 200_000, 1e-4
    values = {"episode.steps": turns, "controller.gain": 0}
    run, clean = (
        twin.run(faulty("bit_errors", overrides=values, rate=rate)),
        twin.run(twin.load("betatron-fir", values)),
    )
    notes = run.summary["faults"]["it"]
    # Sixteen bits of type and number, each reached from three places, and the two header bits.
    assert (
        notes["lost"]
        == run.summary["blocks"]["link"]["dropped"]
        == pytest.approx(50 * rate * turns, rel=0.12)
    )
    # Eight bunches are one bit away from bunch 0.
    assert notes["impostors"] == pytest.approx(24 * rate * turns, rel=0.15)
    forged = np.diff(run.turn, prepend=-1) == 0
    assert forged.sum() == notes["impostors"] and not run.sample[forged].any()
    changed = np.count_nonzero(run.sample[~forged] != clean.sample[run.turn[~forged]])
    assert 0.2 * notes["corrupted"] < changed < 0.6 * notes["corrupted"]


def test_a_lost_link_drops_its_turns_and_those_of_its_initialisation():
    run = twin.run(faulty("link_loss", start_turn=300, turns=40, reinitialisation_us=10))
    assert sorted(set(range(2048)) - set(run.turn.tolist())) == list(range(300, 340 + 28))
    assert run.summary["dropped"] == 68
    assert twin.run(faulty("link_loss", start_turn=300, turns=1, reinitialisation_us=1e6)).turn[-1] == 299


def test_a_dma_stall_loses_recordings_beyond_the_fifo_and_leaves_the_loop_alone():
    run, clean = twin.run(faulty("stall", start_turn=100, duration_us=100)), twin.run("betatron-fir")
    assert run.summary["recordings_lost"] == pytest.approx(100_000 / TURN_NS - 64, abs=1)
    assert (run.action == clean.action).all() and (run.applied_fs == clean.applied_fs).all()


def test_a_slow_link_clock_overflows_once_it_is_below_the_digitiser_rate():
    # Four lanes carry 38.73 Gb/s against 32, so the limit is near -174,000 ppm.
    runs = [twin.run(faulty("clock_offset", clock="link", offset_ppm=ppm)) for ppm in (-100_000, -180_000)]
    assert [run.summary["dropped"] > 0 for run in runs] == [False, True]


def test_the_tune_ramps_and_then_stays():
    free = {"controller.gain": 0, "beam.excitation_um": 0, "beam.septum_shift_mm": 0}
    run = twin.run(faulty("tune_drift", overrides=free, start_turn=500, turns=1000, shift=0.02))
    z = run.series["position_mm"] + 1j * run.series["quadrature_mm"]
    tunes = [-np.angle(z[turn] / z[turn - 1]) / (2 * np.pi) for turn in (400, 999, 1900)]
    assert tunes == pytest.approx([0.228, 0.238, 0.248], abs=1e-5)


def test_saturation_clips_only_within_its_window():
    run = twin.run(faulty("saturation", where="detector", level=0.25, start_turn=200, turns=100))
    assert np.abs(run.sample[200:300]).max() == 0.25 < np.abs(run.sample[300:310]).max()
    dead = twin.run(faulty("saturation", level=0)).summary["damping_rate_per_turn"]
    assert dead == pytest.approx(2e-4, rel=0.05)


def test_arrival_noise_peaks_at_twice_the_synchrotron_frequency():
    sample = twin.run(faulty("arrival_noise", overrides={"beam.kick_mm": 0}, amplitude_ps=8)).sample
    spectrum = np.abs(np.fft.rfft(sample - sample.mean()))
    assert np.fft.rfftfreq(len(sample), TURN_NS * 1e-6)[spectrum.argmax()] == pytest.approx(2 * 35.7, abs=1.4)


def test_parity_catches_odd_numbers_of_errors_only():
    values = QUICK | {"episode.steps": 10_000, "controller.gain": 0}
    run = twin.run(faulty("parity_errors", BURSTING, values, rate=0.01))
    assert run.summary["parity_errors"] == pytest.approx(10_000 * (1 - 0.98**25) / 2, rel=0.06)
    assert run.series["rf_amplitude_v"].any()


def test_reloaded_weights_act_from_their_step_on(tmp_path):
    def constant(name, value, hidden=16):
        zeros = np.zeros((hidden, 8), np.float32)
        first = Dense(zeros, zeros[:, 0], "relu", name="first")
        last = Dense(zeros[:, :1].T, np.full(1, value, np.float32), "linear", name="last")
        write_onnx(Network((first, last)), tmp_path / name)
        return str(tmp_path / name)

    old = {"controller.weights": constant("old.onnx", 0.25)}
    scenario = faulty("weight_reload", "betatron", old, step=700, weights=constant("new.onnx", -0.5))
    for _ in range(2):
        assert twin.run(scenario).action.tolist() == [0.25] * 700 + [-0.5] * 1348
    with pytest.raises(twin.InputError, match=r"faults\.it.*same shape"):
        twin.run(faulty("weight_reload", "betatron", old, step=1, weights=constant("wide.onnx", 0, 32)))


def test_ranges_are_drawn_per_episode_and_repeat_with_the_seed():
    scenario = faulty("scatter", overrides=SHORT, key="beam.tune", value=[0.2, 0.3])
    summaries = [twin.run(scenario, episode=episode).summary for episode in (0, 1, 2, 0)]
    tunes = [summary["tune"] for summary in summaries]
    assert len(set(tunes)) == 3 and tunes[0] == tunes[3] and all(0.2 <= tune <= 0.3 for tune in tunes)
    assert [summary["faults"]["it"]["value"] for summary in summaries] == tunes


def test_without_latency_an_action_arrives_within_its_turn():
    assert twin.run(faulty("no_latency")).summary["latency_ns"]["max"] < TURN_NS


def test_a_pipeline_without_a_beam_takes_faults_and_checks():
    small = {"pipeline.network": "tfc", "pipeline.image_pixels": 28}
    assert twin.check(twin.load("cameras", small)).passed
    stalled = twin.check(
        faulty("stall", "cameras", small, stage="result link", start_turn=3, duration_us=500)
    )
    assert not stalled.passed and stalled.advice and stalled.run.summary["latency_ns"]["max"] > 400_000


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        ("stall", {"duration_us": [3, 1]}, "Swap the two"),
        ("stall", {"duration_us": [1, 2, 3]}, r"\[low, high\]"),
        ("stall", {"duration_us": -1}, r"faults\.it\.duration_us"),
        ("stall", {"duration_us": 1, "stage": "dmaa"}, "Did you mean 'dma'"),
        ("parity_errors", {"rate": 0.1}, "kind 'llrf'"),
        ("weight_reload", {"step": 1}, "kind 'mlp' or 'rtl'"),
        ("scatter", {"key": "beam.tun", "value": [0, 1]}, r"Did you mean 'beam\.tune'"),
        ("scatter", {"key": "beam.tune", "value": [-2, -1]}, "Narrow the range"),
        ("scatter", {"key": "episode.steps", "value": [1, 2]}, "twin sweep"),
    ],
)
def test_a_bad_fault_is_named(kind, values, message):
    with pytest.raises(twin.InputError, match=message):
        twin.run(faulty(kind, **values))


def test_ranges_randomise_a_training():
    values = {"episode.steps": 200, "training.episodes": 3}
    scenario = faulty("scatter", "betatron", values, key="beam.current_ma", value=[0.3, 0.6])
    currents = [row["current_ma"] for row in twin.train(scenario).history]
    assert all(0.29 < current < 0.6 for current in currents) and np.ptp(currents) > 0.02


def test_the_letter_case_of_a_faults_keys_does_not_matter():
    typed = twin.load(
        "betatron", {"Faults.DMA": {"Kind": "Stall", "Duration_us": 5}, "faults.dma.START_TURN": 9}
    )
    plain = twin.load("betatron", {"faults.dma": {"kind": "stall", "duration_us": 5, "start_turn": 9}})
    assert typed.to_toml() == plain.to_toml()
