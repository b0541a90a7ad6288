"""The thresholds that choose among the ways to count."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CountTuning:
    """Changes speed and memory, and never results."""

    block_cells: int = 1 << 16
    """Cells gathered at once: few enough to stay in the processor's cache."""
    dense_work: int = 16_000
    dense_share: float = 0.1
    """An item gets a row of counters past `dense_work` plus this share of the neighbours."""
    block_counters: int = 1 << 21
    """Counters ranked at once: enough to spread the cost of NumPy's calls over several rows."""
    spare_bands: int = 64
    """A row of counters has about 3 × (`top` + this) bands. More give tighter bounds."""
    packed_columns: int = 4096
    """How many of the largest items packed counts cover."""
    packed_cells: int = 10_000
    """An item with fewer cells gains less from packed counts than the extra NumPy calls cost."""
    packed_reuse: float = 12
    """How often a busy user must be met, on average, to repay building its packed row."""
    packed_bytes: int = 48 << 20
    """The most that the packed rows may take, and again the lookup that finds them."""
