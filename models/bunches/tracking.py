"""Every bunch of a ring, turn by turn.

The word of `go_round` is a header, each plane's positions, and every bucket's current, all padded to whole
vectors. Its input is each plane's kicker voltages in kV, for the turn before: a kick follows the sample.
"""

import cmath
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.bunches import particles
from twin.models.bunches.lanes import (
    LANES,
    Complexes,
    Floats,
    FrameWord,
    Reals,
    Seeds,
    copy_lanes,
    every,
    in_lanes,
    noise,
    noise_seeds,
    padded,
)
from twin.models.bunches.motion import PLANES, Motion
from twin.models.bunches.table_filter import add_taps, tap_tables
from twin.models.bunches.wake_filter import add_exponentials, exponential_tables
from twin.models.jit import inlined, kernel
from twin.models.simd import Untyped, absolute, fused, largest, load, maximum, store, total

HEADER = LANES
RMS, WATCHED_MODE = 0, 3
"""In the header: the rms position in x, y and z, and the watched mode's amplitude as two values."""
NOT_LOST = -1
_NEVER = -1
"""Ends a list of turns."""
_Z_COLUMN = PLANES.index("z")
_FLOOR_MM = 1e-14
"""A steady kick that keeps a damped beam out of the slow subnormal numbers."""

# `RingState.planes` has these rows for each plane. The sources are current times position, and `_STEADY` is
# `Wake.steady`, by which `_OWN_KICKS` change when a bunch is lost.
_X, _P, _SOURCES, _OWN_KICKS, _STEADY, _CLOUD_X, _CLOUD_P = _PLANE_ROWS = range(7)
# And `RingState.shared` these for the whole ring.
_CURRENTS, _PRESENT, _MODE_X, _MODE_P = _SHARED_ROWS = range(4)
_NEXT_PUSH, _NEXT_SNAPSHOT, _BUNCHES_LEFT = _CURSORS = range(3)

_PLANE = np.dtype(
    [
        # A turn's rotation and damping, each with what float32 rounds away: that would be a rate of 3e-8.
        *[(name, np.float32) for name in ("cosine", "cosine_rest", "sine", "sine_rest")],
        *[(name, np.float32) for name in ("x_per_kv", "p_per_kv", "excitation_mm", "aperture_mm")],
        *[(name, np.int64) for name in ("column", "exponentials_at", "groups", "taps_at", "taps", "pieces")],
        *[(name, np.int64) for name in ("spread_at", "spread_end", "first_cloud")],
        *[(name, np.float64) for name in ("tune", "synchrotron_tune")],
    ]
)


class Push(NamedTuple):
    """A change of x + ip that shows in the sample of `turn`, such as an injection kick."""

    turn: int
    plane: int
    change_mm: Complexes


class Watch(NamedTuple):
    """The amplitude of each of `modes` in turn goes into the header, for `turns_each` turns."""

    plane: int
    modes: NDArray[np.int64]
    turns_each: int


class RingState(NamedTuple):
    buckets: int
    settings: NDArray[Untyped]
    """A `_PLANE` record for each plane."""
    planes: Floats
    """Shaped (plane, one of `_PLANE_ROWS`, bucket)."""
    shared: Floats
    """Shaped (one of `_SHARED_ROWS`, bucket)."""
    tables: Floats
    """Of all planes' wakes and particles, one after the other. The settings say where each begins."""
    seeds: Seeds
    cursors: NDArray[np.int64]
    lost_turn: NDArray[np.int64]
    """Of the first bunch to be lost."""
    bunch_lost_turn: NDArray[np.int64]
    push_places: NDArray[np.int64]
    """Three times the turn of each push, plus its plane."""
    pushes: Floats
    snapshot_turns: NDArray[np.int64]
    snapshots: Floats
    """Shaped (snapshot, plane, x or p, bucket)."""
    clouds: Floats
    watch: Watch


def new_ring(
    motions: Sequence[Motion],
    currents_ma: Reals,
    generator: np.random.Generator,
    pushes: Sequence[Push] = (),
    snapshot_turns: Sequence[int] = (),
    watch: Watch | None = None,
) -> RingState:
    """Bunches at rest. x and p of them all are kept in each of `snapshot_turns`."""
    buckets, width, present = len(currents_ma), padded(len(currents_ma)), currents_ma > 0
    settings, tables = _settings_and_tables(motions, buckets)
    planes = np.zeros((len(motions), len(_PLANE_ROWS), buckets))
    for rows, motion in zip(planes, motions, strict=True):
        if motion.name == "z":
            rows[_OWN_KICKS], rows[_STEADY] = motion.own_kicks(currents_ma), motion.wake.steady(buckets)
    shared = np.zeros((len(_SHARED_ROWS), buckets))
    shared[_CURRENTS], shared[_PRESENT] = currents_ma, present
    clouds = [particles.new_cloud(each.spread, int(present.sum())) for each in motions if each.spread]
    settings["first_cloud"] = np.cumsum([0, *(bool(each.spread) for each in motions[:-1])]) * present.sum()
    pushes = sorted(pushes, key=lambda push: (push.turn, push.plane))
    changes = [push.change_mm * present for push in pushes]
    cursors = np.zeros(len(_CURSORS), np.int64)
    cursors[_BUNCHES_LEFT] = present.sum()
    return RingState(
        buckets=buckets,
        settings=settings,
        planes=in_lanes(planes).reshape(len(motions), -1, width),
        shared=in_lanes(shared).reshape(-1, width),
        tables=tables,
        seeds=noise_seeds(generator, width + LANES),
        cursors=cursors,
        lost_turn=np.full(1, NOT_LOST),
        bunch_lost_turn=np.full(buckets, NOT_LOST),
        push_places=np.array([*(push.turn * len(PLANES) + push.plane for push in pushes), _NEVER]),
        pushes=in_lanes(np.array([(each.real, each.imag) for each in changes]).reshape(-1, buckets)),
        snapshot_turns=np.array([*snapshot_turns, _NEVER]),
        snapshots=np.zeros((len(snapshot_turns), len(motions), 2, width), np.float32),
        clouds=in_lanes(np.concatenate([np.zeros(0, np.float32), *clouds])),
        watch=watch or Watch(plane=0, modes=np.zeros(0, np.int64), turns_each=1),
    )


def _turn_factor(motion: Motion) -> complex:
    return cmath.rect(math.exp(-motion.damping_rate_per_turn), -motion.advance_rad)


def _settings_and_tables(motions: Sequence[Motion], buckets: int) -> tuple[NDArray[Untyped], Floats]:
    settings = np.zeros(len(motions), _PLANE)
    tables: list[Reals | Floats] = []

    def add(table: Reals | Floats) -> int:
        """Returns where it begins."""
        tables.append(table)
        return sum(map(len, tables[:-1]))

    for plane, motion in zip(settings, motions, strict=True):
        factor = _turn_factor(motion)
        plane["cosine"], plane["sine"] = factor.real, -factor.imag
        plane["cosine_rest"] = factor.real - float(plane["cosine"])
        plane["sine_rest"] = -factor.imag - float(plane["sine"])
        plane["x_per_kv"] = -motion.mm_per_kv * math.sin(motion.kicker_phase_rad)
        plane["p_per_kv"] = motion.mm_per_kv * math.cos(motion.kicker_phase_rad)
        plane["excitation_mm"], plane["aperture_mm"] = motion.excitation_mm, motion.aperture_mm
        plane["column"], plane["tune"] = PLANES.index(motion.name), motion.tune % 1
        table, plane["groups"] = exponential_tables(motion.wake, buckets)
        plane["exponentials_at"] = add(table)
        table, plane["taps"], plane["pieces"] = tap_tables(motion.wake.taps, buckets)
        plane["taps_at"] = add(table)
        if motion.spread:
            plane["spread_at"] = add(particles.spread_table(motion.spread, motion.damping_rate_per_turn))
            plane["spread_end"] = plane["spread_at"] + len(tables[-1])
            plane["synchrotron_tune"] = motion.spread.synchrotron_tune
    return settings, in_lanes(np.concatenate(tables))


@inlined
def go_round(ring: RingState, turn: int, x: FrameWord, y: FrameWord) -> None:
    """The beam's step: kick, turn and sample each plane, then remove the bunches outside an aperture."""
    shared, cursors = ring.shared, ring.cursors
    width = shared.shape[1]
    store(y, 0, every(0))
    outside = False
    for number in range(len(ring.settings)):
        plane, rows = ring.settings[number], ring.planes[number]
        # Until `_sample` fills them, two rows of the word serve as scratch, which spares the processor's cache.
        kicks, wake_states = y[HEADER + number * width :][:width], y[len(y) - width :]
        _wake_kicks(ring, plane, rows, kicks, wake_states)
        _kick_and_turn(plane, rows, shared, kicks, x, number * width)
        if plane.spread_end:
            _turn_clouds(
                ring.settings,
                number,
                rows,
                ring.bunch_lost_turn,
                shared,
                ring.tables,
                ring.clouds,
                ring.seeds,
                turn,
            )
        while ring.push_places[cursors[_NEXT_PUSH]] == turn * len(PLANES) + number:
            _push(rows, ring.pushes, cursors[_NEXT_PUSH])
            cursors[_NEXT_PUSH] += 1
        squares, farthest = _sample(rows, shared, y, HEADER + number * width)
        y[RMS + plane.column] = math.sqrt(squares / np.float32(max(cursors[_BUNCHES_LEFT], 1)))
        outside |= not farthest <= plane.aperture_mm
    if ring.snapshot_turns[cursors[_NEXT_SNAPSHOT]] == turn:
        for number in range(len(ring.settings)):
            copy_lanes(ring.planes[number], 0, ring.snapshots[cursors[_NEXT_SNAPSHOT], number], 0, 2 * width)
        cursors[_NEXT_SNAPSHOT] += 1
    if len(ring.watch.modes):
        _watch_mode(ring.watch, ring.settings, ring.planes, shared, ring.buckets, turn, y)
    if outside:
        ring.lost_turn[0] = turn if ring.lost_turn[0] == NOT_LOST else ring.lost_turn[0]
        cursors[_BUNCHES_LEFT] -= _lose(ring.settings, ring.planes, shared, ring.bunch_lost_turn, turn)


@inlined
def _push(rows: Floats, pushes: Floats, number: int) -> None:
    both = 2 * rows.shape[1]
    for index in range(0, both, LANES):
        store(rows, index, load(rows, index, LANES) + load(pushes, number * both + index, LANES))


@inlined
def _wake_kicks(ring: RingState, plane: Untyped, rows: Floats, kicks: Floats, wake_states: Floats) -> None:
    """All kicks of the turn before but the feedback's."""
    sources, width = rows[_SOURCES], rows.shape[1]
    if plane.groups:
        add_exponentials(ring.tables, plane.exponentials_at, plane.groups, sources, kicks, wake_states)
    else:
        for block in range(0, width, LANES):
            store(kicks, block, every(0))
    if plane.taps:
        add_taps(ring.tables, plane.taps_at, plane.taps, plane.pieces, sources, kicks, ring.buckets)
    for block in range(0, width if plane.column == _Z_COLUMN else 0, LANES):
        own = load(rows, _OWN_KICKS * width + block, LANES) * load(rows, block, LANES)
        store(kicks, block, load(kicks, block, LANES) + own)
    excitation = every(plane.excitation_mm)
    for block in range(0, width if plane.excitation_mm else 0, LANES):
        store(kicks, block, fused(noise(ring.seeds, LANES + block), excitation, load(kicks, block, LANES)))


@inlined
def _kick_and_turn(
    plane: Untyped, rows: Floats, shared: Floats, kicks: Floats, voltages: Floats, first: int
) -> None:
    """Of the bunches' centres. Particles make their own turn afterwards."""
    width, rigid = rows.shape[1], np.float32(plane.spread_end == 0)
    cosine, sine = every(plane.cosine if rigid else 1), every(plane.sine * rigid)
    cosine_rest, sine_rest = every(plane.cosine_rest * rigid), every(plane.sine_rest * rigid)
    x_per_kv, p_per_kv = every(plane.x_per_kv), every(plane.p_per_kv)
    for block in range(0, width, LANES):
        voltage, present = load(voltages, first + block, LANES), load(shared, _PRESENT * width + block, LANES)
        kick = fused(voltage, p_per_kv, load(kicks, block, LANES) + every(_FLOOR_MM))
        x = fused(voltage, x_per_kv, load(rows, block, LANES)) * present
        p = (load(rows, width + block, LANES) + kick) * present
        minus_x = every(0) - x
        store(rows, block, fused(cosine, x, fused(sine, p, fused(cosine_rest, x, sine_rest * p))))
        p = fused(cosine, p, fused(sine, minus_x, fused(cosine_rest, p, sine_rest * minus_x)))
        store(rows, width + block, p)


@inlined
def _sample(rows: Floats, shared: Floats, y: Floats, first: int) -> tuple[float, float]:
    """Returns the sum of the positions' squares, and the largest position."""
    width, squares, farthest = rows.shape[1], every(0), every(0)
    for block in range(0, width, LANES):
        x, current = load(rows, block, LANES), load(shared, _CURRENTS * width + block, LANES)
        store(y, first + block, x)
        store(y, len(y) - width + block, current)
        store(rows, _SOURCES * width + block, x * current)
        squares, farthest = fused(x, x, squares), maximum(farthest, absolute(x))
    return total(squares), largest(farthest)


@kernel
def _turn_clouds(
    settings: NDArray[Untyped],
    number: int,
    rows: Floats,
    bunch_lost_turn: NDArray[np.int64],
    shared: Floats,
    tables: Floats,
    clouds: Floats,
    seeds: Seeds,
    turn: int,
) -> None:
    """The particles get whatever has moved their bunch's centre since they last went round."""
    plane = settings[number]
    table, cloud = tables[plane.spread_at : plane.spread_end], plane.first_cloud
    particles.set_synchrotron_phase(table, plane.synchrotron_tune, turn)
    for bucket in range(len(bunch_lost_turn)):
        if shared[_PRESENT, bucket]:
            push = complex(
                rows[_X, bucket] - rows[_CLOUD_X, bucket], rows[_P, bucket] - rows[_CLOUD_P, bucket]
            )
            centre = particles.go_round(clouds, cloud, table, seeds, push, complex(plane.cosine, -plane.sine))
            rows[_X, bucket] = rows[_CLOUD_X, bucket] = centre.real
            rows[_P, bucket] = rows[_CLOUD_P, bucket] = centre.imag
        cloud += shared[_PRESENT, bucket] > 0 or bunch_lost_turn[bucket] != NOT_LOST


@kernel
def _watch_mode(
    watch: Watch,
    settings: NDArray[Untyped],
    planes: Floats,
    shared: Floats,
    buckets: int,
    turn: int,
    y: Floats,
) -> None:
    """Project x + ip on the watched mode, whose shape is tabulated whenever the next one's time begins."""
    rows, width = planes[watch.plane], shared.shape[1]
    if turn % watch.turns_each == 0:
        line = watch.modes[turn // watch.turns_each % len(watch.modes)] + settings[watch.plane].tune
        bunches = 0.0
        for bucket in range(buckets):
            bunches += shared[_PRESENT, bucket]
        for bucket in range(buckets):
            weight = cmath.rect(1 / max(bunches, 1.0), 2 * math.pi * line * bucket / buckets)
            shared[_MODE_X, bucket], shared[_MODE_P, bucket] = weight.real, weight.imag
    real, imaginary = every(0), every(0)
    for block in range(0, width, LANES):
        x, p = load(rows, block, LANES), load(rows, width + block, LANES)
        cosine, sine = (
            load(shared, _MODE_X * width + block, LANES),
            load(shared, _MODE_P * width + block, LANES),
        )
        real, imaginary = real + (x * cosine - p * sine), imaginary + fused(x, sine, p * cosine)
    y[WATCHED_MODE], y[WATCHED_MODE + 1] = total(real), total(imaginary)


@kernel
def _lose(
    settings: NDArray[Untyped], planes: Floats, shared: Floats, bunch_lost_turn: NDArray[np.int64], turn: int
) -> int:
    """Empty the buckets whose bunch is outside an aperture, and say how many."""
    buckets, lost = len(bunch_lost_turn), 0
    for bucket in range(buckets):
        inside = True
        for number in range(len(settings)):
            inside &= abs(planes[number, _X, bucket]) <= settings[number].aperture_mm
        if inside:
            continue
        for number in range(len(settings)):
            rows = planes[number]
            rows[_X, bucket] = rows[_P, bucket] = rows[_SOURCES, bucket] = 0
            for other in range(buckets if settings[number].column == _Z_COLUMN else 0):
                rows[_OWN_KICKS, other] += (
                    shared[_CURRENTS, bucket] * rows[_STEADY, (other - bucket) % buckets]
                )
        shared[_CURRENTS, bucket] = shared[_PRESENT, bucket] = 0
        bunch_lost_turn[bucket], lost = turn, lost + 1
    return lost
