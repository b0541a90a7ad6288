"""Recommendations for one visitor, now, from `similar` lists held in memory.

The summing kernel spends more on setting up a block than one basket takes, so this adds the few
hundred terms directly, in the same order. Tests hold the two to the same bits.
"""

import numbers
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from reco.errors import InputError
from reco.kernels.matrices import LARGEST_WEIGHT, Csr
from reco.kernels.ragged import offsets_of, run_starts, stable_order
from reco.storage import files, ids, keys
from reco.storage.buffers import from_numpy, to_numpy
from reco.storage.result_folder import ResultFolder
from reco.types import Array, Key


@dataclass(frozen=True)
class ListsInMemory:
    """About 12 bytes for each entry and 150 for each cause. Nothing changes it once loaded."""

    id_column: str
    ids: pa.Array
    """Every cause that has a list or is in one, ascending."""
    positions: dict[Key, int]
    lists: Csr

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
        return cls(manifest.id_column, ids.from_keys(catalogue, id_type), positions, lists)

    def recommend(self, held: object, top: int, exclude: object) -> pa.Table:
        if isinstance(top, bool) or not isinstance(top, numbers.Integral) or top < 1:
            raise InputError(f"top: expected a whole number from 1, got {top!r}.")
        basket = self._weights(held)
        causes = np.array(sorted(basket), np.int64)
        rows = self.lists.take(causes)
        assert rows.values is not None
        source = rows.row_of_each()
        terms = rows.values * np.array([basket[cause] for cause in causes.tolist()]).take(source)

        order = stable_order(rows.columns)
        columns, terms, source = rows.columns.take(order), terms.take(order), source.take(order)
        is_first = run_starts(columns)
        runs, columns = np.cumsum(is_first) - 1, columns[is_first]
        sums = np.bincount(runs, terms).astype(np.float64, copy=False)  # Adds one by one.
        unwanted = [*basket, *(n for n in map(self._position, _ids(exclude)) if n is not None)]
        listed = np.flatnonzero((sums > 0) & ~np.isin(columns, unwanted))
        best = listed.take(np.argsort(-sums.take(listed), kind="stable")[: min(top, len(listed))])
        largest_terms = np.lexsort((-terms, runs))[is_first]
        return self._table(
            columns.take(best), sums.take(best), causes.take(source.take(largest_terms.take(best)))
        )

    def _table(self, causes: Array, scores: Array, because: Array) -> pa.Table:
        ranks = np.arange(1, len(causes) + 1, dtype=np.int32)
        arrays = [keys.take(self.ids, causes), *map(from_numpy, (ranks, scores))]
        names = [self.id_column, "rank", "score", "because"]
        return pa.Table.from_arrays([*arrays, keys.take(self.ids, because)], names)

    def _weights(self, held: object) -> dict[int, float]:
        """By position, for the ids that are known."""
        if not isinstance(held, Mapping):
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
