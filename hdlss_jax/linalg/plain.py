"""LAPACK's eigenpairs of the dual as it stands. Without compiling that is often the fastest way, if it is safe.

Its errors are as large as the rounding of the largest spike. So it serves only where the noise's eigenvalues are not
lost beside that, and each replicate comes back marked as trusted or not.
"""

import numpy as np
from jax import Array

from hdlss_jax.backend import lapack
from hdlss_jax.backend.arrays import KEEPS_TEN_DIGITS, norm, safe_sqrt
from hdlss_jax.backend.namespace import xp
from hdlss_jax.linalg.dual import Components, Dual, root_of_products
from hdlss_jax.linalg.policy import LEAST_GAP, Problem


def plain_components(dual: Dual, problem: Problem) -> tuple[Components, Array]:
    """The leading components, and which replicates (R,) are to be trusted."""
    k, m, n = problem.components, problem.spikes, dual.n
    rows, tail = xp.moveaxis(dual.long_rows(), -1, 0).copy(), dual.tail()
    # At a huge d, T is close to a multiple of I. That part is set aside, so that only the spread is rounded.
    mean = xp.trace(tail, axis1=1, axis2=2) / n
    values, vectors = lapack.eigh(tail - mean[:, None, None] * np.eye(n) + rows.mT @ rows)
    values, vectors = values.T[::-1], vectors[:, :, : -k - 1 : -1].copy()
    size, gaps = xp.abs(values).max(0), values[:-1][:k] - values[1:][:k]
    values = values[:k] + mean
    loadings = (rows @ vectors).T / xp.sqrt(values)[:, None]

    # The sines of the spike components come from v′Tv: 1 − cos² would leave nothing of a tiny angle.
    leading = vectors[:, :, :m] / xp.sqrt(values[:m].T)[:, None]
    outside = root_of_products((leading.mT @ (tail @ leading)).T)
    rest = xp.concatenate([norm(outside, 1), safe_sqrt(1 - (loadings[m:] ** 2).sum(1))])

    # Eigenvalues are rounded as the largest is, and squared sines as 1 is, or as T is if they come from it.
    floor = KEEPS_TEN_DIGITS * xp.maximum(size, mean)
    pivots = xp.diagonal(outside).T
    trusted = (values[-1] > floor) & xp.all(gaps > LEAST_GAP * size, 0)
    trusted &= xp.all(values[:m] * pivots**2 > floor, 0) & xp.all(values[m:] * rest[m:] ** 2 > floor, 0)
    return Components(values, loadings, rest, outside, vectors.T if problem.vectors else None), trusted
