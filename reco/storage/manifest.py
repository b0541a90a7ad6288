"""`manifest.json`: what a result holds. Writing it is what commits a result."""

import dataclasses
import json
import posixpath
from dataclasses import dataclass
from typing import Any

from reco.errors import InputError
from reco.storage import files

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LISTS = "lists"
WORK = "_reco_work"

_OPENING = b'{\n "format": "reco"'


@dataclass(frozen=True)
class Part:
    """One file of `lists/`. Its ids are text, as `ids.to_text` writes them; None if it is empty."""

    name: str
    first_id: str | None
    last_id: str | None
    lists: int
    rows: int
    size: int
    crc32: int


@dataclass(frozen=True)
class File:
    """A file of a result. `path` is relative to the result's folder, with "/" between names."""

    path: str
    size: int
    crc32: int

    @classmethod
    def of_part(cls, part: Part, folder: str = "") -> "File":
        """A part of the result itself, or of the inner result at the relative path `folder`."""
        return cls(posixpath.join(folder, LISTS, part.name), part.size, part.crc32)


@dataclass(frozen=True)
class Manifest:
    job: str
    reco_version: str
    settings: dict[str, Any]
    """Every option that decides the rows."""
    sources: list[str]
    """Where the input was, without credentials. Empty for a frame."""
    input_fingerprint: str
    fingerprint: str
    """Of the job, its settings and all that it read."""
    id_column: str
    id_type: str
    neighbour_column: str
    counts: dict[str, int]
    seconds: dict[str, float]
    parts: list[Part]
    derived: list[str] = dataclasses.field(default_factory=list)
    """The settings that were left open, and whose values the job worked out from the data."""
    other_files: list[File] = dataclasses.field(default_factory=list)
    """What is committed with the parts, such as a model's trees and its inner results."""
    recipe: dict[str, Any] = dataclasses.field(default_factory=dict)
    """The settings without the data, for the guard. Empty in results of 0.2.1 and before."""
    built_on: dict[str, str] = dataclasses.field(default_factory=dict)
    """The fingerprint of its `lists` or `model`, by that name, if the release recorded it."""

    @property
    def all_files(self) -> list[File]:
        return [*map(File.of_part, self.parts), *self.other_files]

    @property
    def similar_of(self) -> str | None:
        """Either "causes" or "users" for lists of similar ones, computed or imported. Else None."""
        of: str | None = self.settings.get("of")
        return None if of == "recommendations" else of

    @property
    def size(self) -> dict[str, int]:
        return {"lists": sum(p.lists for p in self.parts), "rows": sum(p.rows for p in self.parts)}

    def to_json(self) -> bytes:
        content = {"format": "reco", "format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        if not self.other_files:
            del content["other_files"]
        return json.dumps({**content, "crc32": _checksum(content)}, indent=1).encode()


class DamagedManifest(InputError):
    """reco wrote it, and it has been cut short or altered since."""


def load_manifest(uri: str) -> Manifest:
    return parse_manifest(files.read(uri).to_pybytes(), files.shown(uri))


def parse_manifest(text: bytes, shown: str) -> Manifest:
    """`shown` names the file in errors."""
    try:
        content = json.loads(text)
        is_ours = isinstance(content, dict) and content.get("format") == "reco"
    except (ValueError, RecursionError):
        content, is_ours = {}, _OPENING.startswith(text[: len(_OPENING)])
    if not is_ours:
        raise InputError(f"{shown} is not the manifest of a reco result. Choose another folder.")
    version = content.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{shown} has format version {version}, and this reco reads up to version "
            f"{FORMAT_VERSION}. Upgrade reco to open it."
        )
    if content.pop("crc32", None) != _checksum(content):
        raise DamagedManifest(f"{shown} is damaged. Run the job again with --overwrite.")
    content["parts"] = [Part(**_fields(Part, part)) for part in content["parts"]]
    content["other_files"] = [File(**_fields(File, f)) for f in content.get("other_files", [])]
    for name in [p.name for p in content["parts"]] + [f.path for f in content["other_files"]]:
        # Replacing a result removes the files that it names.
        if {"", ".", ".."} & set(name.split("/")):
            raise DamagedManifest(f"{shown} is damaged: it names {name!r}, outside its folder.")
    return Manifest(**_fields(Manifest, content))


def _fields(record: type[Part | File | Manifest], content: dict[str, Any]) -> dict[str, Any]:
    """A release may add a field within one format version, if it gives the field a default."""
    known = {field.name for field in dataclasses.fields(record)}
    return {name: value for name, value in content.items() if name in known}


def _checksum(content: dict[str, Any]) -> int:
    return files.checksum([json.dumps(content, sort_keys=True).encode()])
