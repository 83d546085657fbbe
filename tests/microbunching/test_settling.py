"""A bunch is settled only if it stays calm to the very end, after every fault, and within the actuator's range."""

import pytest

import twin
from twin.bursting.comparison import Comparison
from twin.bursting.settling import settled
from twin.results.trial import Trial

STEPS = 6000
TURNS = 96 * STEPS


def evidence(**fault):
    values = {"episode.steps": STEPS} | ({"faults.late": fault} if fault else {})
    run = twin.run(twin.load("microbunching-trained", values))
    return settled(Comparison(run), Trial.repeating(run))


def test_the_trained_policy_settles_within_its_episode():
    found = evidence()
    assert found.holds and found.figures["saturated_share"] == 0 and "went on" not in found.text


def test_a_fault_just_before_the_end_is_followed_until_the_bursts_are_back():
    found = evidence(kind="saturation", level=1e-4, start_turn=TURNS - 2000)
    assert found.holds is False and found.figures["last_ratio"] > 0.5 and "went on" in found.text


def test_a_late_loss_of_the_link_that_the_loop_recovers_from_settles():
    found = evidence(kind="link_loss", start_turn=TURNS - 2000, turns=200)
    assert found.holds and found.figures["turns"] > TURNS + 100_000


def test_a_fault_that_ends_long_after_the_episode_is_not_waited_for():
    found = evidence(kind="link_loss", start_turn=TURNS - 2000, turns=10**8)
    assert found.holds is None and "long after the episode" in found.text


def test_an_amplifier_that_keeps_clipping_has_not_left_saturation():
    found = evidence(kind="saturation", level=0.01, start_turn=TURNS // 3)
    assert found.holds is False and "of the actions saturate" in found.text


def test_bursts_that_come_back_in_the_last_millisecond_are_seen():
    run = twin.run(twin.load("microbunching-trained", {"episode.steps": STEPS}))
    comparison, end = Comparison(run), slice(-1800, None)
    before = settled(comparison, Trial.repeating(run)).figures["last_ratio"]
    for name in ("csr_power_w", "energy_spread"):
        run.series[name][end] = comparison.free[name][end]
    found = settled(comparison, Trial.repeating(run))
    assert found.figures["last_ratio"] == pytest.approx(before, rel=0.01), "the spectrum does not see them"
    assert found.holds is False and "bursts come back" in found.text
