"""The arrays in which the kernels of following.py keep one episode."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.cosim.events import Events

RING_TURNS = 8
"""The most turns that the beam runs ahead of the ADC."""
NONE = -1


def _fields(*names: str) -> np.dtype[np.void]:
    return np.dtype([(name, np.int64) for name in names])


TRACK = _fields(
    "oldest",  # the number of the first item that is still in the stage
    "coming",  # and of the next to enter it
    "words",  # made so far, which is the same unless the stage is the source
    "numbers_words",  # whether its block makes words, so that they get new numbers here
    "groups_at",  # where `groups` says how many items each entry that yields anything turns into
    "groups_length",
    "groups_done",
    "model",  # the number of the data function that Python runs for each entry, or NONE
    "values_at",  # of that function's ring of words, in which the first value of the input precedes each
    "width",
    "draws",  # of noise that each word needs from the Verilog generator
    "copy",  # the track that also gets each item, as where the spy listens, or NONE
    "branch",  # the tracks of one branch follow each other
    "patience_fs",  # how long its oldest item may wait
    "waits_for_frames",
    "peak_fill",
    "last_left_fs",
    "least_fs",  # its shortest latency so far
    "late_turn",  # from which every item has been slower than that by half a turn, or NONE
    "dropped",
    "first_drop_turn",  # NONE for another bunch's beat
    "first_drop_fs",
    "entered_rows",
    "left_rows",
)
"""The watched items in one stage. Stages keep order, so the oldest is the one that leaves."""
ITEM = _fields(
    "turn",  # in which it was sampled
    "word",  # its number among the words of the block that made it
    "entered_fs",
    "values_at",  # where its data are in `values`, if Python has them
)
POINT = _fields(
    "role",
    "feeder",  # the track that an item leaves here, or NONE
    "track",  # and the one that it enters
    "words",
    "floats",
    "floats_at",  # of a ring in `values`, for the data that a model further on will read
    "passed",  # the items put into that ring so far
    "renumbers",
    "keeps",  # whether it has a listener
)
"""A `TapPoint` of the description."""
ANSWER = _fields("track", "field", "floats", "is_record")
"""An `Answer` of the description."""
LATCH_FIELD = np.dtype([("shift", np.int64), ("bits", np.int64), ("flip", np.int64), ("scale", np.float64)])
"""A `LatchField` of the description. XOR with `flip` makes its code offset binary."""
CALL = _fields("model", "turn", "row", "x_at", "y_at")
"""A data function that is due. Model NONE is the analogue blocks' turn, and row NONE a word that is thrown away."""
CURSOR = _fields(
    "events",  # in the latest batch from the bench
    "events_done",
    "calls",  # that are due
    "kept_rows",
    "now_fs",
    "wakes",
    "turns",
    "allowed_turns",  # for which the blocks are prepared
    "made_turns",  # whose ADC codes exist or are due
    "packed_turns",  # whose codes are in the inbox
    "asked_turns",  # up to which the ADC has asked, which goes on after the last turn
    "is_starved",  # the ADC waits for a turn
    "lacks_frame",  # what the link's FIFO holds cannot leave until more comes
    "delay_fs",  # from the latch until the beam sees the word
    "first_watched_edge",
    "turn_edges",
    "last_beat_fs",
    "latches_done",
    "latches_seen",
    "held",  # the bits of the newest word that the beam sees
    "has_latched",
    "held_at",  # in `values`: rings of the words that the analogue blocks read, and of the ADC's codes
    "codes_at",
    "adc_field",
    "draws_seen",
    "most_group",  # the most items that one entry turns into
    "fault_point",  # these four say where a fault was, and what the bench reported
    "fault_track",
    "fault_fill",
    "fault_data",
    "address",  # of the bench's kf_exchange, if it is in this process
    "handle",
)
KEPT_POINT, KEPT_TURN, KEPT_TIME, KEPT_DATA = range(4)


class Ledger(NamedTuple):
    cursors: NDArray[np.void]
    """One CURSOR."""
    events: Events
    inbox: NDArray[np.int64]
    points: NDArray[np.void]
    data: NDArray[np.int64]
    """For each point, the words of its present event."""
    tracks: NDArray[np.void]
    items: NDArray[np.void]
    """For each track, a ring of ITEM."""
    groups: NDArray[np.int64]
    entered: NDArray[np.int64]
    """For each track, the rows of its log."""
    left: NDArray[np.int64]
    """The same, but with the time of the item's entry as the last column."""
    kept: NDArray[np.int64]
    """The events that listeners wait for, with the KEPT_ columns."""
    calls: NDArray[np.void]
    values: NDArray[np.float64]
    """The words of the models, in rings whose starts the other arrays hold."""
    answers: NDArray[np.void]
    latches: NDArray[np.int64]
    """A ring of times and words."""
    latch_fields: NDArray[np.void]
    draws: NDArray[np.float32]
    """A ring of the Verilog generator's numbers."""
    clocks: NDArray[np.void]
    """Those of the turns and of the source."""
