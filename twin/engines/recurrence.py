"""The timing primitives as a max-plus recurrence: each handshake's edge follows from earlier ones.

Handshakes are worked out as soon as all that they depend on is known, not in order of time.
"""

from typing import Any

from twin.engines.edges import edge_after, edge_time_fs
from twin.engines.layout import Tables
from twin.engines.skipping import next_needed_cycle
from twin.models.graph import EMITTED, TIME, TURN, WORD, Rows
from twin.models.jit import inlined, kernel


@kernel
def advance(tables: Tables, until_turn: int, log: Rows, sweeps: int) -> bool:
    """Sweep the handshakes until nothing moves, and say if that was reached. Each moves once in a sweep."""
    stages, progress, items, lists = tables.stages, tables.progress, tables.items, tables.lists
    for _ in range(sweeps):
        moved = False
        for index in range(len(tables.sources)):
            moved |= _emit(tables, tables.sources[index], until_turn)
        for index in range(len(tables.handshakes)):
            handshake = tables.handshakes[index]
            feeder, fed = stages[handshake.feeder], progress[handshake.feeder]
            if fed.left >= fed.visible:
                continue
            if not handshake.simple:
                moved |= _shake_many(tables, index, log)
                continue
            taker, taken = stages[handshake.taker], progress[handshake.taker]
            if taken.created - taken.left >= taker.room:
                continue
            item = items[feeder.ring + (fed.left & feeder.mask)]
            edge = max(tables.next_edges[index], item.ready_edge)
            if not taker.drops:
                edge = max(edge, _first_free_edge(taker, taken, items))
            if taker.waits:
                edge = _first_open_edge(taker, edge, lists)
            time_fs = edge_time_fs(taker.clock, edge)
            tables.next_edges[index] = edge + 1
            _leave(feeder, fed, items, log, edge, time_fs)
            _enter(taker, taken, items, lists, log, edge, time_fs, item.turn, item.word)
            moved = True
        if not moved:
            return True
    return False


@inlined
def _shake_many(tables: Tables, index: int, log: Rows) -> bool:
    """A fork, a join or the end of a branch."""
    stages, progress, items, members = tables.stages, tables.progress, tables.items, tables.members
    handshake = tables.handshakes[index]
    edge = tables.next_edges[index]
    for member in range(handshake.first, handshake.middle):
        stage, state = stages[members[member]], progress[members[member]]
        if state.left >= state.visible:
            return False
        edge = max(edge, items[stage.ring + (state.left & stage.mask)].ready_edge)
    waits = False
    for member in range(handshake.middle, handshake.end):
        stage, state = stages[members[member]], progress[members[member]]
        if state.created - state.left >= stage.room:
            return False
        if not stage.drops:
            edge = max(edge, _first_free_edge(stage, state, items))
        waits |= stage.waits
    while waits:
        before = edge
        for member in range(handshake.middle, handshake.end):
            edge = _first_open_edge(stages[members[member]], edge, tables.lists)
        waits = edge != before
    first = stages[handshake.feeder]
    item = items[first.ring + (progress[handshake.feeder].left & first.mask)]
    time_fs = edge_time_fs(first.leaving_clock, edge)
    tables.next_edges[index] = edge + 1
    for member in range(handshake.first, handshake.middle):
        _leave(stages[members[member]], progress[members[member]], items, log, edge, time_fs)
    for member in range(handshake.middle, handshake.end):
        stage, state = stages[members[member]], progress[members[member]]
        _enter(stage, state, items, tables.lists, log, edge, time_fs, item.turn, item.word)
    return True


@inlined
def _emit(tables: Tables, source: Any, until_turn: int) -> bool:
    stage, state = tables.stages[source.stage], tables.progress[source.stage]
    if state.created > state.left or source.turn >= until_turn:
        return False
    burst = source.turn * source.period
    if tables.progress[source.skipping.fifo].peak_fill >= source.skipping.safe_fill:
        watched_cycle = burst + source.watched + (source.period if source.beat > source.watched else 0)
        source.beat = next_needed_cycle(source.skipping, burst + source.beat, watched_cycle) - burst
        if source.beat >= source.beats:
            source.turn, source.beat = source.turn + 1, max(source.beat - source.period, 0)
            burst += source.period
            if source.turn >= until_turn:
                return False
    item = tables.items[stage.ring + (state.created & stage.mask)]
    item.ready_edge = source.first_cycle + burst + source.beat
    item.entered_fs = edge_time_fs(stage.clock, item.ready_edge)
    item.turn = source.turn
    item.word = source.turn if source.beat == source.watched else -1
    state.created = state.visible = state.created + 1
    source.beat += 1
    if source.beat == source.beats:
        source.turn, source.beat = source.turn + 1, 0
    return True


@inlined
def _first_free_edge(stage: Any, state: Any, items: Any) -> int:
    edge: int = state.next_entry
    if stage.capacity and state.created >= stage.capacity:
        edge = max(edge, items[stage.ring + ((state.created - stage.capacity) & stage.mask)].credit_edge)
    return edge


@inlined
def _first_open_edge(stage: Any, edge: int, lists: Any) -> int:
    while True:
        before = edge
        for pause in range(stage.pauses, stage.pauses_end, 3):
            into = (edge + lists[pause + 2]) % lists[pause]
            if into < lists[pause + 1]:
                edge += lists[pause + 1] - into
        while stage.stalls_at < stage.stalls_end:
            time_fs = edge_time_fs(stage.clock, edge)
            if time_fs < lists[stage.stalls_at]:
                break
            edge = max(edge, edge_after(stage.clock, lists[stage.stalls_at + 1] - 1))
            stage.stalls_at += 2
        if edge == before:
            return edge


@inlined
def _leave(stage: Any, state: Any, items: Any, log: Rows, edge: int, time_fs: int) -> None:
    number = state.left
    item = items[stage.ring + (number & stage.mask)]
    state.left = number + 1
    if stage.capacity:
        credit_edge = (edge_after(stage.clock, time_fs) - 1 if stage.converts else edge) + stage.credit_cycles
        item.credit_edge = credit_edge
        # Of an entry and an earlier item's credit, whichever is worked out last updates the peak.
        while number + state.peak_fill < state.created:
            if items[stage.ring + ((number + state.peak_fill) & stage.mask)].entered_edge >= credit_edge:
                break
            state.peak_fill += 1
    if item.word >= 0:
        latency_fs = time_fs - item.entered_fs
        state.items += 1
        state.latency_sum_fs += latency_fs
        state.latency_min_fs = min(state.latency_min_fs, latency_fs)
        state.latency_max_fs = max(state.latency_max_fs, latency_fs)
        state.stall_cycles += edge - item.ready_edge
        if stage.logs_exit:
            _note(log, state.exit_row, time_fs, item.turn, item.word, 1)
            state.exit_row += 1


@inlined
def _enter(
    stage: Any, state: Any, items: Any, lists: Any, log: Rows, edge: int, time_fs: int, turn: int, word: int
) -> None:
    lost = False
    if stage.gated:
        while stage.lost_at < stage.lost_end and turn >= lists[stage.lost_at + 1]:
            stage.lost_at += 2
        lost = word >= 0 and stage.lost_at < stage.lost_end and turn >= lists[stage.lost_at]
        shut = time_fs < stage.opens_fs or state.entries >= stage.most_items
        if not lost and (shut or (stage.watched_only and word < 0)):
            return
    if lost or (stage.drops and edge < _first_free_edge(stage, state, items)):
        if state.dropped == 0:
            state.first_drop_turn = turn
        state.dropped += 1
        return
    state.entries += 1
    ready_edge = (edge_after(stage.leaving_clock, time_fs + stage.delay_fs) - 1) if stage.converts else edge
    ready_edge += stage.latency_cycles
    if stage.irregular:
        _enter_irregular(stage, state, items, lists, log, edge, time_fs, turn, word, ready_edge)
    else:
        _add_item(stage, state, items, log, edge, time_fs, turn, word, ready_edge)
        state.visible = state.created
        state.next_entry = edge + stage.interval
    if stage.capacity:
        while True:
            oldest = min(state.created - state.peak_fill, state.left) - 1
            if oldest < 0 or items[stage.ring + (oldest & stage.mask)].credit_edge <= edge:
                break
            state.peak_fill = state.created - oldest


@kernel
def _enter_irregular(
    stage: Any,
    state: Any,
    items: Any,
    lists: Any,
    log: Rows,
    edge: int,
    time_fs: int,
    turn: int,
    word: int,
    ready_edge: int,
) -> None:
    emitted = lists[stage.emits_at]
    state.next_entry = edge + lists[stage.intervals_at]
    stage.emits_at = stage.emits_at + 1 if stage.emits_at + 1 < stage.emits_end else stage.emits
    stage.intervals_at = (
        stage.intervals_at + 1 if stage.intervals_at + 1 < stage.intervals_end else stage.intervals
    )
    if emitted == 0 and word >= 0 and stage.logs_entry:
        _note(log, state.entry_row, time_fs, turn, word, 0)
        state.entry_row += 1
    for _ in range(emitted):
        _add_item(stage, state, items, log, edge, time_fs, turn, word, ready_edge)
        if state.created - state.visible == stage.frame_items:
            for number in range(state.visible, state.created):
                items[stage.ring + (number & stage.mask)].ready_edge = ready_edge
            state.visible = state.created


@inlined
def _add_item(
    stage: Any,
    state: Any,
    items: Any,
    log: Rows,
    edge: int,
    time_fs: int,
    turn: int,
    word: int,
    ready_edge: int,
) -> None:
    item = items[stage.ring + (state.created & stage.mask)]
    state.created += 1
    item.ready_edge, item.entered_edge, item.entered_fs, item.turn, item.word = (
        ready_edge,
        edge,
        time_fs,
        turn,
        word,
    )
    if word >= 0:
        if stage.logs_entry:
            _note(log, state.entry_row, time_fs, turn, word, 1)
            state.entry_row += 1
        if stage.renumbers:
            item.word = state.words
            state.words += 1


@inlined
def _note(log: Rows, row: int, time_fs: int, turn: int, word: int, emitted: int) -> None:
    log[row, TIME], log[row, TURN], log[row, WORD], log[row, EMITTED] = time_fs, turn, word, emitted
