"""Grids of simulations, and their files."""
