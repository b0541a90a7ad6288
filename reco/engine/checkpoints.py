"""Checkpoints: each finished task's result, kept in storage so that a run can resume.

A result is a dataclass, list, tuple or dict of plain values. It is stored as JSON and rebuilt from
its type, so nothing in storage is ever unpickled. It vouches for every `Stored` file in it.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Generic, TypeVar, get_args, get_origin, get_type_hints

from reco.limits import Limits, use_limits
from reco.storage import files

R = TypeVar("R")

_field_types = cache(get_type_hints)


@dataclass(frozen=True)
class Checkpoint(Generic[R]):
    """The file for one task's result: a checksum, a line break, and JSON."""

    uri: str
    result_type: Any
    folders: tuple[str, ...]
    """Files are named relative to these, whose own URIs may hold keys."""

    def __str__(self) -> str:
        return f"the check of {files.shown(self.uri)}"

    def store(self, result: R) -> R:
        """Write the result, and return it as a resumed run would read it."""
        content = json.dumps(result, default=self._as_json).encode()
        files.write(self.uri, [self._checksum(content), b"\n", content])
        stored: R = self._typed(self.result_type, json.loads(content))
        return stored

    def load(self) -> R | None:
        """The result, if it and every file that it names are as they were written."""
        checksum, _, content = files.read(self.uri).to_pybytes().partition(b"\n")
        if checksum != self._checksum(content):
            return None
        result: R = self._typed(self.result_type, json.loads(content))
        return result if all(map(files.is_intact, files_in(result))) else None

    def _checksum(self, content: bytes) -> bytes:
        """It covers the name too, so that one task's checkpoint cannot pass for another's."""
        return b"%08x" % files.checksum([files.name_of(self.uri).encode(), content])

    def _as_json(self, record: Any) -> Any:
        if not isinstance(record, files.Stored):
            return {field.name: getattr(record, field.name) for field in fields(record)}
        for number, folder in enumerate(self.folders):
            before, _, after = files.join(folder, "\0").partition("\0")
            if record.uri.startswith(before):
                path = record.uri.removeprefix(before).removesuffix(after)
                return number, path, record.size, record.crc32
        raise ValueError(f"{files.shown(record.uri)} is outside the run's folders")

    def _typed(self, kind: Any, value: Any) -> Any:
        origin, parts = get_origin(kind), get_args(kind)
        if value is None:
            return None
        if kind is files.Stored:
            number, path, size, crc32 = value
            return files.Stored(files.join(self.folders[number], path), size, crc32)
        if origin is UnionType:
            return self._typed(parts[0], value)
        if origin is list:
            return [self._typed(parts[0], each) for each in value]
        if origin is tuple:
            return tuple(map(self._typed, parts, value))
        if origin is dict:
            return {name: self._typed(parts[1], each) for name, each in value.items()}
        if isinstance(kind, type) and is_dataclass(kind):
            return kind(**{n: self._typed(_field_types(kind)[n], v) for n, v in value.items()})
        return value


def files_in(result: object) -> Iterator[files.Stored]:
    if isinstance(result, files.Stored):
        yield result
    elif is_dataclass(result):
        yield from files_in([getattr(result, field.name) for field in fields(result)])
    elif isinstance(result, list | tuple | dict):
        for each in result.values() if isinstance(result, dict) else result:
            yield from files_in(each)


@dataclass(frozen=True)
class Task(Generic[R]):
    """All that a worker needs to run task `number` of a stage. Equal tasks write equal files."""

    stage: str
    number: int
    label: str
    call: Callable[[], R]
    checkpoint: Checkpoint[R]
    limits: Limits

    def __str__(self) -> str:
        return self.label


def perform(task: Task[R]) -> R:
    """Runs on a worker. The checkpoint is written after the files that it vouches for."""
    with use_limits(task.limits):
        return task.checkpoint.store(task.call())
