"""`reco serve`: stored lists and live recommendations over HTTP."""
