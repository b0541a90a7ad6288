"""`reco similar`: each cause's most similar causes."""

from reco.jobs.similar.job import similar_job

__all__ = ["similar_job"]
