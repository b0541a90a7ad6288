"""Options of the commands that write out a result, measure one, or hold rows out."""

from dataclasses import dataclass

from reco.config.options import Options, flag, option
from reco.config.reading import MembershipFormat, TextFormat, column_option
from reco.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Writing(Options):
    overwrite: bool = option(False, "Replace an existing file.")


@dataclass(frozen=True, kw_only=True)
class Export(Writing):
    pairs: bool = option(False, "Only id,id,score: no header, no names, and the ids untouched.")


@dataclass(frozen=True, kw_only=True)
class Evaluate(TextFormat):
    at: int | None = option(
        None,
        "How much of each list counts. [default: all of it]",
        minimum=1,
        maximum=2**62,
    )
    user_column: str | None = column_option("In the test file. [default: as in the result]")
    item_column: str | None = column_option("In the test file. [default: as in the result]")


@dataclass(frozen=True, kw_only=True)
class Split(Writing, MembershipFormat):
    test_fraction: float = option(0.2, "Share of the memberships to hold out at random.")
    seed: int = option(0, "Decides which are held out.", minimum=0, maximum=2**64 - 1)
    test_since: str | None = option(
        None, "Hold out by time: memberships that begin then or later.", metavar="DATE", parse=str
    )
    time_column: str | None = column_option("Time of each row, kept in both files.")
    time_format: str | None = option(None, "How times are written, such as %d/%m/%Y.")
    weight_column: str | None = column_option("Weight of each row, kept in both files.")
    event_column: str | None = column_option("Event of each row, kept in both files.")

    def check(self) -> None:
        super().check()
        if not 0 < self.test_fraction < 1:
            raise InputError(
                f"--test-fraction: {self.test_fraction:g} is not between 0 and 1. "
                "For a fifth, write 0.2."
            )
        for name in ("test_since", "time_format"):
            if getattr(self, name) and not self.time_column:
                raise InputError(f"{flag(name)} needs --time-column.")
        for name in ("test_fraction", "seed"):
            if self.test_since and getattr(self, name) != getattr(Split, name):
                raise InputError(f"{flag(name)} has no effect with --test-since. Leave one out.")
