"""Measures of overlap: the product of each item's users and those users' items.

Under `--of users` the two words trade places, as everywhere past the scan.
"""

import numpy as np

from reco.config.similar import Similar
from reco.engine.partition_plan import working_bytes
from reco.engine.stages import Run
from reco.jobs.similar.plan import ListPlan, Product, product_plan
from reco.kernels.allowed import Allowed
from reco.kernels.count import CountingKernel
from reco.kernels.measures import MEASURES, Scorer
from reco.kernels.sum import MeasureKernel, Numbering
from reco.limits import limits
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.members import MemberQueries, sum_member_weights


def plan_overlaps(run: Run, index: Index, settings: Similar, allowed: Allowed) -> ListPlan:
    gather = Gather.plan(run, "compare", index.padded, working_bytes(run.plan, index.catalogue))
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
        return product_plan(Product(gather, counting, MemberQueries.of(index)), top)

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
    return product_plan(Product(gather, summing, members), top)
