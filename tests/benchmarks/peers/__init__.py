"""Other libraries doing reco's jobs, each as a whole process."""

RP3BETA = 0.5, 0.1
"""α and β, as in docs/weights.md."""
