"""One pair of a `learned` result, worked out again from the input.

A weight depends on the overlaps among all of an item's candidates, and so on much of the input.
This holds the memberships in memory and adds up the rows that it needs, without the job's index.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.similar import Similar
from reco.errors import InputError
from reco.kernels.allowed import Allowed
from reco.kernels.learned import gram
from reco.kernels.learned.regression import Fit, Regression, final_scores
from reco.kernels.matrices import Csr, TopN
from reco.kernels.ragged import offsets_of, sorted_distinct
from reco.kernels.totals import rounded
from reco.matrix.keyed_rows import Rows, other_role
from reco.matrix.rule_files import Rules
from reco.results.explain.explanation import Explanation, Question
from reco.results.explain.user_sets import FilteredInput, distinct_pairs, sizes
from reco.results.text import number
from reco.storage import buffers, ids
from reco.types import Array, Keys
from reco.units import format_bytes

MOST_ROWS = 20_000_000
MOST_ID_BYTES = 1_000_000_000
"""The largest input that is held in memory."""
_SHARERS_SHOWN = 5


def explain_learned(
    question: Question, rows: Rows, answer: Explanation, settings: Similar, shared: Keys
) -> str | None:
    """Add the steps for a pair with these `shared` users. Return why the regression omits it."""
    role, users = question.lists.kind.owner.role, FilteredInput(rows, settings)
    theirs = distinct_pairs(rows, other_role(role), shared)
    degrees = sizes(users.with_partners_left(other_role(role), theirs), shared)
    overlap = float(np.sum(degrees.astype(np.float64) ** -gram.USER_EXPONENT))
    degree = "a user's memberships" if settings.of == "causes" else "a cause's members"
    answer.steps.append(
        (f"G = {number(overlap)}", f"their overlap: Σ 1 / √d over those in common; d is {degree}")
    )
    if question.lists.manifest.counts["rows_read"] > MOST_ROWS:
        obstacle = f"The input has over {MOST_ROWS:,} rows."
        return _without_solving(question, answer, theirs, obstacle)

    id_type, heading = question.lists.folder.id_type, question.lists.manifest.id_column
    try:
        memberships = _Memberships(rows, role, settings)
        allowed = Rules.open(settings).allowed(memberships.catalogue, id_type, heading)
    except InputError as error:
        return _without_solving(question, answer, theirs, str(error))
    item, neighbour = (pc.index(memberships.catalogue, key[0]).as_py() for key in question.keys)
    regression = memberships.regression(item, allowed, settings)
    if neighbour not in regression.candidates:
        count = len(regression.candidates)
        return f"it is not among the {count:,} candidates, which are the best by G / b^0.375"

    assert settings.ridge is not None
    fit, place = regression.fit(settings.ridge), regression.candidates.tolist().index(neighbour)
    candidate_ids = ids.from_keys(memberships.catalogue.take(regression.candidates), id_type)
    answer.steps += _credit(regression, fit, place, question.lists.labels(candidate_ids))
    _score(answer, fit, place, settings)
    if fit.weights[place] <= 0:
        return (
            "other candidates take all the credit for their overlap, so its weight is not positive"
        )
    return None


def _credit(
    regression: Regression, fit: Fit, place: int, labels: list[str]
) -> list[tuple[str, str]]:
    """The pair's row of the normal equations: (B + λ) · w is G less what the others account for."""
    credits = regression.gram[place] * fit.weights
    credits[place] = 0
    shown = np.argsort(-credits, kind="stable")[:_SHARERS_SHOWN]
    shown = shown[credits[shown] > 0]
    steps = [(f"  {number(credits[k])}", f"of it is credited to {labels[k]}") for k in shown]
    if np.count_nonzero(rest := np.delete(credits, shown)):
        others = f"to {np.count_nonzero(rest):,} more of the {len(credits):,} candidates"
        steps.append((f"  {number(rest.sum())}", others))
    left = regression.overlaps[place] - credits.sum()
    return [
        *steps,
        (f"L = {number(left)}", "what is left of G"),
        (f"B = {number(regression.gram[place, place])}", "the second's overlap with itself"),
        (f"λ = {number(fit.penalties[place])}", f"its penalty, at a ridge of {fit.ridge:g}"),
        (f"w = {number(fit.weights[place])}", "its weight: L / (B + λ)"),
    ]


def _score(answer: Explanation, fit: Fit, place: int, settings: Similar) -> None:
    a, b = np.array([answer.size]), np.array([answer.neighbour_size])
    answer.score = float(final_scores(fit.scores[[place]], a, b, settings.discount)[0])
    w, penalty, residual = map(number, (fit.weights[place], fit.penalties[place], fit.residual))
    stages = ["w · λ / R", f"{w} · {penalty} / {residual}"]
    if settings.discount:
        stages = [
            f"{stages[0]} · (a / b)^β",
            f"{stages[1]} · ({a[0]} / {b[0]})^{settings.discount:g}",
        ]
    answer.steps += [
        (f"R = {residual}", "what all the candidates leave unexplained of the first"),
        (settings.measure, " = ".join([*stages, number(answer.score)])),
    ]


def _without_solving(
    question: Question, answer: Explanation, theirs: pa.Table, obstacle: str
) -> str | None:
    """Name the listed items that most of the common users have too, from `theirs`."""
    answer.warnings.append(f"The regression was not solved again. {obstacle}")
    if question.list is not None:
        listed = buffers.whole(question.list.column(1))
        listed_keys = ids.to_keys(listed, question.lists.listed_type)
        others = theirs["partner"].filter(pc.not_equal(theirs["partner"], question.keys[1][0]))
        places = pc.index_in(others, value_set=listed_keys).drop_null().to_numpy()
        counts, labels = np.bincount(places), question.lists.labels(listed)
        answer.steps += [
            (f"  {counts[k]:,}", f"of those in common are shared with {labels[k]}")
            for k in np.argsort(-counts, kind="stable")[:_SHARERS_SHOWN]
            if counts[k]
        ]
    if question.row is None:
        return "it is no candidate, or other candidates take too much of the credit"
    answer.score = question.stored("score")
    answer.steps.append(("learned", f"{number(question.stored('score'))}, as the result has it"))
    return None


class _Memberships:
    """All that the filters leave. Under `--of users`, items and users trade places."""

    def __init__(self, rows: Rows, role: str, settings: Similar) -> None:
        table = _all_ids(rows)
        (users, user), (items, item) = _numbered(table["user"]), _numbered(table["item"])
        del table
        user, item = np.divmod(sorted_distinct(user * len(items) + item), len(items))
        left = np.bincount(user).take(user) <= (settings.max_memberships or len(items))
        user, item = user[left], item[left]
        left = np.bincount(item).take(item) >= settings.min_members
        user, item = user[left], item[left]

        self.catalogue: Keys = items if role == "item" else users
        if role != "item":  # Under `--of users` the two trade places.
            item, user = user, item
        self._users = _grouped(item, user, len(self.catalogue))
        self._items = _grouped(user, item, 0)
        self._weights = rounded(np.maximum(self._items.lengths, 1.0) ** -gram.USER_EXPONENT)
        self._sizes = self._users.lengths
        self._discounts = gram.size_discounts(self._sizes)

    def regression(self, item: int, allowed: Allowed, settings: Similar) -> Regression:
        row = self._strongest(item, len(self._sizes))
        passes = allowed.pairs(np.array([item]), row.columns)
        passes &= row.payload >= settings.min_common
        eligible = row.with_entries(np.array([passes.sum()]), np.flatnonzero(passes))
        found = gram.first_overlaps(eligible, gram.candidate_count(settings.top), self._discounts)

        candidates = found.columns
        kept = gram.kept_per_row(int(np.count_nonzero(self._sizes)), settings.top)
        strongest = TopN.concatenate([self._strongest(each, kept + 1) for each in candidates])
        cut = gram.KeptRows.cut(strongest, candidates, kept, self._sizes, self._discounts)
        margins, rows = self._margins(candidates, cut), cut.overlaps
        assert rows.values is not None
        among = gram.Submatrices(margins).among(
            candidates, [(rows.lengths, rows.columns, rows.values)]
        )
        return Regression(margins, item, candidates, among, found.scores.astype(np.float64))

    def _strongest(self, item: int, count: int) -> TopN:
        users = self._users.rows(slice(item, item + 1)).columns
        theirs = self._items.take(users)
        terms, items = self._weights.take(users).repeat(theirs.lengths), len(self._sizes)
        common = np.bincount(theirs.columns, minlength=items)
        common[item] = 0
        others = np.flatnonzero(common)
        strengths = np.bincount(theirs.columns, terms).take(others) / self._discounts.take(others)
        strengths = rounded(strengths)
        best = np.argsort(-strengths, kind="stable")[:count]
        return TopN(np.array([len(best)]), others[best], strengths[best], common[others[best]])

    def _margins(self, candidates: Array, cut: gram.KeptRows) -> gram.Margins:
        """Only the candidates' ceilings and twins are filled in, since no other is read."""
        items, weights = len(self._sizes), self._weights.take(self._users.columns)
        owners = self._users.row_of_each()
        diagonal, row_sums = (np.bincount(owners, w, items) for w in (weights, 1 / weights))
        ceilings, twins = np.zeros(items), np.arange(items)
        ceilings[candidates], twins[candidates] = cut.ceilings, cut.twins
        return gram.Margins.of(self._sizes, diagonal, row_sums, ceilings, twins)


def _all_ids(rows: Rows) -> pa.Table:
    tables, size = [], 0
    for piece in rows.input.pieces:
        for table in rows.tables(piece):
            tables.append(table.select(["user", "item"]))
            if (size := size + tables[-1].nbytes) > MOST_ID_BYTES:
                raise InputError(f"The input's ids take over {format_bytes(MOST_ID_BYTES)}.")
    return pa.concat_tables(tables)


def _numbered(column: pa.ChunkedArray) -> tuple[Keys, Array]:
    """The distinct keys in order, and each row's place among them as int64."""
    distinct = column.unique().sort()
    return distinct, pc.index_in(column, value_set=distinct).to_numpy().astype(np.int64)


def _grouped(rows: Array, columns: Array, least_rows: int) -> Csr:
    order = np.argsort(rows, kind="stable")
    return Csr(offsets_of(np.bincount(rows, minlength=least_rows)), columns.take(order))
