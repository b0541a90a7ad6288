"""`manifest.json`: what a result holds. Writing it is what commits a result."""

import dataclasses
import json
from dataclasses import dataclass
from typing import Any

from reco.errors import InputError
from reco.storage import files

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
LISTS = "lists"
WORK = "_reco_work"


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

    def to_json(self) -> bytes:
        content = {"format": "reco", "format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        return json.dumps(content, indent=1).encode()


def load_manifest(uri: str) -> Manifest:
    try:
        content = json.loads(files.read(uri).to_pybytes())
        if content["format"] != "reco":
            raise ValueError(content["format"])
        version = content["format_version"]
        if version <= FORMAT_VERSION:
            values = {field.name: content[field.name] for field in dataclasses.fields(Manifest)}
            return Manifest(**{**values, "parts": [Part(**part) for part in content["parts"]]})
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{files.shown(uri)} is damaged, or reco did not write it.") from None
    raise InputError(
        f"{files.shown(uri)} has format version {version}, and this reco reads up to version "
        f"{FORMAT_VERSION}. Upgrade reco to open it."
    )
