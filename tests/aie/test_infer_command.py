"""`twin infer --target aie`, and AMD's PLIO files."""

import json
from dataclasses import replace

import h5py
import numpy as np
import pytest

from twin.aie.plio import format_plio, packet_header, read_plio
from twin.infer import infer
from twin.models.errors import InputError
from twin.models.forward import forward
from twin.models.network import Dense, Network, Softmax
from twin.networks import write_onnx

RNG = np.random.default_rng(0)
NETWORK = Network(
    (
        Dense(
            RNG.standard_normal((16, 8), np.float32), np.ones(16, np.float32), "relu", name="<b>$\\hidden$"
        ),
        Dense(RNG.standard_normal((2, 16), np.float32), np.ones(2, np.float32), name="last"),
    )
)
SAMPLES = RNG.standard_normal((5, 8), np.float32)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_onnx(NETWORK, "model.onnx")
    np.save("x.npy", SAMPLES)
    return tmp_path


def test_the_summary_accounts_for_every_cycle(cli, folder, assert_explained):
    status, out, _ = cli(
        "infer",
        "model.onnx",
        "--target",
        "aie",
        "--input",
        "x.npy",
        "--output",
        "y.npy",
        "--json",
        "--out",
        "out",
    )
    summary = json.loads(out)
    assert_explained(summary)
    assert (status, summary["tiles"]) == (0, 2)
    assert summary["latency_ns"] > summary["interval_ns"] > 0
    for kernel in summary["kernels"]:
        assert kernel["kind"] == "dense"
        assert kernel["cycles"] + sum(kernel["stall_cycles"].values()) == pytest.approx(
            summary["interval_cycles"], abs=1
        )
    np.testing.assert_allclose(np.load("y.npy"), forward(NETWORK, SAMPLES), atol=1e-5)
    assert json.loads((folder / "out/summary.json").read_text()) == summary
    with h5py.File("out/run.h5") as file, np.load("out/parameters.npz") as arrays:
        assert file["output_time"][0, -1] == pytest.approx(summary["latency_ns"])
        assert arrays["last.weights"].shape == (128,)
    report = (folder / "out/report.html").read_text()
    assert report.count("data:image/png") == 2
    assert "<b>" not in report and "&lt;b&gt;$" in report


@pytest.mark.parametrize("target", ["hls", "finn", "all"])
def test_names_with_markup_stay_text_on_the_other_targets(target, cli, folder):
    odd = replace(NETWORK.layers[0], name="<b>$\\x$")
    write_onnx(
        Network((odd, Softmax(name="<b>"), NETWORK.layers[1]) if target == "all" else (odd,)), "<b>.onnx"
    )
    assert cli("infer", "<b>.onnx", "--target", target, "--out", "out")[0] == 0
    report = (folder / "out/report.html").read_text()
    assert "<b>" not in report and "&lt;b&gt;" in report


def test_settings_change_the_mapping(cli):
    def latency(*words):
        return json.loads(cli("infer", "model.onnx", "--json", *words)[1])["latency_ns"]

    assert latency("--set", "aie.link=buffer") == latency("--set", "link=buffer") > latency()
    assert latency("--set", "clock_mhz=1000") == pytest.approx(1.25 * latency())


@pytest.mark.parametrize("suffix", [".txt", ".csv"])
def test_plio_files_go_in_and_come_out_with_timestamps(suffix, cli, folder):
    (folder / f"x{suffix}").write_text(format_plio(SAMPLES, suffix == ".csv", per_beat=2))
    assert cli("infer", "model.onnx", "--input", f"x{suffix}", "--output", f"y{suffix}")[0] == 0
    result = read_plio(folder / f"y{suffix}")
    np.testing.assert_allclose(result.values.reshape(5, 2), forward(NETWORK, SAMPLES), atol=1e-5)
    assert result.times_ns[1] - result.times_ns[0] == pytest.approx(3.2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.onnx"], "Cannot read missing.onnx"),
        (["x.npy"], "not an ONNX model"),
        (["model.onnx", "--set", "accumulator=2"], "Did you mean 'accumulators'"),
        (["model.onnx", "--set", "accumulators=0"], "accumulators = 0"),
        (["model.onnx", "--input", "transposed.npy"], "has the shape (8, 5)"),
        (["model.onnx", "--input", "nan.npy"], "holds nan in sample 0"),
        (["model.onnx", "--input", "objects.npy"], "Save an array of numbers"),
        (["model.onnx", "--input", "x.npy", "--output", "x.npy"], "is the input"),
        (["model.onnx", "--output", "model.onnx"], "should end in .npy"),
        (["model.onnx", "--out", "."], "already holds something"),
    ],
)
def test_bad_input_is_explained(words, message, cli):
    np.save("transposed.npy", SAMPLES.T)
    np.save("nan.npy", SAMPLES * np.nan)
    np.save("objects.npy", SAMPLES.astype(object))
    status, out, errors = cli("infer", *words)
    assert (status, out) == (2, "")
    assert message in errors


def test_the_header_from_the_fabric_is_amd_s_test_vector():
    assert packet_header(0) == 0x8FFF0000


def test_amd_s_text_format_is_read(folder):
    (path := folder / "in.txt").write_bytes(
        b"\xef\xbb\xbfT 652800 ps\r\n1 -2 \r\n\r\nT 1 us\r\nTLAST\r\n2.093191870e-04 \r\n"
    )
    data = read_plio(path)
    assert data.values.tolist() == [1, -2, 2.093191870e-04]
    assert data.last.tolist() == [False, False, True]
    np.testing.assert_allclose(data.times_ns, [652.8, 652.8, 1000])


def test_amd_s_csv_format_is_read(folder):
    (path := folder / "in.csv").write_text(
        "CMD, D, D, TLAST, TKEEP\nCOMMENT, hello\nDATA:2, 1, 0x10,,\nSTALL:7,,,,\nDATA, 5, 6, 1, 0x0F\n"
    )
    data = read_plio(path)
    assert data.values.tolist() == [1, 16, 1, 16, 5]
    assert data.last.tolist() == [False] * 4 + [True]
    assert data.stalls.tolist() == [0, 0, 0, 0, 7]


@pytest.mark.parametrize("name", ["short.txt", "short.csv"])
def test_a_short_beat_is_written_with_tlast(name, folder):
    (path := folder / name).write_text(
        format_plio(np.array([[1, 2, 3]], np.int32), name.endswith("csv"), per_beat=2)
    )
    assert (read_plio(path).values.tolist(), read_plio(path).last.tolist()) == (
        [1, 2, 3],
        [False, False, True],
    )


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("in.txt", "1\n0,5\n", "line 2: '0,5' is not a number"),
        ("in.csv", "CMD;D\n", "line 1: 'CMD;D' is not a PLIO header"),
        ("in.csv", "CMD,D\nDATA,0,5\n", "line 2: .* more cells"),
        ("in.csv", "CMD,D\nDATA:99999999999,1\n", "more than 20,000,000 values"),
    ],
)
def test_a_bad_plio_file_names_its_line(name, text, message, folder):
    (folder / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_plio(folder / name)


def test_a_bundled_shape_runs_on_the_ai_engine(cli):
    summary = json.loads(cli("infer", "baler-tiny", "--json")[1])
    assert [kernel["name"] for kernel in summary["kernels"]] == [
        f"encoder{number}" for number in (1, 2, 3, 4)
    ]


def test_wide_fixed_point_outputs_keep_every_bit_in_a_plio_file(folder):
    (path := folder / "out.txt").write_text(format_plio(np.array([[1 + 2**-40]])))
    assert read_plio(path).values.tolist() == [1 + 2**-40]


def test_python_gives_what_the_command_gives(cli):
    result = infer("model.onnx", "aie", SAMPLES.tolist(), {"link": "buffer"})
    _, printed, _ = cli("infer", "model.onnx", "--input", "x.npy", "--set", "link=buffer", "--json")
    assert result.summary["latency_ns"] == json.loads(printed)["latency_ns"]
    np.testing.assert_allclose(result.outputs, forward(NETWORK, SAMPLES), atol=1e-5)
    with pytest.raises(InputError, match="Did you mean 'finn'"):
        infer("model.onnx", "fin")
    with pytest.raises(InputError, match="Give real numbers"):
        infer("model.onnx", inputs=1j * SAMPLES)
