"""A result folder, as every command that looks at one sees it."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from operator import methodcaller

import pyarrow as pa

from reco.config.jobs import filters_in_force
from reco.errors import InputError
from reco.results.kinds import kind_of
from reco.storage import files, ids
from reco.storage.result_folder import ResultFolder
from reco.types import IdType, Keys
from reco.units import counted


def keys_of(column: pa.Array | pa.ChunkedArray) -> Keys:
    """The keys of a column of ids without nulls, as one array."""
    return ids.to_keys(column, column.type)


class Lists:
    """Finds lists by their ids. An id is a Python value, or text as the user would type it."""

    def __init__(self, folder: ResultFolder) -> None:
        self.folder = folder
        self.manifest = folder.manifest
        self.kind = kind_of(folder.manifest)

    @property
    def full_length(self) -> int:
        length: int = self.manifest.settings.get("keep") or self.manifest.settings["top"]
        return length

    @property
    def rows(self) -> int:
        return self.manifest.size["rows"]

    @property
    def count(self) -> int:
        return self.manifest.size["lists"]

    @property
    def headline(self) -> str:
        return f"{self.kind.title}, {counted(self.count, 'list')}, {counted(self.rows, 'row')}"

    @property
    def filters(self) -> str:
        """The job's flags that can leave an id without a list."""
        return filters_in_force(self.manifest.settings)

    @property
    def skips_its_past(self) -> bool:
        """Whether `--skip` named the lists that these have replaced."""
        skip = self.manifest.settings.get("skip")
        return bool(skip) and files.is_same(str(skip), self.folder.uri)

    @property
    def schema(self) -> pa.Schema:
        return self.folder.schema

    @property
    def listed_type(self) -> IdType:
        return self.schema.field(1).type

    def find(self, id: object) -> pa.Table | None:
        """The rows of one list, read from the one part that can hold them."""
        return self.find_each([id]).get(id)

    def find_each(self, wanted: Iterable[object]) -> dict[object, pa.Table]:
        """The lists of those ids that have one. No part is read twice."""
        keys = {id: ids.parse_key(id, self.folder.id_type) for id in wanted}
        parts = {id: self.folder.part_holding(key) for id, key in keys.items()}
        found = {}
        for part in dict.fromkeys(filter(None, parts.values())):
            table = self.folder.read_part(part)
            owners = keys_of(table.column(0))
            for id in (id for id in keys if parts[id] is part):
                begin = bisect_left(owners, keys[id], key=methodcaller("as_py"))
                end = bisect_right(owners, keys[id], key=methodcaller("as_py"))
                if begin < end:
                    found[id] = _copied(table[begin:end])
        return {id: found[id] for id in keys if id in found}

    def require(self, id: object) -> pa.Table:
        if (table := self.find(id)) is None:
            raise InputError(self._why_no_list(id))
        return table

    def _why_no_list(self, id: object) -> str:
        parts = [part for part in self.manifest.parts if part.rows]
        span = f"Its lists run from {parts[0].first_id!r} to {parts[-1].last_id!r}" if parts else ""
        return (
            f"{files.shown(self.folder.uri)} has no list for {self.manifest.id_column} {id!r}. "
            f"{span or 'It has no lists at all'}. An id gets none if it is not in the input or "
            f"has nothing to list{self.filters and ' under '}{self.filters}."
        )


def _copied(table: pa.Table) -> pa.Table:
    """A slice would keep its whole part in memory."""
    columns = [pa.concat_arrays(column.chunks) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)
