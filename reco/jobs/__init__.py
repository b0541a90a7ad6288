"""Jobs: plan ranges, run one task per range, commit."""
