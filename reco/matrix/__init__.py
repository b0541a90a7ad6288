"""From rows to sparse matrices in storage: scan, shuffle, index and gather."""
