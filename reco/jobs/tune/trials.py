"""Running one round of trials on the index, in batches that each share one product."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import count

import numpy as np

from reco.config.similar import Similar
from reco.engine.partition_plan import working_bytes
from reco.engine.ranges import Range, cut_ranges
from reco.engine.stages import Run
from reco.jobs.similar.comparing import Product, plan_product
from reco.jobs.similar.learned import StoredGram, solving_costs, store_gram
from reco.jobs.tune.lists import Listing, store_lists
from reco.jobs.tune.scoring import Adding, Scores, Scoring
from reco.jobs.tune.search import Lists, Trial
from reco.kernels.allowed import Allowed
from reco.kernels.learned.gram import candidate_count
from reco.kernels.matrices import CELL
from reco.matrix.gather import Gather
from reco.matrix.index import Index
from reco.matrix.scan import Scan
from reco.progress import Progress, progress
from reco.storage import files

_STEPS_PER_STAGE = 1000
_STAGES_PER_BATCH = 2
_BYTES_PER_LEARNED_ENTRY = 48
"""For each candidate, and each setting that shares its system."""


class Trials:
    def __init__(self, run: Run, scanned: Scan, index: Index, scoring: Scoring) -> None:
        self._run, self._scanned, self._index, self._scoring = run, scanned, index, scoring
        self._working = working_bytes(run.plan, scanned.catalogue)
        self._allowed = Allowed(np.ones(len(index.sizes), bool))
        self._wanted = np.zeros(len(index.sizes), bool)
        self._wanted[scoring.causes] = True
        self._grams: dict[int, StoredGram] = {}
        # A cluster's machines keep joined files by name, so no two computations may share one.
        self._names = (f"product-{number}" for number in count())

    def run_round(self, name: str, trials: Sequence[Trial]) -> dict[Trial, Scores]:
        batches = defaultdict(list)
        for trial in trials:
            batches[_product_of(trial.lists)].append(trial)
        for product in batches:
            if product.measure == "learned" and product.top not in self._grams:
                self._grams[product.top] = self._store_gram(product.top)
        scores: dict[Trial, Scores] = {}
        with progress(name, len(trials) * _STAGES_PER_BATCH * _STEPS_PER_STAGE) as advance:
            for product, batch in batches.items():
                shown = partial(_as_part, advance, len(batch) * _STEPS_PER_STAGE)
                scores |= self._run_batch(product, batch, self._apart(shown))
        return {trial: scores[trial] for trial in trials}

    def _run_batch(self, product: Lists, trials: list[Trial], run: Run) -> dict[Trial, Scores]:
        variants = tuple(dict.fromkeys((trial.lists, trial.normalize) for trial in trials))
        top = max(trial.lists.top for trial in trials)
        source: Product | StoredGram
        if product.measure == "learned":
            source = self._grams[product.top]
        else:
            settings = Similar(**asdict(replace(product, top=top)))
            name = next(self._names)
            source = plan_product(run, name, self._index, settings, self._allowed, self._working)
        listing = Listing(source, variants, self._wanted)
        stored = {
            variant: (Gather.plan(run, next(self._names), matrix, self._working), pointers)
            for variant, (matrix, pointers) in store_lists(
                run, listing, self._ranges(listing, top)
            ).items()
        }
        adding = [Adding(*stored[t.lists, t.normalize], t.half_life) for t in trials]
        scores = self._scoring.scores(run, adding)
        files.remove(run.scratch)
        return dict(zip(trials, scores, strict=True))

    def _ranges(self, listing: Listing, top: int) -> list[Range]:
        work, other_bytes = self._index.member_cells * CELL * self._wanted, 0
        lengths = np.minimum(work, min(top, len(work)))
        if isinstance(listing.source, StoredGram):
            costs = solving_costs(self._index, slice(None), top)
            lengths, work = costs[0], costs[1] * self._wanted  # All candidates are read.
            other_bytes = _BYTES_PER_LEARNED_ENTRY * len(listing.variants)
        return cut_ranges(
            self._run.plan,
            self._scanned.catalogue,
            self._scanned.id_types["item"],
            work,
            lengths,
            id_bytes=0,
            other_bytes=lengths * other_bytes * self._wanted,
        )

    def _store_gram(self, top: int) -> StoredGram:
        def shown(name: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
            return progress("overlaps", total) if name == stage else nullcontext(lambda _: None)

        settings, stage = Similar(measure="learned", top=top), f"overlaps-{top}"
        given = self._scanned, self._index, settings, self._allowed, self._working
        return store_gram(self._apart(shown), stage, *given)

    def _apart(self, shown: Progress) -> Run:
        """The run with a scratch folder of its own, so that stages can be run again."""
        return replace(self._run, scratch=self._run.uri(next(self._names)), show_progress=shown)


def _product_of(lists: Lists) -> Lists:
    """Equal for the lists that one product can give."""
    if lists.measure == "learned":
        return Lists("learned", top=candidate_count(lists.top))
    return replace(lists, top=Lists.top)


@contextmanager
def _as_part(
    advance: Callable[[int], None], steps: int, name: str, total: int
) -> Iterator[Callable[[int], None]]:
    """Show a stage as so many `steps` of its round."""
    done = 0

    def advance_stage(amount: int) -> None:
        nonlocal done
        advance((done + amount) * steps // total - done * steps // total)
        done += amount

    yield advance_stage
