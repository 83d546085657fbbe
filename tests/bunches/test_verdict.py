"""GO and NO-GO over all modes."""

from typing import NamedTuple

import numpy as np
import pytest

import twin
from twin.bunches.criteria import BunchesCriteria
from twin.learning.ranges import at_point
from twin.learning.tasks import without_noise
from twin.models.block import Block
from twin.models.bunches.frames import frame_of
from twin.models.jit import kernel
from twin.models.network import Dense, Network
from twin.models.part import Insert, Setup, register
from twin.models.timing import delay
from twin.results.trial import Trial
from twin.results.verdict import assess
from twin.studies.margins import margins

SHORT = {"episode.steps": 1000}
WEAK = {"beam.total_current_ma": 0.2}
CAVITY = {"plane": "x", "frequency_mhz": 747.45, "q": 4000, "shunt_ohm_per_m": 1e6}


def verdict(values, scenario="bunches", policy=None):
    return assess(twin.run(twin.load(scenario, values), policy=policy))


@pytest.mark.parametrize("name", ["bunches", "bunches-longitudinal", "bunches-cleaning"])
def test_the_bundled_loops_are_go(name, assert_explained):
    run = twin.run(name)
    assert assess(run).verdict == "GO"
    assert_explained(run.summary)


@pytest.mark.parametrize(
    ("values", "missed"),
    [
        ({"controller.gain": 0.29}, "stable"),
        ({"actuator.delay_buckets": 1, "beam.resonators": [CAVITY]}, "stable"),
        ({"controller.x.gains": "77@-0.05", "beam.wall": "none"}, "stable"),
        (
            {"beam.planes": ["x", "y"], "controller.y.damping_rate_per_turn": 0, "beam.y.start_um": 0},
            "stable",
        ),
        (
            {"faults.jam": {"kind": "stall", "stage": "controller", "start_turn": 900, "duration_us": 1}},
            "stable",
        ),
        ({"link.lane_rate_gbps": 8.2, "expect.dropped": "any", "expect.cannot_keep_up": "any"}, "keeps_up"),
        ({"beam.x.kick_mm": 9, "beam.x.kick_turn": 5000, "actuator.stripline.power_w": 1}, "settled"),
        (
            {"actuator.bits": 7, "beam.total_current_ma": 10, "controller.gain": 0.05, "beam.x.start_um": 1},
            "settled",
        ),
        (
            WEAK
            | {"blocks.off": {"kind": "oscillator", "amplitude": 0, "feedback": False, "start_turn": 250}},
            "stable",
        ),
        (WEAK | {"faults.cut": {"kind": "link_loss", "start_turn": 990}, "expect.dropped": "any"}, "settled"),
        ({"beam.x.kick_mm": 1, "beam.x.kick_turn": 10**9}, "settled"),
        ({"detector.offset_mm": 5, "beam.x.start_um": 1}, "settled"),
        (
            {
                "blocks.clean": {
                    "kind": "oscillator",
                    "amplitude": 1e-3,
                    "bunches": [5],
                    "cleans": True,
                    "turns": 50,
                }
            },
            "settled",
        ),
        ({"beam.wall": "none", "beam.x.start_um": 0}, "better_than_no_feedback"),
        (
            {"beam.wall": "none", "beam.x.damping_rate_per_turn": 0.01, "controller.gain": -1},
            "better_than_no_feedback",
        ),
    ],
    ids=[
        "one mode grows slowly",
        "a bucket late",
        "one bunch is driven",
        "a quiet plane is not held",
        "a turn slips at the end",
        "waived overflow",
        "a late kick outgrows the kicker",
        "a limit cycle below the DAC's step",
        "feedback is switched off for good",
        "the link goes at the very end",
        "a kick that never comes",
        "a blind digitiser",
        "cleaning fails",
        "only noise",
        "antidamping",
    ],
)
def test_a_loop_that_looks_fine_for_a_while_is_no_go(values, missed):
    assert missed in verdict(SHORT | values).missed


def test_the_current_limit_and_the_timing_margin_are_where_tracking_turns():
    trial = Trial(twin.load("bunches"))
    limit_ma = BunchesCriteria().limits(trial)["current_ma"]
    timing = margins(trial, only=["stable.kicker_timing_buckets"])["stable"]["kicker_timing_buckets"]

    def grows(values):
        return trial.run(values).summary["planes"]["x"]["growth_per_s"] > 0

    assert [grows({"beam.total_current_ma": share * limit_ma}) for share in (0.95, 1.05)] == [False, True]
    for edge in (timing["above"], -timing["below"]):
        assert [grows({"actuator.delay_buckets": share * edge}) for share in (0.9, 1.1)] == [False, True]


def filter_as_network(gain):
    scenario = twin.load("bunches-network", {"controller.kind": "bunch-fir", "controller.taps": 8})
    taps = gain * scenario.controller.registers("x", Setup(scenario)).taps_across_turns()
    hidden = Dense(np.vstack([taps, -taps]).astype("f4"), np.zeros(2, "f4"), "relu")
    return without_noise(Network((hidden, Dense(np.float32([[1, -1]]), np.zeros(1, "f4")))))


@pytest.mark.parametrize(("gain", "expected"), [(1, "GO"), (0.28, "NO-GO"), (80, "NO-GO")])
def test_a_network_is_judged_mode_by_mode(gain, expected):
    """At the low gain only mode 183 grows. At the high one a limit cycle remains."""
    assert verdict({}, "bunches-network", filter_as_network(gain)).verdict == expected


def test_the_shared_network_learns_to_hold_the_ring():
    training = twin.train(twin.load("bunches-network", {"training.episodes": 8}))
    plane = training.summary["planes"]["x"]
    assert plane["free_growth_per_s"] > 0 > plane["growth_per_s"]
    assert verdict({}, "bunches-network", without_noise(training.network)).verdict == "GO"


def test_a_score_ranks_better_loops_lower():
    scores = [
        BunchesCriteria().score(
            twin.run(twin.load("bunches", {"episode.steps": 4000, "controller.gain": gain}))
        )
        for gain in (2, 0.5, 0.2, -3)
    ]
    assert scores == sorted(scores)
    assert scores[1] < 1 <= scores[2] < 2 < scores[3]


_DAMPED_Y = {"beam.planes": ["x", "y"], "beam.y.damping_rate_per_turn": 0.02}
_LATE_STALL = {"faults.f": {"kind": "stall", "stage": "controller", "start_turn": 4080, "duration_us": 0.8}}


@pytest.mark.parametrize(
    ("values", "missed"),
    [
        (_DAMPED_Y | {"controller.y.gains": "0:184@-0.2"}, ["better_than_no_feedback"]),
        (_DAMPED_Y | {"controller.y.gains": "7@-2"}, ["better_than_no_feedback"]),
        (_DAMPED_Y | {"controller.y.gains": "7@0"}, []),
        (_LATE_STALL | {"beam.particles": 32}, ["stable", "settled"]),
        ({"faults.f": {"kind": "link_loss", "start_turn": 4000, "turns": 90}, "expect.dropped": "any"}, []),
    ],
    ids=["a plane's sign", "a bunch's sign", "a bunch left alone", "a late slip", "a late cut"],
)
def test_what_hardly_shows_in_the_episode_counts(values, missed):
    assert twin.check(twin.load("bunches", {"episode.steps": 4096} | values), advise=False).missed == missed


def test_a_plane_that_is_described_but_left_off_is_refused():
    with pytest.raises(twin.InputError, match=r"beam\.y\.tune = .* would have no effect while beam\.planes"):
        twin.load("bunches", {"beam.y.tune": 2.7})


def test_a_phase_beside_given_taps_is_refused():
    with pytest.raises(twin.InputError, match=r"controller\.phase_deg = 30 would have no effect"):
        twin.load("bunches", {"controller.x.coefficients": [0.1, -0.1], "controller.phase_deg": 30})


def test_an_overflow_that_is_waived_still_counts_for_stability():
    """The bunches whose samples are always dropped have no feedback, and grow too slowly to show in the episode."""
    values = {
        "link.fifo_depth": 4,
        "expect.dropped": "any",
        "beam.total_current_ma": 5,
        "episode.steps": 1000,
    }
    run = twin.run(twin.load("bunches", values))
    assert run.summary["dropped"] and run.summary["planes"]["x"]["exact_growth_per_s"] is None
    assert "stable" in assess(run).missed


class _Slip(NamedTuple):
    turn: int


@kernel
def _flip(slip, turn, x, y):
    for index in range(len(y)):
        y[index] = x[index] if turn < slip.turn else -x[index]


@register("blocks", "flips-all-bunches")
class _FlipsLate(Insert):
    after: str = "controller"
    turn: int

    def build(self, setup):
        word, stages = frame_of(setup).word("action"), [delay("flip", setup.fabric_clock)]
        return [Block("flip", stages, _flip, _Slip(self.turn), takes=word, gives=word)]


@pytest.mark.parametrize(("turn", "expected"), [(5990, "NO-GO"), (10**9, "GO")])
def test_a_block_of_ones_own_is_watched_beyond_the_episodes_end(turn, expected):
    values = {"episode.steps": 6000, "blocks.flip": {"kind": "flips-all-bunches", "turn": turn}}
    assert verdict(values).verdict == expected


@pytest.mark.parametrize(("tune", "expected"), [(6.75, "NO-GO"), (6.7503, "GO"), (6.772, "GO")])
def test_a_down_sampled_filter_is_blind_to_one_phase_of_a_tune_that_meets_its_alias(tune, expected):
    """At 0.75 the motion grows by 78 per s, which would show only after a hundred times this episode."""
    values = {"beam.x.tune": tune, "beam.total_current_ma": 5, "episode.steps": 2000}
    values |= {"controller.x.downsampling": 2, "controller.x.coefficients": [8, 0]}
    assert verdict(values).verdict == expected


@pytest.mark.parametrize("fill", ["0:184", "0:150"])
def test_a_narrow_resonator_beside_the_tune_grows_under_feedback_as_its_eigenvalue_says(fill):
    """It takes a hundred thousand turns to lose the beam, so a short episode looks calm."""
    resonator = {"plane": "x", "frequency_mhz": 812.7458, "q": 3e7, "shunt_ohm_per_m": 3e9}
    values = {"beam.resonators": [resonator], "beam.fill": fill}
    assert "stable" in verdict(SHORT | values).missed
    plane = twin.run(twin.load("bunches", values | {"episode.steps": 60_000})).summary["planes"]["x"]
    assert plane["growth_per_s"] == pytest.approx(plane["exact_growth_per_s"], rel=0.1)


def scatter(key, low, high):
    return {"faults.f": {"kind": "scatter", "key": key, "value": [low, high]}}


@pytest.mark.parametrize(
    ("key", "low", "high"),
    [("beam.x.tune", 6.76, 6.9), ("beam.x.kicker_phase_deg", 0, 150), ("digitiser.latency_ns", 1353, 1800)],
)
def test_designed_taps_do_not_follow_a_scatter(key, low, high):
    assert verdict(SHORT | {key: high}).verdict == "GO"
    assert verdict(SHORT | scatter(key, low, high)).verdict == "NO-GO"


def test_a_scatter_meets_the_taps_of_the_working_point():
    scenario = twin.load("bunches", SHORT | scatter("beam.x.tune", 6.768, 6.776))
    drawn = twin.run(scenario)
    fixed = {"beam.x.tune": drawn.summary["faults"]["f"]["value"], "controller.x.tune": 6.772}
    expected = twin.run(twin.load("bunches", SHORT | fixed)).series["rms_mm"]
    searched = at_point(scenario, {"beam.x.tune": fixed["beam.x.tune"]})
    for run in (drawn, twin.run(drawn.scenario), Trial.repeating(drawn).run(), twin.run(searched)):
        assert np.array_equal(run.series["rms_mm"], expected)
    assert assess(drawn).verdict == "GO"


def test_a_cleaning_drive_does_not_follow_a_scattered_tune():
    scenario = twin.load("bunches-cleaning", scatter("beam.x.tune", 6.7, 6.8))
    scenario.loop(setup := Setup(scenario))
    assert [each.tune for each in setup.scenario.blocks.values()] == [6.772] != [setup.scenario.beam.x.tune]


def test_the_eigenvalues_have_the_taps_that_were_set_before_a_clock_went_off():
    """With the slower clock, taps would be designed for a turn more."""
    slow = {"faults.f": {"kind": "clock_offset", "clock": "fabric", "offset_ppm": -300_000}}
    found = verdict(SHORT | slow | {"controller.bunches_per_clock": 16, "digitiser.latency_ns": 1550})
    plane = found.run.summary["planes"]["x"]
    assert plane["exact_growth_per_s"] == pytest.approx(plane["growth_per_s"], rel=0.1)
    assert found.verdict == "GO"


@pytest.mark.parametrize(
    "values",
    [
        {"faults.jam": {"kind": "stall", "stage": "controller", "start_turn": 900, "duration_us": 1}},
        {"link.fifo_depth": 4, "expect.dropped": "any", "beam.total_current_ma": 5},
    ],
    ids=["a stall", "an overflow"],
)
def test_a_loop_that_the_verdict_finds_unstable_has_no_margin(values):
    trial = Trial(twin.load("bunches", SHORT | values))
    assert margins(trial, only={"stable.gain_db"})["stable"]["gain_db"]["least"] == 0


def test_a_stall_that_adds_to_the_delay_each_time_is_no_go():
    """The slow motion in z bears the first dozens of turns."""
    stall = {"kind": "stall", "stage": "actuator", "start_turn": 200, "duration_us": 1, "every_turns": 2000}
    values = SHORT | {"faults.f": stall}
    assert twin.run(twin.load("bunches-longitudinal", values | {"episode.steps": 60_000})).summary[
        "bunches_lost"
    ]
    assert "Each stall lengthens" in verdict(values, "bunches-longitudinal").sentence
    assert verdict(values | {"faults.f.stage": "controller"}, "bunches-longitudinal").verdict == "GO"


def test_a_narrow_pipe_does_not_push_the_closed_orbit_away():
    """With a wake that fell as 1 / sqrt(t) for ever, mode 0 grew in the run, though every eigenvalue decayed."""
    narrow_pipe = {
        "machine.rf_frequency_mhz": 352.2,
        "machine.harmonic_number": 992,
        "machine.energy_gev": 6.04,
        "beam.total_current_ma": 200,
        "beam.x.tune": 13.39,
        "beam.wall.radius_mm": 5.8,
        "controller.damping_rate_per_turn": 0.06,
        "actuator.stripline.power_w": 4000,
    }
    assert verdict(narrow_pipe).verdict == "GO"


@pytest.mark.parametrize("fill", [{}, {"beam.fill": "0:150"}], ids=["even", "with a gap"])
def test_an_orbit_that_runs_away_after_the_episode_is_no_go(fill):
    values = fill | {"beam.x.tune": 6.03, "controller.taps": 32, "controller.damping_rate_per_turn": 0.008}
    found = verdict(SHORT | values)
    rms_mm = twin.run(twin.load("bunches", values | {"episode.steps": 30_000})).series["rms_mm"][:, 0]
    tracked_per_s = np.log(rms_mm[29_000] / rms_mm[24_000]) / (5000 * found.run.setup.machine.turn_s)
    assert "stable" in found.missed
    assert found.run.summary["planes"]["x"]["exact_growth_per_s"] == pytest.approx(tracked_per_s, rel=0.1)
