"""The counting kernel: intersect each item with all others at once. See docs/kernel.md."""

from reco.kernels.count.kernel import CountingKernel
from reco.kernels.count.tuning import CountTuning

__all__ = ["CountTuning", "CountingKernel"]
