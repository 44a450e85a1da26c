"""The fast way to the components: bring the dual to a band, and solve that across replicates.

The spikes are never mixed into the noise, so the matrix is graded. Each replicate comes back marked as trusted or not.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.backend.arrays import RANGE, divide, norm, pairs, root, total
from hdlss_jax.backend.barrier import once
from hdlss_jax.linalg import reduction
from hdlss_jax.linalg.band_solver import leading_eigenpairs
from hdlss_jax.linalg.dual import Components, Dual, from_basis
from hdlss_jax.linalg.forms import Form, band_form, tridiagonal_form
from hdlss_jax.linalg.grading import with_rounding
from hdlss_jax.linalg.qr_solver import LOCKSTEP, all_eigenpairs, repays
from hdlss_jax.linalg.svd import singular_values

_MAX_WIDTH = 4  # the band solver's cost grows as the square of this


def _by_bisection(form: Form, sizes: Array, k: int, m: int) -> tuple[Array, Array, Array, Array, Array]:
    """Values (k, R); the vectors' products with the rows (k, p, R); v′·band·v (m, m, R); trust; the vectors."""
    n, width, matrix = len(form.band), len(form.corner), form.matrix()
    phi = jnp.pad(sizes**2, ((0, n - len(sizes)), (0, 0)))[: k + 1]  # Weyl's inequalities, with room for rounding
    low = phi * (1 - 1e-9) + jnp.maximum(form.low, 0) * (1 - 1e-14)
    high = phi * (1 + 1e-9) + form.high * (1 + 1e-14)
    values, v, converged = leading_eigenpairs(matrix, low, high, k)
    products = [pairs(v[: x.shape[1]].swapaxes(0, 1), x) for x in (form.corner, form.added)]
    lead = once(v[:, :m])
    image = once(reduction.band_times(form.band, lead))
    quadratic = pairs(lead.swapaxes(0, 1), image.swapaxes(0, 1))
    exposure = total(matrix[:width, :1] * v[:width] ** 2)  # large if the corner is close to singular
    return values, jnp.concatenate(products, 1), quadratic, converged & jnp.all(values > RANGE * exposure, 0), v


def _by_qr(form: Form, k: int, m: int) -> tuple[Array, Array, Array, Array]:
    """The same but for the vectors, which this solver never forms."""
    first = jnp.pad(form.corner, ((0, 0), (0, len(form.band) - 1), (0, 0)))
    values, products, converged = all_eigenpairs(form.matrix(), jnp.concatenate([first, form.added]).swapaxes(0, 1))
    x, phi = products[:, 0], form.corner[0, 0] ** 2
    quadratic = values[:m] * np.eye(m)[:, :, None] - x[:m, None] * x[:m]
    # That difference cancels for a large spike, but the moments of the first row give it as a sum.
    leading = form.band[0, 0] + total((1 + divide(values[0] - values[1:], phi)) * x[1:] ** 2)
    quadratic = quadratic.at[0, 0].set(jnp.where(phi > form.band[0, 0], leading, quadratic[0, 0]))
    return values[:k], products[:k], quadratic, converged


def _cholesky(gram: Array) -> Array:
    index = jnp.arange(len(gram))

    def step(gram: Array, j: Array) -> tuple[Array, Array]:
        column = once(gram[j] * root(divide(1, gram[j, j])) * (index >= j)[:, None])
        return gram - column[:, None] * column, column

    return root(gram) if len(gram) == 1 else lax.scan(step, gram, index)[1].swapaxes(0, 1)


def banded_components(dual: Dual, k: int, m: int, vectors: bool) -> tuple[Components, Array]:
    """The leading k components, and which replicates (R,) are to be trusted. There are at most n rows."""
    solve = functools.partial(_components, k=k, m=m, vectors=vectors)
    lockstep = not vectors and repays(dual.n, k, len(dual.rows)) and dual.rows.shape[-1] >= LOCKSTEP
    if not lockstep or dual.n <= 24:
        return solve(dual, lockstep)
    # The QR solver's n² short steps are each a launch on a GPU.
    return lax.platform_dependent(dual, cpu=lambda dual: solve(dual, True), default=lambda dual: solve(dual, False))


def _components(dual: Dual, lockstep: bool, k: int, m: int, vectors: bool) -> tuple[Components, Array]:
    p, v = len(dual.rows), None
    as_it_stands = dual.factor is not None and p <= (1 if lockstep else _MAX_WIDTH)
    form = band_form(dual) if as_it_stands else tridiagonal_form(dual, m, vectors)
    if lockstep:
        values, products, quadratic, trusted = _by_qr(form, k, m)
    else:
        short = dual.factor is None and p <= _MAX_WIDTH
        sizes = singular_values(reduction.triangle(dual.rows) if short else dual.rows)
        values, products, quadratic, trusted, v = _by_bisection(form, sizes, k, m)

    # The sines of the spike components come from v′Tv: 1 − cos² would leave nothing of a tiny angle.
    extra = products[:m, len(form.corner) :]
    quadratic -= pairs(extra, extra)
    quadratic, spikes, noise = with_rounding(form, values[:m], products[:m], quadratic)
    scale = once(1 / jnp.sqrt(values))
    loadings = once(products * scale[:, None])
    outside = _cholesky(quadratic * scale[:m, None] * scale[:m])
    rest = once(jnp.concatenate([norm(outside, 1), root(1 - total(loadings[m:] ** 2, 1))]))

    trusted &= jnp.all(RANGE * (form.high + spikes) < values[:m] * jnp.diagonal(outside).T ** 2, 0)
    trusted &= jnp.all(rest[m:] ** 2 > RANGE * jnp.maximum((form.high + noise) / values[m:], 1), 0)
    if k > m:  # rounding in the added rows must be small beside the noise's spread, or close to the noise's own
        trusted &= noise <= jnp.maximum(1e7 * (form.high - form.low), 1e3 * form.high)
    found = from_basis(v, form.basis) if vectors and v is not None else None
    return Components(values, loadings, rest, outside, found), trusted
