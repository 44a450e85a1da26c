"""Estimates from replicates, with their standard errors."""
