"""Nothing that the user gives is ignored, and nothing of KARA's passes for the user's."""

import pickle
from pathlib import Path

import numpy as np
import pytest

import twin
from twin.results.verdict import still_karas
from twin.scenario.unused import refuse_other_algorithms_keys
from twin.scenarios import BUNDLED_FOLDER

CASES = Path(__file__).parents[1] / "studies" / "cases"
WEIGHTS = {"controller.weights": str(BUNDLED_FOLDER / "policies" / "betatron.onnx")}
SCATTER = {"faults.a": {"kind": "scatter", "key": "beam.tune", "value": [0.22, 0.24]}}


@pytest.mark.parametrize(
    ("base", "first", "key", "value"),
    [
        ("betatron-fir", SCATTER, "beam.tune", 0.1),
        ("betatron", WEIGHTS, "controller.hidden", [32]),
        ("betatron", WEIGHTS, "controller.observed_samples", 4),
        ("betatron", WEIGHTS, "controller.activation", "tanh"),
        ("betatron-fir", {"controller.coefficients": [1, -1]}, "controller.phase_deg", 10),
        ("betatron-fir", {"faults.a.kind": "link_loss"}, "faults.a.start_turn", 5000),
        ("betatron", {"faults.a": {"kind": "weight_reload", "step": 0}}, "faults.a.step", 2048),
        ("microbunching-proportional", {}, "resampling.decimation", 12),
        ("betatron-fir", {}, "cpu.compute_ns", 900),
        ("betatron-fir", {}, "resampling.cutoff", 0.3),
        ("betatron-fir", {}, "beam.emittance_nm", 50),
    ],
)
def test_a_value_without_effect_is_refused(base, first, key, value):
    for load in (
        lambda: twin.load(base, first | {key: value}),
        lambda: pickle.loads(pickle.dumps(twin.load(base, first))).with_values({key: value}),
    ):
        with pytest.raises(twin.InputError, match=f"{key} = .* would have no effect"):
            load()


def test_a_part_may_be_described_beside_the_key_that_leaves_it_off():
    off = twin.load("betatron-fir", {"controller.location": "board", "cpu.compute_ns": 900})
    assert off.with_values({"controller.location": "cpu"}).cpu.compute_ns == 900


def test_a_key_without_effect_may_not_be_scattered():
    scatter = {"kind": "scatter", "key": "controller.phase_deg", "value": [0, 90]}
    with pytest.raises(twin.InputError, match="phase_deg would have no effect"):
        twin.load("betatron-fir", {"controller.coefficients": [1, -1], "faults.a": scatter})


def test_two_faults_may_not_draw_one_key():
    with pytest.raises(twin.InputError, match=r"faults\.b draws beam\.tune too"):
        twin.load("betatron-fir", SCATTER | {"faults.b": SCATTER["faults.a"]})


def test_a_later_choice_may_overrule_an_earlier_one_and_a_true_shape_may_be_stated():
    assert twin.load("betatron", {"controller.hidden": [32]}).with_values(WEIGHTS).controller.weights
    assert twin.load("betatron", WEIGHTS | {"controller.hidden": [16]}).controller.hidden == (16,)
    assert twin.load("betatron-fir", {"beam.tune": 0.23}).with_values(SCATTER).faults


def test_a_complete_file_lists_unused_keys_and_still_opens(tmp_path, cli):
    scenario = twin.load("betatron-fir", {"controller.phase_deg": 10, "controller.gain": 0.5})
    scenario = scenario.with_values({"controller.coefficients": [1, -1]})
    (tmp_path / "whole.toml").write_text(scenario.to_toml())
    assert twin.load(tmp_path / "whole.toml", {"seed": 0}).values() == scenario.values()
    assert "unused: controller.coefficients" in cli("show", tmp_path / "whole.toml")[1]


def test_own_coefficients_are_not_scaled_by_the_presets_gain():
    run = twin.run(CASES / "taps.toml")
    np.testing.assert_array_equal(run.action, run.sample)
    assert twin.load(CASES / "taps.toml", {"controller.gain": 0.26}).controller.gain == 0.26


def test_spread_and_damping_time_follow_the_energy():
    scenario = twin.load(CASES / "other-energy.toml")
    assert scenario.machine.energy_spread == pytest.approx(4.7e-4 * 2.5 / 1.3)
    assert scenario.machine.longitudinal_damping_ms == pytest.approx(10.4 * (1.3 / 2.5) ** 3)
    assert scenario.origins()["machine.energy_spread"].startswith("derived: scaled from 0.00047")
    back = scenario.with_values({"machine.energy_gev": 1.3, "machine.energy_spread": 5e-4}).machine
    assert (back.energy_spread, back.longitudinal_damping_ms) == pytest.approx((5e-4, 10.4))


def test_the_verdict_names_what_is_still_karas():
    assert still_karas(twin.load("betatron-fir", {"beam.tune": 0.23})) == []
    other = twin.load("betatron-fir", {"machine.energy_gev": 0.6, "beam.tune": 0.23})
    assert "beam.kicker_beta_m" in still_karas(other) and "beam.tune" not in still_karas(other)
    assert "still KARA's: machine.rf_frequency_mhz" in twin.check(other).explain()


def test_a_copy_is_the_scenario_that_the_same_values_load_as():
    first, then = (
        {"controller.gain": 0.3, "machine.energy_gev": 2},
        {"Beam.Tune": 0.23, "link.kind": "ethernet"},
    )
    copy, whole = twin.load("betatron-fir", first).with_values(then), twin.load("betatron-fir", first | then)
    assert copy.to_toml() == whole.to_toml() == pickle.loads(pickle.dumps(copy)).to_toml()
    with pytest.raises(twin.InputError, match=r"Did you mean 'actuator\.kick_kv'"):
        copy.with_values({"beam.kick_kv": 2})


@pytest.mark.parametrize(
    ("command", "key"),
    [
        ("train betatron --set training.gradient_steps=5", "training.gradient_steps"),
        ("check betatron-fir --set rtl.match_compiled=true", "rtl.match_compiled"),
        ("sweep betatron-fir --vary rtl.simulator=icarus,verilator", "rtl.simulator"),
        ("run bunches --set aie.clock_mhz=1000", "aie.clock_mhz"),
    ],
)
def test_an_option_for_another_algorithm_engine_or_chip_is_refused(cli, command, key):
    status, _, errors = cli(*command.split())
    assert status == 2 and key in errors and "would have no effect" in errors


def test_one_file_may_serve_several_engines_and_algorithms(cli, tmp_path):
    file = tmp_path / "mine.toml"
    file.write_text('extends = "betatron"\nrtl.simulator = "icarus"\ntraining.gradient_steps = 5\n')
    assert cli("run", file)[0] == 0
    assert cli("run", "betatron", "--engine", "compiled", "--set", "rtl.simulator=icarus")[0] == 0
    refuse_other_algorithms_keys(twin.load(file))
    refuse_other_algorithms_keys(twin.load("betatron", {"training.algorithm": "sac", "training.epochs": 2}))
