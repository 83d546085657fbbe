"""One turn of disagreement about the delay decides whether a controller damps or excites."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest

import twin
from twin.controllers.mlp import Mlp

QUIET = {"beam.kick_mm": 0, "beam.excitation_um": 0, "detector.noise_mv": 0, "beam.septum_shift_mm": 0}
SHORT = QUIET | {"episode.steps": 30, "seed": 3, "rtl.simulator": "icarus", "actuator.settling_ns": 0}
IMPULSE_STEPS = (5, 28)
"""The second is still on its way when the episode ends."""


def impulses(state, turn, x, y):
    y[0] = turn in IMPULSE_STEPS


def first_moved_steps(values):
    """In Gym, the cycle model and the firmware; twice each, which shows that a reset empties the delay line."""
    scenario, build = twin.load("betatron", SHORT | values), Mlp.build
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Mlp, "build", lambda *arguments: [replace(each, step=impulses) for each in build(*arguments)]
        )
        runs = [twin.run(scenario, engine) for engine in ("event", "event", "rtl", "rtl")]
    traces = [run.sample for run in runs]
    env = gymnasium.make("twin.envs:Betatron-v0", scenario=scenario)
    for _ in range(2):
        first = env.reset(seed=3)[0][0]
        traces.append([first, *(env.step(np.float32([step in IMPULSE_STEPS]))[0][0] for step in range(29))])
    return runs[-1], {int(np.flatnonzero(trace)[0]) for trace in traces}


@pytest.mark.parametrize("fiber_length_m", [1, 85])
def test_an_impulse_arrives_on_the_same_turn_in_gym_the_cycle_model_and_the_firmware(fiber_length_m):
    run, steps = first_moved_steps({"link.fiber_length_m": fiber_length_m})
    arrival_fs = run.applied_fs[5] + run.scenario.actuator.cable_delay_ns * 1e6
    assert steps == {np.searchsorted(run.sampled_fs, arrival_fs, side="right")}


def test_a_word_that_ties_with_a_passage_acts_on_the_next_one():
    run, steps = first_moved_steps({"actuator.cable_delay_ns": 0, "actuator.frame_phase": 0})
    assert steps == {list(run.sampled_fs).index(run.applied_fs[5]) + 1}


def test_the_dac_period_is_not_rounded_to_a_picosecond():
    clock = twin.load("betatron").machine.locked_clock("dac", 17)
    assert round(float(clock.period_fs) / 1000, 3) == 21657.714
    edges = 17 * 2048
    assert round((edges * 21_658_000 - clock.time_fs(edges)) / 1e6, 1) == 9.9
