"""Options of `reco generate`."""

from dataclasses import dataclass

from reco.config.options import Options, option
from reco.errors import InputError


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
