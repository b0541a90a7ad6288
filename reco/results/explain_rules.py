"""The rule that keeps one pair out of a result, from the files that the rules name."""

from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from reco.config.rules import ListingRules
from reco.errors import InputError
from reco.inputs.items import item_batches
from reco.inputs.rows import Rows
from reco.inputs.tables import read_ids
from reco.results.explanation import Explanation, Question
from reco.results.members import distinct_pairs
from reco.storage import buffers
from reco.types import Keys


@dataclass(frozen=True)
class _Item:
    """One id's row of `--items`."""

    meets_only: bool
    groups: dict[str, str | None]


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
        excluded = read_ids(file, self._id_type, self._in_input, encoding, self._heading)
        is_excluded = pc.is_in(self._question.keys[1], excluded)[0].as_py()
        return f"it is in the --exclude file, {file}" if is_excluded else None

    def catalogue_rule(self) -> str | None:
        settings, labels = self._settings, self._question.labels
        if not settings.items:
            return None
        only = settings.only or []
        own, other = self._items(only)
        if other is None:
            return f"--items lacks {labels[1]}, which therefore fails every rule"
        if not other.meets_only:
            failed = [each for each in only if not self._neighbour_meets(each)]
            return f"it does not meet --only {' or '.join(failed)}"
        for flag, columns in (("--same", self._same), ("--different", self._different)):
            for column in columns:
                if own is None:
                    return f"--items lacks {labels[0]}, so under {flag} {column} it has no list"
                groups = own.groups[column], other.groups[column]
                if None in groups:
                    lacking = labels[groups.index(None)]
                    return f"{lacking} has no value in --items for {flag} {column}"
                if flag == "--same" and groups[0] != groups[1]:
                    return (
                        f"--same {column} forbids it, as they have {groups[0]!r} and {groups[1]!r}"
                    )
                if flag == "--different" and groups[0] == groups[1]:
                    return f"--different {column} forbids it, as both have {groups[0]!r}"
        return None

    def _neighbour_meets(self, condition: str) -> bool:
        item = self._items([condition])[1]
        return item is not None and item.meets_only

    def _items(self, only: list[str]) -> list[_Item | None]:
        """The rows of the two ids, in one reading of the file."""
        found: list[_Item | None] = [None, None]
        for batch in item_batches(
            self._settings.items,
            self._id_type,
            only=only,
            same=self._same,
            different=self._different,
            held=self._in_input,
            encoding=self._settings.encoding,
            heading=self._heading,
        ):
            for side in (0, 1) if self._question.lists.kind.lists_its_own_kind else (1,):
                if (row := pc.index(batch.keys, self._question.keys[side][0]).as_py()) >= 0:
                    groups = {name: texts[row].as_py() for name, texts in batch.attributes.items()}
                    found[side] = _Item(bool(batch.allowed[row]), groups)
        return found

    def _in_input(self, keys: Keys) -> pa.Array:
        pairs = distinct_pairs(self._rows, self._question.lists.kind.listed.role, keys)
        return buffers.whole(pairs["key"])
