"""To and from Redis."""
