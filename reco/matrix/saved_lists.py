"""Reading a result folder as a side input: `--lists` and `--previous`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from reco.engine.ranges import Range
from reco.engine.stages import Run
from reco.engine.workspace import digest
from reco.errors import InputError
from reco.kernels.matrices import CELL, Csr, cells_for
from reco.kernels.ragged import normalized, offsets_of, slices_within
from reco.matrix.side_inputs import SideInput
from reco.matrix.stored_lists import StoredLists, store_lists
from reco.matrix.tables import Columns
from reco.storage import files, ids, keys
from reco.storage.buffers import to_numpy
from reco.storage.manifest import LISTS, DamagedManifest
from reco.storage.result_folder import ResultFile, ResultFolder
from reco.types import IdType, Keys, Mask

_ROLES = {"causes": "item", "users": "user"}
_BYTES_PER_ENTRY = 96


@dataclass(frozen=True)
class PartRows:
    """One part, as a `SidePiece`. `names` maps its own column names to those that it gives."""

    file: ResultFile
    rows: int
    names: dict[str, str]
    roles: dict[str, str]
    """Of the id columns, by the name that they are given."""

    @property
    def label(self) -> str:
        return f"reading {files.shown(files.join(self.file.folder, self.file.file.path))}"

    def read(self, id_types: dict[str, IdType], batch_bytes: int) -> Iterator[tuple[Keys, Columns]]:
        with self.file.open() as file:
            part = pq.ParquetFile(file)
            groups = map(part.metadata.row_group, range(part.num_row_groups))
            row_bytes = max(group.total_byte_size // group.num_rows for group in groups)
            batch_rows = max(batch_bytes // max(row_bytes, 1), 1)
            for batch in part.iter_batches(batch_rows, None, list(self.names), use_threads=False):
                columns = self._converted(batch, id_types)
                yield columns.pop("owner"), columns

    def _converted(self, batch: pa.RecordBatch, id_types: dict[str, IdType]) -> Columns:
        columns = {}
        for own_name, name in self.names.items():
            array = batch[own_name]
            if name == "because":  # Keys have no nulls, so any key stands in for one.
                given = columns["has_because"] = to_numpy(array.is_valid())
                known = ids.to_keys(array.drop_null(), id_types[self.roles[name]])
                places = np.maximum(offsets_of(given)[1:] - 1, 0)
                columns[name] = (
                    keys.take(known, places) if len(known) else pa.nulls(len(given), known.type)
                )
            elif name == "reason":
                columns["has_reason"] = to_numpy(array.is_valid())
                columns[name] = ids.to_keys(array.fill_null(""), pa.string())
            elif name in self.roles:
                columns[name] = ids.to_keys(array, id_types[self.roles[name]])
            else:
                columns[name] = to_numpy(array.view(pa.int64()) if name == "date" else array)
        return columns


@dataclass(frozen=True)
class SavedLists:
    """Lists of similar items or users, or a result of `reco recommend`."""

    folder: ResultFolder

    @classmethod
    def open(cls, location: str, job: str, flag: str) -> "SavedLists":
        try:
            folder = ResultFolder.open(files.absolute(location))
        except InputError as error:
            without = isinstance(error, DamagedManifest) and flag == "--previous"
            raise InputError(f"{flag}: {error}" + " Leave --previous out." * without) from None
        if job not in (folder.manifest.job, "similar" if folder.manifest.similar_of else None):
            raise InputError(
                f"{flag} needs a result of `reco {job}`, and {files.shown(location)} is one of "
                f"`reco {folder.manifest.job}`."
            )
        return cls(folder)

    @property
    def fingerprint(self) -> str:
        manifest = self.folder.manifest
        return digest(manifest.fingerprint, [part.crc32 for part in manifest.parts])

    @property
    def locations(self) -> list[str]:
        return [files.join(self.folder.uri, LISTS)]

    @property
    def lists_of(self) -> str | None:
        manifest = self.folder.manifest
        kind: str | None = manifest.similar_of or manifest.settings["lists_of"]
        return kind

    @property
    def id_types(self) -> dict[str, IdType]:
        """By role, for the roles that it has."""
        manifest = self.folder.manifest
        if manifest.similar_of:
            return {_ROLES[manifest.similar_of]: self.folder.id_type}
        listed_type = self.folder.schema.field(manifest.neighbour_column).type
        return {"user": self.folder.id_type, "item": listed_type}

    def pieces(self, lists_of: str | None) -> list[PartRows]:
        """For a job whose own lists are of this kind. A `because` of another kind is left out."""
        manifest = self.folder.manifest
        names = {manifest.id_column: "owner", manifest.neighbour_column: "item", "score": "score"}
        roles = {"owner": "user", "item": "item"}
        if manifest.similar_of == "users":
            names[manifest.neighbour_column] = "neighbour"
            roles["neighbour"] = "user"
        elif manifest.similar_of:
            roles["owner"] = "item"
        else:
            if "recommended_at" in self.folder.schema.names:
                names["recommended_at"] = "date"
            if lists_of and lists_of == self.lists_of:
                names["because"], roles["because"] = "because", _ROLES[lists_of]
            if "reason" in self.folder.schema.names:
                names["reason"] = "reason"
        return [
            PartRows(self.folder.file_of(part), part.rows, names, roles)
            for part in manifest.parts
            if part.rows
        ]


def as_stored_lists(
    run: Run, lists: SideInput, catalogue: Keys, listable: Mask, normalize: bool
) -> tuple[StoredLists, Mask]:
    """The `listable` entries of item lists that were taken in, and which items had a list."""
    return store_side(
        run, lists, catalogue, partial(_lists_of, lists, catalogue, listable, normalize)
    )


def store_side(
    run: Run,
    lists: SideInput,
    catalogue: Keys,
    lists_of: Callable[[slice], tuple[Csr, Columns]],
    copies: int = 1,
) -> tuple[StoredLists, Mask]:
    """As `as_stored_lists`, where `lists_of` makes up to so many `copies` of each entry."""
    lengths = np.zeros(len(catalogue), np.int64)
    for owners, counts in lists.lengths():
        lengths[keys.positions(catalogue, owners)] += counts
    entries = cells_for(lengths) * CELL
    entry_bytes = copies * _BYTES_PER_ENTRY + 2 * int(keys.widths(catalogue).max())
    most = max(run.plan.range_memory // entry_bytes, 1)
    count = run.plan.count(int(entries.sum()), most=most, least=run.plan.least_rows)
    ranges = [
        Range(f"shard {n + 1} of --lists", cut.start, cut.stop, 3 * int(entries[cut].sum()))
        for n, cut in enumerate(slices_within(entries, min(most, 1.01 * entries.sum() / count)))
    ]
    return store_lists(run, "pad", lists_of, ranges, catalogue), lengths > 0


def _lists_of(
    lists: SideInput, catalogue: Keys, listable: Mask, normalize: bool, owners: slice
) -> tuple[Csr, Columns]:
    found = lists.of(catalogue[owners])
    scores = found.columns["score"]
    if normalize:  # Before the rules, so that they change no score.
        scores = normalized(found.lengths, scores)
    items = keys.indexes_in(catalogue, [found.columns["item"]])
    rows = Csr(offsets_of(found.lengths), items, scores)
    return rows if listable.all() else rows.where(listable.take(items)), {}
