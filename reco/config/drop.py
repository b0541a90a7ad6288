"""`--max-drop`: refusing to replace a result by one that is much smaller."""

import numbers
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction

from reco.config.options import Options, option
from reco.errors import InputError
from reco.progress import warn


def _percentage(value: object) -> str:
    if isinstance(value, numbers.Real) and not isinstance(value, bool) and 0 <= float(value) < 1:
        value = f"{100 * float(value):.6f}".rstrip("0").rstrip(".") + "%"
    found = re.fullmatch(r"(\d{1,3}(?:\.\d{1,9})?) *%", str(value).strip())
    if not found or float(found[1]) > 100:
        raise ValueError(f"{value!r} is not a share from 0% to 100%; write it like 20%.")
    return f"{found[1]}%"


@dataclass(frozen=True, kw_only=True)
class DropLimit(Options):
    max_drop: str | None = option(
        None,
        "Refuse to replace a result by one with this much fewer lists or rows, such as 20%.",
        metavar="PERCENT",
        parse=_percentage,
        decides="nothing",
    )

    def check_drop(self, old: Mapping[str, int], new: Mapping[str, int], where: str) -> None:
        """Both count the same things by name. Without a limit, a drop past half is a warning."""
        drops = {noun: 1 - Fraction(new[noun], count) for noun, count in old.items() if count}
        noun = max(drops, key=drops.__getitem__, default=None)
        if noun is None or drops[noun] <= 0:
            return
        fall = (
            f"The new result has {new[noun]:,} {noun}, {float(drops[noun]):.1%} fewer than the "
            f"{old[noun]:,} {where}."
        )
        if self.max_drop is None:
            if drops[noun] > Fraction(1, 2):
                warn(f"{fall} If the input may be cut short, --max-drop 20% refuses such a change.")
        elif 100 * drops[noun] >= Fraction(self.max_drop[:-1]):
            raise InputError(
                f"{fall} --max-drop {self.max_drop} refuses that, so nothing was changed. Check "
                "the input. If the drop is meant, run once without --max-drop."
            )

    def check_input_drop(self, old_rows: int, new_rows: int) -> None:
        """Short lists stay full on a small part of the input, so `check_drop` can miss its loss."""
        drop = 100 * (1 - Fraction(new_rows, old_rows or 1))
        if self.max_drop and drop > 0 and drop >= Fraction(self.max_drop[:-1]):
            warn(
                f"The input has {new_rows:,} rows, {float(drop):.1f}% fewer than the {old_rows:,} "
                "of the result that this replaces. The lists are still full enough for --max-drop. "
                "Check the input."
            )
