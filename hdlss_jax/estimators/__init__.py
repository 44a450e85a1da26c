"""Estimators of spikes, as pure functions of a dual. `hd.statistics` wraps them for simulation."""

from hdlss_jax.estimators.formulas import (
    cross_data_matrix,
    noise_level,
    noise_reduction,
    spike_interval,
    spike_sizes,
)

__all__ = ["cross_data_matrix", "noise_level", "noise_reduction", "spike_interval", "spike_sizes"]
