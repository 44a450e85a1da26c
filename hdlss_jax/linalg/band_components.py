"""The fast way to the components: bring the dual to a band, and solve that across replicates.

The spikes are never mixed into the noise, so the matrix is graded. Each replicate comes back marked as trusted or not.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from hdlss_jax.backend import lapack
from hdlss_jax.backend.arrays import (
    EPS,
    KEEPS_TEN_DIGITS,
    inner_products,
    norm,
    safe_divide,
    safe_sqrt,
    sum_over,
    with_entries,
    zero_padded,
)
from hdlss_jax.backend.barrier import computed_once
from hdlss_jax.backend.namespace import is_numpy, xp
from hdlss_jax.backend.waits import avoids_waits
from hdlss_jax.linalg.band_form import BandForm, band_form
from hdlss_jax.linalg.bands import band_times
from hdlss_jax.linalg.bisection import leading_eigenpairs
from hdlss_jax.linalg.dual import Components, Dual, from_basis, root_of_products
from hdlss_jax.linalg.grading import with_rounding
from hdlss_jax.linalg.policy import FEW_EIGENVALUES, Problem, Solver
from hdlss_jax.linalg.qr_solver import all_eigenpairs
from hdlss_jax.linalg.reflections import triangle
from hdlss_jax.linalg.svd import singular_values

_SPIKE_SLACK, _NOISE_SLACK = 1e-9, 1e-14  # the relative errors that the bounds on each part of the dual may have
_NUDGE = 1e-3  # of T's spread: far above rounding, and too little to cost a bisection
_FEW_ROWS = 4  # so few are quicker to make triangular before their singular values are found
# The noise is trusted if what rounds into it is at most this many times its spread, or this many times its size.
_OF_SPREAD, _OF_SIZE = 1e7, 1e3
_LARGEST_RANGE = 1e140  # of the eigenvalues, in units of the tail. The solvers square them, and must not overflow.


class Eigenpairs(NamedTuple):
    """What a band solver finds."""

    values: Array  # (k, R)
    products: Array  # (k, p, R): of each eigenvector v with the rows
    quadratic: Array  # (m, m, R): v_i′·band·v_j
    converged: Array  # (R,)
    vectors: Array | None = None  # (n, k, R), in the band's basis


def weyl_bounds(form: BandForm, squares: Array) -> tuple[Array, Array]:
    """Bounds on eigenvalues of the dual, from the matching squared singular values of its rows."""
    low = squares * (1 - _SPIKE_SLACK) + form.floor * (1 - _NOISE_SLACK)
    return low, squares * (1 + _SPIKE_SLACK) + form.high * (1 + _NOISE_SLACK)


def above_floor(form: BandForm, low: Array, high: Array) -> tuple[Array, Array]:
    """Bounds, counted from T's floor. Their midpoint is moved off T's diagonal, where a pivot would be exactly 0."""
    return low - form.floor, high - form.floor + _NUDGE * (form.high - form.low)


def clear_of_the_corner(top: Array, values: Array, entries: Array) -> Array:
    """Which replicates' eigenvalues keep their digits, as they do unless the corner is close to singular.

    `top` and `entries` are the corner's rows of the dual's band and of the eigenvectors.
    """
    return xp.all(values > KEEPS_TEN_DIGITS * sum_over(top[:, :1] * entries**2), 0)


def _by_bisection(form: BandForm, dual: Dual, k: int, m: int) -> Eigenpairs:
    n, width, matrix = len(form.band), len(form.corner), form.matrix()
    sizes = singular_values(triangle(dual.rows) if dual.factor is None and len(dual.rows) <= _FEW_ROWS else dual.rows)
    low, high = weyl_bounds(form, zero_padded(sizes**2, (0, n - len(sizes)))[: k + 1])
    if is_numpy() and width == 1 and k > m + FEW_EIGENVALUES:  # LAPACK's values save most of the bisections
        rough = lapack.tridiagonal_eigenvalues(np.asarray(matrix))[: k + 1]
        error = 4 * n * EPS * rough[0]
        low, high = xp.fmax(low, rough - error), xp.fmin(high, rough + error)
    if avoids_waits():  # at d = 1e18 a tenth would otherwise not converge, and be left to the host
        values, v, converged = leading_eigenpairs(form.less_floor(matrix), *above_floor(form, low, high), k)
        values = values + form.floor
    else:
        values, v, converged = leading_eigenpairs(matrix, low, high, k)
    products = [inner_products(v[: x.shape[1]].swapaxes(0, 1), x) for x in (form.corner, form.added)]
    leading = computed_once(v[:, :m])
    image = computed_once(band_times(form.band, leading))
    quadratic = inner_products(leading.swapaxes(0, 1), image.swapaxes(0, 1))
    converged = converged & clear_of_the_corner(matrix[:width], values, v[:width])
    return Eigenpairs(values, xp.concatenate(products, 1), quadratic, converged, v)


def _by_qr(form: BandForm, k: int, m: int) -> Eigenpairs:
    first = zero_padded(form.corner, (0, 0), (0, len(form.band) - 1))
    values, products, converged = all_eigenpairs(form.matrix(), xp.concatenate([first, form.added]).swapaxes(0, 1))
    x, phi = products[:, 0], form.corner[0, 0] ** 2
    quadratic = values[:m] * np.eye(m)[:, :, None] - x[:m, None] * x[:m]
    # That difference cancels for a large spike, but the moments of the first row give it as a sum.
    leading = form.band[0, 0] + sum_over((1 + safe_divide(values[0] - values[1:], phi)) * x[1:] ** 2)
    quadratic = with_entries(quadratic, (0, 0), xp.where(phi > form.band[0, 0], leading, quadratic[0, 0]))
    return Eigenpairs(values[:k], products[:k], quadratic, converged)


def from_eigenpairs(form: BandForm, rows: Array, eigenpairs: Eigenpairs) -> tuple[Components, Array]:
    """The components that go with some eigenpairs of the band, and which replicates (R,) are to be trusted."""
    k, m = len(eigenpairs.values), len(eigenpairs.quadratic)
    values, products, quadratic, trusted, vectors = eigenpairs

    # The sines of the spike components come from v′Tv: 1 − cos² would leave nothing of a tiny angle.
    extra = products[:m, len(form.corner) :]
    quadratic = quadratic - inner_products(extra, extra)
    quadratic, into_spikes, into_noise = with_rounding(form, values[:m], products[:m], quadratic)
    scale = computed_once(1 / xp.sqrt(values))
    loadings = computed_once(products * scale[:, None])
    outside = root_of_products(quadratic * scale[:m, None] * scale[:m])
    rest = computed_once(xp.concatenate([norm(outside, 1), safe_sqrt(1 - sum_over(loadings[m:] ** 2, 1))]))

    size = sum_over(sum_over(rows**2)) + form.high
    trusted = trusted & (size < _LARGEST_RANGE) & (values[-1] > 1 / _LARGEST_RANGE)
    pivots = sum_over(xp.where(np.eye(m, dtype=bool)[:, :, None], outside, 0), 1)
    trusted &= xp.all(KEEPS_TEN_DIGITS * (form.high + into_spikes) < values[:m] * pivots**2, 0)
    trusted &= xp.all(rest[m:] ** 2 > KEEPS_TEN_DIGITS * xp.maximum((form.high + into_noise) / values[m:], 1), 0)
    if k > m:
        trusted &= into_noise <= xp.maximum(_OF_SPREAD * (form.high - form.low), _OF_SIZE * form.high)
    vectors = from_basis(vectors, form.basis) if vectors is not None else None
    return Components(values, loadings, rest, outside, vectors), trusted


def band_components(dual: Dual, problem: Problem, solver: Solver) -> tuple[Components, Array]:
    """The leading components, and which replicates (R,) are to be trusted. There are at most n rows."""
    k, m, form = problem.components, problem.spikes, band_form(dual, problem, solver)
    eigenpairs = _by_qr(form, k, m) if solver.name == "qr" else _by_bisection(form, dual, k, m)
    return from_eigenpairs(form, dual.rows, eigenpairs if problem.vectors else eigenpairs._replace(vectors=None))
