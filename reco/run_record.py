"""What a command did, gathered for `--json`: its outcome, counts and warnings."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from reco.errors import InputError


@dataclass
class RunRecord:
    command: str
    facts: dict[str, object] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    steps: list["RunRecord"] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        """The warnings of the steps are the whole command's too."""
        warnings = [*self.warnings, *(each for step in self.steps for each in step.warnings)]
        steps = {"steps": [step.as_json() for step in self.steps]} if self.steps else {}
        first = {"command": self.command, "outcome": "done", "counts": {}}
        return first | self.facts | {"warnings": warnings} | steps


_current: ContextVar[RunRecord | None] = ContextVar("record", default=None)


def current_record() -> RunRecord | None:
    return _current.get()


def record(**facts: object) -> None:
    """Add to the record, if one is being kept."""
    if kept := _current.get():
        kept.facts |= facts


@contextmanager
def recording(kept: RunRecord) -> Iterator[None]:
    """Fill in `kept`, with the error too if the block raises one."""
    token = _current.set(kept)
    try:
        yield
    except Exception as error:
        record(outcome="refused" if isinstance(error, InputError) else "failed", error=str(error))
        raise
    except KeyboardInterrupt:
        record(outcome="interrupted")
        raise
    finally:
        _current.reset(token)


@contextmanager
def recording_step(command: str) -> Iterator[None]:
    if (whole := _current.get()) is None:
        yield
        return
    whole.steps.append(step := RunRecord(command))
    with recording(step):
        yield
