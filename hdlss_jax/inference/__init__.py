"""From a user's data matrix to how far its principal components can be trusted."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hdlss_jax.data.pca import DualPCA, dual_pca
    from hdlss_jax.data.reading import Matrix, read_matrix
    from hdlss_jax.inference.fitting import fit
    from hdlss_jax.inference.report import Fit
    from hdlss_jax.inference.sample_size import SampleSize, plan

# Names load on first use: reading and PCA need no JAX.
_HOMES = {
    "DualPCA": "data.pca",
    "Fit": "inference.report",
    "Matrix": "data.reading",
    "SampleSize": "inference.sample_size",
    "dual_pca": "data.pca",
    "fit": "inference.fitting",
    "plan": "inference.sample_size",
    "read_matrix": "data.reading",
}

__all__ = ["DualPCA", "Fit", "Matrix", "SampleSize", "dual_pca", "fit", "plan", "read_matrix"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"hdlss_jax.{_HOMES[name]}"), name)
