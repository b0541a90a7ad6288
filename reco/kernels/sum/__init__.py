"""The summing kernel: add up the weighted rows that a query points at. See docs/summing.md."""

from reco.kernels.sum.measures import MeasureKernel
from reco.kernels.sum.numbering import Numbering
from reco.kernels.sum.plain_sums import SummingKernel
from reco.kernels.sum.tuning import SumTuning

__all__ = ["MeasureKernel", "Numbering", "SumTuning", "SummingKernel"]
