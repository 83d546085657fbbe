"""The headers' arithmetic against NumPy, and against the Python kernels' rounding."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest

from twin.aie.adf import run_project
from twin.aie.operations import LIMB_BITS, shift_round_saturate


def expected_results(numbers):
    a, b = numbers[:32].astype(np.int64), numbers[32:64].astype(np.int64)
    x, z, lanes = a[:16], b[:16], np.arange(8)
    c, d = a[::2] + 1j * a[1::2], b[::2] + 1j * b[1::2]
    wide, bytes_ = numbers[:16].view(np.int32).astype(np.int64), numbers[:64].view(np.int8).astype(np.int64)
    f, g = np.float32(x[:8]) * (np.float32(1) / np.float32(3)), np.float32(z[:8] / 16)
    halves = f[:4] + f[4:]
    return {
        "srs": [
            shift_round_saturate(value % 2**LIMB_BITS, value >> LIMB_BITS, 2, rounding, saturation, 8)
            for rounding in range(8)
            for saturation in range(3)
            for value in a.tolist()
        ],
        "add": (a + b).astype(np.int16),
        "saturating_add": np.clip(a + b, -32768, 32767),
        "select": np.maximum(a, b),
        "clamp": np.clip(a, -100, 200),
        "mac": x * z + x * z[3],
        "wide": (wide * wide >> 31).astype(np.int32),
        "complex": (c * d.conj()).view(float),
        "zip": np.stack([a.reshape(-1, 2), b.reshape(-1, 2)], 1).ravel()[32:],
        "unzip": np.concatenate([a, b]).reshape(-1, 4)[1::2].ravel(),
        "transpose": a.reshape(4, 8).T.ravel(),
        "fill": np.concatenate([b[-3:], a[:-3]]),
        "odd": a.reshape(-1, 2)[1::2].ravel(),
        "mmul": (a.reshape(4, 8) @ b.reshape(8, 4) + b.reshape(4, 8) @ a.reshape(8, 4)).ravel(),
        "sliding": np.correlate(np.roll(a, -27), z[2:10])[:8],
        "symmetric": np.correlate(a[1:], z[[0, 1, 2, 3, 2, 1, 0]])[:8],
        "mul8": np.correlate(a, z[:4])[:8],
        "mul16": bytes_[:8] @ bytes_.reshape(8, 16),
        "lmul8": (np.roll(wide, -1) * wide[2]).astype(float),
        "mul4_sym_ct": np.convolve(c, z[[0, 1, 2, 3, 2, 1, 0]], "valid")[:4].copy().view(float),
        "shuffle32": a.reshape(-1, 2)[:, ::-1].ravel(),
        "fpmac": g + np.concatenate([f, g])[3 + lanes] * f[5],
        "reduce_add": [(halves[0] + halves[2]) + (halves[1] + halves[3])] * 4,
        "to_fixed": np.rint(4 * g),
        "scalar_to_fixed": [3, -3, np.rint(4 * g[0]), 2**31 - 1],
        "sin": np.rint(32768 * np.sin(np.floor(np.array([0.5, -1, 3, 0]) / np.pi * 2**19) * np.pi / 2**19))
        / 32768,
    }


@pytest.mark.parametrize("limit", [600, 32768])
def test_each_family_computes_what_the_documentation_says(tmp_path, limit):
    numbers = np.random.default_rng(limit).integers(-limit, limit, 128).astype(np.int16)
    np.savetxt(tmp_path / "in.txt", numbers.reshape(-1, 4), "%d")
    run = run_project(Path(__file__).parent / "projects" / "arithmetic.cpp", data=tmp_path)
    results = defaultdict(list)
    for line in run.printed.splitlines():
        name, values = line.split(":")
        results[name] += map(float, values.split())
    expected = {name: np.array(values, float).tolist() for name, values in expected_results(numbers).items()}
    assert [name for name in expected if results[name] != expected[name]] == []
    assert results.keys() == expected.keys()
