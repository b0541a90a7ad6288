"""`reco tune`: choose the settings of `similar` and `recommend` on rows held out of the input."""

from reco.jobs.tune.job import tune

__all__ = ["tune"]
