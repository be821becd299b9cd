"""A finished run, to look through with no model: its features, words and answers, and the user's notes."""

from groundlab.results.results import Results

__all__ = ["Results"]
