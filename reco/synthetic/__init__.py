"""Generated membership data."""
