"""Published estimators of spikes, as functions of a data matrix. `hd.statistics` has each ready for a simulation.

`noise_level`, `spike_sizes`, `spike_interval`, `noise_reduction` and `cross_data_matrix` are the formulas behind some
of them. They are functions of a dual, and take JAX arrays too.
"""

from hdlss_jax.estimators.components import (
    adjusted_pca,
    cross_data_pca,
    james_stein,
    noise_reduced_pca,
    pca,
    shrunk_pca,
    sparse_pca,
)
from hdlss_jax.estimators.counts import count_by_information, count_by_skewness, count_by_tracy_widom
from hdlss_jax.estimators.formulas import (
    cross_data_matrix,
    noise_level,
    noise_reduction,
    spike_interval,
    spike_sizes,
)
from hdlss_jax.estimators.sample import Estimate

__all__ = [
    "Estimate", "adjusted_pca", "count_by_information", "count_by_skewness", "count_by_tracy_widom",
    "cross_data_matrix", "cross_data_pca", "james_stein", "noise_level", "noise_reduced_pca", "noise_reduction", "pca",
    "shrunk_pca", "sparse_pca", "spike_interval", "spike_sizes",
]  # fmt: skip
