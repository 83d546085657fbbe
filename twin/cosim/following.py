"""The kernels that every turn passes through: they follow the items by the taps' events, and answer the bench.

`plan` takes in events and lists the data functions that are due. Once these have run (model_calls.py), `answer`
writes their results into the inbox. Python itself is needed only between chunks of turns, and for a fault.
"""

from collections.abc import Callable
from typing import cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from twin.cosim.description import RECORD_HEAD, Role
from twin.cosim.events import DATA, FATE_SHIFT, OVER_AT, POINT_SHIFT, TIME_FS, WAKE, WHAT, Fate
from twin.cosim.ledger import KEPT_DATA, KEPT_POINT, KEPT_TIME, KEPT_TURN, NONE, RING_TURNS, Ledger
from twin.models.graph import EMITTED, TIME, TURN, WORD
from twin.models.hardware.kapture import BITS, CHANNELS
from twin.models.jit import inlined, kernel
from twin.models.scheduling.edges import edge_time_fs

GO_ON, READY, ASK, NEXT_CHUNK, LOGS_FULL, OVER = range(6)
"""Statuses. After READY, call `answer`; after ASK, hand the inbox to the bench."""
COMPLAINT, UNEXPECTED, SILENT, NO_DRAWS = range(6, 10)
"""Faults: of the bench, of an item that no input accounts for, of a stage that owes one, and of the generator."""

# Numba takes plain numbers as constants.
_LATCH, _NOTICE, _NOISE, _STARVED = int(Role.LATCH), int(Role.NOTICE), int(Role.NOISE), int(Role.STARVED)
_ENTERS, _DROPPED, _DISCARDED = int(Fate.ENTERS), int(Fate.DROPPED), int(Fate.DISCARDED)
_OTHER_BUNCH, _UNKNOWN, _MORE_DATA = int(Fate.OTHER_BUNCH), int(Fate.UNKNOWN_DATA), int(Fate.MORE_DATA)
_LOW_HALF = 0xFFFFFFFF


def _typed_call(context: object, *numbers: types.Integer) -> object:
    def generate(_: object, builder: ir.IRBuilder, signature: object, values: list[ir.Value]) -> ir.Value:
        function = ir.FunctionType(ir.IntType(64), [ir.IntType(64)] * (len(values) - 1))
        return builder.call(builder.inttoptr(values[0], function.as_pointer()), values[1:])

    return types.int64(*[types.int64] * len(numbers)), generate


def _exchange_at(
    context: object, address: int, handle: int, inbox: int, words: int, events: int, capacity: int
) -> object:
    return _typed_call(context, address, handle, inbox, words, events, capacity)


call_address = cast(Callable[[int, int, int, int, int, int], int], intrinsic(_exchange_at))
"""In a kernel: calls the C function at an address with five whole numbers."""


@inlined
def _as_float(bits: int) -> np.float32:
    return np.uint32(bits & _LOW_HALF).view(np.float32)


@inlined
def _as_bits(value: float) -> int:
    return int(np.int64(np.float32(value).view(np.uint32)))


@inlined
def _rank(what: int) -> int:
    """Within an instant: along the data's flow, and a complaint or further data before the item itself."""
    return (what >> FATE_SHIFT) ^ 0xFF


@kernel
def take_events(ledger: Ledger, count: int) -> None:
    """Sort the events of each instant, whose order differs between simulators. They are nearly sorted."""
    events, cursor = ledger.events, ledger.cursors[0]
    for newest in range(1, count):
        time_fs, what, data = events[newest, TIME_FS], events[newest, WHAT], events[newest, DATA]
        row = newest
        while row and events[row - 1, TIME_FS] == time_fs and _rank(events[row - 1, WHAT]) > _rank(what):
            events[row, WHAT], events[row, DATA] = events[row - 1, WHAT], events[row - 1, DATA]
            row -= 1
        events[row, WHAT], events[row, DATA] = what, data
    cursor.events, cursor.events_done = count, 0
    cursor.wakes += 1


@inlined
def _log(rows: NDArray[np.int64], row: int, time_fs: int, turn: int, word: int, last: int) -> None:
    """`last` is whether an entry emits anything, or for an exit the time of the entry."""
    rows[row, TIME], rows[row, TURN], rows[row, WORD], rows[row, EMITTED] = time_fs, turn, word, last


@inlined
def _push(ledger: Ledger, number: int, turn: int, word: int, time_fs: int, values_at: int) -> None:
    track = ledger.tracks[number]
    item = ledger.items[number, track.coming & (ledger.items.shape[1] - 1)]
    item.turn, item.word, item.entered_fs, item.values_at = turn, word, time_fs, values_at
    track.coming += 1
    track.words += 1


@inlined
def _call(ledger: Ledger, model: int, turn: int, row: int, x_at: int, y_at: int) -> None:
    cursor = ledger.cursors[0]
    call = ledger.calls[cursor.calls]
    call.model, call.turn, call.row, call.x_at, call.y_at = model, turn, row, x_at, y_at
    cursor.calls += 1


@inlined
def _drop(ledger: Ledger, number: int, turn: int, time_fs: int) -> None:
    track = ledger.tracks[number]
    if not track.dropped:
        track.first_drop_turn, track.first_drop_fs = turn, time_fs
    track.dropped += 1


@inlined
def _enter(
    ledger: Ledger, number: int, time_fs: int, emitted: bool, fill: int, turn: int, word: int, x_at: int
) -> int:
    """An item enters a track, and becomes a group of items. Each gets a call of the stage's model, if it has one."""
    track, places, group = ledger.tracks[number], ledger.items.shape[1], 1
    if emitted:
        group = ledger.groups[track.groups_at + track.groups_done % track.groups_length]
        track.groups_done += 1
    ledger.cursors[0].fault_track = number
    if track.coming - track.oldest + group > places:  # more than any sound stage holds
        return SILENT
    for earlier in range(group):
        _log(ledger.entered[number], track.entered_rows, time_fs, turn, word, emitted)
        track.entered_rows += 1
        y_at = x_at
        if track.model != NONE:
            if emitted and ledger.cursors[0].draws_seen < (track.words + 1) * track.draws:
                return NO_DRAWS
            y_at = track.values_at + (track.words & (places - 1)) * (track.width + 1) + 1
            _call(ledger, track.model, turn, track.words if emitted else NONE, x_at, y_at)
        if emitted:
            made = track.words if track.numbers_words else word
            _push(ledger, number, turn, made, time_fs, y_at)
            if track.copy != NONE:
                _push(ledger, track.copy, turn, made, time_fs, y_at)
            track.peak_fill = max(track.peak_fill, fill + earlier + 1)
    return GO_ON


@inlined
def _pass_on(ledger: Ledger, number: int, time_fs: int, fate: int, fill: int) -> int:
    """Move the oldest item of the point's feeder."""
    point, mask = ledger.points[number], ledger.items.shape[1] - 1
    feeder = ledger.tracks[point.feeder]
    item = ledger.items[point.feeder, feeder.oldest & mask]
    feeder.oldest += 1
    word = ledger.data[number, 0] & _LOW_HALF if point.renumbers else item.word
    _log(ledger.left[point.feeder], feeder.left_rows, time_fs, item.turn, word, item.entered_fs)
    feeder.left_rows += 1
    feeder.last_left_fs, latency_fs = time_fs, time_fs - item.entered_fs
    feeder.least_fs = min(feeder.least_fs, latency_fs)
    turn_fs = edge_time_fs(ledger.clocks[0], 1) - edge_time_fs(ledger.clocks[0], 0)
    if 2 * (latency_fs - feeder.least_fs) < turn_fs:
        feeder.late_turn = NONE
    elif feeder.late_turn == NONE:
        feeder.late_turn = item.turn
    if point.track == NONE or fate == _DISCARDED:
        return GO_ON
    if fate == _DROPPED:
        _drop(ledger, point.track, item.turn, time_fs)
        return GO_ON
    x_at = item.values_at
    if point.floats:
        x_at = point.floats_at + (point.passed & mask) * point.floats
        point.passed += 1
        for index in range(point.floats):
            ledger.values[x_at + index] = _as_float(ledger.data[number, index // 2] >> 32 * (index % 2))
    return _enter(ledger, point.track, time_fs, fate == _ENTERS, fill, item.turn, item.word, x_at)


@inlined
def _take_in(ledger: Ledger, number: int, time_fs: int, fate: int, fill: int, data: int) -> int:
    """One event of a point."""
    cursor, point = ledger.cursors[0], ledger.points[number]
    ledger.data[number, fill if fate == _MORE_DATA else 0] = data
    if fate == _MORE_DATA:
        return GO_ON
    cursor.fault_point, cursor.fault_track = number, point.feeder
    if fate >= _UNKNOWN or point.role == _NOTICE:
        cursor.fault_fill, cursor.fault_data = fate if fate >= _UNKNOWN else fill, data
        return COMPLAINT
    if fate == _OTHER_BUNCH + _DROPPED:
        _drop(ledger, point.track, NONE, time_fs)
    elif fate == _OTHER_BUNCH + _ENTERS:
        ledger.tracks[point.track].peak_fill = max(ledger.tracks[point.track].peak_fill, fill + 1)
    elif point.role == _NOISE:
        ledger.draws[cursor.draws_seen % len(ledger.draws)] = _as_float(data)
        cursor.draws_seen += 1
    elif point.role == _STARVED:
        cursor.asked_turns, cursor.is_starved, cursor.lacks_frame = fill + 1, True, data
    else:
        turn = NONE
        if point.feeder != NONE:
            feeder = ledger.tracks[point.feeder]
            if feeder.oldest == feeder.coming:
                return UNEXPECTED
            turn = ledger.items[point.feeder, feeder.oldest & (ledger.items.shape[1] - 1)].turn
        if point.keeps:
            row = ledger.kept[cursor.kept_rows]
            row[KEPT_POINT], row[KEPT_TURN], row[KEPT_TIME] = number, turn, time_fs
            for index in range(point.words):
                row[KEPT_DATA + index] = ledger.data[number, index]
            cursor.kept_rows += 1
        if point.role == _LATCH:
            latch = ledger.latches[cursor.latches_seen % len(ledger.latches)]
            latch[0], latch[1] = time_fs, data
            cursor.latches_seen += 1
        if point.feeder != NONE:
            return _pass_on(ledger, number, time_fs, fate, fill)
    return GO_ON


@inlined
def _plan_turns(ledger: Ledger) -> int:
    """Run the beam ahead for as long as no word that is still to be latched could reach it."""
    cursor, source = ledger.cursors[0], ledger.tracks[0]
    while cursor.made_turns < cursor.turns and source.coming - source.oldest < RING_TURNS:
        turn = cursor.made_turns
        decided_fs = edge_time_fs(ledger.clocks[0], turn) - cursor.delay_fs
        if decided_fs > cursor.now_fs:
            break
        if turn == cursor.allowed_turns:
            return NEXT_CHUNK
        while cursor.latches_done < cursor.latches_seen:
            latch = ledger.latches[cursor.latches_done % len(ledger.latches)]
            if latch[0] >= decided_fs:
                break
            cursor.held, cursor.has_latched = latch[1], True
            cursor.latches_done += 1
        held_at = cursor.held_at + turn % RING_TURNS * len(ledger.latch_fields)
        for index in range(len(ledger.latch_fields)):
            field = ledger.latch_fields[index]
            code = ((cursor.held >> field.shift & (1 << field.bits) - 1) ^ field.flip) - (1 << field.bits - 1)
            ledger.values[held_at + index] = code * field.scale if cursor.has_latched else 0.0
        _call(ledger, NONE, turn, turn, held_at, cursor.codes_at + turn % RING_TURNS * CHANNELS)
        beat_fs = edge_time_fs(ledger.clocks[1], cursor.first_watched_edge + turn * cursor.turn_edges)
        _push(ledger, 0, turn, turn, beat_fs, NONE)
        cursor.made_turns += 1
    return READY


@kernel
def plan(ledger: Ledger) -> int:
    """Follow the events, and list the data functions that are due in `ledger.calls`."""
    cursor, events = ledger.cursors[0], ledger.events
    cursor.calls = 0
    room = len(ledger.kept) - cursor.kept_rows
    for number in range(len(ledger.tracks)):
        track = ledger.tracks[number]
        room = min(room, ledger.entered.shape[1] - max(track.entered_rows, track.left_rows))
    if room < cursor.most_group:
        return LOGS_FULL
    while cursor.events_done < cursor.events:
        if room < cursor.most_group or cursor.calls + cursor.most_group + RING_TURNS > len(ledger.calls):
            return GO_ON
        row = cursor.events_done
        cursor.now_fs, what = events[row, TIME_FS], events[row, WHAT]
        cursor.events_done += 1
        if what >> POINT_SHIFT != WAKE:
            fate, fill = what >> FATE_SHIFT & 0xFF, what & _LOW_HALF
            status = _take_in(ledger, what >> POINT_SHIFT, cursor.now_fs, fate, fill, events[row, DATA])
            if status != GO_ON:
                return status
            room -= cursor.most_group
    return _plan_turns(ledger)


@inlined
def _check_progress(ledger: Ledger) -> int:
    """The last stage of a branch that holds anything has nobody but a stalled model to wait for."""
    cursor, checked_branch = ledger.cursors[0], NONE
    for number in range(len(ledger.tracks) - 1, -1, -1):
        track = ledger.tracks[number]
        # Quanta that wait for the rest of their frame owe nothing, and may stay when the episode ends.
        owes = track.oldest < track.coming and not (track.waits_for_frames and cursor.lacks_frame)
        if owes and track.branch not in (checked_branch, NONE):
            checked_branch = track.branch
            oldest = ledger.items[number, track.oldest & (ledger.items.shape[1] - 1)]
            if cursor.now_fs - max(oldest.entered_fs, track.last_left_fs) > track.patience_fs:
                cursor.fault_track = number
                return SILENT
    return OVER if checked_branch == NONE and cursor.now_fs > cursor.last_beat_fs else GO_ON


@inlined
def _put_half(ledger: Ledger, field: int, index: int, bits: int) -> None:
    """The inbox has words of 64 bits, which take two values each. They are written in order."""
    at = field + index // 2
    ledger.inbox[at] = ledger.inbox[at] & _LOW_HALF | bits << 32 if index % 2 else bits


@kernel
def answer(ledger: Ledger) -> int:
    """Write the inbox. A bench in this process gets it at once, and runs until it asks again."""
    cursor, inbox, values = ledger.cursors[0], ledger.inbox, ledger.values
    if cursor.is_starved:
        cursor.is_starved = False
        status = _check_progress(ledger)
        if status != GO_ON:
            inbox[OVER_AT] = status == OVER
            return status
    for turn in range(cursor.packed_turns, cursor.made_turns):
        codes = 0
        for channel in range(CHANNELS):
            codes |= int(values[cursor.codes_at + turn % RING_TURNS * CHANNELS + channel]) << BITS * channel
        inbox[cursor.adc_field + 1 + turn % RING_TURNS] = codes
    cursor.packed_turns = made = cursor.made_turns
    # After the last turn, the ADC is told that it has whatever it asks for.
    inbox[cursor.adc_field] = max(made, cursor.asked_turns) if made == cursor.turns else made
    for number in range(len(ledger.answers)):
        wanted = ledger.answers[number]
        track = ledger.tracks[wanted.track]
        if track.oldest < track.coming:
            item = ledger.items[wanted.track, track.oldest & (ledger.items.shape[1] - 1)]
            inbox[wanted.field], inbox[wanted.field + 1] = track.oldest + 1, item.word
            # A record has the step's number, then the sample, which lies just before the values, and then those.
            head = RECORD_HEAD if wanted.is_record else 0
            for index in range(-1 if wanted.is_record else 0, wanted.floats):
                _put_half(ledger, wanted.field + 1, head + index, _as_bits(values[item.values_at + index]))
    if not cursor.address:
        return ASK
    events = ledger.events
    count = call_address(
        cursor.address, cursor.handle, inbox.ctypes.data, len(inbox), events.ctypes.data, len(events)
    )
    take_events(ledger, count)
    return GO_ON
