"""Measures of overlap: the product of each item's users and those users' items.

Under `--of users` the two words trade places, as everywhere past the scan.
"""

from functools import partial

import numpy as np

from reco.config.similar import Similar
from reco.engine.partition_plan import working_bytes
from reco.engine.stages import Run
from reco.jobs.similar.plan import ListPlan, product_plan
from reco.kernels.allowed import Allowed
from reco.kernels.count import CountingKernel
from reco.kernels.measures import MEASURES, Scorer
from reco.kernels.sum import MeasureKernel, Numbering
from reco.limits import limits
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.item_queries import ItemQueries, sum_user_weights


def plan_overlaps(run: Run, index: Index, settings: Similar, allowed: Allowed) -> ListPlan:
    gather = Gather.plan(run, "compare", index.padded, working_bytes(run.plan, index.catalogue))
    if MEASURES[settings.measure].kernel == "count" and not settings.is_weighted:
        scorer = Scorer(
            settings.measure,
            index.statistics.users,
            settings.shrink,
            settings.alpha,
            settings.discount,
        )
        counting = partial(
            CountingKernel.build,
            scorer,
            min_common=settings.min_common,
            min_score=settings.min_score,
            row_sizes=index.sizes,
            column_sizes=index.right_sizes,
            allowed=allowed,
            tuning=limits().counting,
        )
        return product_plan(gather, counting, ItemQueries.of(index), settings.top)

    is_cosine = settings.is_weighted
    users = ItemQueries.of(index, None if is_cosine else settings.alpha)
    if is_cosine:
        own = theirs = sum_user_weights(run, "norms", users, 2)
    else:
        own = index.sizes.astype(np.float64) ** settings.alpha
        theirs = index.right_sizes.astype(np.float64) ** settings.discount
    sizes = theirs.view(np.int64) if is_cosine else index.right_sizes  # Floats sort as their bits.
    whole_bits = index.padded.whole_bits if users.has_whole_weights else 0
    summing = partial(
        MeasureKernel.build,
        is_cosine=is_cosine,
        numbering=Numbering.build(sizes, whole_bits),
        own=own,
        theirs=theirs,
        shrink=settings.shrink,
        min_common=settings.min_common,
        min_score=settings.min_score,
        allowed=allowed,
        tuning=limits().summing,
    )
    return product_plan(gather, summing, users, settings.top)
