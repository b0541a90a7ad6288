"""`reco recommend`: the best causes that each user lacks."""

from reco.jobs.recommend.job import recommend_job

__all__ = ["recommend_job"]
