"""Learned lists: one small ridge regression for each item. docs/learned.md has the definition."""
