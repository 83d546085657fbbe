"""The poles of a long filter's loop, against the eigenvalues of the companion matrix."""

from unittest.mock import patch

import numpy as np
import pytest

import twin
from twin.betatron.linear import open_loop
from twin.betatron.roots import roots_of


def assert_same_roots(found, expected, tolerance):
    distances = np.abs(found[:, None] - expected)
    assert len(found) == len(expected)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < tolerance


@pytest.mark.parametrize(("length", "gain"), [(70, 0.05), (281, 1e-6), (281, 0.02), (299, 5)])
def test_a_long_filter_has_the_poles_of_its_companion_matrix(length, gain):
    fir = {"taps": 300, "length": length, "frequency": 0.228 * length, "gain": gain}
    loop = open_loop(twin.load("betatron-fir", {f"controller.{key}": fir[key] for key in fir}), 2500)
    coefficients = np.polynomial.polynomial.polysub(loop.denominator, loop.numerator)
    expected = np.roots(coefficients)
    with patch("numpy.roots", side_effect=AssertionError("the slow way was taken")):
        found = loop.closed_poles()
    # At a low gain the matrix gives the fast poles only roughly, so Newton's step measures the error as well.
    assert_same_roots(found, expected, 1e-7)
    assert np.abs(np.polyval(coefficients, found) / np.polyval(np.polyder(coefficients), found)).max() < 1e-13
    assert np.abs(found).max() == pytest.approx(np.abs(expected).max(), abs=1e-12)
    assert (found.imag == 0).sum() == (expected.imag == 0).sum()


def test_zeros_at_either_end_lower_the_degree_or_are_roots():
    coefficients = np.concatenate([[0, 2], np.zeros(99), [-2, 0]])
    assert_same_roots(roots_of(coefficients), np.append(np.exp(2j * np.pi * np.arange(100) / 100), 0), 1e-14)


@pytest.mark.parametrize("factor", [[1, -1, 0.25], [1, -1e6]], ids=["a double root", "an overflow"])
def test_roots_that_cannot_be_proven_are_left_to_numpy(factor):
    coefficients = np.convolve(factor, np.random.default_rng(0).standard_normal(100))
    np.testing.assert_array_equal(roots_of(coefficients), np.roots(coefficients))
