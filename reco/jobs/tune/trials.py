"""Running one round of trials on the index, in batches that each share one product."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, replace
from functools import partial
from itertools import count

import numpy as np

from reco.config.similar import Similar
from reco.engine.stages import Run
from reco.evaluation.sample import Sample
from reco.jobs.similar.job import plan_lists
from reco.jobs.similar.plan import Lister, ListPlan
from reco.jobs.tune.lists import variants_in_turn
from reco.jobs.tune.scoring import Scores, score
from reco.jobs.tune.search import Lists, Trial
from reco.kernels.allowed import Allowed
from reco.kernels.learned.gram import candidate_count
from reco.matrix.index import Index
from reco.matrix.stored_lists import store_lists
from reco.models.lists import ItemLists
from reco.progress import Progress, progress
from reco.storage import files

_STEPS_PER_STAGE = 1000
_STAGES_PER_BATCH = 2


class Trials:
    def __init__(self, run: Run, index: Index, sample: Sample, at: int) -> None:
        self._run, self._index, self._sample, self._at = run, index, sample, at
        self._wanted = np.bincount(sample.train.columns, minlength=len(index.sizes)) > 0
        self._prepared: dict[Lists, tuple[ListPlan, Lister]] = {}
        """Products that ran stages of their own, which later rounds need not repeat."""
        # A cluster's machines keep joined files by name, so no two computations may share one.
        self._names = (f"product-{number}" for number in count())

    def run_round(self, name: str, trials: Sequence[Trial]) -> dict[Trial, Scores]:
        batches = defaultdict(list)
        for trial in trials:
            batches[_product_of(trial.lists)].append(trial)
        scores: dict[Trial, Scores] = {}
        with progress(name, len(trials) * _STAGES_PER_BATCH * _STEPS_PER_STAGE) as advance:
            for product, batch in batches.items():
                shown = partial(_as_part, advance, len(batch) * _STEPS_PER_STAGE)
                scores |= self._run_batch(product, batch, self._apart(shown))
        return {trial: scores[trial] for trial in trials}

    def _run_batch(self, product: Lists, trials: list[Trial], run: Run) -> dict[Trial, Scores]:
        variants = tuple(dict.fromkeys((trial.lists, trial.normalize) for trial in trials))
        top = max(product.top, *(trial.lists.top for trial in trials))
        plan, lister = self._prepared.get(product) or self._prepare(product, top, run)
        plan = replace(plan, work=plan.work * self._wanted, lengths=plan.lengths * len(variants))
        lists_of = partial(variants_in_turn, lister, variants, self._wanted)
        catalogue = self._index.catalogue
        stored = store_lists(run, "lists", lists_of, plan.ranges(run, self._index), catalogue)
        models = {
            variant: ItemLists(stored.every(len(variants), number), catalogue)
            for number, variant in enumerate(variants)
        }
        adding = [(models[each.lists, each.normalize], each.half_life) for each in trials]
        scores = score(run, self._sample, self._at, adding)
        files.remove(run.scratch)
        return dict(zip(trials, scores, strict=True))

    def _prepare(self, product: Lists, top: int, run: Run) -> tuple[ListPlan, Lister]:
        settings = Similar(**asdict(replace(product, top=top)))
        if lasts := product.measure == "learned":
            run = self._apart(lambda *_: nullcontext(lambda _: None))
        plan = plan_lists(run, self._index, settings, Allowed(np.ones(len(self._wanted), bool)))
        prepared = plan, plan.prepare()
        if lasts:
            self._prepared[product] = prepared
        return prepared

    def _apart(self, shown: Progress) -> Run:
        """The run with a scratch folder of its own, so that stages can be run again."""
        return replace(self._run.within(next(self._names)), show_progress=shown)


def _product_of(lists: Lists) -> Lists:
    """Equal for the lists that one product can give."""
    if lists.measure == "learned":
        # Each trial brings its own ridge.
        return Lists("learned", ridge=1.0, top=candidate_count(lists.top))
    return replace(lists, top=1)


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
