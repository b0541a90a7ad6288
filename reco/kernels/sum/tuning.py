"""The thresholds that choose between the summing kernel's paths."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SumTuning:
    """Changes speed and never results."""

    block_cells: int = 1 << 14
    """Cells gathered at once."""
    sorted_cells: tuple[int, int] = (1 << 12, 1 << 17)
    """A row is sorted up to half as many terms as there are columns, within these bounds."""
