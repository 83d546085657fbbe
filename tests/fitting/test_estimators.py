import numpy as np
import pytest

from twin.fitting import Channel, Measurement, ReadOptions, fit, read
from twin.models.errors import InputError

TURNS = np.arange(3000)


def summary_of(*series, **options):
    channels = [Channel(f"BPM{number}", "x", values) for number, values in enumerate(series)]
    return fit(Measurement(channels, "mm"), **options).summary


def assert_found(summary, tune=0.228, rate=2e-3):
    assert summary["tune"]["x"] == pytest.approx(tune, abs=1e-4)
    assert summary["damping_rate_per_turn"] == pytest.approx(rate, rel=0.05)


@pytest.mark.parametrize("tune", [0.03, 0.1, 0.25, 1 / 3, 0.48])
@pytest.mark.parametrize("noise", [0, 0.02])
def test_a_kick_is_found_at_any_tune(ringing, tune, noise):
    summary = summary_of(5 + 3 * ringing(tune, kick_turn=300, noise=noise))
    assert_found(summary, tune)
    plane = summary["planes"]["x"]
    assert plane["kick_turn"] == 300
    assert [plane[key] for key in ("kick", "offset", "noise")] == pytest.approx([3, 5, 3 * noise], abs=0.03)


@pytest.mark.parametrize("seed", [5, 7, 29, 91, 171, 186, 204])
def test_a_few_periods_of_a_low_tune_give_it(ringing, seed):
    uniform = np.random.default_rng(seed).uniform
    tune, rate, kick_turn = uniform(0.021, 0.035), uniform(0.02, 0.05), int(uniform(15, 130))
    summary = summary_of(ringing(tune, rate, 300, kick_turn, 0.004, uniform(0, 6.3), seed))
    assert summary["tune"]["x"] == pytest.approx(tune, abs=3e-4)


def test_a_short_decay_is_found_in_a_long_record(ringing):
    summary = summary_of(ringing(rate=0.01, turns=200_000, kick_turn=123_456))
    assert_found(summary, rate=0.01)
    assert summary["planes"]["x"]["kick_turn"] == 123_456


def test_a_tune_that_drifts_in_a_long_record_does_not_pass_for_damping_or_noise():
    turns = np.arange(300_000)
    motion = np.exp(-5e-6 * turns) * np.cos(2 * np.pi * (0.228 + 5e-12 * turns) * turns)
    summary = summary_of(motion + 0.02 * np.random.default_rng(0).normal(size=len(turns)))
    assert_found(summary, rate=5e-6)
    assert summary["planes"]["x"]["noise"] == pytest.approx(0.02, rel=0.02)


def test_a_tune_shift_with_amplitude_leaves_the_rate_right():
    size = np.exp(-1e-3 * TURNS)
    motion = size * np.cos(2 * np.pi * np.cumsum(0.228 + 2e-3 * size**2))
    summary = summary_of(motion + 0.02 * np.random.default_rng(0).normal(size=len(TURNS)))
    assert summary["damping_rate_per_turn"] == pytest.approx(1e-3, rel=0.03)
    assert 0.228 < summary["tune"]["x"] < 0.23 and any("drifts" in note for note in summary["notes"])


def test_a_second_kick_ends_the_decay(ringing):
    assert_found(
        summary_of(ringing(turns=3000, kick_turn=100) + 0.8 * ringing(turns=3000, kick_turn=1300, noise=0))
    )


def test_a_decay_is_found_after_a_drive_stops():
    envelope = np.exp(-2e-3 * np.maximum(TURNS - 1000, 0))
    noise = 0.02 * np.random.default_rng(0).normal(size=len(TURNS))
    assert_found(summary_of(envelope * np.cos(2 * np.pi * 0.228 * TURNS) + noise))


@pytest.mark.parametrize(
    ("envelope", "motion"),
    [
        (np.ones(3000), "steady"),
        (np.interp(TURNS, [1000, 2000], [1, 0]), "irregular"),
        (np.interp(TURNS, [0, 3000], [1, 0.2]), "irregular"),
        (np.exp(-((TURNS / 1000) ** 2)), "irregular"),
        (np.exp(1e-3 * (TURNS - 3000)), "growing"),
    ],
    ids=["driven", "ramped", "ramp alone", "decoherence", "unstable"],
)
def test_what_is_no_free_decay_gives_no_rate(envelope, motion):
    noise = 0.02 * np.random.default_rng(0).normal(size=len(TURNS))
    summary = summary_of(envelope * np.cos(2 * np.pi * 0.27 * TURNS) + noise)
    assert summary["tune"] == {"x": pytest.approx(0.27, abs=1e-4), "y": None}
    assert (summary["damping_rate_per_turn"], summary["planes"]["x"]["motion"]) == (None, motion)
    assert any("no free decay" in note for note in summary["notes"])


@pytest.mark.parametrize("fault", ["gap", "zeros", "scattered", "spikes", "clipping", "synchrotron", "drift"])
def test_faults_of_real_monitors_do_not_move_the_fit(ringing, fault):
    turns, x = TURNS[:1500], ringing(kick_turn=100)
    faulty = {
        "gap": np.where(abs(turns - 500) < 120, np.nan, x),
        "zeros": np.where((abs(turns - 500) < 120) | (turns > 1300), 0, x + 3),
        "scattered": np.where(np.random.default_rng(1).random(1500) < 0.4, np.nan, x),
        "spikes": np.where(turns % 400 == 50, 9.9e37, x),
        "clipping": np.clip(x, -0.7, 0.7),
        "synchrotron": x + 2 * np.sin(2 * np.pi * 0.004 * turns),
        "drift": x + turns / 500,
    }
    assert_found(summary_of(faulty[fault]))


def test_bad_channels_are_flagged_and_left_out(ringing):
    sound = [ringing(phase_rad=number, seed=number) for number in range(3)]
    noise = np.random.default_rng(9).normal(size=1500)
    summary = summary_of(
        ringing(0.31), *sound, np.zeros(1500), np.full(1500, np.nan), noise, (-1.0) ** TURNS[:1500]
    )
    assert_found(summary)
    faults = {flag["channel"]: flag["fault"] for flag in summary["flags"]}
    assert faults == {
        "BPM0": "off tune",
        "BPM4": "dead",
        "BPM5": "dead",
        "BPM6": "no oscillation",
        "BPM7": "off tune",
    }
    assert set(summary["bad_channels"]) == set(faults)


def test_noise_alone_is_not_given_a_tune():
    with pytest.raises(InputError, match="No channel in x oscillates"):
        summary_of(*np.random.default_rng(0).normal(size=(50, 1000)))


def test_the_mirror_tune_is_never_chosen_in_silence(ringing):
    open_question, settled = summary_of(ringing(0.772)), summary_of(ringing(0.772), tune_near={"x": 6.78})
    assert_found(open_question, 0.228)
    assert any("1 - Q" in note and "0.7720" in note for note in open_question["notes"])
    assert_found(settled, 0.772)
    assert not settled["notes"]


def test_the_lhc_monitors(measured):
    summary = fit(read(measured / "lhc_b1_2024-03-08_250turns.sdds")).summary
    assert summary["tune"] == pytest.approx({"x": 0.27, "y": 0.322}, abs=5e-5)
    assert [plane["motion"] for plane in summary["planes"].values()] == ["steady", "steady"]
    assert summary["damping_rate_per_turn"] is None
    dead = {(flag["channel"], flag["plane"]) for flag in summary["flags"] if flag["fault"] == "dead"}
    assert dead == {("BPMSX.7R1.B1", "x"), ("BPMSX.7R1.B1", "y"), ("BPM.31L5.B1", "y")}
    assert len(summary["bad_channels"]) < 10


@pytest.mark.parametrize(
    ("start", "stop", "x", "y"),
    [
        (0, 6000, 0.27, 0.322),
        (12_000, None, 0.28, 0.31),
        (None, None, 0.27, 0.322),
        (6800, 9500, 0.27, 0.322),
    ],
)
def test_the_doros_monitors(measured, start, stop, x, y):
    data = read(measured / "lhc_doros_2024-09-29.h5", ReadOptions(format="doros_oscillations"))
    summary = fit(data.window(start, stop)).summary
    assert summary["tune"] == pytest.approx({"x": x, "y": y}, abs=5e-5)
    assert [plane["damping_rate_per_turn"] for plane in summary["planes"].values()] == [None, None]
