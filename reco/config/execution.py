"""Options that change how a job runs and never its rows. They are not fingerprinted."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from reco.config.options import Options, option
from reco.errors import InputError
from reco.units import parse_bytes

_USUAL_DROP = "40%"


def _drop_limit(value: object) -> str:
    """`off`, or a percentage such as `20%`, which may be given as the number 0.2."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < 1:
        value = f"{100 * float(value):.6f}".rstrip("0").rstrip(".") + "%"
    text = _USUAL_DROP if value is None else str(value).strip().lower()
    if text == "off":
        return text
    found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) *%", text)
    if not found or float(found[1]) > 100:
        raise ValueError(f"{value!r} is not a share from 0% to 100%; write it like 20%, or off.")
    return f"{found[1]}%"


@dataclass(frozen=True, kw_only=True)
class DropLimit(Options):
    max_drop: str = option(
        _USUAL_DROP,
        "Refuse to replace a result by one that is this much smaller under the same settings.",
        metavar="PERCENT|off",
        parse=_drop_limit,
        decides="nothing",
    )

    def too_few(self, old: Mapping[str, int], new: Mapping[str, int]) -> str | None:
        """The count of `old` that fell most in `new`, in words, if it fell by the limit or more.

        The counts are keyed by plural nouns.
        """
        drops = {noun: 1 - Fraction(new[noun], old[noun]) for noun in old if new[noun] < old[noun]}
        if self.max_drop == "off" or not drops:
            return None
        noun = max(drops, key=drops.__getitem__)
        if 100 * drops[noun] < Fraction(self.max_drop[:-1]):
            return None
        return f"{new[noun]:,} {noun}, {float(drops[noun]):.1%} fewer than the {old[noun]:,}"

    def check_drop(self, old: Mapping[str, int], new: Mapping[str, int], where: str) -> None:
        """Refuse `too_few`. `where` places the old result, as in "in out/lists"."""
        if drop := self.too_few(old, new):
            raise InputError(
                f"The new result has {drop} {where}. --max-drop {self.max_drop} refuses that, so "
                "nothing was changed. Check the input. If the drop is meant, run once with "
                "--max-drop off."
            )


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
