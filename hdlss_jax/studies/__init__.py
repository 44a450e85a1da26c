"""Grids of simulations, their files, summaries and rates."""

from hdlss_jax.studies.run import study
from hdlss_jax.studies.slopes import rates
from hdlss_jax.studies.storage import open_study
from hdlss_jax.studies.summary import summarize
from hdlss_jax.studies.tables import export

__all__ = ["export", "open_study", "rates", "study", "summarize"]
