"""Learned lists: one small ridge regression for each cause. docs/learned.md has the definition."""
