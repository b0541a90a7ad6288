"""The terms of `--measure after`, `before` and `content`, by their definitions."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.similar import Similar
from reco.inputs.columns import LEFT, RIGHT
from reco.matrix.keyed_rows import Rows
from reco.results.explain.explanation import Explanation, Question
from reco.results.explain.member_sets import FilteredInput, distinct_pairs, sizes
from reco.results.text import number
from reco.storage import buffers, ids
from reco.types import Array, Keys

_WORDS_SHOWN = 10


def step_terms(
    question: Question, rows: Rows, members: FilteredInput, users: Keys, settings: Similar
) -> Array:
    """1 / ((t − s)·√(|s|·|t|)) for each time that one of `users` took the two within the window."""
    table = pa.concat_tables(rows.matching("user", users))
    for role, side, key in zip(("own", "other"), (LEFT, RIGHT), question.keys, strict=True):
        if side not in table.column_names:
            table = table.append_column(side, pa.repeat(True, len(table)))
        table = table.append_column(role, pc.and_(table[side], pc.equal(table["item"], key[0])))
    table = table.filter(pc.or_(table[LEFT], table[RIGHT]))
    table = table.filter(pc.is_in(table["item"], members.items_left(table["item"].unique())))
    direction = "ascending" if settings.measure == "after" else "descending"
    steps = (
        table.group_by(["user", "time"])
        .aggregate([("item", "count_distinct"), ("own", "any"), ("other", "any")])
        .sort_by([("user", "ascending"), ("time", direction)])
    )
    user = buffers.to_numpy(pc.index_in(steps["user"], users))
    size, has_other = steps["item_count_distinct"].to_numpy(), steps["other_any"].to_numpy()
    starts, terms = np.flatnonzero(steps["own_any"].to_numpy()), []
    for gap in range(1, settings.window + 1):
        starts = starts[starts + gap < len(user)]
        first = starts[(user[starts + gap] == user[starts]) & has_other[starts + gap]]
        terms.append(1 / (gap * np.sqrt(size[first] * size[first + gap])))
    return np.concatenate(terms)


def weighed_words(rows: Rows, pairs: pa.Table) -> pa.Table:
    """Some items' terms with the weight ln(items ÷ items that have it), if that is above 0."""
    terms = pairs["partner"].unique()
    having = sizes(distinct_pairs(rows, "user", terms), terms)
    # The reader gives every item one term in common, so the commonest has them all.
    weights = np.log(having.max(initial=1) / having)[pc.index_in(pairs["partner"], terms)]
    return pairs.append_column("weight", [weights]).filter(weights > 0)


def list_words(answer: Explanation, shared: pa.Table, settings: Similar) -> None:
    """Add a step for each of the heaviest terms in common."""
    shown = shared.sort_by([("weight", "descending")])[:_WORDS_SHOWN]
    terms = ids.from_keys(buffers.whole(shown["partner"]), pa.string()).to_pylist()
    for term, weight in zip(terms, shown["weight"].to_pylist(), strict=True):
        column, word = term.split(" ", 1)
        feature = (settings.features or ())[int(column)]
        answer.steps.append((f"  {number(weight)}", f"the weight of {word!r} in {feature}"))
