"""Finding one list in a result, and putting names beside ids."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import methodcaller
from typing import Any

import pyarrow as pa

from reco.config.filtering import filters_in_force
from reco.errors import InputError
from reco.progress import say
from reco.storage import buffers, files, ids
from reco.storage.result_folder import ResultFolder
from reco.units import counted


def keys_of(column: Any) -> Any:
    """The keys of a column of ids without nulls, as one array."""
    return ids.to_keys(column, column.type)


def _copied(table: Any) -> Any:
    """A slice would keep its whole part in memory."""
    columns = [pa.concat_arrays(column.chunks) for column in table.columns]
    return pa.Table.from_arrays(columns, schema=table.schema)


def name_column(id_column: str) -> str:
    return id_column.removesuffix("_id") + "_name"


class Lists:
    """A result folder together with the names, if any, of what it lists."""

    def __init__(self, folder: ResultFolder, names: Any = None) -> None:
        self.folder = folder
        self.manifest = folder.manifest
        self.has_names = names is not None
        self._names_source = names
        self._names_checked = False

    @property
    def nouns(self) -> tuple[str, str]:
        """What has a list, and what is in it."""
        if self.manifest.job == "similar":
            noun = "user" if self.manifest.settings["of"] == "users" else "cause"
            return noun, noun
        return ("user", "cause") if self.manifest.job == "recommend" else ("node", "node")

    @property
    def lists_its_own_kind(self) -> bool:
        return self.manifest.job != "recommend"

    @property
    def populations(self) -> tuple[int, int]:
        """How many could have a list, and how many could be in one."""
        owner, listed = self.nouns if self.manifest.job == "similar" else ("user", "cause")
        return self.manifest.counts[f"{owner}s"], self.manifest.counts[f"{listed}s"]

    @property
    def full_length(self) -> int:
        length: int = self.manifest.settings.get("keep") or self.manifest.settings["top"]
        return length

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.manifest.parts)

    @property
    def count(self) -> int:
        return sum(part.lists for part in self.manifest.parts)

    @property
    def title(self) -> str:
        if self.manifest.job == "similar":
            return f"Similar {self.nouns[0]}s by {self.manifest.settings['measure']}"
        return "Recommendations" if self.manifest.job == "recommend" else "Suggestions"

    @property
    def headline(self) -> str:
        return f"{self.title}, {counted(self.count, 'list')}, {counted(self.rows, 'row')}"

    @cached_property
    def schema(self) -> Any:
        import pyarrow.parquet as pq

        part = min(self.manifest.parts, key=lambda part: part.size)
        try:
            with files.open_file(self.folder.part_uri(part)) as file:
                return pq.ParquetFile(file).schema_arrow
        except (pa.ArrowException, OSError):
            return self.folder.read_part(part).schema  # Its checksum names the damage.

    @property
    def listed_type(self) -> Any:
        return self.schema.field(1).type

    @property
    def empty(self) -> Any:
        return self.schema.empty_table()

    def find(self, id: Any) -> Any | None:
        """The rows of one list, read from the one part that can hold them."""
        return self.find_each([id]).get(id)

    def find_each(self, wanted: Iterable[Any]) -> dict[Any, Any]:
        """The lists of those ids that have one. No part is read twice."""
        keys = {id: ids.parse_key(id, self.folder.id_type) for id in wanted}
        parts = {id: self.folder.part_holding(key) for id, key in keys.items()}
        found = {}
        for part in dict.fromkeys(filter(None, parts.values())):
            table = self.folder.read_part(part)
            held = keys_of(table.column(0))
            for id in (id for id in keys if parts[id] is part):
                begin = bisect_left(held, keys[id], key=methodcaller("as_py"))
                end = bisect_right(held, keys[id], key=methodcaller("as_py"))
                if begin < end:
                    found[id] = _copied(table[begin:end])
        return {id: found[id] for id in keys if id in found}

    def require(self, id: Any) -> Any:
        if (table := self.find(id)) is None:
            raise InputError(self._why_no_list(id))
        return table

    @property
    def choices(self) -> str:
        """The job's flags that can leave an id without a list."""
        return filters_in_force(self.manifest.settings)

    def _why_no_list(self, id: Any) -> str:
        parts = [part for part in self.manifest.parts if part.rows]
        span = f"Its lists run from {parts[0].first_id!r} to {parts[-1].last_id!r}" if parts else ""
        return (
            f"{files.shown(self.folder.uri)} has no list for {self.manifest.id_column} {id!r}. "
            f"{span or 'It has no lists at all'}. A {self.nouns[0]} gets none if it is not in the "
            f"input or has nothing to list{self.choices and ' under '}{self.choices}."
        )

    @property
    def named_columns(self) -> list[str]:
        """The columns that hold the kind of thing that is listed, to which the names belong."""
        manifest = self.manifest
        if self.lists_its_own_kind:
            return [manifest.id_column, manifest.neighbour_column]
        by_causes = manifest.settings.get("lists_of") == "causes"
        return [manifest.neighbour_column, *(["because"] if by_causes else [])]

    @cached_property
    def _names(self) -> tuple[Any, Any]:
        from reco.inputs.tables import read_names

        table = read_names(self._names_source, self.listed_type, self._held, self.named_columns[0])
        if self.nouns[1] == "user":
            causes = self.manifest.settings["item_column"] or "cause_id"
            if self._names_have(causes) and not self._names_have(self.manifest.id_column):
                raise InputError(
                    f"--names has the column {causes!r}, so it names causes, and this result lists "
                    "users. Give names of users, or none."
                )
        return keys_of(table["id"]), buffers.whole(table["name"])

    def _held(self, keys: Any) -> Any:
        """Those of the keys that stand in a named column."""
        return pa.concat_arrays([keys[:0], *self._held_by_part(keys)])

    def _held_by_part(self, keys: Any) -> Iterator[Any]:
        import pyarrow.compute as pc

        for table in self.folder.tables(self.named_columns):
            for column in table.columns:
                yield keys.filter(pc.is_in(keys, keys_of(column.drop_null())))

    def _names_have(self, heading: str) -> bool:
        from reco.config.reading import TextFormat
        from reco.inputs.columns import Column
        from reco.inputs.source import open_input

        column = Column("id", "id", None, heading, None, "--names")
        try:
            open_input(self._names_source, [column], TextFormat())
        except InputError:
            return False
        return True

    def names_of(self, listed_ids: Any) -> Any:
        """A name for each id, or null."""
        import pyarrow.compute as pc

        if not self.has_names:
            return pa.nulls(len(listed_ids), pa.string())
        keys, names = self._names
        if isinstance(listed_ids, pa.ChunkedArray):
            return pa.chunked_array(map(self.names_of, listed_ids.chunks), names.type)
        if listed_ids.null_count:
            present = listed_ids.is_valid()
            found = self.names_of(listed_ids.filter(present))
            return pc.replace_with_mask(pa.nulls(len(listed_ids), names.type), present, found)
        rows = pc.index_in(keys_of(listed_ids), value_set=keys)
        if len(rows) and not self._names_checked:
            self._names_checked = True
            if rows.null_count == len(rows) and not any(map(len, self._held_by_part(keys))):
                say(
                    "--names matches no id in this result. Its ids should be in a column called "
                    f"{self.named_columns[0]!r}."
                )
        return names.take(rows)

    def named(self, table: Any) -> Any:
        """The table with a column of names at its end for each column that has them."""
        for column in self.named_columns if self.has_names else []:
            table = table.append_column(name_column(column), self.names_of(table[column]))
        return table
