"""Options of the commands that make no result: `export`, `evaluate`, `split` and `generate`."""

import dataclasses
import os
from dataclasses import dataclass
from typing import Any, Literal

from reco.config.execution import Execution, Quiet
from reco.config.options import Options, flag, option
from reco.config.reading import MembershipFormat, RowFilter, TextFormat, column_option
from reco.config.rules import Seen, file_or_object
from reco.errors import InputError


def _as_in_execution(name: str) -> Any:
    [field] = (field for field in dataclasses.fields(Execution) if field.name == name)
    return dataclasses.field(default=field.default, metadata=field.metadata)


@dataclass(frozen=True, kw_only=True)
class Resources(Quiet):
    """Where a command runs that makes no result folder."""

    workers: int | None = _as_in_execution("workers")
    memory: int | None = _as_in_execution("memory")
    cluster: object = _as_in_execution("cluster")
    scratch: str | None = option(
        None,
        "Folder for intermediate files. [default: the temporary one; with --cluster, inside OUT]",
        metavar="DIR",
    )

    def execution(self, out: str) -> Execution:
        """Only `--cluster` leaves this machine. `out` is a folder that its workers can reach."""
        workers, scratch = self.workers, self.scratch
        if self.cluster is not None:
            scratch = scratch or out
        elif os.environ.get("DASK_SCHEDULER_ADDRESS"):
            workers = workers or 1  # Asking for local workers overrides the variable.
        return Execution(workers=workers, memory=self.memory, cluster=self.cluster, scratch=scratch)


@dataclass(frozen=True, kw_only=True)
class Writing(Options):
    overwrite: bool = option(False, "Replace an existing file.")


@dataclass(frozen=True, kw_only=True)
class Export(Writing):
    pairs: bool = option(False, "Only id,id,score: no header, no names, and the ids untouched.")


def _given_again(flag: str) -> Any:
    help = f"For the baselines: the result's {flag} file, if it has moved."
    return option(None, help, metavar="FILE", parse=file_or_object)


@dataclass(frozen=True, kw_only=True)
class Evaluate(RowFilter, TextFormat):
    at: int | None = option(
        None,
        "How much of each list counts. [default: all of it]",
        minimum=1,
        maximum=2**62,
    )
    repeats: Literal["keep", "skip"] | None = option(
        None,
        "Test rows that the result's input holds too. [default: keep them if the lists may offer "
        "them, and otherwise refuse]",
    )
    exclude: str | None = _given_again("--exclude")
    items: str | None = _given_again("--items")
    pin: str | None = _given_again("--pin")
    skip: str | None = _given_again("--skip")
    user_column: str | None = column_option("In the test file. [default: as in the result]")
    item_column: str | None = column_option("In the test file. [default: as in the result]")


@dataclass(frozen=True, kw_only=True)
class Split(Writing, Seen, RowFilter, MembershipFormat):
    test_fraction: float = option(0.2, "Share of the memberships to hold out at random.")
    seed: int = option(0, "Decides which are held out.", minimum=0, maximum=2**64 - 1)
    test_since: str | None = option(
        None,
        "Hold out by time: the rows from this date on, or this number of --order-column.",
        metavar="WHEN",
        parse=str,
    )
    test_last: int | None = option(
        None,
        "Hold out by time: each user's latest K memberships, but never the first.",
        metavar="K",
        minimum=1,
        maximum=2**62,
    )
    test_steps: int | None = option(
        None,
        "Hold out by time: each user's latest K times, such as whole baskets, but never the first.",
        metavar="K",
        minimum=1,
        maximum=2**62,
    )
    weight_column: str | None = column_option("Weight of each row, kept in both files.")

    @property
    def is_by_time(self) -> bool:
        return bool(self.test_since or self.test_last or self.test_steps)

    def check(self) -> None:
        super().check()
        if not 0 < self.test_fraction < 1:
            raise InputError(
                f"--test-fraction: {self.test_fraction:g} is not between 0 and 1. "
                "For a fifth, write 0.2."
            )
        if self.seen and not self.is_by_time:
            raise InputError(
                "--seen needs --test-since, --test-last or --test-steps. At random, all the rows "
                "of a membership go to one side."
            )
        rules_out = {
            "test_since": ("test_fraction", "seed", "test_last", "test_steps"),
            "test_steps": ("test_fraction", "seed", "test_last"),
            "test_last": ("test_fraction",),
        }
        for rule in (rule for rule in rules_out if getattr(self, rule)):
            if not self.is_ordered:
                raise InputError(f"{flag(rule)} needs --time-column or --order-column.")
            for name in rules_out[rule]:
                if getattr(self, name) != getattr(Split, name):
                    raise InputError(
                        f"{flag(name)} has no effect with {flag(rule)}. Leave one out."
                    )


@dataclass(frozen=True, kw_only=True)
class Generate(Options):
    scale: float = option(
        0.001, "Size, where 1 is 911 million rows.", metavar="F", minimum=0.00001, maximum=10
    )
    seed: int = option(0, "The same seed gives the same rows.", metavar="S", minimum=0)
    overwrite: bool = option(False, "Replace other generated data in OUT.")
    shop: bool = option(False, "In place of memberships: a small shop's events.csv and items.csv.")

    def check(self) -> None:
        if self.shop and self.scale != Generate.scale:
            raise InputError("--scale has no effect with --shop. Leave one out.")
