"""Receipts: proof in storage that a task finished, which is what lets a run resume."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from reco.storage import files


class Task(Protocol):
    """A small frozen record. Equal tasks write equal files."""

    @property
    def label(self) -> str: ...


@dataclass(frozen=True)
class Receipt:
    written: list[files.Stored]
    facts: dict[str, Any]
    """Small, and plain JSON."""


@dataclass(frozen=True)
class Assignment:
    function: Callable[[Any], Receipt]
    task: Task
    receipt_uri: str


def perform(assignment: Assignment) -> Receipt:
    """Runs on a worker. The receipt is written after the files that it vouches for."""
    content = json.dumps(asdict(assignment.function(assignment.task))).encode()
    files.write(assignment.receipt_uri, [_seal(content), b"\n", content])
    return _decoded(content)


def verify(receipt_uri: str) -> Receipt | None:
    """Runs on a worker: the receipt, if it and every file that it names are as written."""
    seal, _, content = files.read(receipt_uri).to_pybytes().partition(b"\n")
    if not content or seal != _seal(content):
        return None
    receipt = _decoded(content)
    return receipt if all(map(files.is_intact, receipt.written)) else None


def _seal(content: bytes) -> bytes:
    return b"%08x" % files.checksum([content])


def _decoded(content: bytes) -> Receipt:
    values = json.loads(content)
    return Receipt([files.Stored(**stored) for stored in values["written"]], values["facts"])
