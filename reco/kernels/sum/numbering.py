"""How `MeasureKernel` holds the matrix, so that it waits less for memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reco.kernels.matrices import CELL, PaddedRows, blank_cell
from reco.kernels.ragged import stable_order
from reco.types import Array


@dataclass(frozen=True)
class Numbering:
    """The kernel adds by a cause's *number*, and maps only the contenders back to cause indexes.

    Numbers rise with size, so the few causes that get most terms share a few cache lines. Blanks
    keep their places at the end.
    """

    numbers: Array
    """(causes + CELL,) by cause index, in the type of a stored cell."""
    causes: Array
    """The inverse, as int32."""
    value_bits: int
    """If not 0, a whole-number value rides in so many bits below its number, in one uint32."""

    @classmethod
    def build(cls, sizes: Array, whole_bits: int = 0) -> Self:
        """`sizes` are int64. `whole_bits` is the length of the matrix's largest value, where all
        values and weights are whole numbers below 2¹⁶, and otherwise 0.
        """
        count = len(sizes) + CELL
        value_bits = whole_bits if count << whole_bits <= 1 << 32 else 0
        causes = np.append(stable_order(sizes), np.arange(len(sizes), count)).astype(np.int32)
        numbers = np.empty(count, np.uint32 if value_bits else blank_cell(len(sizes)).dtype)
        numbers[causes] = np.arange(count)
        return cls(numbers, causes, value_bits)

    def renumbered(self, cells: PaddedRows) -> PaddedRows:
        table = cells.renumbered(self.numbers)
        if not self.value_bits or cells.values is None:
            return PaddedRows(table, cells.values)
        table <<= self.value_bits
        table |= cells.values
        return PaddedRows(table)
