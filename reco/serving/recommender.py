"""Recommendations for one visitor, now, from the batch job's own model held in memory."""

import numbers
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from reco.config.options import names, pick, refuse_unknown
from reco.config.reading import TextFormat
from reco.config.rules import ListRules, Seen
from reco.errors import InputError
from reco.kernels.candidates import TermsKernel
from reco.kernels.matrices import LARGEST_WEIGHT, Csr, TopN
from reco.kernels.ragged import offsets_of
from reco.matrix import tables
from reco.matrix.rule_files import Rules
from reco.matrix.side_inputs import RowsByOwner, by_owner
from reco.matrix.skipped import refuse_strangers, skipped_pieces
from reco.matrix.stored_lists import StoredLists
from reco.models.fitted import ModelFolder, with_defaults_of
from reco.models.lists import ItemLists
from reco.models.protocol import Histories, Model
from reco.models.ruled import Walked, with_rules
from reco.models.signals import in_turn
from reco.progress import silenced
from reco.storage import files, ids, keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.result_folder import ResultFolder
from reco.types import Array, Keys, Location


class Recommender:
    """A model, or a result of `reco similar`, opened once to answer many requests.

    The keywords are the rules of `reco recommend`: `exclude`, `items`, `only`, `at_most`, `boost`,
    `pin`, `seen_by`, `skip` and `seen`. Nothing changes it once open, so threads may share it.
    """

    def __init__(self, folder: Location | Any, **rules: object) -> None:
        refuse_unknown(rules, names(ListRules))
        if isinstance(folder, str | os.PathLike):
            folder = ResultFolder.open(files.absolute(folder))
        folder = getattr(folder, "_folder", folder)
        manifest = folder.manifest
        if manifest.similar_of != "causes":
            raise InputError(
                f"{files.shown(folder.uri)} does not hold similar causes, which are what a "
                "visitor's recommendations add up. Open a result of `reco fit` or `reco similar`."
            )
        if rules.get("seen") and pick(Seen, rules).seen not in (None, ["none"]):
            raise InputError("seen: a visitor's ids have no other columns. Give all or none.")
        fitted = ModelFolder.checked(folder) if manifest.job == "fit" else None
        settings = pick(ListRules, with_defaults_of(folder, rules) if fitted else rules)
        self._heading, self._id_type = manifest.id_column, folder.id_type
        self._excludes_seen = settings.seen is None
        with silenced(True):
            self._open(folder, fitted, settings)

    def _open(self, folder: ResultFolder, fitted: ModelFolder | None, settings: ListRules) -> None:
        rules, about = Rules.open(settings), (self._id_type, self._heading)
        known = fitted.item_keys(self._id_type) if fitted else _listed_items(folder)
        pins = rules.pins(known, *about)
        catalogue = keys.union([known, pins])
        # A visitor may name items that the model lacks, and the rules hold for those too.
        catalogue = keys.union([catalogue, rules.named_items(catalogue, *about)])
        if skipped := self._skipped(rules, catalogue) if settings.skip else None:
            catalogue = keys.union([catalogue, skipped.columns["item"]])
        self._ids = ids.from_keys(catalogue, self._id_type)
        self._positions = {key: position for position, key in enumerate(catalogue.to_pylist())}

        lists, totals = _load_lists(folder, catalogue, fitted.about["signals"] if fitted else [])
        model: Model = ItemLists(lists, self._ids)
        if fitted:
            fitted = replace(fitted, repeats=bool(settings.seen))
            model = fitted.blend(lists, totals, catalogue, self._id_type)
        listable = rules.allowed(catalogue, *about).listable
        if settings.boost:
            listable = listable & (rules.numbers(settings.boost, "--boost", catalogue, *about) != 0)
        self._listable, self._lists_unknown = listable, not settings.only
        self._model = with_rules(model, rules, catalogue, *about, listable, pins, skipped)
        self.recommend(self._ids[:1])  # So that the first visitor waits for no library to load.

    def _skipped(self, rules: Rules, catalogue: Keys) -> RowsByOwner | None:
        id_types = {"user": pa.string(), "item": self._id_type}
        text = TextFormat(encoding=rules.settings.encoding)
        pieces = skipped_pieces(rules.sources["skip"], ("1", self._heading), text)
        batches = [batch for piece in pieces for batch in piece.read(id_types, 1 << 24)]
        refuse_strangers([columns["item"] for _, columns in batches], catalogue)
        if not batches:
            return None
        users = pa.concat_arrays([users for users, _ in batches])
        columns = tables.concatenate([columns for _, columns in batches])
        return by_owner(users, np.ones(len(users), np.int64), columns)

    def recommend(
        self,
        ids: object,
        top: int = 10,
        exclude: object = (),
        among: object = None,
        user: object = None,
    ) -> pa.Table:
        """The list that `reco recommend` gives a user with these `ids`, as an Arrow table.

        `ids` are oldest first, one step each: a list, or a mapping or Series from id to weight.
        Unknown ids are ignored, and those in `exclude` are not listed. With `among`, just those
        items are ranked, and any without a score come last. `user` is whose pairs to `skip`.
        """
        if isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1:
            raise InputError(f"top: expected a whole number from 1, got {top!r}.")
        history, boosts = self._history(ids, user), None
        excluded, ranked = self._known(exclude), None if among is None else _each(among)
        if not self._excludes_seen:  # As under event=purchase: only the caller knows what is seen.
            seen, excluded = np.unique(np.array(excluded, np.uint32)), []
            history = replace(history, seen=Csr(np.array([0, len(seen)]), seen))
        if excluded or ranked is not None:
            boosts = np.full(len(self._ids), float(ranked is None))
            boosts[self._known(ranked or ())] = 1
            boosts[excluded] = 0
        best = self._model.best(history, min(int(top), len(self._ids)), boosts)
        columns = {self._heading: keys.take(self._ids, best.columns), "rank": None}
        columns |= {"score": from_numpy(best.scores.astype(np.float64))}
        columns |= self._model.reasons(history, best)
        if ranked is not None:
            last = self._unscored(ranked, _each(exclude), history, best)[: top - len(best.columns)]
            lowest = np.full(len(last), best.scores.min(initial=0), np.float64)
            more = {self._heading: last, "score": from_numpy(lowest)}
            for name, array in columns.items():
                if array is not None:
                    rest = more.get(name, pa.nulls(len(last), array.type))
                    columns[name] = pa.concat_arrays([array, rest])
        ranks = np.arange(1, len(columns[self._heading]) + 1, dtype=np.int32)
        return pa.table(columns | {"rank": from_numpy(ranks)})

    def _unscored(
        self, among: list[object], exclude: list[object], history: Histories, best: TopN
    ) -> pa.Array:
        """The rest of `among` in its own order, seen or not, less what is ruled out."""
        listed, left = set(best.columns.tolist()), dict.fromkeys(map(self._key, among))
        for key in (None, *map(self._key, exclude)):
            left.pop(key, None)
        places = {key: self._positions.get(key) for key in left}
        known = [n for n in places.values() if n is not None and self._listable[n]]
        rest = np.array([n for n in known if n not in listed], np.int64)
        if isinstance(self._model, Walked):
            items = np.append(best.columns, rest)
            whole = TopN(np.array([len(items)]), items, np.zeros(len(items)), items)
            taken = self._model.rules.taken(replace(history, seen=Csr.empty(1)), whole)
            rest = rest[taken[len(best.columns) :]]
        allowed = {*rest.tolist(), *[None] * self._lists_unknown}
        kept = [key for key, n in places.items() if n in allowed]
        return ids.from_keys(pa.array(kept, ids.key_type(self._id_type)), self._id_type)

    def _history(self, given: Any, user: object) -> Histories:
        is_weighted = _holds_weights(given, self._heading)
        rows = given.items() if is_weighted else ((id, 1) for id in _each(given))
        found = []
        for step, (id, weight) in enumerate(rows):
            if not isinstance(weight, numbers.Real) or not 0 <= float(weight) <= LARGEST_WEIGHT:
                raise InputError(
                    f"The weight of {id!r} is {weight!r}. Give a number from 0 to "
                    f"{LARGEST_WEIGHT:g}."
                )
            if (position := self._positions.get(self._key(id))) is not None:
                found.append((position, step, float(weight)))
        positions, steps, weights = np.array(sorted(found)).reshape(-1, 3).T
        items, entries, repeats = np.unique(positions, return_inverse=True, return_counts=True)
        totals = np.bincount(entries, weights, len(items)) if is_weighted else None
        own = Csr(np.array([0, len(items)]), items.astype(np.uint32), totals)
        return Histories(
            own,
            replace(own, values=None) if self._excludes_seen else Csr.empty(1),
            None if user is None else ids.to_keys(pa.array([str(user)]), pa.string()),
            Csr(offsets_of(repeats), steps.astype(np.int64), weights),
        )

    def _known(self, given: object) -> list[int]:
        found = (self._positions.get(self._key(id)) for id in _each(given))
        return [position for position in found if position is not None]

    def _key(self, id: object) -> object:
        with suppress(InputError):  # An id of another type is just one more that is unknown.
            id = id.as_py() if isinstance(id, pa.Scalar) else id
            return None if id is None else ids.parse_key(id, self._id_type)
        return None


def _holds_weights(given: Any, heading: str) -> bool:
    """A Series holds weights by id, unless it is of text, has no labels, or is a column of ids."""
    if not hasattr(given, "index") or not hasattr(given, "dtype"):
        return hasattr(given, "items")
    is_unlabelled = getattr(given.index, "start", 1) == 0 and given.dtype.kind in "iu"
    return not (is_unlabelled or given.dtype.kind == "O" or given.name == heading)


def _each(given: object) -> list[object]:
    """`given` as a list of ids. A single string is one id, and not its characters."""
    is_many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return list(given) if is_many else [given]  # type: ignore[call-overload]


def _listed_items(folder: ResultFolder) -> Keys:
    """The ascending keys of every item that has a list or is in one."""
    found = pa.nulls(0, ids.key_type(folder.id_type))
    for table in folder.tables([folder.manifest.id_column, folder.manifest.neighbour_column]):
        both = (keys.distinct(ids.to_keys(column, folder.id_type)) for column in table.columns)
        found = keys.union([found, *both])
    return found


def _load_lists(
    folder: ResultFolder, catalogue: Keys, signals: list[str]
) -> tuple[StoredLists, Array]:
    """A result's lists, over a catalogue with their items. With `signals`, as `in_turn` gives."""
    heads = [folder.manifest.id_column, folder.manifest.neighbour_column]
    kinds = len(signals) + 1
    lengths, parts = np.zeros(len(catalogue) * kinds, np.int64), []
    totals = np.zeros((len(catalogue), len(signals)), np.float32)
    for table in filter(len, folder.tables([*heads, "score", *signals])):
        both = keys.indexes_in(catalogue, [ids.to_keys(table[n], folder.id_type) for n in heads])
        owners, items = np.split(both.astype(np.int32), 2)
        counts, values = np.bincount(owners - owners[0]), list(map(to_numpy, table.columns[2:]))
        parts.append(Csr(offsets_of(counts), items, values[0]))
        if signals:
            parts[-1], totals[owners[0] : owners[-1] + 1] = in_turn(
                parts[-1], np.column_stack(values[1:])
            )
        lengths[int(owners[0]) * kinds :][: len(parts[-1])] += parts[-1].lengths
    columns, scores = (
        np.concatenate([getattr(part, name) for part in parts] or [np.empty(0, np.int32)])
        for name in ("columns", "values")
    )
    del parts
    lists = Csr(offsets_of(lengths), columns, scores)
    return StoredLists.in_memory(lists, len(catalogue), TermsKernel(len(catalogue))), totals
