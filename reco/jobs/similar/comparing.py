"""Comparing causes: the product of each cause's members and those members' causes.

Under `--of users` the two words trade places, as everywhere past the scan.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from reco.config.similar import Similar
from reco.engine.checkpoints import Checkpoint
from reco.engine.delivery import deliver
from reco.engine.ranges import RangeTask
from reco.engine.stages import Run
from reco.jobs.similar.learned import LearnedProduct
from reco.jobs.similar.rare import tally_rare
from reco.kernels.allowed import Allowed
from reco.kernels.count import CountingKernel
from reco.kernels.matrices import Kernel, TopN
from reco.kernels.measures import MEASURES, Scorer
from reco.kernels.sum import MeasureKernel, Numbering
from reco.limits import limits
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.members import MemberQueries, sum_member_weights
from reco.storage.buffers import from_numpy
from reco.types import Mask


@dataclass(frozen=True)
class Product:
    """One measure over one index."""

    gather: Gather
    kernel: Kernel
    members: MemberQueries

    def top_n(self, causes: slice) -> TopN:
        """Call this inside a task. The payload is the members in common."""
        return self.gather.top_n(self.kernel, self.members, causes)


@dataclass(frozen=True)
class Output:
    product: Product | LearnedProduct
    ids: pa.Array
    """The catalogue, in the input's own type."""
    names: tuple[str, str]
    rare: Mask


def plan_product(
    run: Run, name: str, index: Index, settings: Similar, allowed: Allowed, working_bytes: int
) -> Product:
    """`name` keeps this computation's scratch files apart from others' on the same index."""
    gather = Gather.plan(run, name, index.padded, working_bytes)
    top, min_common = min(settings.top, len(index.sizes)), min(settings.min_common, 2**31 - 1)
    if MEASURES[settings.measure].kernel == "count" and not settings.is_weighted:
        scorer = Scorer(
            settings.measure, index.statistics.users, settings.shrink, settings.alpha, settings.beta
        )
        counting = CountingKernel.build(
            scorer,
            top=top,
            min_common=min_common,
            min_score=settings.min_score,
            row_sizes=index.sizes,
            column_sizes=index.right_sizes,
            allowed=allowed,
            tuning=limits().counting,
        )
        return Product(gather, counting, MemberQueries.of(index))

    is_cosine = settings.measure == "cosine"
    members = MemberQueries.of(index, None if is_cosine else settings.alpha)
    if is_cosine:
        own = theirs = sum_member_weights(run, "norms", members, 2)
    else:
        own = index.sizes.astype(np.float64) ** settings.alpha
        theirs = index.right_sizes.astype(np.float64) ** settings.beta
    whole_bits = index.padded.whole_bits if members.has_whole_weights else 0
    summing = MeasureKernel.build(
        is_cosine=is_cosine,
        numbering=Numbering.build(index.right_sizes, whole_bits),
        own=own,
        theirs=theirs,
        shrink=settings.shrink,
        top=top,
        min_common=min_common,
        min_score=settings.min_score,
        allowed=allowed,
        tuning=limits().summing,
    )
    return Product(gather, summing, members)


def compare_range(task: RangeTask[Output]) -> Checkpoint:
    pa.default_memory_pool().release_unused()  # The scan's buffers would count against the table.
    output, causes = task.shared.load(), task.span.rows
    lists = output.product.top_n(causes)
    common = from_numpy(lists.payload.astype(np.int64, copy=False))
    ids = output.ids[causes], output.ids
    written = deliver(task.uri, lists, output.names, *ids, {"common": common})
    return replace(written, facts=written.facts | {"tallies": tally_rare(lists, output.rare)})
