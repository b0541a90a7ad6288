"""Reading a finished result folder."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.parquet as pq

from reco.errors import InputError
from reco.storage import files, ids
from reco.storage.manifest import LISTS, MANIFEST, WORK, File, Manifest, Part, load_manifest
from reco.types import IdType, Key

_REMEDY = "Run the job again to rebuild it."


@dataclass(frozen=True)
class ResultFolder:
    uri: str
    manifest: Manifest

    @classmethod
    def open(cls, uri: str) -> "ResultFolder":
        """Check the manifest and the parts' sizes. A part's checksum is checked as it is read."""
        shown, work = files.shown(uri), files.join(uri, WORK)
        for holder in (uri, work, uri):  # A commit may end between two looks.
            with suppress(FileNotFoundError, NotADirectoryError):
                manifest = load_manifest(files.join(holder, MANIFEST))
                break
        else:
            if files.exists(work):
                raise InputError(f"{shown} is unfinished. Run the same command again to finish it.")
            if files.name_of(uri) == LISTS and files.exists(uri):
                raise InputError(
                    f"{shown} is not a result folder: it has no {MANIFEST}. If it is the "
                    f"{LISTS}/ of a result, give the folder above it."
                )
            reason = f"it has no {MANIFEST}" if files.exists(uri) else "it does not exist"
            raise InputError(f"{shown} is not a result folder: {reason}.")
        if holder == work:  # In mid-commit, so only checksums can tell old files from new.
            return cls(uri, manifest)
        found = {files.name_of(f.uri): f.size for f in files.list_files(files.join(uri, LISTS))}
        for part in manifest.parts:
            size = found.pop(part.name, None)
            if size != part.size:
                fault = "is missing" if size is None else f"has {size:,} bytes, not {part.size:,}"
                raise InputError(f"{shown} is damaged: {part.name} {fault}. {_REMEDY}")
        if strays := [name for name in found if name.endswith(".parquet")]:
            raise InputError(f"{shown} is damaged: {strays[0]} is not one of its parts. Move it.")
        return cls(uri, manifest)

    @property
    def id_type(self) -> IdType:
        return ids.type_named(self.manifest.id_type)

    def part_uri(self, part: Part) -> str:
        return files.join(self.uri, LISTS, part.name)

    def read(self, file: File) -> pa.Buffer:
        """A file of the manifest, checked. During a commit it may still be in the work folder."""
        for holder in (self.uri, files.join(self.uri, WORK), self.uri):
            with suppress(FileNotFoundError):
                content = files.read(files.join(holder, file.path))
                if files.checksum([content]) == file.crc32:
                    return content
        shown, name = files.shown(self.uri), files.name_of(file.path)
        if self.open(self.uri).manifest.all_files != self.manifest.all_files:
            raise InputError(f"{shown} has been replaced since it was opened. Open it again.")
        raise InputError(f"{shown} is damaged: {name} fails its checksum. {_REMEDY}")

    def read_part(self, part: Part, columns: Sequence[str] | None = None) -> pa.Table:
        return pq.ParquetFile(pa.BufferReader(self.read(File.of_part(part)))).read(columns)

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
