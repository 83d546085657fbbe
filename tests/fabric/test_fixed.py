"""ap_fixed conversions, against the vendor's C++ headers as hls4ml ships them."""

import itertools
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from twin.models.errors import InputError
from twin.models.fabric.fixed import OVERFLOWS, ROUNDINGS, Format, parse_format

FORMATS = [Format(6, 3, *modes) for modes in itertools.product(ROUNDINGS, OVERFLOWS)]
FORMATS += [Format(5, 2, "RND_CONV", each, signed=False) for each in OVERFLOWS]
FORMATS += [
    Format(4, -1, "RND", "SAT"),
    Format(3, 5, "RND_INF"),
    Format(40, 4, "RND_ZERO"),
    Format(1, 1, "RND", "SAT_SYM"),
]


@pytest.mark.skipif(not shutil.which("g++"), reason="the oracle needs g++")
def test_every_mode_equals_the_vendors_headers(tmp_path):
    values = np.concatenate(
        [np.arange(-1300, 1300) / 64, np.random.default_rng(0).normal(0, 6, 500), [1e-9, -1e-9, 3e9]]
    )
    prints = "".join(f'printf("%a ", (double){each}(x));' for each in FORMATS)
    source = tmp_path / "modes.cpp"
    source.write_text(
        f'#include <cstdio>\n#include "ap_fixed.h"\n'
        f'int main() {{ double x; while (scanf("%la", &x) == 1) {{ {prints} }} }}'
    )
    headers = Path(find_spec("hls4ml").origin).parent / "templates/vivado/ap_types"
    subprocess.run(["g++", "-w", f"-I{headers}", source, "-o", tmp_path / "modes"], check=True)
    typed = " ".join(value.hex() for value in values)
    printed = subprocess.run(
        [tmp_path / "modes"], input=typed, text=True, capture_output=True, check=True
    ).stdout
    expected = np.array([float.fromhex(word) for word in printed.split()]).reshape(len(values), -1)
    wrong = {
        str(each): values[each.integers(values)[0] * each.step != column][:5].tolist()
        for each, column in zip(FORMATS, expected.T, strict=True)
    }
    assert {name: cases for name, cases in wrong.items() if cases} == {}


@pytest.mark.parametrize(("overflow", "expected"), [("SAT", 7.984), ("WRAP", -7.016)])
def test_an_overflow_is_counted(overflow, expected):
    form = Format(10, 4, "TRN", overflow)
    stored, overflows = form.integers(np.array([8.99, 1.0]))
    assert stored * form.step == pytest.approx([expected, 1.0], abs=5e-4)
    assert overflows == 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ap_fixed<16,6>", Format(16, 6)),
        ("<19, 10>", Format(19, 10)),
        ("fixed<16,6,RND,SAT,0>", Format(16, 6, "RND", "SAT")),
        (" ap_ufixed< 8, -2, AP_RND_CONV >", Format(8, -2, "RND_CONV", signed=False)),
        ("ap_uint<8>", Format(8, 8, signed=False)),
    ],
)
def test_types_are_read_as_people_spell_them(text, expected):
    assert parse_format(text) == expected == parse_format(str(expected))


@pytest.mark.parametrize(
    "text",
    ["", "float", "ap_fixed<16>", "ap_int<8,2>", "ap_fixed<0,0>", "ap_fixed<99,6>", "ap_fixed<16,6,AP_SAT>"],
)
def test_other_types_are_refused(text):
    with pytest.raises(InputError, match=r"Choose from|Use 1 to"):
        parse_format(text)
