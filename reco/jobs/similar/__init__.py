"""`reco similar`: each item's most similar items."""

from reco.jobs.similar.job import similar_job

__all__ = ["similar_job"]
