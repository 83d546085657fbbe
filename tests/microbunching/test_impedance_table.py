import numpy as np
import pytest

from twin.models.errors import InputError
from twin.models.vlasov.impedance import read_table

PLAIN = "1e9,1.5,-2\n2e9,3.5,4\n"


def table_of(tmp_path, content):
    path = tmp_path / "impedance.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path)


@pytest.mark.parametrize(
    "content",
    [
        "\ufefffrequency_hz,real_ohm,imaginary_ohm\r\n1e9,1.5,-2\r\n2e9,3.5,4\r\n,,\r\n",
        "Impedance of the wall\n\nImZ,ReZ,freq,note\n-2,1.5,1e9,checked\n4,3.5,2e9,\n",
        "f (Hz)  Im(Z) [ohm]  Re(Z) [ohm]\n1e9 -2 1.5\n2e9 4 3.5\n",
        "# from a field solver\n  1e9   1.5  -2  # first\n\n2E+09 3.5 4",
        "Frequency (Hz)\tRe(Z)\tIm(Z)\n2e9\t3.5\t4\n1e9\t1.5\t-2\n",
        '"f";"real";"imag"\n"1000000000";"1.5";"-2"\n"2000000000";"3.5";"4"\n',
    ],
)
def test_tables_as_people_save_them_read_the_same(tmp_path, content):
    assert table_of(tmp_path, content) == table_of(tmp_path, PLAIN)


def test_a_table_is_linear_between_rows_and_zero_outside(tmp_path):
    ohms = table_of(tmp_path, PLAIN)(np.array([0, 0.5e9, 1.5e9, 2.1e9]))
    assert ohms == pytest.approx([0, 0.75 - 1j, 2.5 + 1j, 0])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1e9;1,5;-2\n2e9;3,5;4\n", "line 1: cannot read.*decimal points"),
        ("1e9,1.5\n2e9,3.5\n", "line 1: cannot read.*three numbers"),
        ("1e9,1.5,-2\n2e9,nan,4\n", "line 2.*finite"),
        ("-1e9,1.5,-2\n2e9,1,4\n", "line 1.*zero or more"),
        ("1e9,1.5,-2\n1e9,1,4\n", "two rows"),
        ("10,1.5,-2\n20,1,4\n", "in Hz, not GHz"),
        ("f (GHz),re,im\n" + PLAIN, "names the unit GHz"),
        ("f,re,im\n", "0 rows"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_place_and_the_remedy(tmp_path, content, message):
    with pytest.raises(InputError, match=f"impedance.csv.*{message}"):
        table_of(tmp_path, content)
