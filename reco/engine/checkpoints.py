"""Checkpoints: proof in storage that a task finished, which is what lets a run resume."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from reco.limits import Limits, use_limits
from reco.storage import files


class Task(Protocol):
    """A small frozen record. Equal tasks write equal files."""

    @property
    def label(self) -> str: ...


@dataclass(frozen=True)
class Checkpoint:
    written: list[files.Stored]
    facts: dict[str, Any]
    """Small, and plain JSON."""


@dataclass(frozen=True)
class CheckpointFile:
    """Where one task's checkpoint is kept: a checksum, a line break, and JSON."""

    uri: str
    folders: tuple[str, ...]
    """A URI below one of these is stored relative to it: the rest of it may hold keys."""

    def __str__(self) -> str:
        return f"the check of {files.shown(self.uri)}"

    def store(self, checkpoint: Checkpoint) -> Checkpoint:
        """Return it as a resumed run would read it."""
        content = json.dumps(self._relative(asdict(checkpoint))).encode()
        files.write(self.uri, [self.checksum(content), b"\n", content])
        return self.decode(content)

    def decode(self, content: bytes) -> Checkpoint:
        values = json.loads(content, object_hook=self._absolute)
        return Checkpoint([files.Stored(**stored) for stored in values["written"]], values["facts"])

    def checksum(self, content: bytes) -> bytes:
        """It covers the name too, so that one task's checkpoint cannot pass for another's."""
        return b"%08x" % files.checksum([files.name_of(self.uri).encode(), content])

    def _relative(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._relative(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._relative(each) for each in value]
        if isinstance(value, str):
            for number, folder in enumerate(self.folders):
                before, _, after = files.join(folder, "\0").partition("\0")
                if value.startswith(before) and value.endswith(after):
                    return {"below": [number, value[len(before) :].removesuffix(after)]}
        return value

    def _absolute(self, value: dict[str, Any]) -> Any:
        if value.keys() != {"below"}:
            return value
        number, path = value["below"]
        return files.join(self.folders[number], path)


@dataclass(frozen=True)
class Assignment:
    """All that a worker needs to run task `number` of a stage."""

    stage: str
    number: int
    function: Callable[[Any], Checkpoint]
    task: Task
    file: CheckpointFile
    limits: Limits


def perform(assignment: Assignment) -> Checkpoint:
    """Runs on a worker. The checkpoint is written after the files that it vouches for."""
    with use_limits(assignment.limits):
        return assignment.file.store(assignment.function(assignment.task))


def verify(file: CheckpointFile) -> Checkpoint | None:
    """Runs on a worker: the checkpoint, if it and every file that it names are as written."""
    checksum, _, content = files.read(file.uri).to_pybytes().partition(b"\n")
    if checksum != file.checksum(content):
        return None
    checkpoint = file.decode(content)
    return checkpoint if all(map(files.is_intact, checkpoint.written)) else None
