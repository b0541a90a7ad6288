"""What each signal of a fitted model gives a pair: of two items, or of a user and an item."""

import numpy as np
import pyarrow as pa

from reco.config.recommend import Recommend
from reco.kernels.candidates import TermsKernel
from reco.kernels.matrices import Csr
from reco.kernels.ragged import offsets_of
from reco.matrix.stored_lists import StoredLists
from reco.models.blend import Blend
from reco.models.fitted import ModelFolder
from reco.models.protocol import Histories
from reco.models.signals import AGAIN, HISTORY, MERGED, POPULAR, in_turn
from reco.results.explain.explanation import Explanation, Question
from reco.results.lists import Lists
from reco.results.text import number
from reco.storage import buffers, ids, keys
from reco.types import Array, IdType, Keys


def related(question: Question, answer: Explanation) -> str:
    """Two items of a model folder, as it stores them. Return why the pair would be unlisted."""
    if question.row is not None:
        signals = ModelFolder.checked(question.lists.folder).about["signals"]
        answer.steps = [(name, number(question.stored(name))) for name in (*signals, "score")]
    if question.keys[0] == question.keys[1]:
        return "nothing is related to itself"
    if question.list is None:
        return f"the model relates nothing to {question.labels[0]}"
    below = f"the signals together put it below the cut, {number(question.cut or 0)}"
    return "no signal lists it" if question.cut is None else below


def model_score(
    question: Question, rows: pa.Table, weights: Array, settings: Recommend, answer: Explanation
) -> float:
    """Add a step for each signal and return the score before any rule, by the model's own code.

    `rows` are those of the user that score, and `weights` has a value for each.
    """
    model, id_type = (
        ModelFolder.of(str(settings.model), bool(settings.seen)),
        question.lists.listed_type,
    )
    catalogue = keys.union([model.item_keys(id_type)])
    if (item := keys.places(catalogue, question.keys[1]))[0] < 0:
        answer.steps.append(("model", "it does not know this item"))
        return 0.0
    history = _history(keys.places(catalogue, buffers.whole(rows["item"])), rows, weights)
    blend = _blend(model, catalogue, id_type, history.items.columns)
    alone = blend.best(history, 1, np.bincount(item, minlength=len(catalogue)).astype(np.float64))
    score, signals, ranker = float(alone.scores[0]), blend.signals, blend.ranker

    weighed, candidate = signals.weigh(history), Csr(np.array([0, 1]), alone.columns)
    _, kinds, entries, scores = terms = signals.terms(weighed, candidate)
    gave = scores * weighed.weights.mean(axis=0).take(entries)
    about = {
        MERGED: "the signals together",
        AGAIN: f"the history {'has' if item in history.items.columns else 'lacks'} it",
        POPULAR: f"it has {number(signals.popularity['ever'][item[0]])} users",
        HISTORY: f"{len(history.items.columns):,} items that the model knows",
    }
    for kind, name in enumerate(signals.names):
        own = np.flatnonzero(kinds == kind)
        own = own.take(np.argsort(-gave.take(own), kind="stable"))
        givers = keys.take(catalogue, weighed.items.columns.take(entries.take(own)))
        about[name] = (
            f"{number(gave[own].sum(), 3)} from {question.lists.some_of(givers) or 'no item'}"
        )

    if alone.payload[0] < 0 or not ranker.weights:
        answer.steps += [(name, about[name]) for name in (*signals.names, AGAIN, POPULAR)]
        tail = "it is not among those that the ranker scores, and follows them by what sells now"
        how = tail if alone.payload[0] < 0 else "that of its one chosen signal, scaled"
    else:
        [moved] = ranker.contributions(signals.features(weighed, candidate, terms))
        belongs = np.array([name for name, _ in signals.feature_names])
        parts = {name: float(moved[belongs == name].sum()) for name in dict.fromkeys(belongs)}
        for name in sorted(parts, key=lambda name: -parts[name]):
            answer.steps.append((f"{parts[name]:+.4f}", f"{name}: {about.get(name, '')}"))
        if ranker.trees:
            answer.steps.append((f"{np.log(score) - moved.sum():+.4f}", "the trees' average"))
        how = "e to the power of their sum"
    answer.steps.append((number(score), f"the model's score: {how}"))
    return score


def _history(items: Array, rows: pa.Table, weights: Array) -> Histories:
    """`items` has each row's place in the catalogue, or −1. Nothing counts as seen."""
    order = np.argsort(items, kind="stable")[np.count_nonzero(items < 0) :]
    own, entries, repeats = np.unique(items[order], return_inverse=True, return_counts=True)
    totals, times = np.bincount(entries, weights[order], len(own)), None
    if "time" in rows.column_names:
        times = Csr(offsets_of(repeats), buffers.to_numpy(rows["time"])[order], weights[order])
    history = Csr(np.array([0, len(own)]), own.astype(np.uint32), totals)
    return Histories(history, Csr.empty(1), None, times)


def _blend(model: ModelFolder, catalogue: Keys, id_type: IdType, owners: Array) -> Blend:
    """The model with only the lists of the ascending `owners`, which is all that one user needs."""
    names = ids.spelled(ids.from_keys(keys.take(catalogue, owners), id_type))
    found, lengths = Lists(model.folder).find_each(names), np.zeros(len(catalogue), np.int64)
    lengths[owners] = [len(found.get(name, ())) for name in names]
    table = pa.concat_tables([model.folder.schema.empty_table(), *found.values()])
    items = keys.places(catalogue, ids.to_keys(table.column(1), id_type))
    merged = Csr(offsets_of(lengths), items, table["score"].to_numpy())
    parts = np.column_stack([table[name].to_numpy() for name in model.about["signals"]])
    lists, totals = in_turn(merged, parts)
    stored = StoredLists.in_memory(lists, len(catalogue), TermsKernel(len(catalogue)))
    return model.blend(stored, totals, catalogue, id_type)
