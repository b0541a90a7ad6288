"""`reco fit`: several signals from one log, and a ranker that blends them."""

from reco.jobs.fit.job import fit_job

__all__ = ["fit_job"]
