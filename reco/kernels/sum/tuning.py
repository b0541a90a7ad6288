"""The thresholds that choose between the summing kernel's paths."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SumTuning:
    """Changes speed and never results."""

    block_cells: int = 1 << 16
    """Cells laid out at once: enough to spread the cost of NumPy's calls over many rows."""
    tile_cells: int = 1 << 14
    """Cells gathered and added at once: few enough to stay in the processor's cache."""
    dense_tile_cells: int = 1 << 11
    """The same for a large row, whose totals need most of that cache."""
    sorted_cells: tuple[int, int] = (1 << 12, 1 << 17)
    """A row is sorted up to a quarter as many terms as there are columns, within these bounds."""
    ranked_at_once: int = 1 << 15
    """Contenders ranked together."""
