"""The timing primitives as a max-plus recurrence: each handshake's edge follows from earlier ones.

Handshakes are worked out in batches, as soon as all that they depend on is known, not in order of time. An
entry depends on the credit of an earlier item, which keeps batches as small as the smallest FIFO. So the
recurrence can also run *hopefully*, as if nothing ever filled, and say afterwards whether that was true.
"""

from typing import Any

import numpy as np

from twin.engines.edges import edge_after, edge_time_fs
from twin.engines.layout import BATCH, Tables
from twin.engines.skipping import next_needed_cycle
from twin.models.graph import EMITTED, TIME, TURN, WORD, Rows
from twin.models.jit import inlined, kernel

DONE, LOG_FULL, OVERFILLED = range(3)


@kernel
def advance(tables: Tables, until_turn: int, log: Rows, hopeful: bool) -> int:
    """Sweep the handshakes until nothing moves or a log is full, or until the hope turns out to be false."""
    moved = True
    while moved:
        moved = False
        for index in range(len(tables.sources)):
            moved |= _emit(tables, tables.sources[index], until_turn)
        for index in range(len(tables.handshakes)):
            count = _movable(tables, tables.handshakes[index], hopeful)
            if count < 0:
                return LOG_FULL
            if count:
                _shake(tables, tables.handshakes[index], count, log, hopeful)
                moved = True
        if hopeful and _overfilled(tables, settled=not moved):
            return OVERFILLED
    return DONE


@inlined
def _overfilled(tables: Tables, settled: bool) -> bool:
    for index in range(len(tables.stages)):
        stage, state = tables.stages[index], tables.progress[index]
        fill = max(state.peak_fill, state.created - state.left if settled else 0)
        # An entry that leaves no item behind needs a free place all the same.
        if 0 < stage.capacity < fill + (stage.gated or stage.irregular):
            return True
    return False


@kernel
def copy_live_items(tables: Tables, source: Any, target: Any) -> None:
    """Copy the items that later handshakes may still look at."""
    for index in range(len(tables.stages)):
        stage, state = tables.stages[index], tables.progress[index]
        for number in range(max(min(state.left, state.created - state.peak_fill) - 1, 0), state.created):
            target[stage.ring + (number & stage.mask)] = source[stage.ring + (number & stage.mask)]


@inlined
def _at(index: int) -> Any:
    """An unsigned index spares the test for negative ones."""
    return np.uint64(index)


@inlined
def _place(stage: Any, number: int) -> Any:
    return _at(stage.ring + (number & stage.mask))


@inlined
def _movable(tables: Tables, handshake: Any, hopeful: bool) -> int:
    """How many items can pass with what is known now; -1 if a log has no room for them."""
    count, log_rows = 1 if handshake.coupled else BATCH, BATCH
    for member in range(handshake.feeders, handshake.takers):
        stage, state = tables.stages[tables.lists[member]], tables.progress[tables.lists[member]]
        count = min(count, state.visible - state.left)
        if stage.logs_exit:
            log_rows = min(log_rows, state.exit_rows_end - state.exit_row)
    for member in range(handshake.takers, handshake.end if count else 0):
        stage, state = tables.stages[tables.lists[member]], tables.progress[tables.lists[member]]
        places = stage.mask - stage.most_emitted if hopeful or not stage.capacity else stage.capacity
        room, rows = max(places - (state.created - state.left), 0), state.entry_rows_end - state.entry_row
        if stage.most_emitted > 1:
            room, rows = -(-room // stage.most_emitted), rows // stage.most_emitted
        count = min(count, room)
        if stage.logs_entry:
            log_rows = min(log_rows, rows)
    return min(count, log_rows) if log_rows or not count else -1


@inlined
def _shake(tables: Tables, handshake: Any, count: int, log: Rows, hopeful: bool) -> None:
    """The edges are settled in the first feeder's items, whose tags are the ones that travel on."""
    stages, progress, items, lists = tables.stages, tables.progress, tables.items, tables.lists
    feeder, fed = stages[lists[handshake.feeders]], progress[lists[handshake.feeders]]
    first = fed.left
    for member in range(handshake.feeders + 1, handshake.takers):
        stage, state = stages[lists[member]], progress[lists[member]]
        for offset in range(count):
            item = items[_place(feeder, first + offset)]
            item.left_edge = max(item.left_edge, items[_place(stage, state.left + offset)].ready_edge)
    if handshake.coupled:
        _wait_for_all(tables, handshake, items[_place(feeder, first)], fed.next_exit, hopeful)
    for member in range(handshake.takers, handshake.end):
        _enter(tables, lists[member], lists[handshake.feeders], count, log, hopeful)
    for offset in range(count if handshake.takers == handshake.end else 0):
        item = items[_place(feeder, first + offset)]
        item.left_edge = max(item.left_edge, fed.next_exit)
        item.left_fs, fed.next_exit = edge_time_fs(feeder.leaving_clock, item.left_edge), item.left_edge + 1
    for member in range(handshake.feeders, handshake.takers):
        _leave(stages[lists[member]], progress[lists[member]], items, log, feeder, first, count)


@kernel
def _wait_for_all(tables: Tables, handshake: Any, item: Any, earliest: int, hopeful: bool) -> None:
    before, edge = -1, max(item.left_edge, earliest)
    while edge != before:
        before = edge
        for member in range(handshake.takers, handshake.end):
            stage, state = tables.stages[tables.lists[member]], tables.progress[tables.lists[member]]
            if not stage.drops:
                credit_edge = (
                    0 if hopeful else _credit_edge(stage, state.created, state.peak_fill, tables.items)
                )
                edge = max(edge, state.next_entry, credit_edge)
            edge = _first_open_edge(stage, state, edge, tables.lists)
    item.left_edge = edge


@kernel
def _emit(tables: Tables, source: Any, until_turn: int) -> bool:
    stage, state, items = tables.stages[source.stage], tables.progress[source.stage], tables.items
    skips = tables.progress[source.skipping.fifo].peak_fill >= source.skipping.safe_fill
    turn, beat, created = source.turn, source.beat, state.created
    while created < state.left + BATCH and turn < until_turn:
        burst = turn * source.period
        if skips:
            watched_cycle = burst + source.watched + (source.period if beat > source.watched else 0)
            beat = next_needed_cycle(source.skipping, burst + beat, watched_cycle) - burst
            if beat >= source.beats:
                turn, beat, burst = turn + 1, max(beat - source.period, 0), burst + source.period
                if turn >= until_turn:
                    break
        item = items[_place(stage, created)]
        item.ready_edge = item.left_edge = source.first_cycle + burst + beat
        item.entered_fs = edge_time_fs(stage.clock, item.ready_edge)
        item.turn, item.word = turn, turn if beat == source.watched else -1
        created += 1
        turn, beat = (turn, beat + 1) if beat + 1 < source.beats else (turn + 1, 0)
    moved: bool = created > state.created
    source.turn, source.beat, state.created, state.visible = turn, beat, created, created
    return moved


@inlined
def _credit_edge(stage: Any, created: int, peak_fill: int, items: Any) -> int:
    """When the next place comes free. A stage that has never been full had one before its last entry."""
    edge: int = (
        items[_place(stage, created - stage.capacity)].credit_edge if 0 < stage.capacity <= peak_fill else 0
    )
    return edge


@inlined
def _first_open_edge(stage: Any, state: Any, edge: int, lists: Any) -> int:
    while True:
        before, pause = edge, stage.pauses
        while pause < stage.pauses_end:
            period, length, offset = lists[_at(pause)], lists[_at(pause + 1)], lists[_at(pause + 2)]
            edge += max(length - np.int64(_at(edge + offset) % _at(period)), 0)
            pause += 3
        while (
            state.stalls_at < stage.stalls_end and edge_time_fs(stage.clock, edge) >= lists[state.stalls_at]
        ):
            edge = max(edge, edge_after(stage.clock, lists[state.stalls_at + 1] - 1))
            state.stalls_at += 2
        if edge == before:
            return edge


@kernel
def _enter(tables: Tables, taker: int, feeder: int, count: int, log: Rows, hopeful: bool) -> None:
    """Settle the edges of `count` of the feeder's items, and take them in."""
    # The same code twice: knowing that a stage is plain lets the compiler drop most of it.
    if hopeful and tables.stages[taker].plain:
        _enter_each(tables, taker, feeder, count, log, True, True)
    else:
        _enter_each(tables, taker, feeder, count, log, hopeful, False)


@inlined
def _enter_each(
    tables: Tables, taker: int, feeder: int, count: int, log: Rows, hopeful: bool, plain: bool
) -> None:
    stage, state, items, lists = tables.stages[taker], tables.progress[taker], tables.items, tables.lists
    ring, mask, first = tables.stages[feeder].ring, tables.stages[feeder].mask, tables.progress[feeder].left
    earliest, created, next_entry = tables.progress[feeder].next_exit, state.created, state.next_entry
    latest_credit = items[_place(stage, state.left - 1)].credit_edge if stage.capacity and state.left else 0
    for number in range(first, first + count):
        offer = items[_at(ring + (number & mask))]
        free_edge = (
            next_entry if hopeful else max(next_entry, _credit_edge(stage, created, state.peak_fill, items))
        )
        edge = max(offer.left_edge, earliest, 0 if stage.drops and not plain else free_edge)
        if not plain and stage.waits:
            edge = _first_open_edge(stage, state, edge, lists)
        time_fs, turn, word = edge_time_fs(stage.clock, edge), offer.turn, offer.word
        offer.left_edge, offer.left_fs, earliest = edge, time_fs, edge + 1
        if not plain and not _admits(stage, state, lists, time_fs, turn, word, edge >= free_edge):
            continue
        ready_edge = edge_after(stage.leaving_clock, time_fs + stage.delay_fs) - 1 if stage.converts else edge
        ready_edge += stage.latency_cycles
        if not plain and stage.irregular:
            next_entry = edge + lists[state.intervals_at]
            created = _enter_irregular(stage, state, items, lists, log, offer, created, ready_edge)
        else:
            _add_item(stage, state, items[_place(stage, created)], log, edge, time_fs, turn, word, ready_edge)
            created, next_entry = created + 1, edge + stage.interval
        # Of an entry and an earlier item's credit, whichever is worked out last updates the peak.
        while edge < latest_credit and state.peak_fill < stage.mask:
            oldest = min(created - state.peak_fill, state.left) - 1
            if oldest < 0 or items[_place(stage, oldest)].credit_edge <= edge:
                break
            state.peak_fill = created - oldest
    state.created, state.next_entry = created, next_entry
    if not stage.irregular:
        state.visible = created


@inlined
def _admits(stage: Any, state: Any, lists: Any, time_fs: int, turn: int, word: int, has_room: bool) -> bool:
    """Whether an item enters. If not it is discarded, as is meant, or dropped and counted."""
    while state.lost_at < stage.lost_end and turn >= lists[state.lost_at + 1]:
        state.lost_at += 2
    if not (state.lost_at < stage.lost_end and word >= 0 and turn >= lists[state.lost_at]):
        if time_fs < stage.opens_fs or state.entries >= stage.most_items or (stage.watched_only and word < 0):
            return False
        if has_room:
            state.entries += 1
            return True
    state.first_drop_turn = state.first_drop_turn if state.dropped else turn
    state.dropped += 1
    return False


@kernel
def _enter_irregular(
    stage: Any, state: Any, items: Any, lists: Any, log: Rows, offer: Any, created: int, ready_edge: int
) -> int:
    """A rate change or a frame. Returns the new count of items created."""
    emitted, edge, time_fs = lists[state.emits_at], offer.left_edge, offer.left_fs
    state.emits_at = state.emits_at + 1 if state.emits_at + 1 < stage.emits_end else stage.emits
    state.intervals_at = (
        state.intervals_at + 1 if state.intervals_at + 1 < stage.intervals_end else stage.intervals
    )
    if emitted == 0 and offer.word >= 0 and stage.logs_entry:
        _note(log, state.entry_row, time_fs, offer.turn, offer.word, 0)
        state.entry_row += 1
    for _ in range(emitted):
        _add_item(
            stage,
            state,
            items[_place(stage, created)],
            log,
            edge,
            time_fs,
            offer.turn,
            offer.word,
            ready_edge,
        )
        created += 1
        if created - state.visible == stage.frame_items:
            for number in range(state.visible, created):
                item = items[_place(stage, number)]
                item.ready_edge = item.left_edge = ready_edge
            state.visible = created
    return created


@inlined
def _add_item(
    stage: Any,
    state: Any,
    item: Any,
    log: Rows,
    edge: int,
    time_fs: int,
    turn: int,
    word: int,
    ready_edge: int,
) -> None:
    item.entered_edge, item.entered_fs, item.ready_edge, item.left_edge = (
        edge,
        time_fs,
        ready_edge,
        ready_edge,
    )
    item.turn, item.word = turn, word
    if stage.logs_entry and word >= 0:
        _note(log, state.entry_row, time_fs, turn, word, 1)
        state.entry_row += 1
        if stage.renumbers:
            item.word = state.words
            state.words += 1


@kernel
def _leave(stage: Any, state: Any, items: Any, log: Rows, feeder: Any, first: int, count: int) -> None:
    """Let `count` items go, on the edges that were settled in the handshake's first feeder."""
    watched, total_fs, stall_cycles = 0, state.latency_sum_fs, 0
    least_fs, most_fs = state.latency_min_fs, state.latency_max_fs
    left, created, peak_fill, edge = state.left, state.created, state.peak_fill, 0
    # Held in locals, as the compiler cannot know that writing an item leaves the stage alone.
    ring, mask, feeder_ring, feeder_mask, bounded = (
        stage.ring,
        stage.mask,
        feeder.ring,
        feeder.mask,
        stage.capacity > 0,
    )
    for offset in range(count):
        settled = items[_at(feeder_ring + ((first + offset) & feeder_mask))]
        item = items[_at(ring + ((left + offset) & mask))]
        edge, time_fs = settled.left_edge, settled.left_fs
        if bounded:
            credit_edge = (
                edge_after(stage.clock, time_fs) - 1 if stage.converts else edge
            ) + stage.credit_cycles
            item.credit_edge = credit_edge
            while left + offset + peak_fill < created:
                if items[_at(ring + ((left + offset + peak_fill) & mask))].entered_edge >= credit_edge:
                    break
                peak_fill += 1
        if item.word >= 0:
            latency_fs = time_fs - item.entered_fs
            least_fs, most_fs, total_fs = (
                min(least_fs, latency_fs),
                max(most_fs, latency_fs),
                total_fs + latency_fs,
            )
            stall_cycles += edge - item.ready_edge
            if stage.logs_exit:
                _note(log, state.exit_row + watched, time_fs, item.turn, item.word, 1)
            watched += 1
    state.left, state.next_exit, state.peak_fill = left + count, edge + 1, peak_fill
    state.latency_min_fs, state.latency_max_fs, state.latency_sum_fs = least_fs, most_fs, total_fs
    state.items += watched
    state.exit_row += watched
    state.stall_cycles += stall_cycles


@inlined
def _note(log: Rows, row: int, time_fs: int, turn: int, word: int, emitted: int) -> None:
    at = _at(row)
    log[at, TIME], log[at, TURN], log[at, WORD], log[at, EMITTED] = time_fs, turn, word, emitted
