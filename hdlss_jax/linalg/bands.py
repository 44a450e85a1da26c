"""Band matrices. A band of shape (n, width + 1, R) holds entry (j, j + l) of a symmetric matrix at [j, l]."""

import functools
import operator

import numpy as np
from jax import Array

from hdlss_jax.backend.arrays import zero_padded
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import xp


def shifted(x: Array, by: int) -> Array:
    """x[j + by] at j, with zeros past either end."""
    return zero_padded(x, (-by, by))


def band_gram(factor: Array) -> Array:
    """The band of F′F, where row j of the factor holds columns j…j+width of F."""
    terms = (factor[:, i, None] * zero_padded(factor[:, i:], (0, 0), (0, i)) for i in range(factor.shape[1]))
    return functools.reduce(operator.add, (shifted(term, -i) for i, term in enumerate(terms)))


def band_rows(factor: Array) -> Array:
    """The banded factor F written out, as rows (n, n, R)."""
    n, size, count = factor.shape
    # Rows of length n + 1, read as rows of length n, each move one place to the right.
    return zero_padded(factor, (0, 0), (0, n + 1 - size)).reshape(-1, count)[: n * n].reshape(n, n, count)


def band_matrix(band: Array) -> Array:
    """The symmetric matrices, of shape (R, n, n)."""
    upper = computed_once(xp.moveaxis(band_rows(band), -1, 0))
    return xp.where(np.tri(len(band), dtype=bool), upper.mT, upper)


def band_times(band: Array, x: Array) -> Array:
    """The band's product with vectors x of shape (n, k, R)."""
    product = band[:, :1] * x
    for off in range(1, band.shape[1]):
        product = product + (band[:, off, None] * shifted(x, off) + shifted(band[:, off, None] * x, -off))
    return product


def gershgorin_intervals(band: Array) -> tuple[Array, Array]:
    """The ends (n, R) of one interval for each row. Together these hold all the eigenvalues."""
    radius = band_times(xp.abs(band), xp.ones((len(band), 1, 1)))[:, 0] - band[:, 0]
    return band[:, 0] - radius, band[:, 0] + radius
