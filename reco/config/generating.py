"""Options of `reco generate`."""

from dataclasses import dataclass

from reco.config.options import Options, option


@dataclass(frozen=True, kw_only=True)
class Generate(Options):
    scale: float = option(
        0.001, "Size, where 1 is 911 million rows.", metavar="F", minimum=0.00001, maximum=10
    )
    seed: int = option(0, "The same seed gives the same rows.", metavar="S", minimum=0)
    overwrite: bool = option(False, "Replace other generated data in OUT.")
