"""Figures about a whole result, as charts, an HTML page and the notebook view."""
