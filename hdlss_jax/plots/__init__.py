"""Plots of simulations against the limit theory. Each takes and returns matplotlib axes."""

from hdlss_jax.plots.distributions import histogram, qq
from hdlss_jax.plots.figures import figure1, figure2, figure3, figure4, save_figures

__all__ = ["figure1", "figure2", "figure3", "figure4", "histogram", "qq", "save_figures"]
