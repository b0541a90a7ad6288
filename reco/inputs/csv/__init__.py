"""Delimited text: detecting its dialect, and parsing it."""
