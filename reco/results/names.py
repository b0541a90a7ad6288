"""`--names`: a name beside each listed id, and the id that a name stands for."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reco.config.reading import TextFormat
from reco.errors import InputError
from reco.inputs.columns import Column
from reco.inputs.source import open_input
from reco.matrix.side_files import read_names
from reco.progress import printable
from reco.results.lists import Lists, keys_of
from reco.storage import buffers, files, ids
from reco.storage.result_folder import ResultFolder
from reco.types import Keys, Source

_MOST_NAMED = 5


def name_column(id_column: str) -> str:
    return id_column.removesuffix("_id") + "_name"


def texts(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """A few ids or times, ready to print. A null is empty."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp("s"), safe=False).cast(pa.string())
    return [printable(text or "") for text in ids.to_text(column).to_pylist()]


class NamedLists(Lists):
    """Lists together with the names, if any, of what they hold. The names are read on first use."""

    def __init__(self, folder: ResultFolder, names: Source | None = None) -> None:
        super().__init__(folder)
        self._source = names
        self._checked_for_a_match = False

    @property
    def named_columns(self) -> tuple[str, ...]:
        return () if self._source is None else self.kind.named_columns

    @property
    def inputs(self) -> list[str]:
        """Where the job's input and the names are."""
        given = self._source if isinstance(self._source, list | tuple) else [self._source]
        paths = [each for each in given if isinstance(each, str | os.PathLike)]
        return [*self.manifest.sources, *map(files.absolute, paths)]

    @property
    def names(self) -> pa.Array:
        return self._keys_and_names[1]

    def name_rows(self, column: pa.Array | pa.ChunkedArray) -> pa.Array:
        """For each listed id, the position of its name in `names`, or null."""
        column, keys = buffers.whole(column), self._keys_and_names[0]
        rows = pc.index_in(keys_of(column.drop_null()), value_set=keys)
        if len(rows) and not self._checked_for_a_match:
            if rows.null_count == len(rows) and not len(self._in_result(keys)):
                raise InputError(
                    "--names matches no id in this result. Its ids should be in a column called "
                    f"{self.named_columns[0]!r}, as in the input, with any leading zeros."
                )
            self._checked_for_a_match = True
        if not column.null_count:
            return rows
        return pc.replace_with_mask(pa.nulls(len(column), rows.type), column.is_valid(), rows)

    def named(self, table: pa.Table, columns: Sequence[str] = ()) -> pa.Table:
        """The table with a column of names at its end for each of the id `columns`.

        By default those are the result's own.
        """
        for column in self.named_columns and (columns or self.named_columns):
            chunks = [self.names.take(self.name_rows(chunk)) for chunk in table[column].chunks]
            table = table.append_column(name_column(column), pa.chunked_array(chunks, pa.string()))
        return table

    def labels(self, listed_ids: pa.Array | pa.ChunkedArray) -> list[str]:
        """Each as "name (id)", or as the id alone."""
        if not self.named_columns:
            return texts(listed_ids)
        names = self.names.take(self.name_rows(listed_ids)).to_pylist()
        pairs = zip(names, texts(listed_ids), strict=True)
        return [f"{printable(name)} ({id})" if name else id for name, id in pairs]

    def owner_label(self, owner: pa.Array | pa.ChunkedArray) -> str:
        """The label of one id that has a list. A user never gets the name of an item."""
        return (self.labels(owner) if self.kind.lists_its_own_kind else texts(owner))[0]

    def owner_meant(self, given: object) -> object:
        """As `listed_meant`, for an id that has a list."""
        return self.listed_meant(given) if self.kind.lists_its_own_kind else given

    def listed_meant(self, given: object) -> object:
        """The id that has the name `given`, or else `given` itself. An id wins over a name."""
        if not self.named_columns or not isinstance(given, str):
            return given
        keys, names = self._keys_and_names
        key = None
        with suppress(InputError):
            key = pa.array([ids.parse_key(given, self.listed_type)], keys.type)
        matches = keys.filter(pc.equal(names, given))
        if not len(matches):
            matches = keys.filter(pc.equal(pc.utf8_lower(names), pc.utf8_lower(given.strip())))
        if key is not None and (not len(matches) or self._is_known(given, key)):
            return given
        if len(matches) == 1:
            return ids.spelled(ids.from_keys(matches, self.listed_type))[0]
        if len(matches):
            raise InputError(
                f"{len(matches):,} ids have the name {given!r}: {self.some_of(matches)}. "
                "Give one of the ids."
            )
        alike = keys.filter(pc.match_substring(names, given.strip(), ignore_case=True))
        raise InputError(
            f"{given!r} is not in --names, and cannot be an id here: the ids are "
            f"{self.listed_type}." + (f" Names like it: {self.some_of(alike)}." if alike else "")
        )

    def _is_known(self, id: str, key: Keys) -> bool:
        is_named = pc.is_in(self._keys_and_names[0], key).true_count
        return bool(is_named or (self.kind.lists_its_own_kind and self.find(id)))

    def some_of(self, keys: Keys) -> str:
        """The labels of the first few, and how many more there are."""
        labels = self.labels(ids.from_keys(keys[:_MOST_NAMED], self.listed_type))
        rest = len(keys) - len(labels)
        return ", ".join(labels) + (f" and {rest:,} more" if rest else "")

    @cached_property
    def _keys_and_names(self) -> tuple[Keys, pa.Array]:
        heading = self.named_columns[0]
        table = read_names(self._source, self.listed_type, self._in_result, heading)
        if self.kind.listed.role == "user":
            items = self.manifest.settings.get("item_column") or "cause_id"
            if self._names_have(items) and not self._names_have(heading):
                raise InputError(
                    f"--names has the column {items!r}, so it names causes, and this result lists "
                    "users. Give names of users, or none."
                )
        return keys_of(table["id"]), buffers.whole(table["name"])

    def _in_result(self, keys: Keys) -> Keys:
        """Those of the keys that stand in a named column. This reads the whole result."""
        found = np.zeros(len(keys), bool)
        for table in self.folder.tables(self.named_columns):
            for column in table.columns:
                found |= buffers.to_numpy(pc.is_in(keys, keys_of(column.drop_null())))
        return keys.filter(buffers.from_numpy(found))

    def _names_have(self, heading: str) -> bool:
        column = Column("id", "id", None, heading, None, "--names")
        try:
            open_input(self._source, [column], TextFormat())
        except InputError:
            return False
        return True
