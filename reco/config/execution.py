"""Options that change how a job runs and never its rows. They are not fingerprinted."""

from dataclasses import dataclass

from reco.config.drop import DropLimit
from reco.config.options import Options, option
from reco.units import parse_bytes


@dataclass(frozen=True, kw_only=True)
class Quiet(Options):
    quiet: bool = option(
        False, "Print no progress or summary, only warnings and errors.", decides="nothing"
    )


@dataclass(frozen=True, kw_only=True)
class Execution(Quiet, DropLimit):
    workers: int | None = option(
        None,
        "Worker processes of a local Dask cluster. [default: one per core]",
        minimum=1,
        decides="nothing",
    )
    memory: int | None = option(
        None,
        "Budget for the whole local run, such as 8GB. [default: most of what is available]",
        metavar="SIZE",
        parse=parse_bytes,
        decides="nothing",
    )
    cluster: object = option(
        None,
        "Scheduler address or cluster file to run on.",
        metavar="ADDRESS|FILE",
        parse=lambda value: value,
        decides="nothing",
    )
    scratch: str | None = option(
        None,
        "Folder for intermediate files. [default: inside OUT]",
        metavar="DIR",
        decides="nothing",
    )
    overwrite: bool = option(False, "Replace a different result in OUT.", decides="nothing")
    dry_run: bool = option(
        False, "Read the input and print what the job would take.", decides="nothing"
    )
