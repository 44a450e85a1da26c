"""Plots of simulations, studies and fits. Each takes and returns matplotlib axes."""

from hdlss_jax.plots.comparison import compare
from hdlss_jax.plots.distributions import histogram, qq
from hdlss_jax.plots.figures import figure1, figure2, figure3, figure4, save_figures
from hdlss_jax.plots.fit import fit_report
from hdlss_jax.plots.studies import convergence, phase_diagram

__all__ = [
    "compare", "convergence", "figure1", "figure2", "figure3", "figure4", "fit_report", "histogram", "phase_diagram",
    "qq", "save_figures",
]  # fmt: skip
