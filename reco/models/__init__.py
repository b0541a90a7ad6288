"""Models: a block of histories in, each one's best items out. Batch and live call the same ones."""
