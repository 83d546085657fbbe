"""A graph packed into flat arrays, so that one compiled scheduler serves every pipeline."""

from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.engines.edges import CLOCK, pack_clock
from twin.engines.skipping import SKIPPING, plan_skipping
from twin.models.graph import Graph
from twin.models.timing import UNBOUNDED, Source, Stage

NEVER = 2**62
_UNBOUNDED_RING = 256
"""An unbounded stage's backlog waits upstream in the scheduler's own order; its times are not affected."""

# Indices are unsigned, which spares numba's test for negative ones.
_INDEX, _NUMBER = np.uint32, np.int64


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


STAGE = np.dtype(
    [
        ("clock", CLOCK),
        ("leaving_clock", CLOCK),
        *_fields(_NUMBER, "latency_cycles delay_fs capacity room credit_cycles interval frame_items"),
        *_fields(_NUMBER, "opens_fs most_items"),
        *_fields(_INDEX, "ring mask"),
        *_fields(
            np.bool_, "converts drops watched_only renumbers irregular gated waits logs_entry logs_exit"
        ),
        # Each list lies in `lists` from its start to its end; `at` is the next entry to use.
        *_fields(_INDEX, "pauses pauses_end stalls_at stalls_end lost_at lost_end"),
        *_fields(_INDEX, "emits emits_at emits_end intervals intervals_at intervals_end"),
    ],
    align=True,
)
PROGRESS = np.dtype(
    [
        *_fields(_NUMBER, "created visible left entries words next_entry entry_row exit_row"),
        *_fields(
            _NUMBER, "items latency_min_fs latency_max_fs stall_cycles peak_fill dropped first_drop_turn"
        ),
        ("latency_sum_fs", np.float64),
    ]
)
HANDSHAKE = np.dtype(_fields(_INDEX, "feeder taker first middle end simple"))
SOURCE = np.dtype(
    [*_fields(_NUMBER, "stage period beats watched first_cycle turn beat"), ("skipping", SKIPPING)]
)
ITEM = np.dtype(_fields(_NUMBER, "ready_edge entered_edge entered_fs turn word credit_edge"))


class Tables(NamedTuple):
    stages: NDArray[Any]
    progress: NDArray[Any]
    handshakes: NDArray[Any]
    next_edges: NDArray[np.int64]
    members: NDArray[np.uint32]
    sources: NDArray[Any]
    items: NDArray[Any]
    lists: NDArray[np.int64]


def pack(
    graph: Graph, renumbering: Collection[str], entries: Collection[str], exits: Collection[str]
) -> Tables:
    """`renumbering` stages make words of their own. `entries` and `exits` are logged."""
    lists: list[int] = []

    def listed(values: Iterable[int]) -> tuple[int, int]:
        start = len(lists)
        lists.extend(values)
        return start, len(lists)

    stages, sources, ring = [], [], 0
    for number, node in enumerate(graph.nodes):
        if isinstance(node, Source):
            burst = (node.period_cycles, node.beats, node.watched, node.first_cycle)
            sources.append((number, *burst, 0, 0, plan_skipping(graph, number)))
        stage = node if isinstance(node, Stage) else Stage(node.name, node.clock, capacity=1)
        leaving_clock = graph.exit[number].clock
        room = stage.capacity or max(_UNBOUNDED_RING, stage.frame_items)
        size = 1 << (room + max(stage.emits)).bit_length()
        irregular = tuple(stage.emits) != (1,) or len(stage.intervals) > 1 or stage.frame_items > 1
        emits, intervals = (listed(stage.emits), listed(stage.intervals)) if irregular else ((0, 0), (0, 0))
        stages.append(
            (
                pack_clock(stage.clock),
                pack_clock(leaving_clock),
                *(stage.latency_cycles, stage.delay_fs, stage.capacity if stage is node else UNBOUNDED, room),
                *(stage.credit_cycles, stage.intervals[0], stage.frame_items),
                *(stage.opens_fs, stage.most_items or NEVER, ring, size - 1),
                stage.delay_fs > 0 or (leaving_clock is not stage.clock and leaving_clock != stage.clock),
                *(stage.when_full == "drop", stage.watched_only, stage.name in renumbering, irregular),
                bool(stage.watched_only or stage.opens_fs or stage.most_items or stage.lost_turns),
                bool(stage.pauses or stage.stalls_fs),
                *(stage.name in entries, stage.name in exits),
                *listed(
                    each
                    for period, length, first in stage.pauses
                    for each in (period, length, -first % period)
                ),
                *listed(each for window in stage.stalls_fs for each in window),
                *listed(each for window in stage.lost_turns for each in window),
                *(emits[0], *emits, intervals[0], *intervals),
            )
        )
        ring += size

    members: list[int] = []
    handshakes = []
    for _, feeders, takers in graph.handshakes:
        first, middle = len(members), len(members) + len(feeders)
        members += feeders + takers
        simple = len(feeders) == len(takers) == 1
        handshakes.append((feeders[0], takers[0] if takers else 0, first, middle, len(members), simple))

    progress = np.zeros(len(stages), PROGRESS)
    progress["latency_min_fs"], progress["first_drop_turn"] = NEVER, -1
    return Tables(
        np.array(stages, STAGE),
        progress,
        np.array(handshakes, HANDSHAKE),
        np.zeros(len(handshakes), np.int64),
        np.array(members, np.uint32),
        np.array(sources, SOURCE),
        np.empty(ring, ITEM),
        np.array(lists, np.int64),
    )
