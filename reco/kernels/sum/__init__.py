"""The summing kernel: add up the weighted rows that a query points at, and keep the best N."""

from reco.kernels.sum.kernels import MeasureKernel, SummingKernel
from reco.kernels.sum.tuning import SumTuning

__all__ = ["MeasureKernel", "SumTuning", "SummingKernel"]
