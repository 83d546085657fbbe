"""The bunch-by-bunch filter's registers and its integer arithmetic, which are those of rtl/kf_bunch_fir.v."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.bunches.frames import ADC_FULL_SCALE, Frame
from twin.models.bunches.lanes import LANES, Floats, FrameWord, Reals, clipped, every, every_whole, in_lanes
from twin.models.jit import inlined
from twin.models.simd import Untyped, as_floats, as_whole, load, pair_products, store

MOST_TAPS = 32
"""Of 16 bits each, on 12-bit samples: their sum then fits 32 bits."""
MOST_BANKS = 4
ACTION_FULL_SCALE = 1 << 15
GAIN_BITS = 14
"""Fractional bits of a bunch's gain."""
MEAN_BITS = 16
"""Fractional bits of the factor that turns a sum over turns into their mean."""
_TAPS_AT_ONCE = 16
_WORDS_AT_ONCE = _TAPS_AT_ONCE // 2
_FIRST_TAP_ADDRESS, _FIRST_BUNCH_ADDRESS = 0x100, 0x10000

Integers = NDArray[np.int32]


class Registers(NamedTuple):
    """One plane's filter as the hardware holds it."""

    taps: NDArray[np.int64]
    """A row for each bank."""
    shift: int
    """The sum is shifted right by this, with rounding."""
    bank_of: NDArray[np.intp]
    gains: NDArray[np.int64]
    downsampling: int

    @property
    def mean_factor(self) -> int:
        return (1 << MEAN_BITS) // self.downsampling

    def writes(self, taps: int) -> list[tuple[int, int]]:
        """The addresses and values that set up a kf_bunch_fir with so many taps."""
        rows = np.pad(self.taps, ((0, 0), (0, taps - self.taps.shape[1]))) & 0xFFFF
        settings = self.bank_of << 16 | self.gains & 0xFFFF
        return [
            *enumerate((self.shift, self.downsampling, self.mean_factor)),
            *(
                (_FIRST_TAP_ADDRESS + MOST_TAPS * bank + tap, int(value))
                for (bank, tap), value in np.ndenumerate(rows)
            ),
            *enumerate(settings.tolist(), start=_FIRST_BUNCH_ADDRESS),
        ]

    def taps_across_turns(self) -> Reals:
        """From sample to action. Down-sampling counts as a mean before the filter, and another after it."""
        every_turn = np.kron(self.taps, np.eye(1, self.downsampling)) * ADC_FULL_SCALE / ACTION_FULL_SCALE
        mean = np.full(self.downsampling, self.mean_factor / 2**MEAN_BITS)
        window = np.convolve(mean, np.ones(self.downsampling) / self.downsampling) / 2**self.shift
        return np.array([np.convolve(row, window) for row in every_turn])


_BANKS, _SHIFT, _DOWNSAMPLING, _MEAN_FACTOR, _HAS_GAINS, _TURNS_SUMMED, _NEWEST_SLOT = _NUMBERS = range(7)
"""The columns of `_Filters.numbers`."""
_GAINS, _SUMS, _HELD, _BANK_MASKS = range(4)
"""The rows of `_Filters.by_bunch`. From the last on, each bank has one, with all bits set for its bunches."""


class _Filters(NamedTuple):
    """Each array has an entry for each plane. Samples and taps are packed two to a word."""

    numbers: NDArray[np.int64]
    taps: Integers
    """For each bank, and each slot that may be the newest: the tap of every slot."""
    by_bunch: Integers
    history: Integers
    """For each sixteen buckets: their samples, in slots that are overwritten in turn."""


def new_filters(planes: Sequence[Registers], frame: Frame) -> _Filters:
    slots = -(-max(each.taps.shape[1] for each in planes) // _TAPS_AT_ONCE) * _TAPS_AT_ONCE
    numbers = np.zeros((len(planes), len(_NUMBERS)), np.int64)
    taps = np.zeros((len(planes), MOST_BANKS, slots, slots), np.int16)
    by_bunch = np.zeros((len(planes), _BANK_MASKS + MOST_BANKS, frame.buckets), np.int32)
    ages = (np.arange(slots)[:, None] - np.arange(slots)) % slots
    for plane, each in enumerate(planes):
        numbers[plane, _BANKS], numbers[plane, _SHIFT] = len(each.taps), each.shift
        numbers[plane, _DOWNSAMPLING], numbers[plane, _MEAN_FACTOR] = each.downsampling, each.mean_factor
        numbers[plane, _HAS_GAINS] = (each.gains != 1 << GAIN_BITS).any()
        by_age = np.pad(each.taps, ((0, 0), (0, slots - each.taps.shape[1])))
        taps[plane, : len(each.taps)] = by_age[:, ages]
        by_bunch[plane, _GAINS] = each.gains
        by_bunch[plane, _BANK_MASKS:] = -1 * (each.bank_of == np.arange(MOST_BANKS)[:, None])
    return _Filters(
        numbers=numbers,
        taps=taps.view(np.int32),
        by_bunch=in_lanes(by_bunch, np.int32).reshape(len(planes), -1, frame.padded),
        history=in_lanes(np.zeros(frame.size * slots // 2), np.int32),
    )


@inlined
def filter_frame(filters: _Filters, turn: int, x: FrameWord, y: FrameWord) -> None:
    width = filters.by_bunch.shape[2]
    for plane in range(len(filters.numbers)):
        numbers, by_bunch, row = filters.numbers[plane], filters.by_bunch[plane], plane * width
        numbers[_TURNS_SUMMED] += 1
        if numbers[_TURNS_SUMMED] == numbers[_DOWNSAMPLING]:
            _update(numbers, filters.taps[plane], by_bunch, filters.history, x, y, row)
            continue
        # Between two updates the samples are summed, and the action is held.
        for block in range(0, width, LANES):
            sums = load(by_bunch, _SUMS * width + block, LANES) + _codes(x, row + block)
            store(by_bunch, _SUMS * width + block, sums)
            store(y, row + block, _actions(load(by_bunch, _HELD * width + block, LANES)))


@inlined
def _update(
    numbers: NDArray[np.int64],
    taps: Integers,
    by_bunch: Integers,
    history: Integers,
    x: Floats,
    y: Floats,
    row: int,
) -> None:
    """Store each bunch's newest sample in place of its oldest, and work out its action."""
    width, words, banks, holds = by_bunch.shape[1], taps.shape[2], numbers[_BANKS], numbers[_DOWNSAMPLING] > 1
    slot = numbers[_NEWEST_SLOT] + 1 if numbers[_NEWEST_SLOT] + 1 < 2 * words else 0
    numbers[_TURNS_SUMMED], numbers[_NEWEST_SLOT] = 0, slot
    place, others = every_whole(16 * (slot & 1)), every_whole(0xFFFF if slot & 1 else -0x10000)
    shift, mean_factor = every_whole(numbers[_SHIFT] - 1), every_whole(numbers[_MEAN_FACTOR])
    if banks == 1 and not holds and not numbers[_HAS_GAINS]:
        # Two short loops are faster than one long one, as the processor overlaps more of their rounds.
        for block in range(row, row + width, LANES):
            _remember(history, block * words + (slot >> 1) * LANES, _codes(x, block), place, others)
        pairs = _in_every_lane(taps[0, slot], 0), _in_every_lane(taps[0, slot], words - _WORDS_AT_ONCE)
        for block in range(row, row + width, LANES):
            summed = _sixteen_products(history, block * words, pairs[0])
            if words > _WORDS_AT_ONCE:
                summed += _sixteen_products(history, block * words + _WORDS_AT_ONCE * LANES, pairs[1])
            store(y, block, _actions(_saturated(_rounded_shift(summed, shift))))
        return
    for block in range(0, width, LANES):
        sample, first = _codes(x, row + block), (row + block) * words
        if holds:
            sums = sample + load(by_bunch, _SUMS * width + block, LANES)
            sample = _rounded_shift(sums * mean_factor, every_whole(MEAN_BITS - 1))
        _remember(history, first + (slot >> 1) * LANES, sample, place, others)
        summed = _products(history, first, taps[0, slot])
        for bank in range(1, banks):
            chosen = load(by_bunch, (_BANK_MASKS + bank) * width + block, LANES)
            summed += (_products(history, first, taps[bank, slot]) - summed) & chosen
        scaled = _saturated(_rounded_shift(summed, shift)) * load(by_bunch, _GAINS * width + block, LANES)
        action = _saturated(_rounded_shift(scaled, every_whole(GAIN_BITS - 1)))
        store(y, row + block, _actions(action))
        if holds:
            store(by_bunch, _SUMS * width + block, every_whole(0))
            store(by_bunch, _HELD * width + block, action)


@inlined
def _remember(history: Integers, word: int, sample: Untyped, place: Untyped, others: Untyped) -> None:
    """In one half of each word, of which `others` masks the other."""
    store(history, word, (load(history, word, LANES) & others) + ((sample & every_whole(0xFFFF)) << place))


@inlined
def _products(history: Integers, first: int, taps: Integers) -> Untyped:
    summed, half = _sixteen_products(history, first, _in_every_lane(taps, 0)), _WORDS_AT_ONCE
    if len(taps) > half:
        summed += _sixteen_products(history, first + half * LANES, _in_every_lane(taps, half))
    return summed


@inlined
def _in_every_lane(taps: Integers, word: int) -> Untyped:
    """Sixteen taps from this word on. Taken before a loop, they stay in registers."""
    return _four_words(taps[word:]) + _four_words(taps[word + 4 :])


@inlined
def _four_words(taps: Integers) -> Untyped:
    return every_whole(taps[0]), every_whole(taps[1]), every_whole(taps[2]), every_whole(taps[3])


@inlined
def _sixteen_products(history: Integers, first: int, pairs: Untyped) -> Untyped:
    summed = every_whole(0)
    for word in range(_WORDS_AT_ONCE):
        summed += pair_products(load(history, first + word * LANES, LANES), pairs[word])
    return summed


@inlined
def _codes(x: Floats, index: int) -> Untyped:
    return as_whole(load(x, index, LANES) * every(ADC_FULL_SCALE))


@inlined
def _actions(codes: Untyped) -> Untyped:
    return as_floats(codes) * every(1 / ACTION_FULL_SCALE)


@inlined
def _rounded_shift(values: Untyped, bits_but_one: Untyped) -> Untyped:
    return ((values >> bits_but_one) + every_whole(1)) >> every_whole(1)


@inlined
def _saturated(values: Untyped) -> Untyped:
    return clipped(values, every_whole(-ACTION_FULL_SCALE), every_whole(ACTION_FULL_SCALE - 1))
