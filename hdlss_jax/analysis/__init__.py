"""Summaries, rates and tables of a study."""
