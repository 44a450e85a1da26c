"""Plots of simulations against the limit theory."""
