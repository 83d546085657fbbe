"""The camera and Baler scenarios."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import twin
from twin.models.errors import InputError
from twin.validation import fabric as validation


@pytest.fixture(scope="module")
def cameras():
    return twin.run(twin.load("cameras", {"episode.steps": 4})).summary


def test_the_cameras_full_images_are_a_no_go_and_the_window_is_why(cameras, assert_explained):
    assert_explained(cameras)
    assert cameras["left_after_transfer_us"] == pytest.approx(71.4, abs=0.05)
    assert not cameras["in_time"]
    assert cameras["bottleneck"] == {"name": "conv0/window", "cycles": 3 * 90 + 88 * 88 * 9}
    assert "'conv0/window' takes 69,966 cycles" in cameras["advice"][0]


def test_every_named_remedy_passes_and_the_sizes_are_the_largest(cameras):
    assert {"pipeline.network": "tfc"} in cameras["passing"]
    assert sum("pipeline.image_pixels" in changes for changes in cameras["passing"]) == 2
    for changes in cameras["passing"]:
        scenario = twin.load("cameras", changes | {"episode.steps": 4})
        summary = twin.run(scenario).summary
        assert summary["in_time"] and summary["fits_a_board"]
        assert summary["latency_ns"]["max"] <= 100_000
        if size := changes.get("pipeline.image_pixels"):
            larger = twin.run(scenario.with_values({"pipeline.image_pixels": size + 1})).summary
            assert not (larger["in_time"] and larger["fits_a_board"])


def test_check_says_no_go_with_the_reason_and_go_for_small_images(cli):
    status, printed, _ = cli("check", "cameras")
    assert status == 1
    assert "conv0/window" in printed and "--set pipeline.image_pixels=" in printed
    status, printed, _ = cli("check", "cameras", "--set", "pipeline.image_pixels=32")
    assert status == 0
    assert "not judged: what a synthesis makes of them" in printed


def test_a_link_too_slow_for_the_period_drops_images():
    summary = twin.run(
        twin.load("cameras", {"pipeline.camera_mb_per_s": 200, "pipeline.network": "tfc"})
    ).summary
    assert summary["dropped"] > 0
    assert "more than the whole period" in summary["advice"][0]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        (
            "cameras",
            {
                "pipeline.network": "tfc",
                "pipeline.image_pixels": 6,
                "pipeline.period_us": 2,
                "episode.steps": 3,
            },
        ),
        ("baler-zcu104", {"pipeline.bunches": 40, "pipeline.training_steps": 1, "episode.steps": 100}),
    ],
)
def test_the_engines_agree(name, changes):
    compiled, event = (twin.run(twin.load(name, changes), engine) for engine in ("compiled", "event"))
    assert compiled.record.counts == event.record.counts
    np.testing.assert_array_equal(compiled.applied_fs, event.applied_fs)
    np.testing.assert_array_equal(compiled.action, event.action)


def test_the_tiny_encoder_compresses_episodes_that_it_has_not_seen(cli, tmp_path, assert_explained):
    status, printed, _ = cli("run", "baler", "--json", "--out", tmp_path / "run")
    summary = json.loads(printed)
    assert_explained(summary)
    assert (status, summary["dropped"], summary["compression_ratio"]) == (0, 0, 4)
    assert summary["reconstruction_rms_lsb"] < 0.1 * summary["signal_rms_lsb"]
    assert summary["reconstruction_rms_lsb"] == pytest.approx(
        summary["float_reconstruction_rms_lsb"], rel=0.02
    )
    assert summary["freed_mbit_per_s"] == pytest.approx(0.75 * 12 * 499.754, rel=1e-4)
    assert "Reconstruction" in (tmp_path / "run/report.html").read_text()
    coarse = twin.run(
        twin.load("baler", {"pipeline.layers.code.result": "ap_fixed<4,1,AP_RND,AP_SAT>"})
    ).summary
    assert coarse["compression_ratio"] == 12
    assert coarse["reconstruction_rms_lsb"] > 1.5 * summary["reconstruction_rms_lsb"]


def test_one_bunch_more_than_advised_is_dropped_from():
    scenario = twin.load("baler-zcu104", {"pipeline.training_steps": 1})
    most = twin.run(scenario).summary["most_bunches"]
    enough, too_many = (
        twin.run(scenario.with_values({"pipeline.bunches": n})).summary for n in (most, most + 1)
    )
    assert enough["dropped"] == 0 < too_many["dropped"]
    assert f"keeps up with {most} bunches" in too_many["advice"][0]


def test_published_figures():
    figures = validation.figures()
    ratios = {figure.name: (figure.ours / figure.published, figure.role) for figure in figures}
    encoder, decoder = (
        [each for name, each in ratios.items() if name.startswith(f"Tiny {half}")] for half in ("en", "de")
    )
    assert len(encoder) == len(decoder) == 5
    assert all(0.9 < ratio < 1.1 and role == "fitted" for ratio, role in encoder)
    # The published decoder outruns its own reported cycles, so ours is held to those cycles instead.
    rates_per_s = [figure.ours for figure in figures if figure.name.startswith("Tiny de")]
    assert rates_per_s == pytest.approx([100e6 / (cycles + 8) for cycles in (137, 70, 49, 49, 49)], rel=1e-3)
    assert all(role == "predicted" for _, role in decoder)
    assert all(
        0.99 < ratio < 1.01 for name, (ratio, _) in ratios.items() if name.startswith(("DSP", "Mul", "Cyc"))
    )


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("cameras", {"pipeline.image_pixels": 24}, "Layer 'conv5' has no pixel left"),
        ("cameras", {"pipeline.model": "missing.onnx"}, "missing.onnx"),
        ("baler", {"pipeline.bunches": 185}, "only 184 buckets"),
        ("baler", {"pipeline.source": "cameras"}, "pipeline.source needs a ring"),
    ],
)
def test_bad_settings_are_named(name, changes, message):
    with pytest.raises(InputError, match=message):
        twin.run(twin.load(name, changes))


def test_the_benchmarking_platform_times_a_windowed_policy_s_whole_window(assert_explained):
    model = Path(__file__).parents[1] / "networks" / "files" / "window_gru.onnx"
    run = twin.run(twin.load("benchmark", {"pipeline.model": str(model), "episode.steps": 4}))
    assert_explained(run.summary)
    measured = run.scenario.pipeline.measure(run.setup)
    session = onnxruntime.InferenceSession(model)
    (expected,) = session.run(None, {session.get_inputs()[0].name: measured.vectors[-1].reshape(1, 8, 1)})
    np.testing.assert_allclose(measured.outputs[-1], expected.ravel(), atol=1e-5)
