"""All that reco prints: answers or the `--json` record on stdout, notices and progress on stderr.

File names, column names and ids can hold anything, so every line is made printable here.
"""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TextIO

from reco.errors import InputError

Progress = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]
"""A function with the signature of `progress`."""

_silent = ContextVar("silent", default=False)
_SECONDS_BETWEEN_LINES = 10
# Control characters, the marks that reverse or break a line, and code points that are not text.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


@dataclass
class RunRecord:
    """What a command did, gathered for `--json`."""

    command: str
    facts: dict[str, object] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    steps: list["RunRecord"] = field(default_factory=list)

    def as_json(self) -> dict[str, object]:
        """The object to print. Its warnings include those of its steps."""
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
    """Record the block as one step of the current record, if one is being kept."""
    if (whole := _current.get()) is None:
        yield
        return
    whole.steps.append(step := RunRecord(command))
    with recording(step):
        yield


def printable(text: str) -> str:
    """The text on one line, with an escape in place of each character that a terminal acts on."""
    # Python holds a path's byte 0xNN that is not UTF-8 as U+DCNN. Show the byte.
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1].replace(r"\udc", r"\x"), text)


def answer(*lines: str) -> None:
    """Print what the user asked for, on stdout. Under `--json`, the record alone goes there."""
    if current_record():
        say(*lines)
    else:
        _write(sys.stdout, lines)


def say(*lines: str) -> None:
    """Print a notice or an error on stderr, unless it is `silenced`."""
    if not _silent.get():
        _to_stderr(lines)


def warn(text: str) -> None:
    """Print something that may make the result other than the user expects. Never silenced."""
    if kept := current_record():
        kept.warnings.append(text)
    _to_stderr((f"Warning: {text}",))


@contextmanager
def silenced(quiet: bool) -> Iterator[None]:
    token = _silent.set(quiet or _silent.get())
    try:
        yield
    finally:
        _silent.reset(token)


def is_silenced() -> bool:
    return _silent.get()


def _to_stderr(lines: tuple[str, ...]) -> None:
    with suppress(OSError):  # A closed or full log is no reason to lose a run.
        _write(sys.stderr, lines)


def _write(stream: TextIO | None, lines: tuple[str, ...]) -> None:
    if stream is None:  # The process was started with it closed.
        return
    text = "\n".join(map(printable, lines))
    encoding = getattr(stream, "encoding", None) or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of `total` that gets done.

    A terminal gets a bar, and a log gets a line now and then.
    """
    with (_bar if sys.stderr.isatty() and not _silent.get() else _lines)(name, total) as advance:
        yield advance


@contextmanager
def _bar(name: str, total: int) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as display:
        display.console.show_cursor()  # A killed run could not bring it back.
        bar = display.add_task(f"{name:<9}", total=total)
        yield lambda amount: display.advance(bar, amount)


@contextmanager
def _lines(name: str, total: int) -> Iterator[Callable[[int], None]]:
    started = last_line = time.monotonic()
    done = 0

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        now = time.monotonic()
        if 0 < done < total and now - last_line >= _SECONDS_BETWEEN_LINES:
            last_line = now
            remaining = (now - started) * (total - done) / done
            say(f"{name}: {done / total:.0%}, about {remaining:.0f} s left")

    yield advance
    say(f"{name}: done in {time.monotonic() - started:.1f} s")
