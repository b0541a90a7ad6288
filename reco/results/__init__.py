"""Looking at a finished result."""
