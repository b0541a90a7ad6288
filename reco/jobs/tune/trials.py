"""Running one round of trials on the index, in batches that each share one product."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from reco.config.similar import Similar
from reco.engine.stages import Run
from reco.evaluation.sample import Sample
from reco.jobs.similar.job import plan_lists
from reco.jobs.similar.learned import LearnedProduct
from reco.jobs.similar.plan import Lister, ListPlan, as_rows
from reco.jobs.tune.scoring import Scores, score
from reco.jobs.tune.search import Lists, Trial
from reco.kernels.allowed import Allowed
from reco.kernels.learned.gram import candidate_count
from reco.kernels.learned.regression import LearnedKernel
from reco.kernels.matrices import Csr, PaddedRows, Pieces, QueryRows, TopN
from reco.kernels.ragged import normalized, offsets_of, spans
from reco.matrix.index import Index
from reco.matrix.stored_lists import store_lists
from reco.matrix.tables import Columns
from reco.models.lists import ItemLists
from reco.progress import Progress, progress
from reco.storage import files
from reco.types import Array, Mask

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


Variant = tuple[Lists, bool]
"""Lists, and whether they are normalised: all that decides the right matrix of `recommend`."""


def variants_in_turn(
    lister: Lister, variants: Sequence[Variant], wanted: Mask, items: slice
) -> tuple[Csr, Columns]:
    """For `store_lists`: each item's list under each of the variants, one after the other."""
    settings = [lists for lists, _ in variants]
    if isinstance(lister, LearnedProduct):
        longest = _learned(lister, settings, wanted, items)
    else:
        longest = dict.fromkeys(settings, lister.top_n(items, wanted))
    cut = []
    for lists, normalize in variants:
        found = longest[lists]
        lengths = np.minimum(found.lengths, lists.top)
        found = found.with_entries(lengths, spans(offsets_of(found.lengths)[:-1], lengths))
        cut.append(replace(found, scores=normalized(lengths, found.scores)) if normalize else found)
    return as_rows(_in_turn(cut), normalize=False), {}


def _in_turn(lists: Sequence[TopN]) -> TopN:
    found = TopN.concatenate(lists)
    return found.take(np.arange(len(found.lengths)).reshape(len(lists), -1).T.ravel())


def _learned(
    product: LearnedProduct, settings: Sequence[Lists], wanted: Mask, items: slice
) -> dict[Lists, TopN]:
    gram, found = product.gram, product.gram.candidates(items, wanted)
    solved = list(dict.fromkeys((lists.ridge, lists.beta) for lists in settings))
    first = LearnedKernel(gram.margins, found, items.start, 1.0, 0.0, max(s.top for s in settings))
    kernel = _SharedSystems([replace(first, ridge=r, beta=beta) for r, beta in solved if r])
    rows = gram.kept.combine(kernel, Csr(offsets_of(found.lengths), found.columns))
    firsts = np.arange(len(found.lengths)) * len(solved)
    each = {pair: rows.take(firsts + number) for number, pair in enumerate(solved)}
    return {lists: each[lists.ridge, lists.beta] for lists in settings}


@dataclass(frozen=True)
class _SharedSystems:
    """Implements `Kernel`, but gives each row one list from each of `kernels`, in turn."""

    kernels: list[LearnedKernel]
    """They differ only in ridge and beta."""

    def prepare(self, cells: PaddedRows) -> PaddedRows:
        return self.kernels[0].prepare(cells)

    def top_n(self, matrix: PaddedRows, queries: QueryRows, first_row: int) -> TopN:
        by_ridge: dict[float, list[Array]] = {kernel.ridge: [] for kernel in self.kernels}
        for regression in self.kernels[0].regressions(matrix, queries, first_row):
            for ridge, scores in by_ridge.items():
                scores.append(regression.fit(ridge).scores)
        rows = slice(first_row, first_row + len(queries))
        return _in_turn([kernel.lists(by_ridge[kernel.ridge], rows) for kernel in self.kernels])

    def top_n_in_pieces(self, pieces: Pieces, row: int) -> TopN:
        return TopN.concatenate([kernel.top_n_in_pieces(pieces, row) for kernel in self.kernels])
