import numpy as np
import pytest

from twin.models.errors import InputError
from twin.models.vlasov.impedance_file import read_table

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
        "# freq imag real\n1e9 -2 1.5\n2e9 4 3.5\n",
        "A resonator at 40 GHz\nfrequency_ghz,real_kohm,imaginary_ohm\n1,0.0015,-2\n2,0.0035,4\n",
        '#"Frequency / GHz"\t"Z [Real Part]"\t"Z [Imaginary Part]"\n#------\n1\t1.5\t-2\n2\t3.5\t4\n',
        "Frequency / MHz   Re / mOhm   Im / Ohm\n1000 1500 -2\n2000 3500 4\n",
    ],
)
def test_tables_as_people_save_them_read_the_same(tmp_path, content):
    table = table_of(tmp_path, content)
    assert list(table.frequency_hz) == [1e9, 2e9]
    assert table.ohms == pytest.approx([1.5 - 2j, 3.5 + 4j])


def test_a_table_is_linear_between_rows_and_zero_outside(tmp_path):
    ohms = table_of(tmp_path, PLAIN)(np.arange(22) * 1e8)
    assert ohms[[5, 15, 21]] == pytest.approx([0.75 - 1j, 2.5 + 1j, 0])


def test_an_edited_table_is_read_again(tmp_path):
    assert table_of(tmp_path, PLAIN) is table_of(tmp_path, PLAIN)
    assert table_of(tmp_path, PLAIN.replace("1.5", "2.5")).ohms[0] == 2.5 - 2j


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1e9;1,5;-2\n2e9;3,5;4\n", "line 1: cannot read.*decimal points"),
        ("1e9,1.5\n2e9,3.5\n", "line 1: cannot read.*three numbers"),
        ("1e9,1.5,-2\n2e9,nan,4\n", "line 2.*finite"),
        ("-1e9,1.5,-2\n2e9,1,4\n", "line 1.*zero or more"),
        ("1e9,1.5,-2\n1e9,1,4\n", "two rows"),
        ("10,1.5,-2\n20,1,4\n", "Name the unit"),
        ("f,re,im\nkHz,Ohm,Ohm\n" + PLAIN, "line 2: cannot tell which column is in kHz"),
        ("# f abs phase\n" + PLAIN, "line 1: the header names 'abs'"),
        ("f,Re (Ohm/m),Im (Ohm/m)\n" + PLAIN, "names 'Ohm/m'"),
        ("f,Re(Z/n),Im(Z/n)\n" + PLAIN, "names 'Z/n'"),
        ("f,re,im\n", "0 rows"),
        (PLAIN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_table_names_the_place_and_the_remedy(tmp_path, content, message):
    with pytest.raises(InputError, match=f"impedance.csv.*{message}"):
        table_of(tmp_path, content)
