"""Recommendations for one visitor, now, from a model that is held in memory."""

import numbers
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.kernels.matrices import LARGEST_WEIGHT, Csr
from reco.kernels.ragged import offsets_of
from reco.matrix.stored_lists import StoredLists
from reco.models.lists import ItemLists, summing_kernel
from reco.models.protocol import Histories, Model
from reco.storage import files, ids, keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.result_folder import ResultFolder
from reco.types import Key


@dataclass(frozen=True)
class ListsInMemory:
    """About 12 bytes for each entry and 150 for each cause. Nothing changes it once loaded."""

    id_column: str
    ids: pa.Array
    """Every cause that has a list or is in one, ascending."""
    positions: dict[Key, int]
    model: Model

    @classmethod
    def load(cls, folder: ResultFolder) -> Self:
        manifest = folder.manifest
        if manifest.similar_of != "causes":
            raise InputError(
                f"{files.shown(folder.uri)} does not hold similar causes, which are what a "
                "visitor's recommendations add up. Open a result of `reco similar`."
            )
        names = [manifest.id_column, manifest.neighbour_column]
        id_type = folder.id_type
        catalogue = pa.nulls(0, ids.key_type(id_type))
        for table in folder.tables(names):
            found = (keys.distinct(ids.to_keys(column, id_type)) for column in table.columns)
            catalogue = keys.union([catalogue, *found])

        rows, filled = sum(part.rows for part in manifest.parts), 0
        lengths = np.zeros(len(catalogue), np.int64)
        columns, scores = np.empty(rows, np.int32), np.empty(rows)
        for table in filter(len, folder.tables([*names, "score"])):
            both = keys.indexes_in(catalogue, [ids.to_keys(table[n], id_type) for n in names])
            some, filled = slice(filled, filled + len(table)), filled + len(table)
            lengths += np.bincount(both[: len(table)], minlength=len(lengths))
            columns[some], scores[some] = both[len(table) :], to_numpy(table["score"])
        positions = {key: position for position, key in enumerate(catalogue.to_pylist())}
        lists = Csr(offsets_of(lengths), columns, scores)
        kernel = summing_kernel(len(catalogue), 1, Csr.empty(0))
        item_ids = ids.from_keys(catalogue, id_type)
        model = ItemLists(StoredLists.in_memory(lists, len(catalogue), kernel), item_ids)
        return cls(manifest.id_column, item_ids, positions, model)

    def recommend(self, held: object, top: int, exclude: object) -> pa.Table:
        if isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1:
            raise InputError(f"top: expected a whole number from 1, got {top!r}.")
        basket = self._weights(held)
        unwanted = {*basket, *map(self._position, _ids(exclude))} - {None}
        items, seen = (np.array(sorted(each), np.int64) for each in (basket, unwanted))
        weights = np.array([basket[item] for item in items.tolist()])
        history = Histories(
            Csr(np.array([0, len(items)]), items, weights), Csr(np.array([0, len(seen)]), seen)
        )
        best = self.model.best(history, int(top))
        columns = {
            self.id_column: keys.take(self.ids, best.columns),
            "rank": from_numpy(np.arange(1, len(best.columns) + 1, dtype=np.int32)),
            "score": from_numpy(best.scores.astype(np.float64)),
        }
        return pa.table(columns | self.model.reasons(history, best))

    def _weights(self, held: object) -> dict[int, float]:
        """By position, for the ids that are known."""
        # A Series holds weights by id, unless it is of text or is a frame's column of these ids.
        is_text = getattr(getattr(held, "dtype", None), "kind", "") == "O"
        if not hasattr(held, "items") or is_text or getattr(held, "name", "") == self.id_column:
            return {n: 1.0 for n in map(self._position, _ids(held)) if n is not None}
        weights: dict[int, float] = {}
        for id, weight in held.items():
            if not isinstance(weight, numbers.Real) or not 0 <= float(weight) <= LARGEST_WEIGHT:
                raise InputError(
                    f"The weight of {id!r} is {weight!r}. Give a number from 0 to "
                    f"{LARGEST_WEIGHT:g}."
                )
            if (position := self._position(id)) is not None:
                weights[position] = weights.get(position, 0.0) + float(weight)
        return weights

    def _position(self, id: object) -> int | None:
        with suppress(InputError):  # An id of another type is just one more that is unknown.
            id = id.as_py() if isinstance(id, pa.Scalar) else id
            return None if id is None else self.positions.get(ids.parse_key(id, self.ids.type))
        return None


def _ids(given: object) -> Iterable[object]:
    """One id alone is not taken apart into its characters."""
    return given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
