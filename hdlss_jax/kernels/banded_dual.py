"""The fast way to the components: bring the dual to a band, and solve that across replicates.

The spikes sit in the band's top left corner and are never mixed into the noise, so the matrix is
graded. Each replicate comes back marked as trusted or not.
"""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from hdlss_jax.kernels import reduction
from hdlss_jax.kernels.arrays import RANGE, divide, norm, once, root, total
from hdlss_jax.kernels.band_solver import leading_eigenpairs
from hdlss_jax.kernels.dual import Components, Dual, row_gram
from hdlss_jax.kernels.qr_solver import all_eigenpairs
from hdlss_jax.kernels.svd import singular_values

_MAX_WIDTH = 4  # the band solver's cost grows as the square of this
_LOCKSTEP = 128  # with fewer replicates, the QR solver's short steps cost more than they do


class _Form(NamedTuple):
    """The dual as corner′corner + band, where the band is T plus the `added` rows."""

    corner: Array  # (w, w, R), lower triangular
    band: Array  # (n, w + 1, R)
    added: Array  # (p − w, n, R)
    low: Array  # (R,), a bound on T's eigenvalues
    high: Array
    basis: Array | None = None  # (n, n, R): each observation's axis, in the band's basis

    def matrix(self) -> Array:
        square, width = total(self.corner[:, :, None] * self.corner[:, None]), len(self.corner)
        spikes = jnp.stack([jnp.pad(square[j, j:], ((0, j + 1), (0, 0))) for j in range(width)])
        return once(self.band.at[:width].add(spikes))


def _band_form(dual: Dual) -> _Form:
    assert dual.factor is not None
    band = once(reduction.band_gram(dual.factor))
    radius = reduction.band_times(jnp.abs(band), jnp.ones((dual.n, 1, 1)))[:, 0] - band[:, 0]  # Gershgorin's
    return _Form(
        dual.rows,
        band,
        dual.long_rows()[:0],
        jnp.min(band[:, 0] - radius, 0),
        jnp.max(band[:, 0] + radius, 0),
    )


def _tridiagonal_form(dual: Dual, basis: bool) -> _Form:
    """The first row is kept apart, so it may be of any size."""
    gram, rows, n, p = once(dual.tail()), dual.long_rows(), dual.n, len(dual.rows)
    mean = total(jnp.diagonal(gram, axis1=1, axis2=2), 1) / n
    radius = root(total(once(gram - mean[:, None, None] * np.eye(n)).reshape(-1, n * n) ** 2, 1))
    if basis:
        rows = jnp.concatenate([rows, jnp.broadcast_to(np.eye(n)[:, :, None], (n, *rows.shape[1:]))])
    if dual.factor is None:  # otherwise the first row is on axis 0 already
        h = reduction.reflector(rows[0])
        rows, gram = once(reduction.reflect_rows(rows, h)), reduction.reflect_gram(gram, h)
    band, turned = reduction.tridiagonalize(gram + row_gram(rows[1:p]), rows[1:])
    return _Form(rows[:1, :1], band, turned[: p - 1], mean - radius, mean + radius, turned[p - 1 :] if basis else None)


def _by_bisection(form: _Form, sizes: Array, k: int, m: int) -> tuple[Array, Array, Array, Array, Array]:
    """Values (k, R); the vectors' products with the rows (k, p, R); v′·band·v (m, m, R); trust; the vectors."""
    n, width, matrix = len(form.band), len(form.corner), form.matrix()
    phi = jnp.pad(sizes**2, ((0, n - len(sizes)), (0, 0)))[: k + 1]  # Weyl's inequalities, with room for rounding
    low = phi * (1 - 1e-9) + jnp.maximum(form.low, 0) * (1 - 1e-14)
    high = phi * (1 + 1e-9) + form.high * (1 + 1e-14)
    values, v, converged = leading_eigenpairs(matrix, low, high, k)
    products = [total(x.swapaxes(0, 1)[:, None] * v[: x.shape[1], :, None]) for x in (form.corner, form.added)]
    lead = once(v[:, :m])
    image = once(reduction.band_times(form.band, lead))
    quadratic = lax.map(lambda x: total(once(x)[:, None] * image), lead.swapaxes(0, 1))
    exposure = total(matrix[:width, :1] * v[:width] ** 2)  # large if the corner is close to singular
    return (
        values,
        jnp.concatenate(products, 1),
        quadratic,
        converged & jnp.all(values > RANGE * exposure, 0),
        v,
    )


def _by_qr(form: _Form, k: int, m: int) -> tuple[Array, Array, Array, Array]:
    """The same but for the vectors, which this solver never forms."""
    first = jnp.pad(form.corner, ((0, 0), (0, len(form.band) - 1), (0, 0)))
    values, products, converged = all_eigenpairs(form.matrix(), jnp.concatenate([first, form.added]).swapaxes(0, 1))
    x, phi = products[:, 0], form.corner[0, 0] ** 2
    quadratic = values[:m] * np.eye(m)[:, :, None] - x[:m, None] * x[:m]
    # That difference cancels for a large spike, but the moments of the first row give it as a sum.
    leading = form.band[0, 0] + total((1 + divide(values[0] - values[1:], phi)) * x[1:] ** 2)
    return (
        values[:k],
        products[:k],
        quadratic.at[0, 0].set(jnp.where(phi > form.band[0, 0], leading, quadratic[0, 0])),
        converged,
    )


def _cholesky(gram: Array) -> Array:
    index = jnp.arange(len(gram))

    def step(gram: Array, j: Array) -> tuple[Array, Array]:
        column = once(gram[j] * root(divide(1, gram[j, j])) * (index >= j)[:, None])
        return gram - column[:, None] * column, column

    return root(gram) if len(gram) == 1 else lax.scan(step, gram, index)[1].swapaxes(0, 1)


def banded_components(dual: Dual, k: int, m: int, vectors: bool) -> tuple[Components, Array]:
    """The leading k components, and which replicates (R,) are to be trusted. There are at most n rows."""
    solve = functools.partial(_components, k=k, m=m, vectors=vectors)
    lockstep = not vectors and 5 * k > dual.n and dual.rows.shape[-1] >= _LOCKSTEP
    if not lockstep or dual.n <= 24:
        return solve(dual, lockstep)
    # The QR solver's n² short steps are each a launch on a GPU.
    return lax.platform_dependent(dual, cpu=lambda dual: solve(dual, True), default=lambda dual: solve(dual, False))


def _components(dual: Dual, lockstep: bool, k: int, m: int, vectors: bool) -> tuple[Components, Array]:
    p, n, v = len(dual.rows), dual.n, None
    if dual.factor is not None and p <= (1 if lockstep else _MAX_WIDTH):
        form = _band_form(dual)
    else:  # on a CPU, in groups that stay in cache
        form = lax.platform_dependent(
            dual,
            cpu=lambda dual: dual.in_groups(lambda part: _tridiagonal_form(part, vectors), max(8, 2**16 // n**2)),
            default=lambda dual: _tridiagonal_form(dual, vectors),
        )
    if lockstep:
        values, products, quadratic, trusted = _by_qr(form, k, m)
    else:
        short = dual.factor is None and p <= _MAX_WIDTH
        sizes = singular_values(reduction.triangle(dual.rows) if short else dual.rows)
        values, products, quadratic, trusted, v = _by_bisection(form, sizes, k, m)

    # The sines of the spike components come from v′Tv: 1 − cos² would leave nothing of a tiny angle.
    scale, extra = once(1 / jnp.sqrt(values)), products[:m, len(form.corner) :]
    loadings = once(products * scale[:, None])
    outside = _cholesky((quadratic - total(extra[:, None] * extra, 2)) * scale[:m, None] * scale[:m])
    rest = once(jnp.concatenate([norm(outside, 1), root(1 - total(loadings[m:] ** 2, 1))]))

    added = total(total(form.added**2, 1))
    level = (form.high + added) / values
    trusted &= jnp.all(RANGE * level[:m] < jnp.diagonal(outside).T ** 2, 0)
    trusted &= jnp.all(rest[m:] ** 2 > RANGE * jnp.maximum(level[m:], 1), 0)
    if k > m:  # rounding in the added rows must be small beside the noise's spread, or close to the noise's own
        trusted &= added <= jnp.maximum(1e7 * (form.high - form.low), 1e3 * form.high)
    found = None if form.basis is None else jnp.einsum("ijr,jkr->kir", form.basis, v)
    return Components(values, loadings, rest, outside, found), trusted
