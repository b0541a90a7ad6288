"""How `MeasureKernel` holds the matrix, so that it waits less for memory."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reco.kernels.matrices import CELL, PaddedRows, blank_cell
from reco.types import Array

_CELLS_AT_ONCE = 1 << 12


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
    def build(cls, sizes: Array, whole_bits: int) -> Self:
        """`whole_bits` is the length of the largest weight, or 0 unless all are whole numbers."""
        count = len(sizes) + CELL
        causes = np.append(np.argsort(sizes), np.arange(len(sizes), count)).astype(np.int32)
        numbers = np.empty(count, blank_cell(len(sizes)).dtype)
        numbers[causes] = np.arange(count)
        return cls(numbers, causes, whole_bits if count << whole_bits <= 1 << 32 else 0)

    def renumbered(self, cells: PaddedRows) -> PaddedRows:
        table = np.empty(cells.columns.shape, np.uint32 if self.value_bits else self.numbers.dtype)
        for begin in range(0, len(table), _CELLS_AT_ONCE):  # `take` widens its indexes to int64.
            some = slice(begin, begin + _CELLS_AT_ONCE)
            table[some] = self.numbers.take(cells.columns[some], mode="wrap")
            if self.value_bits and cells.values is not None:
                table[some] <<= self.value_bits
                table[some] |= cells.values[some]
        return PaddedRows(table, None if self.value_bits else cells.values)
