import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import turn_by_turn

from twin.fitting import ReadOptions, read
from twin.models.errors import InputError

TURNS = np.arange(200)
X, Y = (np.round(2 * np.cos(2 * np.pi * tune * TURNS + 1), 4) for tune in (0.228, 0.31))


def rows(pattern, end="\n", turns=TURNS):
    return "".join(pattern.format(n=n, t=n * 368.18e-9, x=X[n], y=Y[n]) + end for n in turns)


def german(text):
    return text.replace(",", ";").replace(".", ",")


def read_text(tmp_path, content, **options):
    path = tmp_path / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(path, ReadOptions(**options))


def assert_planes(measurement, **expected):
    assert [each.plane for each in measurement.channels] == list(expected)
    for channel, values in zip(measurement.channels, expected.values(), strict=True):
        np.testing.assert_allclose(channel.values, values, atol=1e-6)


HEAD, BODY = "turn,x (mm),y (mm)\n", rows("{n},{x},{y}")
BOTH_PLANES = {
    "plain": HEAD + BODY,
    "excel": "\ufeff" + german(HEAD + BODY).replace("\n", "\r\n"),
    "old mac": (HEAD + BODY).replace("\n", "\r"),
    "separator hint": "sep=;\n" + german(HEAD + BODY),
    "titles and footer": "Shift 12, BPM 3,,\nEnergy,2.5,\n,,\n" + HEAD + BODY + ",,\nMean,0.01,0.02\nEnd\n",
    "units row": "Turn,Horizontal,Vertical\n-,[mm],[mm]\n" + BODY,
    "tabs": (HEAD + BODY).replace(",", "\t").replace(".", ","),
    "blanks": "# turn x [mm] y [mm]\n" + rows("{n:5} {x:9} {y:9}"),
    "quoted decimal commas": HEAD + rows('{n};"{x}";"{y}"').replace(".", ",").replace(";", ","),
    "text column": "when,turn,x_mm,y_mm,\n" + rows("2024-03-08 12:00:01,{n},{x},{y},"),
    "newest first": HEAD + rows("{n},{x},{y}", turns=TURNS[::-1]),
    "spaced rows": HEAD + rows("{n},{x},{y}", end="\n\n"),
    "typeset minus": HEAD + BODY.replace("-", "\N{MINUS SIGN}"),
    "mixed units": "x/mm,y/m\n" + "".join(f"{x},{y / 1000}\n" for x, y in zip(X, Y, strict=True)),
    "a row for each monitor": "".join(
        f"{name}," + ",".join(map(str, v)) + "\n" for name, v in [("x_mm", X), ("y_mm", Y)]
    ),
}
ONE_PLANE = {
    "bare": rows("{x}"),
    "decimal commas under a heading": german("position\n" + rows("{x}")),
    "title and heading": "Horizontal BPM, shift 12\nCH1\n" + rows("{x}"),
    "a monitor's name": "BPM.9L6.B1\n" + rows("{x}"),
    "time without headings": rows("{t:.6e},{x}"),
    "rigol": "X,CH1,Start,Increment,\nSequence,Volt,-1e-3,3.68e-7\n" + rows("{n},{x},"),
    "keysight": "x-axis,1\nsecond,Volt\n" + rows("{t:+.5E},{x:+.5E}"),
    "lecroy": "LECROY,123,Waveform\nSegments,1,SegmentSize,200\n#1,08-Mar-2024,0\nTime,Ampl\n" + rows("{t},{x}"),
    "tektronix": "Record Length,200" + rows(",,{t:.9f},{x},", turns=TURNS[:1]).replace(",,", ",,", 1)
    + "Source,CH1" + rows(",,{t:.9f},{x},", turns=TURNS[1:2]) + rows(",,,{t:.9f},{x},", turns=TURNS[2:]),
}  # fmt: skip


@pytest.mark.parametrize("style", BOTH_PLANES)
def test_spreadsheets_give_the_same_positions(tmp_path, style):
    measurement = read_text(tmp_path, BOTH_PLANES[style])
    assert_planes(measurement, x=X, y=Y)
    assert measurement.unit == "mm"


@pytest.mark.parametrize("style", ONE_PLANE)
def test_oscilloscopes_give_the_same_positions(tmp_path, style):
    assert_planes(read_text(tmp_path, ONE_PLANE[style]), x=X)


def test_other_encodings(tmp_path):
    assert_planes(read_text(tmp_path, ("Größe\n" + HEAD + BODY).encode("cp1252")), x=X, y=Y)
    assert_planes(read_text(tmp_path, (HEAD + BODY).encode("utf-16"), encoding="utf-16"), x=X, y=Y)


@pytest.mark.parametrize("axis", ["turn,x\n{n},{x}", "time (s),x\n{t:.5e},{x}"])
def test_rows_that_are_absent_become_gaps(tmp_path, axis):
    head, pattern = axis.split("\n")
    kept = (TURNS < 50) | (TURNS > 57)
    assert_planes(
        read_text(tmp_path, f"{head}\n" + rows(pattern, turns=TURNS[kept])), x=np.where(kept, X, np.nan)
    )


def test_pandas_empty_cells_are_lost_turns(tmp_path):
    values = np.where(TURNS % 50 == 0, np.nan, X)
    assert_planes(read_text(tmp_path, pd.DataFrame({"x": values}).to_csv(index=False)), x=values)


def test_a_spreadsheets_missing_value_is_a_lost_turn_and_a_comment_is_none(tmp_path):
    text = "x\n" + rows("{x}", turns=TURNS[:70]) + "#N/A\n# refilled\n" + rows("{x}", turns=TURNS[71:])
    assert_planes(read_text(tmp_path, text), x=np.where(TURNS == 70, np.nan, X))


@pytest.mark.parametrize("style", BOTH_PLANES)
def test_the_rest_of_a_long_file_is_read_like_its_start(tmp_path, monkeypatch, style):
    monkeypatch.setattr("twin.models.tables.text._CHUNK_ROWS", 30)
    assert_planes(read_text(tmp_path, BOTH_PLANES[style]), x=X, y=Y)


def test_thousands_are_told_from_decimals(tmp_path):
    text = "turn;x\n" + "".join(f"{n + 1000:,};{x * 1000:,.1f}\n" for n, x in zip(TURNS, X, strict=True))
    measurement = read_text(tmp_path, text.translate(str.maketrans(".,", ",.")))
    assert_planes(measurement, x=X * 1000)
    assert measurement.first_turn == 1000


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (german(rows("{x}")), "one number with a decimal comma, or two"),
        ("turn;x\n" + "".join(f"{n};{int(x * 1000) + 4000:,}\n" for n, x in enumerate(X)), "group thousands"),
        (HEAD + BODY.replace(f"\n77,{X[77]}", "\n77,#DIV/0!"), "line 79: '#DIV/0!'"),
        (HEAD + BODY.replace(f"\n2,{X[2]}", "\n2,oops"), "line 4: 'oops'"),
        (HEAD + "oops" + BODY[1:], "line 2: 'oops'"),
        ("x (mm)\noops\n" + rows("{x}"), "line 2: 'oops'"),
        ("O.125\n" + rows("{x}"), "line 1: 'O.125'"),
        ("#DIV/0!\n" + rows("{x}"), "line 1: '#DIV/0!'"),
        ("0.5\n0.25\noops\n" + rows("{x}"), "line 3: 'oops'"),
        (rows("{x}") + "#VALUE!\n" + rows("{x}"), "line 201: '#VALUE!'"),
        (HEAD + rows("{n},{x} mm,{y}"), "line 2: .* unit in the heading"),
        (HEAD + BODY + BODY, "more than once"),
        (HEAD + rows("{n}0,{x},{y}"), "advances by 10"),
        (
            "x\n" + rows("{x}", turns=TURNS[:99]) + "\n" + rows("{x}", turns=TURNS[99:]),
            "line 101: this empty row",
        ),
        (HEAD + rows("{n},{x},{y}", turns=TURNS[:9]), "at least 32"),
        (HEAD + BODY + "9000000000000,1,1\n", "over the limit"),
        ((HEAD + BODY).encode("utf-16"), "--encoding utf-16"),
        ("", "no column of numbers"),
    ],
    ids=lambda value: value if len(value) < 45 else "",
)
def test_what_is_ambiguous_or_broken_is_refused_by_its_cause(tmp_path, content, reason):
    with pytest.raises(InputError, match=reason):
        read_text(tmp_path, content)


def test_options_settle_what_a_file_leaves_open(tmp_path):
    assert_planes(read_text(tmp_path, german(rows("{x}")), decimal=","), x=X)
    text = "CH1,CH2,CH3\n" + rows("{y},{x},{y}")
    measurement = read_text(tmp_path, text, x=["ch2"], y=["CH1"], action="CH3")
    assert_planes(measurement, y=Y, x=X)
    np.testing.assert_array_equal(measurement.action, Y)
    with pytest.raises(InputError, match="--x CH9"):
        read_text(tmp_path, text, x=["CH9"])


def test_arrays(tmp_path):
    np.save(tmp_path / "one.npy", X)
    np.savez(tmp_path / "two.npz", x=X, y=Y, comment="hello")
    scipy.io.savemat(tmp_path / "two.mat", {"bpm": {"x": X[:, None], "y": Y, "gain": 2.0}})
    assert_planes(read(tmp_path / "one.npy"), x=X)
    assert_planes(read(tmp_path / "two.npz"), x=X, y=Y)
    assert_planes(read(tmp_path / "two.mat"), x=X, y=Y)
    for matrix in (np.array([X, Y]), np.array([X, Y]).T):
        np.save(tmp_path / "matrix.npy", matrix)
        np.testing.assert_array_equal(
            [each.values for each in read(tmp_path / "matrix.npy").channels], [X, Y]
        )


def test_a_squarish_matrix_needs_its_turn_axis(tmp_path):
    np.save(tmp_path / "ring.npy", np.tile(X, (300, 1)))
    with pytest.raises(InputError, match="--turn-axis"):
        read(tmp_path / "ring.npy")
    assert read(tmp_path / "ring.npy", ReadOptions(turn_axis=1)).turns == 200


def test_hdf5_with_a_chosen_dataset(tmp_path):
    with h5py.File(tmp_path / "shift.h5", "w") as file:
        file["bpm1/position"], file["bpm2/position"] = X, Y
        file["bpm2/position"].attrs["units"] = "um"
    with pytest.raises(InputError, match="--dataset: bpm1/position, bpm2/position"):
        read(tmp_path / "shift.h5")
    measurement = read(tmp_path / "shift.h5", ReadOptions(dataset="/bpm2/position"))
    assert_planes(measurement, x=Y)
    assert measurement.unit == "um"


@pytest.mark.parametrize("name", ["lhc", "ascii", "doros_positions"])
def test_accelerator_formats(tmp_path, name):
    planes = (pd.DataFrame([values], index=["BPM.1"]) for values in (X, Y))
    data = turn_by_turn.TbtData([turn_by_turn.TransverseData(*planes)], nturns=200)
    turn_by_turn.write_tbt(tmp_path / "data.sdds", data, datatype=name)
    assert_planes(read(next(tmp_path.iterdir()), ReadOptions(format=name)), x=X, y=Y)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([{}] * 40))
    with pytest.raises(InputError, match="never loaded"):
        read(tmp_path / "objects.npy")


@pytest.mark.parametrize("ending", ["npy", "npz", "mat", "h5", "sdds", "xlsx"])
@pytest.mark.parametrize("content", [b"", b"not what the ending says " * 20], ids=["empty", "text"])
def test_a_file_of_another_kind_is_refused(tmp_path, ending, content):
    (path := tmp_path / f"data.{ending}").write_bytes(content)
    with pytest.raises(InputError, match="--format"):
        read(path)


def test_named_monitors_stay_columns_even_if_they_outnumber_the_turns(tmp_path):
    values = np.random.default_rng(0).normal(size=(40, 50)).round(4)
    names = [f"BPM{number}" for number in range(50)]
    np.savetxt(tmp_path / "ring.csv", values, "%.4f", ",", header=",".join(names), comments="")
    channels = read(tmp_path / "ring.csv").channels
    assert [each.name for each in channels] == names
    np.testing.assert_array_equal([each.values for each in channels], values.T)


def test_a_decimal_comma_is_found_after_many_rows_of_whole_numbers(tmp_path):
    (tmp_path / "late.csv").write_text("turn;x\n" + "".join(f"{turn};0\n" for turn in range(10_000)))
    with (tmp_path / "late.csv").open("a") as file:
        file.write("10000;1,234\n10001;-0,5\n")
    assert read(tmp_path / "late.csv").channels[0].values[-2:].tolist() == [1.234, -0.5]
