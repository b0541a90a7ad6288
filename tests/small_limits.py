"""The one way in which tests make tiny data take the paths of huge data."""

from dataclasses import replace

from reco.kernels.count import CountTuning
from reco.kernels.sum import SumTuning
from reco.limits import Limits, use_limits

SMALL = Limits(
    batch_rows=16,
    least_rows=20,
    workers=1,
    merge_rows=8,
    spill_blocks=50,
    counting=CountTuning(block_cells=5, dense_work=60),
    summing=SumTuning(block_cells=6, tile_cells=3, dense_cells=(4, 4)),
)


def squeezed(memory=3000, *, joined=False, **changes):
    """Inside this, a task has `memory` bytes. With None, the limits are the real ones.

    Unless `joined`, the right matrix is copied in batches of that size, and large rows in pieces.
    """
    if memory is None:
        return use_limits(Limits())
    gather_bytes = None if joined else memory // 4
    return use_limits(replace(SMALL, task_memory=memory, gather_bytes=gather_bytes, **changes))
