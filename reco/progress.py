"""Progress and notices, on stderr: bars on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_SECONDS_BETWEEN_LINES = 10


def say(text: str) -> None:
    with suppress(OSError):  # A closed or full log is no reason to lose a run.
        print(text, file=sys.stderr, flush=True)


@contextmanager
def progress(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with each amount of `total` that gets done."""
    with (_bar if sys.stderr.isatty() else _lines)(name, total) as advance:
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
