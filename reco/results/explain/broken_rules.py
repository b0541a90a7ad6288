"""What the rules make of one pair, from the files that they name."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import TextFormat
from reco.config.rules import ListingRules, cap_of
from reco.errors import InputError
from reco.matrix.catalogue import Catalogue, Facts, Matcher, attribute
from reco.matrix.keyed_rows import Rows
from reco.matrix.rule_files import Rules, side_source
from reco.matrix.side_files import read_ids
from reco.matrix.skipped import skipped_pieces
from reco.results.explain.explanation import Explanation, Question, agree
from reco.results.explain.user_sets import distinct_pairs
from reco.results.lists import keys_of
from reco.storage import buffers
from reco.types import Keys

_Found = TypeVar("_Found")
_BATCH_BYTES = 1 << 24


class PairRules:
    """A rule that the job did not have gives None, as does, with a warning, one whose file is gone.

    The methods that give text say why the pair is not listed.
    """

    def __init__(
        self, question: Question, rows: Rows, answer: Explanation, settings: ListingRules
    ) -> None:
        self._question, self._rows, self._settings = question, rows, settings
        self._warnings, self._given = answer.warnings, vars(settings).get
        self._id_type, self._item = question.lists.listed_type, question.keys[1]
        self._heading = question.lists.kind.named_columns[0]

    def forbidden(self) -> str | None:
        """By `--exclude`, `--only`, `--same` or `--different`."""
        reason = self._checked("exclude", self._exclusion)
        return reason or self._checked("items", self._catalogue_rule)

    def boost(self) -> float | None:
        def factor() -> float:
            matcher = Matcher(self._item, self._id_type)
            [found] = self._catalogue().numbers(matcher, self._given("boost", ""), "--boost")
            return 1.0 if np.isnan(found) else float(found)

        return self._checked("boost", factor)

    def pin(self) -> int | None:
        """The item's place in `--pin` from 1, or 0."""

        def place() -> int:
            rules = Rules.open(self._settings, absent=("exclude", "items", "skip"))
            pins = rules.pins(self._item, self._id_type, self._heading)
            return int(pc.index(pins, self._item[0]).as_py()) + 1

        return self._checked("pin", place)

    def skipped(self) -> str | None:
        def reason() -> str | None:
            lists, settings, file = self._question.lists, self._settings, self._given("skip", "")
            names = lists.manifest.id_column, lists.manifest.neighbour_column
            text = TextFormat(encoding=settings.encoding, text_ids=settings.text_ids)
            for piece in skipped_pieces(side_source("skip", file), names, text):
                for users, columns in piece.read(self._rows.id_types, _BATCH_BYTES):
                    own = pc.filter(columns["item"], pc.equal(users, self._question.keys[0][0]))
                    if pc.is_in(own, self._item).true_count:
                        return f"the pair is in --skip, {file}"
            return None

        return None if self._question.lists.skips_its_past else self._checked("skip", reason)

    def seen_by(self, seen: Keys) -> str | None:
        def reason() -> str | None:
            for column in self._given("seen_by", ()):
                for value, places in self._sharing(column, "--seen-by", seen):
                    alike = self._question.lists.some_of(seen.take(places))
                    return (
                        f"it counts as seen by --seen-by {column}, sharing {value!r} with {alike}"
                    )
            return None

        return self._checked("seen_by", reason)

    def capped(self, score: float | None) -> str | None:
        """Whether listed items that rank before this score, if it is known, have used up a cap."""
        listed, cut = self._question.list, self._question.cut
        if listed is None or not (score is None or cut is None or _reaches(score, cut)):
            return None

        def reason() -> str | None:
            items = keys_of(listed.column(1))
            for column, most in map(cap_of, self._given("at_most", ())):
                for value, places in self._sharing(column, "--at-most", items):
                    last = listed["score"][places[-1]].as_py()
                    if len(places) >= most and (score is None or _reaches(last, score)):
                        return (
                            f"it was passed over for --at-most {column}={most}, sharing {value!r} "
                            f"with {self._question.lists.some_of(items.take(places))} before it"
                        )
            return None

        return self._checked("at_most", reason)

    def _checked(self, option: str, check: Callable[[], _Found]) -> _Found | None:
        try:
            return check() if self._given(option) else None
        except InputError as error:
            file = option if option in ("exclude", "pin", "skip") else "items"
            if (text := f"The --{file} file could not be checked. {error}") not in self._warnings:
                self._warnings.append(text)
            return None

    def _exclusion(self) -> str | None:
        file, encoding = str(self._settings.exclude), self._settings.encoding
        source = side_source("exclude", file)
        excluded = read_ids(source, self._id_type, self._in_input, encoding, self._heading)
        is_excluded = pc.is_in(self._item, excluded)[0].as_py()
        return f"it is in the --exclude file, {file}" if is_excluded else None

    def _catalogue_rule(self) -> str | None:
        only, labels, keys = self._settings.only or [], self._question.labels, self._question.keys
        rules = [(f"--{n}", each) for n in ("same", "different") for each in self._given(n) or ()]
        if not (only or rules):
            return None
        items = pa.concat_arrays([keys[0], keys[1]] if rules else [keys[1]]).unique()
        wanted = [attribute(name, flag) for flag, name in rules]
        facts = self._catalogue().facts(Matcher(items, self._id_type), only, wanted, spelled=True)
        if not facts.present[-1]:
            return f"--items lacks {labels[1]}, which therefore fails every rule"
        if failed := [each for each in only if not facts.meets[each][-1]]:
            return f"it does not meet --only {' or '.join(failed)}"
        for flag, column in rules:
            if not facts.present[0]:
                return f"--items lacks {labels[0]}, so under {flag} {column} it has no list"
            own, other = _spelled(facts, column)
            shared = [value for value in own if value in other]
            if flag == "--different" and shared:
                return f"--different {column} forbids it, as both have {shared[0]!r}"
            if flag == "--same" and not (own and other):
                return f"{labels[bool(own)]} has no value in --items for --same {column}"
            if flag == "--same" and not shared:
                both = " and ".join(repr("|".join(each)) for each in (own, other))
                return f"--same {column} forbids it, as they have {both}"
        return None

    def _sharing(self, column: str, flag: str, others: Keys) -> list[tuple[str, list[int]]]:
        """Each of the item's values that some of the distinct `others` have, with their places."""
        matcher = Matcher(pa.concat_arrays([others, self._item]).unique(), self._id_type)
        facts = self._catalogue().facts(matcher, (), [attribute(column, flag)], spelled=True)
        values = _spelled(facts, column)
        own, theirs = values[pc.index(matcher.items, self._item[0]).as_py()], values[: len(others)]
        found = ((value, [n for n, each in enumerate(theirs) if value in each]) for value in own)
        return [(value, places) for value, places in found if places]

    def _catalogue(self) -> Catalogue:
        source = side_source("items", str(self._settings.items))
        return Catalogue(source, self._settings, self._id_type, self._heading, self._in_input)

    def _in_input(self, keys: Keys) -> pa.Array:
        pairs = distinct_pairs(self._rows, self._question.lists.kind.listed.role, keys)
        return buffers.whole(pairs["key"])


def _spelled(facts: Facts, column: str) -> list[list[str]]:
    """Each item's values."""
    codes, spellings = facts.values[column].codes, facts.values[column].spellings
    return [spellings.take(row).to_pylist() for row in np.split(codes.columns, codes.offsets[1:-1])]


def _reaches(score: float, other: float) -> bool:
    return score >= other or agree(score, other)
