"""Reading a finished result folder. Every reader of a result goes through `ResultFile.open`."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.parquet as pq

from reco.errors import InputError, Replaced
from reco.storage import files, ids
from reco.storage.manifest import LISTS, MANIFEST, WORK, File, Manifest, Part, load_manifest
from reco.types import IdType, Key

_REMEDY = "Run the job again to rebuild it."


@dataclass(frozen=True)
class ResultFile:
    """One file of the result in `folder`. Unlike a manifest, it is small enough for a task."""

    folder: str
    file: File

    def open(self) -> pa.NativeFile:
        """The file with its checksum checked. A commit that follows does not change what it gives.

        A local file is held open and one in an object store is held in memory.
        """
        return self._find()[1]

    def locate(self) -> str:
        """The URI of a copy with the right checksum, for readers that can only take a URI."""
        uri, opened = self._find()
        opened.close()
        return uri

    def _find(self) -> tuple[str, pa.NativeFile]:
        for uri in _places(self.folder, self.file.path):
            with suppress(FileNotFoundError):
                is_local = files.is_local(uri)
                opened = files.open_file(uri) if is_local else pa.BufferReader(files.read(uri))
                if files.checksum(files.chunks_of(opened)) == self.file.crc32:
                    opened.seek(0)
                    return uri, opened
                opened.close()
        shown, name = files.shown(self.folder), files.name_of(self.file.path)
        if self.file not in ResultFolder.open(self.folder).manifest.all_files:
            raise Replaced(
                f"{shown} has been replaced since it was opened. Open it again, or run the "
                "command again."
            )
        raise InputError(f"{shown} is damaged: {name} fails its checksum. {_REMEDY}")


@dataclass(frozen=True)
class ResultFolder:
    uri: str
    manifest: Manifest

    @classmethod
    def open(cls, uri: str) -> "ResultFolder":
        """Check the manifest and the parts' sizes. A part's checksum is checked as it is read."""
        manifest, is_pending = _current_manifest(uri)
        # In mid-commit, only checksums can tell old files from new.
        while not is_pending and (fault := _fault_in_parts(uri, manifest)):
            checked, (manifest, is_pending) = manifest, _current_manifest(uri)
            if manifest == checked and not is_pending:
                raise InputError(f"{files.shown(uri)} is damaged: {fault}")
        return cls(uri, manifest)

    @property
    def id_type(self) -> IdType:
        return ids.type_named(self.manifest.id_type)

    @cached_property
    def schema(self) -> pa.Schema:
        with self.file_of(min(self.manifest.parts, key=lambda part: part.size)).open() as opened:
            return pq.ParquetFile(opened).schema_arrow

    def file_of(self, part: Part) -> ResultFile:
        return ResultFile(self.uri, File.of_part(part))

    def part_uri(self, part: Part) -> str:
        """Where the part is whole at this moment. It is read once to make sure."""
        return self.file_of(part).locate()

    def read(self, file: File) -> pa.Buffer:
        with ResultFile(self.uri, file).open() as opened:
            return opened.read_buffer()

    def read_part(self, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
        with self.file_of(part).open() as opened:
            return pq.ParquetFile(opened).read(columns)

    def tables(self, columns: Sequence[str] | None = None) -> Iterator[pa.Table]:
        """Each part in id order. No list is split between two."""
        return (self.read_part(part, columns) for part in self.manifest.parts)

    def part_holding(self, key: Key) -> Part | None:
        """The part whose id range covers a key from `ids.parse_key`."""
        id_type = self.id_type
        for part in self.manifest.parts:
            if part.rows and ids.in_order(key, ids.parse_key(part.last_id, id_type)):
                return part if ids.in_order(ids.parse_key(part.first_id, id_type), key) else None
        return None


def _places(folder: str, path: str) -> list[str]:
    """Where to look for a file: a commit moves it from the work folder, maybe between two looks."""
    in_place = files.join(folder, path)
    return [in_place, files.join(folder, WORK, path), in_place]


def _current_manifest(uri: str) -> tuple[Manifest, bool]:
    """The folder's manifest, and whether it is the pending one of a commit."""
    for look, place in enumerate(_places(uri, MANIFEST)):
        with suppress(FileNotFoundError, NotADirectoryError):
            return load_manifest(place), look == 1
    shown = files.shown(uri)
    if files.exists(files.join(uri, WORK)):
        raise InputError(f"{shown} is unfinished. Run the same command again to finish it.")
    if files.name_of(uri) == LISTS and files.exists(uri):
        raise InputError(
            f"{shown} is not a result folder: it has no {MANIFEST}. If it is the "
            f"{LISTS}/ of a result, give the folder above it."
        )
    reason = f"it has no {MANIFEST}" if files.exists(uri) else "it does not exist"
    raise InputError(f"{shown} is not a result folder: {reason}.")


def _fault_in_parts(uri: str, manifest: Manifest) -> str | None:
    found = {files.name_of(f.uri): f.size for f in files.list_files(files.join(uri, LISTS))}
    for part in manifest.parts:
        size = found.pop(part.name, None)
        if size != part.size:
            fault = "is missing" if size is None else f"has {size:,} bytes, not {part.size:,}"
            return f"{part.name} {fault}. {_REMEDY}"
    strays = [name for name in found if name.endswith(".parquet")]
    return f"{strays[0]} is not one of its parts. Move it." if strays else None
