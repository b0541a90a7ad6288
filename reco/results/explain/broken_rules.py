"""The rule that keeps one pair out of a result, from the files that the rules name."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.rules import ListingRules
from reco.errors import InputError
from reco.matrix.catalogue import Catalogue, Matcher, attribute
from reco.matrix.keyed_rows import Rows
from reco.matrix.rules import side_source
from reco.matrix.side_files import read_ids
from reco.results.explain.explanation import Explanation, Question
from reco.results.explain.member_sets import distinct_pairs
from reco.storage import buffers
from reco.types import Keys


def broken_rule(
    question: Question, rows: Rows, answer: Explanation, settings: ListingRules
) -> str | None:
    """The first rule that forbids the pair. A file that cannot be read gives a warning."""
    files = _RuleFiles(question, rows, settings)
    for flag, check in (("--exclude", files.exclusion), ("--items", files.catalogue_rule)):
        try:
            if reason := check():
                return reason
        except InputError as error:
            answer.warnings.append(f"The {flag} file could not be checked. {error}")
    return None


class _RuleFiles:
    def __init__(self, question: Question, rows: Rows, settings: ListingRules) -> None:
        self._question, self._rows, self._settings = question, rows, settings
        self._id_type = question.lists.listed_type
        self._heading = question.lists.kind.named_columns[0]
        self._same, self._different = (
            getattr(settings, name, None) or () for name in ("same", "different")
        )

    def exclusion(self) -> str | None:
        file, encoding = self._settings.exclude, self._settings.encoding
        if not file:
            return None
        source = side_source("exclude", file)
        excluded = read_ids(source, self._id_type, self._in_input, encoding, self._heading)
        is_excluded = pc.is_in(self._question.keys[1], excluded)[0].as_py()
        return f"it is in the --exclude file, {file}" if is_excluded else None

    def catalogue_rule(self) -> str | None:
        settings, labels = self._settings, self._question.labels
        only, keys = settings.only or [], self._question.keys
        rules = [("--same", name) for name in self._same]
        rules += [("--different", name) for name in self._different]
        if not (settings.items and (only or rules)):
            return None
        source = side_source("items", settings.items)
        file = Catalogue(source, settings, self._id_type, self._heading, self._in_input)
        items = pa.concat_arrays([keys[0], keys[1]] if rules else [keys[1]]).unique()
        wanted = [attribute(name, flag) for flag, name in rules]
        facts = file.facts(Matcher(items, self._id_type), only, wanted, spelled=True)
        if not facts.present[-1]:
            return f"--items lacks {labels[1]}, which therefore fails every rule"
        if failed := [each for each in only if not facts.meets[each][-1]]:
            return f"it does not meet --only {' or '.join(failed)}"
        for flag, column in rules:
            if not facts.present[0]:
                return f"--items lacks {labels[0]}, so under {flag} {column} it has no list"
            codes, spellings = facts.values[column].codes, facts.values[column].spellings
            own, other = (
                [spellings[code].as_py() for code in codes.take(np.array([item])).columns]
                for item in (0, len(items) - 1)
            )
            shared = [value for value in own if value in other]
            if flag == "--different" and shared:
                return f"--different {column} forbids it, as both have {shared[0]!r}"
            if flag == "--same" and not (own and other):
                return f"{labels[bool(own)]} has no value in --items for --same {column}"
            if flag == "--same" and not shared:
                both = " and ".join(repr("|".join(each)) for each in (own, other))
                return f"--same {column} forbids it, as they have {both}"
        return None

    def _in_input(self, keys: Keys) -> pa.Array:
        pairs = distinct_pairs(self._rows, self._question.lists.kind.listed.role, keys)
        return buffers.whole(pairs["key"])
