"""Runs actors (cores, DMAs, packet switches, ports to the fabric) that exchange tokens over channels.

Every actor has its own clock and runs until it needs a token, or room for one, that does not exist
yet. Only a packet merge depends on who is first, so merges are granted when nothing else can move.

The same source runs as plain Python on lists, which spares small graphs numba's start-up, and
compiled on arrays. So it keeps to what numba accepts.
"""

from typing import NamedTuple

from twin.aie import operations as op
from twin.aie.operations import Cells, Integers, execute

SETTLED_CYCLES = 120_000
"""The first sample comes at this cycle, when every kernel has done what it can without input."""
CAUSES = ("stream", "cascade", "lock", "parameter")
STREAM, CASCADE, LOCK, HOST = range(4)
ITERATION_END = 4
ALWAYS_LAST, LAST_ON_STOP = 1, 2
"""A token's tag is TLAST in bit 0, and above it the packet id."""
RUNNING, NEEDS_TOKEN, NEEDS_ROOM, NEEDS_HOST, NEEDS_GRANT, FINISHED, RUNAWAY = range(7)


class Actors(NamedTuple):
    at: Integers
    clock: Integers
    progress: Integers
    """Tokens moved by the current instruction. For a packet switch, one more than the open branch."""
    cell_base: Integers
    pool_base: Integers
    slot_base: Integers
    parameter_base: Integers
    told_to_stop: Integers
    iterations: Integers
    restarts: Integers
    state: Integers
    waits_on: Integers
    """A reader. For a merge, `previous` is the branch granted last; for a port, its last beat's cycle."""
    previous: Integers
    queued: Integers
    stalls: Integers


class Channels(NamedTuple):
    writer: Integers
    written: Integers
    next_send: Integers
    cause: Integers
    width: Integers
    mask: Integers
    ring: Integers
    data: Integers
    first_reader: Integers
    reader_count: Integers


class Readers(NamedTuple):
    actor: Integers
    channel: Integers
    taken: Integers
    latency: Integers
    credit: Integers
    capacity: Integers
    ring: Integers


class Machine(NamedTuple):
    actors: Actors
    channels: Channels
    readers: Readers
    code: Integers
    pool: Integers
    slots: Integers
    cells: Cells
    times: Integers
    """The rings of every channel and reader."""
    tags: Integers
    edge_cycles: Integers
    """For each word at a port: before the run the earliest cycle, after it the actual one."""
    edge_tags: Integers
    next_write: Integers
    """For each parameter, its next row of `writes`."""
    writes: Integers
    """Rows of (cycle, first cell); a negative cycle ends a parameter's rows. See `take_parameter`."""
    merges: Integers
    queue: Integers
    """A stack of actors that can move; entry 0 is its height."""
    trace: Integers
    """Rows of (actor, cause, start, end) after entry 0, which counts them."""
    iteration_limit: int


def run(m: Machine) -> None:
    while True:
        while m.queue[0]:
            actor = m.queue[m.queue[0]]
            m.queue[0] -= 1
            advance(m, actor)
            m.actors.queued[actor] = 0
        if not grant(m):
            return


def advance(m: Machine, actor: int) -> None:
    actors, code = m.actors, m.code
    at, base, slots = actors.at[actor], actors.cell_base[actor], actors.slot_base[actor]
    actors.state[actor] = RUNNING
    while True:
        kind = code[at]
        if kind >= op.COPY:
            execute(code, at, m.pool, actors.pool_base[actor], m.cells, base)
        elif kind == op.ADVANCE:
            actors.clock[actor] += code[at + 1]
        elif kind == op.REPEAT:
            stops = code[at + 3] and actors.told_to_stop[actor]
            actors.told_to_stop[actor] = 0
            if code[at + 2]:
                actors.iterations[actor] += 1
                note(m, actor, ITERATION_END, actors.clock[actor])
            if stops:
                actors.restarts[actor] += 1
            elif actors.iterations[actor] > m.iteration_limit:
                actors.state[actor] = RUNAWAY
                actors.iterations[actor] -= 1
                break
            else:
                at -= (code[at + 1] + 1) * op.FIELDS
        elif kind == op.PARAMETER:
            if not take_parameter(m, actor, at):
                break
        elif not transfer(m, actor, at, slots):
            break
        at += op.FIELDS
    actors.at[actor] = at


def transfer(m: Machine, actor: int, at: int, slots: int) -> bool:
    """Moves the tokens of one instruction, and says whether it is complete.

    GET: slot, tokens, first cell, whether TLAST means stop. PUT: slot, tokens, pool index, TLAST rule,
    packet id. FEED and DRAIN: words, first edge, words a sample and a beat, and the fabric's period as
    a fraction. MERGE and SPLIT: branches, gap. Their slot 0 is the trunk, and the branches follow.
    """
    actors, channels, code = m.actors, m.channels, m.code
    kind, base = code[at], actors.cell_base[actor]
    switching = kind >= op.MERGE
    while True:
        done = actors.progress[actor]
        reader = channel = -1
        if kind <= op.PUT:
            if done == code[at + 2]:
                actors.progress[actor] = 0
                return True
            reader, channel = (
                (m.slots[slots + code[at + 1]], -1) if kind == op.GET else (-1, m.slots[slots + code[at + 1]])
            )
        elif not switching:
            if done == code[at + 1]:
                actors.state[actor] = FINISHED
                return False
            reader, channel = (m.slots[slots], -1) if kind == op.DRAIN else (-1, m.slots[slots])
        elif kind == op.MERGE:
            if not done:
                actors.state[actor] = NEEDS_GRANT
                return False
            reader, channel = m.slots[slots + done], m.slots[slots]
        else:
            reader = m.slots[slots]

        cycle, tag, source, width = actors.clock[actor], 0, 0, 0
        if reader >= 0:
            incoming, taken = m.readers.channel[reader], m.readers.taken[reader]
            if taken == channels.written[incoming]:
                actors.state[actor], actors.waits_on[actor] = NEEDS_TOKEN, reader
                return False
            place, width = taken & channels.mask[incoming], channels.width[incoming]
            cycle = max(cycle, m.times[channels.ring[incoming] + place] + m.readers.latency[reader])
            tag, source = m.tags[channels.ring[incoming] + place], channels.data[incoming] + place * width
            if kind == op.SPLIT:
                done = done or 1 + (tag >> 1) % code[at + 1]
                channel = m.slots[slots + done]
        if channel >= 0:
            room = room_from(m, actor, channel)
            if room < 0:
                return False
            cycle, width = max(cycle, room), channels.width[channel]

        if kind in (op.FEED, op.DRAIN):
            cycle = cross_edge(m, actor, at, cycle, tag)
            tag = m.edge_tags[code[at + 2] + done]
        elif not switching and cycle > actors.clock[actor]:
            note(m, actor, channels.cause[channel if channel >= 0 else m.readers.channel[reader]], cycle)
        actors.clock[actor] = cycle

        if channel >= 0:
            if kind == op.PUT:
                rule = code[at + 4] if done + 1 == code[at + 2] else 0
                last = rule == ALWAYS_LAST or (rule == LAST_ON_STOP and actors.told_to_stop[actor] == 1)
                tag = 2 * code[at + 5] + last
            target = send(m, channel, cycle, tag)
            for element in range(width):
                if kind == op.PUT:
                    cell = base + m.pool[actors.pool_base[actor] + code[at + 3] + done * width + element]
                else:
                    cell = (source if switching else base + done * width) + element
                m.cells[target + element] = m.cells[cell]
        else:
            target = base + done * width + (code[at + 3] if kind == op.GET else 0)
            for element in range(width):
                m.cells[target + element] = m.cells[source + element]
            if kind == op.GET and code[at + 4] and tag & 1:
                actors.told_to_stop[actor] = 1
        if reader >= 0:
            incoming = m.readers.channel[reader]
            m.times[m.readers.ring[reader] + (m.readers.taken[reader] & channels.mask[incoming])] = cycle
            m.readers.taken[reader] += 1
            wake(m, channels.writer[incoming], NEEDS_ROOM, reader)

        if switching:
            actors.clock[actor] += 1 + (code[at + 2] if tag & 1 else 0)
            actors.progress[actor] = 0 if tag & 1 else done
        else:
            actors.progress[actor] = done + 1


def room_from(m: Machine, actor: int, channel: int) -> int:
    """The cycle from which every reader has room for one more token, or -1 while one has not."""
    readers, cycle = m.readers, 0
    first = m.channels.first_reader[channel]
    for reader in range(first, first + m.channels.reader_count[channel]):
        displaced = m.channels.written[channel] - readers.capacity[reader]
        if displaced >= readers.taken[reader]:
            m.actors.state[actor], m.actors.waits_on[actor] = NEEDS_ROOM, reader
            return -1
        if displaced >= 0:
            freed = m.times[readers.ring[reader] + (displaced & m.channels.mask[channel])]
            cycle = max(cycle, freed + readers.credit[reader])
    return cycle


def send(m: Machine, channel: int, cycle: int, tag: int) -> int:
    """Returns the first cell for the token's data. A channel moves one token a cycle."""
    channels = m.channels
    place = channels.written[channel] & channels.mask[channel]
    cycle = max(cycle, channels.next_send[channel])
    m.times[channels.ring[channel] + place] = cycle
    m.tags[channels.ring[channel] + place] = tag
    channels.next_send[channel] = cycle + 1
    channels.written[channel] += 1
    first = channels.first_reader[channel]
    for reader in range(first, first + channels.reader_count[channel]):
        wake(m, m.readers.actor[reader], NEEDS_TOKEN, reader)
    return int(channels.data[channel] + place * channels.width[channel])


def cross_edge(m: Machine, actor: int, at: int, cycle: int, tag: int) -> int:
    """Times one word at a port. A beat crosses on a fabric clock edge, and never spans two samples."""
    code, actors = m.code, m.actors
    edge, in_sample = code[at + 2] + actors.progress[actor], actors.progress[actor] % code[at + 3]
    in_beat = in_sample % code[at + 4]
    cycle = max(cycle, m.edge_cycles[edge])
    if code[at] == op.FEED:
        on_edge = in_beat == 0
    else:
        m.edge_tags[edge] = tag
        on_edge = in_beat + 1 == code[at + 4] or in_sample + 1 == code[at + 3]
    if on_edge:
        cycle = max(cycle, actors.previous[actor] + 1)
        fabric_edge = (cycle - 1) * code[at + 6] // code[at + 5] + 1
        cycle = -(-fabric_edge * code[at + 5] // code[at + 6])
        actors.previous[actor] = cycle
    for word in range(edge - in_beat, edge + 1):
        m.edge_cycles[word] = actors.previous[actor]
    return cycle


def take_parameter(m: Machine, actor: int, at: int) -> bool:
    """A synchronous parameter takes one write a call; an asynchronous one the latest, waiting for the first.

    The row before a parameter's first write is the end mark of the one before it.
    """
    code, actors = m.code, m.actors
    parameter = actors.parameter_base[actor] + code[at + 1]
    row = m.next_write[parameter]
    if code[at + 4] or m.writes[2 * row - 2] < 0:
        if m.writes[2 * row] < 0:
            actors.state[actor], actors.waits_on[actor] = NEEDS_HOST, code[at + 1]
            return False
        if m.writes[2 * row] > actors.clock[actor]:
            note(m, actor, HOST, m.writes[2 * row])
            actors.clock[actor] = m.writes[2 * row]
        row += 1
    while not code[at + 4] and 0 <= m.writes[2 * row] <= actors.clock[actor]:
        row += 1
    source = m.writes[2 * row - 1]
    if row != m.next_write[parameter] and source >= 0:
        for element in range(code[at + 3]):
            m.cells[actors.cell_base[actor] + code[at + 2] + element] = m.cells[source + element]
    m.next_write[parameter] = row
    return True


def grant(m: Machine) -> bool:
    """Opens the one branch, of all idle merges, whose packet can start first. Ties go round robin."""
    actors, best_cycle, best_actor, best_branch = m.actors, -1, -1, 0
    for actor in m.merges:
        if actors.state[actor] != NEEDS_GRANT:
            continue
        branches = m.code[actors.at[actor] + 1]
        for step in range(branches):
            branch = actors.previous[actor] + 1 + step
            branch -= branches if branch >= branches else 0
            reader = m.slots[actors.slot_base[actor] + 1 + branch]
            channel, taken = m.readers.channel[reader], m.readers.taken[reader]
            if taken < m.channels.written[channel]:
                sent = m.times[m.channels.ring[channel] + (taken & m.channels.mask[channel])]
                cycle = max(actors.clock[actor], sent + m.readers.latency[reader])
                if best_actor < 0 or cycle < best_cycle:
                    best_cycle, best_actor, best_branch = cycle, actor, branch
    if best_actor < 0:
        return False
    actors.progress[best_actor], actors.previous[best_actor] = best_branch + 1, best_branch
    wake(m, best_actor, NEEDS_GRANT, actors.waits_on[best_actor])
    return True


def wake(m: Machine, actor: int, need: int, reader: int) -> None:
    if m.actors.state[actor] == need and m.actors.waits_on[actor] == reader and not m.actors.queued[actor]:
        m.actors.queued[actor] = 1
        m.queue[0] += 1
        m.queue[m.queue[0]] = actor


def note(m: Machine, actor: int, cause: int, until: int) -> None:
    """Books a stall from the actor's clock until the given cycle, or the end of an iteration."""
    if cause != ITERATION_END and until > SETTLED_CYCLES:
        m.actors.stalls[len(CAUSES) * actor + cause] += until - max(m.actors.clock[actor], SETTLED_CYCLES)
    row = 1 + 4 * m.trace[0]
    if row < len(m.trace):
        m.trace[row], m.trace[row + 1] = actor, cause
        m.trace[row + 2], m.trace[row + 3] = m.actors.clock[actor], until
        m.trace[0] += 1
