"""The `reco` command: signals, error messages and the exit status."""

import json
import os
import select
import signal
import sys
import threading
import traceback
from types import FrameType
from typing import NoReturn

import click

from reco.cli.commands import commands
from reco.errors import InputError, RecoError
from reco.progress import RunRecord, answer, printable, say
from reco.version import VERSION


class _Terminated(KeyboardInterrupt):
    """SIGTERM, which unwinds a run just as Ctrl-C does."""


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> None:
        """Catch failures first: click would turn Ctrl-C and a broken pipe into a bare status 1."""
        wants_json = "--json" in ctx.args
        try:
            super().invoke(ctx)
        except click.UsageError as error:
            if wants_json:  # The command has not begun, so it cannot print its own object.
                facts: dict[str, object] = {"outcome": "refused", "error": error.format_message()}
                answer(json.dumps(RunRecord(ctx.invoked_subcommand or "", facts).as_json()))
            # The message may quote a file's name.
            raise click.UsageError(printable(error.format_message()), error.ctx) from None
        except KeyboardInterrupt as interruption:
            _die_of(interruption)
        except (RecoError, OSError) as error:
            if isinstance(error, BrokenPipeError) and _has_no_reader(sys.stdout.fileno()):
                return
            say(f"Error: {error}")
            sys.exit(2 if isinstance(error, InputError) else 1)


@click.group(
    cls=_Commands,
    commands=commands.commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(VERSION, prog_name="reco")
def reco() -> None:
    """Exact "people who joined this also joined" lists from membership data of any size."""


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _unwind)
    try:
        reco(prog_name="reco")
    finally:
        _drop_unwritten_output()


def _unwind(number: int, frame: FrameType | None) -> None:
    """Turn a signal into an exception, so that the run tidies up and keeps its finished work."""
    if frame and any(_is_import(each) for each, _ in traceback.walk_stack(frame)):
        # A library that is interrupted as it loads may swallow the exception, or raise another.
        later = threading.Timer(0.02, os.kill, [os.getpid(), number])
        later.daemon = True
        later.start()
        return
    # Unwinding may wait for running tasks. The same signal again does not, and is just as safe.
    signal.signal(number, signal.SIG_DFL)
    if logging := sys.modules.get("logging"):
        logging.disable()  # A cluster that is cut off as it starts would complain from its thread.
    raise _Terminated if number == signal.SIGTERM else KeyboardInterrupt


def _is_import(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


def _die_of(interruption: KeyboardInterrupt) -> NoReturn:
    """End by the signal itself, which is what stops a shell script that called us."""
    number = signal.SIGTERM if isinstance(interruption, _Terminated) else signal.SIGINT
    signal.signal(number, signal.SIG_DFL)
    say(" ".join(["Interrupted.", *getattr(interruption, "__notes__", [])]))
    signal.raise_signal(number)
    sys.exit(128 + number)  # A container's first process cannot be signalled to death.


def _has_no_reader(descriptor: int) -> bool:
    """Whether the pipe's reader has gone, as after `| head`, which is no failure."""
    watch = select.poll()
    watch.register(descriptor, select.POLLERR | select.POLLHUP)
    return bool(watch.poll(0))


def _drop_unwritten_output() -> None:
    """Discard output that cannot be written, or Python's last flush would change the status."""
    for stream in filter(None, [sys.stdout, sys.stderr]):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
