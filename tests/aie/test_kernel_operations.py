"""The operations that kernels are written from: what they compute and when."""

import math
from fractions import Fraction

import numpy as np
import pytest

from twin.aie.graph import Graph
from twin.aie.kernels.dense import reduce_lanes
from twin.aie.operations import ROUNDINGS, SATURATIONS
from twin.aie.program import Program
from twin.aie.simulation import Simulation
from twin.models.errors import InputError


def through(body, samples, dtype="float32", out_type="float32"):
    samples = np.atleast_2d(samples)
    k = Program("forever")
    result = body(k, k.read(k.stream_in("in", dtype), samples.shape[1]))
    k.write(k.stream_out("out", out_type), result)
    graph = Graph()
    kernel = graph.kernel("kernel", k)
    graph.connect(graph.input("x", samples.shape[1], dtype), kernel["in"])
    graph.output("y", kernel["out"], len(result))
    return Simulation(graph).run({"x": samples}).outputs["y"]


def test_lanes_are_shuffled_as_in_the_thesis():
    x = np.arange(8.0)
    assert through(lambda k, v: v.shuffle(0x01237654), x).tolist() == [[4, 5, 6, 7, 3, 2, 1, 0]]
    assert through(lambda k, v: v.shuffle(0x01237654, start=2), x).tolist() == [[6, 7, 0, 1, 5, 4, 3, 2]]


def test_fpmac_negates_lanes_and_takes_magnitudes():
    result = through(lambda k, v: k.fpmac(k.constant(10), v, k.constant(-2), 0b0101, True), [1, 2, 3, 4])
    assert result.tolist() == [[8, 14, 4, 18]]


def test_fpmac_rounds_the_product_before_adding():
    result = through(lambda k, v: k.fpmac(v[1], v[0], v[0]), [1 + 2**-12, -(1 + 2**-11)])
    assert result.item() == 0


def test_a_reduction_takes_the_21_cycles_of_the_thesis_listing():
    k = Program()
    assert reduce_lanes([k.constant([1.0] * 8)], k.fpadd)[0].ready_as_factor == 21


@pytest.mark.parametrize(("accumulators", "cycles"), [(1, 127), (2, 64), (4, 64)])
def test_one_accumulator_halves_the_float_rate(accumulators, cycles):
    k = Program()
    sums = [k.constant(0)] * accumulators
    for index in range(64):
        sums[index % accumulators] = k.fpmac(sums[index % accumulators], k.constant([1] * 8), k.constant(1))
    assert k.cycles.body == cycles


@pytest.mark.parametrize(
    ("x", "z", "rate"),
    [
        ("int8", "int8", 128),
        ("int16", "int8", 64),
        ("int16", "int16", 32),
        ("int32", "int16", 16),
        ("int32", "int32", 8),
    ],
)
def test_integer_rates_are_those_of_table_2_1(x, z, rate):
    k, total = Program(), None
    for _ in range(10):
        total = k.mac(total, k.constant([1] * 128, x), k.constant([1] * 128, z), 8)
    assert k.cycles.body == 1280 // rate


def exactly_rounded(value, shift, rounding):
    exact = Fraction(value, 2**shift)
    low, high = math.floor(exact), math.ceil(exact)
    if rounding in ("floor", "ceiling"):
        return low if rounding == "floor" else high
    if exact - low != Fraction(1, 2):
        return round(exact)
    even, odd = sorted((low, high), key=lambda n: n % 2)
    inward, away = sorted((low, high), key=abs)
    ties = {"up": high, "down": low, "away": away, "inward": inward, "even": even, "odd": odd}
    return ties[rounding.removeprefix("half_")]


@pytest.mark.parametrize("saturation", SATURATIONS)
@pytest.mark.parametrize("rounding", ROUNDINGS)
def test_shift_round_saturate_equals_exact_fractions(rounding, saturation):
    values = np.arange(-1100, 1100).reshape(-1, 8)
    result = through(lambda k, v: k.srs(k.ups(v), 3, "int8", rounding, saturation), values, "int32", "int8")
    rounded = np.array([exactly_rounded(int(value), 3, rounding) for value in values.flat])
    limited = {
        "wrap": rounded.astype(np.int8),
        "saturate": rounded.clip(-128, 127),
        "symmetric": rounded.clip(-127, 127),
    }
    assert result.ravel().tolist() == limited[saturation].tolist()


@pytest.mark.parametrize("shift", [0, 20, 35, 40, 50])
def test_products_of_int32_sum_in_80_bits(shift):
    values = np.random.default_rng(0).integers(-(2**31), 2**31, (50, 32))
    values[0] = -(2**31)

    def body(k, v):
        return k.srs(k.mac(None, v[:16], v[16:], 1), shift, "int32", "half_even", "saturate")

    sums = [sum(int(x) * int(z) for x, z in zip(row[:16], row[16:], strict=True)) for row in values]
    expected = [min(max(exactly_rounded(total, shift, "half_even"), -(2**31)), 2**31 - 1) for total in sums]
    assert through(body, values, "int32", "int32").ravel().tolist() == expected


def test_an_accumulator_of_48_bits_wraps():
    def body(k, v):
        return k.srs(k.mac(k.ups(v, 17), k.constant(1, "int16"), k.constant(0, "int16"), 1), 17, "int32")

    assert through(body, [[2**30 - 1], [2**30]], "int32", "int32").ravel().tolist() == [2**30 - 1, -(2**30)]


def test_a_load_and_a_store_in_one_bank_stall_the_core():
    def stalls(same_bank):
        k = Program()
        one, other = k.memory("one", 16), k.memory("other", 16)
        k.store(one, 0, k.constant([1] * 8))
        k.load(one if same_bank else other, 8)
        return k.cycles.memory_stalls

    assert (stalls(True), stalls(False)) == (1, 0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda k: k.load(k.memory("m", 8), 4), "Elements 4 to 11 lie outside 'm'"),
        (lambda k: k.store(k.parameter("w", 8), 0, k.constant(1)), "'w' is read-only"),
        (lambda k: k.fpadd(k.constant([1] * 4), k.constant([1] * 8)), "8 x float32"),
        (lambda k: k.srs(k.ups(k.constant(1, "int8")), 1, "int8", "half-even"), "Did you mean 'half_even'"),
        (lambda k: k.read(k.stream_in("s", "int8"), 3), "moves 4 elements at a time"),
        (lambda k: k.read(k.stream_out("s")), "'s' cannot be read"),
    ],
)
def test_a_mistake_in_a_kernel_is_named(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake(Program())
