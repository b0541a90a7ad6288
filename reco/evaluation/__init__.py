"""Holding rows out, and measuring lists against them."""
