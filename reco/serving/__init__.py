"""Serving lists and recommendations to applications."""
