"""Finding one list in a result, and putting names beside ids."""

from bisect import bisect_left, bisect_right
from functools import cached_property
from typing import Any

import pyarrow as pa

from reco.errors import InputError
from reco.options import flag
from reco.storage import files, ids
from reco.storage.result_folder import ResultFolder

_FILTERS = ("min_common", "min_score", "min_members", "max_memberships", "begin_at", "end_at")
_CHOICES = ("active_since", "events", "cutoff")


def keys_of(column: Any) -> Any:
    """The keys of a column of ids without nulls, as one array."""
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    return ids.to_keys(array, array.type)


def _copied(table: Any) -> Any:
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

    @property
    def nouns(self) -> tuple[str, str]:
        """What has a list, and what is in it."""
        if self.manifest.job == "similar":
            noun = "user" if self.manifest.settings["of"] == "users" else "cause"
            return noun, noun
        return ("user", "cause") if self.manifest.job == "recommend" else ("node", "node")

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
        return f"{self.title}, {self.count:,} lists, {self.rows:,} rows"

    @cached_property
    def schema(self) -> Any:
        import pyarrow.parquet as pq

        part = min(self.manifest.parts, key=lambda part: part.size)
        try:
            with files.open_file(self.folder.part_uri(part)) as file:
                return pq.ParquetFile(file).schema_arrow
        except (pa.ArrowException, OSError):
            return self.folder.read_part(part).schema  # Its checksum names the damage.

    def find(self, id: Any) -> Any | None:
        """The rows of one list, read from the one part that can hold them."""
        key = ids.parse_key(id, self.folder.id_type)
        if (part := self.folder.part_holding(key)) is None:
            return None
        table = self.folder.read_part(part)
        keys = keys_of(table.column(0))
        begin = bisect_left(keys, key, key=lambda scalar: scalar.as_py())
        end = bisect_right(keys, key, key=lambda scalar: scalar.as_py())
        # A copy, so that the list does not keep the whole part alive.
        return _copied(table[begin:end]) if begin < end else None

    def require(self, id: Any) -> Any:
        if (table := self.find(id)) is None:
            raise InputError(self._why_no_list(id))
        return table

    def _why_no_list(self, id: Any) -> str:
        said = f"{files.shown(self.folder.uri)} has no list for {self.manifest.id_column} {id!r}."
        parts = [part for part in self.manifest.parts if part.rows]
        span = f"from {parts[0].first_id!r} to {parts[-1].last_id!r}" if parts else None
        settings = self.manifest.settings
        filters = [
            f"{flag(name)} {settings[name]}"
            for name in (*_FILTERS, *_CHOICES)
            if settings.get(name) not in (None, 1) or (name in settings and name == "cutoff")
        ]
        return " ".join(
            [
                said,
                f"Its lists run {span}." if span else "It has no lists at all.",
                f"A {self.nouns[0]} gets none if it is not in the input or has nothing to list"
                + (f" under {', '.join(filters)}." if filters else "."),
            ]
        )

    @property
    def named_columns(self) -> list[str]:
        """The columns that hold the kind of thing that is listed, to which the names belong."""
        manifest = self.manifest
        if manifest.job != "recommend":
            return [manifest.id_column, manifest.neighbour_column]
        by_causes = manifest.settings.get("lists_of") == "causes"
        return [manifest.neighbour_column, *(["because"] if by_causes else [])]

    @cached_property
    def _names(self) -> tuple[Any, Any]:
        from reco.inputs.tables import read_names

        table = read_names(self._names_source, self.schema.field(1).type)
        return keys_of(table["id"]), table["name"].combine_chunks()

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
        return names.take(pc.index_in(keys_of(listed_ids), value_set=keys))

    def named(self, table: Any) -> Any:
        """The table with a column of names at its end for each column that has them."""
        for column in self.named_columns if self.has_names else []:
            table = table.append_column(name_column(column), self.names_of(table[column]))
        return table
