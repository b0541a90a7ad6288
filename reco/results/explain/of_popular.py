"""One entry of a `popular` result: the item's users, counted again, or what kept it out."""

import numpy as np
import pyarrow as pa

from reco.config.jobs import Popular, row_filters_in_force
from reco.config.options import pick
from reco.errors import InputError
from reco.inputs import values
from reco.inputs.columns import listed
from reco.matrix.catalogue import Catalogue, Matcher, attribute
from reco.matrix.keyed_rows import Rows
from reco.matrix.rule_files import side_source
from reco.results.explain.broken_rules import PairRules
from reco.results.explain.explanation import Explanation, Question
from reco.results.explain.of_recommend import present_of
from reco.results.text import number
from reco.storage import buffers, ids
from reco.units import parse_duration


def explain_popular(question: Question, rows: Rows, answer: Explanation) -> str | None:
    """Fill in the count and the score. Return why the item should be unlisted, if it should."""
    settings = pick(Popular, question.lists.manifest.settings)
    own_rows = pa.concat_tables(rows.matching("item", question.keys[1]))
    latest = own_rows.group_by("user").aggregate([("time", "max")] if settings.half_life else [])
    answer.score = answer.neighbour_size = len(latest)
    if not len(latest):
        filters = row_filters_in_force(question.lists.manifest.settings)
        return f"it has no row that passes {filters}" if filters else "it is not in the input"
    answer.steps.append(("users", f"{len(latest):,}"))
    if seconds := parse_duration(settings.half_life or ""):
        ages = present_of(rows, settings.now) - buffers.to_numpy(latest["time_max"])
        answer.score = float((0.5 ** (np.maximum(ages, 0) / 1e6 / seconds)).sum())
        how = f"each counts 0.5^(age of their latest row ÷ {settings.half_life})"
        answer.steps.append(("score", f"{number(answer.score)}: {how}"))
    reason = PairRules(question, rows, answer, settings).forbidden()
    try:
        reason = reason or _other_group(question, settings)
    except InputError as error:
        answer.warnings.append(f"Its group could not be checked. {error}")
    return reason or (None if answer.rank else question.below_the_cut(answer.score))


def _other_group(question: Question, settings: Popular) -> str | None:
    """The reason, if the item is not in the group that was asked about."""
    lists, asked = question.lists, ids.from_keys(question.keys[0], pa.string())
    if not (settings.by and settings.items):
        return None if asked[0].as_py() == "all" else "without --by, the one group is 'all'"
    source, column = side_source("items", settings.items), lists.manifest.neighbour_column
    facts = Catalogue(source, settings, lists.listed_type, column).facts(
        Matcher(question.keys[1], lists.listed_type),
        (),
        [attribute(settings.by, "--by")],
        spelled=True,
    )
    own = facts.values[settings.by].spellings
    if values.words(asked)[0].as_py() in values.words(own).to_pylist():
        return None
    return f"under --by {settings.by} it is in {listed(own.to_pylist()) or 'no group'}"
