"""The Aurora cores and the fibre, as their timing stage."""

import numpy as np

from twin.cosim.attachments import MOST_WINDOWS, NEVER, LinkAttachment, unsupported
from twin.faults.bit_errors import Impostors
from twin.models.loop import Loop, find_block
from twin.models.part import Setup


def attach(loop: Loop, setup: Setup) -> LinkAttachment:
    return LinkAttachment(
        defines={"KF_BENCH_LINK": "kf_bench_aurora"},
        files={"impostors": [*_impostor_numbers(loop), NEVER]},
        ports={"link.fifo": "kf_top.m_axis_tx", "link": "kf_top.s_axis_rx"},
        line=loop.graph.stage(loop.graph.index["link"]),
        takes_faults=True,
    )


def _impostor_numbers(loop: Loop) -> list[int]:
    """The settings of kf_bench_impostors."""
    impostors = find_block(loop.blocks, "select").state
    if not isinstance(impostors, Impostors):
        return []
    extra = np.array(loop.graph.stage(loop.graph.index["select"]).emits) - 1
    followed = np.repeat(np.arange(len(extra)), extra)
    if len(followed) > MOST_WINDOWS:
        raise unsupported(
            f"A fault with {len(followed)} impostors", f"is more than the bench's {MOST_WINDOWS}"
        )
    charges = np.resize(impostors.charges, len(followed)).view(np.int64)
    return list(map(int, np.column_stack([followed, charges]).flat))
